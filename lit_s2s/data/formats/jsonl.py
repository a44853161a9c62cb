"""JSON lines."""

from collections.abc import Iterator

from lit_s2s.data.context import ReadContext
from lit_s2s.data.files import DataFile
from lit_s2s.data.json_values import decode, has_an_object_a_line, is_json, rows_in
from lit_s2s.data.rows import Format, Rank, Row
from lit_s2s.errors import InputError


def _read(file: DataFile, context: ReadContext) -> Iterator[Row]:
    is_first = True
    for number, line in enumerate(file.lines(), 1):
        if line := line.lstrip("\ufeff").strip():  # files joined with cat keep their byte order marks
            value, end = decode(file, line, 0, number)
            if line[end:].strip(" ,"):
                raise InputError("more text follows the JSON object. Put one object on each line.", file.at(number))
            yield from rows_in(value, file.at(number), context, is_first=is_first)
            is_first = False


FORMAT = Format("jsonl", Rank.MARKED, lambda file, context: is_json(file) and has_an_object_a_line(file), _read)
