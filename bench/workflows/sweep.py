"""From a sweep's runs to what `bench sweep` shows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.figure import Figure

from bench.analysis.sweep.capacity import summarise_rates
from bench.analysis.sweep.points import summarise_sweep
from bench.report.advice import Commands
from bench.report.capacity import capacity_document, capacity_figure, capacity_json
from bench.report.charts import sweep_figure
from bench.report.document import Section
from bench.report.sweep import sweep_document, sweep_json
from bench.results.rows import Run
from bench.results.store import Results


@dataclass(frozen=True)
class SweepReport:
    figures: dict[str, Any]
    document: list[Section]
    chart: Figure


def sweep_report(runs: Sequence[Run], results: Results) -> SweepReport:
    if (runs[0].header.sweep or {})["axis"] == "rate":
        rates = summarise_rates(runs)
        return SweepReport(capacity_json(rates), capacity_document(rates), capacity_figure(rates))
    sweep, commands = summarise_sweep(runs), Commands.of(results)
    return SweepReport(
        sweep_json(sweep, commands), sweep_document(sweep, commands), sweep_figure(sweep)
    )
