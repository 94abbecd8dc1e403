"""An arm in a process of its own, as `interpreter=` and `cwd=` ask.

The two ends may be different releases on different Pythons, so they speak JSON Lines. A call is
`[number, name, argument]`, and its reply is `[number, error or null, value]`. A name that a worker
does not know gets an empty value.
"""

import json
import logging
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from bench.arms.contract import Arm, Backend, Description, Evidence, Reply
from bench.arms.options import CommonOptions, anchor_keys
from bench.arms.plugin import find_plugin, open_backend, plugin_of
from bench.core.errors import (
    BenchError,
    CaseError,
    InvalidOutputError,
    RequestRefusedError,
    WorkerEndedError,
)
from bench.core.questions import Request

log = logging.getLogger(__name__)

_ERRORS = {"case": CaseError, "refused": RequestRefusedError}
_REPLY = TypeAdapter(Reply)


def open_arm(arm: Arm) -> Backend:
    """Open an arm: in a worker process if its keys ask for one, and otherwise in this one."""
    return Worker(arm) if arm.in_worker else open_backend(arm)


class Worker:
    """A proxy for the backend in the other process."""

    def __init__(self, arm: Arm) -> None:
        self._arm = arm
        self._process = _Process(arm)
        self._changing = threading.Lock()
        self._closed = False

    @property
    def crashed(self) -> bool:
        return self._process.ended is not None

    def revive(self) -> None:
        """Start a crashed worker again. `answer` never does, since a caller may be timing it."""
        with self._changing:
            if self.crashed and not self._closed:
                log.warning(
                    "%s: its worker process crashed, and is started again.", self._arm.label
                )
                self._process = _Process(self._arm)

    def provenance(self) -> tuple[dict[str, str | None], dict[str, str]]:
        code, versions = self._process.call("provenance")
        return code, versions

    def own_files(self, checkouts: Sequence[Path]) -> list[str]:
        """List the user's files that the arm has loaded so far. See `provenance.own_modules`."""
        with suppress(CaseError):  # it has crashed
            return list(self._process.call("own_files", list(map(str, checkouts))))
        return []

    def describe(self) -> Description:
        description = TypeAdapter(Description).validate_python(self._process.call("describe"))
        if description.round_trip_ms is not None:
            return description
        return replace(description, round_trip_ms=min(self._ping_ms() for _ in range(5)))

    def answer(self, request: Request) -> Reply:
        whole = {} if request.json_schema is None else {"json_schema": request.json_schema}
        sent = self._process.call("answer", request.to_wire() | whole)
        try:
            # The answers stay as they came: a noul of 1 is not a noul of 1.0.
            return replace(_REPLY.validate_python(sent | {"answers": {}}), answers=sent["answers"])
        except (TypeError, KeyError, ValidationError):
            raise InvalidOutputError("invalid output: not a bench.Reply") from None

    def diagnose(self, request: Request) -> dict[str, Evidence]:
        """Return the backend's evidence, which is empty if it has none to give."""
        evidence = self._process.call("diagnose", request.to_wire())
        return TypeAdapter(dict[str, Evidence]).validate_python(evidence)

    def forget(self) -> None:
        with suppress(CaseError):  # a crashed worker has forgotten everything
            self._process.call("forget")

    def take_turn(self) -> None:
        if not self.crashed:
            self._process.call("take_turn")

    def close(self) -> None:
        with self._changing:
            self._closed = True
            self._process.close()

    def _ping_ms(self) -> float:
        started = time.perf_counter()
        self._process.call("ping")
        return (time.perf_counter() - started) * 1000


_CLOSE_S = 5
_NOT_INSTALLED = 86
_START = f"""
import importlib.util, sys
try:
    importlib.util.find_spec("bench.runner.worker").name
except (ImportError, AttributeError):
    sys.exit({_NOT_INSTALLED})
from bench.runner.worker import main
main()
"""


