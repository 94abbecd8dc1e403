"""A published step, judged as `bench compare` and `bench explain` would."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from bench.analysis.explanation import Explanation, explain_all
from bench.analysis.matching import grouped
from bench.analysis.verdict import (
    ArmFigures,
    PairFigures,
    Verdict,
    judge,
    line_up,
)
from bench.results.rows import Run
from study.measuring import results_in
from study.steps import Step

ROOT = Path(__file__).resolve().parents[2]
PUBLISHED = ROOT / "results/study"


@dataclass(frozen=True)
class Finding:
    """Of one group of runs: a whole step, or a point of a sweep."""

    runs: list[Run]
    verdict: Verdict
    explanations: list[Explanation]

    def arm(self, label: str) -> ArmFigures:
        return next(arm for arm in self.verdict.arms if arm.label == label)

    def pair(self, label: str, against: str) -> PairFigures:
        return next(p for p in self.verdict.pairs if (p.label, p.against_label) == (label, against))

    def explanation(self, against: str) -> Explanation:
        return next(one for one in self.explanations if one.theirs.label == against)


@cache
def findings(step: Step) -> list[Finding]:
    results = results_in(PUBLISHED / step.name)
    found = []
    for rows in grouped(results.summaries(), lambda row: row.group).values():
        lineup = line_up([results.load(row.run) for row in rows])
        found.append(Finding(lineup.runs, judge(lineup), explain_all(lineup, lineup.main_pairs)))
    return found


def finding(step: Step) -> Finding:
    [only] = findings(step)
    return only
