"""The verdict on a pair of arms, in plain words."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from bench.analysis.answers.difference import Difference
from bench.analysis.answers.quality import OptionAgreement
from bench.analysis.answers.switch import Switch
from bench.analysis.compare.causes import LettersControl
from bench.analysis.compare.fastest import Fastest
from bench.analysis.compare.verdict import PairMetrics, Verdict
from bench.analysis.generation import FieldCoverage
from bench.analysis.speed import Speedup
from bench.core.validation import listed
from bench.report.text import counted, number, percent, percent_range, ratio_range, times
from bench.results.rows import option_name

_PLAIN_RATIO = 1.5
"""With no interval, a ratio this large is still named as a gain or a loss."""
_SAME_RATIO = 1.03


def headline(pair: PairMetrics) -> str:
    """Say how two arms compare in speed, agreement and accuracy."""
    overall = pair.overall
    sentences = [
        speed_sentence(pair.label, pair.against_label, pair.speed),
        *([fields_sentence(pair.fields)] if pair.fields else []),
        f"They agree on {percent(overall.agreement)} of {counted(overall.questions, 'question')} "
        f"({percent_range(overall.agreement_interval)}).",
    ]
    if overall.questions > pair.requests and not pair.fields:
        sentences.append(
            f"The whole record agrees on {percent(pair.record_agreement)} of "
            f"{counted(pair.requests, 'request')} "
            f"({percent_range(pair.record_agreement_interval)})."
        )
    if pair.left_out:
        sentences.append(f"These figures leave out {listed(pair.left_out)}.")
    if pair.accuracy_difference:
        between = _between(pair.accuracy_difference)
        sentences.append(
            f"Against {pair.against_label}, the accuracy of {pair.label} is {between}."
        )
        if unlabelled := pair.accuracy_difference.unlabelled_changes:
            how = "allows for either arm to be right there"
            if pair.accuracy_difference.projected:
                how = "assumes that they are like the labelled ones"
            sentences.append(
                f"That includes {counted(unlabelled, 'unlabelled change')}, and the range {how}."
            )
    return " ".join(sentences)


def fastest_sentence(found: Fastest) -> str:
    label, sentences = found.arm.label, list[str]()
    if found.has_gold:
        sentences.append(f"{label} is the fastest arm that is not shown to be less accurate.")
    else:
        sentences.append(f"{label} is the fastest arm. With no gold, accuracy is not compared.")
    if found.faster:
        sentences.append(f"{arms_are(found.faster)} faster, but less accurate.")
    if (pair := found.against_next) and pair.speed.ratio:
        sentences.append(speed_sentence(pair.label, pair.against_label, pair.speed))
    if found.arm.failed:
        sentences.append(f"{label} failed {found.arm.failed:,} of {found.arm.cases:,} cases.")
    return " ".join(sentences)


def first_few(phrases: Iterable[str]) -> str:
    return listed(phrases, 4, quote=False)


def arms_are(labels: Sequence[str]) -> str:
    *others, last = labels
    return f"{', '.join(others)} and {last} are" if others else f"{last} is"


def fields_sentence(coverage: FieldCoverage) -> str:
    answers = f"{coverage.label} answers {_some_fields(coverage)}"
    if coverage.time_share is not None:
        share = percent(coverage.time_share)
        return f"{answers}, and {coverage.writer} spent {share} of its time on the rest."
    if coverage.text_share is not None:
        share = percent(coverage.text_share)
        return f"{answers}, and the rest is {share} of what {coverage.writer} wrote."
    return f"{answers}."


def _some_fields(coverage: FieldCoverage) -> str:
    over = (
        f" in the {counted(coverage.cases, 'case')} that both were asked" if coverage.cases else ""
    )
    return f"{coverage.answered:,} of {coverage.fields:,} fields{over}"


def faster_first(label: str, against_label: str, speedup: Speedup) -> tuple[str, str, Speedup]:
    """Swap the arms if need be, so that the ratio is 1 or more."""
    if speedup.ratio is None or speedup.ratio >= 1:
        return label, against_label, speedup
    interval = speedup.interval and (1 / speedup.interval[1], 1 / speedup.interval[0])
    return against_label, label, replace(speedup, ratio=1 / speedup.ratio, interval=interval)


def speed_sentence(label: str, against_label: str, speedup: Speedup) -> str:
    """Give the ratio on first askings, and the one on all askings too if it differs."""
    first = _ratio_sentence(label, against_label, speedup)
    if not (every := differing_askings(speedup)):
        return first
    second = _ratio_sentence(label, against_label, every)
    return f"On each message's first asking, {first} On all askings, {second}"


def differing_askings(speedup: Speedup) -> Speedup | None:
    """Return the speedup on all askings, unless first askings alone say the same."""
    every = speedup.all_askings
    if not (every and every.ratio):
        return None
    if not speedup.ratio or (every.interval and not speedup.interval):
        return every
    return every if abs(math.log(every.ratio / speedup.ratio)) > math.log(_SAME_RATIO) else None


def _ratio_sentence(label: str, against_label: str, speedup: Speedup) -> str:
    label, against_label, speedup = faster_first(label, against_label, speedup)
    if not speedup.equal_work:
        return f"{label} and {against_label} were asked different questions, so there is no ratio."
    if not speedup.timed:
        return f"The log holds no latencies, so {label} and {against_label} have no speed ratio."
    if speedup.ratio is None:
        return f"{label} and {against_label} answered no case in common, so there is no ratio."
    if not speedup.paired:
        doubt = "unpaired: measured at different times"
    elif speedup.interval is None:
        doubt = "too few cases for a confidence interval"
    elif speedup.interval[0] <= 1 <= speedup.interval[1]:
        doubt = f"{ratio_range(speedup.interval)}: no clear difference"
    else:
        doubt = ratio_range(speedup.interval)
    return f"{label} is {times(speedup.ratio)} as fast as {against_label} ({doubt})."


_OBSTACLES = {
    "failures": "Its failed cases alone could cost more than {allowed}.",
    "incomplete": "A run is incomplete, and the cases that are missing could change the answer.",
    "unequal work": "One arm can't answer all of the questions.",
    "disputes only": "A sheet of disputed cases is no sample. Give it as --labels instead.",
    "baseline failures": (
        "{baseline} failed on too many cases, where it might have been right. Measure again, or "
        "label them in the sheet of `bench explain --csv`, and give it as --labels."
    ),
    "unlabelled changes": (
        "Too many answers{to_questions} differ where no label says which arm is right, so the loss "
        "could exceed {allowed}. `bench explain --csv FILE` writes a sheet of those cases. Label "
        "more of them there, and give the sheet as --labels."
    ),
}


def switch_sentence(pair: PairMetrics, switch: Switch, levels: Mapping[str, Sequence[str]]) -> str:
    answer, reason = switch.answer.capitalize(), switch_reason(switch, pair.against_label, levels)
    if switch.answer == "yes" and pair.fields:
        answer = f"Yes, for {_some_fields(pair.fields)}"
    elif switch.answer == "yes" and pair.left_out:
        answer = "Yes, for the questions that were asked"
    return f"May I switch from {pair.against_label} to {pair.label}? {answer}. {reason}"


def switch_reason(switch: Switch, baseline: str, levels: Mapping[str, Sequence[str]]) -> str:
    """Say why the answer is what it is. `levels` has the names of scores' levels."""
    points, is_proven = 100 * switch.max_accuracy_drop, switch.answer == "no"
    allowed, questions = f"{points:g} point{('s' if points != 1 else '')}", listed(switch.questions)
    loses = f"It loses more than {allowed} of accuracy" if points else "It loses accuracy"
    options = first_few(f"{name}={option_name(levels, name, one)}" for name, one in switch.options)
    if switch.obstacle == "fall":
        doubt = f"It is worse on {questions}, perhaps by more than {allowed}. Add labelled cases."
        return f"{loses} on {questions}." if is_proven else doubt
    if switch.obstacle == "lost options":
        if is_proven:
            return f"It misses too many of the cases of {options}, which the overall figure hides."
        return f"It seems to miss the cases of {options}. Add labelled cases of that kind."
    if switch.obstacle:
        to_questions = f" to {questions}" if questions else ""
        text = _OBSTACLES[switch.obstacle]
        return text.format(allowed=allowed, to_questions=to_questions, baseline=baseline)
    if is_proven:
        return f"{loses}."
    watch = f" Watch {options}: its accuracy fell, though not significantly." if options else ""
    if switch.answer == "yes" and switch.basis == "agreement":
        return (
            f"There is no gold, but so few answers change that any loss is within {allowed}.{watch}"
        )
    if switch.answer == "yes":
        return f"Any loss of accuracy overall is within {allowed}.{watch}"
    if switch.cases_needed:
        likely = "a yes" if switch.promising else "a no"
        return (
            f"It may lose more than {allowed} of accuracy. About {switch.cases_needed:,} "
            f"distinct cases like these would settle it, probably as {likely}."
        )
    return f"Its loss of accuracy is too close to {allowed} to settle by measuring."


