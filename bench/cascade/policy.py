"""Who answers a request. The gateway, a served cascade and a measured one all decide here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from bench.arms.contract import Reply
from bench.cascade.audit import Audit, Sample
from bench.cascade.certificate import Certificate
from bench.cascade.reasons import Reason
from bench.core.answers import picked
from bench.core.confidence import is_novel, is_sure, request_confidence
from bench.core.questions import Request
from bench.core.redaction import failure
from bench.core.reminders import Reminders


@dataclass(frozen=True)
class Decision:
    reason: Reason | None
    """Why the fallback answers. None if the first arm does."""
    reply: Reply | None = None
    """The first arm's reply, unless it failed or was not asked."""
    sample: Sample = field(default_factory=Sample)
    ticket: int | None = None
    """Set if the audit waits for the fallback's answer, which must then be given to `settle`."""


class Policy:
    def __init__(
        self,
        threshold: float,
        audit: Audit,
        certificate: Certificate | None = None,
        *,
        shadow: bool = False,
    ) -> None:
        self.audit, self.certificate = audit, certificate
        self._threshold, self._shadow = threshold, shadow
        self._reminders = Reminders()

    def decide(
        self, request: Request, ask_first: Callable[[], Reply], veto: Reason | None = None
    ) -> Decision:
        """Ask the first arm unless something forbids it, and keep its reply if it is sure.

        `veto` is the caller's reason why the threshold does not hold for this request.
        """
        if veto:
            return Decision(veto)
        if self.audit.is_broken:
            self._reminders.warn("budget", self.audit.alarm())
            if not self._shadow:
                return Decision("budget")
        # Drawn before anything is known of the request, so that the sample is a fair one.
        sample, reply = self.audit.draw(), None
        reason: Reason | None = "shadow" if self._shadow else None
        try:
            reply = ask_first()
        except Exception as error:  # however the first arm fails, the fallback can answer
            cause = failure(error, request)
            self._reminders.warn("failed", f"{self.audit.label}: the first arm failed: {cause}")
            reason = "failed"
        if reply and not is_sure(request_confidence(reply.answers), self._threshold):
            reason = "novel" if is_novel(reply.answers) else "unsure"
        # In shadow mode the audit judges what the cascade would have done.
        ticket = self.audit.enter(kept=reason in (None, "shadow")) if sample.is_drawn else None
        return Decision(reason, reply, sample, ticket)

    def settle(self, decision: Decision, options: Mapping[str, str] | None) -> None:
        """Give the audit the fallback's picks: {} if it refused, and None if it never replied."""
        if decision.ticket is None or decision.reply is None:
            return
        ours = {name: picked(answer) for name, answer in decision.reply.answers.items()}
        ours |= self.certificate.constants if self.certificate else {}
        changed = None
        if options is not None:
            # A question that the fallback was not asked can't differ.
            changed = not options or any(
                options.get(name, ours[name]) != ours[name] for name in ours
            )
        self.audit.settle(decision.ticket, changed)
