"""``inspect``: what a person wants to know of their files before training. It imports no torch."""

import json
import statistics
import sys
from argparse import Namespace
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lit_s2s import hub
from lit_s2s.cli.models import reading_options
from lit_s2s.data import RECORD_TYPES
from lit_s2s.data.context import describe
from lit_s2s.data.files import DataFile
from lit_s2s.data.reading import Reader
from lit_s2s.data.record import Record
from lit_s2s.data.rows import field_names
from lit_s2s.data.task_hints import fitting_task, intended_task, is_text, read_for_task
from lit_s2s.data.writing.sheets import json_line
from lit_s2s.errors import InputError, log
from lit_s2s.schema import TASK_SETTINGS
from lit_s2s.storage.exported import ExportedModel, is_export

if TYPE_CHECKING:
    from lit_s2s.processing.base import Processor

_BAR = 30
_COMPARED = 10  # files; a folder with more is taken as one


def inspect(options: Namespace) -> None:
    folder, stored = _model(options.model) if options.model else (None, {})
    ours = stored if "format_version" in stored else {}
    pipes: dict[Path, DataFile] = {}
    task = options.task or ours.get("task") or _guessed_task(options, pipes)
    known = {name: ours.get(name) for name in ("labels", "kind", "layout")} if ours.get("task") == task else {}
    settings = TASK_SETTINGS[task]()
    settings = replace(settings, **{name: value for name, value in known.items() if hasattr(settings, name)})
    processor = _processor(options, folder, stored, task, settings) if folder and not options.records else None
    first = Reader(RECORD_TYPES[task], **reading_options(options), document=options.document, pipes=pipes)
    first = first.for_model(settings, trained=bool(known))
    files: dict[str, list[Record]] = {}
    for name in options.files:
        reader, records = _read(first, name)
        first.layout = first.layout or reader.inferred  # the others are read as validation files would be
        reader.notices.report()
        if options.records:
            sys.stdout.writelines(json_line(record.to_json()) + "\n" for record in records)
            continue
        print(*_describe(reader, records, processor), "", sep="\n")
        by_file: dict[str, list[Record]] = {}
        for record in records:
            by_file.setdefault(record.place.file if len(reader.found) <= _COMPARED else name, []).append(record)
        files |= by_file
    inputs = {name: {record.inputs for record in records} for name, records in files.items()}
    for earlier, later in combinations(files, 2):
        shared = [record for record in files[later] if record.inputs in inputs[earlier]]
        print(f"Inputs of {later} that are also in {earlier}: {_counted(shared)}")


def _guessed_task(options: Namespace, pipes: dict[Path, DataFile]) -> str:
    """If no task fits, the error of seq2seq, the default task, says why."""
    new_reader, name = partial(Reader, **reading_options(options), pipes=pipes), options.files[0]
    task = fitting_task(new_reader, name) or intended_task(new_reader, name)
    task = task or ("clm" if is_text(new_reader, name) else "seq2seq")
    if task != "seq2seq":
        log.info(
            "%s fits %s. To read it for another, set --task.",
            name,
            "mlm, clm and span_corruption" if task == "clm" else f"the task {task}",
        )
    return task


def _read(first: Reader[Any], name: str) -> tuple[Reader[Any], list[Record]]:
    reader = first.with_fresh_notices()
    try:
        return reader, read_for_task(reader, name)
    except InputError as error:
        if not _is_unlabelled(first.with_fresh_notices(), name):
            raise
        log.warning("%s has no labels, so it serves for predict only. %s", name, error.template)
        return (reader := first.with_fresh_notices()), reader.read(name, labelled=False)


def _is_unlabelled(reader: Reader[Any], name: str) -> bool:
    """Whether every record names its input and none has an answer, for this task or another, as in a blind test set."""
    context = reader.context(labelled=True)
    with suppress(InputError):
        roles = {tuple(field_names(row, context)) for row in reader.file_rows(name, labelled=True)}
        has_inputs_only = all(context.input_role in names and context.answer_role not in names for names in roles)
        return (
            bool(roles)
            and has_inputs_only
            and context.answer_role not in context.chosen
            and not fitting_task(reader.for_record_type, name)
        )
    return False


