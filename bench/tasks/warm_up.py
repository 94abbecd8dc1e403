"""Warm-up requests: they exercise an engine as the task will, with states no cache has seen."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import count as counting
from os.path import commonprefix
from string import ascii_lowercase
from typing import Any

from bench.core.questions import Case, Content, Request
from bench.tasks.loading import shuffled
from bench.tasks.task import Task

_PIECE = re.compile(r"\s*\S{1,24}|\s+")
"""A word with the space before it, or a stretch of a script that is written without spaces."""
_MAX_PEERS = 16

_STAND_IN_SCHEMA = {
    "type": "object",
    "properties": {"topic": {"type": "string", "maxLength": 20}, "is_long": {"type": "boolean"}},
    "required": ["topic", "is_long"],
    "additionalProperties": False,
}
"""In place of a case's own schema, which is compiled on the clock."""


def warm_up_requests(task: Task, count: int) -> list[Request]:
    """Return the task's questions about `count` different states of the task's shape and length."""
    if count < 1:
        return []
    states = list({json.dumps(c.request.state): c.request.state for c in task.cases}.values())
    # A lone state shares everything with itself, and must not be kept for that.
    peers = states.copy() if len(states) > 1 else []
    requests = []
    for number, case in enumerate(_cases_to_imitate(task.cases, count)):
        state: Content = _disguised(case.request.state, peers, number)
        if state in states:
            # Only flags and nulls tell these states apart.
            state = _disguised_text(json.dumps(state), [], number)
        schema = case.request.json_schema
        if schema not in (None, task.schema):
            schema = _STAND_IN_SCHEMA
        requests.append(Request(state=state, questions=case.request.questions, json_schema=schema))
        states.append(state)
    return requests


def _cases_to_imitate(cases: list[Case], count: int) -> list[Case]:
    """Pick cases from each set of questions in turn, as engines compile a grammar for each."""
    by_questions: dict[tuple[int, ...], list[Case]] = {}
    for case in cases:
        by_questions.setdefault(tuple(map(id, case.request.questions.values())), []).append(case)
    groups = list(by_questions.values())
    turns = [divmod(number, len(groups)) for number in range(count)]
    return [groups[group][turn % len(groups[group])] for turn, group in turns]


def _disguised(value: Any, peers: list[Any], number: int) -> Any:
    """Change a value, except for what it shares with `peers`, the other states' values there."""
    if peers and all(peer == value for peer in peers):
        return value
    if isinstance(value, str):
        return _disguised_text(
            value, [peer if isinstance(peer, str) else "" for peer in peers], number
        )
    if isinstance(value, dict):
        return {key: _disguised(item, _at(peers, key), number) for key, item in value.items()}
    if isinstance(value, list):
        return [_disguised(item, _at(peers, index), number) for index, item in enumerate(value)]
    if type(value) in (int, float):
        return int(max(peer for peer in [value, *peers] if type(peer) in (int, float))) + 1 + number
    return value


def _at(peers: list[Any], step: str | int) -> list[Any]:
    if isinstance(step, str):
        return [peer.get(step) if isinstance(peer, dict) else None for peer in peers]
    return [peer[step] if isinstance(peer, list) and step < len(peer) else None for peer in peers]


def _disguised_text(text: str, peers: list[str], number: int) -> str:
    """Shuffle a text's words, and start them with a mark that no measured text has there."""
    shared = commonprefix(peers)  # noqa: RUF071 - characters are meant, not paths
    # If all marks began alike, a recurrent model would cache a state that no case can use.
    mark = f"{ascii_lowercase[22 - number % 23]}{number}"
    while any(peer.startswith(mark, len(shared)) for peer in (text, *peers)):
        mark = chr(ord(mark[0]) + 1) + mark[1:]
    words = "".join(shuffled(_PIECE.findall(text, len(shared)), number))
    return shared + mark + words[len(mark) :]


def marked_cases(cases: Sequence[Case], first: int) -> Iterator[Case]:
    """Yield the cases for ever, each round with a new short mark so that no cache knows them.

    The mark goes after whatever all states start with, which a prefix cache may rightly keep.
    """
    states = [case.request.state for case in cases]
    peers = states[:: len(states) // _MAX_PEERS + 1] if len(states) > 1 else []
    for number in counting(first):
        mark = "".join(ascii_lowercase[number // 26**place % 26] for place in range(3))
        for case in cases:
            state = _marked(case.request.state, peers, mark) or [mark, case.request.state]
            request = case.request.model_copy(update={"state": state})
            yield case.model_copy(update={"id": f"{case.id}-{mark}", "request": request})


def _marked(value: Any, peers: list[Any], mark: str) -> Any:
    """Put the mark in the first text that differs from its peers. Return None if none does."""
    if isinstance(value, str):
        texts = [value, *(peer if isinstance(peer, str) else "" for peer in peers)]
        if len(set(texts)) == 1 < len(texts):
            return None
        start = commonprefix(texts).rfind(" ") + 1 if peers else 0  # noqa: RUF071 (characters)
        return f"{value[:start]}{mark} {value[start:]}"
    steps: Any = range(len(value)) if isinstance(value, list) else value
    for step in steps if isinstance(value, dict | list) else ():
        if step != "role" and (found := _marked(value[step], _at(peers, step), mark)):
            changed = value.copy()
            changed[step] = found
            return changed
    return None
