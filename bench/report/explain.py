"""What `bench explain` prints, and the disagreements' part of a report."""

import json
from collections.abc import Mapping, Sequence

from bench.analysis.causes import Cause, Disagreement
from bench.analysis.verdict import Explanation
from bench.report.document import Card, Grid, Section, section
from bench.report.text import UNKNOWN, count, counted, number, percent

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
    Cause.UNEXPLAINED: "The rows show no cause. A `decision` arm in the run leaves evidence.",
}


def explanations_document(
    explanations: Sequence[Explanation], states: Mapping[str, str]
) -> list[Section]:
    """The totals come last, where a long listing leaves them in view."""
    sections = []
    for one in explanations:
        cards = (_card(one, found, states.get(found.case_hash)) for found in one.disagreements)
        sections += section(_names(one), *cards)
    return [*sections, *section("", *totals(explanations))]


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
            "disagreements": [
                vars(found) | {"state": states.get(found.case_hash)} for found in one.disagreements
            ],
        }
        for one in explanations
    ]
    return json.dumps({"pairs": pairs}, indent=2)


def totals(explanations: Sequence[Explanation]) -> list[str | Grid]:
    parts: list[str | Grid] = []
    for one in explanations:
        differing, asked = len(one.disagreements), counted(one.questions, "question")
        rows = [
            [cause, _MEANINGS[cause], count(times), percent(times / differing)]
            for cause, times in one.causes.items()
        ]
        caption = f"{_names(one)} disagree on {differing:,} of {asked}:"
        grid = Grid(("cause", "meaning", "count", "share"), rows, 2, caption)
        parts.append(grid if rows else f"{_names(one)} agree on all {asked}.")
    return parts


def listing(explanation: Explanation, states: Mapping[str, str], most: int) -> Grid:
    """The first `most`, with the causes taking turns so that a rare one is not cut off."""
    turns = dict.fromkeys(Cause, 0)

    def turn(found: Disagreement) -> int:
        turns[found.cause] += 1
        return turns[found.cause]

    everything = explanation.disagreements
    shown = everything if len(everything) <= most else sorted(everything, key=turn)[:most]
    labels = explanation.ours.label, explanation.theirs.label
    headers = ["case", "question", *labels, "gold", "cause", "evidence", "margin"]
    rows = [
        [
            _case_name(found),
            found.question,
            *map(_answer, (found.answer, found.against_answer)),
            UNKNOWN if found.gold is None else found.gold,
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
    some = f" ({most:,} of {len(everything):,}; `bench explain` lists them all)"
    caption = f"{_names(explanation)}{some if len(everything) > most else ''}:"
    return Grid(headers, rows, len(headers) - 1, caption)


def _card(explanation: Explanation, found: Disagreement, state: str | None) -> Card:
    facts = [
        f"{explanation.ours.label}: {_answer(found.answer)}",
        f"{explanation.theirs.label}: {_answer(found.against_answer)}",
        *([] if found.gold is None else [f"gold: {found.gold}"]),
        *([] if found.margin is None else [f"margin: {_margin(found.margin)}"]),
    ]
    quote = None if state is None else _shortened(state)
    return Card(f"{_case_name(found)}, {found.question}", facts, found.cause, found.detail, quote)


def _names(explanation: Explanation) -> str:
    return f"{explanation.ours.label} and {explanation.theirs.label}"


def _case_name(found: Disagreement) -> str:
    return f"{found.id} (repeat {found.repeat + 1})" if found.repeat else found.id


def _answer(option: str | None) -> str:
    return "(failed)" if option is None else option


def _margin(margin: float | None) -> str:
    return f"{margin:.0e}" if margin and margin < 1e-4 else number(margin, 2)


def _shortened(state: str) -> str:
    line = " ".join(state[: 4 * MAX_STATE_CHARS].split())
    whole = len(line) <= MAX_STATE_CHARS and len(state) <= 4 * MAX_STATE_CHARS
    return line if whole else f"{line[:MAX_STATE_CHARS]}…"
