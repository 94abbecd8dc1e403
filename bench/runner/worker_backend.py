"""An arm in a process of its own, as `interpreter=` and `cwd=` ask."""

import time
from contextlib import suppress
from dataclasses import replace

from pydantic import TypeAdapter

from bench.arms import in_worker
from bench.backend import Arm, Backend, Description, Evidence, Reply, open_backend
from bench.errors import CaseError
from bench.questions import Request
from bench.runner.worker_process import WorkerProcess

_REPLY = TypeAdapter(Reply)


def open_arm(arm: Arm) -> Backend:
    """In a worker if its keys ask for one, and otherwise in this process."""
    return WorkerBackend(arm) if in_worker(arm) else open_backend(arm)


class WorkerBackend:
    def __init__(self, arm: Arm) -> None:
        self._arm = arm
        self._process = WorkerProcess(arm)

    @property
    def crashed(self) -> bool:
        return self._process.ended is not None

    def restart(self) -> None:
        self._process = WorkerProcess(self._arm)

    def provenance(self) -> tuple[dict[str, str | None], dict[str, str]]:
        code, versions = self._process.call("provenance")
        return code, versions

    def describe(self) -> Description:
        description = TypeAdapter(Description).validate_python(self._process.call("describe"))
        if description.round_trip_ms is not None:
            return description
        return replace(description, round_trip_ms=min(self._ping_ms() for _ in range(5)))

    def answer(self, request: Request) -> Reply:
        return _REPLY.validate_python(self._process.call("answer", request.to_wire()))

    def diagnose(self, request: Request) -> dict[str, Evidence]:
        """Empty if the backend behind it has no evidence to give."""
        evidence = self._process.call("diagnose", request.to_wire())
        return TypeAdapter(dict[str, Evidence]).validate_python(evidence)

    def forget(self) -> None:
        with suppress(CaseError):  # a crashed worker has forgotten everything
            self._process.call("forget")

    def take_turn(self) -> None:
        if not self.crashed:
            self._process.call("take_turn")

    def close(self) -> None:
        self._process.close()

    def _ping_ms(self) -> float:
        started = time.perf_counter()
        self._process.call("ping")
        return (time.perf_counter() - started) * 1000
