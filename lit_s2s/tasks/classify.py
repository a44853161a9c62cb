"""One label, several, or a number, for a text or a pair of texts."""

import copy
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, pstdev
from typing import Any

import torch
from torch import Tensor, nn

from lit_s2s.data.classify import Classified, Kind, kind_of
from lit_s2s.errors import InputError, Notices, log
from lit_s2s.nn.encoder import Activation, initialize
from lit_s2s.nn.packing import Tokens
from lit_s2s.settings import check_arguments
from lit_s2s.storage.pretrained import Pretrained
from lit_s2s.tasks.batch import Batch, Example
from lit_s2s.tasks.evaluation import Case, Scores, Stretch, plain
from lit_s2s.tasks.label_kinds import LabelKind, MultiLabel, Regression, SingleLabel
from lit_s2s.tasks.labelled import LabelledModule, PortableHead

# Each architecture's own in transformers, so that a model can be exported. The others have BERT's tanh.
_ACTIVATION_OF = dict.fromkeys(("roformer", "electra", "deberta", "deberta-v2"), "gelu") | {"distilbert": "relu"}


@dataclass
class TextExample(Example):
    input: Tokens
    target: list[int] | float | None  # the numbers of its labels, or its value


@dataclass(kw_only=True)
class TextBatch(Batch[TextExample]):
    targets: Tensor


class ClassifyModule(LabelledModule[Classified, TextExample, TextBatch]):
    """``TextModel`` has the shared arguments; ``max_length`` is that of both texts together.

    Args:
        kind: By default, what the training labels show.
        labels: The classes; by default, those in the training data.
        scale: In regression, the mean and the standard deviation of the values; by default, the training data's.
        pairs: Whether every input has two texts, or every input one; by default, as in the training data.
    """

    record_type = Classified
    metric_names: tuple[str, ...] = SingleLabel.metric_names + Regression.metric_names  # until the kind is known
    head_settings = ("kind", "scale", "pairs")
    objective: LabelKind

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
        if scale is not None and not (kind == "regression" and len(scale) == 2 and scale[1] > 0):
            raise InputError("task.scale is the mean and the deviation of task.kind=regression. Leave it out.")
        self.kind, self.scale, self.pairs = kind, scale, pairs

    def adapt(self, records: Sequence[Classified]) -> None:
        super().adapt(records)
        if self.pairs is None and len(sizes := {len(record.inputs) for record in records}) == 1:
            self.pairs = sizes == {2}
        splits, known = self.kind == "multi_label", set(map(str, self.labels))
        if self.kind is None:
            self.kind = kind_of(records)
            log.info("The labels make this %s. If that is wrong, set task.kind.", self.kind)
        if self.kind == "regression":
            values = [record.value for record in records]
            self.labels, self.scale = ["value"], self.scale or [fmean(values), pstdev(values) or 1.0]
            return
        self.settle_labels(
            (label, record.place)
            for record in records
            for label in (record.parted_labels if splits and str(record.label) not in known else record.labels)
        )
        if self.kind == "single_label" and len(self.labels) < 2:
            raise InputError("all records have one label. Check it with lit-s2s inspect.", records[0].place.file)

    def can_take_over(self, saved: Mapping[str, Any]) -> bool:
        same_labels = not self.labels or set(map(str, self.labels)) == set(map(str, saved["labels"]))
        return self.kind in (None, saved["kind"]) and same_labels  # 0 and 1 mean something else in each data set

    def new_head(self) -> nn.Module:
        self.kind, size, count = self.kind or "single_label", self.backbone.hidden_size, len(self.labels)
        activation, output = Activation(_ACTIVATION_OF.get(self.backbone.architecture, "tanh")), nn.Linear(size, count)
        initialize(head := nn.Sequential(nn.Linear(size, size), activation, output), 0.02)
        if self.kind == "single_label":
            self.objective = SingleLabel(self.labels)
        elif self.kind == "multi_label":
            self.objective = MultiLabel(self.labels)
            nn.init.constant_(output.bias, -math.log(count))  # most labels are absent; no steps go to learning that
        else:
            self.objective = Regression(self.scale[1] if self.scale else 1)
        self.metric_names = self.objective.metric_names
        return head

    def build_head(self, source: Pretrained | None) -> None:
        super().build_head(source)
        if self._has_published_head and self.scale:  # it gives the value itself, and ours a standard score
            mean, deviation = self.scale
            with torch.no_grad():
                self.head[2].weight.div_(deviation)
                self.head[2].bias.sub_(mean).div_(deviation)

    def portable_head(self) -> PortableHead:
        mean, deviation = self.scale or (0, 1)
        output = copy.deepcopy(self.head[2]).requires_grad_(False)
        output.weight.mul_(deviation)
        output.bias.mul_(deviation).add_(mean)
        layers, labels = nn.Sequential(*self.head[:2], output), [str(label) for label in self.labels]
        return PortableHead("SequenceClassification", layers, labels, self.objective.problem_type)

    def to_examples(self, records: Sequence[Classified], notices: Notices) -> list[TextExample]:
        texts = [text for record in records for text in record.inputs]
        encodings = iter(self.tokenize(texts, [record.place for record in records for _ in record.inputs], notices))
        examples = []
        for record in records:
            tokens = self._joined([next(encodings).ids for _ in record.inputs], record, notices)
            target = None if record.label is None else self.objective.target(record, notices)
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

    def to_batch(self, examples: Sequence[TextExample]) -> TextBatch:
        inputs, targets = [example.input for example in examples], [example.target for example in examples]
        return TextBatch(tuple(examples), self.passes(inputs), targets=self.objective.stack(targets))

    def logits(self, hidden: Tensor, batch: TextBatch) -> Tensor:
        """``[records, labels]``; in regression, the one column is the value."""
        logits = self.head(self.dropped(hidden)).to(torch.promote_types(hidden.dtype, torch.float32))
        return logits * self.scale[1] + self.scale[0] if self.scale else logits

    def loss_sum(self, hidden: Tensor, batch: TextBatch) -> Tensor:
        return self.objective.losses(self.logits(hidden, batch), batch.targets).sum()

    def predict_batch(self, batch: TextBatch) -> list[dict[str, Any]]:
        answers = self.objective.answers(self.logits(self.encode(batch), batch))
        return [record.texts() | answer for record, answer in zip(batch.records, answers, strict=True)]

    def assess(self, hidden: Tensor, batch: TextBatch) -> tuple[Tensor, list[Case]]:
        logits = self.logits(hidden, batch)
        answers, badness = self.objective.answers(logits), self.objective.update(logits, batch.targets).tolist()
        cases = [_case(*parts) for parts in zip(batch.records, answers, badness, strict=True)]
        return self.objective.losses(logits, batch.targets).sum(), cases

    def finish_scores(self) -> Scores:
        return self.objective.finish_scores()

    def describe(self, prediction: dict[str, Any]) -> str:
        return f"{prediction['text']} -> {_spelt(prediction['label'])}"


def _case(record: Classified, answer: dict[str, Any], badness: float) -> Case:
    lines = dict(zip(("Text", "Pair"), map(plain, record.inputs), strict=False))
    lines |= {"Gold": [Stretch(_spelt(record.label))], "Predicted": [Stretch(_spelt(answer["label"]), "wrong")]}
    return Case(badness, str(record.place), f"score {_spelt(answer['score'])}", lines)


def _spelt(value: Any) -> str:
    return (", ".join(map(str, value)) or "none") if isinstance(value, list) else str(value)
