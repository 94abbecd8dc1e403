"""What `bench fit` prints: the race, a row for each question, and what follows from them."""

from collections.abc import Iterator

from bench.core.validation import listed
from bench.fitting.metrics import MIN_LABELS_AN_OPTION, FitMetrics, Metrics, RaceEntry
from bench.report.document import Grid, Lead, Notes, Section, Warnings, section
from bench.report.text import UNKNOWN, counted, number, percent, percent_range

_A_POINT = 0.01
_FAR = 0.05
_MAX_NAMED = 6


def fit_document(found: FitMetrics) -> list[Section]:
    return section(
        "",
        Lead(fit_headline(found)),
        *([_race(found), _table(found, found.overall)] if found.overall else []),
        Notes(list(fit_findings(found))),
        Warnings(list(fit_warnings(found))),
    )


def fit_headline(found: FitMetrics) -> str:
    overall, kept = found.overall, next(entry for entry in found.race if entry.kept)
    sources = [counted(found.cases, "case")] if found.cases else []
    sources += [f"{found.unlabelled_cases:,} unlabelled cases"] if kept.pooled else []
    fitted = (
        f"Fitted {counted(len(found.heads), 'head')} on {' and '.join(sources)}, with "
        f"{_name(kept)}."
    )
    if not overall:
        return f"{fitted} The accuracy is not known, since no case drawn at random has a label."
    if overall.by_f1:
        against = f" against {found.teacher}" if found.teacher else ""
        measure, value = f"F1 of the rare answers{against}", "{} ({})".format(*_f1_cells(overall))
    else:
        measure = f"agreement with {found.teacher}" if found.teacher else "accuracy"
        value = f"{percent(overall.accuracy)} ({percent_range(overall.accuracy_interval)})"
    tested = f"On {found.tested_cases:,} held-out cases," if kept.finetuned else "Cross-validated"
    if found.chosen_cases and not kept.finetuned:
        tested = f"On the {found.tested_cases:,} cases drawn at random, cross-validated"
    headline = f"{fitted} {tested} {measure} is {value}."
    if (newest := found.newest) and newest.is_worse:
        headline += (
            f" Expect less on new traffic: the newest cases got {_score(found, newest.score)}."
        )
    return headline


def _name(entry: RaceEntry) -> str:
    model = (entry.model or "TF-IDF").rstrip("/").rpartition("/")[2]
    if entry.depth:
        return f"{counted(entry.depth, 'layer')} of {model}"
    tuned = "fine-tuned " if entry.finetuned else ""
    return f"{tuned}{model} in {entry.dtype}" if entry.dtype else model


def _measure(found: FitMetrics) -> str:
    plain = "agreement" if found.teacher else "accuracy"
    by_f1 = {fit.figures.by_f1 for fit in found.questions.values()}
    return f"{plain} or F1" if len(by_f1) > 1 else "F1" if True in by_f1 else plain


def _score(found: FitMetrics, value: float | None) -> str:
    return f"{value:.3f}" if found.overall and found.overall.by_f1 else percent(value, 1)


def _race(found: FitMetrics) -> Grid:
    cases = f" on {found.raced_cases:,} cases" if found.raced_cases < found.cases else ""
    rows = [
        [_entrant(found, entry), _score(found, entry.score), number(entry.latency_ms), _mark(entry)]
        for entry in found.race
    ]
    return Grid(["features", f"{_measure(found)}{cases}", "ms a case", ""], rows)


def _entrant(found: FitMetrics, entry: RaceEntry) -> str:
    has_rival = entry.features == "embed" and any(other.by_sentence for other in found.race)
    is_whole = has_rival and not entry.by_sentence
    return _name(entry) + ", read whole" * is_whole + ", with unlabelled cases" * bool(entry.pooled)


def _mark(entry: RaceEntry) -> str:
    return "kept" if entry.kept else ""


def _table(found: FitMetrics, overall: Metrics) -> Grid:
    measure = "agreement" if found.teacher else "accuracy"
    headers = ["question", "labels", "floor", measure, "95% CI", "F1", "95% CI"]
    rows = [[name, *_cells(question.figures)] for name, question in found.questions.items()]
    return Grid(headers, rows + ([["(all)", *_cells(overall)]] if len(rows) > 1 else []))


def _cells(metrics: Metrics) -> list[str]:
    return [
        f"{metrics.labels:,}",
        percent(metrics.floor),
        percent(metrics.accuracy),
        percent_range(metrics.accuracy_interval),
        *_f1_cells(metrics),
    ]


def _f1_cells(metrics: Metrics) -> list[str]:
    if metrics.f1 is None or metrics.f1_interval is None:
        return [UNKNOWN, UNKNOWN]
    return [f"{metrics.f1:.2f}", "{:.2f}–{:.2f}".format(*metrics.f1_interval)]


def fit_findings(found: FitMetrics) -> Iterator[str]:
    yield from found.notes
    kept = next(entry for entry in found.race if entry.kept)
    for control in found.race:
        behind = (kept.score or 0) - (control.score or 0)
        if found.overall and control.features == "tfidf" and not control.kept:
            if behind < -_FAR:
                scores = f"{_score(found, control.score)} against {_score(found, kept.score)}"
                yield f"TF-IDF did far better, {scores}: try --features tfidf."
            elif behind <= _A_POINT:
                did = "came within a point" if behind > 0 else "did at least as well"
                yield f"TF-IDF {did}, and needs no model: try --features tfidf."
    if kept.features == "layers":
        yield "These heads run a language model, so the slim install can't serve them."
    if not found.overall:
        yield "To measure it, fill in a sheet from `bench label`, and give that as --labels."
    if rare := [name for name, fit in found.questions.items() if fit.figures.by_f1]:
        yield f"These questions have rare answers, and are tuned and judged by F1: {listed(rare)}."
    if newest := found.newest:
        yield (
            f"Heads fitted on the older cases alone get {_score(found, newest.score)} on the "
            f"newest {newest.cases:,}."
        )
    if with_half := found.with_half:
        scores = f"{_score(found, with_half.other_score)}, against {_score(found, found.score)}"
        half = f"With half of the labels, the heads got {scores}."
        if with_half.is_clear:
            yield f"More labels would still help. {half}"
        elif with_half.interval[1] > _A_POINT:
            yield f"It is not clear whether more labels would help. {half}"
        else:
            yield f"More labels would help little. {half}"


def fit_warnings(found: FitMetrics) -> Iterator[str]:
    if found.needs_labels:
        yield f"These questions need labels, and have no head yet: {listed(found.needs_labels)}."
    name = _name(next(entry for entry in found.race if entry.kept))
    if found.symbols_matter:
        yield (
            f"{name} can't read emoji and other symbols, and the labels depend on them. "
            "A state that has one is marked as novel, and gets no confidence."
        )
    elif found.unread_share >= _A_POINT:
        yield (
            f"{name} can't read a part of {percent(found.unread_share)} of the states. "
            "Such a state is marked as novel, and gets no confidence."
        )
    questions = found.questions.items()
    if weak := [name for name, fit in questions if not fit.figures.constant.is_clear]:
        yield f"The heads are not significantly better than a constant answer on {listed(weak)}."
    rare = sorted(
        (count, name, option)
        for name, fit in questions
        for option, count in fit.rare_options.items()
    )
    if rare:
        named = (f"{name}={option} ({count})" for count, name, option in rare)
        options = listed(named, _MAX_NAMED, quote=False)
        yield f"These options have fewer than {MIN_LABELS_AN_OPTION} labels: {options}."
