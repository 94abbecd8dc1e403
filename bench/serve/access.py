"""Who may use the server: holders of its key, or if it has none, local programs."""

import hashlib
import hmac
import ipaddress
import os
from collections.abc import Mapping
from urllib.parse import urlsplit

from bench.core.errors import BenchError
from bench.serve.config import ServerConfig
from bench.serve.errors import HttpError

DEFAULT_KEY_ENV = "BENCH_API_KEY"


def read_key(variable: str | None) -> bytes | None:
    """Return the key in `variable`, or else in BENCH_API_KEY, which may be unset."""
    name = variable or DEFAULT_KEY_ENV
    if variable is None and name not in os.environ:
        return None
    key = os.environ.get(name, "").strip()
    if not key:
        # The name is left out in case it is the key itself, given by mistake.
        source = "The variable that --key-env names" if variable else name
        raise BenchError(f"{source} holds no key. Set it to the key that clients must send.")
    return os.fsencode(key)


def _presents_key(authorization: str, key: bytes) -> bool:
    scheme, _, given = authorization.partition(" ")
    # Digests are equally long, so the time taken doesn't give away the key's length either.
    digests = (hashlib.sha256(text).digest() for text in (given.strip().encode("latin-1"), key))
    return hmac.compare_digest(*digests) and scheme.lower() == "bearer"


def check_access(headers: Mapping[str, str], config: ServerConfig) -> None:
    """Refuse a request that lacks the key, or with no key set, one that may be a web page's.

    A browser lets any page post to loopback, or reach it under the page's own host name.
    """
    if config.key is not None:
        if not _presents_key(headers.get("authorization", ""), config.key):
            message = "Send this server's key in the header `Authorization: Bearer KEY`."
            raise HttpError(401, "authentication_error", message, {"WWW-Authenticate": "Bearer"})
    elif "origin" in headers or headers.get("sec-fetch-site", "none") != "none":
        message = (
            f"This server has no key, so it refuses web pages. Set a key in {DEFAULT_KEY_ENV}."
        )
        raise HttpError(403, "permission_error", message)
    elif not config.any_host and not is_loopback(headers.get("host", "localhost")):
        message = (
            "This server has no key, so it answers only requests for localhost or a loopback "
            f"address. Behind a proxy, set {DEFAULT_KEY_ENV} or pass --allow-no-key."
        )
        raise HttpError(403, "permission_error", message)


def require_json(headers: Mapping[str, str]) -> None:
    """Refuse other content types. A web page can't send this one without a CORS preflight."""
    if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HttpError(415, "unsupported_media_type", "Send `Content-Type: application/json`.")


def is_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
