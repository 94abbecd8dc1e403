"""Keeping keys and states' text out of rows and messages."""

import html
import json
import re
from base64 import b64encode, urlsafe_b64encode
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import quote

from bench.errors import BenchError
from bench.questions import Request

HIDDEN = "***"
_MAX_MESSAGE_CHARS = 400
_ECHO_CHARS = 16
_READ_CHARS = 1_000
_KEY_RUN = 6


def hide_url(url: str) -> str:
    """Without its credentials and its query's values. It need not be a well-formed URL."""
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
    """Whether it has credentials, or a query field that is called like one."""
    return bool(re.search(r"@|[?&][\w-]*(key|token|secret|password|sig|auth)[\w-]*=", url, re.I))


def hide_keys(keys: Mapping[str, str]) -> dict[str, str]:
    """An arm's keys as rows may hold them."""
    return {key: _hide_value(key, value) for key, value in keys.items()}


def _hide_value(key: str, value: str) -> str:
    if key == "url" or "://" in value:
        return hide_url(value)
    if key == "header":
        return re.sub(r"(?<=[:= ]).+", HIDDEN, value, flags=re.S)
    if key == "key_env":
        return value if re.fullmatch(r"[A-Za-z_]\w*", value) else HIDDEN
    is_secret = re.search(r"(^|[_-])(api_?key|key|token|secret|password)$", key, re.I)
    return HIDDEN if is_secret else value


def without_state(message: str, state: object) -> str:
    """One short line, with whatever it quotes from `state` hidden."""
    # Read past the cut, so that an echo lying across it is still recognised.
    line = " ".join(message.split())[: _MAX_MESSAGE_CHARS + _ECHO_CHARS]
    texts = [" ".join(text.split()) for text in _texts(state)]
    forms = " ".join([*texts, *f"{state!r} {json.dumps(state)}".split()])
    spans = [(start, start + _ECHO_CHARS) for start in range(len(line) - _ECHO_CHARS + 1)]
    spans += [quoted.span(2) for quoted in re.finditer(r"""(?<!\w)(['"])(.{4,}?)\1""", line)]
    for text in texts:
        if len(text) in range(4, _ECHO_CHARS) and text in line:
            spans += [echo.span() for echo in re.finditer(rf"(?<!\w){re.escape(text)}(?!\w)", line)]
    echoed = {at for start, end in spans if line[start:end] in forms for at in range(start, end)}
    kept = "".join(
        char if at not in echoed else "" if at - 1 in echoed else HIDDEN
        for at, char in enumerate(line[:_MAX_MESSAGE_CHARS])
    )
    return kept.encode(errors="replace").decode()


def redact(message: str, *, keys: Iterable[str] = (), state: object = "") -> str:
    """One short, printable line without `keys` or the text of `state`, even if quoted in part."""
    shown = without_state(without_keys(message[:_READ_CHARS], keys), state)
    return "".join(char if char.isprintable() else " " for char in shown)


def without_keys(text: str, keys: Iterable[str]) -> str:
    hidden: set[int] = set()
    for form in {form for key in keys for form in _forms(key)}:
        width = min(_KEY_RUN, len(form))
        for start in range(len(text) - width + 1):
            if text[start : start + width] in form:
                hidden.update(range(start, start + width))
    return "".join(
        char if at not in hidden else "" if at - 1 in hidden else HIDDEN
        for at, char in enumerate(text)
    )


def _forms(key: str) -> Iterator[str]:
    yield from (key, json.dumps(key)[1:-1], quote(key, safe=""), html.escape(key))
    if len(key) >= _KEY_RUN:
        raw = key.encode()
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
    """What a row may say about an error."""
    named = "" if isinstance(error, BenchError) and str(error) else f"{type(error).__name__}: "
    return without_state(f"{named}{error}".removesuffix(": "), request.state)
