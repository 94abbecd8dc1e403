"""The process that serves: who may reach it, and uvicorn until a signal has drained it."""

import ctypes
import hashlib
import hmac
import ipaddress
import os
import platform
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import uvicorn
from fastapi import FastAPI

from bench.errors import BenchError

DEFAULT_KEY_ENV = "BENCH_API_KEY"


def read_key(variable: str | None) -> bytes | None:
    """The key in `variable`, which must exist, or else in the default one, which need not."""
    name = variable or DEFAULT_KEY_ENV
    if variable is None and name not in os.environ:
        return None
    key = os.environ.get(name, "").strip()
    if not key:
        # The name is left out in case it is the key itself, given by mistake.
        source = "The variable that --key-env names" if variable else name
        raise BenchError(f"{source} holds no key. Set it to the key that clients must send.")
    return os.fsencode(key)


def presents_key(authorization: str, key: bytes) -> bool:
    scheme, _, given = authorization.partition(" ")
    # Digests are equally long, so the time taken doesn't give away the key's length either.
    digests = (hashlib.sha256(text).digest() for text in (given.strip().encode("latin-1"), key))
    return hmac.compare_digest(*digests) and scheme.lower() == "bearer"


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


def create_server(app: FastAPI) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        ws="none",
        timeout_keep_alive=_KEEP_ALIVE_S,
    )
    return uvicorn.Server(config)


def serve_until_signalled(
    app: FastAPI, listener: socket.socket, announce: Callable[[], None]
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
