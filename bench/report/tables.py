"""The verdict's tables. Each fits 80 columns, and is None when it has nothing to show."""

from collections.abc import Callable, Sequence

from bench.analysis.answers.confusion import Confusion
from bench.analysis.answers.quality import Agreement
from bench.analysis.compare.verdict import ArmMetrics, PairMetrics, Verdict
from bench.analysis.intervals import Interval
from bench.arms.contract import SCHEMA_METHOD
from bench.report.document import Grid
from bench.report.text import FAILED, UNKNOWN, count, number, percent, percent_range

MAX_QUESTIONS = 10
MAX_OPTIONS = 5
MAX_MATRIX_OPTIONS = 10

_SCORES = ("precision", "recall", "F1")

_Arms = Sequence[ArmMetrics]


def overview(arms: _Arms) -> Grid | None:
    shared = _shared_questions(arms)
    headers = (
        *("arm", "p50 ms", "p95 ms", "questions/s", "accuracy", "floor", f"on {shared}"),
        *("novel", "$/1,000 cases", "failed"),
    )
    rows = [
        [
            f"{arm.label} ({shared} only)" if arm.declined else arm.label,
            *map(number, (arm.timing.p50_ms, arm.timing.p95_ms, arm.timing.questions_per_s)),
            percent(arm.gold_on_all.accuracy if arm.gold_on_all else None),
            percent(arm.gold_on_all.floor if arm.gold_on_all else None),
            percent(arm.gold.accuracy if shared and arm.gold else None),
            percent(arm.novel_share),
            number(arm.timing.cost_per_1000_cases),
            f"{arm.failed:,}/{arm.cases:,}",
        ]
        for arm in arms
    ]
    return Grid(headers, rows).known()


def _shared_questions(arms: _Arms) -> str | None:
    """Name the questions that every arm was asked, if any arm declined others."""
    partial = [arm.asked for arm in arms if arm.declined]
    if not partial:
        return None
    shared = set(partial[0]).intersection(*partial)
    return min(shared) if len(shared) == 1 else f"{len(shared)} questions"


def latency(arms: _Arms) -> Grid | None:
    headers = "arm", "p50 ms", "p95 ms", "p99 ms", "cases/s", "questions/s", "failed"
    rows = [
        [
            arm.label,
            *map(number, (t.p50_ms, t.p95_ms, t.p99_ms, t.cases_per_s, t.questions_per_s)),
            f"{arm.failed:,}/{arm.cases:,}",
        ]
        for arm in arms
        for t in [arm.timing]
    ]
    return Grid(headers, rows).known()


def time_spent(arms: _Arms) -> Grid | None:
    columns = {
        "waiting ms": "wait_ms",
        "service ms": "service_ms",
        "first token ms": "first_token_ms",
        "idle trip ms": "round_trip_ms",
        "loading s": "load_s",
        "first call ms": "first_call_ms",
    }
    rows = [[a.label, *(number(getattr(a.timing, key)) for key in columns.values())] for a in arms]
    return Grid(["arm", *columns], rows).known()


def generation(arms: _Arms) -> Grid | None:
    headers = "arm", "valid", "refused", "invalid", "cut off", "cases/s", "ms/token", "compile ms"
    rows = [
        [
            arm.label,
            percent(found.valid_share),
            *map(count, (found.refused, found.invalid, found.truncated)),
            *map(number, (arm.timing.cases_per_s, found.ms_per_token, found.compile_ms)),
        ]
        for arm in arms
        if (found := arm.generation)
    ]
    written = ", ".join(
        f"{percent(found.valid_output_share)} for {arm.label}"
        for arm in arms
        if (found := arm.generation) and found.refused and found.valid_output_share is not None
    )
    caption = (
        f"A refusal counts as not valid. Of the outputs written, the valid share is {written}."
    )
    return Grid(headers, rows, caption=caption if written else "").known()


def generation_if_notable(arms: _Arms) -> Grid | None:
    """Tabulate generation only if a whole schema was written, or an output was invalid."""
    is_notable = any(
        arm.method == SCHEMA_METHOD or (arm.generation and arm.generation.invalid) for arm in arms
    )
    return generation(arms) if is_notable else None


