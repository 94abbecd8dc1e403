"""How often `bench check` is right on a simulated noisy machine: the tables of docs/method.md."""

import argparse
from collections import Counter
from collections.abc import Iterable
from itertools import product
from typing import Any

import numpy as np
from harness import print_row
from scipy.signal import lfilter

from bench.analysis.gate.checks import Check, Gate, Speed
from bench.analysis.gate.history import Match, Metric, against_history, against_named
from bench.analysis.gate.regression import check
from bench.analysis.gate.slowdown import CheckVerdict, paired_slowdown
from bench.analysis.intervals import Floats
from bench.analysis.speed import PairedBlocks
from bench.analysis.summary import latency_row
from bench.results.rows import CaseRow, LatencyRow, RetryRow, Run, RunRow
from bench.runner.retries import max_retries, pending_retries

DRIFT = 0.17
CASE_SPREAD = 0.3
PAIRS = 240
FLAKES = 0.01
OWN_SPREAD = (0.03, 0.08, 0.02)
"""How far a run's p50, p95 and throughput each stray from the drift that they share."""

SLOWDOWNS = (1.4, 3)
HISTORIES: list[tuple[str, dict[str, Any]]] = [
    ("3", {"runs": 3}),
    ("10", {"runs": 10}),
    ("10, the first pinned", {"runs": 10, "pinned": True}),
    ("3", {"runs": 3, "spread": 0.02}),
    ("10", {"runs": 10, "spread": 0.04}),
    ("10, one a 3× spike", {"runs": 10, "spread": 0.04, "spike": 3}),
    ("3, then 5 more as slow", {"runs": 3, "spread": 0.04, "lasting": 6}),
    ("10, then 5 more as slow", {"runs": 10, "lasting": 6}),
]

_NAMES = ("run", "group", "time", "task", "task_hash", "backend", "method", "label")
_ROW = LatencyRow.model_validate(
    dict.fromkeys(_NAMES, "")
    | {"latency": 1, "complete": True, "cases": PAIRS, "questions": PAIRS, "failed": 0}
)


def drift(
    random: np.random.Generator, steps: int, correlation: float, spread: float = DRIFT
) -> Floats:
    """The machine's slowness at each step. `correlation` ties each step to the one before."""
    shocks = random.normal(0, spread, steps)
    shocks[1:] *= np.sqrt(1 - correlation**2)
    return np.exp(np.asarray(lfilter([1.0], [1.0, -correlation], shocks), dtype=np.float64))


def paired_verdicts(
    slowdown: float, correlation: float, trials: int, pairs: int = PAIRS, every: int = 1
) -> Counter[CheckVerdict]:
    """One case in `every` is slowed down."""
    random, gate = np.random.default_rng(1), Gate()
    match = Match(_ROW.model_copy(update={"cases": pairs}), "paired", [_ROW])
    verdicts: Counter[CheckVerdict] = Counter()
    for _ in range(trials):
        slowness = drift(random, 2 * pairs, correlation).reshape(pairs, 2)
        slowness[1::2] = slowness[1::2, ::-1].copy()  # the arms swap places in every second pair
        work_ms = random.lognormal(np.log(100), CASE_SPREAD, pairs)
        before, after = work_ms * slowness[:, 0], work_ms * slowness[:, 1]
        after[::every] *= slowdown
        blocks = PairedBlocks(np.arange(pairs), after, before, after / 1000, before / 1000)
        speeds: dict[Metric, Speed | None] = {}
        for metric in gate.metrics:
            found = paired_slowdown(blocks, metric)
            speeds[metric] = Speed(1, found.ratio, found, pairs, None) if found else None
        verdicts[Check(match, gate, speeds).verdict] += 1
    return verdicts


def flaky_verdicts(
    baseline_rate: float, candidate_rate: float, cases: int, trials: int, faults: int = 0
) -> Counter[CheckVerdict]:
    """Each call fails by chance, at its arm's rate. The candidate always fails `faults` cases."""
    random = np.random.default_rng(3)
    verdicts: Counter[CheckVerdict] = Counter()
    for _ in range(trials):
        rates = {"old": np.full(cases, baseline_rate), "new": np.full(cases, candidate_rate)}
        rates["new"][:faults] = 1
        runs = {label: _run(label, random.random(cases) < rates[label]) for label in rates}
        for label, run in runs.items():
            for case in pending_retries(run, list(runs.values())):
                error = "timed out" if random.random() < rates[label][case.block] else None
                run.retries[0, case.id] = RetryRow(id=case.id, error=error)
        verdicts[_paired_verdict(runs)] += 1
    return verdicts


