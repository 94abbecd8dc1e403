"""A published step, judged as `bench compare` would. No ratio reaches across steps."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import fmean

from bench.analysis.answers.quality import accuracy
from bench.analysis.intervals import Interval, wilson_interval
from bench.analysis.matching import answer_pairs, picks, shared_cases
from bench.analysis.speed import Speedup, speedup
from bench.analysis.sweep.capacity import RateSweep
from study.commands import Usage
from study.measuring import USAGE, results_in
from study.publishing import CAPACITY, RATE_SWEEP
from study.steps import RATES, Fit, Step

ROOT = Path(__file__).resolve().parents[2]
PUBLISHED = ROOT / "results/study"


class Finding:
    def __init__(self, step: Step) -> None:
        results = results_in(PUBLISHED / step.name)
        self.rows = results.summaries()
        self.summaries = {row.label: row for row in self.rows}
        self.runs = {row.label: results.load(row.run) for row in self.rows if step.keeps_cases}
        self.cases = self.rows[0].cases
        self.floor = self.rows[0].floor or 0

    def ms(self, label: str) -> float:
        """The mean, failed cases included."""
        return fmean(case.latency_ms or 0 for case in self.runs[label].cases)

    def valid(self, label: str) -> int:
        return self.cases - self.summaries[label].failed

    def quality(self, label: str) -> tuple[float, Interval | None]:
        """Accuracy, with its interval."""
        if label not in self.runs:
            row = self.summaries[label]
            share = row.accuracy or 0
            has_one_question = row.questions == row.cases
            return share, wilson_interval(share, row.units or 0) if has_one_question else None
        gold = accuracy(picks(self.runs[label].cases))
        assert gold
        return gold.accuracy, gold.accuracy_interval

    def speed(self, label: str, against: str) -> Speedup:
        ours, theirs = self.runs[label], self.runs[against]
        return speedup(ours, theirs, shared_cases(ours, theirs))

    def agreement(self, label: str, against: str) -> float:
        pairs = answer_pairs(shared_cases(self.runs[label], self.runs[against]))
        return fmean(pair.agrees for pair in pairs)


finding = cache(Finding)


def curve(step: Step, kind: str) -> dict[int, float]:
    """Accuracy, by the number of cases that were learned."""
    return {
        fit.cases: finding(step).quality(label)[0]
        for label, fit in step.arms.items()
        if isinstance(fit, Fit) and label.startswith(kind)
    }


def rates() -> RateSweep:
    """The sweeps of all arms, as one."""
    files = (PUBLISHED / step.name / CAPACITY for step in RATES)
    sweeps = [RATE_SWEEP.validate_json(file.read_bytes()) for file in files]
    capacity = {label: found for sweep in sweeps for label, found in sweep.capacity.items()}
    return replace(sweeps[0], capacity=capacity)


def usage(step: Step) -> list[Usage]:
    lines = (PUBLISHED / step.name / USAGE).read_bytes().splitlines()
    return list(map(Usage.model_validate_json, lines))
