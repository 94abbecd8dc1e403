"""One kind of call from a log: its earlier calls to learn from, and later ones to certify on."""

from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from bench.cascade.coverage import Coverage, Reading
from bench.cascade.kinds import Kind, find_kinds
from bench.core.copies import copy_key
from bench.core.errors import BenchError
from bench.core.hashing import hash_json
from bench.core.json_fields import dig, number
from bench.core.questions import Case
from bench.core.validation import unknown_name
from bench.fitting.folder import Manifest
from bench.fitting.labels import MAX_CASES
from bench.schema import Schema
from bench.settings.model import TaskSettings
from bench.tasks.calls import LoggedCall, as_cases, questions_asked, read_calls
from bench.tasks.readers.conversations import find_conversations
from bench.tasks.readers.questions_file import QuestionsFile, read_questions
from bench.tasks.readers.served import fair_sample

MIN_CALLS = 20
"""The fewest calls of a kind, or with one value in its prompt, that heads learn from."""
_CHANGES_AT_THE_BUDGET = 60
"""With so many expected among the later calls, a threshold can use four fifths of the budget."""
_COPIES_TO_LEARN = 3


@dataclass(frozen=True)
class NamedKind:
    name: str
    """What `--split` takes."""
    kind: Kind
    asked: QuestionsFile | None
    is_older: bool = False
    """Whether calls with another schema or prompt have taken its place."""

    @property
    def question_ids(self) -> set[str]:
        return set(self.asked.questions) if self.asked else set()


@dataclass(frozen=True)
class Traffic:
    name: str
    coverage: Coverage
    asked: QuestionsFile
    schema: Schema
    earlier: list[Case]
    later: list[Case]
    """A fair sample, failed calls included."""
    calls: dict[str, LoggedCall]
    readings: dict[str, Reading]
    """This and `calls` are keyed by case id."""
    sample_rate: float
    """The share of new calls that will count for a certificate. It is low while heads answer."""
    had_alarm: bool
    """Whether the server's audit had raised the alarm when the log ended."""
    others: list[NamedKind]
    older_calls: int
    uncovered_calls: int
    """Those of this kind that no heads may answer, such as a call with an image."""
    notes: list[str]


def read_traffic(source: TaskSettings, budget: float, old: Manifest | None) -> Traffic:
    """Read a log, choose a kind of call and split it. `old` describes the heads to replace."""
    calls, notes = read_calls(source.model_copy(update={"split": None}))
    kinds = _named_kinds(calls)
    given = read_questions(source.questions)
    taken = _choose(kinds, source.split, given, old)
    asked = taken.asked or given
    if not asked.schema:
        raise BenchError(
            "The calls hold no schema. Give --questions: a JSON Schema, or FILE.py:Model."
        )
    asked.require_questions(taken.name)
    coverage, own = taken.kind.coverage, [calls[row] for row in taken.kind.rows]
    readings = _readings(own, coverage, asked.schema)
    cases = _cases(own, readings, asked, source)
    alarm, had_alarm = _last_alarm(own)
    earlier, later = _split(cases, budget, max(alarm, _middle(readings)))
    others = [kind for kind in kinds if kind is not taken and not kind.is_older]
    return Traffic(
        name=taken.name,
        coverage=coverage,
        asked=asked,
        schema=asked.schema,
        earlier=_latest_copies(earlier)[-(source.limit or MAX_CASES) :],
        later=later,
        calls={case.id: own[row] for row, case in cases.items()},
        readings={case.id: readings[row] for row, case in cases.items()},
        sample_rate=number(dig(own[-1].served, "sample_rate")) or 1,
        had_alarm=had_alarm,
        others=others,
        older_calls=len(calls) - len(own) - sum(len(kind.kind.rows) for kind in others),
        uncovered_calls=len(own) - len(readings),
        notes=notes,
    )


def _named_kinds(calls: Sequence[LoggedCall]) -> list[NamedKind]:
    """Return the kinds, the commonest first."""
    kinds = find_kinds([logged.call for logged in calls], [logged.time for logged in calls])
    kinds.sort(key=lambda kind: -len(kind.rows))
    found = []
    for kind in kinds:
        asked = None
        with suppress(BenchError):  # a schema that can't be questions is some other job's
            asked = questions_asked([calls[row] for row in kind.rows])
        found.append(NamedKind(_title(kind.coverage, asked), kind, asked))
    found = [replace(kind, is_older=_is_replaced(kind, found)) for kind in found]
    titles = Counter(kind.name for kind in found if not kind.is_older)
    return [
        kind
        if titles[kind.name] == 1 and not kind.is_older
        else replace(kind, name=f"{kind.name}-{_fingerprint(kind.kind.coverage)}")
        for kind in found
    ]


def _title(coverage: Coverage, asked: QuestionsFile | None) -> str:
    settings, tool = coverage.settings, asked and asked.schema and asked.schema.tool
    names = dig(settings, "response_format", "json_schema"), dig(settings, "text", "format")
    return str(tool or dig(names[0], "name") or dig(names[1], "name") or "calls")


def _fingerprint(coverage: Coverage) -> str:
    return hash_json([coverage.settings, coverage.system.fixed, coverage.examples])[:6]


