"""brat's standoff files: a document in NAME.txt, and its entities and relations in NAME.ann."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lit_s2s.data.context import ReadContext
from lit_s2s.data.files import DataFile
from lit_s2s.data.rows import Format, Rank, Row
from lit_s2s.data.spans import Span, locate
from lit_s2s.errors import InputError

_ENTITY = re.compile(r"(T\S+)\t(\S+) (\d{1,9} \d{1,9}(?:;\d{1,9} \d{1,9})*)(?:\t(.*))?")
_RELATION = re.compile(r"R\S+\t(\S+) \S+:(\S+) \S+:(\S+)\s*")
_OTHER = re.compile(r"([EAMN#]\S*|\*)\t.*")


def _document(path: Path) -> Path | None:
    return path.with_suffix(".txt") if path.suffix == ".ann" else None


def _recognises(file: DataFile, context: ReadContext) -> bool:
    if file.suffix == ".txt":
        is_among_others = context.inferred.get("format") == "brat" and any(file.path.parent.glob("*.ann"))
        return context.labelled and (file.path.with_suffix(".ann").is_file() or is_among_others)
    return file.suffix == ".ann" and (file.path.with_suffix(".txt").is_file() or bool(_ENTITY.match(file.head)))


def _read(file: DataFile, context: ReadContext) -> Iterator[Row]:
    for path in (paths := [file.path.with_suffix(suffix) for suffix in (".txt", ".ann")]):
        if not path.is_file():
            raise InputError(f"brat needs {path.name} beside this file. Put it there.", file.path)
    document, notes = (file if path == file.path else DataFile(path, context.encoding) for path in paths)
    text = document.text(verbatim=True)
    spans: dict[str, Span] = {}
    relations: list[tuple[Any, ...]] = []
    for number, line in enumerate(notes.lines(), 1):
        if match := _ENTITY.fullmatch(line):
            start, *_, end = map(int, re.split("[ ;]", match[3]))
            is_whole = ";" not in match[3] or text[start:end].split() == (match[4] or "").split()
            context.notices.add(
                "entities in several pieces, read from the first to the last", notes.at(number), not is_whole
            )
            spans[match[1]] = Span(start, end, match[2], match[4] if is_whole else None)
        elif match := _RELATION.fullmatch(line):
            relations.append((notes.at(number), *match.groups()))
        elif _OTHER.fullmatch(line):
            context.notices.add("events, attributes and notes, which were left out", notes.at(number))
        elif line.strip():
            raise InputError(
                "this is not a brat annotation. Write T1, a tab, TYPE START END, a tab and the text.", notes.at(number)
            )
    entities = dict(zip(spans, locate(list(spans.values()), text, notes.at(), context), strict=True))
    answer: list[Any] = list(entities.values())
    if context.answer_role == "triples":
        mentions, answer = {name: text[entity.start : entity.end] for name, entity in entities.items()}, []
        for place, predicate, subject, object_ in relations:
            if subject in mentions and object_ in mentions:
                answer.append((mentions[subject], predicate, mentions[object_]))
            else:
                context.notices.add("relations skipped because they do not join two entities", place)
    context.notices.add(
        "documents with no annotations, read as having no entities", notes.at(), context.labelled and not spans
    )
    yield Row({"text": text, context.answer_role: answer}, notes.at(1), True, {"file": str(document.path)})


FORMAT = Format("brat", Rank.MARKED, _recognises, _read, _document)
