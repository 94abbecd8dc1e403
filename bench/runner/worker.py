"""The program of a worker process: the far end of `bench.arms.worker`.

Other releases start it by this module's name, which therefore stays.
"""

import json
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from bench.arms.contract import Arm, Backend, Diagnosing, Reply, TakingTurns
from bench.arms.parsing import parse_arms
from bench.arms.plugin import open_backend
from bench.arms.provenance import loaded_code, own_modules, versions
from bench.arms.spec import ArmSpec
from bench.core.errors import BenchError, CaseError, InvalidOutputError, RequestRefusedError
from bench.core.questions import Request
from bench.core.redaction import failure


class _Served:
    """Holds the real backend, and answers the parent's calls to it."""

    backend: Backend
    arm: Arm

    def __init__(self, replies: BinaryIO) -> None:
        self._replies = replies
        self._lock = threading.Lock()
        self._preloaded = set(sys.modules)

    def serve(self, number: int, name: str, argument: Any) -> None:
        try:
            reply = json.dumps([number, None, to_jsonable_python(self._call(name, argument))])
        except BaseException as error:
            fatal = isinstance(error, BenchError) and not isinstance(error, CaseError)
            if name in ("answer", "diagnose") and not fatal:
                kind = "refused" if isinstance(error, RequestRefusedError) else "case"
                message = failure(error, Request(**argument))
            else:
                kind, message = "case" if name == "take_turn" and not fatal else "run", str(error)
            reply = json.dumps([number, kind, message or repr(error)])
        with self._lock:
            self._replies.write(reply.encode() + b"\n")
            self._replies.flush()

    def _call(self, name: str, argument: Any) -> object:
        match name:
            case "open":
                self.arm = _from_wire(argument)
                self.backend = open_backend(self.arm)
                return None
            case "answer":
                request = Request(**argument)
                try:
                    return self.backend.answer(request)
                except InvalidOutputError as error:
                    return Reply(answers={}, validity="invalid", error=failure(error, request))
            case "diagnose" if isinstance(self.backend, Diagnosing):
                return self.backend.diagnose(Request(**argument))
            case "take_turn" if isinstance(self.backend, TakingTurns):
                self.backend.take_turn()
            case "checks_arms":
                return True
            case "provenance":
                return loaded_code(self.arm), versions()
            case "own_files":
                names = [name for name in [*sys.modules] if name not in self._preloaded]
                return list(own_modules(names, list(map(Path, argument))).values())
            case "describe" | "forget" | "close":
                return getattr(self.backend, name)()
        return {}


def _from_wire(fields: dict[str, Any]) -> Arm:
    """Parse the keys again, since the caller may be a release that knows others."""
    sent = TypeAdapter(Arm).validate_python(fields)
    keys = {key: value for key, value in sent.keys.items() if key != "cwd"}  # it is there now
    (parsed,) = parse_arms([ArmSpec(sent.backend, sent.method, keys)])
    return replace(sent, method=parsed.method, options=parsed.options)


def main() -> None:
    # The pipes move out of reach of the arm's own print() and input().
    calls, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    worker = _Served(replies)
    worker.serve(*json.loads(calls.readline()))
    if hasattr(worker, "backend"):
        pool = ThreadPoolExecutor(worker.arm.parallel)
        for line in calls:
            number, name, argument = json.loads(line)
            if name == "close":
                worker.serve(number, name, argument)
                return
            pool.submit(worker.serve, number, name, argument)
        # The parent is gone, and a call that hangs must not outlive it.
        sys.stdout.flush()
        os._exit(1)
