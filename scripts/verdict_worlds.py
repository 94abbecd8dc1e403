"""How often a yes or a pass is wrong, in invented worlds whose truth is known.

Each world plants a random mix of traps, and is judged by the code behind `compare` and `check`.
"""

import argparse
from collections import Counter
from dataclasses import dataclass

import numpy as np
from harness import print_row

from bench.analysis.answers.labels import NO_LABELS, SheetLabels, with_labels
from bench.analysis.answers.switch import may_switch
from bench.analysis.gate.checks import Gate, exit_status
from bench.analysis.gate.history import Match
from bench.analysis.gate.regression import check
from bench.analysis.matching import answer_pairs, shared_cases
from bench.analysis.summary import latency_row
from bench.core.questions import FieldType
from bench.results.rows import CaseRow, Run, RunRow

ALLOWED_DROP = 0.03
TOLERANCE = 0.1
ANSWER_FLAWS = ("loses accuracy", "loses a rare option", "fails")
SPEED_FLAWS = ("is slower", "wears out", "is slower on a thread's later messages")
FLAWS = (*ANSWER_FLAWS, *SPEED_FLAWS)
_OPTIONS = ("common", "usual", "other", "rare")
_JUST_OVER = 1.01
_THREAD = 5


@dataclass(frozen=True)
class World:
    baseline: Run
    candidate: Run
    labels: SheetLabels


