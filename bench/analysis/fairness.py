"""Find what was unequal between two arms, which a reader must know to trust their ratio."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush
from statistics import fmean
from typing import Any, Literal

from bench.analysis.matching import (
    CasePair,
    both_answered,
    conflicts,
    is_equal_work,
    left_out,
    same_prompt,
    unit_of,
)
from bench.results.rows import Run, RunRow

# fmt: off
CaveatKind = Literal[
    "condition", "prompts", "unreported", "engine", "cache hits", "own queue", "busy client",
    "labels", "no examples", "more examples", "shared cases", "skipped questions",
    "declined questions", "free fields", "copies", "templates", "gold", "disputes only",
    "failures", "less work", "first failure", "shared file",
]
# fmt: on


@dataclass(init=False)
class Caveat:
    """Something that qualifies a comparison. `bench.report.caveats` puts it in words."""

    kind: CaveatKind
    facts: dict[str, Any]

    def __init__(self, kind: CaveatKind, **facts: Any) -> None:
        self.kind, self.facts = kind, facts


_BUSY_SHARE = 0.3
_NOTICEABLE_MS = 10
_QUEUED_SHARE = 0.01

# What may differ, by the arm key that sets it, if there is one.
_CONDITIONS: dict[str, Callable[[RunRow], object]] = {
    "model": lambda row: row.model,
    "revision": lambda row: row.engine.revision,
    "dtype": lambda row: row.engine.dtype,
    "device": lambda row: row.engine.device,
    "threads": lambda row: row.engine.threads,
    "kernel": lambda row: row.engine.kernel,
    "cache": lambda row: row.settings.cache,
    "load": lambda row: (row.parallel, row.settings.rate),
    "machine": lambda row: row.machine_hash,
}


def caveats(
    run: Run, against: Run, cases: Sequence[CasePair], *, conditions: bool = True
) -> list[Caveat]:
    """List what qualifies a comparison. `cases` is `matching.shared_cases(run, against)`.

    Without `conditions`, it leaves out how the arms' models, prompts and machines differ.
    """
    return [
        *_left_out(run, against, cases),
        *(_unequal(run.header, against.header, cases) if conditions else ()),
        *(_unknowns(run.header, against.header, cases) if conditions else ()),
        *engine_warnings(run),
        *engine_warnings(against),
    ]


def _unequal(ours: RunRow, theirs: RunRow, cases: Sequence[CasePair]) -> Iterator[Caveat]:
    """Report the conditions that differ, among those that apply to both arms."""
    rows = ours, theirs
    yield from (*_learning(ours, theirs), *_learning(theirs, ours))
    if ours.replayed or theirs.replayed or ours.declined_questions != theirs.declined_questions:
        return  # there is no ratio to qualify
    is_prompted = all(map(_is_prompted, rows))
    for name in _CONDITIONS if is_prompted else ("device", "threads", "load", "machine"):
        values = {row.label: _CONDITIONS[name](row) for row in rows}
        is_implied = name == "revision" and ours.model != theirs.model
        if len(set(values.values()) - {None}) > 1 and not is_implied:
            is_meant = any(_was_chosen(row, name) for row in rows)
            yield Caveat("condition", name=name, values=values, is_meant=is_meant)
    if is_prompted and same_prompt(cases) is False:
        yield Caveat("prompts")


def _is_prompted(row: RunRow) -> bool:
    return row.engine.has_prompt and not (row.engine.fitted_labels or row.replayed)


def _was_chosen(row: RunRow, name: str) -> bool:
    """Return whether the user set a condition on purpose. A GGUF file sets its precision."""
    is_fixed = "gguf" in row.settings.keys or "float" not in (row.engine.dtype or "float")
    return name in row.settings.keys or (name == "dtype" and is_fixed)


def engine_warnings(run: Run) -> list[Caveat]:
    """List the caveats that concern one run alone."""
    arm = run.header.label
    found = [Caveat("engine", arm=arm, warning=warning) for warning in run.header.engine.warnings]
    found += [*_busy_client(run), *_own_queue(run)]
    if hits := sum(bool(case.cache_hit) for case in run.cases):
        found.append(Caveat("cache hits", arm=arm, hits=hits))
    return [*found, Caveat("shared file", path=run.shared_file)] if run.shared_file else found


def _own_queue(run: Run) -> Iterator[Caveat]:
    """Report cases that waited in bench's own queue under `--rate`, as every client was busy."""
    header, cases = run.header, len(run.cases)
    if not header.settings.rate or header.replayed:
        return
    ends_s: list[float] = []
    queued = 0
    for case in sorted(run.cases, key=lambda case: case.started_s):
        while ends_s and ends_s[0] <= case.started_s:
            heappop(ends_s)
        queued += len(ends_s) >= header.parallel
        heappush(ends_s, case.started_s + (case.latency_ms or 0) / 1000)
    if queued > _QUEUED_SHARE * cases:
        yield Caveat("own queue", arm=header.label, queued=queued, cases=cases, cap=header.parallel)


