"""Running a step, or the rest of one that was stopped."""

import shutil
import subprocess
import sys
from pathlib import Path

from bench.errors import BenchError
from bench.results.store import Results
from study.steps import Step

_CASES_FAILED = 1  # a finding, which the tables show


def results_in(folder: Path) -> Results:
    return Results(folder / "results.jsonl")


def run_bench(*arguments: str | Path) -> int:
    """A process for each command, so that no step inherits another's memory or caches."""
    return subprocess.run([Path(sys.executable).with_name("bench"), *arguments]).returncode


def measure(step: Step, folder: Path) -> None:
    finished, results = folder / "finished", results_in(folder)
    if finished.exists():
        return
    if _can_go_on(step, results):
        arguments = ["run", "--resume", "last"]
    else:
        shutil.rmtree(folder, ignore_errors=True)
        arguments = step.arguments
    status = run_bench(*arguments, "--results", results.path)
    if status not in (0, _CASES_FAILED) or not _is_complete(results):
        raise BenchError(
            f"The step {step.name} did not finish. `make study` goes on from here. "
            f"To start the step again, delete {folder}."
        )
    finished.touch()


def _can_go_on(step: Step, results: Results) -> bool:
    """`--resume` finishes cases. It adds neither a sweep's later points nor missing evidence."""
    started = any(results.runs_folder.glob("*.jsonl"))
    return started and not step.is_sweep and not _is_complete(results)


def _is_complete(results: Results) -> bool:
    return {row.complete for row in results.summaries()} == {True}
