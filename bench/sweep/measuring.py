"""Measuring a sweep's points, one after another."""

import logging
import random
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path

from bench.arms.contract import DEFAULT_MODEL
from bench.arms.parsing import parse_arms
from bench.core.errors import BenchError
from bench.core.questions import Case
from bench.prompt import Tokenizer, load_tokenizer
from bench.report.advice import Commands
from bench.results.rows import Run
from bench.results.store import Results, new_group_id, write_output
from bench.settings.model import Settings
from bench.sweep.cases import build_cases
from bench.sweep.points import Point
from bench.tasks import Task
from bench.tasks.loading import shuffled
from bench.tasks.warm_up import marked_cases
from bench.workflows.preparing import task_and_arms
from bench.workflows.run import Measurement, compare_arms

log = logging.getLogger(__name__)


def sweep_folder(results: Results, sweep_id: str) -> Path:
    return results.path.parent / "sweeps" / results.run_path(sweep_id).stem


def fresh_cases(task: Task) -> Iterator[Case]:
    """Yield the task's cases without end, each with a new mark so that no cache knows it."""
    return marked_cases(shuffled(task.cases, 0), random.randrange(26**3))


def measure_sweep(
    axis: str, points: Mapping[int, Point], settings: Settings, results: Results
) -> list[Measurement]:
    """Measure each point. Made-up cases are saved, so that `--resume` and `explain` work."""
    if settings.task:
        users_task, _ = task_and_arms(settings)
        fresh = fresh_cases(users_task)
        cases = {value: list(islice(fresh, point.case_count)) for value, point in points.items()}
    else:
        tokenizer = _tokenizer(settings, max(point.state_tokens for point in points.values()))
        cases = {
            value: build_cases(point, lambda text: len(tokenizer.encode(text)), settings.seed)
            for value, point in points.items()
        }
    results.check_writable()
    sweep_id = new_group_id()
    measurements: list[Measurement] = []
    for number, (value, point) in enumerate(points.items(), start=1):
        log.info("Point %d of %d: %s %d", number, len(points), axis, value)
        at_point = settings.changed(parallel=point.parallel)
        if settings.task:
            task, arms = replace(users_task, cases=cases[value]), task_and_arms(at_point)[1]
        else:
            name = f"sweep-{axis}-{value}"
            file = sweep_folder(results, sweep_id) / f"{name}.jsonl"
            write_output(file, "".join(f"{case.to_line()}\n" for case in cases[value]).encode())
            at_point = at_point.changed(task=file)
            task, arms = task_and_arms(at_point)
            task = replace(task, name=name, notes=())
        try:
            measurement = compare_arms(
                task if number == 1 else replace(task, notes=()),
                arms,
                results,
                at_point,
                sweep={"id": sweep_id, "axis": axis, "value": value},
                made_in_code=bool(settings.task),
            )
        except BenchError as error:
            if not measurements:
                raise
            show = Commands.of(results).line("sweep", "--show", sweep_id)
            raise BenchError(f"{error}\nThe points before this are kept: {show}") from error
        measurements.append(measurement)
        if measurement.interrupted:
            break
    return measurements


def stored_sweep(results: Results, name: str) -> list[Run]:
    """Load the runs of the sweep whose id is `name`, or of the `last` one."""
    ids = {row.run: row.sweep.get("id") for row in results.summaries() if row.sweep}
    known = list(dict.fromkeys(ids.values()))
    wanted = known[-1] if known and name == "last" else name
    if wanted not in known:
        fix = f"The newest is {known[-1]}." if known else "Give an axis to measure one."
        raise BenchError(f"There is no sweep {name!r} in {results.path}. {fix}")
    return [results.load(run_id) for run_id, sweep_id in ids.items() if sweep_id == wanted]


def _tokenizer(settings: Settings, state_tokens: int) -> Tokenizer:
    """Load the tokenizer of `--model`. An arm's own `model=` may be a hosted model's name."""
    model = settings.model or DEFAULT_MODEL
    if any(arm.model != model for arm in parse_arms(settings.backend, model=model)):
        log.warning("States are counted in the tokens of %s. --model chooses another.", model)
    tokenizer = load_tokenizer(model, settings.revision)
    if tokenizer.max_length and state_tokens >= tokenizer.max_length:
        raise BenchError(
            f"A state of {state_tokens:,} tokens leaves no room for a question: the model takes "
            f"{tokenizer.max_length:,}. Ask for shorter states."
        )
    return tokenizer
