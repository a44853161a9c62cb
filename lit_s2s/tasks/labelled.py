"""Tasks that put a new head on an encoder, for labels that come from the data."""

import os
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal, NamedTuple

from torch import Tensor, nn

from lit_s2s.errors import InputError, Place, log
from lit_s2s.nn.crf import CRF
from lit_s2s.nn.kernels import dropout
from lit_s2s.optim.adamw import Rated
from lit_s2s.storage.finetuned import classifier_of
from lit_s2s.storage.pretrained import Pretrained
from lit_s2s.tasks.base import TaskModule
from lit_s2s.tasks.batch import E
from lit_s2s.tasks.model import B, R


class PortableHead(NamedTuple):
    """A head in terms that other tools have. It reads every token's vector, or the first one's."""

    kind: Literal["TokenClassification", "SequenceClassification"]
    layers: nn.Sequential
    labels: list[str]
    problem_type: str | None = None
    crf: CRF | None = None
    tags_frame: bool = False  # the CRF also reads [CLS] and [SEP]


class LabelledModule(TaskModule[R, E, B]):
    """``labels`` are those in the training data, unless they are given."""

    families = ("bert", "encoder")
    head_settings: ClassVar[tuple[str, ...]] = ()  # attributes that are saved; one left at None is taken over

    def __init__(
        self, pretrained: str | os.PathLike[str] | None = "", *, labels: list[str | int] | None = None, **shared: Any
    ) -> None:
        super().__init__(pretrained, **shared)
        self.labels: list[Any] = list(labels or ())
        self._has_published_head = False  # one that transformers trained

    @abstractmethod
    def new_head(self) -> nn.Module:
        """The head for ``self.labels``. It also makes the metrics."""

    def can_take_over(self, saved: Mapping[str, Any]) -> bool:
        """Whether the head of a pretrained model of this task, with these settings, serves for this one."""
        return set(map(str, self.labels)) <= set(map(str, saved["labels"]))

    def portable_head(self) -> PortableHead | None:
        return None

    def settle_labels(self, found: Iterable[tuple[Any, Place]]) -> None:
        first: dict[str, tuple[Any, Place]] = {}
        for label, place in found:
            first.setdefault(str(label), (label, place))
        in_order = sorted(first, key=lambda name: (int(name) if name.isdecimal() else -1, name))
        self.labels = self.labels or [first[name][0] for name in in_order]
        for name in sorted(first.keys() - set(map(str, self.labels))):
            raise InputError(
                f"{name} is not among this model's labels. "
                "Start a new task with it as the pretrained model, and leave task.labels out.",
                first[name][1],
            )

    def build_head(self, source: Pretrained | None) -> None:
        saved = source.head if source and source.head.get("task") == self.record_type.task else {}
        keeps_head = bool(saved) and self.can_take_over(saved)
        if keeps_head:
            self.labels = saved["labels"]
            vars(self).update({name: saved.get(name) for name in self.head_settings if getattr(self, name) is None})
        elif saved or (source and classifier_of(source.stored)):
            log.warning("The pretrained model has another head or other labels, so a new head starts from scratch.")
        if not self.labels:
            raise InputError("The labels come from the training data. Fit with a TextDataModule, or give labels=[...].")
        self.head: Any = self.new_head()
        self._has_published_head = keeps_head and source is not None and not source.is_ours
        if source and keeps_head:
            source.weights.fill(self.head, "head")
        self._dropout: float = self.backbone.settings().get("hidden_dropout_prob", 0.0)

    def adopt_saved_choices(self, saved: Mapping[str, Any]) -> None:
        super().adopt_saved_choices(saved)
        theirs = {name: saved.get(name) for name in ("labels", *self.head_settings)}
        differs = any(getattr(self, name) != value for name, value in theirs.items())
        if (
            self._has_published_head
            and differs
            and set(map(str, saved.get("labels", ()))) <= set(map(str, self.labels))
        ):
            vars(self).update(theirs)
            self.head = self.new_head()
            self.examples_version += 1

    def dropped(self, hidden: Tensor) -> Tensor:
        return dropout(hidden, self._dropout * self.training)

    @property
    def head_lr(self) -> float:
        return max(1e-3, self.optim.lr) if self.optim.head_lr is None else self.optim.head_lr

    def head_rates(self) -> list[Rated]:
        return [(self.head.parameters(), self.head_lr)]

    def blueprint(self) -> dict[str, Any]:
        return super().blueprint() | {name: getattr(self, name) for name in ("labels", *self.head_settings)}
