"""Which sheet of a workbook holds the cases, and its cells as the text that they show."""

import datetime
import posixpath
import re
import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import IO
from xml.etree import ElementTree

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from bench.core.errors import BenchError
from bench.core.limits import MAX_SHEET_CELLS, MAX_WORKBOOK_BYTES
from bench.core.validation import listed, quoted, suggestion
from bench.tasks.readers.opening import ZIP_MAGIC, starts_with
from bench.tasks.readers.spelling import normalize
from bench.tasks.readers.tables import UNCALCULATED, Cells, Table, find_table

WORKBOOK_MAGICS = (ZIP_MAGIC, b"\xd0\xcf\x11\xe0")

_FILLED = re.compile(rb'<(?:\w+:)?c [^>]*?r="([A-Z]+)(\d+)"[^>]*(?<!/)>(?!</)')
_CELL = re.compile(rb"<(?:\w+:)?c ([^>]*)(?<!/)>(.*?)</(?:\w+:)?c>", re.DOTALL)
_ATTRIBUTE = re.compile(rb'(\w+)="([^"]*)"')
_VALUE = re.compile(rb"<(?:\w+:)?v>([^<]+)<")
_ODS_ROW = re.compile(
    rb"<table:table-row\b([^>]*?)(?:/>|>(.*?)</table:table-row>)|</table:table>", re.DOTALL
)
_ODS_CELL = re.compile(rb"<table:(?:covered-)?table-cell\b([^>]*)>")
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >/]")


def workbook_table(
    file: IO[bytes], file_name: str, wanted_sheet: str | None, known_names: Collection[str] | None
) -> tuple[Table | None, list[str]]:
    """Return the table that holds the cases, and a note on which sheet it is in."""
    with _reporting_damage(file_name):
        workbook = _opened(file, file_name)
    if wanted_sheet is None:
        titles = [title for title, is_visible in workbook.sheets.items() if is_visible]
    else:
        titles = [title for title in workbook.sheets if normalize(title) == normalize(wanted_sheet)]
        if not titles:
            hint = suggestion(wanted_sheet, workbook.sheets)
            raise BenchError(f"--sheet: {file_name} has no sheet {quoted(wanted_sheet)}. {hint}")
    tables = {
        title: table
        for title in titles
        if (table := find_table(workbook.rows(title), known_names, file_name))
    }
    if not tables:
        return None, []
    most = max(table.known_columns for table in tables.values())
    best = [title for title, table in tables.items() if table.known_columns == most]
    if len(best) > 1:
        raise BenchError(f"{file_name}: the cases could be on {listed(best)}. Pick with --sheet.")
    others = [title for title in tables if title != best[0]]
    passed_over = f" Not read: {listed(others)}." if others else ""
    return tables[best[0]], [f"Sheet: {quoted(best[0])}.{passed_over}"]


def _opened(file: IO[bytes], file_name: str) -> "_Workbook":
    if not starts_with(file, ZIP_MAGIC):
        return _Workbook(file, file_name)
    archive = zipfile.ZipFile(file)
    if sum(part.file_size for part in archive.infolist()) > MAX_WORKBOOK_BYTES:
        limit = f"{MAX_WORKBOOK_BYTES >> 20} MiB"
        raise BenchError(f"{file_name} unzips to over the limit of {limit}. Save it as CSV.")
    if "content.xml" in archive.namelist():
        _refuse_too_many_cells(_ods_cells(archive.read("content.xml")), file_name)
        return _Workbook(file, file_name)
    return _Xlsx(file, file_name, archive)


def _ods_cells(xml: bytes) -> int:
    """Count cells up to the last filled row and column. A few bytes can repeat a million rows."""
    rows = last_row = columns = 0
    for attributes, body in map(re.Match.groups, _ODS_ROW.finditer(xml)):
        rows += _repeats(attributes)
        column = 0
        for cell in _ODS_CELL.findall(body or b""):
            column += _repeats(cell)
            if b"value-type" in cell:
                last_row, columns = rows, max(columns, column)
        if attributes is None:
            rows = 0
    return last_row * columns


def _repeats(attributes: bytes | None) -> int:
    found = re.search(rb'-repeated="(\d+)"', attributes or b"")
    return int(found[1]) if found else 1


def _refuse_too_many_cells(cells: int, file_name: str) -> None:
    """Refuse a sheet that spans too many cells. calamine allocates them all, or aborts."""
    if cells > MAX_SHEET_CELLS:
        raise BenchError(
            f"{file_name} has a sheet that spans over the limit of {MAX_SHEET_CELLS:,} cells. "
            "Clear any stray cell far from the table, or save the sheet as CSV."
        )


