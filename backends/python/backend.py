"""Calling the user's function, and reading what it returns."""

import asyncio
import copy
import inspect
import json
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from typing import Annotated, Any

from pydantic import BaseModel, Field

from bench.arms.contract import Arm, Description, Exchange, Reply
from bench.arms.options import Options, Role
from bench.core.errors import BenchError, CaseError
from bench.core.questions import Request
from bench.core.redaction import redact
from bench.core.user_code import describe_error, find_object, loading
from bench.schema import Schema
from bench.schema.validation import as_record

from ..shared.loose_answers import read_own_answers, read_usage


class FunctionOptions(Options):
    target: Annotated[str | Callable[..., Any], Role.CODE] = Field(
        description="FILE_OR_MODULE:NAME of a function, or of an object with evaluate(request)"
    )
    threadsafe: bool = Field(
        False, description="true allows calls from several threads at once (default false)"
    )


class FunctionBackend:
    def __init__(self, arm: Arm) -> None:
        self._arm = arm
        options = arm.options_as(FunctionOptions)
        self._turn = None if options.threadsafe else threading.Lock()
        self._schema = Schema.read(arm.schema, arm.response_model) if arm.schema else None
        found = (
            options.target if callable(options.target) else find_object(options.target, "target=")
        )
        with loading(f"target={arm.keys['target']}"):
            self._target = found() if isinstance(found, type) else found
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
        warnings = []
        if self._turn and self._arm.parallel > 1:
            warnings.append(
                "It is called for one case at a time, so its latency includes our queue. "
                "Give it threadsafe=true if it may be called from several threads."
            )
        return Description(model=self._arm.common.model, warnings=warnings)

    def answer(self, request: Request) -> Reply:
        wire = copy.deepcopy(request.to_wire())
        if self._arm.common.model:
            wire["model"] = self._arm.common.model
        asked = json.dumps(wire, ensure_ascii=False) if self._arm.transcript else None
        arrived = time.perf_counter()
        with self._turn or nullcontext():
            wait_ms = (time.perf_counter() - arrived) * 1000
            returned = self._call(wire, request)
        record = self._as_record(returned)
        answers = _answers_in(record, request)
        if isinstance(returned, Mapping):
            answers = self._completed(answers)
        tokens_in, tokens_out = read_usage(record)
        return Reply(
            answers=read_own_answers(request, answers, self._schema),
            prompt_tokens=tokens_in,
            generated_tokens=tokens_out,
            wait_ms=wait_ms if self._turn else None,
            exchanges=[Exchange(asked, repr(returned))] if asked else [],
        )

    def forget(self) -> None:
        self._call_if_defined("forget")

    def close(self) -> None:
        if self._loop.is_closed():
            return
        try:
            self._call_if_defined("close")
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._loop_thread.join()
            self._loop.close()

    def _call(self, wire: dict[str, Any], request: Request) -> object:
        try:
            return self._awaited(self._evaluate(wire))
        except BenchError as error:  # the target has said what kind of failure this is
            raise type(error)(redact(str(error), state=request.state)) from None
        except (Exception, SystemExit) as error:
            raise CaseError(f"the target raised {describe_error(error, request.state)}") from None

    def _as_record(self, returned: object) -> object:
        if isinstance(returned, BaseModel) and not self._schema:
            returned = returned.model_dump()
        try:
            return as_record(returned)
        except RecursionError:
            raise CaseError("invalid reply: it holds itself") from None

    def _completed(self, answers: object) -> object:
        """Apply the model's defaults and aliases, unless the function gave only the answers."""
        if self._schema and self._schema.model and isinstance(answers, dict):
            with suppress(CaseError):
                return self._schema.validated(answers)
        return answers

    def _call_if_defined(self, method: str) -> None:
        try:
            self._awaited(getattr(self._target, method, lambda: None)())
        except Exception as error:
            raise BenchError(f"The target's {method}() raised {describe_error(error)}") from error

    def _awaited(self, returned: object) -> object:
        if inspect.iscoroutine(returned):
            return asyncio.run_coroutine_threadsafe(returned, self._loop).result()
        return returned


def _answers_in(returned: object, request: Request) -> object:
    """Return a whole reply's `answers`, unless that key is the id of a question."""
    inner = returned.get("answers") if isinstance(returned, Mapping) else None
    if isinstance(inner, Mapping) and ("answers" in inner or "answers" not in request.questions):
        return inner
    return returned
