"""Files that hold their rows in one structure: Parquet, and JSON such as pandas writes."""

import io
import json
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from typing import IO, Any

from bench.chat.paths import search
from bench.core.distribution import needs_full_install
from bench.core.errors import BenchError
from bench.core.limits import MAX_CASES, MAX_DOCUMENT_CHARS, MAX_FILE_BYTES, refuse_too_many
from bench.core.strict_json import Decoder, JsonError
from bench.core.validation import ErrorList, listed
from bench.settings.model import TaskSettings
from bench.tasks.readers.columns import ID_NAMES
from bench.tasks.readers.json_values import Rows, json_values
from bench.tasks.readers.logs import is_call
from bench.tasks.readers.spans import is_export
from bench.tasks.readers.spelling import normalize
from bench.tasks.readers.text import Text

PARQUET_MAGIC = b"PAR1"

_ROW_KEYS = {"state", "request", "question"}
_BATCH_ROWS = 64
_WRAPPER_DEPTH = 4


def parquet_rows(file: IO[bytes], name: str) -> Rows:
    with needs_full_install(f"The Parquet file {name}"):
        import pyarrow
        from pyarrow.parquet import ParquetFile

    number = unpacked_bytes = 0
    try:
        parquet = ParquetFile(file)
        refuse_too_many(range(min(parquet.metadata.num_rows, MAX_CASES + 1)), name)
        for batch in parquet.iter_batches(_BATCH_ROWS):
            unpacked_bytes += batch.nbytes
            if unpacked_bytes > MAX_FILE_BYTES:
                limit = f"{MAX_FILE_BYTES >> 30} GiB"
                raise BenchError(f"{name}, unpacked, is over the limit of {limit}. Split it.")
            for row in json.loads(json.dumps(batch.to_pylist(), default=_as_text)):
                number += 1
                yield f"row {number}", row
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError):
        raise BenchError(f"{name} is a damaged Parquet file. Save it again.") from None


def _as_text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def json_rows(
    text: Text, known_names: Collection[str], source: TaskSettings, errors: ErrorList
) -> tuple[Rows, bool]:
    """Return the rows, and whether `--split` chose them. `known_names` are normalized."""
    document = _sole_object(text)
    if source.state_path and search(source.state_path, document) is not None:
        document = None  # it is one call
    found = document and _rows_in(document, {*known_names} - {*ID_NAMES}, source.split, text)
    if not found:
        return json_values(text, errors), False
    rows, was_chosen = found
    refuse_too_many(rows, text.name)
    return ((f"item {number}", row) for number, row in enumerate(rows, 1)), was_chosen


def _sole_object(text: Text) -> dict[str, Any] | None:
    """Return the file's one JSON object, or None if it holds anything else or has errors."""
    if not text.start.startswith("{"):
        return None
    stream = text.rewound()
    first = stream.readline(MAX_DOCUMENT_CHARS + 1)
    if first.rstrip().endswith("}") and stream.read(io.DEFAULT_BUFFER_SIZE).strip():
        return None
    content = text.rewound().read(MAX_DOCUMENT_CHARS + 1).strip()
    try:
        document, end, repeats = Decoder().decode(content, 0)
    except JsonError:
        return None
    return document if isinstance(document, dict) and end == len(content) and not repeats else None


def _rows_in(
    document: dict[str, Any], known: set[str], split: str | None, text: Text
) -> tuple[list[Any], bool] | None:
    """Return an object's rows and whether `split` chose them, or None if it is one case."""

    def names_columns(keys: Iterable[str]) -> bool:
        return not known.isdisjoint(map(normalize, keys))

    values = list(document.values())
    columns, data = document.get("columns"), document.get("data")
    if isinstance(columns, list) and isinstance(data, list) and _all(data, list):
        return [dict(zip(map(str, columns), row, strict=False)) for row in data], False
    # pandas numbers the cells of each column, and one may be called `state`.
    are_numbered = _all(values, dict) and all("".join(cells).isdecimal() for cells in values)
    is_one_case = _ROW_KEYS & document.keys() and not are_numbered
    if is_one_case or is_call(document) or is_export(document):
        return None
    nested = {
        key: rows
        for key, rows in _nested_lists(document)
        if not names_columns(document) and (names_columns(rows[0]) or is_call(rows[0]))
    }
    is_table = _all(values, dict) and "questions" not in document
    if is_table and (names_columns(values[0]) or not nested):
        if names_columns(values[0]) or all(map(str.isdecimal, document)):
            return values, False
        index = dict.fromkeys(chain.from_iterable(values))
        return [{name: cells.get(row) for name, cells in document.items()} for row in index], False
    if _all(values, list) and names_columns(document) and len({*map(len, values)}) == 1:
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)], False

    lists = {key: part for key, part in document.items() if isinstance(part, list) and part}
    lists = lists or nested
    if names_columns(document):
        lists = {
            key: part for key, part in lists.items() if _all(part, dict) and names_columns(part[0])
        }
    named = [key for key in lists if normalize(key.rpartition(".")[2]) == normalize(split or "")]
    if named:
        return lists[named[0]], True
    lists = {key: part for key, part in lists.items() if _all(part, dict | list)} or lists
    if len(lists) > 1:
        raise BenchError(f"{text.name} holds the lists {listed(lists)}. Pick one with --split.")
    text.notes += [f"The cases are the list {listed(lists)}."] * len(lists)
    return (next(iter(lists.values())), False) if lists else None


def _nested_lists(holder: dict[str, Any], depth: int = 0) -> Iterator[tuple[str, list[Any]]]:
    """Yield the lists of objects that lie a few levels down, with their dotted paths."""
    for key, value in islice(holder.items(), 100):
        if depth and isinstance(value, list) and _all(value, dict):
            yield key, value
        elif isinstance(value, dict) and depth < _WRAPPER_DEPTH:
            yield from ((f"{key}.{path}", rows) for path, rows in _nested_lists(value, depth + 1))


def _all(values: list[Any], kind: Any) -> bool:
    return bool(values) and all(isinstance(value, kind) for value in islice(values, 100))