def _is_replaced(kind: NamedKind, kinds: Sequence[NamedKind]) -> bool:
    """Return whether a kind with some of the same questions began later, and has outlasted it."""
    first, last = kind.kind.rows[0], kind.kind.rows[-1]
    return any(
        len(other.kind.rows) >= MIN_CALLS
        and other.kind.rows[-MIN_CALLS] > last
        and other.kind.rows[0] > first
        and (other.question_ids & kind.question_ids or not (other.asked or kind.asked))
        for other in kinds
    )


def _choose(
    kinds: list[NamedKind], name: str | None, given: QuestionsFile, old: Manifest | None
) -> NamedKind:
    """Take the named kind. Otherwise take the commonest current one that has the questions."""
    if name:
        by_name = {kind.name: kind for kind in kinds}
        # A name keeps working on a night when no namesake makes its ending necessary.
        longer = {f"{kind.name}-{_fingerprint(kind.kind.coverage)}": kind for kind in kinds}
        if name not in by_name | longer:
            raise BenchError(f"--split: {unknown_name('kind of call', name, list(by_name)[:20])}")
        return (by_name | longer)[name]
    if given.is_given:
        kinds = [
            *(kind for kind in kinds if kind.question_ids == given.questions.keys()),
        ] or [kind for kind in kinds if not kind.asked]
    if not kinds:
        raise BenchError("No call in the log asks for the schema of --questions.")

    def rank(kind: NamedKind) -> tuple[bool, ...]:
        ours, theirs = kind.kind.coverage, old and old.certificate and old.certificate.coverage
        has_settings = bool(theirs and theirs.settings == ours.settings)
        has_prompt = bool(theirs and theirs.system.fixed == ours.system.fixed)
        is_successor = bool(old and not kind.question_ids.isdisjoint(old.questions))
        return not kind.is_older, is_successor, has_settings, has_prompt, bool(kind.question_ids)

    return max(kinds, key=rank)


def _readings(
    calls: Sequence[LoggedCall], coverage: Coverage, schema: Schema
) -> dict[int, Reading]:
    """Read each call's state, by index. Its settings are the gateway's concern, and are ignored."""
    found = (coverage.read(replace(logged.call, settings={}), schema) for logged in calls)
    return {row: reading for row, reading in enumerate(found) if isinstance(reading, Reading)}


def _cases(
    calls: Sequence[LoggedCall],
    readings: dict[int, Reading],
    asked: QuestionsFile,
    source: TaskSettings,
) -> dict[int, Case]:
    """Return the calls that have a reply, each with its conversation and whether it is sampled."""
    states = {row: reading.state for row, reading in readings.items()}
    cases = as_cases(calls, states, asked, source)
    if not cases:
        raise BenchError("The log holds no reply of the router to these calls. Log more calls.")
    # Calls with no reply count here too: they link turns, and show the rate of sampling.
    covered = [calls[row] for row in readings]
    messages = [[turn.text for turn in one.call.turns if turn.role == "user"] for one in covered]
    groups = find_conversations(messages, [logged.conversation_id for logged in covered])
    sample = fair_sample([one.served for one in covered], [row in cases for row in readings])
    return {
        row: case.model_copy(
            update={
                "group": case.group if source.group_column else group,
                "is_sampled": is_sampled,
                "time": None,
            }
        )
        for row, group, is_sampled in zip(readings, groups, sample, strict=True)
        if (case := cases.get(row))
    }


def _last_alarm(calls: Sequence[LoggedCall]) -> tuple[int, bool]:
    """Return the place at which the alarm last went up, or 0, and whether it stayed up."""
    start, is_up = 0, False
    for row, logged in enumerate(calls):
        if dig(logged.served, "reason") == "budget":
            start, is_up = start if is_up else row, True
        elif dig(logged.served, "answered_by") == "first" and row > start + MIN_CALLS:
            is_up = False
    return start, is_up


def _middle(readings: Collection[int]) -> int:
    """Return the index that halves all the calls.

    Counting only the sampled ones would put it far back, where every call was forwarded, and
    certify on traffic that is long gone.
    """
    return sorted(readings)[len(readings) // 2]


def _split(cases: dict[int, Case], budget: float, not_before: int) -> tuple[list[Case], list[Case]]:
    """Split the calls at one moment. A conversation lies on the side on which it began."""
    sampled = [row for row, case in cases.items() if case.is_sampled]
    count = min(max(_CHANGES_AT_THE_BUDGET / budget, 0.2 * len(sampled)), 0.5 * len(sampled))
    cut = max(not_before, sampled[-int(count)] if count >= 1 else max(cases) + 1)
    starts: dict[object, int] = {}
    earlier, later = [], []
    for row, case in cases.items():
        if starts.setdefault(case.group or row, row) < cut:
            earlier.append(case)
        elif case.is_sampled:
            later.append(case)
    return earlier, later


def _latest_copies(cases: Sequence[Case]) -> list[Case]:
    """Keep a message's last few labels, since the router's answer to it may have changed."""
    seen, kept = Counter[str](), []
    for case in reversed(cases):
        if case.recorded and case.recorded.options:
            seen[key := copy_key(case.request.state)] += 1
            kept += [case] if seen[key] <= _COPIES_TO_LEARN else []
    return kept[::-1]
