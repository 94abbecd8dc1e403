"""JSON over HTTP, with every failure turned into a cause that a user can act on."""

import json
import math
import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, replace
from email.utils import parsedate_to_datetime
from functools import partial
from time import perf_counter, sleep, thread_time
from urllib.request import getproxies

import httpx

from bench.core.errors import BenchError, CaseError, RateLimitedError, RequestRefusedError
from bench.core.json_fields import dig
from bench.core.redaction import redact, without_keys

from .connections import Connections, Received
from .endpoint import Endpoint

MAX_IN_FLIGHT = 256
"""The most requests that an arm sends side by side. Each takes a thread and a connection."""

_FIRST_BACKOFF_S = 0.5
_MAX_BACKOFF_S = 8
_KEY_RUN_IN_AN_ANSWER = 16
_REFUSALS = (400, 413, 422)


class UnreachableError(BenchError):
    """No connection could be made."""


class NoSuchRouteError(BenchError):
    """The server is there, but does not serve this path."""


class StatusError(CaseError):
    """A server answered with an error status. `detail` is its own message."""

    def __init__(self, status: str, detail: str = "") -> None:
        super().__init__(f"{status}: {detail}" if detail else status)
        self.status, self.detail = status, detail


class BadRequestError(StatusError, RequestRefusedError):
    """The status says that the request itself is at fault."""


@dataclass(frozen=True)
class Response:
    body: object
    requests: int
    """How many requests it took, retries included."""
    cpu_ms: float
    wait_ms: float | None = None
    """How long it waited for a free thread, if it was one of several."""


def longest_wait_ms(responses: Sequence[Response]) -> float | None:
    return max(
        (response.wait_ms for response in responses if response.wait_ms is not None), default=None
    )


class Client:
    """An arm's HTTP client, with its retries and its errors. Threads may share it."""

    _open_by_server: Counter[object] = Counter()  # noqa: RUF012

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._secrets = endpoint.secrets()
        self._served_paths: set[str] = set()
        self._connections = Connections(endpoint)
        self._senders = ThreadPoolExecutor(MAX_IN_FLIGHT, "bench-http")
        self._open_by_server[endpoint.server] += 1

    @property
    def shares_server(self) -> bool:
        """Whether another open arm uses the same server."""
        return self._open_by_server[self.endpoint.server] > 1

    def post(self, path: str, body: object, state: object = "") -> Response:
        """Post JSON and return the reply. `state` is hidden if an error's message repeats it."""
        started_cpu_s = thread_time()
        received, status, reply, tries = self._send(path, body)
        if status != 200:
            raise self._status_error(path, status, received, state)
        return Response(reply, tries, (thread_time() - started_cpu_s) * 1000)

    def relay(self, path: str, body: object) -> Received:
        """Return the server's reply whatever its status, with the key hidden in it."""
        received = self._send(path, body)[0]
        # An error may quote a part of the key. In an answer, so short a run may be a plain word.
        hide = partial(without_keys, keys=self._secrets, run=_KEY_RUN_IN_AN_ANSWER)
        hide_in_body = hide if received.status == 200 else self.without_keys
        headers = httpx.Headers(
            [(name, hide(value)) for name, value in received.headers.multi_items()]
        )
        text = hide_in_body(received.content.decode(errors="surrogateescape"))
        return Received(received.status, headers, text.encode(errors="surrogateescape"))

    def _send(self, path: str, body: object) -> tuple[Received, int, object, int]:
        """Return the last try's reply, its true status, its JSON, and the number of tries."""
        content = json.dumps(body, separators=(",", ":")).encode()
        tries = 0
        while True:
            tries += 1
            may_retry = tries <= self.endpoint.retries
            wait_s = min(_FIRST_BACKOFF_S * 2 ** min(tries - 1, 10), _MAX_BACKOFF_S)
            try:
                received = self._connections.send("POST", path, content)
            except httpx.HTTPError as error:
                if not may_retry:
                    raise self._transport_error(error) from None
            else:
                status, reply = received.status, None
                if status == 200:
                    is_stream = dig(body, "stream") and received.content.lstrip()[:1] != b"{"
                    reply = None if is_stream else _parsed(received.content)
                    status = _status_within(reply)
                if status == 200:
                    self._served_paths.add(path)
                asked_s = retry_after_s(received.headers)
                wait_s = wait_s if asked_s is None else asked_s
                worth_waiting = (asked_s or 0) <= self.endpoint.timeout_s
                if not (may_retry and worth_waiting and _is_transient(status)):
                    return received, status, reply, tries
            sleep(wait_s)

    def post_together(self, path: str, bodies: Sequence[object], state: object) -> list[Response]:
        """Post several bodies side by side. After a failure, the unsent ones are dropped."""
        if len(bodies) == 1:
            return [self.post(path, bodies[0], state)]
        queued_s = perf_counter()

        def post(body: object) -> Response:
            wait_ms = (perf_counter() - queued_s) * 1000
            return replace(self.post(path, body, state), wait_ms=wait_ms)

        sent = [self._senders.submit(post, body) for body in bodies]
        try:
            return [future.result() for future in sent]
        finally:  # what is in flight must not slow the next case down
            wait([future for future in sent if not future.cancel()])

    def look_up(self, path: str) -> object:
        """Return the JSON at `path`, or None if the server has none there."""
        try:
            received = self._connections.send("GET", path)
            return _parsed(received.content) if received.status == 200 else None
        except httpx.HTTPError as error:
            raise UnreachableError(self._unreachable(error)) from None
        except CaseError:
            return None

    def round_trip_ms(self, path: str) -> float:
        """Return the time of the quickest of three idle requests. The first has to connect."""
        samples = []
        for _ in range(3):
            started = perf_counter()
            self.look_up(path)
            samples.append((perf_counter() - started) * 1000)
        return min(samples)

    def replay_warnings(self, cold: bool) -> list[str]:
        """Return the warnings for an arm that can't control its server's cache."""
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

    def without_keys(self, text: str) -> str:
        return without_keys(text, self._secrets)

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Wrap an arm's first requests. A failure there would recur, so it ends the run."""
        try:
            yield
        except BaseException as error:
            self.close()
            if isinstance(error, CaseError):
                where = f"{self.endpoint.label}: a first request to {self.endpoint.shown()}"
                raise BenchError(f"{where} failed: {error}") from None
            raise

    def close(self) -> None:
        if not self._connections.closed.is_set():
            self._open_by_server[self.endpoint.server] -= 1
            self._senders.shutdown(wait=False, cancel_futures=True)
            self._connections.close()

    def _transport_error(self, error: httpx.HTTPError) -> BenchError:
        if isinstance(error, httpx.ConnectError | httpx.ProxyError):
            return UnreachableError(self._unreachable(error))
        if isinstance(error, httpx.TimeoutException):
            return CaseError(f"timed out: no reply within timeout={self.endpoint.timeout_s:g} s")
        if isinstance(error, httpx.DecodingError):
            return CaseError("invalid reply: it could not be decompressed")
        return CaseError("connection lost: the server's reply was incomplete")

    def _unreachable(self, error: httpx.HTTPError) -> str:
        cause = "timed out" if isinstance(error, httpx.TimeoutException) else str(error)
        is_proxied = not self.endpoint.is_loopback and getproxies().keys() - {"no"}
        proxy = " or the proxy in the environment" if is_proxied else ""
        return (
            f"{self.endpoint.label}: no answer from {self.endpoint.shown()} "
            f"({self.redact(cause)}). Start the server, or correct url={proxy}."
        )

    def _status_error(
        self, path: str, status: int, received: Received, state: object
    ) -> BenchError:
        endpoint = self.endpoint
        what = f"HTTP {status}" if status == received.status else "an error inside HTTP 200"
        detail = self.redact(error_message(received.content), state)
        error = (BadRequestError if status in _REFUSALS else StatusError)(what, detail)
        said = str(error)
        where = f"{endpoint.label}: {endpoint.shown(path)}"
        # Once a path has worked, these statuses are about the one request and not the set-up.
        unproven = path not in self._served_paths
        if status == 401 or (status == 403 and unproven):
            if endpoint.key_env is None:
                return BenchError(f"{where} wants a key ({said}). Name its variable in key_env=.")
            return BenchError(f"{where} refused the key ({said}). Check ${endpoint.key_env}.")
        if status == 402:
            return BenchError(f"{where} wants payment ({said}). Check the account's credit.")
        if status in (404, 405, 501) and unproven:
            return NoSuchRouteError(f"{where} answered {said}. Check url= and served_model=.")
        if 300 <= status < 400 and unproven:
            return BenchError(f"{where} redirects (HTTP {status}). Give the final address as url=.")
        if status == 429:
            return RateLimitedError(said, retry_after_s(received.headers))
        return error