def tokens(arms: _Arms) -> Grid | None:
    headers = "tokens of", "prompt", "cached", "computed", "generated", "passes", "$/1,000 cases"
    rows = [
        [
            arm.label,
            *map(count, (t.prompt_tokens, t.cached_tokens, t.computed_tokens)),
            *map(count, (t.generated_tokens, t.forward_passes)),
            number(t.cost_per_1000_cases),
        ]
        for arm in arms
        for t in [arm.timing]
    ]
    return Grid(headers, rows).known()


def agreement_matrix(verdict: Verdict) -> Grid | None:
    if len(verdict.arms) < 3:
        return None
    labels = [arm.label for arm in verdict.arms]
    shares = {frozenset((p.label, p.against_label)): p.overall.agreement for p in verdict.pairs}
    rows = [
        [f"{index} {label}", *(percent(shares.get(frozenset((label, other)))) for other in labels)]
        for index, label in enumerate(labels, 1)
    ]
    return Grid(["arm", *(str(index) for index in range(1, len(labels) + 1))], rows)


def agreement(pair: PairMetrics) -> Grid | None:
    named = [("all", pair.overall)]
    unanimous = pair.overall.agreement == 1
    if len(pair.by_type) > 1 and not unanimous:
        named += [(f"type {kind}", found) for kind, found in pair.by_type.items()]
    caption = f"{pair.label} and {pair.against_label}"
    if len(pair.by_question) > 1 and not unanimous:
        worst = sorted(pair.by_question.items(), key=lambda item: item[1].agreement)
        named += [(f"question {name}", found) for name, found in worst[:MAX_QUESTIONS]]
        if len(worst) > MAX_QUESTIONS:
            caption += f", with the {MAX_QUESTIONS} lowest of {len(worst):,} questions"
    headers = "on", "asked", "agree", "95% interval", "kappa", "weighted kappa", "levels apart"
    # Among other types, the score figures would seem to describe questions that they leave out.
    rows = [
        [name, *_agreement_cells(found)]
        + ([UNKNOWN] * 2 if name == "all" and len(pair.by_type) > 1 else _score_cells(found))
        for name, found in named
    ]
    return Grid(headers, rows, caption=f"{caption}:").known()


def options(verdict: Verdict, pair: PairMetrics) -> Grid | None:
    rows = [
        [
            one.question,
            verdict.option_name(one.question, one.option),
            *map(count, (one.picked, one.against_picked, one.both)),
            percent(one.agreement),
        ]
        for one in pair.by_option[:MAX_OPTIONS]
        if one.agreement < 1
    ]
    headers = "question", "option", pair.label, pair.against_label, "both", "agree"
    return Grid(headers, rows, 2, "Picks of the options with the least agreement:").known()


def self_agreement(arms: _Arms) -> Grid | None:
    rows = [[a.label, *_agreement_cells(a.self_agreement)] for a in arms if a.self_agreement]
    headers = "arm", "asked again", "agree", "95% interval", "kappa"
    return Grid(headers, rows, caption="Each arm with itself, between repeats:").known()


def gold(arms: _Arms) -> Grid | None:
    rows = [
        [
            arm.label,
            count(found.labelled),
            percent(found.accuracy, 1),
            percent_range(found.accuracy_interval),
            percent(found.balanced_accuracy, 1),
            percent(found.floor, 1),
            _hundredths(found.yes_f1),
        ]
        for arm in arms
        if (found := arm.gold)
    ]
    headers = "arm", "labelled", "accuracy", "95% interval", "balanced", "floor", "F1 of yes"
    shared = _shared_questions(arms)
    return Grid(headers, rows, caption=f"On {shared} alone:" if shared else "").known()


def differences(pairs: Sequence[PairMetrics]) -> Grid | None:
    rows = [
        [
            pair.label,
            pair.against_label,
            f"{100 * found.difference:+.1f}",
            _points_range(found.interval),
            count(found.only_right),
            count(found.against_only_right),
        ]
        for pair in pairs
        if (found := pair.accuracy_difference)
    ]
    headers = "arm", "against", "points", "95% interval", "only it right", "only it wrong"
    return Grid(headers, rows, 2, "The difference in accuracy, on the same questions:").known()


