"""The verdict, laid out once for the terminal, Markdown and HTML, and as JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any, Literal

from bench.analysis.compare.fastest import fastest
from bench.analysis.compare.verdict import ArmMetrics, PairMetrics, Verdict
from bench.analysis.speed import QUANTILES, min_samples
from bench.report import tables
from bench.report.advice import Advice, Commands
from bench.report.arm_warnings import advice, constant_sentence, temperature_advice
from bench.report.caveats import caveat_lines
from bench.report.document import Details, Lead, Notes, Part, Section, Warnings, section
from bench.report.fallback import cascade_arm, certificate_lead, fallback_parts, wanted_fallback
from bench.report.sentences import (
    control_sentence,
    differing_askings,
    faster_first,
    fastest_sentence,
    gains_and_losses,
    headline,
    switch_sentence,
)
from bench.report.text import number, percent, times


def verdict_document(
    verdict: Verdict, commands: Commands, questions: Sequence[str] = (), *, verbose: bool = False
) -> list[Section]:
    """Lay the verdict out on one screen, or with `verbose` in every section."""
    if verbose:
        first, *rest = verdict_sections(verdict, commands, questions=questions)
        return [Section("", first.parts), *rest]
    by_question = _by_question(verdict, commands, questions, "terminal") if questions else ()
    return section(
        "",
        *opening(verdict),
        tables.overview(verdict.arms),
        tables.generation_if_notable(verdict.arms),
        *(part for pair in verdict.main_pairs for part in fallback_parts(verdict, pair)),
        warnings_part(verdict, commands),
        *by_question,
        "--verbose adds the figures by question and option, tokens and calibration.",
    )


def verdict_json(verdict: Verdict, commands: Commands) -> dict[str, Any]:
    arms = [asdict(arm) for arm in verdict.arms]
    pairs = [_pair_fields(verdict, pair) for pair in verdict.pairs]
    found = fastest(verdict)
    return {
        "pairs": pairs,
        "arms": arms,
        "fastest": found and found.arm.label,
        "warnings": advice(verdict, commands),
    }


def _pair_fields(verdict: Verdict, pair: PairMetrics) -> dict[str, Any]:
    fields = asdict(pair)
    if pair.fallback:
        fields["fallback"]["arm"] = cascade_arm(verdict, pair.fallback)
    speed, overall = fields.pop("speed"), fields.pop("overall")
    every = speed["all_askings"] or speed
    return {
        "summary": headline(pair),
        "speedup": speed["ratio"],
        "speedup_interval": speed["interval"],
        "speedup_all_askings": every["ratio"],
        "speedup_all_askings_interval": every["interval"],
        "saved_ms": speed["saved_ms"],
        "paired": speed["paired"],
        "blocks": speed["blocks"],
        **overall,
        **fields,
        "caveats": caveat_lines(pair.caveats),
        "caveat_kinds": list(dict.fromkeys(caveat.kind for caveat in pair.caveats)),
    }


FALLBACK = "Fallback"
SPEED = "Speed"
AGREEMENT = "Agreement"
GOLD = "Against gold"
CALIBRATION = "Calibration"


Medium = Literal["terminal", "markdown", "page"]
_QUESTIONS_IN_FULL: dict[Medium, int] = {"terminal": 1, "markdown": 3, "page": 200}


def verdict_sections(
    verdict: Verdict, commands: Commands, medium: Medium = "terminal", questions: Sequence[str] = ()
) -> list[Section]:
    """Lay out every section. An HTML page has charts too, and room for every question."""
    arms, pairs, on_page = verdict.arms, verdict.main_pairs, medium == "page"
    return [
        *section("Verdict", *opening(verdict)),
        *section("Warnings", warnings_part(verdict, commands)),
        *section(FALLBACK, *(part for pair in pairs for part in fallback_parts(verdict, pair))),
        *section(
            SPEED,
            tables.latency(arms),
            _missing_percentiles(arms),
            " ".join(filter(None, map(_saving, pairs))),
            tables.time_spent(arms),
            _shared_loading(arms),
            tables.tokens(arms),
            tables.generation(arms),
        ),
        *section(
            AGREEMENT,
            None if on_page else tables.agreement_matrix(verdict),
            *(
                part
                for pair in pairs
                for part in (tables.agreement(pair), tables.options(verdict, pair))
            ),
            tables.self_agreement(arms),
        ),
        *section(
            GOLD,
            tables.gold(arms),
            tables.differences(pairs),
            tables.gold_by_question(arms, None if on_page else tables.MAX_QUESTIONS),
        ),
        *section("By question", *_by_question(verdict, commands, questions, medium)),
        *section(
            CALIBRATION,
            tables.calibration(arms),
            *(temperature_advice(verdict, arm, commands) for arm in arms),
        ),
        *section("Runs", tables.runs(arms)),
    ]


def opening(verdict: Verdict) -> Iterator[Part]:
    """Say what holds for the arms as a whole, and then give each pair's answer and figures."""
    if len(verdict.arms) > 2 and (found := fastest(verdict)):
        yield Lead(fastest_sentence(found))
    if constant := constant_sentence(verdict):
        yield Lead(constant, outcome="no")
    if not verdict.pairs:
        yield Lead(f"There is nothing to compare {verdict.reference} with.")
        yield "Measure it beside a second --backend, or name two runs."
        yield "`bench check` sets it against its own earlier runs."
    for pair in verdict.main_pairs:
        switch, cascade = pair.switch, wanted_fallback(verdict, pair)
        is_certified = cascade is not None and cascade.threshold is not None
        # With no gold, a whole switch can seldom be settled, and the certificate is the answer.
        is_moot = switch and (switch.basis, switch.answer) == ("agreement", "not enough data")
        if switch and not (verdict.drop_is_default and is_moot and is_certified):
            yield Lead(switch_sentence(pair, switch, verdict.levels), outcome=switch.answer)
            yield Notes(gains_and_losses(verdict, pair))
        if cascade and is_certified:
            yield certificate_lead(verdict, pair, cascade)
        yield Lead(headline(pair), _tiles(verdict, pair))
        if pair.letters_control and pair.letters_control.outcome == "passed":
            yield control_sentence(pair.letters_control)


