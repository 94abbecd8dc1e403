"""The process behind `interpreter=` and `cwd=`. `worker_process.py` is its other end.

They speak JSON Lines, so that the two may be different releases on different Pythons: a call is
`[number, name, argument]`, and its reply is `[number, error or null, value]`.
"""

import json
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from bench.backend import Arm, Backend, Diagnosing, TakingTurns, open_backend
from bench.errors import BenchError, CaseError
from bench.questions import Request
from bench.runner.provenance import loaded_code, versions
from bench.secrets import failure


class _Worker:
    backend: Backend
    arm: Arm

    def __init__(self, replies: BinaryIO) -> None:
        self._replies = replies
        self._lock = threading.Lock()

    def serve(self, number: int, name: str, argument: Any) -> None:
        try:
            reply = json.dumps([number, None, to_jsonable_python(self._call(name, argument))])
        except BaseException as error:
            fatal = isinstance(error, BenchError) and not isinstance(error, CaseError)
            if name in ("answer", "diagnose") and not fatal:
                kind, message = "case", failure(error, Request(**argument))
            else:
                kind, message = "case" if name == "take_turn" and not fatal else "run", str(error)
            reply = json.dumps([number, kind, message or repr(error)])
        with self._lock:
            self._replies.write(reply.encode() + b"\n")
            self._replies.flush()

    def _call(self, name: str, argument: Any) -> object:
        match name:
            case "open":
                self.arm = TypeAdapter(Arm).validate_python(argument)
                self.backend = open_backend(self.arm)
                return None
            case "answer":
                return self.backend.answer(Request(**argument))
            case "diagnose" if isinstance(self.backend, Diagnosing):
                return self.backend.diagnose(Request(**argument))
            case "take_turn" if isinstance(self.backend, TakingTurns):
                self.backend.take_turn()
            case "provenance":
                return loaded_code(self.arm), versions()
            case "describe" | "forget" | "close":
                return getattr(self.backend, name)()
        return {}


def main() -> None:
    # The pipes move out of reach of the arm's own print() and input().
    calls, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    worker = _Worker(replies)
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


if __name__ == "__main__":
    main()
