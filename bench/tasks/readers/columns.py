"""Which of a table's columns, or of a JSON row's keys, hold the id, the state and the gold."""

import re
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean

from bench.core.errors import BenchError
from bench.core.validation import listed, quoted, suggestion
from bench.settings.model import TaskSettings
from bench.tasks.readers.spelling import normalize
from bench.tasks.readers.times import is_time_key

ID_NAMES = ("id", "case id")
STATE_NAMES = (
    *("state", "text", "message", "body", "content", "description", "input", "prompt"),
    *("query", "utterance", "sentence", "review", "comment", "ticket", "document"),
)
_MESSAGE_NAME = re.compile(
    r"text|message|body|utterance|(user|customer) (text|message|input|query)"
)
"""The names that can only mean the user's message."""
_REPLY_NAME = re.compile(r"reply|response|reasoning|rationale|explanation|resolution|output")
_WORD = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff]{2}|(?<!\S)\S*?[^\W\d_]")
"""Two characters stand for a word in the scripts that have no spaces."""


def gold_column_names(source: TaskSettings, question_ids: Collection[str]) -> dict[str, str]:
    """Return each question's gold column: the one that `--gold` names, or else its id."""
    for name in source.gold_columns:
        if name not in question_ids:
            hint = suggestion(name, question_ids)
            raise BenchError(f"--gold: there is no question {quoted(name)}. {hint}")
    taken = {normalize(name) for name in (*source.state_columns, *source.gold_columns.values())}
    by_default = {name: name for name in question_ids if normalize(name) not in taken}
    return by_default | source.gold_columns


def find_column(wanted: str, columns: Sequence[str], file_name: str) -> str | None:
    alike = [name for name in columns if name == wanted] or [
        name for name in columns if name and normalize(name) == normalize(wanted)
    ]
    if len(alike) > 1:
        raise BenchError(
            f"{file_name} has {len(alike)} columns named {quoted(wanted)}. Rename one."
        )
    return alike[0] if alike else None


def require_column(flag: str, wanted: str, columns: Sequence[str], file_name: str) -> str:
    column = find_column(wanted, columns, file_name)
    if column is None:
        hint = suggestion(wanted, [name for name in columns if name])
        if wanted.isdecimal() and "1" not in columns:
            hint += " With --no-header, the columns are numbered from 1."
        raise BenchError(f"{flag}: {file_name} has no column {quoted(wanted)}. {hint}")
    return column


def find_state_column(samples: Mapping[str, Sequence[str]], file_name: str) -> str:
    """Return the column that holds the state, given the first values of each unused column."""
    texts = {
        name: some for name, some in samples.items() if _mean_words(some) and not is_time_key(name)
    }
    varied = [name for name, values in texts.items() if len(values) < 2 or len(set(values)) > 1]
    named = [name for name in samples if normalize(name) in STATE_NAMES or _means_message(name)]
    sentences = [name for name in varied if is_prose(texts[name]) or _mean_words(texts[name]) >= 5]
    # A search query is as short as a code. A column called Ticket mostly does hold codes.
    short = [name for name in named if normalize(name) != "ticket" and is_prose(samples[name], 1)]
    candidates = [name for name in samples if name in sentences + short] or named or varied
    if all(_REPLY_NAME.search(normalize(name)) for name in candidates):
        candidates += [
            name for name in varied if name not in candidates and is_prose(texts[name], 1)
        ]
    # A column called State may well hold "open" or "Ohio".
    own = [name for name in sentences if normalize(name) == "state"]
    sure = own or [name for name in candidates if _means_message(name)]
    # Beside a question, a text is its passage and a message may be the reply.
    has_rival = any(
        normalize(name) in ("question", "query", "prompt", "input") for name in candidates
    )
    if len(sure) == 1 and (own or not has_rival or " " in normalize(sure[0])):
        return sure[0]
    if len(candidates) > 1:
        raise BenchError(
            f"{file_name}: the state could be in any of the columns {listed(candidates)}. "
            "Name it with --state-column, which can be repeated."
        )
    if not candidates:
        raise BenchError(
            f"{file_name}: no column seems to hold the state, the text that the questions are "
            "about. Add one, or name it with --state-column."
        )
    return candidates[0]


def _means_message(name: str) -> bool:
    return bool(_MESSAGE_NAME.fullmatch(normalize(name)))


def is_prose(values: Sequence[str], least_words: float = 2.5) -> bool:
    """Return whether the values are mostly distinct, and longer than a name or a label."""
    filled = [value for value in values if value]
    return len(set(filled)) * 2 > len(filled) and _mean_words(filled) >= least_words


def _mean_words(values: Sequence[str]) -> float:
    return fmean([len(_WORD.findall(value[:200])) for value in values if value] or [0])


def mapping_note(
    state: Sequence[str], case_id: str | None, gold: Mapping[str, str], unused: Sequence[str]
) -> list[str]:
    numbered = "Cases are numbered from 1" + (", unless you give --id-column" if unused else "")
    ids = f"Id: {quoted(case_id)}" if case_id else numbered
    sources = [f"{name} from {quoted(column)}" for name, column in gold.items()]
    return [
        f"State: {listed(state)}. {ids}.",
        f"Gold: {', '.join(sources) or 'none'}.",
        *([f"Not used: {listed(unused)}."] if unused else []),
    ]
