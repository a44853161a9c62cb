"""A vector of length 1 for each text."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lit_s2s.data.records.embed import LOSSES, EmbedRecord
from lit_s2s.errors import InputError, Notices, log
from lit_s2s.processing.base import Example, Prediction, Processor, S, Tokens
from lit_s2s.schema import Config, EmbedSettings
from lit_s2s.tokenization.tokenizer import Tokenizer

_METRICS = {"scored pairs": "spearman", "pairs": "mrr", "texts": "loss"}


class VectorProcessor(Processor[S]):
    """What ``embed`` and ``simbert`` share. The head's output for a record is an array, ``[texts, hidden]``."""

    def encoded(self, records: Sequence[EmbedRecord], notices: Notices) -> Iterator[list[list[int]]]:
        """The ids of each record's texts, with their special tokens."""
        texts = [text for record in records for text in record.inputs]
        encodings = iter(self.tokenize(texts, [record.place for record in records for _ in record.inputs], notices))
        for record in records:
            yield [
                self.add_special_tokens(next(encodings).ids, self.input_limit, "texts", record.place, notices)
                for _ in record.inputs
            ]

    def prediction(self, example: Example, output: np.ndarray) -> Prediction:
        vectors = output.astype(np.float64)
        if example.record.text_pair is None:
            return example.record.texts() | {"embedding": vectors[0].round(7).tolist()}
        return example.record.texts() | {"score": round(float(vectors[0] @ vectors[1]), 4)}

    def describe(self, prediction: Prediction) -> str:
        return f"{prediction['text']} | {prediction['text_pair']} -> {prediction['score']}"


class EmbedProcessor(VectorProcessor[EmbedSettings]):
    record_type = EmbedRecord

    @classmethod
    def fit_to_data(cls, settings: EmbedSettings, tokenizer: Tokenizer, records: Sequence[Any]) -> EmbedSettings:
        first = records[0]
        if first.label is not None and all(record.label == first.label for record in records):
            raise InputError(
                f"all pairs have the label {first.label:g}, which ranks none above another. If they all match, remove "
                "the labels.",
                first.place.file,
            )
        log.info("The training records are %s, so the loss is %s.", first.supervision, LOSSES[first.supervision])
        return settings

    @classmethod
    def fit_to_validation(cls, records: Sequence[Any]) -> Config:
        return {"metric": _METRICS[records[0].supervision]}

    @classmethod
    def with_pretrained(cls, settings: EmbedSettings, saved: Mapping[str, Any]) -> EmbedSettings:
        for name in saved.get("other_modules", ()):
            log.warning(
                "The pretrained model's module %s is left out, which changes its vectors.",
                name,
            )
        pooling = settings.pooling or saved.get("pooling", "mean")
        if pooling not in ("mean", "cls"):
            raise InputError(f"The pretrained model pools by {pooling}. Set `task.pooling` to mean or cls.")
        return replace(settings, pooling=pooling)

    def examples(self, records: Sequence[EmbedRecord], notices: Notices) -> list[Example]:
        examples = []
        for record, texts in zip(records, self.encoded(records, notices), strict=True):
            if record.labelled and len(texts) == 1:  # SimCSE: dropout makes a pair of one text
                texts *= 2
            inputs = [Tokens(ids, [0] if self.settings.pooling == "cls" else range(len(ids))) for ids in texts]
            examples.append(Example(record, inputs, count=int(record.labelled)))
        return examples
