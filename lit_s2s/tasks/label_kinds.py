"""All that differs between one label, several labels and a value: the target, the loss, the answer and the scores."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchmetrics.classification import MulticlassConfusionMatrix
from torchmetrics.functional import pearson_corrcoef, spearman_corrcoef

from lit_s2s.data.class_labels import Label
from lit_s2s.data.classify import Classified
from lit_s2s.errors import InputError, Notices
from lit_s2s.metrics.classes import ClassScores
from lit_s2s.tasks.evaluation import Scores
from lit_s2s.tasks.ranks import from_all_ranks


class LabelKind(nn.Module, ABC):
    """It has no weights. Logits are ``[records, labels]``; a regression has one label, whose logit is the value."""

    metric_names: ClassVar[tuple[str, ...]]
    problem_type: ClassVar[str]  # transformers' name for it

    @abstractmethod
    def target(self, record: Classified, notices: Notices) -> Any: ...

    @abstractmethod
    def stack(self, targets: Sequence[Any]) -> Tensor:
        """A batch's targets, with None for a record that has no label."""

    @abstractmethod
    def losses(self, logits: Tensor, targets: Tensor) -> Tensor: ...

    @abstractmethod
    def answers(self, logits: Tensor) -> list[dict[str, Any]]: ...

    @abstractmethod
    def update(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Update the metrics. Gives how bad each answer is, and 0 for a right one."""

    @abstractmethod
    def finish_scores(self) -> Scores: ...


class Classes(LabelKind):
    """Targets are ``[records, labels + 1]``, the last column for labels that the model lacks."""

    def __init__(self, labels: Sequence[Label]) -> None:
        super().__init__()
        self.labels, self.numbers = labels, {str(label): number for number, label in enumerate(labels)}
        self.scores = ClassScores(list(self.numbers))

    @abstractmethod
    def labels_of(self, record: Classified) -> list[Label]: ...

    @abstractmethod
    def chosen(self, logits: Tensor) -> Tensor:
        """``[records, labels]``: 1 for each label that is predicted."""

    def target(self, record: Classified, notices: Notices) -> list[int]:
        other = len(self.labels)
        classes = [self.numbers.get(str(label), other) for label in self.labels_of(record)]
        notices.add("labels that the model does not have, which count as misses", record.place, other in classes)
        return classes

    def stack(self, targets: Sequence[list[int] | None]) -> Tensor:
        stacked = torch.zeros(len(targets), len(self.labels) + 1)
        for row, classes in zip(stacked.numpy(), targets, strict=True):
            row[classes or []] = 1
        return stacked

    def update(self, logits: Tensor, targets: Tensor) -> Tensor:
        chosen = F.pad(self.chosen(logits), (0, 1))
        self.scores.update(chosen, targets.long())
        return (1 + self.losses(logits, targets)) * (chosen != targets).any(1)

    def finish_scores(self) -> Scores:
        scores = self.scores.compute()
        self.scores.reset()
        return Scores(scores)


class SingleLabel(Classes):
    metric_names = ("accuracy", "micro_f1", "macro_f1")
    problem_type = "single_label_classification"

    def __init__(self, labels: Sequence[Label]) -> None:
        super().__init__(labels)
        self.confusion = MulticlassConfusionMatrix(len(labels) + 1)

    def labels_of(self, record: Classified) -> list[Label]:
        if len(record.labels) != 1:
            raise InputError("this model takes one label for each record. Give one, or set task.kind.", record.place)
        return record.labels

    def chosen(self, logits: Tensor) -> Tensor:
        return F.one_hot(logits.argmax(1), len(self.labels))

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(logits, targets[:, :-1].to(logits), reduction="none")

    def answers(self, logits: Tensor) -> list[dict[str, Any]]:
        found = zip(logits.argmax(1).tolist(), logits.softmax(1).amax(1).tolist(), strict=True)
        return [{"label": self.labels[number], "score": round(chance, 4)} for number, chance in found]

    def update(self, logits: Tensor, targets: Tensor) -> Tensor:
        self.confusion.update(logits.argmax(1), targets.argmax(1))
        return super().update(logits, targets)

    def finish_scores(self) -> Scores:
        counts, names = self.confusion.compute().tolist(), self.scores.labels
        self.confusion.reset()
        rows = [[name, *row[:-1]] for name, row in zip(names, counts, strict=True) if any(row)]
        tables = {"Confusion matrix: gold in rows, predicted in columns": [["", *names[:-1]], *rows]}
        return super().finish_scores()._replace(tables=tables)


class MultiLabel(Classes):
    metric_names = ("micro_f1", "macro_f1", "accuracy")
    problem_type = "multi_label_classification"

    def labels_of(self, record: Classified) -> list[Label]:
        return record.labels if str(record.label) in self.numbers else record.parted_labels

    def chosen(self, logits: Tensor) -> Tensor:
        return (logits > 0).long()

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(logits, targets[:, :-1].to(logits), reduction="none").sum(1)

    def answers(self, logits: Tensor) -> list[dict[str, Any]]:
        found = [row.nonzero()[:, 0].tolist() for row in self.chosen(logits).cpu()]
        return [
            {"label": [self.labels[n] for n in numbers], "score": [round(chances[n], 4) for n in numbers]}
            for numbers, chances in zip(found, logits.sigmoid().tolist(), strict=True)
        ]


class Regression(LabelKind):
    metric_names = ("spearman", "pearson")
    problem_type = "regression"

    def __init__(self, deviation: float) -> None:
        super().__init__()
        self.deviation = deviation
        self._values: list[tuple[float, float]] = []  # predicted and gold

    def target(self, record: Classified, notices: Notices) -> float:
        return record.value

    def stack(self, targets: Sequence[float | None]) -> Tensor:
        return torch.tensor([value or 0.0 for value in targets])

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return ((logits[:, 0] - targets) / self.deviation).square()

    def answers(self, logits: Tensor) -> list[dict[str, Any]]:
        return [dict.fromkeys(("label", "score"), round(value, 4)) for value in logits[:, 0].tolist()]

    def update(self, logits: Tensor, targets: Tensor) -> Tensor:
        self._values += zip(logits[:, 0].tolist(), targets.tolist(), strict=True)
        return self.losses(logits, targets)

    def finish_scores(self) -> Scores:
        pairs, self._values = sorted(pair for share in from_all_ranks(self._values) for pair in share), []
        predicted, gold = torch.tensor(pairs).T
        measures = {"spearman": spearman_corrcoef, "pearson": pearson_corrcoef}
        return Scores({name: measure(predicted, gold).nan_to_num() for name, measure in measures.items()})
