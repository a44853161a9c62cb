"""Rows of cells as JSON lines, CSV, TSV or a workbook, in which text stays text."""

import csv
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, TextIO

from lit_s2s.data.delimited import guarded
from lit_s2s.errors import InputError, Place

WriteRow = Callable[[Sequence[Any]], object]

SHEET_SUFFIXES = (".csv", ".tsv", ".xlsx")
_EXCEL_ROWS, _EXCEL_CHARACTERS = 1_048_576, 32_767
_NOT_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def json_line(value: Any) -> str:
    # These three are legal in JSON, but many readers take them for line ends.
    escapes = {code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}
    return json.dumps(value, ensure_ascii=False, default=str).translate(escapes)


def open_sheet(file: TextIO, path: Path) -> AbstractContextManager[WriteRow]:
    """Of the kind that ``path`` names."""
    suffix = path.suffix.lower()
    return _workbook(file, path) if suffix == ".xlsx" else _delimited(file, "," if suffix == ".csv" else "\t")


@contextmanager
def _delimited(file: TextIO, delimiter: str) -> Iterator[WriteRow]:
    """Excel needs the byte order mark to read UTF-8. Quotes keep a text whole where its separator is a semicolon."""
    file.write("\ufeff")
    writer = csv.writer(file, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
    yield lambda row: writer.writerow(guarded(_cell(value)) for value in row)


@contextmanager
def _workbook(file: TextIO, path: Path) -> Iterator[WriteRow]:
    try:
        from openpyxl import Workbook
        from openpyxl.cell import WriteOnlyCell
    except ImportError:  # the small install of an ONNX export
        raise InputError("a workbook needs openpyxl. Run: pip install openpyxl", path) from None
    book, rows = Workbook(write_only=True), 0
    sheet = book.create_sheet()
    sheet.freeze_panes = "A2"

    def text_cell(text: str) -> Any:
        text = _NOT_XML.sub(lambda match: f"_x{ord(match[0]):04X}_", text)
        if len(text.encode("utf-16-le")) > 2 * _EXCEL_CHARACTERS:
            cause = f"this row has a text of {len(text):,} characters, and a cell of Excel holds {_EXCEL_CHARACTERS:,}"
            raise InputError(f"{cause}. Name a .jsonl or .csv file.", Place(str(path), rows))
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"  # or "=1+1" would be a formula, and "#N/A" an error
        return cell

    def write(row: Sequence[Any]) -> None:
        nonlocal rows
        if (rows := rows + 1) > _EXCEL_ROWS:
            raise InputError(f"a sheet of Excel holds {_EXCEL_ROWS:,} rows. Name a .jsonl or .csv file.", path)
        sheet.append([text_cell(x) if isinstance(x, str) and x else None if x == "" else x for x in map(_cell, row)])

    try:
        yield write
    finally:
        book.save(file.buffer)  # which also removes openpyxl's temporary file


def _cell(value: Any) -> str | int | float:
    if value is None or value != value:
        return ""
    if type(value) in (int, float) and abs(value) < 1e15:  # a spreadsheet would round a longer id
        return value
    return json_line(value) if isinstance(value, list | tuple | dict | bool) else str(value)