class _Workbook:
    def __init__(self, file: IO[bytes], file_name: str) -> None:
        self._name = file_name
        file.seek(0)
        self._values = CalamineWorkbook.from_filelike(file)
        self.sheets = {
            sheet.name: sheet.visible == SheetVisibleEnum.Visible
            for sheet in self._values.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet
        }

    def rows(self, title: str) -> Iterator[Cells]:
        """Yield a sheet's rows as text. A cell that is merged downwards shows in each of them."""
        with _reporting_damage(self._name):
            dropped = self._dropped_cells(title)
            sheet = self._values.get_sheet_by_name(title)
            grid = sheet.to_python(skip_empty_area=False)
            merges = sheet.merged_cell_ranges or []
        for (row, column), text in dropped.items():
            grid += [[] for _ in range(len(grid), row + 1)]
            grid[row] += [""] * (column + 1 - len(grid[row]))
            grid[row][column] = text
        for (top, column), (bottom, _) in merges:
            for below in grid[top + 1 : bottom + 1]:
                below[column : column + 1] = grid[top][column : column + 1]
        for number, values in enumerate(grid, 1):
            yield number, [_shown(value) for value in values]

    def _dropped_cells(self, title: str) -> dict[tuple[int, int], str]:
        return {}


class _Xlsx(_Workbook):
    """An xlsx workbook, with what calamine drops looked up in its XML.

    An error such as #REF!, or a formula with no saved result, must not pass for unlabelled gold.
    And an id that shows as 007 is not the id 7.
    """

    def __init__(self, file: IO[bytes], file_name: str, archive: zipfile.ZipFile) -> None:
        super().__init__(file, file_name)
        self._archive = archive
        links = self._elements("xl/_rels/workbook.xml.rels", "Relationship")
        paths = {
            link["Id"]: posixpath.normpath(posixpath.join("/xl", link["Target"])) for link in links
        }
        self._parts = {
            sheet["name"]: paths[link].lstrip("/")
            for sheet in self._elements("xl/workbook.xml", "sheet")
            for key, link in sheet.items()
            if key.endswith("}id")
        }
        self._padded_widths = self._zero_padded_styles()

    def _dropped_cells(self, title: str) -> dict[tuple[int, int], str]:
        xml = self._archive.read(self._parts[title])
        last_rows: defaultdict[bytes, int] = defaultdict(int)
        for letters, row in map(re.Match.groups, _FILLED.finditer(xml)):
            last_rows[letters] = max(last_rows[letters], int(row))
        columns = max(map(_column_index, last_rows), default=0) + 1
        _refuse_too_many_cells(columns * max(last_rows.values(), default=0), self._name)
        if not (self._padded_widths or b't="e"' in xml or _FORMULA.search(xml)):
            return {}
        dropped = {}
        for attributes, body in map(re.Match.groups, _CELL.finditer(xml)):
            cell, value = dict(_ATTRIBUTE.findall(attributes)), _VALUE.search(body)
            kind, width = cell.get(b"t", b"n"), self._padded_widths.get(int(cell.get(b"s", 0)))
            if not value and kind not in (b"str", b"inlineStr") and _FORMULA.search(body):
                text = UNCALCULATED
            elif value and kind == b"e":
                text = value[1].decode()
            elif value and kind == b"n" and width:
                text = _shown(float(value[1])).zfill(width)
            else:
                continue
            if place := re.fullmatch(rb"([A-Z]+)(\d+)", cell.get(b"r", b"")):
                dropped[int(place[2]) - 1, _column_index(place[1])] = text
        return dropped

    def _zero_padded_styles(self) -> dict[int, int]:
        """Return the width of each style whose number format is like `000`."""
        if "xl/styles.xml" not in self._archive.namelist():
            return {}
        formats = self._elements("xl/styles.xml", "numFmt")
        codes = {entry["numFmtId"]: entry["formatCode"] for entry in formats}
        return {
            number: len(code)
            for number, style in enumerate(self._elements("xl/styles.xml", "cellXfs/{*}xf"))
            if set(code := codes.get(style.get("numFmtId", ""), "")) == {"0"}
        }

    def _elements(self, part: str, path: str) -> list[dict[str, str]]:
        root = ElementTree.fromstring(self._archive.read(part))
        return [element.attrib for element in root.iterfind(f".//{{*}}{path}")]


def _column_index(letters: bytes) -> int:
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number - 1


def _shown(value: object) -> str:
    match value:
        case str():
            return value.replace("\r\n", "\n")
        case bool():
            return str(value).upper()
        case float() if value.is_integer() and abs(value) < 2**53:
            return str(int(value))
        case float():
            return f"{value:.15g}"
        case datetime.datetime() if value.time() == datetime.time():
            return str(value.date())
    return str(value)


@contextmanager
def _reporting_damage(file_name: str) -> Iterator[None]:
    try:
        yield
    except (BenchError, KeyboardInterrupt):
        raise
    except BaseException:  # a panic in calamine is no Exception
        raise BenchError(
            f"{file_name} is damaged, needs a password, or isn't a workbook. Save it again."
        ) from None