_STATUS_BY_WORD = {
    "rate_limit": 429,
    "resource_exhausted": 429,
    "authentication": 401,
    "invalid_api_key": 401,
    "invalid": 400,
    "badrequest": 400,
    "context_length": 400,
}


def _status_within(reply: object) -> int:
    """Return the status of an error in a 200's body, as gateways that fail late send it."""
    error = dig(reply, "choices", 0, "error")
    if not any(dig(reply, key) for key in ("choices", "answers", "result")):
        error = reply if dig(reply, "object") == "error" else dig(reply, "error")
    if not error:
        return 200
    names = [dig(body, key) for body in (error, reply) for key in ("code", "status", "status_code")]
    words = " ".join(str(name).lower() for name in (*names, dig(error, "type")))
    if stated := re.search(r"\b[45]\d\d\b", words):
        return int(stated[0])
    return next((status for word, status in _STATUS_BY_WORD.items() if word in words), 500)


def _is_transient(status: int) -> bool:
    return status in (408, 429) or (status >= 500 and status != 501)


def _parsed(content: bytes) -> object:
    try:
        return json.loads(content)
    except (ValueError, RecursionError):
        raise CaseError("invalid reply: it is not JSON") from None


_MESSAGE_PLACES: list[tuple[str | int, ...]] = [
    ("error", "message"),
    ("error",),
    ("choices", 0, "error", "message"),
    ("errors", 0, "message"),
    ("message",),
    ("detail", "message"),
    ("detail", 0, "msg"),
    ("detail",),
]


def error_message(body: bytes) -> str:
    text = body.decode(errors="replace")
    try:
        return message_in(json.loads(text)) or text
    except (ValueError, RecursionError):
        return text


def message_in(reply: object) -> str:
    """Return only an error reply's message, since the rest often repeats the request."""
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
