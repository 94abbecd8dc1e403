"""How near `bench sweep rate` comes to the limits of simulated queues, and how long it takes."""

import argparse
import heapq
from dataclasses import dataclass
from itertools import islice

import numpy as np

from bench.analysis.sweep.capacity import Capacity, RateRun, capacity
from bench.runner.schedule import arrivals_s
from bench.sweep.search import Search, typical_seed


@dataclass(frozen=True)
class Queue:
    servers: int
    service_ms: float
    is_exponential: bool
    p95_ms: float

    def attempt(self, rate: float, requests: int, seed: int) -> RateRun:
        due_s = np.fromiter(islice(arrivals_s(rate, seed, 0), requests), float)
        draws = np.random.default_rng(seed).exponential(size=requests) ** self.is_exponential
        free_s, latencies_s = [0.0] * self.servers, []
        for arrival_s, service_s in zip(due_s, draws * self.service_ms / 1000, strict=True):
            done_s = max(arrival_s, free_s[0]) + service_s
            heapq.heapreplace(free_s, done_s)
            latencies_s.append(done_s - arrival_s)
        return RateRun(rate, due_s, 1000 * np.array(latencies_s))

    def limit(self, requests: int = 200_000) -> float:
        low, high = 0.0, 1000 * self.servers / self.service_ms
        for _ in range(8):
            rate = (low + high) / 2
            holds = np.percentile(self.attempt(rate, requests, 0).latencies_ms, 95) <= self.p95_ms
            low, high = (rate, high) if holds else (low, rate)
        return (low + high) / 2

    def searched(self, seed: int) -> tuple[Capacity, float]:
        """What the search finds, and its seconds."""
        search = Search({"p95": self.p95_ms}, self.service_ms / 1000)
        attempts: list[RateRun] = []
        while step := search.next_attempt(attempts):
            first_seed = 1000 * (100 * seed + len(attempts))
            attempts.append(self.attempt(*step, typical_seed(first_seed, step[1])))
        took_s = sum((done.arrivals_s + done.latencies_ms / 1000).max() for done in attempts)
        return capacity(attempts, search.objective), took_s


QUEUES = (
    Queue(1, 20, False, 100),
    Queue(1, 50, False, 300),
    Queue(1, 100, False, 300),
    Queue(4, 100, False, 300),
    Queue(1, 30, True, 300),
    Queue(4, 50, True, 300),
    Queue(1, 20, False, 5000),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    trials = parser.parse_args().trials
    for queue in QUEUES:
        limit = queue.limit()
        found, took_s = zip(*map(queue.searched, range(trials)), strict=True)
        errors = np.array([one.rate / limit - 1 for one in found])
        inside = np.mean([(one.low or 0) <= limit <= (one.high or np.inf) for one in found])
        print(
            f"{queue}: limit {limit:.1f}/s, within 15% in {np.mean(abs(errors) <= 0.15):.0%}, "
            f"bias {errors.mean():+.1%}, bracketed in {inside:.0%}, at most {max(took_s):.0f} s"
        )


if __name__ == "__main__":
    main()
