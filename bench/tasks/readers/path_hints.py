"""Recognising a log in an unknown shape, and suggesting the paths that would read it."""

import json
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

from bench.chat import reply_turns, turns_of
from bench.chat.output import parse_output
from bench.chat.paths import from_json, json_in, search
from bench.core.errors import BenchError
from bench.core.json_fields import dig
from bench.core.validation import quoted
from bench.settings.model import TaskSettings
from bench.tasks.readers.questions_file import QuestionsFile
from bench.tasks.readers.spelling import normalize

_OF_A_CALL = re.compile(
    r"\b(gen_ai|llm)\.(input|output|prompt|completion)|\bchoices\[0\]\.(message|delta|text)"
    r"|(completion|output)_?tokens|^completion$",
    re.IGNORECASE,
)
_OF_A_REPLY = re.compile(r"response|completion|output|reply|result|choices|parsed", re.IGNORECASE)
_SECRET = re.compile(r"api.?key|secret|passw|authoriz|cookie|header|token|bearer ", re.IGNORECASE)
_STATUS_WORD = re.compile(r"[A-Za-z_]{1,16}")
_PYTHON_MESSAGES = re.compile(
    r"(\{.{0,200}?)?\[?\{'(role|content|parts)': .*?'(user|system|assistant|human)'"
    r"|\[?(ChatCompletion\w*|(System|Human|AI)Message)\(",
    re.DOTALL,
)
_MAX_PATHS = 2_000
_MAX_DEPTH = 12
_MAX_HINTS = 3
_ROWS_WALKED = 5


def refuse_unknown_calls(
    rows: Sequence[dict[str, Any]], source: TaskSettings, shared: QuestionsFile, name: str
) -> None:
    """Refuse rows that look like calls. Those with gold or a real `state` are a table."""
    if not source.state_columns:
        _refuse_python_reprs(rows, name)
    of_a_table = {"questions", "gold", *shared.gold_names, *source.gold_columns.values()}
    keys = {normalize(key) for row in rows for key in row}
    if source.state_columns or keys & set(map(normalize, of_a_table)):
        return
    states = [row["state"] for row in rows if "state" in row]
    if not all(isinstance(state, str) and _STATUS_WORD.fullmatch(state) for state in states):
        return
    answer_keys = {key.partition(".")[0] for key in shared.questions}
    rows = [row for row in rows if dig(row, "request", "state") is None]
    if 4 * sum(looks_like_call(row, answer_keys) for row in rows) > len(rows):
        raise BenchError(
            f"{name} looks like a log of calls, in a shape that is not known. Say where its parts "
            "are with --state-path and --reply-path, or give --state-column if it is a table."
            + path_hints(rows, answer_keys)
        )


def _refuse_python_reprs(rows: Sequence[dict[str, Any]], name: str) -> None:
    for key in rows[0] if rows else ():
        cells = (row.get(key) for row in rows)
        reprs = sum(isinstance(cell, str) and bool(_PYTHON_MESSAGES.match(cell)) for cell in cells)
        if 2 * reprs > len(rows):
            raise BenchError(
                f"{name} is a log of calls, and its column {quoted(key)} holds Python's reprs, not "
                'JSON. Save it with DataFrame.to_json(path, orient="records", lines=True).'
            )


def looks_like_call(row: object, answer_keys: Collection[str]) -> bool:
    """Return whether the row holds messages, token counts or an object with the answer's fields."""
    return isinstance(row, dict | list) and any(
        _OF_A_CALL.search(path) or _is_message(value) or (path and is_answer(value, answer_keys))
        for path, value in _paths_and_values(row)
    )


def reply_paths(row: object, answer_keys: Collection[str]) -> list[str]:
    """Return the paths of a row's answers, and of the messages and responses that hold them."""
    return [
        path for path, value in _paths_and_values(row) if path and _is_reply(value, answer_keys)
    ]