def gold_by_question(arms: _Arms, most: int | None) -> Grid | None:
    questions = arms[0].gold_by_question
    if len(questions) < 2:
        return None
    worst = sorted(questions, key=lambda name: questions[name].accuracy - questions[name].floor)
    rows = [
        [name, percent(questions[name].floor), *(_accuracy_and_f1(arm, name) for arm in arms)]
        for name in worst[:most]
    ]
    some = f", the {most} weakest of {len(worst):,}" if len(rows) < len(worst) else ""
    caption = f"Accuracy by question{some}. In brackets is macro-F1, or the F1 of yes:"
    return Grid(("question", "floor", *(arm.label for arm in arms)), rows, caption=caption)


def _accuracy_and_f1(arm: ArmMetrics, question: str) -> str:
    gold, table = arm.gold_by_question.get(question), arm.confusions.get(question)
    f1 = f" ({_hundredths(table.f1)})" if table else ""
    return percent(gold.accuracy) + f1 if gold else UNKNOWN


def confusion(
    table: Confusion, expected: str, picker: str, name: Callable[[str], str], most: int | None
) -> list[Grid]:
    """Draw a confusion matrix, or two lists if there are many options.

    `name` gives an option's name for a reader.
    """

    def shown(option: str | None) -> str:
        return FAILED if option is None else name(option)

    caption = f"{picker} against {expected}: macro-F1 {_hundredths(table.macro_f1)}"
    scores = {
        one.option: [*map(_hundredths, (one.precision, one.recall, one.f1))]
        for one in table.options
    }
    if len(scores) <= MAX_MATRIX_OPTIONS:
        times = {(cell.expected, cell.picked): cell.times for cell in table.cells}
        downs = [*scores, *{down for down, _ in times if down is None}]
        acrosses = [*scores, *{across for _, across in times if across is None}]
        rows = [
            [
                f"{index} {shown(down)}" if down is not None else FAILED,
                *(count(times.get((down, across), 0)) for across in acrosses),
                *([UNKNOWN] * len(_SCORES) if down is None else scores[down]),
            ]
            for index, down in enumerate(downs, 1)
        ]
        headers = [
            expected,
            *(FAILED if across is None else str(index) for index, across in enumerate(acrosses, 1)),
            *_SCORES,
        ]
        return [Grid(headers, rows, caption=f"{caption}. The numbered columns are its picks:")]
    worst = sorted(table.options, key=lambda one: one.f1)[:most]
    if len(worst) < len(scores):
        caption += f", and the {most} weakest of {len(scores):,} options"
    rows = [
        [name(one.option), count(one.expected), count(one.picked), *scores[one.option]]
        for one in worst
    ]
    grids = [Grid(("option", expected, picker, *_SCORES), rows, caption=f"{caption}:")]
    if missed := [cell for cell in table.cells if cell.expected != cell.picked][:most]:
        rows = [[shown(cell.expected), shown(cell.picked), count(cell.times)] for cell in missed]
        grids.append(Grid((expected, picker, "times"), rows, 2, "The commonest confusions:"))
    return grids


def calibration(arms: _Arms) -> Grid | None:
    rows = [
        [
            arm.label,
            *(f"{value:.3f}" for value in (found.brier, found.log_loss, found.calibration_error)),
            number(fit.value) if fit else UNKNOWN,
            f"{fit.log_loss_before:.3f} to {fit.log_loss_after:.3f}" if fit else UNKNOWN,
        ]
        for arm in arms
        if (found := arm.calibration)
        for fit in [found.temperature]
    ]
    headers = "arm", "Brier", "log loss", "calibration error", "temperature", "held-out log loss"
    return Grid(headers, rows).known()


def runs(arms: _Arms) -> Grid:
    rows = [
        [arm.label, arm.run, f"{arm.backend}:{arm.method}", arm.model or UNKNOWN] for arm in arms
    ]
    return Grid(("arm", "run", "method", "model"), rows, 4)


def _agreement_cells(found: Agreement) -> list[str]:
    shares = percent(found.agreement), percent_range(found.agreement_interval)
    return [count(found.questions), *shares, _hundredths(found.kappa)]


def _score_cells(found: Agreement) -> list[str]:
    return [_hundredths(found.weighted_kappa), _hundredths(found.mean_distance)]


def _hundredths(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:z.2f}"


def _points_range(interval: Interval) -> str:
    return " to ".join(f"{100 * end:+.1f}" for end in interval)
