"""The `record` method: the `json` method's own prompt, read out and not generated.

A field is read after the likeliest values of those before it, which are not known in advance. So
they are guessed, many fields are read in one pass, and the next pass starts at the first wrong
guess. An output after a wrong guess is never an answer: it only improves the next guess.
"""

from collections import Counter, OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from os.path import commonprefix
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from bench.core.errors import RequestRefusedError
from bench.prompt import Tokenizer
from bench.prompt.record import Record, to_json

from ..shared.scoring import OptionTree, option_tree
from .model_runner import ForwardOutput, Job, Query
from .past import Past
from .token_tree import branches_of

_MAX_FIELDS_PER_PASS = 64
_REMEMBERED_FIELDS = 4096
_MAX_STOPS = 4
"""A recurrent model saves a whole state for each place from which the next pass can go on."""

Logprobs = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class RecordField:
    lead: tuple[int, ...]
    """The tokens before the first that depends on the value, such as those of its key."""
    options: OptionTree
    """Each value's tokens, up to the comma or brace after it."""


def fields_of(record: Record, tokenizer: Tokenizer, *, independent: bool) -> list[RecordField]:
    fields = []
    for index, name in enumerate(record.questions):
        start = "{" if independent or not index else " "
        end = "}" if index == len(record.questions) - 1 else ","
        texts = (f"{start}{to_json(name)}: {to_json(value)}{end}" for value in record.values(name))
        fields.append(_field(tokenizer, tuple(texts)))
    return fields


@lru_cache(maxsize=_REMEMBERED_FIELDS)
def _field(tokenizer: Tokenizer, texts: tuple[str, ...]) -> RecordField:
    """Tokenise a field whole, since one token may hold both a quote and a comma."""
    whole = [tuple(tokenizer.encode_continuation(text)) for text in texts]
    if len(set(whole)) < len(whole):
        raise RequestRefusedError("two options have the same tokens")
    lead = tuple(commonprefix([ids[:-1] for ids in whole]))  # noqa: RUF071 (these are no paths)
    return RecordField(lead, option_tree(tuple(ids[len(lead) :] for ids in whole)))


class Speculation:
    """Each field's commonest value so far. Threads may share it."""

    def __init__(self) -> None:
        self._picks: OrderedDict[RecordField, Counter[int]] = OrderedDict()
        self._lock = Lock()

    def of(self, field: RecordField) -> tuple[int, float]:
        """Return the index of the field's commonest option, and the chance that it is right."""
        with self._lock:
            picks = self._picks.get(field, Counter())
            option, times = max(picks.items(), key=lambda pair: pair[1], default=(0, 0))
            cases = picks.total()
        # A pseudo-count of a half keeps a short run of one value from looking certain.
        return option, (times + 0.5 / len(field.options.option_ids)) / (cases + 0.5)

    def note(self, fields: Sequence[RecordField], options: Sequence[int]) -> None:
        with self._lock:
            for field, option in zip(fields, options, strict=True):
                self._picks.setdefault(field, Counter())[option] += 1
            while len(self._picks) > _REMEMBERED_FIELDS:
                self._picks.popitem(last=False)

    def clear(self) -> None:
        with self._lock:
            self._picks.clear()


def read_alone(
    prompt: list[int], fields: Sequence[RecordField], read: Callable[[Job], ForwardOutput]
) -> list[Logprobs]:
    return read(
        [Query(np.array([*prompt, *field.lead]), field.options) for field in fields]
    ).logprobs


def read_in_order(
    prompt: list[int],
    fields: Sequence[RecordField],
    read: Callable[[Job], ForwardOutput],
    speculation: Speculation,
    pass_tokens: float,
) -> list[Logprobs]:
    """Read each field after the picks before it. A further pass costs `pass_tokens` tokens."""
    guessed, chances = map(list, zip(*map(speculation.of, fields), strict=True))
    sizes = [_tokens(field) for field in fields]
    settled: list[Logprobs] = []
    ids, past = np.array(prompt), Past()
    while (first := len(settled)) < len(fields):
        last = first + _fields_to_read(sizes[first:], chances[first:], pass_tokens)
        job, ahead = [], ids
        for index in range(first, last):
            ahead = np.append(ahead, fields[index].lead).astype(np.int64)
            job.append(Query(ahead, fields[index].options, past=past))
            ahead = np.append(ahead, fields[index].options.option_ids[guessed[index]])
        stops = _likely_stops(chances[first:last], has_more=last < len(fields))
        job[-1] = replace(job[-1], keep=tuple(len(job[place].ids) for place in stops))
        output = read(job)

        holds = True
        for index, query, logprobs in zip(range(first, last), job, output.logprobs, strict=True):
            option = int(np.argmax(query.options.probabilities("branch", logprobs)))
            if holds:
                settled.append(logprobs)
                ids = np.append(query.ids, query.options.option_ids[option])
                past = output.kept.get(len(job) - 1, Past()).cut(len(query.ids))
                holds = option == guessed[index]
            guessed[index] = option
    speculation.note(fields, guessed)
    return settled


def _likely_stops(chances: Sequence[float], *, has_more: bool) -> list[int]:
    """Return the fields of a pass after which the next is likeliest to start.

    The first is always among them, so that the prompt is never computed again.
    """
    reached = np.cumprod([1.0, *chances[:-1]])
    stopping = reached * (1 - np.array([*chances[:-1], 0]))
    stopping[0] = np.inf
    candidates = stopping if has_more else stopping[:-1]
    return sorted(np.argsort(-candidates)[:_MAX_STOPS].tolist())


def _tokens(field: RecordField) -> int:
    longest = max(map(len, field.options.option_ids))
    return len(field.lead) + longest + len(branches_of(field.options.reads).tokens)


def _fields_to_read(sizes: Sequence[int], chances: Sequence[float], pass_tokens: float) -> int:
    """Return how many fields the next pass should read, for the least expected work.

    Looking further saves passes while the guesses hold, and wastes tokens once one has failed.
    """
    count = min(len(sizes), 2 * _MAX_FIELDS_PER_PASS)
    tokens, right = np.array(sizes[:count], float), np.array(chances[:count])
    work_from, best = np.zeros(count + 1), 0
    for start in reversed(range(count)):
        span = slice(start, min(count, start + _MAX_FIELDS_PER_PASS))
        reached = np.cumprod([1, *right[span][:-1]])
        rest = reached * work_from[span.start + 1 : span.stop + 1]
        after_a_miss = rest * (1 - right[span])
        work = np.cumsum(tokens[span]) + np.cumsum(after_a_miss) - after_a_miss + rest
        best = int(work.argmin())
        work_from[start] = pass_tokens + work[best]
    return best + 1
