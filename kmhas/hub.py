"""Timeouts and error messages for calls to the Hugging Face Hub."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kmhas.errors import KmhasError, one_line

# A mirror may fetch a whole weights file before it answers. epoll overflows above 2,147,483 s.
MAX_TIMEOUT_SECONDS = 600
MAX_API_TIMEOUT_SECONDS = 60  # for `repo_info` and file listings, which set no timeout
NETWORK_ERRORS = (ConnectionError, TimeoutError, socket.gaierror)

_client_factory_lock = threading.RLock()


@contextmanager
def access_hub(repository: str, network_hint: str) -> Iterator[None]:
    """Bound the timeout of every hub request in the block, and explain a failure.

    Args:
        repository: The repository, as the error message should name it.
        network_hint: What to do if the hub cannot be reached.

    Raises:
        KmhasError: If the block raises any exception.
    """
    try:
        with _limit_timeouts():
            yield
    except KmhasError:
        raise
    except Exception as error:  # the hub client also raises its HTTP library's errors
        raise KmhasError(_format_error(error, repository, network_hint)) from error


@contextmanager
def _limit_timeouts() -> Iterator[None]:
    """Wrap the client factory, because the hub replaces its client after a connection error."""
    from huggingface_hub import set_client_factory
    from huggingface_hub.utils import _http

    with _client_factory_lock:
        original_factory = _http._GLOBAL_CLIENT_FACTORY  # it may set the user's proxy

        def create_client() -> Any:
            client = original_factory()
            client.event_hooks["request"].append(_clamp_timeouts)
            return client

        set_client_factory(create_client)
        try:
            yield
        finally:
            set_client_factory(original_factory)


def _clamp_timeouts(request: Any) -> None:
    from huggingface_hub import constants

    default = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_API_TIMEOUT_SECONDS)
    request.extensions["timeout"] = {
        phase: min(seconds or default, MAX_TIMEOUT_SECONDS)
        for phase, seconds in request.extensions["timeout"].items()
    }


def _format_error(error: Exception, repository: str, network_hint: str) -> str:
    from huggingface_hub import errors

    causes: list[BaseException] = [error]  # the hub client wraps the HTTP error
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    for cause in causes:
        if isinstance(cause, errors.GatedRepoError):
            return (
                f"{repository} is a gated repository: request access on its hub page, and set "
                "HF_TOKEN to a token of that account"
            )
        if isinstance(cause, errors.RevisionNotFoundError):
            return f"{repository} does not exist on the hub: the revision is unknown"
        if isinstance(cause, errors.RepositoryNotFoundError):
            return (
                f"{repository} does not exist on the hub, or is private: check the id, or set "
                "HF_TOKEN to a token that can read it"
            )
        if isinstance(cause, errors.HfHubHTTPError) and cause.response.status_code in (401, 403):
            return (
                f"the hub denied access to {repository} (HTTP {cause.response.status_code}): set "
                "HF_TOKEN to a valid token that can read it"
            )
        if isinstance(cause, errors.HfHubHTTPError) and cause.response.status_code >= 429:
            status = cause.response.status_code
            return f"could not get {repository}: the hub answered HTTP {status}; try again later"
        if isinstance(cause, errors.OfflineModeIsEnabled):
            return (
                f"{repository} is not in the hub's cache, and HF_HUB_OFFLINE is set; unset it, or "
                f"if this machine has no network, {network_hint}"
            )
    message = f"could not get {repository} from the hub ({one_line(error)[:300]})"
    if any(isinstance(c, (*NETWORK_ERRORS, errors.LocalEntryNotFoundError)) for c in causes):
        return f"{message}; if this machine has no network, {network_hint}"
    return message
