"""One label, several, or a number, for a text or a pair of texts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from statistics import fmean, pstdev
from typing import Any

from lit_s2s.data.records.classify import ClassifyRecord, kind_of
from lit_s2s.errors import InputError, Notices, log
from lit_s2s.processing.base import Example, Prediction, Processor, Tokens, resolve_labels
from lit_s2s.schema import ClassifySettings
from lit_s2s.tokenization.tokenizer import Tokenizer


class ClassifyProcessor(Processor[ClassifySettings]):
    """A target is a value, or a list of class ids. The id after the last class stands for any unknown label."""

    record_type = ClassifyRecord
    head_settings = ("labels", "kind", "scale", "pairs")

    @classmethod
    def fit_to_data(
        cls, settings: ClassifySettings, tokenizer: Tokenizer, records: Sequence[ClassifyRecord]
    ) -> ClassifySettings:
        if settings.pairs is None and len(sizes := {len(record.inputs) for record in records}) == 1:
            settings = replace(settings, pairs=sizes == {2})
        kind, known = settings.kind or kind_of(records, settings.labels), set(map(str, settings.labels))
        if settings.kind is None:
            log.info("The labels make this %s. If that is wrong, set task.kind.", kind)
        if kind == "regression":
            values = [record.value for record in records]
            scale = settings.scale or [fmean(values), pstdev(values) or 1.0]
            return replace(settings, kind=kind, labels=["value"], scale=scale)
        found = ((label, record.place) for record in records for label in _labels(record, settings.kind, known))
        labels = resolve_labels(settings.labels, found)
        if kind == "single_label" and len(labels) < 2:
            raise InputError("all records have one label. Check it with lit-s2s inspect.", records[0].place.file)
        return replace(settings, kind=kind, labels=labels)

    @classmethod
    def with_defaults(cls, settings: ClassifySettings) -> ClassifySettings:
        return replace(settings, kind=settings.kind or "single_label")

    @classmethod
    def can_reuse_head(cls, settings: ClassifySettings, saved: Mapping[str, Any]) -> bool:
        same_labels = not settings.labels or set(map(str, settings.labels)) == set(map(str, saved["labels"]))
        return settings.kind in (None, saved["kind"]) and same_labels  # 0 and 1 mean something else in each data set

    def examples(self, records: Sequence[ClassifyRecord], notices: Notices) -> list[Example]:
        texts = [text for record in records for text in record.inputs]
        encodings = iter(self.tokenize(texts, [record.place for record in records for _ in record.inputs], notices))
        examples = []
        for record in records:
            tokens = self._joined([next(encodings).ids for _ in record.inputs], record, notices)
            target = None if record.label is None else self._target(record, notices)
            examples.append(Example(record, [tokens], target, 0 if target is None else 1))
        return examples

    def prediction(self, example: Example, output: dict[int, float]) -> Prediction:
        labels, scores = [self.settings.labels[number] for number in output], [round(x, 4) for x in output.values()]
        if self.settings.kind == "multi_label":
            return example.record.texts() | {"label": labels, "score": scores}
        label = scores[0] if self.settings.kind == "regression" else labels[0]
        return example.record.texts() | {"label": label, "score": scores[0]}

    def describe(self, prediction: Prediction) -> str:
        return f"{prediction['text']} -> {label_text(prediction['label'])}"

    def _joined(self, texts: list[list[int]], record: ClassifyRecord, notices: Notices) -> Tokens:
        pairs, limit = self.settings.pairs, self.input_limit
        if pairs is not None and pairs != (len(texts) == 2):
            raise InputError(
                "this model reads pairs. Give a file, or dicts, with a text and a text_pair in each record."
                if pairs
                else "this model reads one text, and the record has two. Name the column with `data.fields.text=N`.",
                record.place,
            )
        if len(texts) == 1:
            return Tokens(self.add_special_tokens(texts[0], limit, "texts", record.place, notices), [0])
        (before, after), (first, second), between = self.special_tokens, texts, self.tokenizer.separator_ids
        room = max(limit - self.special_token_count(2), 0)
        notices.add(f"pairs truncated to {limit} tokens", record.place, len(first) + len(second) > room)
        first = first[: max(room - len(second), (room + 1) // 2)]  # the longer text is truncated first
        opening = [*before, *first, *between]
        ids = [*opening, *second[: room - len(first)], *after]
        return Tokens(ids, [0], segment_start=len(opening) if self.spec.has_segments else None)

    def _target(self, record: ClassifyRecord, notices: Notices) -> list[int] | float:
        kind, unknown = self.settings.kind, len(self.settings.labels)
        if kind == "regression":
            return record.value
        if kind != "multi_label" and len(record.labels) != 1:
            raise InputError("this model takes one label for each record. Give one, or set `task.kind`.", record.place)
        classes = [self._class_ids.get(str(label), unknown) for label in _labels(record, kind, self._class_ids)]
        notices.add("labels that the model does not have, which count as misses", record.place, unknown in classes)
        return classes

    @cached_property
    def _class_ids(self) -> dict[str, int]:
        return {str(label): number for number, label in enumerate(self.settings.labels)}


def label_text(value: Any) -> str:
    return (", ".join(map(str, value)) or "none") if isinstance(value, list) else str(value)


def _labels(record: ClassifyRecord, kind: str | None, known: Any) -> list[Any]:
    """With several labels to a record, a string that is not a known label is split at its separators."""
    return record.split_labels if kind == "multi_label" and str(record.label) not in known else record.labels
