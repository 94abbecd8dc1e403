"""Batching: cases that are waiting at the same moment share a pass. None waits for others."""

import time
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from threading import Event, Lock
from typing import Generic, Protocol, TypeVar

from bench.arms.contract import abandoned
from bench.core.errors import CaseError

from ..shared.threads import model_thread
from .weights import Weights

Job = TypeVar("Job")
ForwardOutput = TypeVar("ForwardOutput")


class _Runner(Protocol[Job, ForwardOutput]):  # type: ignore[misc]
    def read(self, jobs: Sequence[Job]) -> list[ForwardOutput]: ...

    def cost(self, job: Job) -> float: ...


@dataclass(eq=False)
class _Waiting(Generic[Job, ForwardOutput]):
    job: Job
    abandoned: Event | None
    since_s: float = field(default_factory=time.perf_counter)
    wait_ms: float = 0
    output: Future[ForwardOutput] = field(default_factory=Future)


class Batcher(Generic[Job, ForwardOutput]):
    def __init__(
        self, runner: _Runner[Job, ForwardOutput], weights: Weights, max_tokens: int
    ) -> None:
        self._runner = runner
        self._weights = weights
        self._max_tokens = max_tokens
        self._queue: list[_Waiting[Job, ForwardOutput]] = []
        self._lock = Lock()
        self.cases_a_pass = 1.0
        """A running mean."""

    def read(self, job: Job) -> tuple[ForwardOutput, float]:
        """Run a job. Return its output, and how many milliseconds it waited for its pass."""
        waiting = _Waiting[Job, ForwardOutput](job, abandoned.get())
        with self._lock:
            self._queue.append(waiting)
        # A turn for each job, and every turn takes the oldest, so that none is left behind.
        model_thread.submit(self._weights.run_here, self._take_turn)
        return waiting.output.result(), waiting.wait_ms

    def _take_turn(self) -> None:
        batch = []
        for waiting in self._next_batch():
            waiting.wait_ms = (time.perf_counter() - waiting.since_s) * 1000
            if waiting.abandoned and waiting.abandoned.is_set():
                waiting.output.set_exception(CaseError("the caller gave up"))
            else:
                batch.append(waiting)
        if batch:
            self.cases_a_pass += (len(batch) - self.cases_a_pass) / 4
        if len(batch) > 1 and self._run(batch) is None:
            return
        for waiting in batch:  # one by one, so that a case that fails does so alone
            if cause := self._run([waiting]):
                waiting.output.set_exception(CaseError(f"the forward pass failed: {cause}"))

    def _next_batch(self) -> list[_Waiting[Job, ForwardOutput]]:
        """Take the oldest job, and then the shortest others that fit. Nothing is padded."""
        with self._lock:
            batch, others = self._queue[:1], self._queue[1:]
            if others:
                costs = {waiting: self._runner.cost(waiting.job) for waiting in self._queue}
                room = self._max_tokens - costs[batch[0]]
                for waiting in sorted(others, key=costs.__getitem__):
                    room -= costs[waiting]
                    if room >= 0:
                        batch.append(waiting)
            self._queue = [waiting for waiting in others if waiting not in batch]
        return batch

    def _run(self, batch: list[_Waiting[Job, ForwardOutput]]) -> str | None:
        """Run a batch. Return any error as text, since an exception would hold the tensors."""
        try:
            outputs = self._runner.read([waiting.job for waiting in batch])
        except Exception as error:
            return f"{type(error).__name__}: {error}".partition("\n")[0]
        for waiting, output in zip(batch, outputs, strict=True):
            waiting.output.set_result(output)
        return None
