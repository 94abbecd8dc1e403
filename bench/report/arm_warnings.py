"""Warnings about the arms of a comparison, each with what to do next."""

import math
import shlex
from collections import defaultdict
from collections.abc import Iterator

from bench.analysis.answers.quality import MIN_SIGNIFICANT_PICKS, OptionAgreement
from bench.analysis.compare.calibration import TEMPERATURE_RANGE
from bench.analysis.compare.verdict import ArmMetrics, PairMetrics, Verdict
from bench.analysis.speed import MIN_PAIRED_BLOCKS
from bench.arms.contract import RECORD_METHODS
from bench.core.validation import listed
from bench.report.advice import Advice, Commands, advised, prefixed, spec_of
from bench.report.sentences import arms_are, first_few, named_option
from bench.report.text import counted, percent

LOW_OPTION_MASS = 0.5
WANTED_HALF_WIDTH = 0.05
_TRY_LARGER = " Try a larger --model or clearer criteria."


def constant_sentence(verdict: Verdict) -> str | None:
    """Name the arms that a constant answer would match."""
    arms = [arm for arm in verdict.arms if arm.is_no_better_than_constant]
    if not arms:
        return None
    sentence = f"{arms_are([arm.label for arm in arms])} no better than a constant answer."
    if marked := [gold for arm in arms if (gold := arm.gold_on_all or arm.gold)]:
        best = max(marked, key=lambda gold: gold.accuracy)
        sentence += (
            f" Always giving the commonest answer has an accuracy of {percent(best.floor)}, and "
            f"{'the best of them' if len(arms) > 1 else 'this arm'} has {percent(best.accuracy)}."
        )
    else:
        sentence += " Each question always gets the same answer."
    return sentence + (_TRY_LARGER if any(_is_prompted(verdict, arm) for arm in arms) else "")


def _is_prompted(verdict: Verdict, arm: ArmMetrics) -> bool:
    return verdict.headers[arm.label].method_kind != "unknown" and not arm.fitted_labels


def advice(verdict: Verdict, commands: Commands, *, after_opening: bool = False) -> list[str]:
    """List the warnings about the arms. One that holds for several arms is given once.

    With `after_opening`, it leaves out what the verdict's opening has said.
    """
    labels_by_warning = defaultdict(list)
    for arm in verdict.arms:
        for warning in _about_arm(verdict, arm, commands, after_opening):
            labels_by_warning[warning].append(arm.label)
    pairs = verdict.main_pairs
    return [
        *_unmatched(verdict),
        *(prefixed(f"{', '.join(them)}: ", warning) for warning, them in labels_by_warning.items()),
        *(warning for pair in pairs for warning in _collapsed_options(verdict, pair, commands)),
        *_too_few_cases(verdict),
    ]


def temperature_advice(verdict: Verdict, arm: ArmMetrics, commands: Commands) -> str | None:
    fitted = arm.calibration.temperature if arm.calibration else None
    if fitted is None:
        return None
    if fitted.log_loss_after >= fitted.log_loss_before:
        return f"A temperature does not help {arm.label} on the held-out cases."
    if fitted.value > 0.99 * TEMPERATURE_RANGE[1]:
        return f"The probabilities of {arm.label} say next to nothing about what is right."
    if verdict.headers[arm.label].engine.temperature is None:
        return (
            f"To apply the temperature to {arm.label}, raise its probabilities to 1/T and rescale."
        )
    spec = spec_of(verdict.headers[arm.label], temperature=f"{fitted.value:.3g}")
    command = commands.run_again(arm.run, backend=[spec])
    return Advice("To apply it:", command or shlex.join(["--backend", spec]))


def _unmatched(verdict: Verdict) -> Iterator[str]:
    matched = {label for pair in verdict.main_pairs for label in (pair.label, pair.against_label)}
    for arm in verdict.arms:
        if matched and arm.label not in matched:
            yield f"{arm.label} shares no case with {verdict.reference}, so it stands apart."


