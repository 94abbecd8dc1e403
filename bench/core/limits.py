"""How large a task may be. Input past a limit is refused, never cut."""

from collections.abc import Iterable
from itertools import islice

from bench.core.errors import BenchError

MAX_FILE_BYTES = 2**31
MAX_WORKBOOK_BYTES = 2**28
"""The size of a workbook once it is unzipped."""
MAX_SHEET_CELLS = 30_000_000
"""The cells up to the furthest row and column, empty ones included."""
MAX_QUESTIONS_FILE_CHARS = 2_000_000
MAX_LINE_CHARS = 5_000_000
"""The length of a line, a CSV row, or an item of a JSON array."""
MAX_DOCUMENT_CHARS = 2**28
"""The length of one JSON object that holds all the cases."""
MAX_ENCODED_CHARS = 200_000
"""The length of a state that a sentence encoder or TF-IDF reads."""
MAX_CASES = 2_000_000
MAX_QUESTIONS = 1_000
MAX_COLUMNS = 2_000
MAX_NESTING = 32


def refuse_too_many(rows: Iterable[object], file_name: str) -> None:
    """Refuse a file with too many rows, by counting them before any is validated."""
    if any(True for _ in islice(rows, MAX_CASES, None)):
        raise BenchError(f"{file_name} has more than the limit of {MAX_CASES:,} cases. Split it.")