def gains_and_losses(verdict: Verdict, pair: PairMetrics) -> list[str]:
    """List what a switch to the pair's first arm is proven to gain, lose and change."""
    gains, losses = list[str](), list[str]()
    speed = min(pair.speed.readings, key=lambda one: one.ratio or 0, default=pair.speed)
    arms = {arm.label: arm for arm in verdict.arms}
    ours, theirs = arms[pair.label], arms[pair.against_label]
    low, high = speed.interval or (
        (speed.ratio or 1) / _PLAIN_RATIO,
        (speed.ratio or 1) * _PLAIN_RATIO,
    )
    if speed.ratio and not low <= 1 <= high:
        saved = f", {number(abs(speed.saved_ms))} ms a case" if speed.saved_ms else ""
        doubt = "" if speed.interval else ", with no interval"
        factor = times(max(speed.ratio, 1 / speed.ratio))
        (gains if speed.ratio > 1 else losses).append(f"speed ({factor}{saved}{doubt})")
    cost, old_cost = ours.timing.cost_per_1000_cases, theirs.timing.cost_per_1000_cases
    if cost is not None and old_cost is not None and cost != old_cost:
        (gains if cost < old_cost else losses).append(
            f"${number(abs(cost - old_cost))} per 1,000 cases"
        )
    for side, sign in ((gains, 1), (losses, -1)):
        overall = pair.accuracy_difference
        if overall and min(sign * end for end in overall.interval) > 0:
            side.append(f"accuracy overall ({100 * overall.difference:+.1f} points)")
        by_size = sorted(
            pair.difference_by_question.items(), key=lambda item: -abs(item[1].difference)
        )
        if moved := [
            f"{name!r} ({100 * found.difference:+.1f})"
            for name, found in by_size
            if min(sign * end for end in found.interval) > 0
        ]:
            side.append(f"accuracy on {first_few(moved)}")
    if ours.failed != theirs.failed:
        failures = f"answered cases ({ours.failed:,} fail, against {theirs.failed:,})"
        (gains if ours.failed < theirs.failed else losses).append(failures)
    if pair.fields and pair.left_out:
        side = losses if pair.fields.label == pair.label else gains
        side.append(f"the fields that only {pair.fields.writer} writes ({listed(pair.left_out)})")
    if dropped := [named_option(verdict, one) for one in pair.never_picked if not one.picked]:
        losses.append(f"the answers that {pair.label} never gives ({first_few(dropped)})")
    return [
        f"Gained: {'; '.join(gains) or 'nothing that this run proves'}.",
        f"Lost: {'; '.join(losses) or 'nothing that this run proves'}.",
        f"Changed: {_changes(pair)}.",
    ]


def _changes(pair: PairMetrics) -> str:
    if pair.overall.agreement == 1:
        return "no answer"
    worst = sorted(pair.by_question.items(), key=lambda item: item[1].agreement)
    names = [
        f"{name!r} ({percent(1 - agreement.agreement)})"
        for name, agreement in worst
        if agreement.agreement < 1
    ]
    where = f", on {first_few(names)}" if names and len(worst) > 1 else ""
    return f"{percent(1 - pair.overall.agreement)} of the answers{where}"


def named_option(verdict: Verdict, one: OptionAgreement) -> str:
    return f"{one.question}={verdict.option_name(one.question, one.option)}"


def control_sentence(control: LettersControl) -> str:
    if control.outcome == "failed":
        return (
            f"The letters control FAILED: {counted(control.faults, 'answer')} changed with no near "
            "tie or unusual token to excuse it. Distrust this comparison."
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


def _between(difference: Difference) -> str:
    low, high = (100 * end for end in difference.interval)
    if high < 0:
        return f"between {-high:.1f} and {-low:.1f} points lower"
    if low > 0:
        return f"between {low:.1f} and {high:.1f} points higher"
    return f"between {abs(low):.1f} points lower and {high:.1f} points higher"
