"""The weights, data and batch sizes that all contenders share."""

import random
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from benchmarks.worker import Bench
from lit_s2s.data.reading import Reader
from lit_s2s.data.records.ner import Document
from lit_s2s.data.records.seq2seq import Pair

T = TypeVar("T")

BERT, GPT2 = "google-bert/bert-base-chinese", "distilbert/distilgpt2"
TAGS = ["O", "B-LOC", "I-LOC", "B-ORG", "I-ORG", "B-PER", "I-PER"]
NER_BATCH, NER_LENGTH, NER_STEPS = 32, 256, 6  # steps in a turn
TITLE_BATCH, SOURCE_LENGTH, TITLE_LENGTH = 8, 224, 32
MLM_BATCH, MLM_LENGTH = 8, 128
CLM_BATCH, CLM_LENGTH = 16, 256
NEZHA_BATCH, NEZHA_SOURCE, NEZHA_TARGET = 2, 448, 64
LM_STEPS = 3  # in a turn of UniLM or MLM
PREDICT_BATCH = 32
TITLES = 64  # in a turn of generation


def sentences(bench: Bench) -> list[Document]:
    records = Reader(Document).read(bench.data / "people_daily" / "example.dev")
    return _shuffled([record for record in records if len(record.text) <= NER_LENGTH - 2])


def texts_to_predict(bench: Bench) -> list[str]:
    """Every turn of every contender has the same ones."""
    return [record.text for record in next(in_turn(sentences(bench), 256 * bench.work, 1, 0))]


def short_texts(bench: Bench) -> list[str]:
    return [record.text[:30] for record in sentences(bench) if len(record.text) >= 30][:200]


def abstracts(bench: Bench) -> list[Pair]:
    return _shuffled(Reader(Pair).read(bench.data / "csl_title_3k"))


def sources_of_titles(bench: Bench) -> list[str]:
    """Every turn has the same ones."""
    return [record.source for record in next(in_turn(abstracts(bench), TITLES * bench.work, 1, 0))]


def novel(bench: Bench) -> str:
    return "".join((bench.data / "classical_novels" / "三国演义.txt").read_text(encoding="utf-8").split())[:200_000]


def long_pairs(bench: Bench) -> list[dict[str, str]]:
    """Each fills 512 tokens."""
    text = novel(bench)
    return [{"source": text[n : n + 600], "target": text[n + 600 : n + 700]} for n in range(0, len(text) - 700, 700)]


def tagged(record: Document, offsets: Sequence[tuple[int, int]]) -> list[int]:
    by_character = [0] * len(record.text)
    for start, end, label in record.entities or ():
        by_character[start:end] = [TAGS.index(f"B-{label}")] + [TAGS.index(f"I-{label}")] * (end - start - 1)
    return [by_character[start] if end else 0 for start, end in offsets]


def in_turn(items: Sequence[T], size: int, count: int, number: int) -> Iterator[list[T]]:
    """The ``count`` batches of a turn, going round the items."""
    for batch in range(number * count, (number + 1) * count):
        yield [items[index % len(items)] for index in range(batch * size, (batch + 1) * size)]


def by_length(items: Sequence[Any], size: int, count: int, number: int) -> Iterator[Sequence[Any]]:
    """Batches of items that are sorted by length, from evenly spaced places, so that a turn has the usual mix."""
    for batch in range(count):
        start = min(int((batch + 0.5) / count * len(items)) + (number % 2 - 1) * size, len(items) - size)
        yield items[max(start, 0) :][:size]


def _shuffled(records: list[T]) -> list[T]:
    return random.Random(0).sample(records, len(records))
