"""What `bench explain` prints, and the disagreements' part of a report."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

from bench.analysis.compare.causes import Cause, Disagreement
from bench.analysis.compare.explanation import Explanation
from bench.analysis.matching import grouped
from bench.report.document import Card, Grid, Section, section
from bench.report.text import FAILED, UNKNOWN, count, counted, number, percent

DISAGREEMENTS = "Disagreements"
MAX_STATE_CHARS = 300

_MEANINGS = {
    Cause.FAILURE: "An arm gave no valid answer. Mend the error first.",
    Cause.DIFFERENT: "The arms did not see the same input, or are not the same weights.",
    Cause.NEAR_TIE: "The model is undecided, and rounding picks the winner.",
    Cause.FIRST_TOKEN_TRAP: (
        "The likeliest next token leads away from the likeliest whole option. "
        "Options that start with different words avoid it."
    ),
    Cause.LENGTH: "The scoring rules weigh long and short options differently.",
    Cause.TOKENISATION: (
        "The generator left the options' usual tokens, which a readout does not score. "
        "Common where option mass is low."
    ),
    Cause.EARLY_STOP: (
        "One option starts another, and the generator stopped at the shorter. guidance goes on "
        "only if the likeliest token of all does. Names that start no other avoid it."
    ),
    Cause.SPELLINGS: (
        "The model would rather start an option in another case or with a space, "
        "which only `spellings` counts."
    ),
    Cause.EARLIER_FIELD: "The arms differ on an earlier field of the record, which this one sees.",
    Cause.FITTED: "One arm answers from the labels that it learned, and has no prompt.",
    Cause.UNEXPLAINED: "The rows show no cause. A `decision` arm in the run leaves evidence.",
}


def explanations_document(
    explanations: Sequence[Explanation], states: Mapping[str, str]
) -> list[Section]:
    sections = section("", *totals(explanations))
    for one in explanations:
        cards = (_card(one, found, states.get(found.case_hash)) for found in _entries(one))
        sections += section(_names(one), *cards)
    return sections


def _entries(explanation: Explanation) -> list[Disagreement]:
    """List the disagreements, with a failed case once and not for each of its questions."""
    by_entry = grouped(
        explanation.disagreements,
        lambda found: (
            found.id,
            found.repeat,
            None if found.cause is Cause.FAILURE else found.question,
        ),
    )
    return [_as_one(some) if len(some) > 1 else some[0] for some in by_entry.values()]


def _as_one(failures: Sequence[Disagreement]) -> Disagreement:
    first = failures[0]
    ours, theirs = (
        None if answer is None else "answered" for answer in (first.answer, first.against_answer)
    )
    questions = counted(len(failures), "question")
    return replace(first, question=questions, answer=ours, against_answer=theirs, gold=None)


def explanations_json(explanations: Sequence[Explanation], states: Mapping[str, str]) -> str:
    pairs = [
        {
            "run": one.ours.run,
            "against_run": one.theirs.run,
            "label": one.ours.label,
            "against_label": one.theirs.label,
            "backend": one.ours.backend,
            "against": one.theirs.backend,
            "questions": one.questions,
            "causes": one.causes,
            "left_out": one.left_out,
            "disagreements": [
                vars(found) | {"state": states.get(found.case_hash)} for found in one.disagreements
            ],
        }
        for one in explanations
    ]
    return json.dumps({"pairs": pairs}, indent=2)


def totals(explanations: Sequence[Explanation]) -> list[str | Grid]:
    """Count each pair's disagreements by cause."""
    parts: list[str | Grid] = []
    for one in explanations:
        differing, asked = len(one.disagreements), counted(one.questions, "question")
        rows = [
            [cause, _MEANINGS[cause], count(times), percent(times / differing)]
            for cause, times in one.causes.items()
        ]
        caption = f"{_names(one)} disagree on {differing + one.left_out:,} of {asked}"
        if one.left_out:
            caption += f", of which {differing:,} fit{('s' if differing == 1 else '')} the filter"
        if rows:
            parts.append(Grid(("cause", "meaning", "count", "share"), rows, 2, f"{caption}:"))
        else:
            parts.append(f"{caption}." if one.left_out else f"{_names(one)} agree on all {asked}.")
    return parts


def listing(explanation: Explanation, states: Mapping[str, str], most: int) -> Grid:
    """Tabulate up to `most` disagreements. The causes take turns, so that a rare one is shown."""
    turns = dict.fromkeys(Cause, 0)

    def turn(found: Disagreement) -> int:
        turns[found.cause] += 1
        return turns[found.cause]

    everything = _entries(explanation)
    shown = everything if len(everything) <= most else sorted(everything, key=turn)[:most]
    labels = explanation.ours.label, explanation.theirs.label
    headers = ["case", "question", *labels, "gold", "cause", "evidence", "margin"]
    rows = [
        [
            _case_name(found),
            found.question,
            *_answers(explanation, found),
            found.cause,
            found.detail,
            _margin(found.margin),
        ]
        for found in shown
    ]
    if states:
        headers.insert(1, "state")
        for row, found in zip(rows, shown, strict=True):
            row.insert(1, _shortened(states.get(found.case_hash, UNKNOWN)))
    some = f" ({most:,} of {len(everything):,})"
    caption = f"{_names(explanation)}{some if len(everything) > most else ''}:"
    return Grid(headers, rows, len(headers) - 1, caption)


def _card(explanation: Explanation, found: Disagreement, state: str | None) -> Card:
    ours, theirs, gold = _answers(explanation, found)
    facts = [
        f"{explanation.ours.label}: {ours}",
        f"{explanation.theirs.label}: {theirs}",
        *([] if found.gold is None else [f"gold: {gold}"]),
        *([] if found.margin is None else [f"margin: {_margin(found.margin)}"]),
    ]
    quote = None if state is None else _shortened(state)
    return Card(f"{_case_name(found)}, {found.question}", facts, found.cause, found.detail, quote)


def _names(explanation: Explanation) -> str:
    return f"{explanation.ours.label} and {explanation.theirs.label}"


def _case_name(found: Disagreement) -> str:
    return f"{found.id} (repeat {found.repeat + 1})" if found.repeat else found.id


def _answers(explanation: Explanation, found: Disagreement) -> list[str]:
    """Return the answer of each arm, and then gold, as they are shown."""

    def shown(option: str | None, missing: str) -> str:
        return missing if option is None else explanation.ours.option_name(found.question, option)

    answers = (shown(option, FAILED) for option in (found.answer, found.against_answer))
    return [*answers, shown(found.gold, UNKNOWN)]


def _margin(margin: float | None) -> str:
    return f"{margin:.0e}" if margin and margin < 1e-4 else number(margin, 2)


def _shortened(state: str) -> str:
    line = " ".join(state[: 4 * MAX_STATE_CHARS].split())
    whole = len(line) <= MAX_STATE_CHARS and len(state) <= 4 * MAX_STATE_CHARS
    return line if whole else f"{line[:MAX_STATE_CHARS]}…"
