"""The verdict in plain words, and warnings with what to do next."""

import math
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from bench.analysis.answers.difference import Difference
from bench.analysis.answers.quality import MIN_SIGNIFICANT_PICKS, OptionAgreement
from bench.analysis.answers.switch import Switch
from bench.analysis.compare.calibration import TEMPERATURE_RANGE
from bench.analysis.compare.causes import LettersControl
from bench.analysis.compare.fastest import Fastest
from bench.analysis.compare.verdict import ArmMetrics, PairMetrics, Verdict
from bench.analysis.generation import FieldCoverage
from bench.analysis.speed import MIN_PAIRED_BLOCKS, Speedup
from bench.arms.contract import RECORD_METHODS
from bench.core.validation import listed
from bench.report.advice import Advice, Commands, advised, prefixed, spec_of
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
        sentences.append(f"{_arms_are(found.faster)} faster, but less accurate.")
    if (pair := found.against_next) and pair.speed.ratio:
        sentences.append(speed_sentence(pair.label, pair.against_label, pair.speed))
    if found.arm.failed:
        sentences.append(f"{label} failed {found.arm.failed:,} of {found.arm.cases:,} cases.")
    return " ".join(sentences)


def _few(phrases: Iterable[str]) -> str:
    return listed(phrases, 4, quote=False)


def _arms_are(labels: Sequence[str]) -> str:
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
    options = _few(f"{name}={option_name(levels, name, one)}" for name, one in switch.options)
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
            side.append(f"accuracy on {_few(moved)}")
    if ours.failed != theirs.failed:
        failures = f"answered cases ({ours.failed:,} fail, against {theirs.failed:,})"
        (gains if ours.failed < theirs.failed else losses).append(failures)
    if pair.fields and pair.left_out:
        side = losses if pair.fields.label == pair.label else gains
        side.append(f"the fields that only {pair.fields.writer} writes ({listed(pair.left_out)})")
    if dropped := [_option(verdict, one) for one in pair.never_picked if not one.picked]:
        losses.append(f"the answers that {pair.label} never gives ({_few(dropped)})")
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
    where = f", on {_few(names)}" if names and len(worst) > 1 else ""
    return f"{percent(1 - pair.overall.agreement)} of the answers{where}"


def _option(verdict: Verdict, one: OptionAgreement) -> str:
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


LOW_OPTION_MASS = 0.5
WANTED_HALF_WIDTH = 0.05
_TRY_LARGER = " Try a larger --model or clearer criteria."


def constant_sentence(verdict: Verdict) -> str | None:
    """Name the arms that a constant answer would match."""
    arms = [arm for arm in verdict.arms if arm.is_no_better_than_constant]
    if not arms:
        return None
    sentence = f"{_arms_are([arm.label for arm in arms])} no better than a constant answer."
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
            f"the answer is always the same for {_few(constant)}, so agreement there says little."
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
                f"{_option(verdict, one)} ({one.picked + one.against_picked:,} times)"
                for one in unpicked
            ]
            yield about(
                f"{label} never gives these answers, which {other} gives: {_few(names)}.", unpicked
            )
    collapsed = [
        one
        for one in pair.by_option
        if one.agreement < 0.5 and one.picked and one.against_picked
        if max(one.picked, one.against_picked) >= MIN_SIGNIFICANT_PICKS
    ]
    if collapsed and pair.overall.agreement >= 0.8:
        names = [
            f"{_option(verdict, one)} ({one.picked:,} against {one.against_picked:,} picks)"
            for one in collapsed
        ]
        yield about(
            f"{pair.label} and {pair.against_label} mostly differ on {_few(names)}, which the "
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
