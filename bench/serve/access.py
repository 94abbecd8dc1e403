"""Who may ask: a holder of the key, or with no key, anything on this machine but a web page."""

import hashlib
import hmac
import ipaddress
import os
from collections.abc import Mapping
from urllib.parse import urlsplit

from bench.core.errors import BenchError
from bench.serve.errors import HttpError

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


def _presents_key(authorization: str, key: bytes) -> bool:
    scheme, _, given = authorization.partition(" ")
    # Digests are equally long, so the time taken doesn't give away the key's length either.
    digests = (hashlib.sha256(text).digest() for text in (given.strip().encode("latin-1"), key))
    return hmac.compare_digest(*digests) and scheme.lower() == "bearer"


def check_access(headers: Mapping[str, str], key: bytes | None, *, any_host: bool) -> None:
    """A browser lets any page post to loopback, or reach it under the page's own host name."""
    if key is not None:
        if not _presents_key(headers.get("authorization", ""), key):
            message = "Send this server's key in the header `Authorization: Bearer KEY`."
            raise HttpError(401, "authentication_error", message, {"WWW-Authenticate": "Bearer"})
    elif "origin" in headers or headers.get("sec-fetch-site", "none") != "none":
        message = f"A server with no key answers no web page. Set {DEFAULT_KEY_ENV} to give it one."
        raise HttpError(403, "permission_error", message)
    elif not any_host and not is_loopback(headers.get("host", "localhost")):
        message = (
            "A server with no key answers only to a loopback address or localhost. Behind a "
            f"proxy, set {DEFAULT_KEY_ENV} or pass --allow-no-key."
        )
        raise HttpError(403, "permission_error", message)


def require_json(headers: Mapping[str, str]) -> None:
    """A page can send this type only after a preflight, which the server never grants."""
    if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HttpError(415, "unsupported_media_type", "Send `Content-Type: application/json`.")


def is_loopback(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
