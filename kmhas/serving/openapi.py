"""The OpenAPI document, from the types that requests are checked against."""

from collections.abc import Sequence
from typing import Any

import msgspec

from kmhas.serving.protocol import Api
from kmhas.version import __version__

_REFUSALS = {
    "400": "A bad request",
    "401": "A missing or wrong key",
    "408": "The body came too slowly",
    "413": "Over a limit of size",
    "429": "The queue is full",
}
_PAGES = {
    "/health": "Whether it is ready, and the model's checksum",
    "/metrics": "Counts, latency, the queue and the share flagged, for Prometheus",
    "/$discovery/rest": "The discovery document for Google's clients",
}


def openapi(apis: Sequence[Api], has_key: bool) -> dict[str, Any]:
    types = [kind for api in apis for kind in (api.request, api.response)]
    schemas, components = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )
    content = {
        kind: {"content": {"application/json": {"schema": schema}}}
        for kind, schema in zip(types, schemas, strict=True)
    }
    paths: dict[str, Any] = {}
    for api in apis:
        responses = {status: {"description": cause} for status, cause in _REFUSALS.items()}
        post: dict[str, Any] = {
            "summary": api.__doc__,
            "requestBody": {"required": True, **content[api.request]},
            "responses": {
                "200": {"description": "The scores", **content[api.response]},
                **responses,
            },
            "security": [{"bearer": []}, {"key": []}] if has_key else [],
        }
        paths[api.path] = {"post": post}
    paths |= {
        path: {"get": {"responses": {"200": {"description": what}}}}
        for path, what in _PAGES.items()
    }
    schemes = {
        "bearer": {"type": "http", "scheme": "bearer"},
        "key": {"type": "apiKey", "in": "query", "name": "key"},
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "kmhas", "version": __version__},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": schemes},
    }
