"""The report as Markdown, or as one HTML page that needs no network."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template
from markupsafe import Markup

from bench.analysis.compare.explanation import Explanation
from bench.analysis.compare.verdict import RunSet, Verdict
from bench.analysis.gate.checks import Check
from bench.core.distribution import needs_full_install
from bench.report import verdict as titles
from bench.report.advice import Commands
from bench.report.check import trend_parts
from bench.report.document import Grid, Section, section, to_markdown
from bench.report.explain import DISAGREEMENTS, listing, totals
from bench.report.text import counted, printable
from bench.report.verdict import Medium, verdict_sections
from bench.results.rows import LatencyRow

MAX_MARKDOWN_ROWS = 20
MAX_PAGE_ROWS = 2_000

_HISTORY = "History"
_ASSETS = Path(__file__).with_name("assets")


@dataclass(frozen=True)
class _Chart:
    svg: Markup
    caption: str


@dataclass(frozen=True)
class Report:
    run_set: RunSet
    verdict: Verdict
    explanations: Sequence[Explanation]
    states: Mapping[str, str]
    """The states' text by case hash. It is empty unless the user asked for it."""
    commands: Commands
    checks: Sequence[Check] = ()
    """The checks of the arms against their own earlier runs."""

    def markdown(self) -> str:
        *body, runs = self._sections("markdown")
        parts = *totals(self.explanations), *self._listings(MAX_MARKDOWN_ROWS)
        return to_markdown(*_titles(self.run_set), [*body, *section(DISAGREEMENTS, *parts), runs])

    def html(self, history: Sequence[LatencyRow]) -> str:
        charts = _charts(self.run_set, self.verdict, history)
        *body, runs = self._sections("page")
        disagreements = section(DISAGREEMENTS, *totals(self.explanations))
        past = [Section(_HISTORY, [])] if _HISTORY in charts else []
        script = (_ASSETS / "filter.js").read_text("utf-8")
        title, subtitle = _titles(self.run_set)
        return _template("page").render(
            title=title,
            subtitle=subtitle,
            sections=[*body, *disagreements, *past, runs],
            charts=charts,
            listings={DISAGREEMENTS: self._listings(MAX_PAGE_ROWS)},
            causes=dict.fromkeys(cause for one in self.explanations for cause in one.causes),
            style=Markup((_ASSETS / "page.css").read_text("utf-8")),
            script=Markup(script),
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )

    def _sections(self, medium: Medium) -> list[Section]:
        """Order the sections. History comes first if an arm regressed, or if it stands alone."""
        verdict, *rest = verdict_sections(self.verdict, self.commands, medium)
        parts = [part for check in self.checks for part in trend_parts(check, self.commands)]
        past = section("Against earlier runs", *parts)
        if past and not self.verdict.pairs:
            return [*past, *rest]
        regressed = any(check.verdict == "regressed" for check in self.checks)
        return [*past, verdict, *rest] if regressed else [verdict, *past, *rest]

    def _listings(self, most: int) -> list[Grid]:
        return [listing(one, self.states, most) for one in self.explanations if one.disagreements]


def to_html(sections: Sequence[Section]) -> str:
    """Render an HTML fragment with no style of its own, for a notebook."""
    return _template("fragment").render(sections=sections)


def _template(name: str) -> Template:
    jinja = Environment(
        loader=FileSystemLoader(_ASSETS),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_visible,
    )
    jinja.filters["kind"] = lambda part: type(part).__name__
    return jinja.get_template(f"{name}.html.jinja")


def _visible(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _titles(run_set: RunSet) -> tuple[str, str]:
    headers = [run.header for run in run_set.runs]
    tasks = dict.fromkeys(Path(header.task).name for header in headers)
    days = dict.fromkeys(header.time[:10] for header in headers)
    cases = len({case.id for case in run_set.compared_cases(run_set.reference)})
    return (
        f"{' vs '.join(header.label for header in headers)} on {', '.join(tasks)}",
        f"{counted(cases, 'case')} at --parallel {run_set.reference.header.parallel}, measured on "
        f"{' and '.join(days)}. Ranges are 95% intervals.",
    )


def _charts(run_set: RunSet, verdict: Verdict, history: Sequence[LatencyRow]) -> dict[str, _Chart]:
    """Draw the charts, keyed by the title of the section that each one opens."""
    with needs_full_install("An HTML report", "--output FILE.md works without it."):
        from bench.report import charts  # matplotlib takes a second, which Markdown need not pay

    cases = {run.header.label: run_set.compared_cases(run) for run in run_set.runs}
    figures = {
        titles.FALLBACK: (
            charts.budget_figure(verdict),
            "The share answered alone at the threshold that each budget certifies. The dotted "
            "line is your budget.",
        ),
        titles.SPEED: (
            charts.latency_figure(cases),
            "Latency distributions. Further left is faster; failed cases keep a curve under 100%.",
        ),
        titles.AGREEMENT: (
            charts.agreement_figure(verdict),
            "Agreement matrix: the share of questions on which two arms pick the same option.",
        ),
        titles.GOLD: (
            charts.tradeoff_figure(verdict.arms),
            "Speed against accuracy. Higher and further right is better.",
        ),
        titles.CALIBRATION: (
            charts.reliability_figure(verdict.arms),
            "Reliability diagram. Under the dotted line an arm is overconfident; "
            "larger marks hold more answers.",
        ),
        _HISTORY: (
            charts.history_figure(list(history), [run.header.run for run in run_set.runs]),
            "Latency of these arms over their comparable runs.",
        ),
    }
    return {
        title: _Chart(Markup(charts.inline_svg(figure, f"chart{index}")), caption)
        for index, (title, (figure, caption)) in enumerate(figures.items())
        if figure is not None
    }
