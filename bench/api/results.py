"""What the public functions return: plain figures, which also show as tables in a notebook."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bench.analysis.compare.explanation import explain_all
from bench.analysis.compare.verdict import PairMetrics, RunSet, Verdict
from bench.analysis.gate.checks import Check, exit_status
from bench.analysis.matching import picks
from bench.core.answers import pick_probability
from bench.core.errors import BenchError
from bench.core.questions import Case
from bench.fitting.folder import heads_spec
from bench.fitting.metrics import FitMetrics
from bench.report import tables
from bench.report.advice import Commands
from bench.report.arm_warnings import advice
from bench.report.caveats import caveat_lines
from bench.report.check import checks_document, checks_json
from bench.report.check import headline as check_headline
from bench.report.document import Section, section
from bench.report.fallback import fallback_parts
from bench.report.fit import fit_document, fit_findings, fit_headline, fit_warnings
from bench.report.page import to_html
from bench.report.sentences import headline, switch_sentence
from bench.report.verdict import opening, verdict_json, warnings_part
from bench.results.rows import LatencyRow
from bench.results.store import Results
from bench.tasks import Task
from bench.tasks.task import by_hash
from bench.workflows.queries import read_cases

if TYPE_CHECKING:
    from pandas import DataFrame

    from bench.fitting.certifying import Certification


@dataclass(frozen=True, kw_only=True)
class Pair:
    """One arm against another. Intervals are 95%."""

    label: str
    against_label: str
    speedup: float | None
    """Above 1 when `label` is the faster."""
    speedup_interval: tuple[float, float] | None
    agreement: float
    agreement_interval: tuple[float, float]
    caveats: list[str]
    """How the two differed in more than their method, which qualifies `speedup`."""
    summary: str
    switch: str | None = None
    """`yes`, `no` or `not enough data`, if a drop in accuracy was allowed for."""


@dataclass(frozen=True, kw_only=True)
class _Printable:
    """A result that prints as sentences, and shows as tables in a notebook."""

    _lines: Sequence[str] = field(default=(), repr=False, compare=False)
    _document: Sequence[Section] = field(default=(), repr=False, compare=False)

    def __str__(self) -> str:
        return "\n".join(self._lines)

    def _repr_html_(self) -> str:
        return to_html(self._document)


@dataclass(frozen=True, kw_only=True)
class Comparison(_Printable):
    """The result of `bench.run` and `bench.compare`."""

    group: str
    """Names these runs to `bench compare`, `bench explain` and `bench report`."""
    arms: dict[str, LatencyRow]
    """Each arm's `latency` row, by label."""
    pairs: list[Pair]
    warnings: list[str]
    figures: dict[str, Any] = field(default_factory=dict, repr=False)
    """All that `bench compare --json` prints."""
    _run_set: RunSet | None = field(default=None, repr=False, compare=False)
    _task: Task | None = field(default=None, repr=False, compare=False)

    def cases(self) -> "DataFrame":
        """Return a row for each arm's answer to each question of each case."""
        return _frame(_answers(self._run_set), _ANSWER_COLUMNS)

    def disagreements(self) -> "DataFrame":
        """Return a row for each question on which a pair of arms differs, with its cause."""
        return _frame(_disagreements(self._run_set, self._task), _DISAGREEMENT_COLUMNS)


@dataclass(frozen=True, kw_only=True)
class CheckResult(_Printable):
    """The result of `bench.check`."""

    verdict: str
    """`pass`, `regressed` or `inconclusive`."""
    exit_status: int
    """The command's: 0, 1 or 3."""
    checks: list[dict[str, Any]]
    """One for each arm, as `bench check --json` prints them."""

    def __bool__(self) -> bool:
        """Be true only on a pass, so that `assert bench.check()` can fail."""
        return self.exit_status == 0


@dataclass(frozen=True, kw_only=True)
class Fit(_Printable):
    """The result of `bench.fit`."""

    backend: str
    """The arm that uses these heads, for `run` and `load`."""
    figures: dict[str, Any] = field(repr=False)
    """All that `bench fit --json` prints."""


def fit_of(found: FitMetrics, output: Path) -> Fit:
    return Fit(
        backend=heads_spec(output),
        figures={"output": str(output), **asdict(found)},
        _lines=[fit_headline(found), *fit_findings(found), *fit_warnings(found)],
        _document=fit_document(found),
    )


