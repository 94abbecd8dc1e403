"""JSON over pooled connections, with every failure turned into a cause that a user can act on."""

import json
import math
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from time import monotonic, perf_counter, sleep

import httpx

from bench.errors import BenchError, CaseError, RequestRefusedError
from bench.json_fields import dig
from bench.secrets import redact

from .endpoint import Endpoint

MAX_REPLY_BYTES = 64 * 2**20
_CONNECT_TIMEOUT_S = 10
_KEEP_ALIVE_S = 120
"""Long enough that a connection outlasts the other arms' turns."""

_MAX_TOGETHER = 64
_FIRST_BACKOFF_S = 0.5
_MAX_BACKOFF_S = 8
_REFUSALS = (400, 413, 422)


class NoSuchRouteError(BenchError):
    """The server is there, but does not serve this path."""


@dataclass(frozen=True)
class Response:
    body: object
    requests: int
    """Retries included."""


@dataclass(frozen=True)
class _Received:
    status: int
    headers: httpx.Headers
    content: bytes


class Client:
    """Safe to share between threads. It follows no redirect, so requests go only where named."""

    _open_by_server: Counter[object] = Counter()  # noqa: RUF012

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._secrets = endpoint.secrets()
        self._served_paths: set[str] = set()
        self._http = httpx.Client(
            headers=endpoint.headers(endpoint.key()),
            timeout=httpx.Timeout(
                endpoint.timeout_s, connect=min(endpoint.timeout_s, _CONNECT_TIMEOUT_S)
            ),
            limits=httpx.Limits(
                max_connections=None, max_keepalive_connections=None, keepalive_expiry=_KEEP_ALIVE_S
            ),
            trust_env=not endpoint.is_loopback,  # a proxy cannot reach this machine's loopback
        )
        self._open_by_server[endpoint.server] += 1

    @property
    def shares_server(self) -> bool:
        """Whether another open arm uses the same server."""
        return self._open_by_server[self.endpoint.server] > 1

    def post(self, path: str, body: object, state: object = "") -> Response:
        """`state` is kept out of error messages, should the server repeat it."""
        content = json.dumps(body, separators=(",", ":")).encode()
        tries = 0
        while True:
            tries += 1
            may_retry = tries <= self.endpoint.retries
            wait_s = min(_FIRST_BACKOFF_S * 2 ** min(tries - 1, 10), _MAX_BACKOFF_S)
            try:
                received = self._send("POST", path, content)
            except httpx.HTTPError as error:
                if not may_retry:
                    raise self._transport_error(error) from None
            else:
                if received.status == 200:
                    self._served_paths.add(path)
                    return Response(_parsed(received.content), tries)
                asked_s = retry_after_s(received.headers)
                wait_s = wait_s if asked_s is None else asked_s
                worth_waiting = (asked_s or 0) <= self.endpoint.timeout_s
                if not (may_retry and worth_waiting and _is_passing(received.status)):
                    raise self._status_error(path, received, state)
            sleep(wait_s)

    def post_together(self, path: str, bodies: Sequence[object], state: object) -> list[Response]:
        """After a failure, what is not yet sent stays unsent."""
        if len(bodies) == 1:
            return [self.post(path, bodies[0], state)]
        with ThreadPoolExecutor(min(len(bodies), _MAX_TOGETHER)) as pool:
            return list(pool.map(lambda body: self.post(path, body, state), bodies))

    def look_up(self, path: str) -> object:
        """What the server says of itself at `path`, or None if it does not say."""
        try:
            received = self._send("GET", path)
            return _parsed(received.content) if received.status == 200 else None
        except httpx.HTTPError as error:
            raise BenchError(self._unreachable(error)) from None
        except CaseError:
            return None

    def round_trip_ms(self, path: str) -> float:
        """The quickest of three idle requests; the first also has to connect."""
        samples = []
        for _ in range(3):
            started = perf_counter()
            self.look_up(path)
            samples.append((perf_counter() - started) * 1000)
        return min(samples)

    def replay_warnings(self, cold: bool) -> list[str]:
        """For an arm that has no say over its server's cache."""
        if self.shares_server:
            return [
                "another arm uses this server, whose cache may hand one arm's work to the other. "
                "Give each its own server, or switch its cache off."
            ]
        if cold:
            return ["--cache cold cannot be enforced here. Switch the server's own cache off."]
        return []

    def redact(self, message: str, state: object = "") -> str:
        return redact(message, keys=self._secrets, state=state)

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Around the first checks: what fails there would fail every case, so it ends the run."""
        try:
            yield
        except BaseException as error:
            self.close()
            if isinstance(error, CaseError):
                where = f"{self.endpoint.label}: a first request to {self.endpoint.shown()}"
                raise BenchError(f"{where} failed: {error}") from None
            raise

    def close(self) -> None:
        if not self._http.is_closed:
            self._open_by_server[self.endpoint.server] -= 1
            self._http.close()

    def _send(self, method: str, path: str, content: bytes | None = None) -> _Received:
        # httpx limits each read, so a server that trickles needs a deadline on the whole.
        deadline = monotonic() + self.endpoint.timeout_s
        body = bytearray()
        url = self.endpoint.url.copy_with(path=path)
        with self._http.stream(method, url, content=content) as response:
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > MAX_REPLY_BYTES:
                    raise CaseError(f"invalid reply: it is over {MAX_REPLY_BYTES >> 20} MiB")
                if monotonic() > deadline:
                    raise httpx.ReadTimeout("")
        return _Received(response.status_code, response.headers, bytes(body))

    def _transport_error(self, error: httpx.HTTPError) -> BenchError:
        if isinstance(error, httpx.ConnectError | httpx.ProxyError):
            return BenchError(self._unreachable(error))
        if isinstance(error, httpx.TimeoutException):
            return CaseError(f"timed out: no reply within timeout={self.endpoint.timeout_s:g} s")
        if isinstance(error, httpx.DecodingError):
            return CaseError("invalid reply: it could not be decompressed")
        return CaseError("connection lost: the server sent no whole reply")

    def _unreachable(self, error: httpx.HTTPError) -> str:
        cause = "timed out" if isinstance(error, httpx.TimeoutException) else str(error)
        return (
            f"{self.endpoint.label}: no answer from {self.endpoint.shown()} "
            f"({self.redact(cause)}). Start the server, or correct url=."
        )

    def _status_error(self, path: str, received: _Received, state: object) -> BenchError:
        status, endpoint = received.status, self.endpoint
        said = f"HTTP {status}: {self.redact(error_message(received.content), state)}"
        said = said.removesuffix(": ")
        where = f"{endpoint.label}: {endpoint.shown(path)}"
        # Once a path has worked, these statuses are about the one request and not the set-up.
        unproven = path not in self._served_paths
        if status == 401 or (status == 403 and unproven):
            if endpoint.key_env is None:
                return BenchError(f"{where} wants a key ({said}). Name its variable in key_env=.")
            return BenchError(f"{where} refused the key ({said}). Check ${endpoint.key_env}.")
        if status in (404, 405, 501) and unproven:
            return NoSuchRouteError(f"{where} answered {said}. Check url= and served_model=.")
        if 300 <= status < 400 and unproven:
            return BenchError(f"{where} redirects (HTTP {status}). Give the final address as url=.")
        return RequestRefusedError(said) if status in _REFUSALS else CaseError(said)


def _is_passing(status: int) -> bool:
    return status in (408, 429) or (status >= 500 and status != 501)


def _parsed(content: bytes) -> object:
    try:
        return json.loads(content)
    except (ValueError, RecursionError):
        raise CaseError("invalid reply: it is not JSON") from None


_MESSAGE_PLACES: list[tuple[str | int, ...]] = [
    ("error", "message"),
    ("error",),
    ("errors", 0, "message"),
    ("message",),
    ("detail", "message"),
    ("detail", 0, "msg"),
    ("detail",),
]


def error_message(body: bytes) -> str:
    text = body.decode(errors="replace")
    try:
        return message_in(json.loads(text))
    except (ValueError, RecursionError):
        return text


def message_in(reply: object) -> str:
    """Only the message: the rest of an error reply often repeats the request."""
    found = (dig(reply, *place) for place in [(), *_MESSAGE_PLACES])
    return next((message for message in found if isinstance(message, str)), "")


def retry_after_s(headers: Mapping[str, str]) -> float | None:
    for name, unit_s in (("retry-after-ms", 0.001), ("retry-after", 1)):
        try:
            wait_s = float(headers.get(name, "")) * unit_s
        except ValueError:
            continue
        if math.isfinite(wait_s):
            return max(0.0, wait_s)
    try:
        date = parsedate_to_datetime(headers.get("retry-after", ""))
        return max(0.0, date.timestamp() - time.time())
    except (ValueError, OverflowError):
        return None
