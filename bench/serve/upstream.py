"""The provider behind the gateway, and the credentials that it has lately accepted."""

import hashlib
import re
import time
from collections import OrderedDict
from collections.abc import AsyncGenerator, AsyncIterable
from functools import cached_property
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx
from starlette.requests import Request
from yarl import URL

from bench.core.errors import BenchError
from bench.core.reminders import Reminders
from bench.serve.access import is_loopback
from bench.serve.errors import HttpError, openai_error_response
from bench.serve.relaying import BrokenReplyError, Relayed, end_to_end

_CONNECT_TIMEOUT_S = 30
"""The only time limit. A reply is waited for until the client hangs up."""
_KEEP_ALIVE_S = 4
"""Many servers close an idle connection after 5 s, and a call sent just then would be lost."""
_ACCEPTED_FOR_S = 300
_MAX_ACCEPTED = 10_000
_CREDENTIAL = re.compile(
    r"(?i)(?<!idempotency-)key|token|auth|secret|passw|cookie|signature|organization|project"
)


class Upstream:
    def __init__(self, base_url: str) -> None:
        try:
            url = URL(base_url)
        except ValueError:
            url = URL()
        if url.scheme not in ("http", "https") or not url.host:
            raise BenchError("--upstream must be a base URL, like https://api.example.com/v1.")
        if url.user or url.password or url.query_string:
            raise BenchError("--upstream must hold no key or query. Each client sends its own.")
        self._origin, self._base = url.origin(), url.raw_path.rstrip("/")
        is_direct = is_loopback(url.raw_authority) or proxy_bypass(url.host)
        self._proxy = None if is_direct else getproxies().get(url.scheme)
        self._reminders = Reminders()

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        """A client that adds no headers, and keeps no cookies from one request to the next."""
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(
                limit=0, keepalive_timeout=_KEEP_ALIVE_S, ssl=httpx.create_ssl_context()
            ),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            timeout=aiohttp.ClientTimeout(connect=_CONNECT_TIMEOUT_S),
            auto_decompress=False,
            max_field_size=2**16,
        )

    async def forward(self, request: Request, body: bytes | AsyncIterable[bytes]) -> Relayed:
        """Send a request as it came. If no reply comes, the result is a 502."""
        headers = [
            (name.decode("latin-1"), value.decode(errors="replace"))
            for name, value in end_to_end(request.headers.raw)
            if not (isinstance(body, bytes) and name == b"content-length")
        ]
        try:
            response = await self._session.request(
                request.method,
                self._url_of(request),
                headers=headers,
                data=body or None,
                allow_redirects=False,
                proxy=self._proxy,
            )
        except (aiohttp.ClientError, TimeoutError) as error:  # its text may hold the query
            message = f"No reply from {self._origin} ({type(error).__name__})."
            self._reminders.warn("down", message)
            return Relayed.whole(openai_error_response(HttpError(502, "upstream_error", message)))
        return Relayed(
            response.status,
            end_to_end([(name.lower(), value) for name, value in response.raw_headers]),
            _pieces(response),
        )

    async def close(self) -> None:
        await self._session.close()

    def _url_of(self, request: Request) -> URL:
        """Return the upstream's URL. A client's base URL may end in /v1, our base, or neither."""
        path = request.scope["raw_path"].decode("latin-1")
        if path.startswith("/openai/") and not path.startswith(f"{self._base}/"):  # Azure's client
            path = self._base.removesuffix("/v1").removesuffix("/openai") + path
        elif not f"{path}/".startswith(f"{self._base}/"):
            path = self._base + re.sub(r"^/v1(?=/|\Z)", "", path)
        query = request.scope["query_string"].decode("latin-1")
        return URL.build(
            scheme=self._origin.scheme,
            authority=self._origin.raw_authority,
            path=path if path.startswith("/") else f"/{path}",
            query_string=query,
            encoded=True,
        )


async def _pieces(response: aiohttp.ClientResponse) -> AsyncGenerator[bytes, None]:
    try:
        async with response:
            async for piece in response.content.iter_any():
                yield piece
    except aiohttp.ClientError:
        raise BrokenReplyError from None


def credentials_of(request: Request) -> list[str]:
    """Return the values of whatever may tell the upstream who is calling."""
    named = [*sorted(request.headers.items()), *request.query_params.multi_items()]
    return [value for name, value in named if _CREDENTIAL.search(name)]


def client_of(request: Request) -> str:
    """Return a hash of a request's credentials, which is all that the gateway keeps of them."""
    named = [pair for pair in sorted(request.headers.items()) if _CREDENTIAL.search(pair[0])]
    return hashlib.sha256(repr((named, request.scope["query_string"])).encode()).hexdigest()


class AcceptedClients:
    """The credentials that the upstream has lately accepted, for each kind of call.

    Kinds count apart, since a key may be good for one model and not for another.
    """

    def __init__(self) -> None:
        self._until_s: OrderedDict[tuple[str, str], float] = OrderedDict()

    def includes(self, client: str, kind: str) -> bool:
        return self._until_s.get((client, kind), 0) > time.monotonic()

    def note(self, client: str, kind: str, status: int) -> None:
        if status == 200:
            self._until_s[client, kind] = time.monotonic() + _ACCEPTED_FOR_S
            self._until_s.move_to_end((client, kind))
            if len(self._until_s) > _MAX_ACCEPTED:
                self._until_s.popitem(last=False)
        elif status in (401, 402, 403):
            for pair in [pair for pair in self._until_s if pair[0] == client]:
                del self._until_s[pair]