def _describe(reader: Reader[Any], records: Sequence[Record], processor: "Processor[Any] | None") -> Iterator[str]:
    found = list(reader.found.items())
    yield from (f"{file}: {kind}" for file, kind in found[:_COMPARED])
    yield f"{len(records):,} records in {len(found):,} files" if len(found) > 1 else f"{len(records):,} records"
    yield f"Read for {reader.record_type.task} as: {describe(reader.inferred)}"
    yield from reader.record_type.summarize(records, reader.inferred)
    yield from _duplicates(records)
    for role in records[0].texts():
        having = [record for record in records if role in record.texts()]
        yield from _histogram(role, [len(record.texts()[role]) for record in having])
    if processor:
        yield from _as_tokens("Inputs", records, processor)
        if _answers(records[0]):
            yield from _as_tokens("Targets", records, processor)
    for record in records[:3]:
        line = json_line(record.to_json())
        yield line if len(line) <= 160 else f"{line[:90]} ... {line[-65:]}"


def _duplicates(records: Sequence[Record]) -> Iterator[str]:
    seen: dict[tuple[str, ...], set[str]] = {}
    repeats: list[Record] = []
    conflicts: list[Record] = []
    for record in records:
        whole, earlier = json.dumps(record.to_json()), seen.setdefault(record.inputs, set())
        if earlier:
            (repeats if whole in earlier else conflicts).append(record)
        earlier.add(whole)
    yield f"Duplicates: {_counted(repeats)}"
    if conflicts:
        yield f"Repeated inputs with another answer: {_counted(conflicts)}"


def _histogram(role: str, lengths: list[int]) -> Iterator[str]:
    yield f"{role}: {_spread(lengths)} characters"
    edges = [2**power for power in range(3, 40)]
    counts = Counter(bisect_left(edges, length) for length in lengths)
    for index in range(min(counts), max(counts) + 1):
        bar = "#" * -(-_BAR * counts[index] // max(counts.values()))
        yield f"  up to {edges[index]:>7,}  {bar:<{_BAR}} {counts[index]:,}"


def _answers(record: Record) -> tuple[str, ...]:
    return tuple(record.texts().values())[len(record.inputs) :]


def _as_tokens(name: str, records: Sequence[Record], processor: "Processor[Any]") -> Iterator[str]:
    tokenizer, lengths, unknown, are_inputs = processor.tokenizer, [], Counter[str](), name == "Inputs"
    limit = processor.input_limit if are_inputs else processor.settings.max_target_length
    for record in records:
        texts = record.inputs if are_inputs else _answers(record)
        lengths.append(processor.special_token_count(len(texts)) if are_inputs else 1)  # a target has its end token
        for text in texts:
            ids, offsets = tokenizer.encode(text)
            lengths[-1] += len(ids)
            unknown.update(text[a:b] for token, (a, b) in zip(ids, offsets, strict=True) if token == tokenizer.unk_id)
    long = [record for record, length in zip(records, lengths, strict=True) if length > limit]
    yield f"{name} in this model: {_spread(lengths)} tokens"
    yield f"  over {limit:,} tokens, and so {records[0].when_too_long}: {_counted(long)}"
    commonest = ", ".join(f"{json_line(text[:20])} {count:,}" for text, count in unknown.most_common(8))
    share = f" ({unknown.total() / sum(lengths):.2%} of tokens), most often {commonest}" if unknown else ""
    yield f"  unknown to the model: {unknown.total():,}{share}"


def _model(name: str) -> tuple[Path, dict[str, Any]]:
    folder = hub.locate(name)
    folder = Path(folder, "model") if (folder / "config.yaml").is_file() else folder
    if is_export(folder):
        spec = ExportedModel.read(folder).spec
        return folder, {"format_version": 1, "task": spec.task, **spec.arguments()}
    return folder, hub.read_config(folder)


def _processor(options: Namespace, folder: Path, stored: dict[str, Any], task: str, settings: Any) -> "Processor[Any]":
    """The one that training would make, so that the limits are the same."""
    from lit_s2s.processing import PROCESSORS
    from lit_s2s.processing.spec import ModelSpec, architecture_and_config
    from lit_s2s.tokenization.loading import load_tokenizer

    ours = stored if "format_version" in stored else {}
    lengths = {name: getattr(options, name) or ours.get(name) for name in ("max_length", "max_target_length")}
    settings = replace(
        settings, **{name: value for name, value in lengths.items() if value and hasattr(settings, name)}
    )
    if is_export(folder):
        tokenizer = ExportedModel.read(folder, options.pre_tokenize).spec.tokenizer
    else:
        tokenizer = load_tokenizer(folder, pre_tokenize=options.pre_tokenize)
    return PROCESSORS[task](ModelSpec(task, *architecture_and_config(stored), tokenizer, settings))


def _spread(lengths: list[int]) -> str:
    return f"median {statistics.median_low(lengths):,}, from {min(lengths):,} to {max(lengths):,}"


def _counted(records: Sequence[Record]) -> str:
    return f"{len(records):,} (first at {records[0].place})" if records else "none"
