"""An arm that is loaded and warm, and how it is kept so."""

import logging
from collections.abc import Sequence

from bench.backend import Arm, Description, TakingTurns
from bench.errors import BenchError, CaseError
from bench.questions import Request
from bench.runner.lanes import Lanes
from bench.runner.provenance import loaded_code, versions
from bench.runner.worker import Worker
from bench.tasks import Task, warm_up_requests

log = logging.getLogger(__name__)

_MAX_QUESTION_SETS = 16


def warm_up_for(task: Task, arms: Sequence[Arm]) -> list[Request]:
    """The first call, then one for each thread and for each set of questions that recurs."""
    lanes = min(max(arm.parallel for arm in arms), len(task.cases))
    sets = len({tuple(map(id, case.request.questions.values())) for case in task.cases})
    recurring = min(sets, _MAX_QUESTION_SETS) if sets < len(task.cases) else 0
    return warm_up_requests(task, 1 + max(2, lanes, recurring))


class Contender:
    description: Description
    code: dict[str, str | None]
    versions: dict[str, str]

    def __init__(self, lanes: Lanes, warm_up: Sequence[Request]) -> None:
        self.arm = lanes.arm
        self.lanes = lanes
        self._warm_up = warm_up
        self._revivable = True
        if isinstance(lanes.backend, Worker):
            self.describe()  # it may not outlive its first call
        self._take_turn()
        (first,) = lanes.warm_up(warm_up[:1])
        self.first_call_ms = None if first.error else (first.ended - first.started) * 1000
        if all(outcome.error for outcome in [first, *lanes.warm_up(warm_up[1:])]):
            log.warning("%s failed every warm-up case: %s", self.arm.label, first.error)

    def describe(self, neighbours: Sequence[Arm] = ()) -> None:
        """`neighbours` are the arms whose code is loaded in this process."""
        backend = self.lanes.backend
        if not isinstance(backend, Worker):
            self.description = backend.describe()
            self.code, self.versions = loaded_code(self.arm, neighbours), versions()
        elif not backend.crashed:
            self.description = backend.describe()
            self.code, self.versions = backend.provenance()

    def begin_turn(self, *, afresh: bool) -> None:
        """Outside the clock. In a new repeat no state may be cached, and no arm may be cold."""
        self._revive()
        if afresh:
            self.lanes.backend.forget()
        self._take_turn()
        if afresh:
            self.lanes.warm_up(self._warm_up[1:])

    def _take_turn(self) -> None:
        if isinstance(self.lanes.backend, TakingTurns):
            try:
                self.lanes.backend.take_turn()
            except CaseError as error:
                log.warning("%s could not prepare for its turn: %s", self.arm.label, error)

    def _revive(self) -> None:
        """Replace a crashed worker. One that cannot get through its warm-up stays dead."""
        worker = self.lanes.backend
        if not (isinstance(worker, Worker) and worker.crashed and self._revivable):
            return
        try:
            worker.revive()
            self.lanes.warm_up(self._warm_up)
        except BenchError as error:
            log.warning("%s", error)
        self._revivable = not worker.crashed
