"""Chinese with a space between words, as in the SIGHAN corpora. Each word is an entity of the type ``word``."""

from collections.abc import Iterator

from lit_s2s.chinese import HAN
from lit_s2s.data.context import ReadContext
from lit_s2s.data.delimited import kind_of_table
from lit_s2s.data.files import DataFile
from lit_s2s.data.rows import Format, Rank, Row


def _recognises(file: DataFile, context: ReadContext) -> bool:
    """Most words are Chinese, and they are short, but not all single characters."""
    if not context.labelled or kind_of_table(file, context):
        return False
    words = [word for line in file.sample_lines for word in line.split()]
    lengths = [len(word) for word in words if HAN.search(word)]
    is_spaced = len(words) > 2 * len(file.sample_lines) and len(lengths) > len(words) / 2
    return is_spaced and len(lengths) < sum(lengths) < 3 * len(lengths)


def _read(file: DataFile, context: ReadContext) -> Iterator[Row]:
    context.notices.add("files read as segmented text, with each word as an entity", file.at(), not context.format)
    for number, line in enumerate(file.lines(), 1):
        if words := line.split():
            yield Row({"text": words, "entities": ["S"] * len(words)}, file.at(number), by_role=True)


FORMAT = Format("segmented", Rank.TABLE, _recognises, _read)
