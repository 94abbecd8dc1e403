"""The verdict in plain words."""

from collections.abc import Sequence

from bench.analysis.causes import Control
from bench.analysis.quality import Difference, Switch
from bench.analysis.speed import MIN_PAIRED_BLOCKS, Speedup
from bench.analysis.verdict import PairFigures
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
