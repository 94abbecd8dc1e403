"""What generating cost and how often it was valid, and the fields that only a generator wrote."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from bench.analysis.askings import timed_cases
from bench.analysis.matching import CasePair, is_equal_work
from bench.analysis.speed import slower
from bench.arms.contract import RECORD_METHODS, SCHEMA_METHOD
from bench.results.rows import CaseRow, Run


@dataclass(frozen=True)
class Generation:
    valid_share: float | None
    """The valid share of the cases that got an output or a refusal. Outages don't count."""
    valid_output_share: float | None
    """The same, leaving out the refusals."""
    refused: int
    invalid: int
    truncated: int
    grammars: dict[str, float]
    """The milliseconds that each grammar took to compile, by hash. Servers don't report it."""
    compile_ms: float | None
    """Their mean."""
    ms_per_token: float | None
    """The time in the engine, the prompt's included, for each generated token."""
    decode_ms_per_token: float | None
    """The same from the first token on, where a case is one prompt."""


def generation(run: Run, cases: Sequence[CaseRow]) -> Generation | None:
    """Summarise a generator's outputs. Return None for any other arm."""
    if run.header.method_kind != "generation" or run.header.replayed:
        return None
    counts = Counter(case.validity or "valid" for case in cases if case.validity or not case.error)
    grammars = run.header.grammars
    for case in cases:
        grammars = (case.grammars or {}) | grammars
    timed = slower(run, timed_cases(run, cases).values())
    written = [case for case in timed if case.generated_tokens]
    decoded = [case for case in written if case.first_token_ms is not None]
    return Generation(
        valid_share=counts["valid"] / counts.total() if counts else None,
        valid_output_share=_ratio(counts["valid"], counts.total() - counts["refused"]),
        refused=counts["refused"],
        invalid=counts["invalid"],
        truncated=counts["truncated"],
        grammars=grammars,
        compile_ms=fmean(grammars.values()) if grammars else None,
        ms_per_token=_ratio(
            sum(map(_service_ms, written)), sum(case.generated_tokens or 0 for case in written)
        ),
        decode_ms_per_token=_ratio(
            sum((case.latency_ms or 0) - (case.first_token_ms or 0) for case in decoded),
            sum((case.generated_tokens or 1) - 1 for case in decoded),
        )
        if run.header.method in RECORD_METHODS
        else None,
    )


@dataclass(frozen=True)
class FieldCoverage:
    """How much of a schema one arm answers, beside another that writes all of it."""

    label: str
    writer: str
    answered: int
    fields: int
    cases: int | None
    """How many cases the counts are totals over, if their schemas differ."""
    time_share: float | None
    """The share of the writer's time that went into the other fields, if its engine tells."""
    text_share: float | None
    """The share of its output that they take up."""


def field_coverage(run: Run, against: Run, cases: Sequence[CasePair]) -> FieldCoverage | None:
    """Return how many of the schema's fields one arm answers, or None if it answers all."""
    if run.header.method == SCHEMA_METHOD:
        run, against, cases = against, run, [(twin, case) for case, twin in cases]
    if run.header.method == SCHEMA_METHOD or not is_equal_work(run, against):
        return None
    counts = {
        whole.id: (whole.fields - len(whole.types.keys() - part.types.keys()), whole.fields)
        for part, whole in cases
        if whole.fields
    }
    # A case with no closed field is not asked of the other arm, and so is in no pair.
    has_unasked = any(set(case.types.values()) == {"free"} for case in against.cases)
    summed = has_unasked or len(set(counts.values())) > 1
    distinct = list(counts.values()) if summed else list(set(counts.values()))
    answered, fields = (sum(count[side] for count in distinct) for side in (0, 1))
    if answered == fields:
        return None
    valid = [whole for _, whole in cases if whole.free_share is not None]
    timed = [case for case in valid if case.free_ms is not None]
    return FieldCoverage(
        run.header.label,
        against.header.label,
        answered,
        fields,
        len(counts) if summed else None,
        _ratio(sum(case.free_ms or 0 for case in timed), sum(map(_service_ms, timed))),
        fmean(case.free_share or 0 for case in valid) if valid else None,
    )


def _service_ms(case: CaseRow) -> float:
    return (case.latency_ms or 0) - (case.wait_ms or 0)


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole > 0 else None
