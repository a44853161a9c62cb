"""Excel workbooks. Messages give a row's number as its line."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from datetime import datetime, time
from itertools import islice
from typing import Any

from lit_s2s.data import limits
from lit_s2s.data.context import ReadContext
from lit_s2s.data.files import DataFile
from lit_s2s.data.rows import Format, Rank, Row
from lit_s2s.data.tables import Cells, find_header, table_rows
from lit_s2s.errors import InputError

_FORMULA = re.compile(rb"[<:]f[ >]")


def _read(file: DataFile, context: ReadContext) -> Iterator[Row]:
    from openpyxl import load_workbook

    file.check_size()
    with file.unpacked() as source, file.parsed_as("Excel workbook"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions, which we do not read
        content = io.BytesIO(source.read())
        members = zipfile.ZipFile(content).infolist()
        if not any(member.filename.startswith("xl/") for member in members):
            raise InputError(
                "this is a zip archive, and not a workbook. Unpack it, and name its data files.", file.path
            )
        if sum(member.file_size for member in members) > limits.WHOLE_FILE_BYTES:
            raise limits.too_large(file.path)
        book = load_workbook(content, read_only=True, data_only=True)
    samples = {
        sheet: sample
        for sheet in book.worksheets
        if sheet.sheet_state == "visible"
        and (sample := list(islice((row for row in _cells(file, sheet) if any(row[1])), 200)))
    }
    # Notes and summaries often have sheets of their own, so a sheet with a header that we know is the data.
    sheets = [sheet for sheet, sample in samples.items() if _has_known_header(sample, context)] or list(samples)
    if len(sheets) > 1:
        names = ", ".join(sheet.title for sheet in sheets)
        raise InputError(f"the sheets {names} could each be the data. Save each as a file of its own.", file.path)
    for sheet in sheets:
        context.notices.add(f"sheets left out, as the data is on {sheet.title}", file.at(), len(samples) - 1)
        width = max(len(cells) for _, cells in samples[sheet])
        rows = ((line, cells + [""] * (width - len(cells))) for line, cells in _cells(file, sheet))
        _count_unsaved_formulas(file, content, sheet, context)
        yield from table_rows(file, rows, context)


def _count_unsaved_formulas(file: DataFile, content: io.BytesIO, sheet: Any, context: ReadContext) -> None:
    """A script that writes a formula saves no value for it. openpyxl shows the formula or the value, never both."""
    from openpyxl import load_workbook

    with file.parsed_as("Excel workbook"), warnings.catch_warnings(action="ignore"):
        archive = zipfile.ZipFile(content)
        if not any(_FORMULA.search(archive.read(name)) for name in archive.namelist() if "worksheets/" in name):
            return
        formulas = load_workbook(content, read_only=True)[sheet.title]
        formulas.reset_dimensions()
        for line, rows in enumerate(zip(formulas.iter_rows(), sheet.iter_rows(), strict=True), 1):
            count = sum(
                a.data_type == "f" and b.data_type == "n" and b.value is None for a, b in zip(*rows, strict=True)
            )
            notice = "formulas with no saved value, read as empty (open the workbook in Excel and save it)"
            context.notices.add(notice, file.at(line), count)


def _has_known_header(sample: list[Cells], context: ReadContext) -> bool:
    header = find_header(sample, context)
    return header is not None and context.input_role in context.match(sample[header][1])


def _cells(file: DataFile, sheet: Any) -> Iterator[Cells]:
    sheet.reset_dimensions()  # many writers state them wrongly, and rows would be lost
    with file.parsed_as("Excel workbook"):
        for line, row in enumerate(sheet.iter_rows(), 1):
            if error := next((cell.value for cell in row if cell.data_type == "e"), None):
                raise InputError(f"a cell of this row shows the error {error}. Repair or clear it.", file.at(line))
            yield line, [_shown(cell.value) for cell in row]


def _shown(value: Any) -> str:
    from openpyxl.utils.escape import unescape

    if isinstance(value, str):
        return unescape(value)
    if isinstance(value, float):
        return f"{value:.15g}"
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return "" if value is None else str(value)


FORMAT = Format("xlsx", Rank.MARKED, lambda file, context: file.binary_format == "xlsx", _read)
