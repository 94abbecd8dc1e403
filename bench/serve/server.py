"""The server process: its socket, its connections, and its shutdown on a signal."""

import asyncio
import ctypes
import ipaddress
import os
import platform
import signal
import socket
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress

import h11
import uvicorn
from starlette.applications import Starlette
from starlette.routing import Route
from uvicorn.protocols.http.h11_impl import H11Protocol

from bench.core.errors import BenchError
from bench.serve.access import DEFAULT_KEY_ENV
from bench.serve.errors import HttpError, error_response

HEAD_TIMEOUT_S = 20
MAX_CONNECTIONS = 8192
# Longer than clients keep an idle connection, so that none sends a request into one that closes.
_KEEP_ALIVE_S = 75
_TRIM_EVERY_S = 5


def listen(host: str, port: int, *, allow_remote: bool) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if not allow_remote and not ipaddress.ip_address(address[0]).is_loopback:
            raise BenchError(
                f"Anyone who can reach {host} could use this server. "
                f"Set {DEFAULT_KEY_ENV} to require a key, or pass --allow-no-key."
            )
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        message = f"Can't listen on {host!r}, port {port}: {error}. Pass another --host or --port."
        raise BenchError(message) from None
    # asyncio sets this only on sockets of its own. Without it each reply waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class _Connection(H11Protocol):
    """A connection that must send its headers in time. uvicorn's own would wait for ever."""

    max_connections: int
    _quiet_since = 0.0
    _head_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_head()
        if len(self.connections) > self.max_connections:
            others = (other for other in self.connections if isinstance(other, _Connection))
            waiting = (other for other in others if not other._is_being_answered())
            oldest = min(waiting, key=lambda connection: connection._quiet_since, default=self)
            self.connections.discard(oldest)
            oldest.transport.abort()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self.cycle and not self.cycle.response_complete:
            self._stop_timer()
        elif not self._head_timer:
            self._await_head()

    def on_response_complete(self) -> None:
        self._quiet_since = self.loop.time()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def _is_being_answered(self) -> bool:
        has_sent_all = self.conn.their_state is not h11.SEND_BODY
        return bool(self.cycle) and has_sent_all and not self.cycle.response_complete

    def _await_head(self) -> None:
        self._quiet_since = self.loop.time()
        self._head_timer = self.loop.call_later(HEAD_TIMEOUT_S, self.transport.abort)

    def _stop_timer(self) -> None:
        if self._head_timer:
            self._head_timer.cancel()
        self._head_timer = None


def _max_connections() -> int:
    """Return half of the open-file limit. The rest is for a burst that is not yet counted."""
    limit = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else -1
    return min(MAX_CONNECTIONS, limit // 2) if limit > 0 else MAX_CONNECTIONS


def application(routes: Sequence[Route], close: Callable[[], Awaitable[None]]) -> Starlette:
    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        yield
        await close()

    app = Starlette(routes=routes, lifespan=lifespan)
    app.add_exception_handler(HttpError, lambda _, error: error_response(error))
    app.router.redirect_slashes = False
    return app


def create_server(app: Starlette) -> uvicorn.Server:
    most = _max_connections()
    config = uvicorn.Config(
        app,
        http=type("Connection", (_Connection,), {"max_connections": most}),
        backlog=most // 4,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,  # a forwarded reply has its own, and its own date
        date_header=False,
        ws="none",
        timeout_keep_alive=_KEEP_ALIVE_S,
    )
    return uvicorn.Server(config)


def serve_until_signalled(
    app: Starlette, listener: socket.socket, announce: Callable[[], None]
) -> None:
    server = create_server(app)
    if platform.libc_ver()[0] == "glibc":
        threading.Thread(target=_keep_trimming_heap, daemon=True).start()
    # After draining, uvicorn raises the signal again, which by default would kill the process
    # before its backend is closed.
    previous = signal.signal(signal.SIGTERM, server.handle_exit)
    try:
        with suppress(KeyboardInterrupt):
            announce()
            server.run([listener])
    finally:
        signal.signal(signal.SIGTERM, previous)


def _keep_trimming_heap() -> None:
    """Give freed memory back. glibc keeps the holes that passes leave between cached prefixes."""
    malloc_trim = ctypes.CDLL(None).malloc_trim
    while True:
        time.sleep(_TRIM_EVERY_S)
        malloc_trim(0)
