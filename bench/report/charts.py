"""The charts of the HTML report."""

import io
import re
import warnings
from collections.abc import Mapping, Sequence

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from bench.analysis.verdict import ArmFigures, Verdict
from bench.report.chart_style import INK, add_legend, dress, line_style, short_label
from bench.report.text import percent
from bench.results.rows import CaseRow

_MAX_STEPS = 400


def latency_figure(cases_by_label: Mapping[str, Sequence[CaseRow]]) -> Figure | None:
    """Each curve is a share of all cases, so that an arm that fails never reaches the top."""
    figure, axes = _canvas("Latency per case, ms", "Cases answered within it")
    for index, cases in enumerate(cases_by_label.values()):
        ms = np.sort([max(case.latency_ms, 1e-3) for case in cases if case.error is None])
        if len(ms):
            at = np.unique(np.linspace(0, len(ms) - 1, _MAX_STEPS).round().astype(int))
            steps = np.r_[ms[0], ms[at]], np.r_[0, at + 1] / len(cases)
            axes.step(*steps, where="post", markevery=[-1], **line_style(index))
    if not axes.lines:
        return None
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    axes.set_xlim(low / 1.3, high * 1.3)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5, 7) if high / low < 30 else (1,)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda ms, _: f"{ms:,g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_ylim(0, 1.04)
    add_legend(figure, dict(enumerate(cases_by_label)))
    return figure


def tradeoff_figure(arms: Sequence[ArmFigures]) -> Figure | None:
    figure, axes = _canvas("Questions per second", "Accuracy, with its 95% interval")
    drawn, floors, fastest = {}, [], 0.0
    for index, arm in enumerate(arms):
        if arm.gold and (speed := arm.timing.questions_per_s):
            axes.vlines(speed, *arm.gold.accuracy_interval, color=line_style(index)["color"])
            axes.plot(speed, arm.gold.accuracy, **line_style(index), markersize=9)
            drawn[index], fastest = arm.label, max(fastest, speed)
            floors.append(arm.gold.floor)
    if not drawn:
        return None
    axes.axhline(floors[0], color=INK, linewidth=1, linestyle=":")
    place = axes.get_yaxis_transform()
    axes.text(0.01, floors[0], "commonest answer", transform=place, va="bottom", color=INK)
    axes.set(xlim=(0, 1.12 * fastest), ylim=(0, 1.04))
    add_legend(figure, drawn)
    return figure


def agreement_figure(verdict: Verdict) -> Figure | None:
    if not verdict.pairs:
        return None
    labels = [arm.label for arm in verdict.arms]
    shares = np.full((len(labels), len(labels)), np.nan)
    for pair in verdict.pairs:
        one, other = labels.index(pair.label), labels.index(pair.against_label)
        shares[one, other] = shares[other, one] = pair.overall.agreement
    for at, arm in enumerate(verdict.arms):
        shares[at, at] = arm.self_agreement.agreement if arm.self_agreement else np.nan
    figure = Figure(figsize=(7.5, 0.9 + 0.5 * len(labels)), layout="constrained")
    axes = figure.add_subplot()
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1, edgecolors="white", linewidth=2)
    for row, column in np.argwhere(~np.isnan(shares)):
        share = float(shares[row, column])
        colour = "white" if share > 0.65 else "black"
        axes.text(column + 0.5, row + 0.5, percent(share), ha="center", va="center", color=colour)
    ticks, names = np.arange(len(labels)) + 0.5, list(map(short_label, labels))
    crowded = max(map(len, names)) * len(names) > 60
    axes.xaxis.tick_top()
    axes.set_xticks(ticks, names, parse_math=False, rotation=20 * crowded)
    axes.set_yticks(ticks, names, parse_math=False)
    axes.invert_yaxis()
    axes.tick_params(length=0, labelcolor=INK)
    axes.set_frame_on(False)
    axes.axvspan(0, len(labels), color="#f1f3f5", zorder=0, linewidth=0)
    return figure


def reliability_figure(arms: Sequence[ArmFigures]) -> Figure | None:
    figure, axes = _canvas("Probability given to the answer", "Answers that were right")
    axes.plot((0, 1), (0, 1), color=INK, linewidth=1, linestyle=":")
    drawn = {}
    for index, arm in enumerate(arms):
        if found := arm.calibration:
            style = line_style(index)
            points = [one.probability for one in found.bins], [one.accuracy for one in found.bins]
            areas = [15 + 500 * one.questions / found.questions for one in found.bins]
            axes.plot(*points, color=style["color"], linestyle=style["linestyle"])
            axes.scatter(*points, s=areas, color=style["color"], marker=style["marker"], zorder=3)
            drawn[index] = arm.label
    if not drawn:
        return None
    axes.set(xlim=(0, 1.04), ylim=(-0.05, 1.07))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    add_legend(figure, drawn)
    return figure


def inline_svg(figure: Figure, name: str) -> str:
    """For a page with several charts: `name` keeps their ids apart. Text stays text."""
    buffer = io.StringIO()
    unsigned = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    settings = matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": name})
    with settings, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the letters
        figure.savefig(buffer, format="svg", metadata=unsigned)
    svg = buffer.getvalue()

    def with_own_ids(tag: re.Match[str]) -> str:
        return re.sub(r' id="|href="#|url\(#', rf"\g<0>{name}-", tag[0])

    return re.sub(r"<[^>]+>", with_own_ids, svg[svg.index("<svg") :])


def _canvas(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(7.5, 3.5), layout="constrained")
    axes = figure.add_subplot()
    dress(axes, x_label, y_label)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure, axes
