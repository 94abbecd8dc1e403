"""Many clients on one `bench serve`, with malformed requests and hang-ups mixed in.

Exits with 1 on an unexpected status, an answer that belongs to another request, or growing memory.
"""

import json
import random
import statistics
import sys
import time
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import httpx
import psutil
import zstandard
from local_servers import (
    Server,
    server,
    tiny_model,
)

from bench.core.answers import Answer, probabilities_of

ROUTE = "/v1/systemone"
ZSTD = {"Content-Encoding": "zstd"}
WORDS = ["charged", "twice", "refund", "late", "broken", "thanks", "order", "login", "slow", "why"]
KNOWN_REQUESTS = 200
TOLERANCE = 1e-4
FLAT_GROWTH = 0.02


def make_request(seed: int) -> dict[str, Any]:
    """The same questions about a state of its own, so that only the probabilities tell it apart."""
    chance = random.Random(seed)
    return {
        "state": " ".join([str(seed), *chance.choices(WORDS, k=chance.randint(3, 80))]),
        "questions": {
            "topic": {"type": "choice", "instructions": "Topic?", "criteria": dict.fromkeys(WORDS)},
            "urgent": {"type": "noul", "instructions": "Urgent?"},
            "anger": {"type": "score", "instructions": "Anger?", "criteria": ["low", "high"]},
        },
    }


def encoded(**changes: object) -> bytes:
    return json.dumps(make_request(0) | changes).encode()


MALFORMED: list[tuple[bytes, dict[str, str], int]] = [
    (encoded()[:-9], {}, 422),
    (b"\xff\xfe\x00", {}, 422),
    (b"[" * 10_000, {}, 422),
    (b"not zstd", ZSTD, 422),
    (encoded(state=None), {}, 422),
    (encoded(state="\ud83d"), {}, 422),
    (encoded(state="1" * 9_000), {}, 422),
    (encoded(assets={"photo": {"data_base64": "AA=="}}), {}, 422),
    (encoded(questions={"q": {"type": "box"}}), {}, 422),
    (encoded(questions={"q": {"type": "regex", "pattern": "a+"}}), {}, 422),
    (zstandard.compress(b" " * 2**26), ZSTD, 413),
]


def shares(response: httpx.Response) -> list[float]:
    answers: dict[str, Answer] = response.json()["answers"]
    return [
        share for answer in answers.values() for share in (probabilities_of(answer) or {}).values()
    ]


def take_turn(client: httpx.Client, chance: random.Random, known: list[list[float]]) -> str:
    """Sends one request and names the outcome. A fault's name starts with FAULT."""
    kind = chance.choices(["known", "new", "malformed", "hang-up"], [50, 25, 20, 5])[0]
    if kind == "malformed":
        body, headers, status = chance.choice(MALFORMED)
        got = client.post(ROUTE, content=body, headers=headers).status_code
        return f"malformed, refused with {got}" if got == status else f"FAULT: malformed got {got}"
    seed = chance.randrange(len(known)) if kind == "known" else chance.getrandbits(48)
    request = make_request(seed)
    if kind == "hang-up":
        with suppress(httpx.ReadTimeout):
            client.post(ROUTE, json=request, timeout=httpx.Timeout(60, read=0.02))
        return "hung up"
    tag = chance.getrandbits(48)
    request["questions"] = {
        f"{name}-{tag}": question for name, question in request["questions"].items()
    }
    response = client.post(ROUTE, json=request)
    if response.status_code != 200:
        return f"FAULT: a valid request got {response.status_code}"
    if response.json()["answers"].keys() != request["questions"].keys():
        return "FAULT: another request's question ids"
    if kind == "new":
        return "new state, ids checked"
    gap = max(abs(a - b) for a, b in zip(shares(response), known[seed], strict=True))
    return "ids and probabilities checked" if gap < TOLERANCE else "FAULT: other probabilities"


def connect(served: Server) -> httpx.Client:
    return httpx.Client(base_url=served.url, timeout=60, trust_env=False)


def soak(
    served: Server,
    clients: int,
    seconds: float,
    turn: Callable[[int, httpx.Client, random.Random], str],
) -> bool:
    def keep_asking(number: int) -> Counter[str]:
        chance, outcomes = random.Random(number), Counter[str]()
        while time.monotonic() < end:
            outcomes[turn(number, connections[number], chance)] += 1
        return outcomes

    watcher, *connections = (connect(served) for _ in range(clients + 1))
    memory_mb, health_ms = [], []
    end = time.monotonic() + seconds
    with ThreadPoolExecutor(clients) as pool:
        counts = pool.map(keep_asking, range(clients))
        while time.monotonic() < end:
            memory_mb.append(psutil.Process(served.pid).memory_info().rss / 2**20)
            health_ms.append(
                watcher.get("/health").raise_for_status().elapsed.total_seconds() * 1000
            )
            time.sleep(0.25)
        outcomes = sum(counts, Counter[str]())

    size = len(memory_mb) // 4
    quarters = [statistics.median(memory_mb[n * size : (n + 1) * size]) for n in range(4)]
    print(f"{clients} clients for {seconds:.0f} s: {outcomes.total():,} requests")
    for outcome, count in sorted(outcomes.items()):
        print(f"{count:>8,}  {outcome}")
    print("memory by quarter:", ", ".join(f"{median:.0f}" for median in quarters), "MiB")
    print(f"/health: median {statistics.median(health_ms):.0f} ms, slowest {max(health_ms):.0f} ms")
    # The first quarter fills the caches.
    flat = quarters[3] < quarters[1] * (1 + FLAT_GROWTH)
    return flat and not any(outcome.startswith("FAULT") for outcome in outcomes)


def soak_readout(clients: int, seconds: float) -> bool:
    # A prefix cache that is soon full, so that any later growth is a leak.
    arm = "decision,cache_mb=8,threads=1"
    with tiny_model() as model, server("bench", "--backend", arm, "--model", model) as served:
        with connect(served) as client:
            known = [
                shares(client.post(ROUTE, json=make_request(seed)))
                for seed in range(KNOWN_REQUESTS)
            ]
        return soak(
            served, clients, seconds, lambda _, client, chance: take_turn(client, chance, known)
        )


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=120)
    arguments = parser.parse_args()
    passed = soak_readout(arguments.clients, arguments.seconds)
    print("passed" if passed else "FAILED")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
