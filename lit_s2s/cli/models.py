"""What ``predict``, ``evaluate`` and ``serve`` share: from their flags to a model and its data."""

from argparse import Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any

from lit_s2s import hub
from lit_s2s.cli.console import import_quietly
from lit_s2s.cli.output import check_output
from lit_s2s.cluster import is_first_rank, launched_as
from lit_s2s.data import RECORD_TYPES
from lit_s2s.data.reading import Reader
from lit_s2s.errors import InputError
from lit_s2s.inference.predictor import Predictor, open_for_inference
from lit_s2s.schema import DecodeSettings
from lit_s2s.storage.exported import ExportedModel, is_export
from lit_s2s.validation import Settings


def open_model(options: Namespace, package: str) -> Any:
    """All of it but its weights. ``package`` is what will run it, unless it is an ONNX export."""
    if not is_export(options.model):
        import_quietly(package)
    elif options.devices > 1 or launched_as():
        raise InputError("an ONNX export runs in one process, on all cores. Leave out --devices.", options.model)
    return open_for_inference(options.model, options.pre_tokenize).with_decode(given(options, DecodeSettings))


def given(options: Namespace, group: type[Settings]) -> dict[str, Any]:
    """The settings of a group that the user has typed."""
    return {setting.name: getattr(options, setting.name) for setting in fields(group) if setting.name in options}


def runs_on_cpu(saved: Any, options: Namespace) -> bool:
    """Whatever the machine has."""
    return isinstance(saved, ExportedModel) or options.precision == "int8"


def load_predictor(saved: Any, options: Namespace) -> Predictor:
    device = options.accelerator
    if not runs_on_cpu(saved, options):
        from lit_s2s import hardware

        device = hardware.choose_accelerator(hardware.this_machine(), device, 1)
    return Predictor(saved, device=device, precision=options.precision, module=options.module)


def reading_options(options: Namespace) -> dict[str, Any]:
    return {"format": options.format, "encoding": options.encoding, "fields": dict(options.field)}


def reader_for(saved: Any, options: Namespace) -> Reader[Any]:
    reader = Reader(saved.processor_type.record_type, **reading_options(options), document=options.document or "line")
    return reader.for_model(saved.settings)


def task_and_data(saved: Any, options: Namespace, **split: Any) -> tuple[Any, Any]:
    """For a Trainer. The data is read first, so that a fault in it costs no wait for weights."""
    from lit_s2s.tasks.loading import unbuilt_task
    from lit_s2s.training.inference import SortedData

    task, reading = unbuilt_task(saved, options.module), reading_options(options)
    data = SortedData(**split, eval_batch_size=options.batch_size, document=options.document, **reading)
    data.prepare(task, list(split)).report()
    saved.load_into(task)
    return task, data


def hardware_options(options: Namespace) -> dict[str, Any]:
    return {"accelerator": options.accelerator, "devices": options.devices, "precision": options.precision}


def check_inputs(inputs: list[Path], options: Namespace, flags: list[str]) -> dict[str, Path]:
    """Returns the files that this process is to write, by their flags. None of them is an input."""
    if options.devices > 1 and (pipe := next((file for file in inputs if not file.is_file()), None)):
        raise InputError("each device reads the input, so it cannot be a pipe. Save it as a file.", pipe)
    names = {flag: getattr(options, flag.removeprefix("--")) for flag in flags if is_first_rank()}
    outputs = {flag: Path(name).expanduser() for flag, name in names.items() if name}
    formats = {kind for record_type in RECORD_TYPES.values() for kind in record_type.formats}
    for flag, output in outputs.items():
        companions = [file for kind in formats for file in map(kind.companion, inputs) if file]
        check_output(output, [*inputs, *companions], "one of the inputs", flag)
    return outputs


def check_spares_model(outputs: dict[str, Path], options: Namespace) -> None:
    for flag, output in outputs.items():
        check_output(output, hub.model_files(options.model), "part of the model", flag)
