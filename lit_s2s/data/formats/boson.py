"""The BosonNLP corpus: one text on each line, with its entities written inside it as {{type:mention}}."""

import re
from collections.abc import Iterator

from lit_s2s.data.context import ReadContext
from lit_s2s.data.delimited import kind_of_table
from lit_s2s.data.files import DataFile
from lit_s2s.data.rows import Format, Rank, Row
from lit_s2s.data.tags import Entity

_ENTITY = re.compile(r"\{\{(\w{1,99}):([^{}]+)\}\}")


def _recognises(file: DataFile, context: ReadContext) -> bool:
    marked = sum(bool(_ENTITY.search(line)) for line in file.sample_lines)
    return marked > len(file.sample_lines) / 4 and not kind_of_table(file, context)


def _read(file: DataFile, context: ReadContext) -> Iterator[Row]:
    for number, line in enumerate(file.lines(), 1):
        text, *rest = _ENTITY.split(line)
        entities = []
        for label, mention, after in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
            entities.append(Entity(len(text), len(text + mention), label))
            text += mention + after
        if text.strip() or not context.labelled:
            yield Row({"text": text, "entities": entities}, file.at(number), by_role=True)


FORMAT = Format("boson", Rank.TASK, _recognises, _read)
