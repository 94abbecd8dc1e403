"""An arm that is loaded and warm, how it is kept so, and what it adds to its run's header."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path

from bench.arms.checkouts import may_share, rival_checkouts
from bench.arms.contract import Arm, Description, TakingTurns
from bench.arms.options import Role
from bench.arms.plugin import plugin_of
from bench.arms.provenance import loaded_code, versions
from bench.arms.worker import Worker
from bench.core.errors import BenchError, CaseError, SharedFileError
from bench.core.hashing import hash_json
from bench.core.questions import Request
from bench.core.redaction import without_secrets
from bench.results.rows import RunRow
from bench.runner.clients import Clients
from bench.settings.model import LoadSettings
from bench.tasks import Task, warm_up_requests

log = logging.getLogger(__name__)

_MAX_QUESTION_SETS = 16
_WARM_OPEN_LOOP_CLIENTS = 8
"""How many clients are warmed up under `--rate`. Few are ever busy, and calls may be billed."""


def warm_up_for(task: Task, arms: Sequence[Arm], load: LoadSettings) -> list[Request]:
    """Make the warm-up: a first call, then one for each thread and recurring set of questions."""
    most_clients = load.parallel or _WARM_OPEN_LOOP_CLIENTS
    clients = min(max(arm.parallel for arm in arms), len(task.cases), most_clients)
    sets = len({tuple(map(id, case.request.questions.values())) for case in task.cases})
    recurring = min(sets, _MAX_QUESTION_SETS) if sets < len(task.cases) else 0
    return warm_up_requests(task, 1 + max(2, clients, recurring))


class LoadedArm:
    description: Description
    code: dict[str, str | None]
    versions: dict[str, str]

    def __init__(self, clients: Clients, warm_up: Sequence[Request]) -> None:
        self.arm = clients.arm
        self.clients = clients
        self._warm_up = warm_up
        self._revivable = True
        if isinstance(clients.backend, Worker):
            self.describe()  # it may not outlive its first call
        self._take_turn()
        self.first_call_ms = None
        self.grammars: dict[str, float] = {}
        for first in clients.warm_up(warm_up[:1]):
            if not first.error:
                self.first_call_ms = (first.ended - first.started) * 1000
            outcomes = [first, *clients.warm_up(warm_up[1:])]
            for outcome in outcomes:
                self.grammars = (outcome.reply.compile_ms or {}) | self.grammars
            if all(outcome.error for outcome in outcomes):
                log.warning("%s failed every warm-up case: %s", self.arm.label, first.error)

    def describe(self, neighbours: Sequence[Arm] = ()) -> None:
        """Record the engine and the code. `neighbours` are the arms loaded in this process."""
        backend = self.clients.backend
        if not isinstance(backend, Worker):
            self.description = backend.describe()
            self.code, self.versions = loaded_code(self.arm, neighbours), versions()
        elif not backend.crashed:
            self.description = backend.describe()
            self.code, self.versions = backend.provenance()

    def own_files(self, checkouts: Sequence[Path]) -> list[str]:
        """List the user's files that it has loaded, its target first."""
        backend = self.clients.backend
        imported = backend.own_files(checkouts) if isinstance(backend, Worker) else []
        return list(filter(None, [self.code.get("path"), *imported]))

    def begin_turn(self, *, afresh: bool) -> None:
        """Prepare for a block, untimed. For a new repeat, `afresh` clears the cache."""
        self._revive()
        if afresh:
            self.clients.backend.forget()
        self._take_turn()
        if afresh:
            self.clients.warm_up(self._warm_up[1:])

    def _take_turn(self) -> None:
        if isinstance(self.clients.backend, TakingTurns):
            try:
                self.clients.backend.take_turn()
            except CaseError as error:
                log.warning("%s could not prepare for its turn: %s", self.arm.label, error)

    def _revive(self) -> None:
        """Replace a crashed worker. One that cannot get through its warm-up stays dead."""
        worker = self.clients.backend
        if not (isinstance(worker, Worker) and worker.crashed and self._revivable):
            return
        try:
            worker.revive()
            self.clients.warm_up(self._warm_up)
        except BenchError as error:
            log.warning("%s", error)
        self._revivable = not worker.crashed


def check_own_code(arms: Sequence[LoadedArm]) -> None:
    """Raise `SharedFileError` if arms of different checkouts loaded the same file."""
    for one, other in combinations(arms, 2):
        if checkouts := rival_checkouts(one.arm, other.arm):
            theirs = set(other.own_files(checkouts))
            for file in one.own_files(checkouts):
                if file in theirs and not may_share(Path(file), one.arm, other.arm):
                    raise SharedFileError(f"{one.arm.label} and {other.arm.label}", file)


def with_engine(header: RunRow, loaded: LoadedArm, earlier: Sequence[LoadedArm]) -> RunRow:
    """Add what is known once an arm is loaded to its header."""
    description = loaded.description
    warnings = [*map(without_secrets, description.warnings), *_warnings(loaded, earlier)]
    versions = loaded.versions | description.versions
    return header.model_copy(
        update={
            "model": description.model,
            "engine": replace(description, warnings=warnings),
            "versions": versions,
            "versions_hash": hash_json(sorted(versions.items())),
            "code": loaded.code,
            "load_s": None if header.replayed else loaded.clients.load_s,
            "first_call_ms": loaded.first_call_ms,
            "grammars": loaded.grammars,
        }
    )


def _warnings(loaded: LoadedArm, earlier: Sequence[LoadedArm]) -> list[str]:
    arm = loaded.arm
    warnings = []
    for other in earlier:
        if _meant_to_differ_in_code(arm, other.arm) and _same_code(loaded, other):
            warnings.append(
                f"It loaded the same code and packages as {other.arm.label}, so the two can "
                "differ only by noise. Check interpreter=, cwd= and target=."
            )
    if unlike := [other.arm.label for other in earlier if other.arm.in_worker != arm.in_worker]:
        warnings.append(
            f"Either this arm or {unlike[0]} runs in a worker process, and the trip there counts "
            "as latency. To even that out, give the other arm the key cwd=. too."
        )
    if arm.common.max_rps and arm.parallel > 1:
        warnings.append("max_rps may have kept some clients idle, which lowers its throughput.")
    return warnings


def _meant_to_differ_in_code(arm: Arm, other: Arm) -> bool:
    def apart_from_code(arm: Arm) -> Arm:
        places = ("label", "interpreter", "cwd")
        keys = {key: value for key, value in arm.keys.items() if key not in places}
        for key in plugin_of(arm).options_model.keys_with(Role.CODE):
            keys[key] = keys.get(key, "").rpartition(":")[2]
        return replace(arm, label="", keys=keys)

    return apart_from_code(arm) == apart_from_code(other)


def _same_code(loaded: LoadedArm, other: LoadedArm) -> bool:
    return loaded.versions == other.versions and all(
        loaded.code[key] and loaded.code[key] == other.code[key] for key in ("hash", "packages")
    )
