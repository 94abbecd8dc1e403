"""Connections to one server that add little time of their own, with a deadline on each request.

httpx's shared pool looks through all its connections, under one lock, whenever a request starts or
ends. With a hundred in flight that takes longer than a server does. So each connection gets a pool
to itself.
"""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from time import monotonic
from typing import Any

import httpx
from socksio import SOCKSError

from bench.core.errors import BenchError, CaseError

from .endpoint import Endpoint

MAX_REPLY_BYTES = 64 * 2**20
_CONNECT_TIMEOUT_S = 10
_WATCH_EVERY_S = 0.1
_KEEP_ALIVE_S = 120
"""Long enough that a connection outlasts the other arms' turns."""


@dataclass(frozen=True)
class Received:
    status: int
    headers: httpx.Headers
    content: bytes


class _Connection:
    def __init__(self, http: httpx.Client) -> None:
        self.http = http
        self._socket: socket.socket | None = None

    def trace(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith(("connect_tcp.complete", "start_tls.complete")):
            self._socket = details["return_value"].get_extra_info("socket")

    def cut(self) -> None:
        """Shut the raw socket, which wakes the thread that waits on it and leaves TLS alone."""
        if self._socket:
            with suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)


class Connections:
    """Connections to one server, which threads may share. Redirects are not followed."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._headers = endpoint.headers(endpoint.key())
        self._certificates = httpx.create_ssl_context()  # slow, so it is made once
        self._idle = [self._new()]
        self._deadlines: dict[_Connection, float] = {}
        self._lock = threading.Lock()
        self.closed = threading.Event()
        threading.Thread(target=self._cut_the_overdue, daemon=True).start()

    def send(self, method: str, path: str, content: bytes | None = None) -> Received:
        url, body = self._endpoint.url.copy_with(path=path), bytearray()
        with (
            self._borrowed() as connection,
            connection.http.stream(
                method, url, content=content, extensions={"trace": connection.trace}
            ) as response,
        ):
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > MAX_REPLY_BYTES:
                    raise CaseError(f"invalid reply: it is over {MAX_REPLY_BYTES >> 20} MiB")
        return Received(response.status_code, response.headers, bytes(body))

    def close(self) -> None:
        with self._lock:
            self.closed.set()
            for connection in self._deadlines:
                connection.cut()
            while self._idle:
                self._idle.pop().http.close()

    @contextmanager
    def _borrowed(self) -> Iterator[_Connection]:
        deadline = monotonic() + self._endpoint.timeout_s
        with self._lock:
            connection = self._idle.pop() if self._idle else self._new()
            self._deadlines[connection] = deadline
        try:
            yield connection
        except httpx.TransportError:
            if monotonic() < deadline:
                raise
        except SOCKSError:
            raise httpx.ProxyError("the proxy does not speak SOCKS5") from None
        finally:
            with self._lock:
                del self._deadlines[connection]
                if self.closed.is_set():
                    connection.http.close()
                else:
                    self._idle.append(connection)
        if monotonic() >= deadline:
            raise httpx.ReadTimeout("")

    def _cut_the_overdue(self) -> None:
        """Cut requests at their deadline. httpx's time-out holds only for each single read."""
        while not self.closed.wait(_WATCH_EVERY_S):
            with self._lock:
                for connection, deadline in self._deadlines.items():
                    if monotonic() >= deadline:
                        connection.cut()

    def _new(self) -> _Connection:
        endpoint = self._endpoint
        connect_s = min(endpoint.timeout_s, _CONNECT_TIMEOUT_S)
        try:
            http = httpx.Client(
                headers=self._headers,
                timeout=httpx.Timeout(endpoint.timeout_s, connect=connect_s),
                limits=httpx.Limits(keepalive_expiry=_KEEP_ALIVE_S),
                verify=self._certificates,
                trust_env=not endpoint.is_loopback,  # a proxy cannot reach this machine's loopback
            )
        except (ValueError, httpx.InvalidURL):  # its message would show the proxy's password
            raise BenchError(
                f"{endpoint.label}: the proxy in ALL_PROXY, HTTPS_PROXY or HTTP_PROXY is not an "
                "http://, https://, socks5:// or socks5h:// address. Correct it, or unset it."
            ) from None
        return _Connection(http)
