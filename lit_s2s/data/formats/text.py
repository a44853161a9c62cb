"""Plain text. It has no labels, so it serves for pretraining and as input to predict."""

from collections.abc import Iterator

from lit_s2s.data.context import ReadContext
from lit_s2s.data.documents import PIECE_CHARACTERS, split_documents
from lit_s2s.data.files import DataFile
from lit_s2s.data.rows import Format, Rank, Row
from lit_s2s.errors import InputError


def _recognises(file: DataFile, context: ReadContext) -> bool:
    return not context.needs_answer or not file.head.strip()


def _read(file: DataFile, context: ReadContext) -> Iterator[Row]:
    if not _recognises(file, context):
        raise InputError("plain text has no labels. Leave out `data.format`, or name another.", file.at(1))
    if not (context.needs_answer or context.is_pretraining) or (not context.labelled and context.document == "line"):
        for number, line in enumerate(file.lines(), 1):  # an empty line is an input too
            yield Row({context.input_role: line}, file.at(number), by_role=True)
    elif context.is_pretraining:
        pieces = []
        for piece in split_documents(file.stream(PIECE_CHARACTERS), str(file.path), context.document):
            pieces.append(piece)
            if piece.is_last:
                yield Row({"text": "".join(piece.text for piece in pieces)}, pieces[0].place, by_role=True)
                pieces = []
    elif any(map(str.strip, file.lines())):
        raise InputError("this file opens with nothing but blank lines. Remove them.", file.at(1))


FORMAT = Format("text", Rank.TEXT, _recognises, _read)
