"""Answer with the first arm where it is sure, and with the fallback elsewhere."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from bench.arms.contract import (
    Arm,
    Backend,
    Description,
    Replaying,
    Reply,
    TakingTurns,
    checked_reply,
)
from bench.arms.plugin import plugin_of, replays
from bench.arms.worker import Worker, open_arm
from bench.cascade.audit import Audit
from bench.cascade.certificate import Certificate
from bench.cascade.policy import Decision, Policy
from bench.core.answers import picked
from bench.core.billing import is_priced, token_cost
from bench.core.errors import BenchError, InvalidOutputError
from bench.core.questions import Case, Request
from bench.core.redaction import failure
from bench.core.reminders import Reminders
from bench.fitting.folder import open_certified

from .options import CascadeOptions
from .subjects import audit_file

_MAX_AUDITS_IN_FLIGHT = 32
_DEFAULT_BUDGET = 0.01
_CLOSE_S = 5
_SUMMED = (
    *("prompt_tokens", "cached_tokens", "computed_tokens", "generated_tokens"),
    *("forward_passes", "requests", "wait_ms", "client_cpu_ms"),
)
_UNCERTIFIED = (
    "threshold= was given by hand, so it is uncertified: nothing bounds how many answers change. "
    "`bench fit --certify` stores a threshold with the heads."
)
_NEEDS_PROMPT = (
    "its heads read a part of the system prompt, which only a served chat call has, "
    "so the fallback answers every case."
)


class Cascade:
    def __init__(self, arm: Arm) -> None:
        self._arm = arm
        self._options = options = arm.options_as(CascadeOptions)
        self.fallback_arm, self.preamble = options.fallback, options.preamble
        if plugin_of(options.first).methods[options.first.method] == "generation":
            raise BenchError(
                f"{arm.label}: first={options.first.label} generates, so it has no probabilities "
                "and is never sure. Make it a readout, or fitted heads."
            )
        self._auditors: set[threading.Thread] = set()
        self._reminders = Reminders()
        self._replays = {id(child): replays(child) for child in arm.children.values()}
        with ExitStack() as undo:
            # The fallback opens first, since it fails sooner. Its outage must not stop a restart.
            self.fallback = open_arm(replace(options.fallback, may_be_down=arm.live))
            undo.callback(self.fallback.close)
            self.first, certificate = open_certified(options.first)
            undo.callback(self.first.close)
            self.policy = _policy(arm, certificate)
            undo.pop_all()
        # Such heads learned from a part of the system prompt, which a bare request lacks.
        self._needs_prompt = bool(certificate and certificate.coverage.reads_the_prompt)

    def describe(self) -> Description:
        first, fallback = self.first.describe(), self.fallback.describe()
        names = first.model or self._options.first.label, fallback.model or self.fallback_arm.label
        return replace(
            first,
            model=", then ".join(names),
            temperature=None,
            url=fallback.url or first.url,
            versions=first.versions | fallback.versions,
            warnings=[
                *first.warnings,
                *(f"its fallback: {text}" for text in fallback.warnings),
                *([] if self._options.threshold is None else [_UNCERTIFIED]),
                *([_NEEDS_PROMPT] if self._needs_prompt and not self._arm.live else []),
            ],
        )

    def answer(self, request: Request) -> Reply:
        decision = self._decide(request, partial(self._ask, self.first, request))
        ask = partial(self._ask, self.fallback, request)
        if decision.reason:
            return self._fall_back(decision, ask)
        if decision.ticket is not None:
            auditor = threading.Thread(target=self._audit, args=(decision, request), daemon=True)
            self._auditors.add(auditor)
            auditor.start()
            if len(self._auditors) > _MAX_AUDITS_IN_FLIGHT:
                auditor.join()
        return self._combined_reply(decision, None)

    def replay(self, case: Case) -> Reply:
        """Answer a logged case. Its latency is the sum of the asked arms', measured or logged."""
        spent_ms: list[float | None] = []

        def ask(backend: Backend, arm: Arm) -> Reply:
            if self._replays[id(arm)] and isinstance(backend, Replaying):
                reply = backend.replay(case)
                spent_ms.append(reply.latency_ms)
                return checked_reply(case.request, reply)
            started = time.perf_counter()
            try:
                return self._ask(backend, case.request)
            finally:
                spent_ms.append((time.perf_counter() - started) * 1000)

        decision = self._decide(case.request, partial(ask, self.first, self._options.first))
        if decision.reason:
            reply = self._fall_back(decision, partial(ask, self.fallback, self.fallback_arm))
        else:
            reply = self._combined_reply(decision, None)
        return replace(reply, latency_ms=None if None in spent_ms else sum(filter(None, spent_ms)))

    def take_turn(self) -> None:
        for backend in (self.fallback, self.first):
            if isinstance(backend, Worker):
                backend.revive()
            if isinstance(backend, TakingTurns):
                backend.take_turn()

    def forget(self) -> None:
        self.first.forget()
        self.fallback.forget()

    def close(self) -> None:
        deadline = time.monotonic() + _CLOSE_S
        for auditor in list(self._auditors):
            if auditor.is_alive():
                auditor.join(max(0, deadline - time.monotonic()))
        self.policy.audit.close()
        try:
            self.first.close()
        finally:
            # Freeing an engine under a call that is still running can crash the process.
            if not self._auditors or isinstance(self.fallback, Worker):
                self.fallback.close()

    def _decide(self, request: Request, ask_first: Callable[[], Reply]) -> Decision:
        return self.policy.decide(request, ask_first, "prompt" if self._needs_prompt else None)

    def _fall_back(self, decision: Decision, ask: Callable[[], Reply]) -> Reply:
        options = None
        try:
            reply = ask()
            options = {name: picked(answer) for name, answer in reply.answers.items()}
        except BenchError as error:
            options = {} if isinstance(error, InvalidOutputError) else None
            error.args = (f"the fallback failed: {error}",)
            raise
        finally:
            self.policy.settle(decision, options)
        return self._combined_reply(decision, reply)

    def _ask(self, backend: Backend, request: Request) -> Reply:
        if self._arm.live and isinstance(backend, Worker):
            backend.revive()
        return checked_reply(request, backend.answer(request))

    def _audit(self, decision: Decision, request: Request) -> None:
        try:
            self._fall_back(decision, partial(self._ask, self.fallback, request))
        except Exception as error:  # the client has its answer already
            cause = failure(error, request)
            self._reminders.warn("audit", f"{self._arm.label}: an audit got no answer: {cause}")
        self._auditors.discard(threading.current_thread())

    def _combined_reply(self, decision: Decision, fallen_back: Reply | None) -> Reply:
        """Return the final answers, with the counts and the cost of both arms."""
        calls = [(self._options.first, decision.reply), (self.fallback_arm, fallen_back)]
        replies = [reply for _, reply in calls if reply]
        counts: dict[str, Any] = {}
        for name in _SUMMED:
            known = [count for reply in replies if (count := getattr(reply, name)) is not None]
            counts[name] = sum(known) if known else None
        is_shadowed = self._options.shadow and decision.reply
        costs = [_cost(arm, reply) for arm, reply in calls if reply]
        is_billed = None not in costs and any(is_priced(arm.keys) for arm, _ in calls)
        return Reply(
            answers=replies[-1].answers,
            answered_by="fallback" if fallen_back else "first",
            first_answers=replies[0].answers if is_shadowed else None,
            cost=sum(filter(None, costs)) if is_billed else None,
            cache_hit=replies[-1].cache_hit,
            exchanges=[exchange for reply in replies for exchange in reply.exchanges],
            **counts,
        )


def _cost(arm: Arm, reply: Reply) -> float | None:
    if reply.cost is not None:
        return reply.cost
    return token_cost(arm.keys, reply.prompt_tokens, reply.generated_tokens)


def _policy(arm: Arm, certificate: Certificate | None) -> Policy:
    options = arm.options_as(CascadeOptions)
    threshold = options.threshold
    if threshold is None:
        if not certificate or "temperature" in options.first.keys:
            raise BenchError(
                f"{arm.label}: first={options.first.label} has no certificate. Fit heads with "
                "`bench fit --certify` and give them no temperature=, or give threshold=."
            )
        threshold = certificate.threshold
    budget = options.budget or (certificate.budget if certificate else _DEFAULT_BUDGET)
    # A measured run is not audited by default, since the extra calls would slow the next case.
    share = 1 if options.shadow else options.audit if arm.live or "audit" in arm.keys else 0
    file = audit_file(options, threshold, budget, certificate) if arm.live else None
    audit = Audit(arm.label, share, budget, file)
    return Policy(threshold, audit, certificate, shadow=options.shadow)
