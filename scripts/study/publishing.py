"""A finished step as it is committed: its rows and its report, with no state and no local path."""

import json
from pathlib import Path

from bench.errors import BenchError
from bench.results.jsonl import encode, read_rows
from study.measuring import results_in, run_bench
from study.steps import Step


def publish(step: Step, measured: Path, published: Path) -> None:
    source, target = results_in(measured), results_in(published)
    target.runs_folder.mkdir(parents=True)
    here = json.dumps(f"{Path.cwd()}/", ensure_ascii=False).removesuffix('"').encode()
    for file in (source.path, *source.runs_folder.glob("*.jsonl")):
        rows = b"".join(map(encode, read_rows(file, sent=False)))
        (published / file.relative_to(measured)).write_bytes(rows.replace(here, b'"'))
    if step.is_sweep:
        command = ["sweep", "--show", "last", "--plot", f"{published}/plot.png"]
    else:
        command = ["report", "--output", f"{published}/report.html"]
    if run_bench(*command, "--results", target.path):
        raise BenchError(f"The report of the step {step.name} failed.")
