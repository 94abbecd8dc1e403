"""The verdict in plain words, and warnings with what to do next."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from bench.analysis.causes import Control
from bench.analysis.quality import Difference, Switch
from bench.analysis.speed import MIN_PAIRED_BLOCKS, Speedup
from bench.analysis.verdict import ArmFigures, PairFigures, Verdict
from bench.report.text import counted, number, percent, percent_range, ratio_range, times

_NAMES_SHOWN = 4


def headline(pair: PairFigures) -> str:
    overall = pair.overall
    sentences = [
        speed_sentence(pair.label, pair.against_label, pair.speed),
        f"They agree on {percent(overall.agreement)} of {counted(overall.questions, 'question')} "
        f"({percent_range(overall.agreement_interval)}).",
    ]
    if pair.accuracy_difference:
        sentences.append(f"Its accuracy is {_between(pair.accuracy_difference)}.")
    return " ".join(sentences)


def speed_sentence(label: str, against_label: str, speedup: Speedup) -> str:
    if speedup.ratio is None:
        return f"{label} and {against_label} answered no case in common, so there is no ratio."
    if not speedup.paired:
        doubt = "unpaired: measured at different times"
    elif speedup.interval is None:
        doubt = f"no interval under {MIN_PAIRED_BLOCKS} pairs of blocks"
    elif speedup.interval[0] <= 1 <= speedup.interval[1]:
        doubt = f"{ratio_range(speedup.interval)}: no clear difference"
    else:
        doubt = ratio_range(speedup.interval) + (": slower" if speedup.ratio < 1 else "")
    return f"{label} is {times(speedup.ratio)} as fast as {against_label} ({doubt})."


def switch_sentence(pair: PairFigures, switch: Switch) -> str:
    points = 100 * switch.max_accuracy_drop
    allowed = f"{points:g} point{'s' * (points != 1)}"
    if switch.basis == "agreement":
        reason = (
            f"There is no gold, but too few answers change to cost {allowed}."
            if switch.answer == "yes"
            else f"Enough answers may change to cost {allowed}: add gold to see who is right."
        )
    elif switch.answer == "yes":
        reason = f"Any loss of accuracy is within {allowed}."
    elif switch.answer == "no":
        reason = f"It loses more than {allowed} of accuracy."
    elif switch.cases_needed:
        reason = (
            f"It may lose more than {allowed} of accuracy. About {switch.cases_needed:,} "
            "labelled cases like these would settle it."
        )
    else:
        reason = f"Its loss of accuracy is too close to {allowed} to settle by measuring."
    answer = switch.answer.capitalize()
    return f"May I switch from {pair.against_label} to {pair.label}? {answer}. {reason}"


def control_sentence(control: Control) -> str:
    if control.outcome == "failed":
        return (
            f"The letters control FAILED: {counted(control.faults, 'answer')} changed with no near "
            "tie or unusual token to excuse it. Distrust this comparison, and see `bench explain`."
        )
    if control.outcome == "passed":
        excused = f" ({control.excused:,} excused as near ties or unusual tokens)"
        passed = f"The letters control passed on {counted(control.questions, 'question')}"
        return f"{passed}{excused if control.excused else ''}."
    if control.unchecked:
        return (
            f"The letters control is inconclusive: {counted(control.unchecked, 'answer')} changed "
            "with unequal weights or no evidence. Run it against `decision`, on the same weights."
        )
    return (
        "The letters control does not count: it needs the same token ids in both arms, and "
        "answers that vary. A larger --model may vary them."
    )


def fallback_sentence(pair: PairFigures) -> str | None:
    found = pair.fallback
    if found is None:
        return None
    other = pair.against_label if found.readout == pair.label else pair.label
    budget = f"{100 * found.budget:g}%"
    if found.threshold is None:
        return f"No threshold keeps {found.readout} within {budget} disagreement with {other}."
    # Rounded, a threshold near 1 would take in other questions than those that were checked.
    threshold = number(found.threshold, 3 if found.threshold < 0.99 else 6)
    sentence = (
        f"Answering only at a probability of {threshold} or more, {found.readout} takes "
        f"{percent(found.share)} of {counted(found.questions, 'held-out question')} alone"
    )
    if found.disagreement is None or found.disagreement_interval is None:
        return f"{sentence}."
    if found.disagreement > found.budget:
        kept = f"That is over the budget of {budget}, so do not rely on this threshold."
    elif found.disagreement_interval[1] > found.budget:
        kept = f"It takes more cases to be sure that this keeps within the budget of {budget}."
    else:
        kept = f"That is within the budget of {budget}."
    return (
        f"{sentence}, and disagrees with {other} on {percent(found.disagreement)} of those "
        f"({percent_range(found.disagreement_interval)}). {kept}"
    )


def listed(names: Sequence[str]) -> str:
    rest = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {rest:,} more" if rest > 0 else "")


def _between(difference: Difference) -> str:
    low, high = (100 * end for end in difference.interval)
    if high < 0:
        return f"between {-high:.1f} and {-low:.1f} points lower"
    if low > 0:
        return f"between {low:.1f} and {high:.1f} points higher"
    return f"between {abs(low):.1f} points lower and {high:.1f} higher"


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
