"""The README's chart: the readout's speed against each generator, task by task."""

from matplotlib.figure import Figure

from bench.report.charts import INK, dress, inline_svg, line_style
from bench.report.text import times
from study.findings import ROOT, finding
from study.steps import TASKS
from study.tables import GENERATORS

CHART = ROOT / "docs/speed.svg"


def speed_chart() -> str:
    figure = Figure(figsize=(8, 4.6), layout="constrained")
    axes = figure.add_subplot()
    for index, (label, name) in enumerate(GENERATORS.items()):
        style = line_style(index)
        style["linestyle"] = "none"
        for row, step in enumerate(TASKS):
            speed, height = finding(step).pair("decision", label).speed, row + (index - 1.5) / 5
            assert speed.ratio and speed.interval
            axes.hlines(height, *speed.interval, color=style["color"])
            axes.plot(
                speed.ratio, height, markersize=5, label=None if row else f"vs {name}", **style
            )
            text = f"  {times(speed.ratio)}"
            axes.text(speed.interval[1], height, text, va="center", size=8, color=INK)
    dress(axes, "How many times as fast the readout is (SmolLM2-360M, 2 CPU cores)", "")
    axes.axvline(1, color=INK, linewidth=1)
    axes.set_yticks(range(len(TASKS)), [f"{step.name}\n{step.case}" for step in TASKS], size=8)
    axes.grid(visible=False, axis="y")
    axes.set(xlim=(0, 1.05 * axes.get_xlim()[1]), ylim=(len(TASKS) - 0.5, -0.5))
    figure.legend(loc="outside upper center", ncols=len(GENERATORS), frameon=False)
    return inline_svg(figure, "speed")
