"""An arm on llama-server, whose slots are lent to one case at a time.

llama-server has no cache salt. A slot reuses whatever its last prompt shares with the next, so an
arm stays clear of other arms' and earlier repeats' work by knowing what that prompt was.
"""

import logging
import re
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import PureWindowsPath

from bench.arms.contract import Arm, Description, abandoned
from bench.core.errors import CaseError
from bench.core.json_fields import count, dig
from bench.core.questions import Request
from bench.prompt import Message, Renderer

from ..remote.endpoint import Endpoint, served_model
from ..remote.jobs import JOB_MAKERS, Job, JobResult, Part, Prefill, readout_jobs, shared_start
from ..remote.token_server import CaseWork, TokenServerBackend
from . import wire

ANY_SLOT = -1


@dataclass
class Slot:
    number: int
    holds: list[int] = field(default_factory=list)
    """The prompt in its cache. Empty if the slot may hold another arm's work."""


class Slots:
    def __init__(self, numbers: list[int]) -> None:
        self.all = [Slot(number) for number in numbers]
        self._free = self.all[::-1]
        self._turns = threading.Semaphore(len(numbers))

    @contextmanager
    def borrow(self) -> Iterator[Slot]:
        with self._turns:
            if (given_up := abandoned.get()) and given_up.is_set():
                raise CaseError("abandoned while it waited for a slot")
            slot = self._free.pop()
            try:
                yield slot
            finally:
                self._free.append(slot)


_PRECISION = re.compile(r"(?<![a-z0-9])(b?f16|f32|i?q\d(_[a-z0-9]+)*)(?=\.gguf$|-\d{5}-of-)")
_TORCH_NAMES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32"}
_REPLAYED = "the server reused work that was not this arm's. Start it with --cache-ram 0."


class LlamaServerBackend(TokenServerBackend):
    """An arm on llama-server. Slots share no cache, so all of a case's jobs go to one slot."""

    job_makers = JOB_MAKERS | {"readout": partial(readout_jobs, mass=False)}
    idle_path = "/health"

    def forget(self) -> None:
        self._common_prefix: list[int] = []
        for slot in self._slots.all:
            slot.holds = []

    def take_turn(self) -> None:
        """Put back the prefix that this arm's cases share, over what another arm has left."""
        if not self._client.shares_server:
            return
        for slot in self._slots.all:
            slot.holds = []
            if self._common_prefix and slot.number != ANY_SLOT:
                self._complete(Prefill(self._common_prefix), slot.number, reuse=True)
                slot.holds = self._common_prefix

    def _connect(self) -> Description:
        self._props = self._client.look_up(f"{self._root}/props")
        path = self._text(dig(self._props, "model_path"))
        file = PureWindowsPath(path).name if path else None  # it splits at either kind of slash
        precision = _PRECISION.search((file or "").lower())
        build = self._text(dig(self._props, "build_info"))
        return Description(
            model=file or served_model(self._arm),
            dtype=_TORCH_NAMES.get(precision[0], precision[0]) if precision else None,
            versions={"llama.cpp": build} if build else {},
        )

    def _check_method(self) -> None:
        self._slots = Slots(self._slot_numbers())
        self.forget()
        super()._check_method()

    def _slot_numbers(self) -> list[int]:
        total = count(self._props, "total_slots") or 0
        wanted = min(total, self._arm.parallel)
        if wanted == 1 or (wanted > 1 and self._keeps_idle_slots()):
            return list(range(wanted))
        # Named slots would lose their state between questions, so the server must choose.
        if self._arm.cache == "shared":
            self._warnings.append(
                "the server chooses its own slots, so it may replay a state from another arm, "
                f"repeat or run. Start it with -np {self._arm.parallel}."
            )
        return [ANY_SLOT]

    def _keeps_idle_slots(self) -> bool:
        job = Prefill(self._renderer.chat(Message(user="Hello")).ids)
        *_, again = (self._complete(job, slot, reuse=True) for slot in (0, 1, 0))
        return bool(again.cached_tokens)

    def _tokenize(self, text: str) -> object:
        body = {"content": text, "add_special": False, "parse_special": True}
        return dig(self._post("/tokenize", _named_model(self._arm) | body), "tokens")

    def _run(self, parts: Sequence[Part], work: CaseWork) -> None:
        arrived = time.perf_counter()
        with self._slots.borrow() as slot:
            work.wait_ms = (time.perf_counter() - arrived) * 1000
            reuse = self._arm.cache == "shared" and bool(slot.holds or slot.number == ANY_SLOT)
            ours = shared_start(slot.holds, parts[0].prompt.ids)
            if reuse:
                self._common_prefix = ours
            slot.holds = []  # until it is known again, should a request fail
            for job in _jobs(parts):
                work.done.append((job, self._complete(job, slot.number, reuse, work)))
                reuse = True
            slot.holds = parts[-1].prompt.ids
        if (work.done[0][1].cached_tokens or 0) > len(ours) and slot.number != ANY_SLOT:
            self._warn_of_replay()

    def _warn_of_replay(self) -> None:
        """Warn once that the server filled a named slot from its cache in RAM."""
        if _REPLAYED not in self._warnings:
            self._warnings.append(_REPLAYED)
            logging.getLogger("bench").warning("%s: %s", self._arm.label, _REPLAYED)

    def _complete(
        self, job: Job, slot: int, reuse: bool, work: CaseWork | None = None
    ) -> JobResult:
        body = wire.body(job, self._renderer.tokenizer, slot=slot, reuse=reuse)
        return wire.result(job, self._post("/completion", _named_model(self._arm) | body, work))


def preview(arm: Arm, request: Request) -> list[dict[str, object]]:
    endpoint, renderer = Endpoint(arm), Renderer(arm)
    parts = LlamaServerBackend.job_makers[arm.method](arm, renderer, request)
    bodies = (
        wire.body(job, renderer.tokenizer, slot=0, reuse=index > 0 or arm.cache == "shared")
        for index, job in enumerate(_jobs(parts))
    )
    path = f"{endpoint.root}/completion"
    return [endpoint.preview(path, _named_model(arm) | body) for body in bodies]


def _jobs(parts: Sequence[Part]) -> list[Job]:
    return [job for part in parts for job in part.jobs]


def _named_model(arm: Arm) -> dict[str, object]:
    return {"model": name} if (name := served_model(arm)) else {}
