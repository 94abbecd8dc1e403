"""Who answers which cases when: the arms take turns on blocks of cases."""

import gc
import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, islice, pairwise

from bench.core.copies import evidence_units
from bench.core.questions import Case
from bench.results.rows import ProbeRow
from bench.runner.loaded_arm import LoadedArm
from bench.runner.probe import MachineProbe
from bench.runner.run_file import RunFile
from bench.settings.model import LoadSettings, Settings
from bench.tasks.task import case_hash, copy_hash

_CASES_PER_CLIENT = 4
_MIN_BLOCKS = 6
"""An interval on a speed ratio needs so many blocks in the first pass alone."""


def split_blocks(cases: Sequence[Case], parallel: int, load: LoadSettings) -> list[Sequence[Case]]:
    """Split cases into equal blocks that keep every client busy, and are short against drift."""
    if load.rate:
        return [cases]
    size = 1 if parallel == 1 else _CASES_PER_CLIENT * parallel
    for_an_interval = min(_MIN_BLOCKS, len(cases) // parallel)
    count = max(1, round(len(cases) / size), for_an_interval)
    edges = (len(cases) * number // count for number in range(count + 1))
    return [cases[start:end] for start, end in pairwise(edges)]


def turn_order(arms: int, block: int) -> list[int]:
    """Order the arms by a Williams design: each takes each place and follows each other equally.

    Every second block mirrors the one before, so that steady drift cancels between the two.
    """
    zigzag = ((place + 1) // 2 if place % 2 else -(place // 2) for place in range(arms))
    order = [(step + block // 2) % arms for step in zigzag]
    return order[::-1] if block % 2 else order


def arrivals_s(rate: float, seed: int, repeat: int) -> Iterator[float]:
    """Yield Poisson arrival times from 0. Every arm meets the same ones."""
    draws = random.Random(f"{seed}/{repeat}")
    return accumulate(iter(lambda: draws.expovariate(rate), None), initial=0.0)


_Names = dict[str, str]
_Job = tuple[Case, _Names, float | None]
"""A case, the hashes that name it in its row, and its scheduled time if it has one."""


def _names(case: Case, unit: str) -> _Names:
    return {"case_hash": case_hash(case), "copy_hash": copy_hash(case), "unit": unit}


@dataclass(frozen=True, kw_only=True)
class Turns:
    arms: Sequence[tuple[LoadedArm, RunFile]]
    settings: Settings
    origin: float
    """The `time.perf_counter` at which `started_s` is 0."""
    first_block: int
    on_case: Callable[[str, str | None], None]
    """Told the arm's label and the case's error."""

    def measure(self, cases: Sequence[Case]) -> None:
        # A full collection walks every object that the engines imported, in some arm's time.
        gc.freeze()
        try:
            probe = MachineProbe()
            self._measure(cases, probe)
            self._record(probe.time_ms(force=True))
        finally:
            gc.unfreeze()

    def _record(self, probe_ms: float | None) -> None:
        if probe_ms is not None:
            for _, run_file in self.arms:
                run_file.add(ProbeRow(ms=round(probe_ms, 3)))

    def _measure(self, cases: Sequence[Case], probe: MachineProbe) -> None:
        units = dict(zip((case.id for case in cases), evidence_units(cases), strict=True))
        parallel = max(loaded.arm.parallel for loaded, _ in self.arms)
        blocks = split_blocks(cases, parallel, self.settings)
        deadline = math.inf if self.settings.rate else self._deadline()
        last_repeat: dict[int, int] = {}
        for number in range(self.settings.repeat * len(blocks)):
            repeat, block = number // len(blocks), blocks[number % len(blocks)]
            hashed = [(case, _names(case, units[case.id])) for case in block]
            self._record(probe.time_ms())
            for index in turn_order(len(self.arms), number):
                if time.perf_counter() >= deadline:
                    return
                loaded, run_file = self.arms[index]
                todo = [
                    (part, names)
                    for case, names in hashed
                    if (repeat, case.id) not in run_file.finished
                    and (part := loaded.arm.part_of(case))
                ]
                if not todo:
                    continue
                loaded.begin_turn(afresh=last_repeat.get(index, repeat) != repeat)
                last_repeat[index] = repeat
                # Under --rate an arm is one block, so a shared deadline would starve the last arm.
                ends = self._deadline() if self.settings.rate else deadline
                send = partial(
                    self._send, loaded, run_file, self.first_block + number, repeat, ends
                )
                loaded.clients.run(send, self._jobs(todo, repeat))

    def _deadline(self) -> float:
        return time.perf_counter() + (self.settings.deadline or math.inf)

    def _jobs(self, todo: list[tuple[Case, _Names]], repeat: int) -> list[_Job]:
        if not self.settings.rate:
            return [(case, names, None) for case, names in todo]
        offsets_s = list(
            islice(arrivals_s(self.settings.rate, self.settings.seed, repeat), len(todo))
        )
        # Time for the clients to start and the jobs to be listed, which is no fault of the arm's.
        start = time.perf_counter() + 0.05 + 1e-6 * len(todo)
        return [(*pair, start + offset_s) for pair, offset_s in zip(todo, offsets_s, strict=True)]

    def _send(
        self,
        loaded: LoadedArm,
        run_file: RunFile,
        block: int,
        repeat: int,
        deadline: float,
        job: _Job,
    ) -> None:
        case, names, due = job
        note = partial(run_file.sent, case, repeat)
        if outcome := loaded.clients.ask(case, due=due or 0, deadline=deadline, on_send=note):
            place = {"block": block, "repeat": repeat, **names}
            error = run_file.ended(case, outcome, due=due, origin=self.origin, **place)
            self.on_case(loaded.arm.label, error)
