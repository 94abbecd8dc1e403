"""The verdict, laid out once for the terminal, Markdown and HTML, and as JSON."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from bench.analysis.calibration import TEMPERATURE_RANGE
from bench.analysis.speed import cases_to_carry
from bench.analysis.verdict import ArmFigures, PairFigures, Verdict
from bench.report import tables
from bench.report.document import Lead, Part, Section, Warnings, section
from bench.report.sentences import (
    advice,
    control_sentence,
    fallback_sentence,
    headline,
    switch_sentence,
)
from bench.report.text import number, percent, times


def verdict_document(verdict: Verdict) -> list[Section]:
    """The first section needs no title, since it opens the output."""
    first, *rest = verdict_sections(verdict)
    return [Section("", first.parts), *rest]


def verdict_json(verdict: Verdict) -> str:
    arms = [asdict(arm) for arm in verdict.arms]
    pairs = [_pair_fields(pair) for pair in verdict.pairs]
    return json.dumps({"pairs": pairs, "arms": arms, "warnings": advice(verdict)}, indent=2)


def _pair_fields(pair: PairFigures) -> dict[str, Any]:
    fields = asdict(pair)
    speed, overall = fields.pop("speed"), fields.pop("overall")
    return {
        "summary": headline(pair),
        "speedup": speed["ratio"],
        "speedup_interval": speed["interval"],
        "paired": speed["paired"],
        "blocks": speed["blocks"],
        **overall,
        **fields,
    }


SPEED = "Speed"
AGREEMENT = "Agreement"
GOLD = "Against gold"
CALIBRATION = "Calibration"


def verdict_sections(verdict: Verdict, *, matrix: bool = True) -> list[Section]:
    """`matrix` is off where a chart shows the agreement matrix instead."""
    arms, pairs = verdict.arms, verdict.main_pairs
    return [
        *section("Verdict", *_opening(verdict)),
        *section("Warnings", Warnings(advice(verdict))),
        *section(
            SPEED,
            tables.latency(arms),
            _uncarried(arms),
            " ".join(filter(None, map(_saving, pairs))),
            tables.time_spent(arms),
            _shared_loading(arms),
            tables.tokens(arms),
        ),
        *section(
            AGREEMENT,
            tables.agreement_matrix(verdict) if matrix else None,
            *(table(pair) for pair in pairs for table in (tables.agreement, tables.options)),
            tables.self_agreement(arms),
        ),
        *section(GOLD, tables.gold(arms), tables.differences(pairs), tables.gold_by_question(arms)),
        *section(CALIBRATION, tables.calibration(arms), *map(_temperature_advice, arms)),
        *section("Fallback", *map(fallback_sentence, pairs)),
        *section("Runs", tables.runs(arms)),
    ]


def _opening(verdict: Verdict) -> Iterator[Part]:
    if not verdict.pairs:
        yield Lead(f"There is nothing to compare {verdict.pivot} with.")
        yield "Give `bench run` a second --backend, or name two runs."
    for pair in verdict.main_pairs:
        yield Lead(headline(pair), _tiles(pair))
        control = pair.letters_control
        doubts = [control_sentence(control)] if control and control.outcome != "passed" else []
        yield Warnings([*doubts, *pair.caveats])
        if control and not doubts:
            yield control_sentence(control)
        if pair.switch:
            yield Lead(switch_sentence(pair, pair.switch))


def _tiles(pair: PairFigures) -> list[tuple[str, str]]:
    tiles = [
        (times(pair.speed.ratio), f"speed of {pair.label} against {pair.against_label}"),
        (percent(pair.overall.agreement), "agreement"),
    ]
    if found := pair.accuracy_difference:
        tiles.append((f"{100 * found.difference:+.1f}", "points of accuracy"))
    return tiles


def _uncarried(arms: list[ArmFigures]) -> str | None:
    fewest = min(arm.cases for arm in arms)
    needs = [
        f"p{round(100 * quantile)} needs {cases_to_carry(quantile)}"
        for quantile in (0.5, 0.95, 0.99)
        if fewest < cases_to_carry(quantile)
    ]
    return f"Left out, for too few cases: {', '.join(needs)}." if needs else None


def _shared_loading(arms: list[ArmFigures]) -> str | None:
    models = [arm.model for arm in arms if arm.model and arm.timing.load_s is not None]
    shared = len(set(models)) < len(models)
    return "Where arms share weights, the first of them pays for loading." if shared else None


def _saving(pair: PairFigures) -> str | None:
    if pair.saved_ms is None:
        return None
    way = "less" if pair.saved_ms >= 0 else "more"
    saved = number(abs(pair.saved_ms))
    return f"{pair.label} takes {saved} ms {way} per case than {pair.against_label}, on average."


def _temperature_advice(arm: ArmFigures) -> str | None:
    fitted = arm.calibration.temperature if arm.calibration else None
    if fitted is None:
        return None
    if fitted.log_loss_after >= fitted.log_loss_before:
        return f"A temperature does not help {arm.label} on the held-out cases."
    if fitted.value > 0.99 * TEMPERATURE_RANGE[1]:
        return f"The probabilities of {arm.label} say next to nothing about what is right."
    if arm.backend != "decision":
        return (
            f"To apply the temperature to {arm.label}, raise its probabilities to 1/T and rescale."
        )
    method = "" if arm.method == "branch" else f":{arm.method}"
    return f"To apply it: --backend decision{method},temperature={fitted.value:.3g}"
