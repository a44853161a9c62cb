"""One label, several, or a number, for a text or a pair of texts."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from statistics import fmean, pstdev
from typing import Any

from lit_s2s.data.records.classify import ClassifyRecord, kind_of
from lit_s2s.errors import InputError, Notices, log, suggest
from lit_s2s.processing.base import Example, Prediction, Processor, Tokens, resolve_labels, threshold_of
from lit_s2s.schema import ClassifySettings
from lit_s2s.tokenization.tokenizer import Tokenizer


class ClassifyProcessor(Processor[ClassifySettings]):
    """A target is a value, or a list of class ids. The id after the last class stands for any unknown label."""

    record_type = ClassifyRecord
    head_settings = ("labels", "kind", "scale", "pairs")
    keeps_absent_labels = False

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
        found = [(label, record.place) for record in records for label in _labels(record, settings.kind, known)]
        labels = resolve_labels(settings.labels, found)
        if kind == "single_label" and len(labels) < 2:
            raise InputError("all records have one label. Check it with lit-s2s inspect.", records[0].place.file)
        weights = settings.class_weights
        if weights == "balanced":  # for several labels, a class's positives then weigh as much as its negatives
            counts, total = Counter(str(label) for label, _ in found), len(records)
            weights = {
                label: max(total - count, 1) / count if kind == "multi_label" else total / (len(counts) * count)
                for label, count in sorted(counts.items())
            }
        return replace(settings, kind=kind, labels=labels, class_weights=weights)

    @classmethod
    def with_defaults(cls, settings: ClassifySettings) -> ClassifySettings:
        if settings.class_weights == "balanced":
            raise InputError("`task.class_weights=balanced` counts the training data. Use a TextDataModule.")
        weights, names = {str(k): x for k, x in (settings.class_weights or {}).items()}, list(map(str, settings.labels))
        if names and (unknown := min(weights.keys() - set(names), default=None)) is not None:
            raise InputError(f"`task.class_weights` names {unknown}, which is not a class. {suggest(unknown, names)}")
        return replace(settings, kind=settings.kind or "single_label", class_weights=weights or None)

    @classmethod
    def can_reuse_head(cls, settings: ClassifySettings, saved: Mapping[str, Any]) -> bool:
        return settings.kind in (None, saved["kind"])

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
        kind, top_labels, names = self.settings.kind, self.output.top_labels, self.settings.labels
        ranked = [{"label": names[n], "score": round(output[n], 4)} for n in sorted(output, key=lambda n: -output[n])]
        answer: Prediction
        if kind == "multi_label":
            numbers = [n for n in output if not top_labels or output[n] > threshold_of(self.settings, self.output)]
            answer = {"label": [names[n] for n in numbers], "score": [round(output[n], 4) for n in numbers]}
        elif kind == "regression":
            answer = dict.fromkeys(("label", "score"), ranked[0]["score"])
        else:
            answer = ranked[0] if ranked[0]["score"] >= (self.output.min_score or 0) else ranked[0] | {"label": None}
        return example.record.texts() | answer | ({"top_labels": ranked[:top_labels]} if top_labels else {})

    def describe(self, prediction: Prediction) -> str:
        return f"{prediction['text']} -> {label_text(prediction['label'])}"

    def _joined(self, texts: list[list[int]], record: ClassifyRecord, notices: Notices) -> Tokens:
        pairs, limit = self.settings.pairs, self.input_limit
        if pairs is not None and pairs != (len(texts) == 2):
            raise InputError(
                "this model reads pairs. Give each record a text and a text_pair; beside --text, that is --text-pair."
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
