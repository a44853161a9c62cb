"""``predict`` and ``evaluate``."""

import os
import sys
from argparse import Namespace
from contextlib import nullcontext
from dataclasses import fields
from pathlib import Path
from typing import Any

from lit_s2s import hub
from lit_s2s.cli.console import import_quietly, json_line
from lit_s2s.cli.output import check_output, open_output
from lit_s2s.cluster import is_first_rank, launched_as
from lit_s2s.data import RECORD_TYPES
from lit_s2s.data.batching import InInputOrder, RecordBatches
from lit_s2s.data.paths import find_files
from lit_s2s.data.reading import Reader
from lit_s2s.errors import InputError, Notices
from lit_s2s.inference.predictor import Predictor, open_for_inference
from lit_s2s.progress import Bar
from lit_s2s.schema import DecodeSettings
from lit_s2s.storage.exported import ExportedModel, is_export


def run_predict(options: Namespace) -> None:
    inputs = find_files([options.input]) if options.input else []
    output = Path(options.output).expanduser() if options.output and is_first_rank() else None
    if output:
        formats = {kind for record_type in RECORD_TYPES.values() for kind in record_type.formats}
        companions = [file for kind in formats for file in map(kind.companion, inputs) if file]
        check_output(output, [*inputs, *companions], "one of the inputs")
    _check_readable_twice(inputs, options)
    is_parallel = options.devices > 1 or launched_as()
    saved = _open(options, "lightning" if is_parallel else "torch")
    if output:
        check_output(output, hub.model_files(options.model), "part of the model")
    role = saved.processor_type.record_type.input_role()
    source = options.input or [{role: _decoded_argument(text)} for text in options.text]

    with open_output(output) if output else nullcontext(sys.stdout) as file:

        def write(predictions: list[dict[str, Any]]) -> None:
            file.writelines(json_line(prediction) + "\n" for prediction in predictions)
            file.flush()

        if is_parallel:
            from lit_s2s.training import inference

            inference.predict(*_task_and_data(saved, options, predict=source), write, **_hardware(options))
        else:
            _predict_in_this_process(saved, options, source, write)


def _predict_in_this_process(saved: Any, options: Namespace, source: Any, write: Any) -> None:
    batches = _batches(saved, options, source, labelled=False)  # finds any fault before weights load
    predictor, notices = load_predictor(saved, options), Notices()
    write = InInputOrder(batches.indices(), write)
    for records in Bar(batches, "predicting"):
        write(predictor.predict_examples(predictor.processor.examples(records, notices)))
    notices.report()


def _batches(saved: Any, options: Namespace, source: Any, *, labelled: bool) -> RecordBatches:
    reader = Reader(saved.processor_type.record_type, **reading_options(options), document=options.document or "line")
    reader = reader.for_model(saved.settings)
    batches = RecordBatches(source, reader, options.batch_size, labelled=labelled, by_length=True)
    reader.notices.report()
    return batches


def load_predictor(saved: Any, options: Namespace) -> Predictor:
    device = options.accelerator
    if not isinstance(saved, ExportedModel) and options.precision != "int8":  # which run on the CPU
        from lit_s2s import hardware

        device = hardware.choose_accelerator(hardware.this_machine(), device, 1)
    return Predictor(saved, device=device, precision=options.precision, module=options.module)


def run_evaluate(options: Namespace) -> None:
    _check_readable_twice(find_files([options.file]), options)
    saved = _open(options, "lightning")
    if options.scores and saved.processor_type.record_type.task != "seq2seq":
        raise InputError(f"--scores {options.scores} is for seq2seq models. Leave it out.")
    if isinstance(saved, ExportedModel):
        from lit_s2s.inference.scoring import score

        batches, notices = _batches(saved, options, options.file, labelled=True), Notices()
        scores = score(load_predictor(saved, options), Bar(batches, "scoring"), notices)
        notices.report()
    else:
        from lit_s2s.training import inference

        task, data = _task_and_data(saved, options, test=options.file)
        if options.scores:
            task.use_csl_scores()
        scores = inference.evaluate(task, data, **_hardware(options))
    if is_first_rank():
        print(json_line(scores))


def _hardware(options: Namespace) -> dict[str, Any]:
    return {"accelerator": options.accelerator, "devices": options.devices, "precision": options.precision}


def _check_readable_twice(files: list[Path], options: Namespace) -> None:
    if options.devices > 1 and (pipe := next((file for file in files if not file.is_file()), None)):
        raise InputError("each device reads the input, so it cannot be a pipe. Save it as a file.", pipe)


def _open(options: Namespace, package: str) -> Any:
    if not is_export(options.model):
        import_quietly(package)
    elif options.devices > 1 or launched_as():
        raise InputError("an ONNX export runs in one process, on all cores. Leave out --devices.", options.model)
    decode = {
        setting.name: x for setting in fields(DecodeSettings) if (x := getattr(options, setting.name)) is not None
    }
    return open_for_inference(options.model, options.pre_tokenize).with_decode(decode)


def _task_and_data(saved: Any, options: Namespace, **split: Any) -> tuple[Any, Any]:
    """The data is read first, so that a fault in it costs no wait for weights."""
    from lit_s2s.tasks.loading import unbuilt_task
    from lit_s2s.training.inference import SortedData

    task, reading = unbuilt_task(saved, options.module), reading_options(options)
    data = SortedData(**split, eval_batch_size=options.batch_size, document=options.document, **reading)
    data.prepare(task, list(split)).report()
    saved.load_into(task)
    return task, data


def reading_options(options: Namespace) -> dict[str, Any]:
    return {"format": options.format, "encoding": options.encoding, "fields": dict(options.field)}


def _decoded_argument(text: str) -> str:
    """Under an ASCII locale, a UTF-8 argument arrives as escaped bytes."""
    return os.fsencode(text).decode(errors="replace") if sys.getfilesystemencoding() == "ascii" else text
