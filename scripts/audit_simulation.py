"""The cascade's audit on simulated traffic: its false alarms, and how soon it catches a rise."""

import logging
from argparse import ArgumentParser

import numpy as np
from harness import print_row

from bench.cascade.audit import Audit

BUDGET, SHARE, KEPT = 0.01, 0.02, 0.7


def feed(audit: Audit, rate: float, requests: int, chance: np.random.Generator) -> tuple[int, int]:
    """Send requests of which `rate` are kept and changed. Gives those sent and those audited."""
    audits = 0
    for sent, draw in enumerate(chance.random(requests).tolist(), 1):
        if audit.draw().is_drawn and (ticket := audit.enter(kept=draw < KEPT)) is not None:
            audits += 1
            audit.settle(ticket, draw < rate)
            if audit.is_broken:
                return sent, audits
    return requests, audits


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=300)
    parser.add_argument("--requests", type=int, default=1_000_000)
    arguments = parser.parse_args()
    logging.disable()

    false_alarms, shares = 0, []
    delays: dict[str, list[int]] = {"at the start": [], "at the end": []}
    for seed in range(arguments.trials):
        chance = np.random.default_rng(seed)
        fresh, old = (Audit("simulated", SHARE, BUDGET, seed=2 * seed + side) for side in (0, 1))
        sent, audits = feed(old, BUDGET, arguments.requests, chance)
        false_alarms += old.is_broken
        shares.append(audits / (sent * KEPT))
        for when, audit in zip(delays, (fresh, old), strict=True):
            if not audit.is_broken:
                delays[when].append(feed(audit, 0.1, 100_000, chance)[0])

    print(
        f"Exactly at the budget for {arguments.requests:,} requests: {false_alarms} false alarms "
        f"in {arguments.trials} trials, with {np.mean(shares):.1%} of kept requests audited.\n"
    )
    print_row("a jump to 10%", "median requests to catch", "95th percentile", "within 5,000")
    print_row("---", "--:", "--:", "--:")
    for when, requests in delays.items():
        median, slow = np.percentile(requests, [50, 95])
        print_row(
            when, f"{median:,.0f}", f"{slow:,.0f}", f"{np.mean(np.less_equal(requests, 5000)):.1%}"
        )


if __name__ == "__main__":
    main()
