"""The routes, and the way of a request from the gate to its answer."""

import asyncio
import logging
import time
import traceback
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
import prometheus_client
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from kmhas.errors import KmhasError
from kmhas.serving.batcher import Batcher, Question
from kmhas.serving.gate import Gate
from kmhas.serving.monitoring import Monitor
from kmhas.serving.openapi import openapi
from kmhas.serving.perspective import discovery
from kmhas.serving.protocol import MOST_TEXTS, Api, Refusal
from kmhas.tables.text import LONGEST_COMMENT

log = logging.getLogger(__name__)

PAGE = Path(__file__).with_name("page.html")
CLIENT_LEFT = 499  # nginx's status for it, which only the metrics see
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


class Server:
    def __init__(
        self, apis: list[Api], batcher: Batcher, key: str | None, about: dict[str, Any]
    ) -> None:
        self._apis, self._batcher, self._about = apis, batcher, about
        self._gate = Gate(key)
        self._monitor = Monitor(lambda: self._gate.requests)

    def app(self) -> Starlette:
        fixed = {
            "/": HTMLResponse(PAGE.read_bytes()),
            "/health": _json({"status": "ready", **self._about}),
            "/openapi.json": _json(openapi(self._apis, self._gate.key is not None)),
        }
        routes = [
            *(Route(api.path, partial(self._post, api), methods=["POST"]) for api in self._apis),
            *(Route(path, response, methods=["GET"]) for path, response in fixed.items()),
            Route("/metrics", self._metrics),
            Route("/$discovery/rest", _discovery),
        ]
        handlers: Any = {HTTPException: self._refuse, Refusal: self._refuse}
        return Starlette(routes=routes, exception_handlers=handlers)

    async def _post(self, api: Api, request: Request) -> Response:
        start = time.perf_counter()
        try:
            self._gate.check_key(request)
            async with self._gate.admitted(request) as body:
                response = _json(
                    await api.answer(_decode(body, api.request), partial(self._ask, request))
                )
        except Refusal as refusal:
            response = _error(api, refusal)
        except KmhasError as error:
            response = _error(api, Refusal(400, str(error)))
        except ClientDisconnect:
            response = Response(status_code=CLIENT_LEFT)
        except Exception as error:
            # Without its message, which may quote a comment.
            log.error(
                "%s%s", "".join(traceback.format_tb(error.__traceback__)), type(error).__name__
            )
            response = _error(api, Refusal(500, "the model failed; the server's log says where"))
        self._monitor.answered(api.path, response.status_code, time.perf_counter() - start)
        return response

    async def _ask(self, request: Request, texts: list[str], question: Question[Any]) -> list[Any]:
        if len(texts) > MOST_TEXTS:
            raise Refusal(413, f"{len(texts):,} texts are over the limit of {MOST_TEXTS:,}")
        if any(len(text) > LONGEST_COMMENT for text in texts):
            raise Refusal(413, f"a text is over the limit of {LONGEST_COMMENT:,} characters")
        if not texts:
            return []
        answer = self._batcher.submit(texts, question)
        # After the body, only a disconnect comes.
        left: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
        try:
            await asyncio.wait([answer, left], return_when=asyncio.FIRST_COMPLETED)
        finally:
            left.cancel()
            answer.cancel()
        if answer.cancelled():
            raise ClientDisconnect
        self._monitor.scored(len(texts), sum(bool(own.flagged) for own in answer.result()))
        return answer.result()

    async def _metrics(self, request: Request) -> Response:
        self._gate.check_key(request)
        figures = prometheus_client.generate_latest(self._monitor.registry)
        return Response(figures, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    async def _refuse(self, request: Request, error: HTTPException | Refusal) -> Response:
        """In the shape of the protocol whose paths begin as this one does."""
        first = request.scope["path"].split("/")[1:2]
        api = next((api for api in self._apis if api.path.split("/")[1:2] == first), self._apis[0])
        if isinstance(error, Refusal):
            return _error(api, error)
        response = _error(api, Refusal(error.status_code, error.detail))
        response.headers.update(error.headers or {})
        return response


async def _discovery(request: Request) -> Response:
    return _json(discovery(str(request.base_url)))


def _decode(body: bytearray, kind: Any) -> Any:
    try:
        fields = msgspec.json.decode(body, type=dict[str, msgspec.Raw])
        # Google's servers take a field's name in snake case too.
        names = dict(zip(kind.__struct_fields__, kind.__struct_encode_fields__, strict=True))
        renamed = {names.get(name, name): value for name, value in fields.items()}
        return msgspec.json.decode(msgspec.json.encode(renamed), type=kind)
    except RecursionError:
        raise Refusal(400, "the JSON is nested too deeply") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise Refusal(
            400, f"the body is not JSON in UTF-8, or not this route's: {str(error)[:300]}"
        ) from None


def _json(content: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(content), status, _HEADERS.get(status), "application/json")


def _error(api: Api, refusal: Refusal) -> Response:
    return _json(api.error(refusal), refusal.status)
