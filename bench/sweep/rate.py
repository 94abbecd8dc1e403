"""`bench sweep rate`: probe one arm after another. Each attempt is stored as an ordinary run."""

import logging
import math
import random
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from itertools import islice
from statistics import median

from bench.analysis.summary import latency_row
from bench.analysis.sweep.capacity import Objective, RateRun
from bench.arms.plugin import replays
from bench.core.errors import BenchError
from bench.core.questions import Case
from bench.results.rows import Run
from bench.results.store import Results, new_group_id
from bench.runner.group import Group
from bench.runner.loaded_arm import LoadedArm
from bench.runner.plan import Plan
from bench.settings.model import Settings
from bench.sweep.measuring import fresh_cases
from bench.sweep.search import MAX_RATE, Search, typical_seed
from bench.workflows.preparing import task_and_arms
from bench.workflows.run import plan_run

log = logging.getLogger(__name__)

_IDLE_REQUESTS = 5


def measure_capacity(
    objective: Objective, settings: Settings, results: Results
) -> tuple[list[Run], bool]:
    """Search for each arm's highest rate. Return the runs, and whether Ctrl-C stopped it."""
    open_loop = settings.changed(rate=0.001)
    task, arms = task_and_arms(open_loop)
    if logged := [arm.label for arm in arms if replays(arm)]:
        raise BenchError(f"{logged[0]} replays a log, which can't be put under load.")
    tag = {"id": new_group_id(), "axis": "rate", "slo": dict(objective)}
    plan = plan_run(task, arms, given=open_loop, made_in_code=True, sweep=tag)
    results.check_writable()
    runs: list[Run] = []
    with redirect_stdout(sys.stderr), Group(plan, results) as holder:
        try:
            for loaded in holder.load_arms(open_loop.clients):
                for run in _search(loaded, plan, objective, results):
                    runs.append(run)
        except KeyboardInterrupt:
            if not runs:
                raise
            return runs, True
    return runs, False


def _search(loaded: LoadedArm, plan: Plan, objective: Objective, results: Results) -> Iterator[Run]:
    arm = loaded.arm
    fresh = filter(None, map(arm.part_of, fresh_cases(plan.task)))
    # Near max_rps= itself, bursts of arrivals would wait for the throttle.
    max_rate = min((arm.common.max_rps or math.inf) / 2, MAX_RATE)
    search = Search(objective, _idle_s(loaded, fresh), max_rate)
    loaded.clients.run(lambda _: None, range(arm.parallel))  # no request waits for a new thread
    attempts: list[RateRun] = []
    seeds = random.Random(plan.settings.seed)
    while step := search.next_attempt(attempts):
        rate, requests = step
        log.info("%s: %s cases at %g a second", arm.label, f"{requests:,}", rate)
        seed = typical_seed(seeds.randrange(10**9), requests)
        probe = replace(
            plan,
            task=replace(plan.task, cases=list(islice(fresh, requests))),
            arms=[arm],
            given=plan.settings.changed(rate=rate, seed=seed),
            sweep={**(plan.sweep or {}), "value": rate},
        )
        with Group(probe, results) as group:
            group.open(loaded=[loaded])
            group.measure(bar=True)
        run = results.load(group.headers[0].run)
        results.append([latency_row(run)])
        attempts.append(RateRun.of(run))
        yield run


def _idle_s(loaded: LoadedArm, fresh: Iterator[Case]) -> float:
    calls = list(filter(None, map(loaded.clients.ask, islice(fresh, _IDLE_REQUESTS))))
    if all(call.error for call in calls):
        raise BenchError(f"{loaded.arm.label} fails with no load at all: {calls[0].error}")
    return max(median(call.ended - call.started for call in calls), 1e-6)
