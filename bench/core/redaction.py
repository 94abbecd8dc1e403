"""Keep keys and the text of states out of rows and messages."""

import html
import json
import os
import re
from base64 import b64encode, urlsafe_b64encode
from collections.abc import Iterable, Iterator
from urllib.parse import quote

from bench.core.errors import BenchError
from bench.core.questions import Request

HIDDEN = "***"
_MAX_MESSAGE_CHARS = 400
_ECHO_CHARS = 16
_READ_CHARS = 1_000
_KEY_RUN = 6
_MIN_SECRET_CHARS = 8
_SECRET_NAME = re.compile(
    r"KEY|TOKEN|SECRET|PASSW|PASSPHRASE|CREDENTIAL|COOKIE|BEARER|SIGNATURE|CONNECTION_STRING|WEBHOOK"
    r"|(^|_)(PASS|PWD(?<!^PWD)|PW|PAT|AUTH|AUTHORIZATION|DSN|HEADERS|SAS)($|_)",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/\s]+)@")
_LOOKS_LIKE_A_KEY = re.compile(r"(?<=Bearer )[\w.~+/=-]{16,}|\b(?:sk-|hf_|gsk_|AIza)[\w-]{16,}")
_HUB = "hf://"


def hide_url(url: str) -> str:
    """Hide a URL's credentials and its query's values. It need not be well formed."""
    if url.startswith(_HUB) and "@" not in url.removeprefix(_HUB).partition("/")[0]:
        return url  # its `@` names a revision
    scheme = re.match(r"[\w+.-]+://", url)
    start = scheme[0] if scheme else ""
    address, *query = re.split(r"([?#])", url.removeprefix(start), maxsplit=1)
    if "@" in "".join(query):  # either a password holds the `?`, or the query holds the `@`
        return start + HIDDEN
    address = re.sub(r"(?s)^.*@", f"{HIDDEN}@", address)
    if not query:
        return start + address
    fields = (re.sub(r"(?s)([\w.-]+=(?=[^=]))?.+", rf"\1{HIDDEN}", f) for f in query[1].split("&"))
    return start + address + query[0] + "&".join(fields)


def names_a_secret(url: str) -> bool:
    """Return whether a URL has credentials, or a query field that is named like a secret."""
    return bool(re.search(r"@|[?&][\w-]*(key|token|secret|password|sig|auth)[\w-]*=", url, re.I))


def hide_value(key: str, value: str) -> str:
    """Hide whatever an arm key's name or form shows to be a secret, whatever its declared type."""
    if key == "url" or "://" in value:
        return hide_url(value)
    if key == "header":
        return re.sub(r"(?<=[:= ]).+", HIDDEN, value, flags=re.S)
    if key == "key_env":
        return value if re.fullmatch(r"[A-Za-z_]\w*", value) else HIDDEN
    is_secret = re.search(r"(^|[_-])(api_?key|key|token|secret|password)$", key, re.I)
    is_known = any(value in _secrets_in(*variable) for variable in os.environ.items())
    return HIDDEN if is_secret or is_known else value


def without_state(message: str, state: object) -> str:
    """Cut a message to one short line, and hide secrets and whatever it quotes from `state`."""
    message = without_secrets(message[:_READ_CHARS])
    # Read past the cut, so that an echo lying across it is still recognised.
    line = " ".join(message.split())[: _MAX_MESSAGE_CHARS + _ECHO_CHARS]
    texts = [" ".join(text.split()) for text in _texts(state)]
    forms = " ".join([*texts, *f"{state!r} {json.dumps(state)}".split()])
    spans = [(start, start + _ECHO_CHARS) for start in range(len(line) - _ECHO_CHARS + 1)]
    spans += [quoted.span(2) for quoted in re.finditer(r"""(?<!\w)(['"])(.{4,}?)\1""", line)]
    for text in texts:
        if len(text) in range(4, _ECHO_CHARS) and text in line:
            spans += [echo.span() for echo in re.finditer(rf"(?<!\w){re.escape(text)}(?!\w)", line)]
    echoed = {
        index for start, end in spans if line[start:end] in forms for index in range(start, end)
    }
    kept = _masked(line[:_MAX_MESSAGE_CHARS], echoed)
    return kept.encode(errors="replace").decode()


def redact(message: str, *, keys: Iterable[str] = (), state: object = "") -> str:
    """Do as `without_state` does, hide `keys` too, and make the line printable."""
    shown = without_state(without_keys(message[:_READ_CHARS], keys), state)
    return "".join(char if char.isprintable() else " " for char in shown)


def without_secrets(text: str) -> str:
    """Hide the value of each secret in the environment, and whatever looks like an API key."""
    secrets = [secret for name, value in os.environ.items() for secret in _secrets_in(name, value)]
    return _LOOKS_LIKE_A_KEY.sub(HIDDEN, without_keys(text, secrets, _MIN_SECRET_CHARS))


def _secrets_in(name: str, value: str) -> list[str]:
    is_path = value.startswith(("/", "~")) and os.path.exists(os.path.expanduser(value))  # noqa: PTH110, PTH111 (never raise)
    is_setting = len(value) < _KEY_RUN or (len(value) < _MIN_SECRET_CHARS and value.isalpha())
    if _SECRET_NAME.search(name) and not (is_path or is_setting):
        return [value.strip()]
    return _URL_PASSWORD.findall(value)


def without_keys(text: str, keys: Iterable[str], run: int = _KEY_RUN) -> str:
    """Hide every `run` characters in a row of any key, however it is encoded."""
    hidden: set[int] = set()
    for form in {form for key in keys for form in _forms(key)}:
        width = min(run, len(form))
        for piece in {form[start : start + width] for start in range(len(form) - width + 1)}:
            start = text.find(piece) if piece else -1
            while start >= 0:
                hidden.update(range(start, start + width))
                start = text.find(piece, start + 1)
    return _masked(text, hidden) if hidden else text


def _masked(text: str, hidden: set[int]) -> str:
    """Replace each run of `hidden` positions with one mark."""
    return "".join(
        char if index not in hidden else "" if index - 1 in hidden else HIDDEN
        for index, char in enumerate(text)
    )


def _forms(key: str) -> Iterator[str]:
    yield from (key, json.dumps(key)[1:-1], quote(key, safe="", errors="replace"), html.escape(key))
    if len(key) >= _KEY_RUN:
        raw = key.encode(errors="replace")
        yield from (raw.hex(), raw.hex().upper())
        for offset in range(3):  # base64 depends on how much stands before the key
            yield from (encode(raw[offset:]).decode() for encode in (b64encode, urlsafe_b64encode))


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _texts(part)
    elif isinstance(value, str | int | float) and not isinstance(value, bool):
        yield str(value)


def failure(error: BaseException, request: Request) -> str:
    """Describe an error in a way that a row may store."""
    named = "" if isinstance(error, BenchError) and str(error) else f"{type(error).__name__}: "
    return without_state(f"{named}{error}".removesuffix(": "), request.state)
