"""The data behind `bench explain`: each pair's disagreements, and a filter on them."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from bench.analysis.compare.causes import Cause, Disagreement, explain
from bench.analysis.compare.verdict import RunPair, RunSet
from bench.analysis.matching import answer_pairs, picks
from bench.core.errors import BenchError
from bench.core.validation import suggestion
from bench.results.rows import RunRow

NEITHER = "neither"


@dataclass(frozen=True)
class Explanation:
    ours: RunRow
    theirs: RunRow
    questions: int
    disagreements: list[Disagreement]
    left_out: int = 0
    """How many further disagreements a filter removed."""

    @property
    def causes(self) -> dict[Cause, int]:
        """How often each cause occurs, the commonest first."""
        return dict(Counter(found.cause for found in self.disagreements).most_common())


def explain_all(run_set: RunSet, matches: Sequence[RunPair]) -> list[Explanation]:
    explanations = []
    for run, against, cases in matches:
        pairs = list(answer_pairs(cases))
        found = explain(pairs, run.header, against.header, run_set.diagnostics)
        explanations.append(Explanation(run.header, against.header, len(pairs), found))
    return explanations


@dataclass(frozen=True, kw_only=True)
class Filter:
    """Selects disagreements. One must match some value of every field that is given."""

    questions: Collection[str] = ()
    options: Collection[str] = ()
    """Options that either arm picked."""
    causes: Collection[Cause] = ()
    right: str | None = None
    """The label of the arm that matched gold, or `neither`."""

    def check(self, run_set: RunSet) -> None:
        """Refuse a name that the runs don't have, or a typo would read as no disagreement."""
        cases = [case for run in run_set.runs for case in run.cases]
        if self.questions:
            _require_known(
                "--question", self.questions, {name for case in cases for name in case.types}
            )
        if self.options:
            picked = {
                spelling
                for run in run_set.runs
                for pick in picks(run.cases)
                if pick.option is not None
                for spelling in _spellings(run.header, pick.question, pick.option)
            }
            _require_known("--option", self.options, picked, "picked here")
        if self.right is not None:
            _require_known(
                "--right", [self.right], [*(r.header.label for r in run_set.runs), NEITHER]
            )
            if not any(case.gold for case in cases):
                raise BenchError("--right needs gold, and these runs have none.")

    def applied(self, explanation: Explanation) -> Explanation:
        kept = [found for found in explanation.disagreements if self._fits(explanation, found)]
        left_out = len(explanation.disagreements) - len(kept)
        return replace(explanation, disagreements=kept, left_out=left_out)

    def _fits(self, explanation: Explanation, found: Disagreement) -> bool:
        ours, theirs = explanation.ours, explanation.theirs
        answers = {ours.label: found.answer, theirs.label: found.against_answer}
        picked = {
            spelling
            for option in answers.values()
            if option is not None
            for spelling in _spellings(ours, found.question, option)
        }
        right = next((label for label, answer in answers.items() if answer == found.gold), NEITHER)
        return (
            (not self.questions or found.question in self.questions)
            and (not self.options or not picked.isdisjoint(self.options))
            and (not self.causes or found.cause in self.causes)
            and (self.right is None or (found.gold is not None and right == self.right))
        )


def cause_named(name: str) -> Cause:
    """Find a cause by the start of its name, written with hyphens or spaces."""
    start = name.lower().replace("-", " ").replace("_", " ")
    fitting = [cause for cause in Cause if cause.replace("-", " ").startswith(start)]
    if len(fitting) != 1:
        raise BenchError(f"--cause {name!r} is not a cause. Choose from: {', '.join(Cause)}.")
    return fitting[0]


def _require_known(
    flag: str, names: Collection[str], known: Collection[str], where: str = "in these runs"
) -> None:
    for name in names:
        if name not in known:
            fix = suggestion(name, known, f"Choose from: {', '.join(sorted(known)[:12])}.")
            raise BenchError(f"{flag} {name!r} is not {where}. {fix}")


def _spellings(header: RunRow, question: str, option: str) -> set[str]:
    shown = header.option_name(question, option)
    return {shown, {"true": "yes", "false": "no"}.get(shown, shown)}
