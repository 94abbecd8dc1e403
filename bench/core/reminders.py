"""Log a warning that any request might cause at most once a minute."""

import logging
import math
import time

log = logging.getLogger(__name__)

_EVERY_S = 60


class Reminders:
    def __init__(self) -> None:
        self._due_s: dict[str, float] = {}

    def warn(self, topic: str, message: str) -> None:
        now = time.monotonic()
        if now >= self._due_s.get(topic, -math.inf):
            self._due_s[topic] = now + _EVERY_S
            log.warning("%s", message)
