"""The values of a JSON Lines file, of a JSON array, or of indented objects one after another."""

import re
from collections.abc import Iterator
from itertools import islice

from bench.core.errors import BenchError
from bench.core.limits import MAX_CASES, MAX_LINE_CHARS, refuse_too_many
from bench.core.strict_json import Decoder, JsonError
from bench.core.validation import ErrorList, FatalMessage, FieldError
from bench.tasks.readers.text import Text

Rows = Iterator[tuple[str, object]]
"""Each with its place, such as "line 7"."""

_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")
_ROWS_AS_ARRAYS = re.compile(r"\[ *[^\s{\[][^\n]*\][ ,]*\n\s*\[")
_TOO_LONG = f"longer than the limit of {MAX_LINE_CHARS:,} characters"


def json_values(text: Text, errors: ErrorList) -> Rows:
    """Return each valid value with its place. The others are added to `errors`."""
    if text.start.startswith(("//", "/*", "#")):
        raise BenchError(f"{text.name} starts with a comment, which JSON does not allow.")
    if _is_json_lines(text):
        refuse_too_many((line for line in text.lines() if line.strip()), text.name)
        return _by_line(text, errors)
    content = text.rewound().read()
    if max(content.count("{"), 0 if "{" in text.start else content.count(",")) > MAX_CASES:
        refuse_too_many(_by_value(content, ErrorList(text.name)), text.name)
    return _by_value(content, errors)


def _is_json_lines(text: Text) -> bool:
    if text.start.startswith("["):
        return bool(_ROWS_AS_ARRAYS.match(text.start))
    first, *second = [*islice(filter(str.strip, text.lines()), 2)] or [""]
    # A first line that is merely broken must not hide the errors of the others.
    is_whole = first.rstrip().endswith("}") or not text.start.startswith("{")
    return is_whole or not second or second[0].startswith("{")


def _by_line(text: Text, errors: ErrorList) -> Rows:
    decoder = Decoder()
    for number, line in enumerate(text.lines(), 1):
        start = _skip_gap(line, 0)
        if start == len(line):
            continue
        place = f"line {number}"
        try:
            value, end, repeats = decoder.decode(line.rstrip("\n"), start)
            if _skip_gap(line, end) < len(line):
                raise JsonError("not valid JSON Lines: give each case a line of its own", end)
        except JsonError as error:
            errors.add(f"{place}, column {error.offset + 1}", FieldError((), error.message))
            continue
        if repeats:
            errors.add(place, *repeats)
        else:
            yield place, value


def _by_value(content: str, errors: ErrorList) -> Rows:
    decoder = Decoder()
    in_array, item, line, start, end = False, 0, 1, 0, 0
    while (next_start := _skip_gap(content, end)) < len(content):
        line, start = line + content.count("\n", start, next_start), next_start
        if content[start] == ("]" if in_array else "["):
            in_array, end = not in_array, start + 1
            continue
        item += 1
        try:
            value, end, repeats = decoder.decode(content, start)
            if end - start > MAX_LINE_CHARS:
                raise JsonError(_TOO_LONG, start)
        except JsonError as error:
            # Nothing after a syntax error can be trusted to line up.
            line += content.count("\n", start, error.offset)
            errors.add(f"item {item} (line {line})", FieldError((), FatalMessage(error.message)))
            return
        if repeats:
            errors.add(f"item {item} (line {line})", *repeats)
        else:
            yield f"item {item} (line {line})", value
    if in_array:
        line += content.count("\n", start)
        errors.add(f"line {line}", FieldError((), "the array has no `]`. Was the file cut off?"))


def _skip_gap(text: str, start: int) -> int:
    gap = _BETWEEN_VALUES.match(text, start)
    return gap.end() if gap else start
