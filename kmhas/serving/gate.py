"""Letting a request in: its key, its size, and room in the queue. All come before its body."""

import asyncio
import hmac
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from starlette.requests import Request

from kmhas.serving.batcher import MOST_REQUESTS
from kmhas.serving.protocol import Refusal

LARGEST_BODY = 6 << 20  # the longest comment, with each character as a JSON escape
MOST_BYTES = 48 << 20  # of the bodies of all the accepted requests
BODY_SECONDS = 30
FULL = "the queue is full; try again shortly"


@dataclass
class Gate:
    key: str | None
    requests: int = 0
    bytes: int = 0

    def check_key(self, request: Request) -> None:
        if self.key is None:
            return
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        given = (
            token.strip() if scheme.lower() == "bearer" else "",
            request.query_params.get("key", ""),
        )
        if not any(hmac.compare_digest(own.encode(), self.key.encode()) for own in given):
            raise Refusal(
                401, "the API key is missing or wrong; send it as a bearer token or ?key="
            )

    @asynccontextmanager
    async def admitted(self, request: Request) -> AsyncIterator[bytearray]:
        """The body, which counts as queued meanwhile. Without a length, it counts as it comes."""
        held, body = 0, bytearray()

        def hold(size: int) -> None:
            nonlocal held
            if size > LARGEST_BODY:
                raise Refusal(413, f"the body is over the limit of {LARGEST_BODY:,} bytes")
            if self.bytes + size - held > MOST_BYTES:
                raise Refusal(429, FULL)
            if size > held:
                self.bytes += size - held
                held = size

        self.requests += 1
        try:
            hold(int(request.headers.get("content-length", 0)))
            if self.requests > MOST_REQUESTS:
                raise Refusal(429, FULL)
            try:
                async with asyncio.timeout(BODY_SECONDS):
                    async for chunk in request.stream():
                        hold(len(body) + len(chunk))
                        body += chunk
            except TimeoutError:
                raise Refusal(408, f"the body did not arrive within {BODY_SECONDS} s") from None
            yield body
        finally:
            self.requests -= 1
            self.bytes -= held
