"""The LCSTS corpus: ``<doc id=N>`` blocks that look like XML, but have no root and escape nothing."""

import re
from collections.abc import Iterator

from lit_s2s.data.context import ReadContext
from lit_s2s.data.files import DataFile
from lit_s2s.data.limits import RECORD_CHARACTERS, too_long
from lit_s2s.data.rows import Format, Rank, Row
from lit_s2s.errors import InputError

_OPENING = re.compile(r"\s*<doc id=\"?(\w{1,99})\"?>")
_FIELD = re.compile(r"<(human_label|summary|short_text)>")


def _read(file: DataFile, context: ReadContext) -> Iterator[Row]:
    block: list[str] = []
    size = start = 0
    for number, line in enumerate(file.lines(), 1):
        if line.strip():
            if bool(_OPENING.match(line)) == bool(block):
                raise InputError(
                    "this line is outside a <doc>, or opens one inside another. Add the missing tag.", file.at(number)
                )
            start, size = start if block else number, size + len(line)
            block.append(line.strip())
            if size > RECORD_CHARACTERS:
                raise too_long(file.at(start))
        if line.rstrip().endswith("</doc>"):
            opening, *parts = _FIELD.split("\n".join(block))
            fields = {
                name: rest.partition(f"</{name}>")[0].strip()
                for name, rest in zip(parts[::2], parts[1::2], strict=True)
            }
            yield Row({"id": _OPENING.findall(opening)[0], **fields}, file.at(start))
            block, size = [], 0
    if block:
        raise InputError("this <doc> never closes, so the file may be cut short. End it with </doc>.", file.at(start))


FORMAT = Format("lcsts", Rank.MARKED, lambda file, context: bool(_OPENING.match(file.head)), _read)
