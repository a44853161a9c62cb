"""Plain lines: one input a line, or inputs and targets in two parallel files."""

import re
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from lit_s2s.data.files import DataFile
from lit_s2s.data.record import Format, ReadContext, Row
from lit_s2s.errors import InputError

_TARGET_WORD = {"in": "out", "input": "output", "src": "tgt", "source": "target"}
_SOURCE_WORD = re.compile(rf"(?<![^._-])({'|'.join(_TARGET_WORD)})(?![^._-])")


def partner(path: Path) -> Path | None:
    """The file of targets beside a file of sources: out.txt for in.txt, train.tgt for train.src."""
    other = path.with_name(_SOURCE_WORD.sub(lambda word: _TARGET_WORD[word[0]], path.name, count=1))
    tabular = {".json", ".jsonl", ".csv", ".tsv", ".xlsx", ".parquet"} & set(path.suffixes)
    return other if other != path and not tabular and other.is_file() else None


def _read_parallel(file: DataFile, context: ReadContext) -> Iterator[Row]:
    path = partner(file.path)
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


def _read_lines(file: DataFile, context: ReadContext) -> Iterator[Row]:
    if context.labelled and file.head.strip():
        raise InputError(
            "this reads as plain text, which has no labels. See docs/data.md for the layouts that each task takes, "
            "or name the layout with `data.format`.",
            file.at(1),
        )
    role = context.input_role
    for number, line in enumerate(file.lines(), 1):
        if not context.labelled:
            yield Row({role: line}, file.at(number), by_role=True)


PARALLEL = Format(lambda file, context: context.labelled and partner(file.path) is not None, _read_parallel)
TEXT = Format(lambda file, context: True, _read_lines)
