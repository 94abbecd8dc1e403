"""A system prompt as a template: the text that is fixed, and the slots that vary between calls."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC
from difflib import SequenceMatcher
from itertools import accumulate, groupby, pairwise
from statistics import fmean
from typing import Literal, Self

from dateutil.parser import parse
from pydantic import BaseModel

from bench.core.hashing import hash_json

_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]{0,6}\.?"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_WEEKDAY = r"(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day|Mon|Tue|Wed|Thu|Fri|Sat|Sun"
_DATE_PART = (
    rf"(?:\d{{4}}[-/]\d\d?[-/]\d\d?|\d\d?[./-]\d\d?[./-]\d{{4}}|\d\d?/\d\d?/\d\d|{_WEEKDAY}"
    rf"|{_MONTH} {_DAY}(?:,? \d{{4}})?|{_DAY} (?:of )?{_MONTH}(?:,? \d{{4}})?"
    r"|\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm])?(?:Z| ?[+-]\d\d:?\d\d| UTC| GMT)?)"
)
_DATE = re.compile(rf"\b{_DATE_PART}(?:(?:T|,? |,? at ){_DATE_PART})*(?!\w)")
_MEANS_TODAY = re.compile(r"(?i)\b(today|now|current|it is|it's|as of)\b[^.]*\Z|(date|time)\W+\Z")
_TWO_DAYS_S = 2 * 86_400
_ANY_DATE = "<date>"
_TOKEN = re.compile(r"\w+|\n|[^\w\s]")

_MIN_SWITCHES = 4
"""How often a place must change to be a slot. An edit of the prompt changes it once."""
_MAX_CHOICES = 50
_MAX_NUMBERS = 10
"""With more distinct numbers than this, a slot is a count or an amount, and no choice."""
_MIN_TEXT_WORDS = 5


class Slot(BaseModel):
    kind: Literal["choice", "name", "text"]
    """A `choice`, such as a plan, has a few values. A `name`, such as an id, is short."""
    max_words: int
    max_lines: int
    choices: list[str] = []
    """The hashes of the values that are certified."""

    @classmethod
    def of(cls, values: Sequence[str]) -> Self:
        words = [len(value.split()) for value in values]
        longest, lines = max(words), max(value.count("\n") for value in values) + 1
        if _are_choices(values):
            choices = sorted(map(hash_json, set(values)))
            return cls(kind="choice", max_words=longest + 1, max_lines=lines, choices=choices)
        if fmean(words) < _MIN_TEXT_WORDS:
            return cls(kind="name", max_words=longest + 1, max_lines=lines)
        return cls(kind="text", max_words=2 * longest, max_lines=lines)

    def fits(self, value: str) -> bool:
        """Return whether a value is short enough for this slot. A longer one is new wording."""
        return len(value.split()) <= self.max_words and value.count("\n") < self.max_lines


class Template(BaseModel):
    fixed: list[str]
    """The text before, between and after the slots. Dates that vary stand as `<date>`."""
    slots: list[Slot] = []
    fixed_dates: list[str] = []
    """The dates that are part of the wording, such as a deadline."""

    @classmethod
    def learn(cls, prompts: Sequence[str], now: float | None = None) -> Self:
        """Return the template of the last of these prompts, which are in the order of time.

        `now` is when the last one was sent, if that is known.
        """
        fixed_dates = _fixed_dates(prompts, now)
        masked = [mask_dates(prompt, fixed_dates) for prompt in prompts]
        fixed = _fixed_parts(masked)
        rows = [values for prompt in masked if (values := _slot_values(fixed, prompt)) is not None]
        if not rows:  # a slot's value holds the text that follows the slot
            return cls(fixed=masked[-1:], fixed_dates=fixed_dates)
        slots = [Slot.of(column) for column in zip(*rows, strict=True)]
        return cls(fixed=fixed, slots=slots, fixed_dates=fixed_dates)

    def match(self, prompt: str) -> list[str] | None:
        """Return what a prompt has in each slot, or None if its wording differs."""
        values = _slot_values(self.fixed, mask_dates(prompt, self.fixed_dates))
        fits = values is not None and all(map(Slot.fits, self.slots, values))
        return values if fits else None


def mask_dates(text: str, fixed_dates: Sequence[str] = ()) -> str:
    return _DATE.sub(lambda date: date[0] if date[0] in fixed_dates else _ANY_DATE, text)


def _are_choices(values: Sequence[str]) -> bool:
    """Return whether a few values keep coming back. A session id does, but only for a while."""
    counts = Counter(values)
    are_numbers = not any(char.isalpha() for value in counts for char in value)
    early, late = set(values[: (len(values) + 1) // 2]), values[len(values) * 3 // 4 :]
    return (
        len(counts) <= (_MAX_NUMBERS if are_numbers else _MAX_CHOICES)
        and sum(count == 1 for count in counts.values()) <= 0.05 * len(values)
        and (len(counts) <= _MAX_NUMBERS or fmean(value in early for value in late) > 0.5)
    )


def _fixed_dates(prompts: Sequence[str], now: float | None) -> list[str]:
    return [
        date[0]
        for date in _DATE.finditer(prompts[-1])
        if all(date[0] in prompt for prompt in prompts) and not _is_today(date, now)
    ]


def _is_today(date: re.Match[str], now: float | None) -> bool:
    """Return whether a date is the day of the call, by the call's time or the words before it."""
    if now and re.search(r"\d{4}", date[0]):
        with suppress(ValueError, OverflowError):
            days = (parse(date[0], dayfirst=order, ignoretz=True) for order in (False, True))
            return any(abs(day.replace(tzinfo=UTC).timestamp() - now) < _TWO_DAYS_S for day in days)
    return bool(_MEANS_TODAY.search(date.string[max(0, date.start() - 30) : date.start()]))