def certified_fit(found: "Certification") -> Fit:
    from bench.report import certification as report

    return Fit(
        backend=heads_spec(found.output),
        figures=report.certification_figures(found),
        _lines=[report.headline(found), report.outcome(found)],
        _document=report.certification_document(found),
    )


def comparison_of(
    run_set: RunSet,
    verdict: Verdict,
    results: Results,
    summaries: Sequence[LatencyRow],
    task: Task | None = None,
) -> Comparison:
    warnings, arms = advice(verdict, Commands.of(results)), verdict.arms
    parts = [*opening(verdict), tables.overview(arms)]
    parts += (part for pair in verdict.main_pairs for part in fallback_parts(verdict, pair))
    pairs = [_pair(figures, verdict) for figures in verdict.pairs]
    caveats = caveat_lines(caveat for pair in verdict.pairs for caveat in pair.caveats)
    return Comparison(
        group=summaries[0].group,
        arms={row.label: row for row in summaries},
        pairs=pairs,
        warnings=warnings,
        figures=verdict_json(verdict, Commands.of(results)),
        _document=section("", *parts, warnings_part(verdict, Commands.of(results))),
        _lines=[*(pair.summary for pair in pairs), *caveats, *warnings],
        _run_set=run_set,
        _task=task,
    )


def check_result_of(
    checks: Sequence[Check], results: Results, *, allow_inconclusive: bool
) -> CheckResult:
    report = checks_json(checks, Commands.of(results))
    return CheckResult(
        verdict=report["verdict"],
        exit_status=exit_status(checks, allow_inconclusive=allow_inconclusive),
        checks=report["checks"],
        _lines=[
            line
            for check, arm in zip(checks, report["checks"], strict=True)
            for line in (f"{check.verdict}: {check_headline(check)}", *arm["notes"])
        ],
        _document=checks_document(checks, Commands.of(results)),
    )


def _pair(figures: PairMetrics, verdict: Verdict) -> Pair:
    ruling = (
        f" {switch_sentence(figures, figures.switch, verdict.levels)}" if figures.switch else ""
    )
    return Pair(
        label=figures.label,
        against_label=figures.against_label,
        speedup=figures.speed.ratio,
        speedup_interval=figures.speed.interval,
        agreement=figures.overall.agreement,
        agreement_interval=figures.overall.agreement_interval,
        caveats=caveat_lines(figures.caveats),
        summary=headline(figures) + ruling,
        switch=figures.switch.answer if figures.switch else None,
    )


_ANSWER_COLUMNS = (
    *("label", "id", "repeat", "question", "answer", "probability", "gold", "right"),
    *("latency_ms", "error"),
)


def _answers(run_set: RunSet | None) -> Iterator[tuple[object, ...]]:
    for run in run_set.runs if run_set else ():
        for case, question, _, option, gold, _ in picks(run.cases):
            answer, truth = (
                value and run.header.option_name(question, value) for value in (option, gold)
            )
            yield (
                *(run.header.label, case.id, case.repeat, question, answer),
                None if option is None else pick_probability(case.answers[question]),
                *(truth, None if gold is None else option == gold, case.latency_ms, case.error),
            )


_DISAGREEMENT_COLUMNS = (
    *("label", "against_label", "id", "repeat", "question", "answer", "against_answer", "gold"),
    *("cause", "detail", "margin", "state"),
)


def _disagreements(run_set: RunSet | None, task: Task | None) -> Iterator[tuple[object, ...]]:
    if run_set is None:
        return
    explanations = explain_all(run_set, run_set.pairs)
    cases: Mapping[str, Case] = (
        by_hash(task, run_set.reference.header.skipped_questions)
        if task
        else read_cases(run_set.runs, explanations)
    )
    for one in explanations:
        for found in one.disagreements:
            options = found.answer, found.against_answer, found.gold
            case = cases.get(found.case_hash)
            yield (
                *(one.ours.label, one.theirs.label, found.id, found.repeat, found.question),
                *(option and one.ours.option_name(found.question, option) for option in options),
                *(str(found.cause), found.detail, found.margin, case and case.request.state),
            )


def _frame(rows: Iterator[tuple[object, ...]], columns: Sequence[str]) -> "DataFrame":
    try:
        from pandas import DataFrame
    except ImportError:
        raise BenchError("A DataFrame needs pandas. Run: pip install pandas") from None
    return DataFrame(list(rows), columns=list(columns))
