"""Column files: one token and its tag on each line, and a blank line between sentences."""

import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import groupby, islice, pairwise
from operator import itemgetter
from typing import NamedTuple

from lit_s2s.chinese import UNSPACED
from lit_s2s.data.context import ReadContext
from lit_s2s.data.delimited import split_rows
from lit_s2s.data.files import DataFile
from lit_s2s.data.rows import Format, Rank, Row
from lit_s2s.data.spans import span_keys
from lit_s2s.data.tags import TagReader, parse_tag
from lit_s2s.errors import InputError, Place

_SENTENCE_ID = re.compile(r"sent(ence)?[ _]?(id|idx|no|num|number|#)|句子编号", re.IGNORECASE)
_BARE_TAG = re.compile(r"[!-`{-~]{1,12}|[A-Za-z][a-z]{0,3}\d?")  # as in NN, PRP$, nr and Ng
_NO_TOKEN = re.compile(r"\x02|^\[[\[({\"']|^\{[\"']")  # a list of tokens, or JSON
_WITH_POSITION = re.compile(r"(\D+|\d)(\d\d?)")  # the Weibo corpus appends each character's place in its word
_DISTINCT_LINES = 1 << 16


Cells = tuple[str, ...]  # none on a line that ends a sentence


class Table(NamedTuple):
    """Outside CSV, equal lines share one tuple, so that a line takes 12 bytes."""

    numbers: "array[int]"
    lines: list[Cells]
    header: Cells


def _lines(file: DataFile, lines: Iterable[str]) -> Iterator[tuple[int, Cells]]:
    if file.suffix != ".csv":
        return enumerate(map(lru_cache(_DISTINCT_LINES)(_cells), lines), 1)
    delimiter = max(",;\t", key=lambda mark: sum(mark in line for line in file.first_lines[:200]))
    rows = split_rows(file, (line + "\n" for line in lines), delimiter, strict=False)
    return ((number, tuple(cells) if "".join(cells).strip() else ()) for number, cells in rows)


class _Indented(Cells):
    """The cells of a line that starts with a space, which may be its token."""


def _cells(line: str) -> Cells:
    if not line.strip() or line.startswith("-DOCSTART-"):
        return ()
    line, kind = line.rstrip(" \t"), _Indented if line.startswith(" ") else tuple
    if "\t" in line:
        first, *rest = line.split("\t")
        return kind([first.strip(" ") or " ", *(cell.strip(" ") for cell in rest if cell)])
    cells = [cell for cell in line.split(" ") if cell]
    return kind([" ", *cells] if line.startswith(" ") and len(cells) == 1 else cells)


def _recognises(file: DataFile, context: ReadContext) -> bool:
    """Most lines have the same number of cells, and one column holds tags."""
    lines = [cells for _, cells in _lines(file, file.first_lines[:2000]) if cells and not cells[0].startswith("#")]
    rows = [
        cells for cells in lines if len(cells) > 1 and " " not in cells[-1] and not any(map(_NO_TOKEN.search, cells))
    ]
    width, count = max(Counter(map(len, rows)).items(), key=lambda item: item[1], default=(0, 0))
    if count <= len(lines) / 2:
        return False
    rows = [cells for cells in rows if len(cells) == width]
    if _lists_entities(lines, context) or _lists_entities(rows, context):
        return False
    has_header = len(rows) > 1 and len(context.match(rows[0])) > 1
    rows = rows[1:] if has_header else rows
    marked = sum(any(" " not in cell and parse_tag(cell) for cell in cells[1:]) for cells in rows)
    if marked > (0.5 if context.labelled else 0.8) * len(rows):
        return True
    tags, few_tags = [cells[-1] for cells in rows], len({cells[-1] for cells in rows}) <= len(rows) / 2
    if not context.labelled:  # the file may as well be one text a line
        latin_after_chinese = sum(width == 2 and not cells[0].isascii() and cells[1].isascii() for cells in rows)
        return few_tags and latin_after_chinese > 0.8 * len(rows) and _are_tokens(rows)
    if has_header and width == 2 and "O" not in tags and all(map(str.strip, file.first_lines[:-1])):
        return False  # with no sentences either, these are short texts and their classes
    is_chosen = isinstance(context.chosen.get("entities"), int)
    return _are_tokens(rows) and (is_chosen or few_tags or all(map(_BARE_TAG.fullmatch, tags)) or "O" in tags)


