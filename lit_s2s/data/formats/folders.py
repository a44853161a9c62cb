"""A folder for each class, with one text in each file. No single file shows that, so the signature is the set's."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from lit_s2s.data.context import ReadContext
from lit_s2s.data.files import DataFile
from lit_s2s.data.rows import Format, Rank, Row
from lit_s2s.errors import InputError


def holds_classes(paths: Sequence[Path], is_plain_text: Callable[[Path], bool]) -> bool:
    """Whether the files lie in several folders and are mostly plain text."""
    folders, sample = {path.parent for path in paths}, paths[:: len(paths) // 20 + 1]
    if len(folders) < 2 or sum(map(is_plain_text, sample)) <= len(sample) / 2:
        return False
    above = {parent for folder in folders for parent in folder.parents}
    if stray := next((path for path in paths if path.parent in above), None):
        raise InputError(
            "this file lies beside the folders of the classes. Move it, or name them as FOLDER/*/*.", stray
        )
    return True


def _read(file: DataFile, context: ReadContext) -> Iterator[Row]:
    fields = {"text": file.record_text().strip(), "label": file.path.absolute().parent.name}
    yield Row(fields, file.at(), True, {"file": str(file.path)})


FORMAT = Format("folders", Rank.TEXT, lambda file, context: False, _read)
