"""Relaying a fallback's reply to the client, and reading it for the log and the audit."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import TypeVar

import httpx
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from bench.chat.streams import completion_in
from bench.core.errors import CaseError
from bench.core.json_fields import dig

T = TypeVar("T")
Headers = list[tuple[bytes, bytes]]

_MAX_KEPT_BYTES = 2**24
_AUTH_AND_LOAD_STATUSES = (401, 402, 403, 404, 408, 409, 429)
_HOP_BY_HOP = {
    *(b"connection", b"keep-alive", b"proxy-authenticate", b"proxy-authorization"),
    *(b"te", b"trailer", b"transfer-encoding", b"upgrade", b"host", b"expect"),
}


def end_to_end(headers: Headers) -> Headers:
    """Drop the headers that are about one connection, as every proxy must."""
    named = b",".join(value.lower() for name, value in headers if name.lower() == b"connection")
    dropped = _HOP_BY_HOP | {name.strip() for name in named.split(b",")}
    return [(name, value) for name, value in headers if name.lower() not in dropped]


class BrokenReplyError(Exception):
    """The fallback's reply ended before it was whole."""


@dataclass(frozen=True)
class FallbackResult:
    response: object = None
    """In the shape of a chat API's reply."""
    error: str | None = None
    has_reply: bool = True
    """True for a refusal too. False where nobody knows what the model would have said."""
    options: dict[str, str] | None = None
    """What an arm picked. A chat API's picks are read from `response`."""


class Relayed(Response):
    """A response that passes each piece of the fallback's reply on as it arrives."""

    def __init__(
        self,
        status: int,
        headers: Headers,
        pieces: AsyncGenerator[bytes, None],
        result: FallbackResult | None = None,
    ) -> None:
        self.status_code, self.raw_headers = status, headers
        self._pieces, self._result = pieces, result
        self._kept = bytearray()
        self.on_end: Callable[[FallbackResult], None] | None = None
        """Called once, whether the reply was whole or not."""

    @classmethod
    def whole(cls, response: Response, result: FallbackResult | None = None) -> "Relayed":
        async def pieces() -> AsyncGenerator[bytes, None]:
            yield bytes(response.body)

        return cls(response.status_code, response.raw_headers, pieces(), result)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await while_connected(receive, self.deliver(send))

    async def deliver(self, send: Send | None = None) -> None:
        """Send the reply on, or with no `send` only read it. A broken one stays unfinished."""
        send = send or _discard
        head = {"status": self.status_code, "headers": self.raw_headers}
        try:
            async with aclosing(self._pieces) as pieces:
                await send({"type": "http.response.start", **head})
                async for piece in pieces:
                    await send({"type": "http.response.body", "body": piece, "more_body": True})
                    if self.on_end and len(self._kept) < _MAX_KEPT_BYTES:
                        self._kept += piece
            await send({"type": "http.response.body"})
        except BrokenReplyError:
            pass
        finally:
            if self.on_end:
                self.on_end(self._result or self._read())

    def _read(self) -> FallbackResult:
        status = self.status_code
        if status != 200:
            is_about_the_call = 400 <= status < 500 and status not in _AUTH_AND_LOAD_STATUSES
            return FallbackResult(error=f"HTTP {status}", has_reply=is_about_the_call)
        with suppress(CaseError, httpx.DecodingError):
            plain = httpx.Response(200, headers=self.raw_headers, content=bytes(self._kept)).content
            if not dig(response := completion_in(plain), "error"):
                return FallbackResult(response)
        return FallbackResult(error="the reply was not whole", has_reply=False)


async def _discard(message: object) -> None:
    pass


async def while_connected(receive: Receive, work: Awaitable[T]) -> T | None:
    """Do `work`, unless the client hangs up first. The request's body must have been read."""

    async def hang_up() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    task, gone = asyncio.ensure_future(work), asyncio.ensure_future(hang_up())
    try:
        await asyncio.wait([task, gone], return_when=asyncio.FIRST_COMPLETED)
        return task.result() if task.done() else None
    finally:
        task.cancel()
        gone.cancel()
