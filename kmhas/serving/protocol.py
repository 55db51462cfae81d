"""What each protocol gives the server, and what they share."""

from collections.abc import Awaitable, Callable
from typing import Any, ClassVar, Protocol

from kmhas.serving.batcher import Question

MOST_TEXTS = 1000  # in one request


class Refusal(Exception):
    """A request that is not answered. Each protocol writes it in its own shape."""

    def __init__(self, status: int, message: str, details: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.status, self.details = status, details


type Ask = Callable[[list[str], Question[Any]], Awaitable[list[Any]]]


class Api(Protocol):
    path: ClassVar[str]
    request: ClassVar[type]  # what the body is checked against
    response: ClassVar[type]

    async def answer(self, request: Any, ask: Ask) -> Any: ...

    def error(self, refusal: Refusal) -> dict[str, Any]: ...
