"""How often a certificate breaks its budget, and how much it answers alone.

A trial logs invented traffic, runs `bench fit --certify` on it, and then counts the answers that
change in the traffic that follows. With --task, a public task's training split is the log instead,
its gold stands in for the router, and its test split is the traffic that follows.
"""

import logging
import os
from argparse import ArgumentParser
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from harness import print_row
from starlette.responses import Response
from traffic_worlds import WORLDS, Call, World

from bench.cascade.coverage import Reading
from bench.cascade.policy import Decision
from bench.chat.calls import ChatCall
from bench.core.answers import picked
from bench.core.questions import Request, as_text
from bench.serve.answering import route
from bench.serve.call import Call as ServedCall
from bench.serve.call_log import CallLog
from bench.serve.relaying import FallbackResult
from bench.serve.watching import CertifiedHeads
from bench.settings.model import FitSettings, TaskSettings
from bench.tasks.loading import load_task, shuffled
from bench.workflows.certify import certify_heads
from bench.workflows.serving import load_certified

LOGGED, FOLLOWING = 3000, 4000


def certified(log: Path, budget: float, features: str | None) -> CertifiedHeads | None:
    settings, folder = FitSettings.of(task=str(log), features=features), log.with_name("heads")
    found = certify_heads(settings, folder, budget)
    return load_certified(settings, {}, folder) if found.in_force else None


def decide(heads: CertifiedHeads, call: Call) -> tuple[ServedCall, Decision]:
    """Route a call as the gateway does. No audit is settled, so no alarm can hide a failure."""
    reading = heads.certificate.coverage.certified(ChatCall.read(call.request), heads.schema)
    if not isinstance(reading, Reading):
        return ServedCall.forwarded(call.request), Decision(reading)
    request = Request(state=reading.state, questions=heads.questions)
    asked = ServedCall(request, lambda reply: Response(), chat=call.request, schema=heads.schema)
    return asked, route(asked, heads.backend, heads.policy).decision


def measure(heads: CertifiedHeads | None, calls: Iterable[Call]) -> tuple[float, float]:
    """Return the shares of the calls that are answered alone, and that are changed."""
    alone, changed = [], []
    for call in calls if heads else ():
        assert heads
        decision = decide(heads, call)[1]
        picks = [picked(one) for one in decision.reply.answers.values()] if decision.reply else []
        alone.append(decision.reason is None)
        changed.append(decision.reason is None and picks != [call.team])
    return fmean(alone or [0]), fmean(changed or [0])


def serve(heads: CertifiedHeads, calls: Iterable[Call], path: Path) -> None:
    """Append calls to the log as a gateway would: without a reply where the heads answer alone."""
    with closing(CallLog(path)) as log:
        for call in calls:
            asked, decision = decide(heads, call)
            is_asked = decision.reason or decision.ticket is not None
            log.write(asked, decision, FallbackResult(call.response) if is_asked else None)


def trial(name: str, seed: int, budget: float) -> tuple[float, float]:
    world = World(name, seed)
    # The heavy hitter's answer changes somewhere in the first nine tenths of the log.
    changes_at = LOGGED * (seed % 10) // 10
    with TemporaryDirectory() as folder:
        log = Path(folder, "calls.jsonl")
        log.write_text("".join(call.line for call in world.calls(LOGGED, changes_at=changes_at)))
        heads = certified(log, budget, "tfidf")
        if heads and name == "served":
            serve(heads, world.calls(3 * LOGGED), log)
            heads = certified(log, budget, "tfidf")
        return measure(heads, world.calls(FOLLOWING))


def public_calls(task: str) -> list[Call]:
    """Return a task of one choice as calls, in a random order."""
    cases = shuffled(load_task(TaskSettings(task=task)).cases, 0)
    [question] = cases[0].request.questions.values()
    properties = {"team": {"type": "string", "enum": list(getattr(question, "options", ()))}}
    schema = {"type": "object", "properties": properties, "required": ["team"]}
    response_format = {"type": "json_schema", "json_schema": {"name": "Route", "schema": schema}}
    return [
        Call(
            {
                "model": "router",
                "messages": [{"role": "user", "content": as_text(case.request.state)}],
                "response_format": response_format,
            },
            *case.gold_options.values(),  # type: ignore[arg-type]
        )
        for case in cases
    ]


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", nargs="+", choices=WORLDS, default=WORLDS)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--budget", type=float, default=0.05)
    parser.add_argument("--task", help="a public task of one choice, such as banking77")
    flags = parser.parse_args()
    logging.disable()
    with TemporaryDirectory() as folder:
        os.environ["XDG_STATE_HOME"] = folder
        if flags.task:
            log, calls = Path(folder, "calls.jsonl"), public_calls(f"{flags.task}-train")[:10_000]
            log.write_text("".join(call.line for call in calls))
            heads = certified(log, flags.budget, None)
            alone, changed = measure(heads, public_calls(flags.task))
            print(f"Certified to answer {heads.certificate.share if heads else 0:.1%} alone.")
            print(f"On the test split it answers {alone:.1%} alone, and changes {changed:.2%}.")
            return
        print_row("traffic", "answered alone", "changed", "trials that broke the budget")
        print_row("---", "--:", "--:", "--:")
        for name in flags.worlds:
            found = [trial(name, seed, flags.budget) for seed in range(flags.trials)]
            shares, changes = zip(*found, strict=True)
            broken = f"{sum(change > flags.budget for change in changes)} of {flags.trials}"
            print_row(name, f"{fmean(shares):.0%}", f"{fmean(changes):.1%}", broken)


if __name__ == "__main__":
    main()