def invent(rng: np.random.Generator, flaw: str | None, states: int | None = None) -> World:
    """With no `flaw`, the candidate is as right and as fast, though it answers differently."""
    states = states or int(rng.choice([10, 40, 150, 400]))
    shape = states, int(rng.choice([1, 1, 2, 6]))
    # Half of the flaws are only just over the limit, where a wrong yes is likeliest.
    excess = _JUST_OVER if rng.random() < 0.5 else rng.uniform(1, 4)
    gold = rng.choice(4, shape, p=[0.55, 0.3, 0.13, 0.02])
    # Within a state, the questions either stand alone or fall together.
    draw = rng.random((states, 1) if rng.random() < 0.5 else shape) * np.ones(shape)
    swaps = rng.choice([0, 0.01])
    loss = ALLOWED_DROP * excess if flaw == "loses accuracy" else 0
    ours_wrong, theirs_wrong = (draw < swaps + loss) | (draw > 0.95), draw > 0.95 - swaps
    ours, theirs = (np.where(wrong, (gold + 1) % 3, gold) for wrong in (ours_wrong, theirs_wrong))
    if flaw == "loses a rare option":
        gold[0, 0] = theirs[0, 0] = 3
        ours[ours == 3] = 0
    lost = (ours_wrong & ~theirs_wrong).any(1)
    ours_failed = rng.random(states) < (ALLOWED_DROP * excess if flaw == "fails" else 0)
    theirs_failed = rng.random(states) < rng.choice([0, 0.005])
    if flaw and rng.random() < 0.3:  # an outage hides the very cases that the candidate loses
        theirs_failed |= lost

    labelling = rng.choice(["all", "sheet", "random", "easy", "none"] if flaw else ["all", "sheet"])
    has_gold = {
        "all": np.ones(states, bool),
        "random": rng.random(states) < 0.3,
        "easy": ~lost,
    }.get(labelling, np.zeros(states, bool))
    on_sheet = rng.random(states) < (rng.choice([0.3, 1]) if flaw else 0.8)
    sheet = {
        (f"s{state}", f"q{question}"): _OPTIONS[gold[state, question]]
        for state, question in np.argwhere((ours != theirs) & on_sheet[:, None])
    }

    copies = np.minimum(rng.zipf(2.5, states), 20) if rng.random() < 0.5 else np.ones(states, int)
    order = rng.permutation(np.repeat(np.arange(states), copies * (20 if states == 10 else 1)))
    if flaw == "wears out":
        order = np.tile(order, 4)
    is_threaded = flaw == "is slower on a thread's later messages"
    drift = (
        np.exp(np.cumsum(rng.normal(0, 0.02, len(order)))) * rng.lognormal(4, 0.3, states)[order]
    )
    ours_ms, theirs_ms = drift * rng.lognormal(0, rng.choice([0.03, 0.15]), (2, len(order)))
    slower = 1 + TOLERANCE * excess
    is_first = np.isin(range(len(order)), np.unique(order, return_index=True)[1])
    if flaw == "is slower":
        ours_ms *= slower
    elif flaw == "wears out":  # as fast as the baseline for the first quarter of its calls
        _slow_down(ours_ms, np.arange(len(order)) >= len(order) // 4, slower)
    elif is_threaded:  # a thread opens with a long message, and the rest are short
        is_short = ~np.isin(range(len(order)), np.unique(order // _THREAD, return_index=True)[1])
        for latency_ms in (ours_ms, theirs_ms):
            latency_ms[is_short] /= 5
        _slow_down(ours_ms, is_short, slower)
    if rng.random() < 0.5 and flaw not in SPEED_FLAWS[1:]:  # the candidate caches its answers
        ours_ms[~is_first] = 0.01

    def run(label: str, picks: np.ndarray, failed: np.ndarray, latency_ms: np.ndarray) -> Run:
        names = [f"q{question}" for question in range(shape[1])]
        types: dict[str, FieldType] = dict.fromkeys(names, "choice")
        cases = [
            CaseRow(
                id=str(number),
                case_hash=f"s{state}",
                unit=f"thread {state // _THREAD}" if is_threaded else None,
                block=number,
                started_s=100.0 * number,
                latency_ms=float(latency_ms[number]),
                types=types,
                answers={
                    name: {"type": "choice", "choice": _OPTIONS[pick]}
                    for name, pick in zip(names, picks[state], strict=True)
                    if not failed[state]
                },
                error="down" if failed[state] else None,
                gold={
                    name: _OPTIONS[option]
                    for name, option in zip(names, gold[state], strict=True)
                    if has_gold[state]
                },
            )
            for number, state in enumerate(order)
        ]
        same = dict.fromkeys(("group", "time", "task", "task_hash", "backend", "method"), "")
        header = {**same, "run": label, "label": label, "planned_cases": len(cases)}
        return Run(RunRow.model_validate(header), cases)

    return World(
        run("baseline", theirs, theirs_failed, theirs_ms),
        run("candidate", ours, ours_failed, ours_ms),
        SheetLabels(sheet, frozenset(["baseline", "candidate"]))
        if labelling == "sheet"
        else NO_LABELS,
    )


def _slow_down(latency_ms: np.ndarray, affected: np.ndarray, overall: float) -> None:
    """Slow the `affected` calls, so that all of the calls take `overall` times as long."""
    latency_ms[affected] *= 1 + (overall - 1) * latency_ms.sum() / latency_ms[affected].sum()


def verdicts(world: World, *, has_budget: bool) -> tuple[bool, bool]:
    """Whether `compare` says yes, and whether `check` passes."""
    runs = {"baseline": world.baseline, "candidate": world.candidate}
    pairs = list(answer_pairs(shared_cases(world.candidate, world.baseline)))
    switch = may_switch(with_labels(pairs, world.labels, *runs.values()), ALLOWED_DROP)
    match = Match(latency_row(world.candidate), "paired", [latency_row(world.baseline)])
    gate = Gate(tolerance=TOLERANCE, max_accuracy_drop=100 * ALLOWED_DROP if has_budget else None)
    found = check(match, gate, lambda row: runs[row.run], world.labels)
    return switch.answer == "yes", exit_status([found]) == 0


def rates(flaw: str | None, trials: int, states: int | None = None) -> tuple[float, float]:
    """The shares of worlds with a yes, and with a pass."""
    rng, counts = np.random.default_rng(0), Counter[str]()
    has_budget = flaw not in SPEED_FLAWS  # or a doubt about answers would hide a wrong pass
    for _ in range(trials):
        yes, passed = verdicts(invent(rng, flaw, states), has_budget=has_budget)
        assert yes or not (passed and has_budget), "check passed what compare would not"
        counts.update(yes=yes, passed=passed)
    return counts["yes"] / trials, counts["passed"] / trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1_000)
    trials = parser.parse_args().trials
    print_row("the candidate", "distinct states", "yes", "pass")
    worlds = [*((flaw, None) for flaw in FLAWS), (None, 400), (None, 1_500)]
    for flaw, states in worlds:
        yes, passed = rates(flaw, trials, states)
        shown = "" if flaw in SPEED_FLAWS else f"{yes:.1%}"
        print_row(
            flaw or "is sound", f"{states:,}" if states else "10 to 400", shown, f"{passed:.1%}"
        )


if __name__ == "__main__":
    main()
