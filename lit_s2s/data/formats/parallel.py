"""Sources and targets in two files, line by line."""

import re
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from lit_s2s.data.context import ReadContext
from lit_s2s.data.files import DataFile
from lit_s2s.data.rows import Format, Rank, Row
from lit_s2s.errors import InputError

_TARGET_WORD = {"in": "out", "input": "output", "src": "tgt", "source": "target"}
_SOURCE_WORD = re.compile(rf"(?<![^._-])({'|'.join(_TARGET_WORD)})(?![^._-])")


def _partner(path: Path) -> Path | None:
    """The file of targets beside a file of sources: out.txt for in.txt, train.tgt for train.src."""
    other = path.with_name(_SOURCE_WORD.sub(lambda word: _TARGET_WORD[word[0]], path.name, count=1))
    tabular = {".json", ".jsonl", ".csv", ".tsv", ".xlsx", ".parquet"} & set(path.suffixes)
    return other if other != path and not tabular and other.is_file() else None


def _read(file: DataFile, context: ReadContext) -> Iterator[Row]:
    path = _partner(file.path)
    if path is None:
        raise InputError("no file of targets lies beside it. Name the two in.txt and out.txt.", file.path)
    other = DataFile(path, context.encoding)
    for number, (source, target) in enumerate(zip_longest(file.lines(), other.lines()), 1):
        if source is not None and target is not None:
            yield Row({"source": source.strip(), "target": target.strip()}, file.at(number), by_role=True)
        elif (source or target or "").strip():
            sources, targets = (sum(1 for _ in side.lines()) for side in (file, other))
            raise InputError(
                f"{file.path.name} has {sources:,} lines and {path.name} has {targets:,}. "
                "Give each source its target on the same line.",
                (other if source is None else file).at(number),
            )


FORMAT = Format(
    "parallel", Rank.TASK, lambda file, context: context.labelled and bool(_partner(file.path)), _read, _partner
)