def _busy_client(run: Run) -> Iterator[Caveat]:
    """Report an HTTP client that was so busy that requests waited for Python's lock."""
    timed = [(case.client_cpu_ms, case.latency_ms) for case in run.cases]
    known = [(cpu_ms, whole_ms) for cpu_ms, whole_ms in timed if cpu_ms and whole_ms]
    if not known:
        return
    cpu_ms, whole_ms = map(fmean, zip(*known, strict=True))
    in_flight = 1 if run.header.settings.rate else min(run.header.parallel, len(known))
    share = min(1, cpu_ms * in_flight / whole_ms)
    if share > _BUSY_SHARE and cpu_ms * in_flight > _NOTICEABLE_MS:
        yield Caveat("busy client", arm=run.header.label, share=share)


def _learning(row: RunRow, other: RunRow) -> Iterator[Caveat]:
    """Report the labels or examples that one arm was given, and the other was not."""
    labels, theirs = row.engine.fitted_labels, other.engine.fitted_labels
    examples, shown = row.settings.examples, other.settings.examples
    if labels and labels > (theirs or 0):
        yield Caveat("labels", arm=row.label, labels=labels, teacher=row.engine.teacher)
        if other.method_kind == "generation" and not shown:
            yield Caveat("no examples")
    elif not theirs and examples > shown and not other.replayed:
        yield Caveat("more examples", arm=row.label, other=other.label, ours=examples, theirs=shown)


def _left_out(run: Run, against: Run, cases: Sequence[CasePair]) -> Iterator[Caveat]:
    """Report the cases and questions that the comparison does not cover."""
    sizes = {one.header.label: len(one.cases) for one in (run, against)}
    if len(cases) < max(len(run.cases), len(against.cases)):
        yield Caveat("shared cases", shared=len(cases), sizes=sizes)
    fields, skipped = left_out(run, against)
    if skipped:
        yield Caveat("skipped questions", names=skipped)
    for header in (run.header, against.header):
        if header.declined_questions and not is_equal_work(run, against):
            yield Caveat("declined questions", arm=header.label, names=header.declined_questions)
    if fields:
        yield Caveat("free fields", names=fields)
    ids = len({case.id for case, _ in cases})
    if (units := len({unit_of(case) for case, _ in cases})) < ids:
        yield Caveat("copies", copies=ids - units, cases=ids, units=units)
    elif (families := run.header.families) and 2 * families < units:
        yield Caveat("templates", units=units, families=families)
    if differing := sum(
        case.gold != twin.gold and bool(conflicts(case, twin)) for case, twin in cases
    ):
        yield Caveat("gold", cases=differing)
    if run.header.disputes_only:
        yield Caveat("disputes only")
    answered = len(both_answered(cases))
    is_timed = all(case.latency_ms is not None for pair in cases[:1] for case in pair)
    if 0 < answered < len(cases) and is_timed:
        yield Caveat("failures", answered=answered, cases=len(cases))


def _unknowns(ours: RunRow, theirs: RunRow, cases: Sequence[CasePair]) -> Iterator[Caveat]:
    """Report the conditions that an engine does not tell, and that may therefore differ."""
    # Heads, logs and the user's own code are not meant to share a model with the other arm.
    is_users_code = ours.method_kind == theirs.method_kind == "unknown" and not ours.engine.url
    if is_users_code or not (_is_prompted(ours) and _is_prompted(theirs)):
        return
    facts = {row.label: _unreported(row) for row in (ours, theirs)}
    unknown = dict.fromkeys(fact for missing in facts.values() for fact in missing)
    if same_prompt(cases) is None and both_answered(cases):
        unknown["prompts"] = None
    if unknown:
        silent = [label for label, missing in facts.items() if missing]
        yield Caveat("unreported", arms=silent, names=list(unknown))


def _unreported(row: RunRow) -> list[str]:
    facts: dict[str, object] = {"weights": row.model, "precision": row.engine.dtype}
    if row.engine.device in (None, "cpu"):
        facts["threads"] = row.engine.threads
    return [name for name, value in facts.items() if value is None]