def _lists_entities(table: list[Cells], context: ReadContext) -> bool:
    """Whether the header names offsets, or a text and mentions that occur in it."""
    header = [cell.strip('"') for cell in table[0]]
    text = context.match(header).get("text")
    keys = span_keys({name: "" for name in header if name != text}, context)
    if {"start", "end"} <= keys.keys():
        return True
    if text is None or not {"mention", "type"} <= keys.keys():
        return False
    rows = [dict(zip(header, cells, strict=True)) for cells in table[1:] if len(cells) == len(header)]
    occurs = [row[keys["mention"]] in row[text] for row in rows if row[text]]
    return sum(occurs) > len(occurs) / 2


def _are_tokens(rows: list[Cells]) -> bool:
    """Whether the cells before the tag are words, and not sentences."""
    sentences = [c for cells in rows for c in cells[:-1] if " " in c.strip() or len(UNSPACED.findall(c)) > 4]
    return len(sentences) < len(rows) / 4


def _read(file: DataFile, context: ReadContext) -> Iterator[Row]:
    numbers, lines, header = _by_sentence_id(_table(file, context), context)
    rows = list(filter(None, lines))
    if not rows:
        return
    if len(rows) == len(lines) > 5000:
        raise InputError("no blank line ends a sentence in this file. Put one after each.", file.at(numbers[0]))
    token_column, tag_column = _columns(rows, header, context, file)
    token_of, tag_of = itemgetter(token_column), itemgetter(tag_column)
    tokens = Counter(map(token_of, rows))
    positioned = token_of(rows[0]).endswith("0") and all(map(_WITH_POSITION.fullmatch, tokens)) and len(tokens) > 1
    if positioned:
        context.notices.add("files whose tokens end in a position number, which was removed", file.at())
    spelling = {token: _WITH_POSITION.sub(r"\1", token) if positioned else token for token in tokens}
    by_character = sum(count for token, count in tokens.items() if len(spelling[token]) == 1) > 0.9 * len(rows)
    reader, first = TagReader(map(tag_of, rows), context), 0

    def at(index: int) -> Place:
        return file.at(numbers[first + index])

    for is_sentence, group in groupby(lines, bool):
        sentence = list(group)
        if is_sentence:
            words = [spelling[cells[token_column]] for cells in sentence]
            text, entities = reader.read(words, list(map(tag_of, sentence)), at, by_character)
            yield Row({"text": text, "entities": entities}, at(0), by_role=True)
        first += len(sentence)


def _table(file: DataFile, context: ReadContext) -> Table:
    """Every line but comments, each checked for its number of columns; and the header, if there is one."""
    file.check_size()
    numbers, lines = array("i"), list[Cells]()
    numbered = _lines(file, file.lines())
    while chunk := list(islice(numbered, 256)):
        numbers.extend(map(itemgetter(0), chunk))
        lines.extend(map(itemgetter(1), chunk))
    counts = Counter(filter(None, lines))
    plain = {cells: count for cells, count in counts.items() if not cells[0].startswith("#")}
    widths = Counter[int]()
    for cells, count in plain.items():
        widths[len(cells)] += count
    width = next((width for width, _ in widths.most_common() if width > 1), 2)
    if len(plain) == len(counts) and list(widths) == [width] and len(context.match(next(iter(plain)))) < 2:
        return Table(numbers, lines, ())  # it has no comment, no fault and no header
    tags, kept, is_first = {cells[-1] for cells in plain}, Table(array("i"), [], ()), True
    for number, cells in zip(numbers, lines, strict=True):
        if cells and cells[0].startswith("#"):  # a line that starts with # is a token if it has a tag
            if len(cells) != width or not (cells[-1] in tags or parse_tag(cells[-1])):
                continue
        elif is_first and len(cells) > 1 and len(context.match(cells)) > 1 and not parse_tag(cells[-1]):
            kept = kept._replace(header=cells if len(cells) == width else ())
            continue
        is_first = is_first and not cells
        if cells and len(cells) != width:
            if len(cells) != width - 1 or not isinstance(cells, _Indented):
                raise InputError(
                    f"this line has {len(cells)} of the file's {width} columns. Give a token and its tag on each line "
                    "(with tabs, if a token holds a space), and a blank line between sentences.",
                    file.at(number),
                )
            cells = (" ", *cells)
        kept.numbers.append(number)
        kept.lines.append(cells)
    return kept


