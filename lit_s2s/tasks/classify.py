"""One label, several, or a number, for a text or a pair of texts."""

import copy
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, pstdev
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchmetrics.classification import MulticlassConfusionMatrix
from torchmetrics.functional import pearson_corrcoef, spearman_corrcoef

from lit_s2s.data.class_labels import SEPARATORS, Label, as_number, split_at
from lit_s2s.data.classify import Classified, Kind, kind_of
from lit_s2s.errors import InputError, Notices, log
from lit_s2s.metrics.classes import ClassScores
from lit_s2s.nn.encoder import Activation, initialize
from lit_s2s.nn.packing import Tokens
from lit_s2s.settings import check_arguments
from lit_s2s.tasks.batch import Batch, Example
from lit_s2s.tasks.evaluation import Case, Scores, Stretch, plain
from lit_s2s.tasks.labelled import LabelledModule, PortableHead
from lit_s2s.tasks.ranks import from_all_ranks

_METRICS = {
    "single_label": ("accuracy", "micro_f1", "macro_f1"),
    "multi_label": ("micro_f1", "macro_f1", "accuracy"),
    "regression": ("spearman", "pearson"),
}
# Each architecture's own in transformers, so that a model can be exported. The others have BERT's tanh.
_ACTIVATION_OF = dict.fromkeys(("roformer", "electra", "deberta", "deberta-v2"), "gelu") | {"distilbert": "relu"}


@dataclass
class TextExample(Example):
    input: Tokens
    target: list[int] | float | None  # the numbers of its labels, or its value


@dataclass(kw_only=True)
class TextBatch(Batch[TextExample]):
    targets: Tensor  # [records, labels + 1], the last column for labels that the model lacks; or [records]