def _about_arm(
    verdict: Verdict, arm: ArmMetrics, commands: Commands, after_opening: bool
) -> Iterator[str]:
    if not arm.complete:
        yield advised("the run is incomplete.", "To finish it:", commands.resume(arm.run))
    if arm.failed:
        yield (
            f"{arm.failed:,} of {counted(arm.cases, 'case')} failed, and count as wrong and as "
            f"the slowest. The commonest error: {arm.commonest_error}"
        )
    weak = [name for name, gold in arm.gold_by_question.items() if gold.accuracy <= gold.floor < 1]
    is_prompted = _is_prompted(verdict, arm)
    overall = arm.gold is not None and arm.is_no_better_than_constant
    where = "overall" if overall else f"on {listed(weak)}"
    if (overall and not after_opening) or (weak and not overall):
        yield (
            f"accuracy {where} is no better than that of a constant answer."
            + (_TRY_LARGER if is_prompted else "")
        )
    if arm.constant_answers:
        constant = [
            f"{name!r} ({verdict.option_name(name, option)})"
            for name, option in arm.constant_answers.items()
        ]
        yield (
            f"the answer is always the same for {first_few(constant)}, so agreement says little."
            + (" Try --shuffle-options, to see if the order decides." if is_prompted else "")
        )
    if low := [name for name, mass in arm.option_mass.items() if mass < LOW_OPTION_MASS]:
        least = min(arm.option_mass.values())
        template = "" if arm.method in RECORD_METHODS else " or a --template"
        yield advised(
            f"low option mass on {listed(low)}. The options get as little as {percent(least)} of "
            f"the probability, so the model would rather say something else. Try other option "
            f"names{template}.",
            "To see the prompt:",
            commands.prompt(arm.run),
        )


def _collapsed_options(verdict: Verdict, pair: PairMetrics, commands: Commands) -> Iterator[str]:
    """Warn of options that an arm never picks, or on which the arms mostly differ."""

    def about(text: str, options: list[OptionAgreement]) -> str:
        question, option = options[0].question, options[0].option
        chosen = "--question", question, "--option", verdict.option_name(question, option)
        command = commands.line("explain", pair.run, pair.against_run, *chosen)
        return Advice(f"{text} To read such cases:", command)

    sides = (pair.label, pair.against_label, False), (pair.against_label, pair.label, True)
    for label, other, picked_by_first in sides:
        if unpicked := [one for one in pair.never_picked if bool(one.picked) == picked_by_first]:
            names = [
                f"{named_option(verdict, one)} ({one.picked + one.against_picked:,} times)"
                for one in unpicked
            ]
            yield about(
                f"{label} never gives these answers, which {other} gives: {first_few(names)}.",
                unpicked,
            )
    collapsed = [
        one
        for one in pair.by_option
        if one.agreement < 0.5 and one.picked and one.against_picked
        if max(one.picked, one.against_picked) >= MIN_SIGNIFICANT_PICKS
    ]
    if collapsed and pair.overall.agreement >= 0.8:
        names = [
            f"{named_option(verdict, one)} ({one.picked:,} against {one.against_picked:,} picks)"
            for one in collapsed
        ]
        yield about(
            f"{pair.label} and {pair.against_label} mostly differ on {first_few(names)}, which the "
            "overall agreement hides.",
            collapsed,
        )


def _too_few_cases(verdict: Verdict) -> Iterator[str]:
    pairs = verdict.main_pairs
    needed = max(map(_cases_for_narrow_agreement, pairs), default=0)
    if needed:
        yield (
            f"Too few cases: it takes about {needed:,} to measure agreement to within "
            f"{100 * WANTED_HALF_WIDTH:g} points. Raise --limit, or add cases."
        )
    timed = (pair for pair in pairs if pair.speed.paired and pair.speed.ratio)
    if few := next((pair for pair in timed if pair.speed.blocks < MIN_PAIRED_BLOCKS), None):
        if verdict.headers[few.label].settings.rate:
            yield "Under --rate each arm is one block, so there is no interval on speed."
        else:
            needed = MIN_PAIRED_BLOCKS * verdict.headers[few.label].parallel
            yield (
                "There are too few cases for a confidence interval on speed. At this --parallel, "
                f"it takes {needed:,} different messages."
            )


def _cases_for_narrow_agreement(pair: PairMetrics) -> int:
    """Estimate how many cases a narrow interval on agreement takes, or 0 if it is narrow."""
    low, high = pair.overall.agreement_interval
    too_wide = (high - low) / 2 / WANTED_HALF_WIDTH
    if too_wide <= 1:
        return 0
    # With all or nothing agreed, the width falls with the count and not with its root.
    growth = too_wide if pair.overall.agreement in (0, 1) else too_wide**2
    return 10 * math.ceil((pair.cases + 4) * growth / 10)
