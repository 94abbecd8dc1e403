"""Steady state: the arms take turns on blocks of cases."""

import gc
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

from bench.questions import Case
from bench.runner.contender import Contender
from bench.runner.record import RunRecord
from bench.runner.schedule import arrivals_s, split_blocks, turn_order
from bench.settings import Settings
from bench.tasks import case_hash

_Job = tuple[Case, str, float | None]
"""A case, its hash, and its scheduled time if it has one."""


@dataclass(frozen=True, kw_only=True)
class Turns:
    entrants: Sequence[tuple[Contender, RunRecord]]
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
            self._measure(cases)
        finally:
            gc.unfreeze()

    def _measure(self, cases: Sequence[Case]) -> None:
        parallel = max(contender.arm.parallel for contender, _ in self.entrants)
        blocks = split_blocks(cases, parallel, self.settings)
        deadline = math.inf if self.settings.rate else self._deadline()
        last_repeat: dict[int, int] = {}
        for number in range(self.settings.repeat * len(blocks)):
            repeat, block = number // len(blocks), blocks[number % len(blocks)]
            hashed = [(case, case_hash(case)) for case in block]
            for index in turn_order(len(self.entrants), number):
                if time.perf_counter() >= deadline:
                    return
                contender, record = self.entrants[index]
                todo = [pair for pair in hashed if (repeat, pair[0].id) not in record.finished]
                if not todo:
                    continue
                contender.begin_turn(afresh=last_repeat.get(index, repeat) != repeat)
                last_repeat[index] = repeat
                # Under --rate an arm is one block, so a shared deadline would starve the last arm.
                ends = self._deadline() if self.settings.rate else deadline
                send = partial(
                    self._send, contender, record, self.first_block + number, repeat, ends
                )
                contender.lanes.run(send, self._jobs(todo, repeat))

    def _deadline(self) -> float:
        return time.perf_counter() + (self.settings.deadline or math.inf)

    def _jobs(self, todo: list[tuple[Case, str]], repeat: int) -> list[_Job]:
        if not self.settings.rate:
            return [(case, digest, None) for case, digest in todo]
        offsets_s = list(
            islice(arrivals_s(self.settings.rate, self.settings.seed, repeat), len(todo))
        )
        # Time for the lanes to start and the jobs to be listed, which is no fault of the arm's.
        start = time.perf_counter() + 0.05 + 1e-6 * len(todo)
        return [(*pair, start + offset_s) for pair, offset_s in zip(todo, offsets_s, strict=True)]

    def _send(
        self,
        contender: Contender,
        record: RunRecord,
        block: int,
        repeat: int,
        deadline: float,
        job: _Job,
    ) -> None:
        case, digest, due = job
        note = partial(record.sent, case, repeat)
        if outcome := contender.lanes.ask(
            case.request, due=due or 0, deadline=deadline, on_send=note
        ):
            place = {"block": block, "repeat": repeat, "case_hash": digest}
            error = record.ended(case, outcome, due=due, origin=self.origin, **place)
            self.on_case(contender.arm.label, error)
