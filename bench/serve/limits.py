"""The server's limits: on the size of a body, and on the queue before the backend."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import TypeVar

import zstandard
from starlette.requests import Request
from starlette.responses import Response

from bench.arms.contract import abandoned
from bench.core import questions
from bench.core.validation import invalid
from bench.serve.errors import ErrorWriter, HttpError, error_response
from bench.serve.inference import NO_IMAGES

# Without it, a client that stalls would hold up a shutdown for ever.
BODY_TIMEOUT_S = 60
CLIENT_GONE = 499
_RETRY_AFTER_S = 1
_LONG_STATE_CHARS = 4_000

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Body:
    """A request's body as it was sent, so that it stays small while it waits in the queue."""

    sent: bytes
    compressed: bool
    max_bytes: int

    def plain(self) -> bytes:
        if not self.compressed:
            return self.sent
        reader = zstandard.ZstdDecompressor().stream_reader(self.sent, read_across_frames=True)
        try:
            # A frame need not state its size, and a few bytes can stand for gigabytes.
            content = reader.read(self.max_bytes + 1)
        except zstandard.ZstdError:
            raise invalid((), "the body is not valid zstd") from None
        if len(content) > self.max_bytes:
            raise _too_large(self.max_bytes)
        return content


async def receive_body(request: Request, max_bytes: int) -> Body:
    headers = request.headers
    if headers.get("content-type", "").lower().startswith("multipart/"):
        raise invalid(("assets",), f"{NO_IMAGES}, so send JSON and not a multipart body")
    encoding = headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "zstd"):
        message = "Send the body plain, or with Content-Encoding: zstd."
        raise HttpError(415, "unsupported_encoding", message, {"Accept-Encoding": "zstd"})
    if int(headers.get("content-length", 0)) > max_bytes:
        raise _too_large(max_bytes)
    sent = bytearray()
    try:
        async with asyncio.timeout(BODY_TIMEOUT_S):
            async for chunk in request.stream():
                sent += chunk
                if len(sent) > max_bytes:
                    raise _too_large(max_bytes)
    except TimeoutError:
        message = f"The body did not arrive within {BODY_TIMEOUT_S} s."
        raise HttpError(408, "request_timeout", message, {"Connection": "close"}) from None
    return Body(bytes(sent), encoding == "zstd", max_bytes)


def _too_large(max_bytes: int) -> HttpError:
    message = f"The uncompressed body is over this server's limit of {max_bytes:,} bytes."
    return HttpError(413, "request_too_large", message)


def is_long(request: questions.Request) -> bool:
    return len(questions.as_text(request.state)) > _LONG_STATE_CHARS


class Dispatcher:
    """A queue that runs up to `max_running` jobs at once, so that a backend can batch them.

    Only `max_long` of them may be long, so that a short request never queues behind many.
    """

    def __init__(self, max_running: int, max_waiting: int, max_long: int = 1) -> None:
        self.running = 0
        self.waiting = 0
        self._max_waiting = max_waiting
        self._long_waiting = 0
        # Jobs wait here and not in the pool, whose queue would keep the cancelled ones.
        self._free_threads = asyncio.Semaphore(max_running)
        self._free_for_long = asyncio.Semaphore(max_long)
        self._threads = ThreadPoolExecutor(max_running, thread_name_prefix="bench-serve")

    async def run(
        self,
        job: Callable[[], _Result],
        *,
        long: bool = False,
        on_error: ErrorWriter = error_response,
    ) -> _Result | Response:
        """Run a job on a thread. Cancelling drops it if it waits, or else sets `abandoned`."""
        if self._is_full(long=long):
            retry = {"Retry-After": str(_RETRY_AFTER_S)}
            return on_error(HttpError(429, "overloaded_error", "The queue is full.", retry))
        await self._take_thread(long=long)
        gone = threading.Event()
        call = asyncio.wrap_future(self._threads.submit(_run, job, gone, on_error))
        call.add_done_callback(lambda _: self._release_thread(long=long))
        try:
            # Shielded, so that the thread stays taken until the job has let go of it.
            return await asyncio.shield(call)
        except asyncio.CancelledError:
            gone.set()
            raise

    def close(self) -> None:
        self._threads.shutdown()

    def _is_full(self, *, long: bool) -> bool:
        if long and self._free_for_long.locked():
            return self._long_waiting >= self._max_waiting
        return (
            self._free_threads.locked() and self.waiting - self._long_waiting >= self._max_waiting
        )

    async def _take_thread(self, *, long: bool) -> None:
        self.waiting += 1
        self._long_waiting += long
        try:
            async with AsyncExitStack() as undo:
                if long:
                    await undo.enter_async_context(self._free_for_long)
                await self._free_threads.acquire()
                undo.pop_all()
        finally:
            self.waiting -= 1
            self._long_waiting -= long
        self.running += 1

    def _release_thread(self, *, long: bool) -> None:
        self.running -= 1
        self._free_threads.release()
        if long:
            self._free_for_long.release()


def _run(
    job: Callable[[], _Result], gone: threading.Event, on_error: ErrorWriter
) -> _Result | Response:
    """Run a job, and turn its error into a response.

    Left in a future, the error's traceback would keep the request's memory in a cycle.
    """
    abandoned.set(gone)
    try:
        return job()
    except Exception as error:  # a backend can fail in any way, and the server goes on
        return Response(status_code=CLIENT_GONE) if gone.is_set() else on_error(error)
