"""The Toutiao news corpus: five cells on each line, separated by _!_."""

from collections.abc import Iterator

from lit_s2s.data.context import ReadContext
from lit_s2s.data.files import DataFile
from lit_s2s.data.rows import Format, Rank, Row
from lit_s2s.errors import InputError

_SEPARATOR = "_!_"
_NAMES = ("id", "code", "category", "title", "keywords")


def _recognises(file: DataFile, context: ReadContext) -> bool:
    return sum(line.count(_SEPARATOR) == len(_NAMES) - 1 for line in file.sample_lines) > len(file.sample_lines) / 2


def _read(file: DataFile, context: ReadContext) -> Iterator[Row]:
    for number, line in enumerate(file.lines(), 1):
        if len(cells := line.split(_SEPARATOR, len(_NAMES) - 1)) == len(_NAMES):
            yield Row(dict(zip(_NAMES, map(str.strip, cells), strict=True)), file.at(number))
        elif line.strip():
            raise InputError(f"this row has {len(cells)} cells. Give five: {_SEPARATOR.join(_NAMES)}.", file.at(number))


FORMAT = Format("toutiao", Rank.TASK, _recognises, _read)
