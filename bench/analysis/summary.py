"""The summary rows of a results file, made from a run's case rows."""

import math
from collections.abc import Sequence
from statistics import fmean

from bench.analysis.answers.quality import accuracy, novel_share
from bench.analysis.askings import timed_cases
from bench.analysis.generation import generation
from bench.analysis.matching import (
    answer_pairs,
    picks,
    same_prompt,
    shared_cases,
    unit_of,
)
from bench.analysis.speed import block_seconds, percentile_ms, questions_per_s, timing
from bench.core.hashing import hash_json
from bench.results.rows import AgreementRow, CaseRow, Identity, LatencyRow, Run, SpeedFigures

_GENERATION_KEYS = ("compile_ms", "ms_per_token", "decode_ms_per_token", "valid_share")


def latency_row(run: Run, cases: Sequence[CaseRow] | None = None) -> LatencyRow:
    """Summarise a run, or only some of its `cases`."""
    header, cases = run.header, run.cases if cases is None else cases
    answered = [case for case in cases if case.error is None]
    wall_s = math.fsum(block_seconds(run).values())
    marked = accuracy(picks(cases))
    unsent = header.planned_cases - len(run.cases) if header.settings.deadline_s else 0
    timed = vars(timing(run, cases))
    generated = generation(run, cases)
    return LatencyRow.model_validate(
        {name: getattr(header, name) for name in Identity.model_fields}
        | {name: timed[name] for name in timed.keys() & LatencyRow.model_fields.keys()}
        | {name: generated and getattr(generated, name) for name in _GENERATION_KEYS}
        | {
            "latency": wall_s if run.cases and not header.replayed else None,
            "complete": run.complete,
            "cases": len(cases),
            "questions": sum(len(case.types) for case in cases),
            "failed": len(cases) - len(answered),
            "flaky": sum(map(run.is_flaky, cases)),
            "unsent": max(0, unsent),
            "units": len(set(map(unit_of, cases))),
            "probe_ms": fmean(run.probes_ms) if run.probes_ms else None,
            "askings": {name: _speed(run, some) for name, some in timed_cases(run, cases).items()},
            "accuracy": marked.accuracy if marked else None,
            "novel_share": novel_share(cases),
            "floor": marked.floor if marked else None,
            "prompts_hash": _prompts_hash(answered),
            "cold_verified": _cold_verified(answered) if header.settings.cache == "cold" else None,
            "fallback_share": fallback_share(cases),
        }
    )


def _speed(run: Run, cases: Sequence[CaseRow]) -> SpeedFigures:
    return SpeedFigures(
        cases=len(cases),
        p50_ms=percentile_ms(cases, "p50"),
        p95_ms=percentile_ms(cases, "p95"),
        questions_per_s=questions_per_s(run, cases),
    )


def agreement_row(run: Run, against: Run) -> AgreementRow:
    cases = shared_cases(run, against)
    agreed = [pair.agrees for pair in answer_pairs(cases)]
    ours, theirs = run.header, against.header
    return AgreementRow(
        run=ours.run,
        against_run=theirs.run,
        group=ours.group,
        time=ours.time,
        task=ours.task,
        backend=ours.backend,
        against=theirs.backend,
        label=ours.label,
        against_label=theirs.label,
        questions=len(agreed),
        agreement=sum(agreed) / len(agreed) if agreed else None,
        same_prompt=same_prompt(cases),
    )


def disagreements(run: Run, against: Run) -> list[tuple[str, str]]:
    """List the case id and question id of each disagreement that evidence could explain.

    If the prompts differ, or an answer is from a log, then that is the cause.
    """
    if run.header.replayed or against.header.replayed:
        return []
    alike = (cases for cases in shared_cases(run, against) if same_prompt([cases]) is not False)
    found = (
        (pair.case.id, pair.question)
        for pair in answer_pairs(alike)
        if not pair.agrees and None not in (pair.option, pair.against_option)
    )
    return list(dict.fromkeys(found))


def fallback_share(cases: Sequence[CaseRow]) -> float | None:
    """Return the share of a cascade's cases that fell back, failed ones included."""
    if not any(case.answered_by for case in cases):
        return None
    return fmean(case.answered_by != "first" for case in cases)


def _prompts_hash(answered: Sequence[CaseRow]) -> str | None:
    hashes = {(case.id, case.prompt_hash) for case in answered}
    if not hashes or any(prompt_hash is None for _, prompt_hash in hashes):
        return None
    return hash_json(sorted(hashes))


def _cold_verified(answered: Sequence[CaseRow]) -> bool | None:
    """Return whether every case had a cold cache, or None if the counts can't tell."""
    verdicts = {_was_cold(case) for case in answered}
    if False in verdicts:
        return False
    return True if verdicts == {True} else None


def _was_cold(case: CaseRow) -> bool | None:
    if case.cold is not None:
        return case.cold
    if case.cached_tokens is None:
        return None
    if case.cached_tokens == 0:
        return True
    # A case's own prompts may share tokens, but the longest must still be computed in full.
    # Below that bound the count cannot tell sharing within the case from sharing between cases.
    prompts = len(case.types)
    if prompts == 1:
        return False
    if case.prompt_tokens and case.cached_tokens * prompts > case.prompt_tokens * (prompts - 1):
        return False
    return None
