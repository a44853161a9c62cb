"""TSV and CSV, with or without a header."""

import csv
import re
from collections.abc import Iterator

from lit_s2s.data.files import TextFile
from lit_s2s.data.record import Format, Request, Row
from lit_s2s.errors import InputError

Table = list[tuple[int, list[str]]]  # line number, cells

_HEADER_SEARCH = 10  # rows; a title or a note may stand above the header
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_SEPARATOR_HINT = re.compile(r"sep=(.)\n")  # Excel's


def _is_tsv(file: TextFile, request: Request) -> bool:
    sample = [line for line in file.lines[:200] if line.strip()]
    return file.suffix == ".tsv" or sum("\t" in line.strip(" ") for line in sample) > len(sample) / 2


def _is_csv(file: TextFile, request: Request) -> bool:
    return file.suffix == ".csv" or len(request.match(re.split("[,;]", file.text.partition("\n")[0]))) > 1


def _read_tsv(file: TextFile, request: Request) -> Iterator[Row]:
    # Hand-made TSV has bare quotes; spreadsheets quote cells. Quotes are syntax only if every one of them is.
    table = [(number, line.split("\t")) for number, line in enumerate(file.lines, 1)]
    if '"' in file.text and '"' not in re.sub(f"(?<![^\t\n]){_QUOTED.pattern}(?![^\t\n])", "", file.text):
        table = _split(file, "\t")
    return _rows(file, table, request)


def _read_csv(file: TextFile, request: Request) -> Iterator[Row]:
    if hint := _SEPARATOR_HINT.match(file.text):
        return _rows(file, _split(file, hint[1])[1:], request)
    sample = [line for line in _QUOTED.sub("", file.text[:200_000]).split("\n") if line.strip()][:200]

    def evidence(delimiter: str) -> tuple[bool, int]:
        widths = [line.count(delimiter) for line in sample if delimiter in line]
        named = any(request.match(line.split(delimiter)) for line in sample[:_HEADER_SEARCH] if delimiter in line)
        return named, max(map(widths.count, widths), default=0)

    return _rows(file, _split(file, max(",;|", key=evidence)), request)


def _split(file: TextFile, delimiter: str) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), len(file.text)))
    reader = csv.reader((line + "\n" for line in file.lines), delimiter=delimiter, strict=True, skipinitialspace=True)
    table: Table = []
    line = 1
    try:
        for cells in reader:
            table.append((line, cells))
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(
            'a quote opens in this row and does not close at the end of its cell. Write a quote inside a cell as "".',
            file.at(line),
        ) from None
    return table


def _rows(file: TextFile, table: Table, request: Request) -> Iterator[Row]:
    whole = [(line, [cell.strip() for cell in cells]) for line, cells in table]
    table = [(line, cells) for line, cells in whole if any(cells)]
    if not table:
        return
    header = _find_header(table, request)
    if header is None:
        names = _name_columns(file, table, request)
    else:
        names = [name or str(number) for number, name in enumerate(_trim(table[header][1]), 1)]
        if len({name.casefold() for name in names}) < len(names):
            raise InputError("two columns have the same name. Rename one.", file.at(table[header][0]))
        request.notices.add("lines skipped above the header", file.at(table[0][0]), header)
        table = table[header + 1 :]
    if len(names) == 1 and table and not request.labelled:  # an empty input gets its line of output too
        table = [(line, cells or [""]) for line, cells in whole if line >= table[0][0]]
    for line, cells in table:
        if not len(_trim(cells)) <= len(names) <= len(cells):
            raise InputError(
                f"this row has {len(cells)} cells and the table has {len(names)} columns. "
                "Add the missing cell, or put quotes around a cell that holds the separator or a line break.",
                file.at(line),
            )
        if cells[: len(names)] == names and len(names) > 1:
            request.notices.add("repeated headers skipped", file.at(line))
        else:
            yield Row(dict(zip(names, cells, strict=False)), file.at(line))


def _trim(cells: list[str]) -> list[str]:
    return cells[: max(number for number, cell in enumerate(cells, 1) if cell or number == 1)]


def _find_header(table: Table, request: Request) -> int | None:
    known = {name for names in request.roles.values() for name in names}
    known |= {name.casefold() for name in request.chosen.values() if isinstance(name, str)}
    width = max(len(_trim(cells)) for _, cells in table[:200])
    for index, (_, cells) in enumerate(table[: _HEADER_SEARCH if width > 1 else 1]):
        hits = sum(cell.casefold() in known for cell in cells)
        is_note = sum(map(bool, cells)) == 1 and width > 1
        if hits > 1 or (hits and not is_note and (index == 0 or all(map(_is_name, _trim(cells))))):
            return index
        if not is_note and all(map(_is_name, _trim(cells))):
            below = [cell for _, row in table[index + 1 : index + 20] for cell in row if cell and not cell.isdigit()]
            if below and not any(map(_is_name, below)):
                return index  # names that we do not know, above cells that are plainly text
    return None


def _is_name(cell: str) -> bool:
    return cell.isascii() and cell.isidentifier()


def _name_columns(file: TextFile, table: Table, request: Request) -> list[str]:
    """Without a header, columns fill the roles in order, once row numbers and constant prompts are set aside."""
    widths = [len(_trim(cells)) for _, cells in table[:200]]
    names = [str(number) for number in range(1, max(widths, key=lambda width: (widths.count(width), width)) + 1)]
    if len(names) == 1 and request.labelled and len(request.roles) > 1:
        raise InputError(
            "there is one column, so no labels. Separate cells with tabs in a .tsv, and commas in a .csv.",
            file.at(table[0][0]),
        )
    if request.chosen:
        return names
    columns = list(range(len(names)))
    if len(columns) > len(request.roles) or not request.labelled:
        columns = [column for column in columns if _holds_text(table, column)] or columns
    if len(columns) > len(request.roles):
        settings = " ".join(f"data.fields.{role}=N" for role in request.roles)
        raise InputError(
            f"there are {len(names)} columns and no header that we know. "
            f"Add one ({', '.join(request.roles)}), or number the columns from 1 with {settings} (--field ROLE=N).",
            file.at(table[0][0]),
        )
    for role, column in zip(request.roles, columns, strict=False):
        names[column] = role
    order = ", ".join(f"column {column + 1} as the {names[column]}" for column in columns)
    request.notices.add(f"files with no header, read with {order}", file.at(table[0][0]))
    return names


def _holds_text(table: Table, column: int) -> bool:
    cells = [row[column] for _, row in table if column < len(row)]
    return not all(cell.isdigit() for cell in cells) and (len(set(cells)) > 1 or len(cells) == 1)


TABLE_FORMATS = {"tsv": Format(_is_tsv, _read_tsv), "csv": Format(_is_csv, _read_csv)}
