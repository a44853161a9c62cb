"""CoNLL-U, the ten columns of Universal Dependencies. By default its parts of speech are the entities."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from lit_s2s.data.context import ReadContext, fold
from lit_s2s.data.files import DataFile
from lit_s2s.data.rows import Format, Rank, Row
from lit_s2s.data.tags import Entity, TagReader, join_tokens, parse_tag
from lit_s2s.errors import InputError

_COLUMNS = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
_TAG_IN_MISC = re.compile(r"(?:^|\|)(?:name|ner?|entity)=([^|]+)", re.IGNORECASE)
_LINE = re.compile(r"\d{1,9}([-.]\d{1,9})?(\t[^\t]+){9}\t*")


class Token(NamedTuple):
    """What the text has in one place. A token such as "don't" holds several words."""

    cells: list[str]
    words: list[list[str]]


def _recognises(file: DataFile, context: ReadContext) -> bool:
    lines = [line for line in file.sample_lines if not line.startswith("#")]
    heads = (line.split("\t")[6] for line in lines if _LINE.fullmatch(line))
    return sum(head == "_" or head.isdecimal() for head in heads) > len(lines) / 2


def _read(file: DataFile, context: ReadContext) -> Iterator[Row]:
    sample = [line.split("\t") for line in file.first_lines if _LINE.fullmatch(line)]
    column = _tag_column(file, sample, context)
    tags = TagReader((_tag(cells, column) for cells in sample), context) if _has_scheme(sample, column) else None
    for has_content, group in groupby(enumerate(file.lines(), 1), lambda line: bool(line[1].strip())):
        lines = list(group) if has_content else []
        if not (tokens := _tokens(file, lines)):
            continue
        place = file.at(lines[0][0])
        stated = next((line[9:].strip() for _, line in lines if line.startswith("# text = ")), "")
        text, starts = _text_and_starts(tokens, stated)
        words = [word for token, start in zip(tokens, starts, strict=True) for word in _words(token, start, column)]
        if tags:
            names = [word.label.partition("+")[0] for word in words]  # a token of several words has its first word's
            words = tags.entities(names, [word[:2] for word in words], lambda _: place)  # noqa: B023
        yield Row(
            {"text": text, "entities": [word for word in words if word.label not in ("_", "O")]}, place, by_role=True
        )


def _tag(cells: list[str], column: int) -> str:
    """The last column holds attributes, such as SpaceAfter=No|name=B-LOC, or else a bare tag."""
    cell = cells[column]
    if _COLUMNS[column] != "misc" or (cell != "_" and "=" not in cell):
        return cell
    return match[1] if (match := _TAG_IN_MISC.search(cell)) else "O"


def _has_scheme(sample: list[list[str]], column: int) -> bool:
    tags = [tag for cells in sample if parse_tag(tag := _tag(cells, column)) and (len(tag) > 2 or tag == "O")]
    return len(tags) > len(sample) / 2 and set(tags) != {"O"}


def _tag_column(file: DataFile, sample: list[list[str]], context: ReadContext) -> int:
    choice = fold(context.preferred("entities"))
    if choice.isdecimal() and 1 <= int(choice) <= len(_COLUMNS):
        column = int(choice) - 1
    elif choice in _COLUMNS:
        column = _COLUMNS.index(choice)
    elif "entities" in context.chosen:
        raise InputError(
            f"CoNLL-U has no column {choice}. Set `data.fields.entities` to upos, xpos or deprel.", file.path
        )
    else:  # some corpora keep entity tags in a spare column
        upos = _COLUMNS.index("upos")
        usual = upos if any(cells[upos] != "_" for cells in sample) else _COLUMNS.index("xpos")
        column = max((c for c in range(2, len(_COLUMNS)) if _has_scheme(sample, c)), default=usual)
    context.infer_field("entities", _COLUMNS[column])
    return column


def _tokens(file: DataFile, lines: list[tuple[int, str]]) -> list[Token]:
    tokens: list[Token] = []
    last_of_token = 0
    for number, line in lines:
        if line.startswith("#"):
            continue
        if not _LINE.fullmatch(line):
            raise InputError(
                "this is not a line of CoNLL-U. Give a word's number and nine more cells, with tabs.", file.at(number)
            )
        cells = line.rstrip(" ").split("\t")
        if "-" in cells[0]:
            tokens.append(Token(cells, []))
            last_of_token = int(cells[0].partition("-")[2])
        elif "." in cells[0]:  # an empty node is not in the text
            continue
        elif tokens and int(cells[0]) <= last_of_token:
            tokens[-1].words.append(cells)
        else:
            tokens.append(Token(cells, [cells]))
    return tokens


def _text_and_starts(tokens: list[Token], stated: str) -> tuple[str, list[int]]:
    forms = [token.cells[1] for token in tokens]
    if "".join(stated.split()) == "".join("".join(forms).split()) and all(form in stated for form in forms):
        text = stated
    elif any("SpaceAfter=No" in token.cells[9] for token in tokens):
        text = "".join(cells[1] + ("" if "SpaceAfter=No" in cells[9] else " ") for cells, _ in tokens).removesuffix(" ")
    else:
        text = join_tokens(forms, False)[0]
    starts, position = [], 0
    for form in forms:
        starts.append(position := text.find(form, position))
        position += len(form)
    return text, starts


def _words(token: Token, start: int, column: int) -> Iterator[Entity]:
    """A token that its words do not spell, as "de le" does not spell "du", is one entity with their tags joined."""
    if "".join(cells[1] for cells in token.words) == token.cells[1]:
        for cells in token.words:
            yield Entity(start, start := start + len(cells[1]), _tag(cells, column))
    else:
        yield Entity(start, start + len(token.cells[1]), "+".join(_tag(cells, column) for cells in token.words) or "_")


FORMAT = Format("conllu", Rank.MARKED, _recognises, _read)