def _paired_verdict(runs: dict[str, Run]) -> CheckVerdict:
    match = Match(latency_row(runs["new"]), "paired", [latency_row(runs["old"])])
    return check(match, Gate(), lambda row: runs[row.run]).verdict


def _run(label: str, failed: Iterable[bool]) -> Run:
    cases = [
        CaseRow(
            id=str(number),
            case_hash=str(number),
            block=number,
            started_s=number,
            latency_ms=100,
            types={"q": "choice"},
            gold={"q": "a"},
            answers={} if fails else {"q": {"type": "choice", "choice": "a"}},
            error="timed out" if fails else None,
        )
        for number, fails in enumerate(failed)
    ]
    names = dict.fromkeys(_NAMES, "") | {"run": label, "label": label}
    sizes = {"planned_cases": len(cases), "max_retries": max_retries(len(cases))}
    return Run(RunRow.model_validate(names | sizes), cases)


def history_verdicts(
    slowdown: float,
    runs: int,
    correlation: float,
    trials: int,
    *,
    spread: float = DRIFT,
    pinned: bool = False,
    spike: float = 1,
    lasting: int = 1,
) -> Counter[CheckVerdict]:
    """The second run is `spike` times slower, and the last `lasting` runs `slowdown` times."""
    random = np.random.default_rng(2)
    verdicts: Counter[CheckVerdict] = Counter()
    for _ in range(trials):
        slowness = drift(random, runs + lasting, correlation, spread)
        slowness[1] *= spike
        slowness[runs:] *= slowdown
        stray = random.lognormal(0, np.array(OWN_SPREAD) * spread / DRIFT, (len(slowness), 3))
        rows = [_row(day, *costs) for day, costs in enumerate(slowness[:, None] * stray)]
        matches = (
            against_named(rows[-1:], rows, rows[:1]) if pinned else against_history(rows[-1:], rows)
        )
        verdicts[check(matches[0], Gate()).verdict] += 1
    return verdicts


def _row(day: int, p50_ms: float, p95_ms: float, cost: float) -> LatencyRow:
    names = dict.fromkeys(("run", "group", "time"), f"{day:03}")
    figures = {"p50_ms": p50_ms, "p95_ms": p95_ms, "questions_per_s": 1 / cost}
    return _ROW.model_copy(update=names | figures)


def _share(verdicts: Counter[CheckVerdict], verdict: CheckVerdict = "regressed") -> str:
    return f"{verdicts[verdict] / verdicts.total():.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1_000)
    trials = parser.parse_args().trials
    _print_paired(trials)
    print()
    _print_flaky(trials // 5)  # these trials are whole runs, and slow
    print()
    _print_history(trials)


def _print_paired(trials: int) -> None:
    slower = "1.25×: regressed", "1 case in 6 is 6×: regressed"
    print_row("pairs", "correlation", "unchanged: regressed", "unchanged: pass", *slower)
    for pairs, correlation in product((60, PAIRS), (0, 0.8)):
        same, evenly = (paired_verdicts(by, correlation, trials, pairs) for by in (1, 1.25))
        tail = paired_verdicts(6, correlation, trials, pairs, every=6)
        print_row(
            pairs, correlation, _share(same), _share(same, "pass"), *map(_share, (evenly, tail))
        )


def _print_flaky(trials: int) -> None:
    worse = "3% fail: regressed", "10% fail: regressed", "one case always fails: regressed"
    print_row("cases", "unchanged: regressed", "unchanged: pass", *worse)
    for cases in (100, 600):
        same, *more = (flaky_verdicts(FLAKES, rate, cases, trials) for rate in (FLAKES, 0.03, 0.1))
        fault = flaky_verdicts(FLAKES, FLAKES, cases, trials, faults=1)
        print_row(cases, _share(same), _share(same, "pass"), *map(_share, (*more, fault)))


def _print_history(trials: int) -> None:
    slower = (f"{by}×: regressed" for by in SLOWDOWNS)
    unchanged = "unchanged: regressed", "unchanged: pass"
    print_row("earlier runs", "spread", "correlation", *unchanged, "1.1×: pass", *slower)
    for (name, settings), correlation in product(HISTORIES, (0, 0.8)):
        same, just_over, *found = (
            history_verdicts(by, correlation=correlation, trials=trials, **settings)
            for by in (1, 1.101, *SLOWDOWNS)
        )
        shares = _share(same), _share(same, "pass"), _share(just_over, "pass"), *map(_share, found)
        print_row(name, f"{settings.get('spread', DRIFT):.0%}", correlation, *shares)


if __name__ == "__main__":
    main()
