"""A column that names each record's task, as simpletransformers has for T5. The source is "prefix: text"."""

from collections.abc import Iterable, Iterator

from lit_s2s.data.context import ReadContext, fold
from lit_s2s.data.rows import Row, RowFormat, as_lines, as_text, field_names


def _column(row: Row) -> str | None:
    return next((name for name in row.fields if fold(name) == "prefix"), None)


def _recognises(row: Row, context: ReadContext) -> bool:
    if (column := _column(row)) is None:
        return False
    names = field_names(row, context)
    return "source" in names and column not in names.values() and context.allows("prefix")


def _convert(rows: Iterable[Row], context: ReadContext) -> Iterator[Row]:
    for row in rows:
        name = field_names(row, context)["source"]
        text = as_lines(row.fields[name], "source", row.place, context.notices)
        prefix = as_text(row.fields[str(_column(row))], "prefix", row.place).strip().rstrip(":：")
        yield row._replace(fields=row.fields | {name: f"{prefix}: {text}"}) if prefix and text.strip() else row


FORMAT = RowFormat("prefix", _recognises, _convert)
