"""Where an HTTP arm's requests go, and with which credentials."""

import os
import re
from base64 import b64encode
from contextlib import suppress
from ipaddress import ip_address
from typing import Self

import httpx
from pydantic import Field, field_validator, model_validator

from bench.arms.contract import Arm
from bench.arms.options import OptionError, Options, Seconds
from bench.core.errors import BenchError
from bench.core.redaction import HIDDEN

_HEADER_NAME = re.compile(r"[A-Za-z0-9_-]+")
_VARIABLE_NAME = re.compile(r"[A-Z_][A-Z0-9_]*")


class HttpOptions(Options):
    url: str = Field(repr=False, description="the server's address; there is no default")
    served_model: str | None = Field(None, description="the model's name on the server")
    key_env: str | None = Field(None, description="the environment variable that holds the API key")
    header: str | None = Field(
        None, description="the header for the key (default Authorization: Bearer)"
    )
    timeout: Seconds = Field(120, description="seconds that one request may take (default 120)")
    retries: int = Field(
        0,
        ge=0,
        lt=10**9,
        description="how often to retry after a 429, a 5xx or a lost connection (default 0)",
    )

    @field_validator("url")
    @classmethod
    def _is_address(cls, text: str) -> str:
        with suppress(httpx.InvalidURL, ValueError):
            url = httpx.URL(text)
            if url.scheme in ("http", "https") and url.host and 0 < (url.port or 1) < 2**16:
                return text
        raise OptionError("must be an address like http://127.0.0.1:8080")

    @model_validator(mode="after")
    def _header_is_a_name(self) -> Self:
        if self.header and not (_HEADER_NAME.fullmatch(self.header) and self.key_env):
            raise ValueError(
                "header= takes only a name, such as x-api-key. "
                "Its value comes from the variable that key_env= names."
            )
        return self


class Endpoint:
    def __init__(self, arm: Arm) -> None:
        options = arm.options_as(HttpOptions)
        self.label = arm.label
        self.url = httpx.URL(options.url)
        self.key_env = options.key_env
        self.header = options.header or "Authorization"
        self.timeout_s = options.timeout
        self.retries = options.retries

    @property
    def root(self) -> str:
        """The URL's path without a final `/v1`, which users give as often as not."""
        return self.url.path.rstrip("/").removesuffix("/v1")

    def base_of(self, route: str) -> str:
        """Return the path before `route`. `url=` may be a host, a base URL, or the route itself."""
        path = self.url.path.rstrip("/")
        return path.removesuffix(route) if path else "/v1"

    @property
    def is_loopback(self) -> bool:
        try:
            return ip_address(self.url.host).is_loopback
        except ValueError:
            return self.url.host == "localhost"

    @property
    def server(self) -> tuple[str, int | None, str]:
        """A key that is equal for two arms on one server."""
        return ("localhost" if self.is_loopback else self.url.host, self.url.port, self.root)

    def shown(self, path: str | None = None) -> str:
        """Return the URL, or another path on its host, without a password or query."""
        url = self.url.copy_with(username=None, password=None, query=None, fragment=None)
        return str(url.copy_with(path=path) if path else url)

    def key(self) -> str | None:
        if self.key_env is None:
            return None
        key = os.environ.get(self.key_env, "").strip()
        named = self.key_env if _VARIABLE_NAME.fullmatch(self.key_env) else "that key_env= names"
        if not key:
            raise BenchError(
                f"{self.label}: the environment variable {named} is not set. "
                "key_env= takes the name of a variable that holds the key."
            )
        if not (key.isascii() and key.isprintable()):
            raise BenchError(f"{self.label}: the variable {named} holds more than a key.")
        return key

    def secrets(self) -> list[str]:
        in_url = [self.url.password or self.url.username, *self.url.params.values()]
        if self.url.userinfo:  # as the Authorization header holds it
            in_url.append(b64encode(f"{self.url.username}:{self.url.password}".encode()).decode())
        return [secret for secret in (self.key(), *in_url) if secret]

    def headers(self, key: str | None) -> dict[str, str]:
        headers = {"Content-Type": "application/json"}
        if key is not None:
            bare = self.header.lower() != "authorization" or " " in key
            headers[self.header] = key if bare else f"Bearer {key}"
        return headers

    def preview(self, path: str, body: object) -> dict[str, object]:
        headers = self.headers(HIDDEN if self.key_env else None)
        return {"url": self.shown(path), "headers": headers, "body": body}


def served_model(arm: Arm) -> str | None:
    return arm.options_as(HttpOptions).served_model