def _by_sentence_id(table: Table, context: ReadContext) -> Table:
    """Tables from Kaggle, simpletransformers and early doccano number their sentences, in place of blank lines."""
    numbers, lines, header = table
    column = next((index for index, name in enumerate(header) if _SENTENCE_ID.fullmatch(name.strip())), None)
    first = [cells[0] for cells in lines if cells] if len(next(filter(None, lines), ())) > 2 else []
    repeats = sum(a == b for a, b in pairwise(first))  # the numbers of tokens would rise
    if not (header or context.chosen) and all(map(str.isdecimal, first)) and repeats > len(first) / 2:
        column = 0
    if column is None:
        return table
    parted, current = Table(array("i"), [], header[:column] + header[column + 1 :]), ""
    for number, cells in zip(numbers, lines, strict=True):
        if cells and cells[column].strip() not in ("", current):
            parted.numbers.append(number)
            parted.lines.append(())
            current = cells[column].strip()
        parted.numbers.append(number)
        parted.lines.append(cells[:column] + cells[column + 1 :])
    return parted


def _columns(rows: list[Cells], header: Cells, context: ReadContext, file: DataFile) -> tuple[int, int]:
    """Tokens are first, or second after a column of numbers. Tags are in the last column that looks like tags."""
    if len(named := context.match(header)) == 2:
        for role, name in named.items():
            context.infer_field(role, name)
        return header.index(named["text"]), header.index(named["entities"])
    width = len(rows[0])
    token = int(width > 2 and all(cells[0].isdigit() for cells in rows))
    sample = rows[:1000]
    tagged = [
        c for c in range(token + 1, width) if sum(bool(parse_tag(cells[c])) for cells in sample) > len(sample) / 2
    ]
    trained = context.trained.get("columns", [])
    usual = (token + 1, max(tagged, default=width - 1) + 1)
    if is_as_trained := context.trained.get("format") == "columns" and len(trained) == width:
        usual = (trained.index("text") + 1, trained.index("entities") + 1)
    chosen = [context.chosen.get("text", usual[0]), context.chosen.get("entities", usual[1])]
    numbers = [number - 1 for number in chosen if isinstance(number, int) and number <= width]
    if len(numbers) < 2:
        raise InputError(
            f"this file has {width} unnamed columns. Set `data.fields` to numbers up to {width}.", file.path
        )
    if width > 2 and "entities" not in context.chosen and len(tagged) != 1 and not is_as_trained:
        context.notices.add(
            f"files whose tags were read from column {numbers[1] + 1} (see `data.fields.entities`)", file.at()
        )
    if numbers[0] == numbers[1]:
        raise InputError("the tokens and the tags are in the same column. Check `data.fields`.", file.path)
    roles = dict(zip(numbers, ("text", "entities"), strict=True))
    context.inferred.setdefault("columns", [roles.get(column, str(column + 1)) for column in range(width)])
    return numbers[0], numbers[1]


FORMAT = Format("columns", Rank.TASK, _recognises, _read)
