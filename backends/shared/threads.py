"""The threads that every in-process engine gets, so that none has an advantage."""

import os
from concurrent.futures import ThreadPoolExecutor

import joblib
import psutil

# Each thread that calls an engine gets its own OpenMP team. Once the teams outnumber the cores,
# OpenMP stops spinning and every operation pays for a wake-up. So one thread does all the work.
model_thread = ThreadPoolExecutor(1, thread_name_prefix="bench-model")


def default_threads() -> int:
    """Return the physical cores that this process may use. Hyperthreads slow matrix work down.

    joblib knows the process's affinity and a container's CPU quota.
    """
    limits = [joblib.cpu_count(), psutil.cpu_count(logical=False)]
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()  # a list, if nested
    return int(min(filter(None, [*limits, asked.isdecimal() and int(asked)])))