def doubts(verdict: Verdict) -> list[str]:
    """List what was unequal in any pair, each thing once."""
    controls = (pair.letters_control for pair in verdict.main_pairs)
    failed = [
        control_sentence(control) for control in controls if control and control.outcome != "passed"
    ]
    caveats = (caveat for pair in verdict.main_pairs for caveat in pair.caveats)
    return [*dict.fromkeys(failed), *caveat_lines(caveats)]


def warnings_part(verdict: Verdict, commands: Commands) -> Warnings:
    return Warnings([*doubts(verdict), *advice(verdict, commands, after_opening=True)])


def _by_question(
    verdict: Verdict, commands: Commands, named: Sequence[str], medium: Medium
) -> Iterator[Part]:
    """Give confusion tables for the `named` questions, or else for the weakest ones."""
    standing = {name: confusion.f1 or 0 for name, confusion in verdict.arms[0].confusions.items()}
    for pair in verdict.main_pairs[:1]:
        standing = {name: pair.by_question[name].agreement for name in pair.confusions}
    ranked = sorted(standing, key=standing.__getitem__)
    shown = named or ranked[: _QUESTIONS_IN_FULL[medium]]
    most = None if medium == "page" or named else tables.MAX_QUESTIONS
    for question in shown:
        sides = [(arm.confusions, "gold", arm.label) for arm in verdict.arms]
        sides += [(pair.confusions, pair.against_label, pair.label) for pair in verdict.main_pairs]
        name = partial(verdict.option_name, question)
        if grids := [
            grid
            for confusions, expected, picker in sides
            if question in confusions
            for grid in tables.confusion(confusions[question], expected, picker, name, most)
        ]:
            yield Details(question, grids)
    if not named and len(shown) < len(ranked):
        runs = (arm.run for arm in verdict.arms)
        command = commands.line("compare", *runs, "--question", ranked[len(shown)])
        yield Advice(f"That is {len(shown)} of {len(ranked):,} questions. For another:", command)


def _tiles(verdict: Verdict, pair: PairMetrics) -> list[tuple[str, str]]:
    """Choose the figures that an HTML page shows in large type."""
    faster, slower, speed = faster_first(pair.label, pair.against_label, pair.speed)
    caption = f"speed of {faster} against {slower}"
    if (every := differing_askings(pair.speed)) and every.ratio:
        ratio = every.ratio if faster == pair.label else 1 / every.ratio
        caption += f" on first askings, and {times(ratio)} on all"
    tiles = [(times(speed.ratio), caption)] if speed.ratio else []
    arms = [arm for arm in verdict.arms if arm.label in (pair.label, pair.against_label)]
    if constant := [arm for arm in arms if arm.is_no_better_than_constant]:
        # To agree with such an arm, or to beat it, says little.
        if gold := constant[0].gold_on_all or constant[0].gold:
            tiles.append((percent(gold.accuracy), f"accuracy of {constant[0].label}"))
            tiles.append((percent(gold.floor), "accuracy of a constant answer"))
        return tiles
    tiles.append((percent(pair.overall.agreement), "agreement"))
    if found := pair.accuracy_difference:
        tiles.append((f"{100 * found.difference:+.1f}", "points of accuracy"))
    return tiles


def _missing_percentiles(arms: list[ArmMetrics]) -> str | None:
    fewest = min(arm.cases for arm in arms)
    least = {name: min_samples(name) for name in QUANTILES if name != "p50"}
    needs = [f"{name} needs {cases}" for name, cases in least.items() if fewest < cases]
    return f"There are too few cases for some percentiles: {', '.join(needs)}." if needs else None


def _shared_loading(arms: list[ArmMetrics]) -> str | None:
    models = [arm.model for arm in arms if arm.model and arm.timing.load_s is not None]
    shared = len(set(models)) < len(models)
    return "Where arms share weights, the first of them pays for loading." if shared else None


def _saving(pair: PairMetrics) -> str | None:
    if (saved_ms := pair.speed.saved_ms) is None:
        return None
    saved = f"{number(abs(saved_ms))} ms {'less' if saved_ms >= 0 else 'more'}"
    per = "first asking" if pair.speed.all_askings else "case"
    return f"{pair.label} takes {saved} per {per} than {pair.against_label}, on average."
