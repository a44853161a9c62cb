"""``lit-s2s`` and its arguments. Each command imports what it needs when it runs, so help comes at once."""

import argparse
import os
import sys
from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from importlib.metadata import version
from pathlib import Path
from typing import Any, get_args

from lit_s2s import wording
from lit_s2s.cli import console, inspection, vocabulary
from lit_s2s.cli.evaluate import run_evaluate
from lit_s2s.cli.export import export_model, import_model
from lit_s2s.cli.predict import run_predict
from lit_s2s.cli.serve import KEY_VARIABLE, run_serve
from lit_s2s.data import RECORD_TYPES
from lit_s2s.schema import DataSettings, DecodeSettings, DocumentUnit, OutputSettings, TokenizerSettings
from lit_s2s.validation import Settings


def train() -> None:
    _train(_arguments())


def main() -> None:
    arguments = _arguments()
    if arguments[:1] == ["train"]:
        _train(arguments[1:])
        return
    with console.command(wording.as_flag):
        options = _parser().parse_args(arguments)
        options.run(options)


def lightning() -> None:
    _arguments()
    with console.command(wording.as_lightning_flag):
        console.import_quietly("lightning")
        from lit_s2s.cli.lightning_cli import Cli

        Cli()


def _train(arguments: list[str]) -> None:
    with console.command(wording.as_override):
        from lit_s2s.cli.launch import launch

        launch(arguments)


def _arguments() -> list[str]:
    sys.path.append(os.curdir)  # for tokenizer.pre_tokenize, as when train.py is run
    # On Windows a command is a zip application, whose module Lightning cannot name when it starts the other ranks.
    # Python runs the file itself as a script.
    entry = sys.modules["__main__"]
    if entry.__spec__ and entry.__spec__.name == "__main__" and entry.__file__:
        entry.__spec__, sys.argv[0] = None, str(Path(entry.__file__).parent)
    return sys.argv[1:]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="lit-s2s", description="Train and run text models, Chinese first.")
    parser.add_argument("--version", action="version", version=version("lit-s2s"))
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    subparsers.add_parser("train", help="train a model; with no data, run a demo")

    predict = subparsers.add_parser("predict", help="write a prediction for each input, in order")
    predict.set_defaults(run=run_predict)
    _add_model(predict)
    inputs = predict.add_mutually_exclusive_group(required=True)
    inputs.add_argument("--text", nargs="+", action="extend", metavar="T", help="one or more inputs")
    inputs.add_argument("--input", metavar="FILE", help="a file, folder or glob, or - for stdin; labels are not needed")
    predict.add_argument("--text-pair", nargs="+", action="extend", metavar="T", help="a second text for each --text")
    predict.add_argument(
        "--output", metavar="FILE", help="a table if .xlsx, .csv or .tsv; columns if .bio; or JSON lines"
    )
    predict.add_argument("--output-format", choices=["doccano", "label-studio"], help="pre-annotations for that tool")
    _add_settings(predict, OutputSettings)

    evaluate = subparsers.add_parser("evaluate", help="score a model on a labelled file, as one JSON object")
    evaluate.set_defaults(run=run_evaluate)
    _add_model(evaluate)
    evaluate.add_argument("file", metavar="FILE", help="a file, folder or glob")
    evaluate.add_argument("--scores", choices=["csl"], help="count ROUGE and BLEU as the published CSL tables do")
    evaluate.add_argument(
        "--errors", metavar="FILE", help="every wrong record, the surest first: .jsonl, .xlsx or .csv"
    )
    evaluate.add_argument("--report", metavar="FILE", help="an HTML page of scores, kinds of error and worst examples")

    about = f"Serve a model over HTTP. If {KEY_VARIABLE} is set, requests must give that key."
    serve = subparsers.add_parser("serve", help="answer POST /predict, with a page to try it", description=about)
    serve.set_defaults(run=run_serve)
    _add_model(serve)
    serve.add_argument("--host", default="127.0.0.1", help="by default, only this machine can connect")
    serve.add_argument("--port", type=_port, default=8000, metavar="N", help="by default 8000; 0 takes a free one")

    inspect = subparsers.add_parser("inspect", help="show what is read from files, before any training")
    inspect.set_defaults(run=inspection.inspect)
    inspect.add_argument("files", nargs="+", metavar="FILE", help="files, folders or globs; several are compared")
    inspect.add_argument(
        "--task", choices=RECORD_TYPES, help="by default the model's, or else the one that the files fit"
    )
    inspect.add_argument("--records", action="store_true", help="print the records as JSON lines, and nothing else")
    inspect.add_argument(
        "--model", help="a hub id or a folder: also show what it would truncate, and what it does not know"
    )
    inspect.add_argument("--max-length", type=_positive, metavar="N", help="in tokens; by default the model's, or 512")
    inspect.add_argument("--max-target-length", type=_positive, metavar="N", help="by default the model's, or 64")
    export = _add_export_and_import(subparsers)
    train, trim, extend = _add_tokenizer(subparsers)

    for subparser in (predict, evaluate, serve, export):
        subparser.add_argument("--module", metavar="CLASS", help="if your own task class saved the model")
    for subparser in (predict, evaluate, serve, inspect, export, trim, extend):
        subparser.add_argument("--pre-tokenize", metavar="FUNCTION", help="if the model splits words with your own")
    for subparser in (predict, evaluate, inspect, export, train, trim):
        reading = subparser.add_argument_group("reading, for when detection cannot tell")
        reading.add_argument(
            "--document",
            choices=get_args(DocumentUnit),
            default=None if subparser is evaluate else "line",
            help="of plain text; by default, as in training" if subparser is evaluate else "of plain text",
        )
        reading.add_argument("--format", help="such as jsonl, tsv or text")
        reading.add_argument("--encoding", help="such as big5")
        reading.add_argument(
            "--field", action="append", default=[], type=_field, metavar="ROLE=NAME", help="a name or a column number"
        )
    for subparser in (predict, evaluate, serve):
        group = subparser.add_argument_group("generation, where it should differ from the model's saved settings")
        _add_settings(group, DecodeSettings)
    return parser


