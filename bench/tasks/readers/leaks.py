"""The check for states that hold their own answers, on which every arm would score well."""

import re
from collections.abc import Mapping, Sequence

from bench.chat.paths import json_in
from bench.core.errors import BenchError
from bench.core.questions import Case, Choice, Question, Score
from bench.core.validation import quoted
from bench.tasks.readers.logs import is_call
from bench.tasks.readers.path_hints import is_answer, looks_like_call, reply_paths

_SAMPLE = 200
_END_CHARS = 2_000
_TRANSCRIPT = re.compile(
    r"(?is)(\b(user|human|customer|instruction)\b|\[INST]).*"
    r"(\b(assistant|ai|bot|model|response)(:|\n|\|>|<\|)|\[/INST])(?!.*\b(user|human|customer)\b)"
    r"(end_header_id\|>)?\s*[^\s<]"
)
_IF_MEANT = "If that is meant to be part of the state, name the column with --state-column."


def refuse_leaks(cases: Sequence[Case], name: str, is_named: bool) -> None:
    """Refuse states that hold their answers. `is_named` (by the user) skips the weaker signs."""
    sample = cases[:: max(1, len(cases) // _SAMPLE)]
    states = (case.request.state for case in sample)
    parts = (state.values() if isinstance(state, dict) else [state] for state in states)
    texts = [part for some in parts for part in some if isinstance(part, str)]
    questions = sample[0].request.questions
    keys = {key.partition(".")[0] for key in questions}

    def refuse(found: list[str], least_share: float, cause: str) -> None:
        if len(found) > least_share * len(sample):
            raise BenchError(f"{name}: a state such as {quoted(found[0])} {cause}")

    refuse(
        [text for text in texts if "__label__" in text],
        0.1,
        "holds its label, in fastText's format. Put the labels in a column of their own.",
    )
    held = {text: json_in(text) for text in texts}
    calls = [text for text in texts if is_call(held[text]) or looks_like_call(held[text], keys)]
    advice = "Say where the user's message and the reply are, with --state-path and --reply-path."
    # A few users may paste a request, but hardly with our question's answer in it.
    is_answered = any(reply_paths([held[text]], keys) for text in calls)
    refuse(calls, 0.1 if is_answered else 0.5, f"holds a whole logged call. {advice}")
    answers = [text for text in texts if is_answer(held[text], keys)]
    if len({str(held[text]) for text in answers}) > 1:  # a prompt may end in a fixed example
        refuse(answers, 0.1, "holds its own answer. Put the answers in a column of their own.")
    if is_named:
        return
    refuse(
        [text for text in texts if _TRANSCRIPT.search(text[-_END_CHARS:])],
        0.5,
        f"is a transcript that ends in the model's reply. Take the reply out. {_IF_MEANT}",
    )
    marker = _label_marker(questions)
    marks = {text: found[0] for text in texts if (found := marker.search(text[-_END_CHARS:]))}
    if len(set(marks.values())) > 1:
        cause = f"holds its label. Put the labels in a column of their own. {_IF_MEANT}"
        refuse([text for text in texts if text in marks], 0.5, cause)


def _label_marker(questions: Mapping[str, Question]) -> re.Pattern[str]:
    """Match an option after a name and a colon, or set apart at either end of a text."""
    options = [
        re.escape(str(option))
        for question in questions.values()
        if isinstance(question, Choice | Score)
        for option in question.criteria
    ]
    names = "|".join(map(re.escape, [*questions, "label", "class", "answer", "category", "intent"]))
    any_option = "|".join(options) or "(?!)"
    return re.compile(
        rf"(?i)\b({names})\W? ?[:=>]\W{{0,4}}(yes|no|true|false)\b"
        rf"|[^\W\d]\W? ?[:=>]\W{{0,4}}({any_option})(?=\W*(\n|$| \w+[:=]))"
        rf"|\b({names})\W? ?[:=>]\W{{0,4}}({any_option})\b"
        rf"|^\W?({any_option})\s*[\]:|\t>,;]|([\[|\t#@;]|[-=]>)\s*({any_option})\W?$"
    )
