"""Rows of cells to named fields: finds a table's header, or else names its columns."""

from collections.abc import Iterable, Iterator
from itertools import chain

from lit_s2s.data.context import ReadContext, fold
from lit_s2s.data.files import DataFile
from lit_s2s.data.rows import Row, brief
from lit_s2s.errors import InputError

Cells = tuple[int, list[str]]  # a line number, and the row that starts there
Table = list[Cells]

HEADER_SEARCH = 10  # rows; a title or a note may stand above the header
_SAMPLE = 1000  # rows


def table_rows(file: DataFile, rows: Iterable[Cells], context: ReadContext) -> Iterator[Row]:
    rest = iter(rows)
    start, sample = [], []
    for line, written in rest:
        start.append((line, written))
        if any(cells := _cleaned(written)):
            sample.append((line, cells))
        if len(sample) == _SAMPLE:
            break
    if not sample:
        return
    header = find_header(sample, context)
    if header is None:
        names, first = _name_columns(file, sample, context), sample[0][0]
        context.inferred.setdefault("columns", names)
    else:
        line, cells = sample[header]
        names, first = [name or str(number) for number, name in enumerate(_trim(cells), 1)], line + 1
        if len({name.casefold() for name in names}) < len(names):
            raise InputError("two columns have the same name. Rename one.", file.at(line))
        context.notices.add("lines skipped above the header", file.at(sample[0][0]), header)
    sets_aside = header is None and names[0] not in context.roles and any(name in context.roles for name in names)
    prompt = sample[0][1][0] if sets_aside and not sample[0][1][0].isdigit() else None
    keeps_empty = len(names) == 1 and not context.labelled  # an empty input gets its line of output too
    text = context.match(names).get("text") if context.record_type.has_offsets else None
    for line, written in chain(start, rest):
        cells = _cleaned(written)
        if line < first or not (any(cells) or keeps_empty):
            continue
        cells = cells or [""]
        if not len(_trim(cells)) <= len(names) <= len(cells):
            if cells[0].startswith("# "):
                context.notices.add("comment rows skipped", file.at(line))
                continue
            raise InputError(
                f"this row has {len(cells)} cells and the table has {len(names)} columns. "
                "Add the missing cell, or put quotes around a cell that holds the separator or a line break.",
                file.at(line),
            )
        if prompt is not None and cells[0] != prompt:
            raise InputError(
                "the first column was taken for a constant prompt, and here it changes. "
                "Add a header, or number the columns with `data.fields.ROLE=N`.",
                file.at(line),
            )
        if header is not None and cells[: len(names)] == names and len(names) > 1:
            context.notices.add("repeated headers skipped", file.at(line))
        else:
            fields = dict(zip(names, cells, strict=False))
            if text is not None and fields[text]:
                fields[text] = written[names.index(text)]
            yield Row(fields, file.at(line))


def _cleaned(cells: list[str]) -> list[str]:
    return [cell.strip().lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n") for cell in cells]


def _trim(cells: list[str]) -> list[str]:
    return cells[: max(number for number, cell in enumerate(cells, 1) if cell or number == 1)]


def find_header(table: Table, context: ReadContext) -> int | None:
    known = {name for names in context.roles.values() for name in names} | {"annotation_id"}  # Label Studio's
    preferred = [name for role in context.roles if (name := context.preferred(role)) is not None]
    known |= {fold(name) for name in preferred if not str(name).isdecimal()}
    is_numbered = preferred and all(str(name).isdecimal() for name in preferred)
    width = max(len(_trim(cells)) for _, cells in table[:200])
    for index, (_, cells) in enumerate(table[: HEADER_SEARCH if width > 1 else 1]):
        hits = sum(cell.casefold() in known for cell in cells)
        is_note = sum(map(bool, cells)) == 1 and width > 1
        is_first = all(sum(map(bool, above)) == 1 for _, above in table[:index])  # but for notes
        looks_like_names = all(map(_is_name, _trim(cells))) or (is_first and max(map(len, cells)) <= 20)
        if hits > 1 or (hits and not is_note and looks_like_names):
            return index
        if not (is_note or is_numbered) and all(map(_is_name, _trim(cells))):
            below = [cell for _, row in table[index + 1 : index + 20] for cell in row if cell and not cell.isdigit()]
            if below and not any(map(_is_name, below)):
                return index  # names that we do not know, above cells that are plainly text
    return None


def _is_name(cell: str) -> bool:
    return cell.isascii() and cell.isidentifier()


def _name_columns(file: DataFile, table: Table, context: ReadContext) -> list[str]:
    """Without a header, columns fill the roles in order, after any first column of ids or of one prompt."""
    widths = [len(_trim(cells)) for _, cells in table[:200]]
    names = [str(number) for number in range(1, max(widths, key=lambda width: (widths.count(width), width)) + 1)]
    if len(names) == 1 and context.needs_answer:
        raise InputError(
            "there is one column, so no labels. Separate cells with tabs in a .tsv, and commas in a .csv.",
            file.at(table[0][0]),
        )
    trained = context.trained.get("columns", [])
    if context.chosen or names == trained:
        what = f"files read with no header, so that {brief(table[0][1])} is a record"
        context.notices.add(what, file.at(table[0][0]), names != trained)
        return names
    columns = list(range(len(names)))
    if (len(columns) > 2 or not context.labelled) and not _holds_data(table):
        columns = columns[1:] or columns
    if len(trained) == len(names) and columns == [n for n, name in enumerate(trained) if name in context.roles]:
        return trained
    if len(columns) > len(context.roles):
        settings = " ".join(f"`data.fields.{role}=N`" for role in context.roles)
        raise InputError(
            f"there are {len(names)} columns and no header that we know. "
            f"Add one ({', '.join(context.roles)}), or number the columns from 1 with {settings}.",
            file.at(table[0][0]),
        )
    samples = [[row[column] for _, row in table if column < len(row)] for column in columns]
    for role, column in zip(context.record_type.arrange(samples, labelled=context.labelled), columns, strict=False):
        names[column] = role
    order = ", ".join(f"column {column + 1} as the {names[column]}" for column in columns)
    context.notices.add(f"files with no header, read with {order}", file.at(table[0][0]))
    return names


def _holds_data(table: Table) -> bool:
    cells = [row[0] for _, row in table]
    if all(map(str.isdigit, cells)):  # row numbers differ; labels repeat, and may be sorted
        return len(set(cells)) < len(cells)
    return len(set(cells)) > 1 or len(cells) == 1 or not cells[0]