def _add_export_and_import(subparsers: Any) -> argparse.ArgumentParser:
    export = subparsers.add_parser("export", help="write a model for transformers or sentence-transformers, or as ONNX")
    export.set_defaults(run=export_model)
    export.add_argument("model", metavar="MODEL", help="a model folder, a run's folder or a checkpoint")
    export.add_argument("--to", choices=["transformers", "sentence-transformers", "onnx"], required=True)
    export.add_argument("--int8", action="store_true", help="quantize the ONNX graph: smaller and faster")
    export.add_argument("--check", metavar="FILE", help="score the model and its ONNX export on this labelled file")

    import_ = subparsers.add_parser("import", help="read a fine-tuned UniLM or BERT-CRF of bert_seq2seq or bert4torch")
    import_.set_defaults(run=import_model)
    import_.add_argument("file", metavar="FILE", help="what save_all_params or save_weights wrote")
    import_.add_argument(
        "--base", required=True, metavar="MODEL", help="what it was fine-tuned from: a hub id, a folder or a vocab.txt"
    )
    import_.add_argument("--tags", nargs="+", metavar="TAG", help="of a CRF, in the script's order: O B-LOC I-LOC ...")
    for parser in (export, import_):
        parser.add_argument("--output", required=True, metavar="DIR")
    return export


def _add_tokenizer(subparsers: Any) -> list[argparse.ArgumentParser]:
    tokenizer = subparsers.add_parser("tokenizer", help="train, trim or extend a vocabulary")
    actions = tokenizer.add_subparsers(required=True, metavar="ACTION")
    train = actions.add_parser("train", help="train a tokenizer that gives text back exactly")
    trim = actions.add_parser("trim", help="keep the tokens that some text uses; a model's weights follow")
    extend = actions.add_parser("extend", help="add words; a model's new vectors start as the mean of their pieces")
    train.add_argument("--kind", choices=["sentencepiece", "bpe", "wordpiece"], required=True)
    train.add_argument(
        "--vocab-size", type=_positive, default=TokenizerSettings.vocab_size, metavar="N", help="at most"
    )
    for parser in (trim, extend):
        parser.add_argument("model", metavar="MODEL", help="a hub id, or the folder of a model or a tokenizer")
    extend.add_argument("words", metavar="WORDS", help="a file with one word on each line")
    for parser in (train, trim):
        parser.add_argument("files", nargs="+", metavar="FILE", help="files, folders or globs")
        parser.add_argument("--task", choices=RECORD_TYPES, help="whose records these are, if not text or pairs")
    for parser, run in ((train, vocabulary.train), (trim, vocabulary.trim), (extend, vocabulary.extend)):
        parser.add_argument("--output", required=True, metavar="DIR")
        parser.set_defaults(run=run)
    return [train, trim, extend]


def _add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="the folder of a model, a run or an ONNX export; a checkpoint; or a hub id"
    )
    parser.add_argument(
        "--accelerator", choices=["auto", "cpu", "gpu"], default="auto", help="by default, the GPU if there is one"
    )
    parser.add_argument("--devices", type=_positive, default=1, metavar="N", help="GPUs, or else CPU processes")
    parser.add_argument(
        "--batch-size", type=_positive, default=DataSettings.eval_batch_size, metavar="N", help="per device"
    )
    parser.add_argument("--precision", default="32-true", help="32-true, bf16-mixed, auto for the faster, or int8")


def _add_settings(parser: Any, group: type[Settings]) -> None:
    """A setting that is not typed is absent from the options, so that null can be typed."""
    for setting in fields(group):
        kind: Any = (*get_args(setting.type), setting.type)[0]
        arguments: dict[str, Any] = {"action": argparse.BooleanOptionalAction}
        if kind is not bool:
            metavar = {int: "N", float: "X", str: "TEXT"}.get(kind, "FILE")
            arguments = {"type": _or_null(kind if kind in (int, float) else str), "metavar": metavar}
        flag = "--" + setting.name.replace("_", "-")
        parser.add_argument(flag, default=argparse.SUPPRESS, help=setting.metadata["help"], **arguments)


def _or_null(kind: type) -> Callable[[str], Any]:
    @wraps(kind, updated=())  # argparse names it in its errors
    def parse(text: str) -> Any:
        return None if text == "null" else kind(text)

    return parse


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number above 0")
    return int(text)


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text} is not a port from 0 to 65535")
    return int(text)


def _field(text: str) -> tuple[str, str | int]:
    role, _, name = text.partition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"{text} is not of the form ROLE=NAME, such as source=abstract")
    return role, int(name) if name.isdecimal() else name
