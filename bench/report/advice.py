"""Warnings about the arms and the sample, each with what to do next."""

import math
from collections import defaultdict
from collections.abc import Iterator

from bench.analysis.speed import MIN_PAIRED_BLOCKS
from bench.analysis.verdict import ArmFigures, PairFigures, Verdict
from bench.report.sentences import listed
from bench.report.text import counted, percent

LOW_OPTION_MASS = 0.5
WANTED_HALF_WIDTH = 0.05
MIN_PICKS_TO_COLLAPSE = 5


def advice(verdict: Verdict) -> list[str]:
    """A warning that holds for several arms is given once."""
    labels_by_warning = defaultdict(list)
    for arm in verdict.arms:
        for warning in _about_arm(arm):
            labels_by_warning[warning].append(arm.label)
    return [
        *_unmatched(verdict),
        *(f"{', '.join(labels)}: {warning}" for warning, labels in labels_by_warning.items()),
        *(warning for pair in verdict.main_pairs for warning in _collapsed_options(pair)),
        *_too_few_cases(verdict.main_pairs),
    ]


def _unmatched(verdict: Verdict) -> Iterator[str]:
    matched = {label for pair in verdict.main_pairs for label in (pair.label, pair.against_label)}
    for arm in verdict.arms:
        if matched and arm.label not in matched:
            yield f"{arm.label} shares no case with {verdict.pivot}, so its figures stand apart."


def _about_arm(arm: ArmFigures) -> Iterator[str]:
    if not arm.complete:
        yield f"the run is incomplete. To finish it: bench run --resume {arm.run}"
    if arm.failed:
        yield (
            f"{arm.failed:,} of {counted(arm.cases, 'case')} failed, and count as wrong and as "
            "the slowest. `bench explain` gives the errors."
        )
    weak = [name for name, gold in arm.gold_by_question.items() if gold.accuracy <= gold.floor < 1]
    overall = arm.gold is not None and arm.gold.accuracy <= arm.gold.floor < 1
    if overall or weak:
        yield (
            f"no better than the commonest answer {'overall' if overall else 'on ' + listed(weak)}."
            " Try a larger --model or clearer criteria before weighing speed."
        )
    if arm.constant_answers:
        constant = [f"{name} ({option})" for name, option in arm.constant_answers.items()]
        yield (
            f"always one answer to {listed(constant)}, so agreement there says little. "
            "Try a larger --model, or --shuffle-options to see if position decides."
        )
    if low := [name for name, mass in arm.option_mass.items() if mass < LOW_OPTION_MASS]:
        least = min(arm.option_mass.values())
        yield (
            f"low option mass (down to {percent(least)}) on {listed(low)}: the model wanted to say "
            "something else. Read `bench prompt`, and try other option names or a --template."
        )


def _collapsed_options(pair: PairFigures) -> Iterator[str]:
    """Options on which the arms mostly differ, though overall they mostly agree."""
    collapsed = [
        f"{one.question}={one.option} ({one.picked:,} against {one.against_picked:,} picks)"
        for one in pair.by_option
        if one.agreement < 0.5 and max(one.picked, one.against_picked) >= MIN_PICKS_TO_COLLAPSE
    ]
    if collapsed and pair.overall.agreement >= 0.8:
        yield (
            f"{pair.label} and {pair.against_label} mostly differ on {listed(collapsed)}, which "
            "the overall agreement hides. Read those cases with `bench explain`."
        )


def _too_few_cases(pairs: list[PairFigures]) -> Iterator[str]:
    needed = max(map(_cases_for_narrow_agreement, pairs), default=0)
    if needed:
        yield (
            f"Too few cases: about {needed:,} would give agreement to within "
            f"{100 * WANTED_HALF_WIDTH:g} points either way. Raise --limit, or add cases."
        )
    speeds = [pair.speed for pair in pairs if pair.speed.paired and pair.speed.ratio]
    if few := [speed for speed in speeds if speed.blocks < MIN_PAIRED_BLOCKS]:
        yield (
            f"Too few blocks for an interval on speed: {few[0].blocks} of {MIN_PAIRED_BLOCKS}. "
            f"--repeat {math.ceil(MIN_PAIRED_BLOCKS / few[0].blocks)} or more cases would give "
            "one, except under --rate."
        )


def _cases_for_narrow_agreement(pair: PairFigures) -> int:
    """0 if the interval is narrow enough already."""
    low, high = pair.overall.agreement_interval
    too_wide = (high - low) / 2 / WANTED_HALF_WIDTH
    if too_wide <= 1:
        return 0
    # With all or nothing agreed, the width falls with the count and not with its root.
    growth = too_wide if pair.overall.agreement in (0, 1) else too_wide**2
    return 10 * math.ceil((pair.cases + 4) * growth / 10)
