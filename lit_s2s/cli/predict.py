"""``predict``."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import repeat
from pathlib import Path
from typing import Any, TextIO

from lit_s2s.cli import models
from lit_s2s.cli.output import open_output
from lit_s2s.cluster import is_first_rank, launched_as
from lit_s2s.data.batching import InInputOrder, RecordBatches
from lit_s2s.data.paths import find_files
from lit_s2s.data.writing import annotation
from lit_s2s.data.writing.sheets import SHEET_SUFFIXES, json_line
from lit_s2s.data.writing.tables import Write, table
from lit_s2s.errors import InputError, Notices, log
from lit_s2s.progress import Bar
from lit_s2s.schema import OutputSettings

_TOOLS = {"doccano": annotation.doccano, "label-studio": annotation.label_studio}


def run_predict(options: Namespace) -> None:
    outputs = models.check_inputs(find_files([options.input]) if options.input else [], options, ["--output"])
    is_parallel, output = options.devices > 1 or launched_as(), outputs.get("--output")
    saved = models.open_model(options, "lightning" if is_parallel else "torch")
    models.check_spares_model(outputs, options)
    kind, settings = _output_kind(options, saved), models.given(options, OutputSettings)
    if options.text_pair and options.input:
        raise InputError("--text-pair goes with --text. In a file, give each record a text_pair.")
    source = options.input or _typed_records(options, saved)
    if source == "-" and sys.stdin.isatty() and not output and kind == "jsonl":
        _predict_interactively(models.load_predictor(saved, options), settings)
        return

    with open_output(output) if output else nullcontext(sys.stdout) as file:
        if is_parallel:
            from lit_s2s.training import inference

            task, data = models.task_and_data(saved, options, predict=source)
            task.processor.with_options(settings)  # a fault in them is reported once, before other ranks start
            with _writing(kind, file, output, data.streams["predict"]) as write:
                inference.predict(task, data, write, settings, **models.hardware_options(options))
        else:
            reader, notices = models.reader_for(saved, options), Notices()
            batches = RecordBatches(source, reader, options.batch_size, labelled=False, by_length=True)
            reader.notices.report()  # any fault in the input is found before the weights load
            predictor = models.load_predictor(saved, options)
            processor = predictor.processor.with_options(settings)
            with _writing(kind, file, output, batches) as write:
                in_order = InInputOrder(batches.indices(), write)
                for records in Bar(batches, "predicting"):
                    in_order(predictor.predict_examples(processor.examples(records, notices), processor))
            notices.report()


def _output_kind(options: Namespace, saved: Any) -> str:
    suffix, task = Path(options.output or "").suffix.lower(), saved.processor_type.record_type.task
    if options.output_format and suffix in (*SHEET_SUFFIXES, ".bio"):
        raise InputError(
            f"--output-format {options.output_format} writes JSON. Name a .json or .jsonl file.", options.output
        )
    if suffix == ".bio" and task != "ner":
        raise InputError(f"BIO columns hold entities, and this is a {task} model. Name a .csv file.", options.output)
    if suffix in (".xls", ".parquet", ".ods"):
        raise InputError(f"lit_s2s writes no {suffix} files. Name a .xlsx, .csv, .tsv or .jsonl file.", options.output)
    if options.output_format and task not in ("ner", "classify", "relation", "seq2seq"):
        raise InputError(f"A {task} model gives nothing to annotate. Leave out --output-format.")
    return options.output_format or (suffix if suffix in (*SHEET_SUFFIXES, ".bio") else "jsonl")


@contextmanager
def _writing(
    kind: str, file: TextIO, path: Path | None, batches: RecordBatches
) -> Iterator[Callable[[list[dict[str, Any]]], None]]:
    """Yields a function that is given the predictions in the order of the input, a few at a time."""
    writer: AbstractContextManager[Write]
    records: Iterator[Any] = batches.records()
    if kind == "jsonl" or not is_first_rank():  # a prediction has all that is written, so no record is read again
        writer, records = nullcontext(lambda _, prediction: file.write(json_line(prediction) + "\n")), repeat(None)
    elif path and kind in SHEET_SUFFIXES:
        writer = table(file, path, batches.reader)
    else:
        writer = _TOOLS.get(kind, annotation.bio)(file)

    def write(predictions: list[dict[str, Any]]) -> None:
        for prediction in predictions:
            write_one(next(records), prediction)
        file.flush()

    with writer as write_one:
        yield write


def _typed_records(options: Namespace, saved: Any) -> list[dict[str, str]]:
    record_type = saved.processor_type.record_type
    if not options.text_pair:
        return [{record_type.input_role(): _decoded_argument(text)} for text in options.text]
    if "text_pair" not in record_type.roles:
        raise InputError(f"A {record_type.task} model reads one text. Leave out --text-pair.")
    if len(options.text_pair) != len(options.text):
        raise InputError(
            f"--text has {len(options.text)} texts and --text-pair {len(options.text_pair)}. Give one for each."
        )
    pairs = zip(map(_decoded_argument, options.text), map(_decoded_argument, options.text_pair), strict=True)
    return [{"text": text, "text_pair": pair} for text, pair in pairs]


def _predict_interactively(predictor: Any, settings: dict[str, Any]) -> None:
    log.info("Type a text and press Enter. Ctrl-C ends.")
    for line in sys.stdin:
        print(json_line(predictor.predict(line.rstrip("\r\n"), **settings)[0]), flush=True)


def _decoded_argument(text: str) -> str:
    """Under an ASCII locale, a UTF-8 argument arrives as escaped bytes."""
    return os.fsencode(text).decode(errors="replace") if sys.getfilesystemencoding() == "ascii" else text
