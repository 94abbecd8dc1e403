"""The audit: which requests are checked against the fallback, and what that has shown so far."""

import logging
import random
import threading
import time
from collections import deque
from dataclasses import dataclass, field

from bench.cascade.audit_file import AuditFile
from bench.cascade.detector import Detector
from bench.core.errors import BenchError

log = logging.getLogger("bench")

DEFAULT_SHARE = 0.02
SUSPICIOUS_SPEED_UP = 10
_SAVE_EVERY_S = 1
_RECENT_AUDITS = 100
_MAX_LOST = 30
"""How many recent audits may get no reply. Those may be just the ones that would differ."""


@dataclass(frozen=True)
class Sample:
    """A request's random draw for the audit. At the default rate, every request is drawn."""

    draw: float = field(default_factory=random.random)
    rate: float = 1

    @property
    def is_drawn(self) -> bool:
        return self.draw < self.rate


NEVER_DRAWN = Sample(draw=1, rate=0)


@dataclass(frozen=True)
class AuditStatus:
    sampled: int
    """The requests that the audit has judged, whichever arm answered them."""
    changed: int
    """How many of those the first arm answered, and differently from the fallback."""
    lost: int
    """The audits to which the fallback gave no reply."""
    budget: float
    is_broken: bool


class Audit:
    """Samples requests, and tests whether the budget holds. Threads may share it.

    The budget is on all requests, so the sample is drawn from all. One that fell back has the
    fallback's answer, and needs no call to count as unchanged.
    """

    def __init__(
        self,
        label: str,
        share: float,
        budget: float,
        file: AuditFile | None = None,
        seed: int | None = None,
    ) -> None:
        self.label, self._share, self._file = label, share, file
        self._detector = (file.load() if file else None) or Detector(budget)
        self._chance = random.Random(seed)
        self._lock = threading.Lock()
        self._fallen_back = self._lost = 0
        self._recently_lost: deque[bool] = deque(maxlen=_RECENT_AUDITS)
        self._saved_s = time.monotonic()
        if file:
            self._detector = file.save(self._detector)  # fails now if it can't be written
        if self.is_broken:
            log.error("%s", self.alarm())

    @property
    def is_broken(self) -> bool:
        return self._detector.is_broken

    def status(self) -> AuditStatus:
        detector = self._detector
        return AuditStatus(
            detector.sampled, detector.changed, self._lost, detector.budget, detector.is_broken
        )

    def draw(self) -> Sample:
        with self._lock:
            # The rate depends only on the past, which keeps the test valid.
            speed_up = SUSPICIOUS_SPEED_UP if self._detector.is_suspicious else 1
            return Sample(self._chance.random(), min(1, self._share * speed_up))

    def enter(self, *, kept: bool) -> int | None:
        """Take note of a drawn request. If it must be checked, return the ticket for `settle`.

        The ticket is how many fallen-back requests were drawn since the last kept one. They count
        only with its outcome, so that a slow or failing fallback can't tilt the sample.
        """
        with self._lock:
            if not kept:
                self._fallen_back += 1
                return None
            ticket, self._fallen_back = self._fallen_back, 0
            return ticket

    def settle(self, ticket: int, changed: bool | None) -> None:
        """Count a checked request. `changed` is None if the fallback gave no reply."""
        with self._lock:
            if self.is_broken:
                return
            self._recently_lost.append(changed is None)
            if changed is None:
                self._lost += 1
                if sum(self._recently_lost) >= _MAX_LOST:
                    self._detector.is_broken = self._detector.is_blind = True
            else:
                for _ in range(ticket):
                    self._detector.observe(False)
                self._detector.observe(changed)
            if self.is_broken or time.monotonic() > self._saved_s + _SAVE_EVERY_S:
                self._save()
            if self.is_broken:
                log.error("%s", self.alarm())

    def close(self) -> None:
        with self._lock:
            self._save()

    def alarm(self) -> str:
        detector = self._detector
        cause = (
            f"THE BUDGET IS BROKEN. The audit has proven that over {100 * detector.budget:g}% of "
            "requests get an answer that differs from the fallback's"
        )
        if detector.is_blind:
            cause = (
                f"THE BUDGET CAN'T BE CHECKED. {_MAX_LOST} of the last {_RECENT_AUDITS} audits "
                "got no reply from the fallback"
            )
        return (
            f"{self.label}: {cause}, so all requests now go to the fallback. "
            "To clear this alarm, get a new certificate with `bench fit --certify`."
        )

    def _save(self) -> None:
        self._saved_s = time.monotonic()
        try:
            if self._file:
                self._detector = self._file.save(self._detector)
        except BenchError as error:
            log.error("%s: %s A restart would forget the audit.", self.label, error)
