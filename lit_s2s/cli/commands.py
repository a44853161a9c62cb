"""``predict``, ``evaluate``, ``inspect`` and ``export``."""

import os
import statistics
import sys
from argparse import Namespace
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lit_s2s.cli.console import import_lightning_quietly, json_line
from lit_s2s.data import RECORD_TYPES
from lit_s2s.data.files import find_files
from lit_s2s.data.reading import Reader
from lit_s2s.decoding.settings import DecodeSettings
from lit_s2s.errors import InputError, log
from lit_s2s.storage.atomic import check_new_folder, write_text

if TYPE_CHECKING:
    from lit_s2s.tasks.loading import Task
    from lit_s2s.training.datamodule import TextDataModule


def predict(options: Namespace) -> None:
    inputs = find_files([options.input]) if options.input else []
    output = Path(options.output).expanduser() if options.output else None
    if output and (output.is_dir() or output.resolve() in map(Path.resolve, inputs)):
        raise InputError("--output is a folder or one of the inputs. Name another file.", output)
    if output and not output.exists():  # find a fault now, and not after the work
        output.parent.mkdir(parents=True, exist_ok=True)
        output.touch()
        output.unlink()
    task, data = _open(options, "predict", options.input or [_mend(text) for text in options.text])

    from lit_s2s.training import inference

    predictions = inference.predict(task, data, devices=options.devices, precision=options.precision)
    if predictions is not None:
        text = "".join(json_line(prediction) + "\n" for prediction in predictions)
        if output:
            write_text(output, text)
        else:
            sys.stdout.write(text)


def evaluate(options: Namespace) -> None:
    find_files([options.file])
    task, data = _open(options, "test", options.file)

    from lit_s2s.training import inference

    scores = inference.evaluate(task, data, devices=options.devices, precision=options.precision)
    if scores is not None:
        print(json_line(scores))


def inspect(options: Namespace) -> None:
    reader = Reader(RECORD_TYPES[options.task], **reading_options(options), document=options.document)
    try:
        records = reader.read(options.file)
    except InputError:
        if not reader.is_unlabelled(options.file):
            raise
        log.warning("%s has no labels, so it serves for predict only.", options.file)
        records = reader.read(options.file, labelled=False)
    reader.notices.report()
    if options.records:
        sys.stdout.writelines(json_line(record.to_json()) + "\n" for record in records)
        return
    for file, found in reader.found.items():
        print(f"{file}: {found}")
    print(f"{len(records):,} records")
    for role in records[0].texts():
        lengths = [len(record.texts()[role]) for record in records]
        print(f"{role}: {min(lengths):,} to {max(lengths):,} characters, median {statistics.median_low(lengths):,}")
    for line in reader.record_type.summarize(records):
        print(line)
    for record in records[:3]:
        line = json_line(record.to_json())
        print(line if len(line) <= 160 else f"{line[:90]} ... {line[-65:]}")


def export(options: Namespace) -> None:
    output = check_new_folder(options.output)
    import_lightning_quietly()
    from lit_s2s.interop import to_transformers
    from lit_s2s.tasks.loading import load

    to_transformers.export(load(options.model), output)
    print(f"The model is in {output}")


def _open(options: Namespace, split: str, source: Any) -> "tuple[Task, TextDataModule]":
    """The model and its data. The data is read first, so that a fault in it costs no wait for weights."""
    import_lightning_quietly()
    from lit_s2s.tasks.loading import open_saved
    from lit_s2s.training.datamodule import TextDataModule

    task, load_weights = open_saved(options.model)
    decode = {setting.name: getattr(options, setting.name) for setting in fields(DecodeSettings)}
    task.set_predict_options({name: value for name, value in decode.items() if value is not None})
    if isinstance(source, list):
        source = [{next(iter(task.record_type.roles)): text} for text in source]
    data = TextDataModule(
        **{split: source}, eval_batch_size=options.batch_size, document=options.document, **reading_options(options)
    )
    data.prepare(task, [split]).report()
    load_weights()
    return task, data


def reading_options(options: Namespace) -> dict[str, Any]:
    return {"format": options.format, "encoding": options.encoding, "fields": dict(options.field)}


def _mend(text: str) -> str:
    """Under an ASCII locale, a UTF-8 argument arrives as escaped bytes."""
    return os.fsencode(text).decode(errors="replace") if sys.getfilesystemencoding() == "ascii" else text