def path_hints(rows: Sequence[object], answer_keys: Collection[str]) -> str:
    """Return lines of flags whose paths fit all of `rows`, each with a value that it finds."""
    replied = [row for row in rows if reply_paths(row, answer_keys)]
    rows = replied or rows  # a log may hold other lines too
    paths = dict.fromkeys(
        path for row in rows[:_ROWS_WALKED] for path, _ in _paths_and_values(row) if path
    )
    found = {path: [search(path, row) for row in rows] for path in paths if path.isprintable()}
    replies = [
        path for path in found if all(_is_reply(value, answer_keys) for value in found[path])
    ]
    states = [
        path
        for path, values in found.items()
        if not _SECRET.search(path) and not _is_one_of_many(path, found)
        if all(map(_has_user, values)) or _are_texts(values, answer_keys)
    ]

    def is_constant(path: str) -> bool:
        return len(rows) > 1 and all(value == found[path][0] for value in found[path])

    states.sort(
        key=lambda path: (
            is_constant(path),
            bool(_OF_A_REPLY.search(path)) or "reason" in path,
            "system" in path.lower(),
            isinstance(found[path][0], str),
        )
    )
    # The outermost keeps the reason why the reply ended. Of a retry's replies, the last counts.
    replies = [
        path
        for path in reversed(replies)
        if not any(other != path and other in path for other in replies)
    ]
    replies.sort(key=lambda path: (is_constant(path), not _OF_A_REPLY.search(path)))
    replies = replies or [path for path in states if not replied and _OF_A_REPLY.search(path)]
    return "".join(
        f"\n  {flag} {shlex.quote(path)}    finds {quoted(found[path][0])}"
        for flag, best in (("--state-path", states), ("--reply-path", replies))
        for path in best[:_MAX_HINTS]
    )


def _is_one_of_many(path: str, found: Mapping[str, list[object]]) -> bool:
    """Return whether the path picks one item of a list whose length differs between rows."""
    lists = (found.get(path[: step.start()].lstrip("(")) for step in re.finditer(r"\[-?\d", path))
    return any(
        len({len(each) for each in some or () if isinstance(each, list)}) > 1 for some in lists
    )


def _are_texts(values: list[object], answer_keys: Collection[str]) -> bool:
    """Return whether each value is text, most are words, and none holds an answer."""
    return 2 * sum(map(_is_text, values)) > len(values) and all(
        isinstance(value, str) and value and not reply_paths([value], answer_keys)
        for value in values
    )


def _paths_and_values(row: object) -> Iterator[tuple[str, object]]:
    """Yield each path in a row with its value. A conversation is one value, and is not entered."""

    def walk(value: object, path: str, depth: int) -> Iterator[tuple[str, object]]:
        yield path, value
        if depth > _MAX_DEPTH or _has_user(value):
            return
        if (inner := json_in(value)) is not value:
            yield from walk(inner, f"from_json({path})", depth + 1)
        elif isinstance(value, dict):
            for key, item in value.items():
                step = key if key.isascii() and key.isidentifier() else json.dumps(key)
                yield from walk(item, f"{path}.{step}" if path else step, depth + 1)
        elif isinstance(value, list):
            for index, item in enumerate(value):
                is_last = 0 < index == len(value) - 1
                yield from walk(item, f"{path}[{-1 if is_last else index}]", depth + 1)

    return islice(walk(row, "", 0), _MAX_PATHS)


def _is_text(value: object) -> bool:
    """Return whether a value is words, and not an id, a time, a key or more JSON."""
    if not isinstance(value, str) or looks_like_call(json_in(value), ()):
        return False
    if from_json(value) is not value or value.startswith("Bearer "):
        return False
    return bool(re.search(r"[^\W\d]\W? +\w|[^\x00-\x7f]", value[:200]))


def _is_message(value: object) -> bool:
    return _has_user(value) or (isinstance(value, dict) and any(t.text for t in turns_of(value)))


def _has_user(value: object) -> bool:
    turns = turns_of(value) if isinstance(value, list) else ()
    return any(turn.role == "user" and turn.text for turn in turns)


def _is_reply(value: object, answer_keys: Collection[str]) -> bool:
    said = [(turn.text, *(call.arguments for call in turn.calls)) for turn in reply_turns(value)]
    return any(is_answer(part, answer_keys) for part in chain([value], *said))


def is_answer(value: object, answer_keys: Collection[str]) -> bool:
    """Return whether the value is an object with some of the answer's fields, or is its JSON."""
    record = parse_output(value, in_prose=False) if isinstance(value, str) else value
    if not isinstance(record, dict):
        return False
    # In a schema, the fields' names stand over their definitions.
    held = (record[key] for key in answer_keys if key in record)
    return any(
        not (isinstance(item, dict) and item.keys() & {"type", "enum", "anyOf", "$ref"})
        for item in held
    )
