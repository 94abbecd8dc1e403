"""The kinds of call in a log. Calls of one kind have the same settings, prompt and examples."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os.path import commonprefix

from bench.cascade.coverage import Coverage, is_conversation, last_message, varying_sentences
from bench.cascade.sentences import KnownSentences
from bench.cascade.template import Template, mask_dates
from bench.chat import Turn
from bench.chat.calls import ChatCall, hash_turns

_MAX_PROMPTS = 12
"""The most prompts for one set of settings. Calls with further ones belong to no kind."""
_TEMPLATE_CALLS = 600
_NEWEST_CALLS = 200
_MIN_CALLS = 20
"""Fewer calls than this may share a start by chance."""
_WORD = re.compile(r"\w+")
_BEFORE_A_MESSAGE = re.compile(r'(?s).*[:\n>"]')
_AFTER_A_MESSAGE = re.compile(r'(?s)[\n<"].*')


@dataclass(frozen=True)
class Kind:
    coverage: Coverage
    rows: list[int]
    """The places of its calls in the log."""


def find_kinds(calls: Sequence[ChatCall], times: Sequence[float | None] = ()) -> list[Kind]:
    """Sort calls, which are in the order of time, into kinds. `times` are theirs, if known."""
    by_settings = defaultdict(list)
    for row, call in enumerate(calls):
        by_settings[call.settings_hash].append(row)
    return [kind for rows in by_settings.values() for kind in _by_prompt(calls, rows, times)]


def _by_prompt(
    calls: Sequence[ChatCall], rows: list[int], times: Sequence[float | None]
) -> Iterator[Kind]:
    """Take the kind of the newest call, and then that of the newest of the rest, and so on."""
    for _ in range(_MAX_PROMPTS):
        if not rows:
            return
        alike = _similar_to_newest([calls[row] for row in rows[-_TEMPLATE_CALLS:]])
        coverage = _coverage(alike, times[rows[-1]] if times else None)
        members = [row for row in rows if coverage.slot_values(calls[row]) is not None]
        if members:
            yield Kind(coverage, members)
        taken = {*members, rows[-1]}
        rows = [row for row in rows if row not in taken]


def _similar_to_newest(calls: Sequence[ChatCall]) -> list[ChatCall]:
    """Keep the calls whose system prompts share most of their recurring words with the last one."""
    words = [set(_WORD.findall(call.system)) for call in calls]
    counts = Counter(word for some in words for word in some)
    recurring = {word for word, count in counts.items() if count >= 0.05 * len(calls)}
    newest = words[-1] & recurring
    return [
        call
        for call, some in zip(calls, words, strict=True)
        if 4 * len(some & newest) >= len(some & recurring) + len(newest)
    ]


def _coverage(calls: Sequence[ChatCall], now: float | None) -> Coverage:
    system = Template.learn([call.system for call in calls], now)
    matching = [call for call in calls if system.match(call.system) is not None] or [calls[-1]]
    newest = matching[-_NEWEST_CALLS:]
    examples = _examples(newest)
    start, end = _wrapping(newest)
    sentences = {
        turns[0].text: varying_sentences(system.match(call.system) or [], turns)
        for call in newest
        if (turns := call.turns[len(examples) :])
    }
    return Coverage(
        settings=calls[-1].settings,
        system=system,
        example_turns=len(examples),
        examples=hash_turns(examples),
        message_start=start,
        message_end=end,
        wording=KnownSentences.learn(list(sentences.values())),
        has_conversations=any(is_conversation(call.turns[len(examples) :]) for call in newest),
    )


def _examples(calls: Sequence[ChatCall]) -> list[Turn]:
    """Return the turns that all the calls open with."""
    shared = calls[-1].turns[:-1] if len(calls) >= _MIN_CALLS else []
    for call in calls:
        while shared != call.turns[:-1][: len(shared)]:
            shared = shared[:-1]
    return shared


def _wrapping(calls: Sequence[ChatCall]) -> tuple[str, str]:
    """Return the instructions or tags that all messages start and end with."""
    messages = {mask_dates(text) for call in calls if (text := last_message(call.turns))}
    if len(messages) < _MIN_CALLS:
        return "", ""
    start = _BEFORE_A_MESSAGE.match(commonprefix([*messages]))  # noqa: RUF071 (these are no paths)
    ending = commonprefix([message[::-1] for message in messages])[::-1]  # noqa: RUF071
    end = _AFTER_A_MESSAGE.search(ending)
    return start[0] if start else "", end[0] if end else ""
