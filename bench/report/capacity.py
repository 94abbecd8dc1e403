"""The load that each arm holds: as sentences and a table, as JSON, and as a chart."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from bench.analysis.speed import Percentile
from bench.analysis.sweep.capacity import Capacity, RateSweep
from bench.report.caveats import caveat_lines
from bench.report.charts import INK, add_legend, line_style, style_axes
from bench.report.document import Grid, Section, Warnings, section
from bench.report.text import number


def capacity_document(sweep: RateSweep) -> list[Section]:
    names: list[Percentile] = list(dict.fromkeys(("p50", *sweep.objective)))
    rows = [
        [
            "" if place else label,
            number(probe.rate),
            f"{probe.requests:,}",
            *(number(probe.percentiles_ms[name]) for name in names),
            probe.outcome,
        ]
        for label, found in sweep.capacity.items()
        for place, probe in enumerate(found.probes)
    ]
    headers = ["arm", "cases/s", "cases", *(f"{name} ms" for name in names), "outcome"]
    objective = " and ".join(f"{name} within {ms:,g} ms" for name, ms in sweep.objective.items())
    return section(
        "",
        *(_sentence(label, found, objective) for label, found in sweep.capacity.items()),
        Grid(headers, rows),
        Warnings(list(_warnings(sweep))),
    )


def _sentence(label: str, found: Capacity, objective: str) -> str:
    if not found.rate and (found.high or found.probes[0].strain > 1):
        lowest = number(found.probes[0].rate)
        return f"{label} does not hold {objective}, even at {lowest} cases a second."
    if found.client_limited or found.high is None:
        if not found.low:
            return f"{label} was not shown to hold or to miss {objective}."
        return f"{label} holds {objective} to at least {number(found.low)} cases a second."
    held = f"clearly held {number(found.low)}, and " if found.low else ""
    return (
        f"{label} holds {objective} up to about {number(found.rate)} cases a second. "
        f"It {held}clearly missed {number(found.high)}."
    )


def _warnings(sweep: RateSweep) -> Iterator[str]:
    for label, found in sweep.capacity.items():
        if found.client_limited:
            yield (
                f"{label}: bench's own client was the limit, and sent requests late. The arm may "
                "hold more. Raise --parallel if you set it, or use a machine with more cores."
            )
        elif found.rate and found.high is None:
            yield f"{label} was not seen to miss: the search ended at max_rps=, or was cut short."
    yield from caveat_lines(sweep.caveats)


def capacity_json(sweep: RateSweep) -> dict[str, Any]:
    return {
        "sweep": sweep.id,
        "axis": "rate",
        "slo": dict(sweep.objective),
        "capacity": {label: asdict(found) for label, found in sweep.capacity.items()},
        "warnings": list(_warnings(sweep)),
    }


def capacity_figure(sweep: RateSweep) -> Figure:
    figure = Figure(figsize=(6.5 * len(sweep.objective), 4), layout="constrained")
    for place, name in enumerate(sweep.objective, start=1):
        axes = figure.add_subplot(1, len(sweep.objective), place)
        draw_latency_by_rate(axes, sweep, name, map(line_style, range(len(sweep.capacity))))
    add_legend(figure, dict(enumerate(sweep.capacity)))
    return figure


def draw_latency_by_rate(
    axes: Axes, sweep: RateSweep, percentile: Percentile, styles: Iterable[dict[str, Any]]
) -> None:
    axes.set(xscale="log", yscale="log")
    for found, style in zip(sweep.capacity.values(), styles, strict=True):
        rates = [probe.rate for probe in found.probes]
        axes.plot(rates, [probe.percentiles_ms[percentile] for probe in found.probes], **style)
        if found.low and found.high:
            axes.axvspan(found.low, found.high, color=style["color"], alpha=0.12, linewidth=0)
    axes.axhline(sweep.objective[percentile], color=INK, linewidth=1, linestyle=":")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
        axis.set_minor_formatter(NullFormatter())
    style_axes(
        axes, "Cases a second (shaded: the limit)", f"{percentile}, ms (dotted: the objective)"
    )
