"""`bench sweep`."""

import logging
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from bench.cli import options
from bench.cli.messages import output_result
from bench.cli.run import INTERRUPTED, stop_on_sigterm
from bench.core.errors import BenchError
from bench.settings.model import DEFAULT_RESULTS, Settings

_PANEL = "Points"
_SHAPES = ["state_tokens", "questions_per_state", "options_per_question"]
_MADE_UP = {*options.ARMS, "parallel", "repeat", "seed"}


def _count(help: str) -> object:
    return Option(metavar="N", help=help, rich_help_panel=_PANEL)


@options.with_settings(*options.ARMS, *options.TASK, "parallel", "repeat")
def sweep(
    context: typer.Context,
    settings: Settings,
    axis: Annotated[
        Literal["rate", "parallel", "state-tokens", "questions", "options"] | None,
        Argument(metavar="AXIS", help="rate, parallel, state-tokens, questions or options."),
    ] = None,
    values: Annotated[
        str | None, Option(metavar="N,N...", help="The values of the axis.", rich_help_panel=_PANEL)
    ] = None,
    state_tokens: Annotated[int, _count("Tokens in a state, on other axes.")] = 256,
    questions_per_state: Annotated[int, _count("Questions in a case, on other axes.")] = 1,
    options_per_question: Annotated[int, _count("Options of a question, on other axes.")] = 4,
    cases: Annotated[int | None, _count("Cases at each point. Default: 12 or more.")] = None,
    slo: Annotated[
        list[str] | None,
        Option(metavar="p95=300ms", help="The latency limit for the rate axis. Repeatable."),
    ] = None,
    plot: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="The .png, .svg or .pdf to write. Default: in results/sweeps/."
        ),
    ] = None,
    show: Annotated[
        str | None, Option(metavar="ID|last", help="Show a stored sweep, and measure nothing.")
    ] = None,
    results: options.ResultsFile = DEFAULT_RESULTS,
    as_json: options.Json = False,
) -> None:
    """Find the arrival rate that each arm can hold, or where each wins as the work grows.

    The axes rate and parallel use your --task. The other axes make up their cases.
    """
    from bench.analysis.sweep.capacity import summarise_rates
    from bench.analysis.sweep.points import summarise_sweep
    from bench.report.advice import Commands
    from bench.report.capacity import capacity_document, capacity_figure, capacity_json
    from bench.report.charts import image_of, plot_format, sweep_figure
    from bench.report.sweep import sweep_document, sweep_json
    from bench.results.store import Results
    from bench.settings.budgets import parse_latencies_ms
    from bench.sweep.measuring import measure_sweep, stored_sweep, sweep_folder
    from bench.sweep.points import Point, parse_values, points_along
    from bench.sweep.rate import measure_capacity

    store, image_format, status = Results(results), plot_format(plot), 0
    if bool(axis) == bool(show):
        raise BenchError(
            "Give either an axis (rate, parallel, state-tokens, questions or options) or --show."
        )
    _check_flags(context, axis)
    with stop_on_sigterm():
        if axis == "rate":
            objective = parse_latencies_ms(slo or (), "--slo")
            runs, is_interrupted = measure_capacity(objective, settings, store)
        elif axis:
            base = Point(
                parallel=settings.clients,
                state_tokens=state_tokens,
                questions=questions_per_state,
                options=options_per_question,
                cases=cases,
            )
            if axis != "parallel" or options.source_of(context, "task") == "DEFAULT":
                settings = Settings.of(
                    **{name: getattr(settings, name) for name in _MADE_UP}, task=""
                )
            points = points_along(axis, parse_values(axis, values), base)
            measurements = measure_sweep(axis, points, settings, store)
            runs = [run for measurement in measurements for run in measurement.runs]
            is_interrupted = any(measurement.interrupted for measurement in measurements)
            rows = [row for measurement in measurements for row in measurement.summaries]
            status = int(any(row.failed or row.cold_verified is False for row in rows))
        else:
            runs, is_interrupted = stored_sweep(store, str(show)), False
    tag = runs[0].header.sweep or {}
    if tag["axis"] == "rate":
        rates = summarise_rates(runs)
        output_result(as_json, capacity_json, capacity_document, rates)
        chart = capacity_figure(rates)
    else:
        found = summarise_sweep(runs)
        output_result(as_json, sweep_json, sweep_document, found, Commands.of(store))
        chart = sweep_figure(found)
    plot = plot or sweep_folder(store, tag["id"]) / "plot.png"
    store.write_output(plot, image_of(chart, image_format))
    logging.getLogger(__name__).info("Sweep %s is plotted in %s", tag["id"], plot)
    raise typer.Exit(INTERRUPTED if is_interrupted else status)


def _check_flags(context: typer.Context, axis: str | None) -> None:
    """Refuse a flag that would do nothing on this axis."""
    on_task = axis == "rate" or (
        axis == "parallel" and options.source_of(context, "task") != "DEFAULT"
    )
    unused = _SHAPES if on_task else [name for name in options.TASK if name != "seed"]
    unused = [*unused, *(("values", "cases", "repeat") if axis == "rate" else ["slo"])]
    for parameter in context.command.params:
        if parameter.name in unused and options.source_of(context, parameter.name) == "COMMANDLINE":
            cases = "your task" if on_task else "made-up cases"
            raise BenchError(f"This sweep is on {cases}, and takes no {parameter.opts[0]}.")
    if axis == "rate" and not context.params["slo"]:
        raise BenchError("The rate axis needs an objective, such as --slo p95=300ms.")
