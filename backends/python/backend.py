"""Finding the user's function, calling it, and reading what it returns."""

import asyncio
import copy
import importlib
import importlib.util
import inspect
import json
import sys
import threading
import time
import traceback
from collections.abc import Mapping
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import BaseModel

from bench.backend import Arm, Description, Exchange, Reply
from bench.errors import BenchError, CaseError
from bench.hashing import hash_json
from bench.questions import Request

from ..shared.keys import flag
from ..shared.loose_answers import read_answers, read_usage
from ..shared.redaction import redact


class FunctionBackend:
    def __init__(self, arm: Arm) -> None:
        self._arm = arm
        self._turn = None if flag(arm, "threadsafe") else threading.Lock()
        with redirect_stdout(sys.stderr):
            self._target = load_target(arm.keys["target"])
        self._evaluate = getattr(self._target, "evaluate", self._target)
        if not callable(self._evaluate):
            raise BenchError(
                f"target={arm.keys['target']} is neither a function nor an object with evaluate()."
            )
        # One loop for every call, since async clients are tied to the loop that first used them.
        self._loop = asyncio.new_event_loop()
        self._loop_thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._loop_thread.start()

    def describe(self) -> Description:
        return Description(model=self._arm.keys.get("model"))

    def answer(self, request: Request) -> Reply:
        wire = copy.deepcopy(request.to_wire())
        if "model" in self._arm.keys:
            wire["model"] = self._arm.keys["model"]
        asked = json.dumps(wire, ensure_ascii=False) if self._arm.transcript else None
        arrived = time.perf_counter()
        with self._turn or nullcontext():
            wait_ms = (time.perf_counter() - arrived) * 1000
            returned = self._call(wire, request)
        tokens_in, tokens_out = read_usage(returned)
        return Reply(
            answers=read_answers(request, _answers_in(returned, request)),
            prompt_tokens=tokens_in,
            generated_tokens=tokens_out,
            wait_ms=wait_ms if self._turn else None,
            exchanges=[Exchange(asked, repr(returned))] if asked else [],
        )

    def forget(self) -> None:
        self._notify("forget")

    def close(self) -> None:
        if self._loop.is_closed():
            return
        try:
            self._notify("close")
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._loop_thread.join()
            self._loop.close()

    def _call(self, wire: dict[str, Any], request: Request) -> object:
        try:
            returned = self._finished(self._evaluate(wire))
        except BenchError as error:  # the target has said what kind of failure this is
            raise type(error)(redact(str(error), state=request.state)) from None
        except (Exception, SystemExit) as error:
            raise CaseError(f"the target raised {describe_error(error, request.state)}") from None
        return returned.model_dump() if isinstance(returned, BaseModel) else returned

    def _notify(self, method: str) -> None:
        try:
            self._finished(getattr(self._target, method, lambda: None)())
        except Exception as error:
            raise BenchError(f"The target's {method}() raised {describe_error(error)}") from error

    def _finished(self, returned: object) -> object:
        if inspect.iscoroutine(returned):
            return asyncio.run_coroutine_threadsafe(returned, self._loop).result()
        return returned


def _answers_in(returned: object, request: Request) -> object:
    """A whole reply holds its answers under `answers`, which may also be a question's id."""
    inner = returned.get("answers") if isinstance(returned, Mapping) else None
    if isinstance(inner, Mapping) and ("answers" in inner or "answers" not in request.questions):
        return inner
    return returned


def load_target(target: str) -> Any:
    """The named function or object. A class is made with no arguments."""
    source, _, name = target.rpartition(":")
    if not source or not name:
        raise BenchError(f"target={target} must be FILE_OR_MODULE:NAME, such as router.py:route.")
    try:
        found: Any = _import(source)
        for part in name.split("."):
            if not hasattr(found, part):
                raise BenchError(f"target={target}: {source} has no {name!r}.")
            found = getattr(found, part)
        return found() if isinstance(found, type) else found
    except BenchError:
        raise
    except (Exception, SystemExit) as error:
        raise BenchError(f"target={target} failed to load: {describe_error(error)}") from error


def describe_error(error: BaseException, state: object = "") -> str:
    """The type, message and place of an exception in the user's code."""
    summary = f"{type(error).__name__}: {redact(str(error), state=state)}".removesuffix(": ")
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if Path(frame.filename).parent != Path(__file__).parent
        and "importlib" not in frame.filename
    ]
    if not frames:
        return summary
    return f"{summary} ({Path(frames[-1].filename).name}, line {frames[-1].lineno})"


def _import(source: str) -> ModuleType:
    """Imports work as under `python FILE` and `python -m MODULE`."""
    if not source.endswith(".py"):
        _search_first(Path.cwd())
        return importlib.import_module(source)
    path = Path(source).expanduser().resolve()
    # Two arms may name files of one name in different folders.
    spec = importlib.util.spec_from_file_location(f"{path.stem}_{hash_json(str(path))}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise BenchError(f"target= names the file {source}, which does not exist.")
    _search_first(path.parent)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _search_first(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