class _Process:
    """The worker's process, and the calls to it that are in flight."""

    def __init__(self, arm: Arm) -> None:
        self.ended: str | None = None
        self._numbers = count()
        self._waiting: dict[int, Future[Any]] = {}
        self._writing = threading.Lock()
        interpreter, folder = worker_place(arm)
        try:
            # -P keeps a `bench` folder in `cwd` from standing in for the installed package, and a
            # session of its own keeps Ctrl-C from failing the cases in flight.
            self._child = subprocess.Popen(
                [interpreter, "-P", "-c", _START],
                cwd=folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                start_new_session=True,
            )
        except OSError as error:
            raise BenchError(f"{arm.label}: cannot run {interpreter}: {error.strerror}.") from None
        for watch in (self._read, self._kill_children):
            threading.Thread(target=watch, daemon=True).start()
        try:
            self.call("open", _to_wire(arm))
            if not self.call("checks_arms"):
                raise BenchError(
                    f"{arm.label}: its interpreter's bench is too old. Install 0.2.0 or later."
                )
        except CaseError as crash:
            if self._child.returncode == _NOT_INSTALLED:
                raise BenchError(
                    f"{arm.label}: its interpreter has no bench. "
                    f"In a checkout of bench, run: {interpreter} -m pip install ."
                ) from None
            raise BenchError(f"{arm.label}: {crash} while loading. See its output above.") from None
        except BaseException:
            self._child.kill()
            raise

    def call(self, name: str, argument: object = None) -> Any:
        return self._send(name, argument).result()

    def close(self) -> None:
        if not self._waiting:
            self._send("close", None)
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(_CLOSE_S)
        self._child.kill()
        self._child.wait()

    def _send(self, name: str, argument: object) -> Future[Any]:
        number = next(self._numbers)
        line = json.dumps([number, name, argument]).encode() + b"\n"
        reply: Future[Any] = Future()
        with self._writing:
            if self.ended:
                reply.set_exception(WorkerEndedError(self.ended))
            elif calls := self._child.stdin:
                self._waiting[number] = reply
                with suppress(OSError):  # the reader sees the crash too, and fails the call
                    calls.write(line)
                    calls.flush()
        return reply

    def _kill_children(self) -> None:
        """Kill the worker's children when it ends, or they would keep its pipe open."""
        self._child.wait()
        if hasattr(os, "killpg"):
            with suppress(OSError):
                os.killpg(self._child.pid, signal.SIGKILL)

    def _read(self) -> None:
        for line in self._child.stdout or ():
            try:
                number, error, value = json.loads(line)
                reply = self._waiting.pop(number)
            except (ValueError, TypeError, KeyError):
                continue  # what a wrapper script printed before the worker began
            if error is None:
                reply.set_result(value)
            else:
                reply.set_exception(_ERRORS.get(error, BenchError)(value))
        status = self._child.wait()
        how = (
            f"died ({signal.strsignal(-status)})" if status < 0 else f"exited with status {status}"
        )
        with self._writing:
            self.ended = f"the worker process {how}"
            for pipe in filter(None, (self._child.stdin, self._child.stdout)):
                with suppress(OSError):
                    pipe.close()
            while self._waiting:
                self._waiting.popitem()[1].set_exception(WorkerEndedError(self.ended))


def worker_place(arm: Arm) -> tuple[Path, Path]:
    """Return the interpreter of an arm's worker, and the folder to start it in."""
    folder = arm.common.cwd or Path()
    if not os.path.isdir(folder):  # noqa: PTH112 (never raises)
        raise BenchError(f"{arm.label}: cwd={folder} is not a folder.")
    named = arm.common.interpreter or sys.executable
    found = shutil.which(os.path.expanduser(named))  # noqa: PTH111
    if not found:
        raise BenchError(f"{arm.label}: interpreter={named} is not a program. Try VENV/bin/python.")
    # Not resolved: a virtual environment's python is a link, and its place selects the packages.
    return Path(found).absolute(), folder.absolute()


def _to_wire(arm: Arm) -> dict[str, Any]:
    """Serialise an arm. Shared paths become absolute, since the worker has another `cwd`."""
    named = find_plugin(arm.backend)
    # Objects can't cross to another interpreter, which parses the keys for itself.
    fields = asdict(replace(arm, options=None, response_model=None))
    del fields["options"], fields["response_model"]
    own_keys = plugin_of(arm).options_model.help().keys() & arm.keys.keys()
    shared = {key: value for key, value in fields.items() if key not in own_keys}
    paths = anchor_keys(CommonOptions, shared, Path.cwd())
    return (
        fields | paths | ({"method": named.default_method} if named.variant_key(arm.keys) else {})
    )
