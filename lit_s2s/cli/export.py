"""``export`` and ``import``."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from lit_s2s.cli.console import import_quietly
from lit_s2s.cli.models import reading_options
from lit_s2s.cli.output import check_new_folder
from lit_s2s.data.batching import RecordBatches
from lit_s2s.data.reading import Reader
from lit_s2s.errors import InputError, Notices
from lit_s2s.metrics.names import overall
from lit_s2s.progress import Bar


def export_model(options: Namespace) -> None:
    if options.to != "onnx" and (options.int8 or options.check):
        raise InputError("--int8 and --check are for --to onnx. Leave them out.")
    output = check_new_folder(options.output)
    import_quietly("lightning")
    from lit_s2s.interop import to_onnx, to_sentence_transformers, to_transformers
    from lit_s2s.tasks.loading import load

    model = load(options.model, pre_tokenize=options.pre_tokenize, module=options.module)
    if options.to == "transformers":
        to_transformers.export(model, output)
    elif options.to == "sentence-transformers":
        to_sentence_transformers.export(model, output)
    elif not options.check:
        to_onnx.export(model, output, int8=options.int8)
    elif to_onnx.is_runnable(model):
        _export_and_compare(model, output, options)
    else:
        raise InputError("--check is for the built-in tasks ner, classify, relation, embed and simbert. Leave it out.")
    print(f"The model is in {output}")


def _export_and_compare(model: Any, output: Path, options: Namespace) -> None:
    from lit_s2s.inference.predictor import BATCH_SIZE, Predictor
    from lit_s2s.inference.scoring import score
    from lit_s2s.interop import to_onnx

    reader = Reader(model.processor.record_type, **reading_options(options)).for_model(model.settings)
    batches = RecordBatches(options.check, reader, BATCH_SIZE, labelled=True, by_length=True)
    before = score(model.predictor(), Bar(batches, "scoring the model"), reader.notices).scores
    reader.notices.report()
    to_onnx.export(model, output, int8=options.int8)
    export = Predictor(output, pre_tokenize=options.pre_tokenize)
    after = score(export, Bar(batches, "scoring the export"), Notices()).scores
    print(f"{before['count']:,} records\n{'':<12}{'model':>9}{'export':>9}{'change':>9}")
    for name, value in overall(before).items():
        if isinstance(value, float):
            print(f"{name:<12}{value:>9.4f}{after[name]:>9.4f}{after[name] - value:>+9.4f}")


def import_model(options: Namespace) -> None:
    output = check_new_folder(options.output)
    import_quietly("lightning")
    from lit_s2s.interop.import_bert4torch import convert

    task = convert(Path(options.file).expanduser(), options.base, options.tags)
    task.save(output)
    print(f"The {task.builder.task} model is in {output}")
