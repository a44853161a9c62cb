"""``predict`` and ``evaluate``."""

import os
import sys
from argparse import Namespace
from contextlib import nullcontext
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lit_s2s.cli.console import import_lightning_quietly, json_line
from lit_s2s.cluster import is_first_rank
from lit_s2s.data.paths import find_files
from lit_s2s.decoding.settings import DecodeSettings
from lit_s2s.errors import InputError
from lit_s2s.storage.atomic import writing

if TYPE_CHECKING:
    from lit_s2s.tasks.loading import Task
    from lit_s2s.training.datamodule import TextDataModule


def predict(options: Namespace) -> None:
    inputs = find_files([options.input]) if options.input else []
    output = Path(options.output).expanduser() if options.output else None
    if output and (output.is_dir() or output.resolve() in map(Path.resolve, inputs)):
        raise InputError("--output is a folder or one of the inputs. Name another file.", output)
    _check_readable_twice(inputs, options)
    if output and not output.exists() and is_first_rank():  # find a fault now, and not after the model has loaded
        output.parent.mkdir(parents=True, exist_ok=True)
        output.touch()
        output.unlink()
    task, data = _open(options, "predict", options.input or [_mend(text) for text in options.text])

    from lit_s2s.training import inference

    with writing(output) if output and is_first_rank() else nullcontext(sys.stdout) as file:

        def write(predictions: list[dict[str, Any]]) -> None:
            file.writelines(json_line(prediction) + "\n" for prediction in predictions)
            file.flush()

        inference.predict(task, data, write, **_hardware(options))


def evaluate(options: Namespace) -> None:
    _check_readable_twice(find_files([options.file]), options)
    task, data = _open(options, "test", options.file)
    if options.scores:
        task.score_like(options.scores)

    from lit_s2s.training import inference

    scores = inference.evaluate(task, data, **_hardware(options))
    if is_first_rank():
        print(json_line(scores))


def _hardware(options: Namespace) -> dict[str, Any]:
    return {"accelerator": options.accelerator, "devices": options.devices, "precision": options.precision}


def _check_readable_twice(files: list[Path], options: Namespace) -> None:
    if options.devices > 1 and (pipe := next((file for file in files if not file.is_file()), None)):
        raise InputError("each device reads the input, so it cannot be a pipe. Save it as a file.", pipe)


def _open(options: Namespace, split: str, source: Any) -> "tuple[Task, TextDataModule]":
    """The model and its data. The data is read first, so that a fault in it costs no wait for weights."""
    import_lightning_quietly()
    from lit_s2s.tasks.loading import open_saved
    from lit_s2s.training.datamodule import TextDataModule

    task, load_weights = open_saved(options.model, options.pre_tokenize)
    decode = {setting.name: getattr(options, setting.name) for setting in fields(DecodeSettings)}
    task.set_predict_options({name: value for name, value in decode.items() if value is not None})
    if isinstance(source, list):
        source = [{task.record_type.input_role(): text} for text in source]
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