class ClassifyModule(LabelledModule[Classified, TextExample, TextBatch]):
    """``TextModel`` has the shared arguments; ``max_length`` is that of both texts together.

    Args:
        kind: By default, what the training labels show.
        labels: The classes; by default, those in the training data.
        scale: In regression, the mean and the standard deviation of the values; by default, the training data's.
        pairs: Whether every input has two texts, or every input one; by default, as in the training data.
    """

    record_type = Classified
    head_settings = ("kind", "scale", "pairs")

    def __init__(
        self,
        pretrained: str | os.PathLike[str] | None = "",
        *,
        kind: Kind | None = None,
        labels: list[str | int] | None = None,
        scale: list[float] | None = None,
        pairs: bool | None = None,
        **shared: Any,
    ) -> None:
        super().__init__(pretrained, labels=["value"] if kind == "regression" else labels, **shared)
        check_arguments(ClassifyModule, {"kind": kind}, "task")
        self.kind, self.scale, self.pairs = kind, scale, pairs
        self.metric_names = tuple(dict.fromkeys(name for names in _METRICS.values() for name in names))
        self._values: list[tuple[float, float]] = []  # predicted and gold

    def adapt(self, records: Sequence[Classified]) -> None:
        super().adapt(records)
        if self.pairs is None and len(sizes := {len(record.inputs) for record in records}) == 1:
            self.pairs = sizes == {2}
        if self.kind is None:
            self.kind = kind_of(records)
            log.info("The labels make this %s. If that is wrong, set task.kind.", self.kind)
        if self.kind == "regression":
            values = [self._value(record) for record in records]
            self.labels, self.scale = ["value"], self.scale or [fmean(values), pstdev(values) or 1.0]
            return
        must_split = self.kind == "multi_label" and kind_of(records) != "multi_label"
        self.settle_labels((x, record.place) for record in records for x in self._labels_of(record, must_split))
        if self.kind == "single_label" and len(self.labels) < 2:
            raise InputError("all records have one label. Check it with lit-s2s inspect.", records[0].place.file)

    def can_take_over(self, saved: Mapping[str, Any]) -> bool:
        same_labels = not self.labels or set(map(str, self.labels)) == set(map(str, saved["labels"]))
        return self.kind in (None, saved["kind"]) and same_labels  # 0 and 1 mean something else in each data set

    def new_head(self) -> nn.Module:
        self.kind = self.kind or "single_label"
        self.metric_names, size, count = _METRICS[self.kind], self.backbone.hidden_size, len(self.labels)
        self.class_scores = ClassScores([str(label) for label in self.labels])
        self.confusion = MulticlassConfusionMatrix(count + 1)
        activation, output = Activation(_ACTIVATION_OF.get(self.backbone.architecture, "tanh")), nn.Linear(size, count)
        initialize(head := nn.Sequential(nn.Linear(size, size), activation, output), 0.02)
        if self.kind == "multi_label":  # most labels are absent, which the first steps need not be spent on
            nn.init.constant_(output.bias, -math.log(count))
        return head

    def portable_head(self) -> PortableHead:
        mean, deviation = self.scale or (0, 1)
        output = copy.deepcopy(self.head[2]).requires_grad_(False)
        output.weight.mul_(deviation)
        output.bias.mul_(deviation).add_(mean)
        problem = "regression" if self.kind == "regression" else f"{self.kind}_classification"
        layers = nn.Sequential(*self.head[:2], output)
        return PortableHead("SequenceClassification", layers, [str(label) for label in self.labels], problem)

    def to_examples(self, records: Sequence[Classified], notices: Notices) -> list[TextExample]:
        texts = [text for record in records for text in record.inputs]
        encodings = iter(self.tokenize(texts, [record.place for record in records for _ in record.inputs], notices))
        numbers, examples = {str(label): number for number, label in enumerate(self.labels)}, []
        for record in records:
            tokens = self._joined([next(encodings).ids for _ in record.inputs], record, notices)
            target: list[int] | float | None = None
            if record.label is not None:
                target = self._value(record) if self.kind == "regression" else self._classes(record, numbers, notices)
            examples.append(TextExample(record, len(tokens.ids), int(target is not None), tokens, target))
        return examples

    def _joined(self, texts: list[list[int]], record: Classified, notices: Notices) -> Tokens:
        if self.pairs is not None and self.pairs != (len(texts) == 2):
            raise InputError(
                "this model reads pairs. Give a file, or dicts, with a text and a text_pair in each record."
                if self.pairs
                else "this model reads one text, and the record has two. Name the column with --field text=N.",
                record.place,
            )
        if len(texts) == 1:
            return Tokens(self.framed(texts[0], self.input_limit, "texts", record.place, notices), [0])
        (before, after), (first, second), between = self.prompt_frame(), texts, self.tokenizer.between
        room = max(self.input_limit - len(before + between + after), 0)
        notices.add(f"pairs cut to {self.input_limit} tokens", record.place, len(first) + len(second) > room)
        first = first[: max(room - len(second), (room + 1) // 2)]  # the longer text gives way
        opening = [*before, *first, *between]
        ids = [*opening, *second[: room - len(first)], *after]
        return Tokens(ids, [0], second=len(opening) if self.backbone.has_segments else None)

    def _classes(self, record: Classified, numbers: dict[str, int], notices: Notices) -> list[int]:
        if self.kind == "single_label" and len(record.labels) != 1:
            raise InputError("this model takes one label for each record. Give one, or set task.kind.", record.place)
        labels = self._labels_of(record, self.kind == "multi_label" and str(record.label) not in numbers)
        classes = [numbers.get(str(label), len(numbers)) for label in labels]
        notices.add("labels that the model does not have, which count as misses", record.place, len(numbers) in classes)
        return classes

    def _labels_of(self, record: Classified, split: bool) -> list[Label]:
        return split_at(record.label, SEPARATORS) if split and isinstance(record.label, str) else record.labels

    def _value(self, record: Classified) -> float:
        if (value := as_number(record.label)) is None:
            raise InputError(f"the label {record.label} is no number. Give one, or set task.kind.", record.place)
        return value

    def to_batch(self, examples: Sequence[TextExample]) -> TextBatch:
        if self.kind == "regression":
            targets = torch.tensor([example.target or 0.0 for example in examples])
        else:
            targets = torch.zeros(len(examples), len(self.labels) + 1)
            for row, example in zip(targets.numpy(), examples, strict=True):
                row[example.target or []] = 1
        return TextBatch(tuple(examples), self.passes([example.input for example in examples]), targets=targets)

    def logits(self, hidden: Tensor, batch: TextBatch) -> Tensor:
        """``[records, labels]``; in regression, the one column is the value."""
        logits = self.head(self.dropped(hidden)).to(torch.promote_types(hidden.dtype, torch.float32))
        return logits * self.scale[1] + self.scale[0] if self.scale else logits

    def loss_sum(self, hidden: Tensor, batch: TextBatch) -> Tensor:
        return self._losses(self.logits(hidden, batch), batch.targets).sum()

    def _losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        if self.kind == "regression":
            return ((logits[:, 0] - targets) / (self.scale or (0, 1))[1]).square()
        if self.kind == "multi_label":
            return F.binary_cross_entropy_with_logits(logits, targets[:, :-1].to(logits), reduction="none").sum(1)
        return F.cross_entropy(logits, targets[:, :-1].to(logits), reduction="none")

    def _chosen(self, logits: Tensor) -> Tensor:
        return logits > 0 if self.kind == "multi_label" else F.one_hot(logits.argmax(1), len(self.labels)).bool()

    def predict_batch(self, batch: TextBatch) -> list[dict[str, Any]]:
        answers = self._answers(self.logits(self.encode(batch), batch))
        return [record.texts() | answer for record, answer in zip(batch.records, answers, strict=True)]

    def _answers(self, logits: Tensor) -> list[dict[str, Any]]:
        if self.kind == "regression":
            return [dict.fromkeys(("label", "score"), round(value, 4)) for value in logits[:, 0].tolist()]
        chances, answers = logits.sigmoid() if self.kind == "multi_label" else logits.softmax(1), []
        for chosen, row in zip(self._chosen(logits).cpu(), chances.tolist(), strict=True):
            numbers = chosen.nonzero()[:, 0].tolist()
            labels, scores = [self.labels[n] for n in numbers], [round(row[n], 4) for n in numbers]
            is_list = self.kind == "multi_label"
            answers.append({"label": labels if is_list else labels[0], "score": scores if is_list else scores[0]})
        return answers

    def assess(self, hidden: Tensor, batch: TextBatch) -> tuple[Tensor, list[Case]]:
        logits, targets = self.logits(hidden, batch), batch.targets
        losses = badness = self._losses(logits, targets)
        if self.kind == "regression":
            self._values += zip(logits[:, 0].tolist(), targets.tolist(), strict=True)
        else:
            chosen = F.pad(self._chosen(logits).long(), (0, 1))
            self.class_scores.update(chosen, targets.long())
            self.confusion.update(chosen.argmax(1), targets.argmax(1))
            badness = (1 + losses) * (chosen != targets).any(1)
        cases = []
        for record, answer, bad in zip(batch.records, self._answers(logits), badness.tolist(), strict=True):
            lines = dict(zip(("Text", "Pair"), map(plain, record.inputs), strict=False))
            lines |= {"Gold": [Stretch(_spelt(record.label))], "Predicted": [Stretch(_spelt(answer["label"]), "wrong")]}
            cases.append(Case(bad, str(record.place), f"score {_spelt(answer['score'])}", lines))
        return losses.sum(), cases

    def finish_scores(self) -> Scores:
        if self.kind == "regression":
            pairs, self._values = sorted(pair for share in from_all_ranks(self._values) for pair in share), []
            predicted, gold = torch.tensor(pairs, device=self.device).T
            measures = {"spearman": spearman_corrcoef, "pearson": pearson_corrcoef}
            return Scores({name: measure(predicted, gold).nan_to_num() for name, measure in measures.items()})
        scores, counts, names = self.class_scores.compute(), self.confusion.compute().tolist(), self.class_scores.labels
        self.class_scores.reset()
        self.confusion.reset()
        if self.kind == "multi_label":
            return Scores(scores)
        rows = [[name, *row[:-1]] for name, row in zip(names, counts, strict=True) if any(row)]
        return Scores(
            scores, tables={"Confusion matrix: gold in rows, predicted in columns": [["", *names[:-1]], *rows]}
        )

    def describe(self, prediction: dict[str, Any]) -> str:
        return f"{prediction['text']} -> {_spelt(prediction['label'])}"


def _spelt(value: Any) -> str:
    return (", ".join(map(str, value)) or "none") if isinstance(value, list) else str(value)
