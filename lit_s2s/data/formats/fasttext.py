"""fastText: one text on each line, with its labels before or after it as __label__NAME."""

import re
from collections.abc import Iterator

from lit_s2s.data.context import ReadContext
from lit_s2s.data.files import DataFile
from lit_s2s.data.rows import Format, Rank, Row

_PREFIX = "__label__"
_LABEL = re.compile(rf"(?<![^\s,]){_PREFIX}([^\s,]+)(?: ?,)?")


def _recognises(file: DataFile, context: ReadContext) -> bool:
    lines = file.sample_lines
    labelled = sum(bool(_LABEL.search(line)) and "\t" not in _LABEL.sub("", line).strip() for line in lines)
    has_header = bool(lines) and len(context.match(re.split("[\t,]", lines[0]))) > 1
    return labelled > len(lines) / 2 and file.suffix != ".csv" and not has_header


def _read(file: DataFile, context: ReadContext) -> Iterator[Row]:
    for number, line in enumerate(file.lines(), 1):
        # A model that was trained on this file as a table has the prefix in its class names.
        labels = [_PREFIX + name if _PREFIX + name in context.labels else name for name in _LABEL.findall(line)]
        if line.strip():
            label = labels if len(labels) > 1 else "".join(labels)
            text = _LABEL.sub("", line).partition(" __comment__")[0].strip()  # doccano appends its comments
            yield Row({"text": text, "label": label}, file.at(number), by_role=True)


FORMAT = Format("fasttext", Rank.TASK, _recognises, _read)
