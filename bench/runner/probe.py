"""Time a small fixed workload between blocks, to tell a busy machine from a slow arm."""

import hashlib
import math
import time
from concurrent.futures import ThreadPoolExecutor

from bench.arms.provenance import usable_cores

_ROUNDS = 60_000
"""About 10 ms. A shorter burst would get a core at once, however busy the machine is."""
_EVERY_S = 0.25
_MAX_THREADS = 8


class MachineProbe:
    """Times a workload on several cores at once, since a model's threads wait for the slowest."""

    def __init__(self) -> None:
        self._threads = min(usable_cores(), _MAX_THREADS)
        self._last = -math.inf

    def time_ms(self, *, force: bool = False) -> float | None:
        """Time the workload, or return None if it ran a moment ago."""
        started = time.perf_counter()
        if not force and started - self._last < _EVERY_S:
            return None
        process_started = time.process_time()
        with ThreadPoolExecutor(self._threads, "bench-probe") as pool:
            work_s = [job.result() for job in [pool.submit(_work) for _ in range(self._threads)]]
        self._last = time.perf_counter()
        # What an arm's own threads take meanwhile is the arm's doing, and no excuse for it.
        arms_s = time.process_time() - process_started - sum(work_s)
        return max(*work_s, self._last - started - arms_s) * 1000


def _work() -> float:
    """Do the work and return its CPU seconds. hashlib releases the interpreter's lock."""
    started = time.thread_time()
    hashlib.pbkdf2_hmac("sha256", b"", b"", _ROUNDS)
    return time.thread_time() - started