def _slot_values(fixed: Sequence[str], text: str) -> list[str] | None:
    if len(fixed) == 1:
        return [] if text == fixed[0] else None
    first, *middle, last = fixed
    start, end = len(first), len(text) - len(last)
    if start > end or not (text.startswith(first) and text.endswith(last)):
        return None
    values = []
    for part in middle:
        if (found := text.find(part, start, end)) < 0:
            return None
        values.append(text[start:found].strip())
        start = found + len(part)
    return [*values, text[start:end].strip()]


def _fixed_parts(prompts: Sequence[str]) -> list[str]:
    """Cut out of the last prompt the places that keep changing from one call to the next.

    Place 2n + 1 is its token n, and place 2n is the gap before that token.
    """
    newest = prompts[-1]
    changes = {prompt: dict(_changes(newest, prompt)) for prompt in set(prompts)}
    switches = Counter(
        place
        for before, after in pairwise(map(changes.__getitem__, prompts))
        for place in before.keys() | after.keys()
        if before.get(place) != after.get(place)
    )
    spans = [token.span() for token in _TOKEN.finditer(newest)]
    varies = [switches[place] >= _MIN_SWITCHES for place in range(2 * len(spans) + 1)]
    for gap in range(0, len(varies), 2):
        varies[gap] |= any(varies[max(0, gap - 1) : gap + 2])
    parts = [""] if varies[0] else []
    for is_slot, places in groupby(range(len(varies)), varies.__getitem__):
        if not is_slot:
            tokens = [spans[place // 2] for place in places if place % 2]
            parts.append(newest[tokens[0][0] : tokens[-1][1]] if tokens else "")
    # A last line that is optional takes its line break with it.
    return [*parts[:-1], parts[-1].rstrip(), ""] if varies[-1] else parts


def _changes(reference: str, other: str) -> Iterator[tuple[int, int]]:
    """Yield each place at which `other` differs, with a hash of what it has there.

    Lines are aligned first, since aligning all tokens takes the square of their number.
    """
    ours, theirs = (
        [tuple(_TOKEN.findall(line)) for line in f"{text}\n".splitlines(keepends=True)]
        for text in (reference, other)
    )
    starts = list(accumulate(map(len, ours), initial=0))
    for tag, first, end, their_first, their_end in _edits(ours, theirs):
        tokens = [token for line in ours[first:end] for token in line]
        others = [token for line in theirs[their_first:their_end] for token in line]
        for tag, start, stop, their_start, their_stop in _edits(tokens, others):
            text = hash(tuple(others[their_start:their_stop]))
            start, stop = 2 * (starts[first] + start), 2 * (starts[first] + stop)
            for place in [start] if tag == "insert" else range(start + 1, stop):
                yield min(place, 2 * starts[-1] - 2), text


def _edits(
    ours: Sequence[object], theirs: Sequence[object]
) -> list[tuple[str, int, int, int, int]]:
    matcher = SequenceMatcher(None, ours, theirs, autojunk=False)
    return [edit for edit in matcher.get_opcodes() if edit[0] != "equal"]
