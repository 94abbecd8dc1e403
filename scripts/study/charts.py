"""The study's pictures, one for each of its questions."""

from collections.abc import Callable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from bench.report.capacity import draw_latency_by_rate
from bench.report.charts import INK, style_axes
from bench.report.text import number
from study.findings import curve, finding, rates
from study.steps import CURVES, ENGINES, LOADS, RACES, Step
from study.tables import NAMES

_READOUT, _GENERATOR, _FITTED, _GREY = "#0072b2", "#d55e00", "#009e73", "#666666"
# A readout and the generator that has its prompt share a shape.
_MARKS = {
    "guidance": (_GENERATOR, "o"),
    "decision": (_READOUT, "o"),
    "json": (_GENERATOR, "s"),
    "record": (_READOUT, "s"),
    "llama-server": (_GENERATOR, "v"),
    "embed": (_READOUT, "D"),
    "fitted": (_FITTED, "*"),
    "TF-IDF": (_FITTED, "X"),
    "cascade": (_GREY, "^"),
}
_FLOOR: dict[str, Any] = {"color": _GREY, "linestyle": ":", "linewidth": 1}


def choices() -> Figure:
    figure = Figure(figsize=(10, 7), layout="constrained")
    for race, curves, row in zip(
        (RACES[:2], RACES[2:]), CURVES, figure.subplots(2, 3), strict=True
    ):
        for step, axes in zip(race, row, strict=False):
            _draw_race(axes, step)
        _draw_curves(row[-1], curves)
    labels = [label for label in _MARKS if any(label in race.arms for race in RACES)]
    handles = [Line2D([], [], **_style(label)) for label in labels] + [Line2D([], [], **_FLOOR)]
    names = [*map(_name, labels), "the commonest answer"]
    figure.legend(handles, names, loc="outside upper center", ncols=5, frameon=False, fontsize=9)
    return figure


def engines() -> Figure:
    figure = Figure(figsize=(10, 2.8), layout="constrained")
    titles = "Closed questions, as one JSON record", "Whole schemas"
    for step, title, axes in zip(ENGINES, titles, figure.subplots(1, 2), strict=True):
        found = finding(step)
        seconds = [found.ms(label) / 1000 for label in step.arms]
        valid = [f"{found.valid(label)} of {found.cases} valid" for label in step.arms]
        axes.bar_label(axes.barh(list(step.arms), seconds, color=_GENERATOR), valid, padding=4)
        axes.set(xlim=(0, 1.5 * max(seconds)))
        axes.invert_yaxis()
        axes.set_title(title, color=INK, size=10)
        style_axes(axes, "Seconds a case", "")
    return figure


def load() -> Figure:
    figure = Figure(figsize=(10, 4.6), layout="constrained")
    panels = figure.subplot_mosaic([[step.name, "rate"] for step in LOADS])
    for step in LOADS:
        _draw_throughput(panels[step.name], step)
    axes, sweep = panels["rate"], rates()
    styles = (_style(label, line="-") | {"label": _name(label)} for label in sweep.capacity)
    draw_latency_by_rate(axes, sweep, "p95", styles)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.legend(frameon=False, loc="center")
    axes.set_title("snips, with random arrivals", color=INK, size=10)
    return figure


CHARTS: dict[str, Callable[[], Figure]] = {
    chart.__name__: chart for chart in (choices, engines, load)
}


def _draw_race(axes: Axes, step: Step) -> None:
    found = finding(step)
    for label in (label for label in _MARKS if label in found.runs):
        (quality, interval), ms = found.quality(label), found.ms(label)
        if interval:
            axes.vlines(ms, *interval, color=_MARKS[label][0], alpha=0.3, linewidth=1)
        axes.plot(ms, quality, **_style(label))
    axes.axhline(found.floor, **_FLOOR)
    _dress_accuracy(axes, f"{step.name}, {step.cases} cases", "ms a case")
    axes.set_xlim(0.3, 4000)


def _draw_curves(axes: Axes, step: Step) -> None:
    for kind, label in (("MiniLM", "fitted"), ("TF-IDF", "TF-IDF")):
        shares = curve(step, kind)
        axes.plot(list(shares), list(shares.values()), **_style(label, line="-"))
    axes.axhline(finding(step).floor, **_FLOOR)
    _dress_accuracy(axes, f"{step.task}, by labels", "labelled cases")


def _dress_accuracy(axes: Axes, title: str, x_label: str) -> None:
    style_axes(axes, x_label, "accuracy")
    axes.set_title(title, color=INK, size=10)
    axes.set_ylim(-0.05, 1.06)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _log_x(axes)


def _draw_throughput(axes: Axes, step: Step) -> None:
    for place, row in enumerate(finding(step).rows):
        speed = row.cases_per_s or 0
        axes.plot([speed], [_name(row.label)], **_style(row.label))
        axes.text(1.3 * speed, place, number(speed, 2), va="center", color=INK)
    axes.margins(y=0.15)
    axes.invert_yaxis()
    axes.set_title(f"{step.task}, {step.parallel} in flight", color=INK, size=10)
    style_axes(axes, "Cases a second", "")
    _log_x(axes)
    axes.set_xlim(0.3, 1000)


def _log_x(axes: Axes) -> None:
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())


def _name(label: str) -> str:
    return NAMES[label].replace("`", "")


def _style(label: str, line: str = "none") -> dict[str, Any]:
    colour, marker = _MARKS[label]
    hollow = {"markerfacecolor": "none", "markeredgewidth": 1.5} if colour == _GENERATOR else {}
    size = 14 if marker == "*" else 8 if hollow else 6
    return {"color": colour, "marker": marker, "markersize": size, "linestyle": line, **hollow}
