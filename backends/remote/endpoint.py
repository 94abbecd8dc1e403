"""Where an HTTP arm's requests go, and with which credentials."""

import os
import re
from base64 import b64encode
from dataclasses import dataclass, field
from ipaddress import ip_address

import httpx

from bench.backend import Arm
from bench.errors import BenchError
from bench.secrets import HIDDEN

from ..shared.keys import seconds, whole_number

HTTP_KEYS = {
    "url": "the server's address; there is no default",
    "served_model": "the model's name on the server",
    "key_env": "the environment variable that holds the API key",
    "header": "the header for the key (default Authorization: Bearer)",
    "timeout": "seconds that one request may take (default 120)",
    "retries": "further tries after a 429, a 5xx or a lost connection (default 0)",
}

_HEADER_NAME = re.compile(r"[A-Za-z0-9_-]+")
_VARIABLE_NAME = re.compile(r"[A-Z_][A-Z0-9_]*")


@dataclass(frozen=True)
class Endpoint:
    label: str
    url: httpx.URL = field(repr=False)
    key_env: str | None
    header: str
    timeout_s: float
    retries: int

    @classmethod
    def for_arm(cls, arm: Arm) -> "Endpoint":
        # No value is echoed: a key pasted in the wrong place must not reach a log.
        try:
            url = httpx.URL(arm.keys.get("url", ""))
            usable = url.scheme in ("http", "https") and url.host and 0 < (url.port or 1) < 2**16
        except (httpx.InvalidURL, ValueError):
            usable = False
        if not usable:
            raise BenchError(f"{arm.label}: url= must be an address like http://127.0.0.1:8080.")
        header = arm.keys.get("header", "Authorization")
        if not _HEADER_NAME.fullmatch(header) or ("header" in arm.keys) > ("key_env" in arm.keys):
            raise BenchError(
                f"{arm.label}: header= takes only a name, such as x-api-key. "
                "Its value comes from the variable that key_env= names."
            )
        return cls(
            label=arm.label,
            url=url,
            key_env=arm.keys.get("key_env"),
            header=header,
            timeout_s=seconds(arm, "timeout", 120),
            retries=whole_number(arm, "retries", 0, least=0),
        )

    @property
    def root(self) -> str:
        """The URL's path without a final `/v1`, which users give as often as not."""
        return self.url.path.rstrip("/").removesuffix("/v1")

    @property
    def is_loopback(self) -> bool:
        try:
            return ip_address(self.url.host).is_loopback
        except ValueError:
            return self.url.host == "localhost"

    @property
    def server(self) -> tuple[str, int | None, str]:
        """Equal for two arms on one server."""
        return ("localhost" if self.is_loopback else self.url.host, self.url.port, self.root)

    def shown(self, path: str | None = None) -> str:
        """The URL, or another path on its host, without a password or query."""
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
