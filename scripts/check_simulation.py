"""How often `bench check` is right on a simulated noisy machine: the tables of docs/ci.md."""

import argparse
from collections import Counter

import numpy as np
from harness import print_row
from scipy.signal import lfilter

from bench.analysis.history import Metric
from bench.analysis.intervals import Floats
from bench.analysis.regression import Verdict, estimate_noise, history_slowdown, paired_slowdown
from bench.analysis.speed import PairedBlocks

TOLERANCE = 0.1
DRIFT = 0.17
CASE_SPREAD = 0.3
PAIRS = 240


def drift(random: np.random.Generator, steps: int, correlation: float) -> Floats:
    """The machine's slowness at each step. `correlation` ties each step to the one before."""
    shocks = random.normal(0, DRIFT, steps)
    shocks[1:] *= np.sqrt(1 - correlation**2)
    return np.exp(np.asarray(lfilter([1.0], [1.0, -correlation], shocks), dtype=np.float64))


def paired_verdicts(
    slowdown: float, metric: Metric, correlation: float, trials: int, pairs: int = PAIRS
) -> Counter[Verdict]:
    random = np.random.default_rng(1)
    verdicts: Counter[Verdict] = Counter()
    for _ in range(trials):
        slowness = drift(random, 2 * pairs, correlation).reshape(pairs, 2)
        slowness[1::2] = slowness[1::2, ::-1].copy()  # the arms swap places in every second pair
        work_ms = random.lognormal(np.log(100), CASE_SPREAD, pairs)
        before, after = work_ms * slowness[:, 0], work_ms * slowness[:, 1] * slowdown
        blocks = PairedBlocks(np.arange(pairs), after, before, after / 1000, before / 1000)
        measured = paired_slowdown(blocks, metric)
        verdicts[measured.verdict(TOLERANCE) if measured else "inconclusive"] += 1
    return verdicts


def history_verdicts(
    slowdown: float, runs: int, correlation: float, trials: int, pinned: bool = False
) -> Counter[Verdict]:
    """With `pinned`, the first run is the baseline and the others only show the noise."""
    random = np.random.default_rng(2)
    verdicts: Counter[Verdict] = Counter()
    for _ in range(trials):
        *earlier, newest = drift(random, runs + 1, correlation).tolist()
        noise = estimate_noise(earlier, detrend=pinned)
        measured = history_slowdown(newest * slowdown, earlier[:1] if pinned else earlier, noise)
        verdicts[measured.verdict(TOLERANCE)] += 1
    return verdicts


def _share(verdicts: Counter[Verdict], verdict: Verdict = "regressed") -> str:
    return f"{verdicts[verdict] / verdicts.total():.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1_000)
    trials = parser.parse_args().trials
    print_row(
        "metric", "correlation", "unchanged: regressed", "unchanged: pass", "1.25×: regressed"
    )
    metrics: tuple[Metric, ...] = ("p50", "throughput", "p95")
    for metric in metrics:
        for correlation in (0, 0.8):
            same, slower = (paired_verdicts(by, metric, correlation, trials) for by in (1, 1.25))
            print_row(metric, correlation, _share(same), _share(same, "pass"), _share(slower))
    print()
    print_row("baseline", "correlation", "unchanged: regressed", "2×: regressed", "3×: regressed")
    for runs, pinned in ((1, False), (3, False), (10, False), (20, False), (10, True)):
        name = f"the first of {runs} runs, pinned" if pinned else f"{runs} run{'s' * (runs > 1)}"
        for correlation in (0, 0.8):
            found = (history_verdicts(by, runs, correlation, trials, pinned) for by in (1, 2, 3))
            print_row(name, correlation, *map(_share, found))


if __name__ == "__main__":
    main()
