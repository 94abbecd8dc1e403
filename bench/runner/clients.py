"""An opened arm with the threads that call it: the one place where a call is paced and timed."""

import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from itertools import islice
from typing import TypeVar

from bench.arms.contract import (
    Arm,
    Backend,
    Diagnosing,
    Evidence,
    Replaying,
    Reply,
    abandoned,
    checked_reply,
)
from bench.arms.plugin import replays
from bench.arms.worker import Worker, open_arm
from bench.core.errors import BenchError, CaseError, WorkerEndedError
from bench.core.questions import Case, Request
from bench.core.redaction import failure

log = logging.getLogger(__name__)

_GRACE_S = 0.5
_WAKE_S = 0.2
_Item = TypeVar("_Item")


@dataclass(frozen=True)
class TimedCall:
    started: float
    ended: float
    """Both on the clock of `time.perf_counter`."""
    reply: Reply
    error: str | None = None
    has_crashed: bool = False


class Clients:
    """An opened arm and its threads, which last the whole run, as engines keep state by thread."""

    def __init__(self, arm: Arm, cases: int) -> None:
        self.arm = arm
        self._width = min(arm.parallel, cases)
        started = time.perf_counter()
        self.backend: Backend = open_arm(arm)
        self.load_s = time.perf_counter() - started
        self._replay = None
        if replays(arm) and isinstance(self.backend, Replaying):
            self._replay = self.backend.replay
        self._throttle = Throttle(arm.common.max_rps) if arm.common.max_rps else None
        self._stopped = threading.Event()
        self._pool = ThreadPoolExecutor(
            self._width, "bench-client", abandoned.set, (self._stopped,)
        )
        self._running: list[Future[None]] = []

    def run(self, work: Callable[[_Item], None], items: Sequence[_Item]) -> None:
        """Work through `items` in a closed loop: each client takes the next when it is free."""
        queue = iter(items)
        firsts = list(islice(queue, self._width))
        together = threading.Barrier(len(firsts) or 1)

        def client(first: _Item) -> None:
            together.wait()
            work(first)
            for item in queue:
                if self._stopped.is_set():
                    return
                work(item)

        try:
            self._running = []
            self._running.extend(self._pool.submit(client, first) for first in firsts)
            pending = set(self._running)
            while pending:
                # Never for ever: a signal that lands on another thread does not wake this one.
                finished, pending = wait(pending, _WAKE_S, FIRST_EXCEPTION)
                for future in finished:
                    future.result()
        except BaseException:
            self._stopped.set()
            together.abort()
            wait(self._running, timeout=_GRACE_S)
            raise

    def ask(
        self,
        asked: Case | Request,
        *,
        due: float = 0.0,
        deadline: float = math.inf,
        on_send: Callable[[], None] = lambda: None,
    ) -> TimedCall | None:
        """Send one case and time it. Return None if the deadline or the run's end came first."""
        if not self._wait_until(due, deadline):
            return None
        if self._throttle:
            allowed, booked = self._throttle.reserve(time.perf_counter())
            if not self._wait_until(allowed, deadline):
                return None
        on_send()
        outcome = self._timed(asked)
        if self._throttle:
            self._throttle.settle(outcome.ended, booked, outcome.reply.requests or booked)
        # Ctrl-C also reaches what a backend has started, and that is not the case's failure.
        return None if outcome.error and self._stopped.is_set() else outcome

    def warm_up(self, requests: Iterable[Request]) -> list[TimedCall]:
        outcomes: list[TimedCall | None] = []
        if not self._replay:
            self.run(lambda request: outcomes.append(self.ask(request)), list(requests))
        elif self.arm.children:  # those that run are warmed up, and the log's failures mean nothing
            cases = [Case(id="warm-up", request=request) for request in requests]
            self.run(lambda case: outcomes.append(self.ask(case)), cases)
            return [outcome for outcome in outcomes if outcome and not outcome.error]
        return list(filter(None, outcomes))

    def diagnose(self, request: Request) -> dict[str, Evidence]:
        """Return the backend's evidence, which is empty unless it is a readout that gives any."""
        if not isinstance(self.backend, Diagnosing):
            return {}
        if self._throttle:
            self._wait_until(self._throttle.reserve(time.perf_counter())[0], math.inf)
        return self.backend.diagnose(request)

    def close(self) -> None:
        self._stopped.set()
        self._pool.shutdown(wait=False, cancel_futures=True)
        # Freeing an engine under a call that is still running can crash the process.
        busy = not all(future.done() for future in self._running)
        if busy and not isinstance(self.backend, Worker):
            return
        try:
            self.backend.close()
        except Exception as error:  # the measurements stand whatever happens here
            log.warning("%s did not close cleanly: %s", self.arm.label, error)

    def _wait_until(self, moment: float, deadline: float) -> bool:
        now = time.perf_counter()
        if max(now, moment) >= deadline:
            return False
        return not (self._stopped.wait(moment - now) if moment > now else self._stopped.is_set())

    def _timed(self, asked: Case | Request) -> TimedCall:
        request = asked.request if isinstance(asked, Case) else asked
        started = time.perf_counter()
        try:
            if self._replay and isinstance(asked, Case):
                reply = self._replay(asked)
            else:
                reply = self.backend.answer(request)
            ended = time.perf_counter()
        except (Exception, SystemExit) as error:
            ended = time.perf_counter()
            if isinstance(error, BenchError) and not isinstance(error, CaseError):
                raise
            validity = error.validity if isinstance(error, CaseError) else None
            nothing = Reply(answers={}, validity=validity)
            has_crashed = isinstance(error, WorkerEndedError)
            return TimedCall(started, ended, nothing, failure(error, request), has_crashed)
        try:
            return TimedCall(started, ended, checked_reply(request, reply))
        except CaseError as error:
            counted = reply if isinstance(reply, Reply) else Reply(answers={})
            counted = replace(counted, answers={}, validity=error.validity or counted.validity)
            return TimedCall(started, ended, counted, failure(error, request))


class Throttle:
    """Enforces `max_rps` in windows, so that requests may still start together."""

    def __init__(self, max_rps: float) -> None:
        self._capacity = max(1, math.floor(min(max_rps, 1e9)))
        self._window_s = self._capacity / max_rps
        self._starts: deque[float] = deque(maxlen=self._capacity)
        self._lock = threading.Lock()
        self._requests_per_case = 1

    def reserve(self, now: float) -> tuple[float, int]:
        """Return when a case may start, and how many requests were booked for it."""
        with self._lock:
            starts = [self._book(now) for _ in range(self._requests_per_case)]
            return starts[: self._capacity][-1], len(starts)

    def settle(self, now: float, booked: int, requests: int) -> None:
        """Book the requests that a case really took. The next is expected to take as many."""
        with self._lock:
            self._requests_per_case = max(1, requests)
            for _ in range(requests - booked):
                self._book(now)

    def _book(self, now: float) -> float:
        full = len(self._starts) == self._capacity
        start = max(now, self._starts[0] + self._window_s) if full else now
        self._starts.append(start)
        return start
