"""Chooses the format of a file from the signatures. Nothing is read by a format that it does not fit."""

from collections.abc import Sequence
from pathlib import Path

from lit_s2s.data.context import ReadContext
from lit_s2s.data.files import DataFile
from lit_s2s.data.formats import SHARED, folders
from lit_s2s.data.rows import Format
from lit_s2s.errors import InputError


def fitting_formats(file: DataFile, context: ReadContext) -> list[str]:
    """Those of the lowest rank at which any signature fits."""
    formats = context.record_type.formats
    if any(kind.name == context.format for kind in context.record_type.row_formats):
        formats = SHARED  # a row format needs named fields
    for rank in sorted({kind.rank for kind in formats}):
        if names := [kind.name for kind in formats if kind.rank == rank and kind.recognises(file, context)]:
            return names
    return []


def choose_format(file: DataFile, context: ReadContext) -> Format:
    """Training's choice holds where several formats fit, and where the user overruled the very same detection."""
    formats, fitting = {kind.name: kind for kind in context.record_type.formats}, fitting_formats(file, context)
    trained = context.trained.get("format", "")
    if context.format in formats:
        name = context.format
    elif trained in formats and (trained in fitting or fitting == context.trained.get("detected")):
        name = trained
    elif len(fitting) == 1:
        name = fitting[0]
    elif fitting:
        raise InputError(f"this file fits both {' and '.join(fitting)}. Name one with `data.format`.", file.path)
    else:
        names = ", ".join(name for name in formats if name != "text")
        raise InputError(
            f"this reads as plain text, which has no labels: it fits none of the formats of {context.record_type.task} "
            f"({names}). See docs/data.md for each, or name one with `data.format`.",
            file.at(1),
        )
    if "format" not in context.inferred and file.head.strip() + (file.binary_format or ""):
        context.inferred["format"] = name
        if fitting != [name]:
            context.inferred["detected"] = fitting
    return formats[name]


def is_a_folder_for_each_class(paths: Sequence[Path], context: ReadContext) -> bool:
    """To predict, such files are whole texts only for a model that was trained on them so."""
    if folders.FORMAT not in context.record_type.formats or context.format:
        return False
    if not context.labelled and context.trained.get("format") != folders.FORMAT.name:
        return False
    return all(map(Path.is_file, paths[:20])) and folders.holds_classes(
        paths, lambda path: fitting_formats(DataFile(path, context.encoding), context) in ([], ["text"])
    )
