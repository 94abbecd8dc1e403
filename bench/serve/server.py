"""The process that serves: where it listens, and uvicorn until a signal has drained it."""

import asyncio
import ctypes
import ipaddress
import os
import platform
import signal
import socket
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress

import h11
import uvicorn
from starlette.applications import Starlette
from starlette.routing import Route
from uvicorn.protocols.http.h11_impl import H11Protocol

from bench.core.errors import BenchError
from bench.serve.access import DEFAULT_KEY_ENV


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


# Longer than clients keep an idle connection, so that none sends a request into one that closes.
_KEEP_ALIVE_S = 75


HEAD_TIMEOUT_S = 20
MAX_CONNECTIONS = 8192


class _Connection(H11Protocol):
    """uvicorn would keep a connection that sends nothing, or a byte now and then, for ever."""

    most: int
    _quiet_since = 0.0
    _head_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_head()
        if len(self.connections) > self.most:
            others = (
                connection for connection in self.connections if isinstance(connection, _Connection)
            )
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


def _most_connections() -> int:
    """Half of the file descriptors. The others are for a burst that is not yet counted."""
    limit = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else -1
    return min(MAX_CONNECTIONS, limit // 2) if limit > 0 else MAX_CONNECTIONS


def application(routes: Sequence[Route], close: Callable[[], Awaitable[None]]) -> Starlette:
    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        yield
        await close()

    app = Starlette(routes=routes, lifespan=lifespan)
    app.router.redirect_slashes = False
    return app


def create_server(app: Starlette) -> uvicorn.Server:
    most = _most_connections()
    config = uvicorn.Config(
        app,
        http=type("Connection", (_Connection,), {"most": most}),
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
    # After draining, uvicorn raises the signal again, which by default would kill the process
    # before its backend is closed.
    previous = signal.signal(signal.SIGTERM, server.handle_exit)
    try:
        with suppress(KeyboardInterrupt), returning_freed_memory():
            announce()
            server.run([listener])
    finally:
        signal.signal(signal.SIGTERM, previous)


_TRIM_EVERY_S = 5


@contextmanager
def returning_freed_memory() -> Iterator[None]:
    """A cached prefix that is allocated amid a pass's large buffers splits the space that they
    leave, so glibc grows the heap for the next pass and keeps the holes.
    """
    stopped = threading.Event()
    if platform.libc_ver()[0] == "glibc":
        threading.Thread(target=_trim_until, args=(stopped,), daemon=True).start()
    try:
        yield
    finally:
        stopped.set()


def _trim_until(stopped: threading.Event) -> None:
    malloc_trim = ctypes.CDLL(None).malloc_trim
    while not stopped.wait(_TRIM_EVERY_S):
        malloc_trim(0)
