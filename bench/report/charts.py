"""Every chart. Colour is never the only cue: each arm has its own dashes and marker."""

import io
import re
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from math import nan
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter

from bench.analysis.compare.verdict import ArmMetrics, Verdict
from bench.analysis.gate.history import Series, all_series
from bench.analysis.speed import latencies_ms
from bench.analysis.sweep.points import Sweep
from bench.core.errors import BenchError
from bench.report.history import changes_text, series_conditions, series_title
from bench.report.suspects import changes_along
from bench.report.sweep import AXIS_NAMES
from bench.report.text import percent, printable
from bench.results.rows import CaseRow, LatencyRow

INK, FAINT = "#1f2933", "#dde2e7"

# Okabe and Ito's palette, less the yellow that fades on white.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_DASHES = ("-", "--", "-.", ":")
_MARKERS = "osD^vPX*h"


def style_axes(axes: Axes, x_label: str, y_label: str) -> None:
    axes.set_xlabel(x_label, color=INK)
    axes.set_ylabel(y_label, color=INK)
    axes.grid(color=FAINT, linewidth=0.6)
    axes.set_axisbelow(True)
    axes.set_frame_on(False)
    axes.tick_params(which="both", length=0, labelcolor=INK)


def line_style(index: int) -> dict[str, Any]:
    return {
        "color": _COLOURS[index % len(_COLOURS)],
        "linestyle": _DASHES[index % len(_DASHES)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "linewidth": 1.8,
    }


def add_legend(figure: Figure, labels: dict[int, str]) -> None:
    """Add a legend. `labels` are keyed by the index that was given to `line_style`."""
    handles = [Line2D([], [], **line_style(index)) for index in labels]
    names = list(map(short_label, labels.values()))
    columns = max(1, 70 // (8 + max(map(len, names))))
    legend = figure.legend(
        handles, names, loc="outside upper center", ncols=columns, frameon=False, handlelength=3
    )
    for text in legend.get_texts():
        text.set(parse_math=False, color=INK)


def short_label(label: str, most_chars: int = 32) -> str:
    shown = printable(label)
    half = most_chars // 2
    return shown if len(shown) <= most_chars else f"{shown[:half]}…{shown[1 - half :]}"


_MAX_STEPS = 400


def latency_figure(cases_by_label: Mapping[str, Sequence[CaseRow]]) -> Figure | None:
    """Draw each arm's latency distribution. An arm that fails cases never reaches 100%."""
    figure, axes = _canvas("Latency per case, ms", "Cases answered within it")
    drawn = {}
    for index, (label, cases) in enumerate(cases_by_label.items()):
        ms = np.sort(np.maximum(latencies_ms(case for case in cases if case.error is None), 1e-3))
        if len(ms):
            position = np.unique(np.linspace(0, len(ms) - 1, _MAX_STEPS).round().astype(int))
            steps = np.r_[ms[0], ms[position]], np.r_[0, position + 1] / len(cases)
            axes.step(*steps, where="post", markevery=[-1], **line_style(index))
            drawn[index] = label
    if not drawn:
        return None
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    axes.set_xlim(low / 1.3, high * 1.3)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 3, 5, 7) if high / low < 30 else (1,)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda ms, _: f"{ms:,g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_ylim(0, 1.04)
    add_legend(figure, drawn)
    return figure


def tradeoff_figure(arms: Sequence[ArmMetrics]) -> Figure | None:
    figure, axes = _canvas("Questions per second", "Accuracy, with its 95% interval")
    drawn, floors, fastest = {}, [], 0.0
    for index, arm in enumerate(arms):
        if (gold := arm.gold_on_all) and (speed := arm.timing.questions_per_s):
            axes.vlines(speed, *gold.accuracy_interval, color=line_style(index)["color"])
            axes.plot(speed, gold.accuracy, **line_style(index), markersize=9)
            drawn[index], fastest = arm.label, max(fastest, speed)
            floors.append(gold.floor)
    if not drawn:
        return None
    axes.axhline(floors[0], color=INK, linewidth=1, linestyle=":")
    place = axes.get_yaxis_transform()
    axes.text(0.01, floors[0], "commonest answer", transform=place, va="bottom", color=INK)
    axes.set(xlim=(0, 1.12 * fastest), ylim=(0, 1.04))
    add_legend(figure, drawn)
    return figure


def agreement_figure(verdict: Verdict) -> Figure | None:
    if len(verdict.pairs) < 2:
        return None
    labels = [arm.label for arm in verdict.arms]
    shares = np.full((len(labels), len(labels)), np.nan)
    for pair in verdict.pairs:
        one, other = labels.index(pair.label), labels.index(pair.against_label)
        shares[one, other] = shares[other, one] = pair.overall.agreement
    for index, arm in enumerate(verdict.arms):
        shares[index, index] = arm.self_agreement.agreement if arm.self_agreement else np.nan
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


def reliability_figure(arms: Sequence[ArmMetrics]) -> Figure | None:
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


def budget_figure(verdict: Verdict) -> Figure | None:
    figure, axes = _canvas("Budget: requests changed, at most", "Requests answered alone")
    labels, drawn = [arm.label for arm in verdict.arms], dict[int, str]()
    for pair in verdict.main_pairs:
        if (found := pair.fallback) and any(share for _, share in found.curve):
            is_first = found.first not in drawn.values()
            index = labels.index(found.first if is_first else found.baseline)
            axes.plot(*zip(*found.curve, strict=True), **line_style(index), markersize=4)
            axes.axvline(found.budget, color=INK, linewidth=1, linestyle=":")
            drawn[index] = found.first if is_first else f"{found.first} before {found.baseline}"
    if not drawn:
        return None
    axes.set(xlim=(0, None), ylim=(-0.03, 1.04))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
    add_legend(figure, drawn)
    return figure


def inline_svg(figure: Figure, name: str) -> str:
    """Render a chart as SVG whose text stays text. `name` keeps its ids apart from others'."""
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
    style_axes(axes, x_label, y_label)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure, axes


_MAX_SERIES = 8
_MAX_RUNS = 30
_MAX_NOTES = 4
_MAX_TICKS = 6


def history_figure(rows: Sequence[LatencyRow], runs: Collection[str] = ()) -> Figure | None:
    """Draw p50 over time for the series that hold one of `runs`, or for all series.

    Return None if no series has two runs.
    """
    histories = [
        Series(series.rows[-_MAX_RUNS:])
        for series in all_series(rows)
        if len(series.rows) > 1 and (not runs or any(row.run in runs for row in series.rows))
    ][-_MAX_SERIES:]
    if not histories:
        return None
    figure = Figure(figsize=(7.5, 2.5 * len(histories)), layout="constrained")
    for index, series in enumerate(histories):
        _draw(figure.add_subplot(len(histories), 1, index + 1), series, index)
    return figure


def _draw(axes: Axes, series: Series, index: int) -> None:
    p50_ms = [row.p50_ms or nan for row in series.rows]
    axes.plot(p50_ms, **line_style(index), markersize=4)
    axes.set_ylim(0, 1.25 * max(row.p50_ms or 1 for row in series.rows))
    ticks = range(0, len(p50_ms), -(-len(p50_ms) // _MAX_TICKS))
    axes.set_xticks(
        ticks, [short_label(series.rows[index].time[:10]) for index in ticks], parse_math=False
    )
    style_axes(axes, "", "p50, ms")
    title = short_label(series_title(series.newest), 72)
    conditions = short_label(series_conditions(series.newest), 96)
    axes.set_title(title, loc="left", pad=16, color=INK, size=11, parse_math=False)
    axes.text(0, 1.03, conditions, transform=axes.transAxes, color=INK, size=8, parse_math=False)
    changed = [(index, changes) for index, changes in enumerate(changes_along(series)) if changes]
    # Where every run has a new commit, the changes worth naming are those at the largest steps.
    changed.sort(key=lambda change: -_step_ms(series, change[0]))
    notes = []
    for letter, (position, changes) in zip("abcd", sorted(changed[:_MAX_NOTES]), strict=False):
        axes.axvline(position, ymax=0.88, color=INK, linewidth=0.8, linestyle=":")
        axes.text(
            position, 0.9, letter, transform=axes.get_xaxis_transform(), ha="center", color=INK
        )
        notes.append(short_label(f"{letter}: {changes_text(changes)}", 96))
    if len(changed) > _MAX_NOTES:
        notes.append(f"And {len(changed) - _MAX_NOTES} more changes.")
    axes.set_xlabel("\n".join(notes), loc="left", ma="left", size=8, parse_math=False)


def _step_ms(series: Series, index: int) -> float:
    return abs((series.rows[index].p50_ms or 0) - (series.rows[index - 1].p50_ms or 0))


_FORMATS = ("png", "svg", "pdf")
_PANELS: dict[str, Callable[[LatencyRow], float | None]] = {
    "p50, ms": lambda arm: arm.p50_ms,
    "Questions per second": lambda arm: arm.questions_per_s,
    "Accuracy": lambda arm: arm.accuracy,
    "First token, ms": lambda arm: arm.first_token_ms,
}


def plot_format(path: Path | None) -> str:
    image_format = path.suffix.lower().removeprefix(".") if path else _FORMATS[0]
    if image_format not in _FORMATS:
        raise BenchError(f"--plot {path} must end in .png, .svg or .pdf.")
    return image_format


def image_of(figure: Figure, image_format: str) -> bytes:
    image = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(image, format=image_format, dpi=130)
    return image.getvalue()


def sweep_figure(sweep: Sweep) -> Figure:
    arms = [arm for point in sweep.points for arm in point.arms]
    labels = list(dict.fromkeys(arm.label for arm in arms))
    panels = dict(_PANELS)
    if all(arm.first_token_ms is None for arm in arms):
        del panels["First token, ms"]
    figure = Figure(figsize=(3.4 * len(panels), 3.5), layout="constrained")
    values = [point.value for point in sweep.points]
    for place, (name, read) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(1, len(panels), place)
        for index, label in enumerate(labels):
            axes.plot(values, _line(sweep, label, read), clip_on=False, **line_style(index))
        axes.set_xscale("log", base=2)
        axes.set_xticks(values, [f"{value:,}" for value in values])
        axes.minorticks_off()
        axes.set_ylim(bottom=0)
        style_axes(axes, AXIS_NAMES.get(sweep.axis, "point").capitalize(), name)
        if name == "Accuracy":
            floors = _line(sweep, labels[0], lambda arm: arm.floor)
            axes.plot(values, floors, color=INK, linewidth=1, linestyle=":")
            axes.set(ylim=(0, 1.04), ylabel=f"{name} (dotted: floor)")
            axes.yaxis.set_major_formatter(PercentFormatter(1))
    add_legend(figure, dict(enumerate(labels)))
    return figure


def _line(sweep: Sweep, label: str, read: Callable[[LatencyRow], float | None]) -> list[float]:
    by_point = ({arm.label: read(arm) for arm in point.arms} for point in sweep.points)
    return [nan if (value := found.get(label)) is None else value for found in by_point]
