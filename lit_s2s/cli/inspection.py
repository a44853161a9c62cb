"""``inspect``: what a person wants to know of their files before training. It imports no torch."""

import json
import statistics
import sys
from argparse import Namespace
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from lit_s2s import hub
from lit_s2s.cli.commands import reading_options
from lit_s2s.cli.console import json_line
from lit_s2s.data import RECORD_TYPES
from lit_s2s.data.reading import Reader
from lit_s2s.data.record import Record
from lit_s2s.errors import InputError, log

if TYPE_CHECKING:
    from lit_s2s.tokenization.tokenizer import Tokenizer

_BAR = 30
_COMPARED = 10  # files; a folder with more is taken as one


class Model(NamedTuple):
    tokenizer: "Tokenizer"
    max_length: int
    max_target_length: int


def inspect(options: Namespace) -> None:
    model = _open_model(options) if options.model and not options.records else None
    files: dict[str, list[Record]] = {}
    for name in options.files:
        reader = Reader(RECORD_TYPES[options.task], **reading_options(options), document=options.document)
        records = _read(reader, name)
        reader.notices.report()
        if options.records:
            sys.stdout.writelines(json_line(record.to_json()) + "\n" for record in records)
            continue
        print(*_describe(reader, records, model), "", sep="\n")
        by_file: dict[str, list[Record]] = {}
        for record in records:
            by_file.setdefault(record.place.file if len(reader.found) <= _COMPARED else name, []).append(record)
        files |= by_file
    inputs = {name: {record.inputs for record in records} for name, records in files.items()}
    for first, second in combinations(files, 2):
        shared = [record for record in files[second] if record.inputs in inputs[first]]
        print(f"Inputs of {second} that are also in {first}: {_counted(shared)}")


def _read(reader: Reader[Any], name: str) -> list[Record]:
    try:
        return reader.read(name)
    except InputError:
        if not reader.is_unlabelled(name):
            raise
        log.warning("%s has no labels, so it serves for predict only.", name)
        return reader.read(name, labelled=False)


def _describe(reader: Reader[Any], records: Sequence[Record], model: Model | None) -> Iterator[str]:
    found = list(reader.found.items())
    yield from (f"{file}: {kind}" for file, kind in found[:_COMPARED])
    yield f"{len(records):,} records" + f" in {len(found):,} files" * (len(found) > 1)
    yield from reader.record_type.summarize(records)
    yield from _duplicates(records)
    for role in records[0].texts():
        having = [record for record in records if role in record.texts()]
        yield from _histogram(role, [len(record.texts()[role]) for record in having])
    if model:
        yield from _as_tokens("Inputs", records, lambda record: record.inputs, model.max_length, model.tokenizer)
        if _answers(records[0]):
            yield from _as_tokens("Targets", records, _answers, model.max_target_length, model.tokenizer)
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


def _as_tokens(
    name: str,
    records: Sequence[Record],
    texts_of: Callable[[Record], tuple[str, ...]],
    limit: int,
    tokenizer: "Tokenizer",
) -> Iterator[str]:
    lengths, unknown = [], Counter[str]()
    for record in records:
        lengths.append(0 if texts_of is _answers else len(tokenizer.opening))
        for text in texts_of(record):
            ids, offsets = tokenizer.encode(text)
            lengths[-1] += len(ids) + 1  # and its end token
            unknown.update(text[a:b] for token, (a, b) in zip(ids, offsets, strict=True) if token == tokenizer.unk_id)
    long = [record for record, length in zip(records, lengths, strict=True) if length > limit]
    yield f"{name} in this model: {_spread(lengths)} tokens"
    yield f"  over {limit:,} tokens, and so {records[0].when_too_long}: {_counted(long)}"
    commonest = ", ".join(f"{json_line(text[:20])} {count:,}" for text, count in unknown.most_common(8))
    share = f" ({unknown.total() / sum(lengths):.2%} of tokens), most often {commonest}" if unknown else ""
    yield f"  unknown to the model: {unknown.total():,}{share}"


def _open_model(options: Namespace) -> Model:
    from lit_s2s.tokenization.loading import load_tokenizer

    folder = hub.locate(options.model)
    folder = Path(folder, "model") if (folder / "config.yaml").is_file() else folder
    saved = hub.read_config(folder)
    ours = saved if "format_version" in saved else {}
    target = options.max_target_length or ours.get("max_target_length") or 64
    length = options.max_length or ours.get("max_length") or 512
    config = ours.get("config", saved)
    architecture = ours.get("architecture") or (
        "nezha" if saved.get("use_relative_position") else saved.get("model_type")
    )
    positions = config.get("max_position_embeddings") or config.get("n_positions")
    if positions and architecture not in ("nezha", "roformer") and config.get("positions") != "hierarchical":
        is_shared = "target" in RECORD_TYPES[options.task].roles and not config.get("is_encoder_decoder")
        length = min(length, positions - target * is_shared)
    return Model(load_tokenizer(folder), length, target)


def _spread(lengths: list[int]) -> str:
    return f"median {statistics.median_low(lengths):,}, from {min(lengths):,} to {max(lengths):,}"


def _counted(records: Sequence[Record]) -> str:
    return f"{len(records):,} (first at {records[0].place})" if records else "none"
