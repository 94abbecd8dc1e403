"""One comparison from end to end: task, runner, results file, summaries."""

import logging
import sys
from collections import defaultdict
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass, replace
from itertools import combinations, product
from pathlib import Path
from typing import Any

from bench.analysis.gate.history import earlier_baselines
from bench.analysis.summary import agreement_row, disagreements, latency_row
from bench.arms.contract import Arm
from bench.core.errors import BenchError, SharedFileError
from bench.report.advice import Commands, advised
from bench.results.rows import AgreementRow, LatencyRow, Run, RunRow
from bench.results.store import Results
from bench.runner.group import Group
from bench.runner.plan import Plan
from bench.runner.retries import pending_retries
from bench.settings.model import Settings
from bench.tasks import Task
from bench.workflows.preparing import answerable, with_declined

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Measurement:
    runs: list[Run]
    stored: list[Run]
    """The earlier runs that a lone arm was compared with."""
    summaries: list[LatencyRow]
    agreements: list[AgreementRow]
    interrupted: bool = False
    """Whether Ctrl-C stopped it. What was finished is in the file, and the caller should stop."""

    @property
    def failed(self) -> int:
        return sum(summary.failed for summary in self.summaries)


def plan_run(task: Task, arms: Sequence[Arm], **fields: Any) -> Plan:
    """Settle which questions each arm is asked, and check the plan. `fields` are the plan's."""
    task = answerable(task, arms)
    for note in task.notes:
        log.info("%s", note)
    plan = Plan(task=task, arms=[with_declined(task, arm) for arm in arms], **fields)
    plan.check()
    return plan


def compare_arms(
    task: Task,
    arms: Sequence[Arm],
    results: Results,
    settings: Settings | None = None,
    *,
    sweep: dict[str, Any] | None = None,
    transcript: Path | None = None,
    progress: bool = True,
    evidence: bool = True,
    resume: Sequence[RunRow] = (),
    made_in_code: bool = False,
) -> Measurement:
    """Measure the arms in turns and append their rows. `resume` is a stored group's headers."""
    if transcript:
        arms = [arm.map(lambda member: replace(member, transcript=True)) for arm in arms]
    plan = plan_run(task, arms, given=settings, made_in_code=made_in_code, sweep=sweep)
    earlier = results.summaries()  # first, so that a file of a newer format costs no run
    # Standard output is for data, and a user's function may print.
    with redirect_stdout(sys.stderr), Group(plan, results, resume) as group:
        if {row.run for row in earlier if row.complete} >= {row.run for row in group.headers}:
            runs, stored = _load(group, results, earlier)
            # A file may have lost cases since, or the run was stopped after its timing.
            if all(run.complete and not pending_retries(run, runs) for run in runs):
                log.info("%s is already complete.", group.id)
                return _summarise(runs, stored)
        group.open(transcript)
        log.info("Measuring as %s", group.id)
        return _measure(group, results, earlier, progress, evidence)


def _measure(
    group: Group, results: Results, earlier: list[LatencyRow], progress: bool, evidence: bool
) -> Measurement:
    loaded, interrupted, fatal = None, False, None
    try:
        group.measure(bar=progress)
        loaded = _load(group, results, earlier)
        runs = loaded[0]
        if all(run.complete for run in runs) and any(pending_retries(run, runs) for run in runs):
            loaded = None  # so that what was asked before a Ctrl-C is in the summaries
            group.retry_failures(runs)
            loaded = _load(group, results, earlier)
        if evidence and group.can_diagnose and (disputed := _disputed(*loaded)):
            log.info(
                "Gathering evidence on %d disputed questions", sum(map(len, disputed.values()))
            )
            group.diagnose(disputed, loaded[0])
    except KeyboardInterrupt:
        interrupted = True
    except BenchError as error:
        fatal = error
    try:
        measurement = _summarise(*(loaded or _load(group, results, earlier)))
        results.append([*measurement.summaries, *measurement.agreements])
    except BenchError as error:
        fatal = fatal or error
    if isinstance(fatal, SharedFileError):
        raise fatal
    if fatal:
        resume = Commands.of(results).resume(group.headers[0].run)
        raise BenchError(advised(str(fatal), "To finish the run:", resume)) from fatal
    return replace(measurement, interrupted=interrupted)


def _load(group: Group, results: Results, earlier: list[LatencyRow]) -> tuple[list[Run], list[Run]]:
    runs = [results.load(header.run) for header in group.headers]
    if len(runs) > 1 or not runs[0].complete:
        return runs, []
    stored = []
    for row in earlier_baselines(runs[0].header, earlier):
        with suppress(BenchError):  # a summary may outlive its cases
            stored.append(results.load(row.run))
    return runs, stored


def _pairs(runs: list[Run], stored: list[Run]) -> list[tuple[Run, Run]]:
    return [*combinations(runs, 2), *product(runs, stored)]


def _disputed(runs: list[Run], stored: list[Run]) -> dict[str, set[str]]:
    questions = defaultdict(set)
    for pair in _pairs(runs, stored):
        for case_id, question in disagreements(*pair):
            questions[case_id].add(question)
    return questions


def _summarise(runs: list[Run], stored: list[Run]) -> Measurement:
    agreements = [agreement_row(*pair) for pair in _pairs(runs, stored)]
    return Measurement(runs, stored, [latency_row(run) for run in runs], agreements)
