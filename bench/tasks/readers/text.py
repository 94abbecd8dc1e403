"""A file as text, in whichever encoding it was saved."""

import codecs
import io
from collections.abc import Iterator
from functools import partial
from typing import IO

import chardet

from bench.core.errors import BenchError
from bench.core.limits import MAX_LINE_CHARS

_UTF_8 = "utf-8"
# Among all that chardet knows, a short file is too often taken for one of DOS or a mainframe.
_COMMON_ENCODINGS = [
    *(f"utf-{bits}{order}" for bits in (16, 32) for order in ("", "-le", "-be")),
    *(f"cp{page}" for page in (*range(1250, 1259), 874, 932, 949)),
    *("ascii", "utf-8", "gb18030", "big5", "euc-jp", "koi8-r", "mac-roman"),
]
_START_CHARS = 4_096


class Text:
    """A text file, in which every kind of line end reads as a newline. Read one pass at a time."""

    def __init__(self, file: IO[bytes], name: str, encoding: str | None = None) -> None:
        self.name = name
        encoding = _checked_encoding(file, name, encoding)
        self.notes = []
        if encoding != _UTF_8:
            self.notes.append(f"Read as {encoding}. If the text looks wrong, give --encoding.")
        self._stream = io.TextIOWrapper(file, "utf-8-sig" if encoding == _UTF_8 else encoding)
        start = self.rewound().read(_START_CHARS)
        self.start = start.lstrip()
        if not self.start and len(start) < _START_CHARS:
            raise BenchError(f"{name} is empty")
        if self.start.startswith("```"):
            raise BenchError(f"{name} is inside a Markdown code fence. Remove the ``` lines.")

    def rewound(self) -> IO[str]:
        self._stream.seek(0)
        return self._stream

    def lines(self) -> Iterator[str]:
        read_line = partial(self.rewound().readline, MAX_LINE_CHARS + 1)
        for number, line in enumerate(iter(read_line, ""), 1):
            if len(line) > MAX_LINE_CHARS and line[-1] != "\n":
                raise BenchError(
                    f"{self.name}, line {number}: longer than the limit of "
                    f"{MAX_LINE_CHARS:,} characters"
                )
            yield line


def _checked_encoding(file: IO[bytes], name: str, given: str | None) -> str:
    """Return the given or detected encoding, after checking that the whole file is valid in it."""
    file.seek(0)
    content = file.read()
    if content.startswith(b"%PDF"):
        raise BenchError(f"{name} is a PDF. Give CSV, xlsx or JSON Lines")
    found = (
        given
        or chardet.detect(
            content,
            max_bytes=len(content) + 1,
            include_encodings=_COMMON_ENCODINGS,
            no_match_encoding=None,
        )["encoding"]
    )
    if found is None and b"\0" in content:
        raise BenchError(f"{name} is not a text file. Give CSV, xlsx or JSON Lines.")
    encoding = _known_encoding(found or _UTF_8)
    if not given and not encoding.startswith("utf") and _is_mostly_utf_8(content):
        encoding = _UTF_8
    try:
        codecs.getincrementaldecoder(encoding)().decode(content, final=True)
    except UnicodeError as error:
        line = 1 + content.count(b"\n", 0, getattr(error, "start", 0))
        raise BenchError(
            f"{name}, line {line}: not valid {encoding}. Name its encoding with --encoding, "
            'or save it as UTF-8 (in Excel, "CSV UTF-8").'
        ) from None
    return encoding


def _is_mostly_utf_8(content: bytes) -> bool:
    """Return whether it is UTF-8 with a few bad bytes, which another encoding would garble."""
    if content.isascii():
        return True
    text = content.decode(errors="replace")
    bad = text.count("\N{REPLACEMENT CHARACTER}")
    return len(text) - len(text.encode("ascii", "ignore")) - bad >= bad


def _known_encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), name)  # which also refuses codecs such as base64
        return codecs.lookup(name).name.removesuffix("-sig")
    except (LookupError, ValueError):
        raise BenchError(f"--encoding: there is no encoding {name!r}. Try cp1252.") from None
