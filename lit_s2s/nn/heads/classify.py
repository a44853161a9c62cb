"""Classes or a value, from the first token's hidden state."""

import copy
import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_s2s.nn.backbones.encoder import Activation, initialize
from lit_s2s.nn.divergence import sigmoid_divergence, softmax_divergence
from lit_s2s.nn.network import Backbone, Batch, ExportHead, Head, RowName
from lit_s2s.nn.relabelling import label_rows
from lit_s2s.processing.base import Example
from lit_s2s.processing.findings import classes
from lit_s2s.processing.spec import ModelSpec
from lit_s2s.schema import ClassifySettings

# What each architecture has in transformers, so that a model can be exported. The others have BERT's tanh.
_ACTIVATION_OF = dict.fromkeys(("roformer", "electra", "deberta", "deberta-v2"), "gelu") | {"distilbert": "relu"}


class ClassifyHead(nn.Sequential, Head):
    """Its scores are ``[records, labels]``: logits, or in regression the value. ``layers`` replace its own."""

    class_weights: Tensor | None

    def __init__(self, spec: ModelSpec[ClassifySettings], backbone: Backbone, *layers: nn.Module) -> None:
        super().__init__(*layers)
        self.settings, self.kind, self.labels = (
            spec.settings,
            spec.settings.kind or "single_label",
            spec.settings.labels,
        )
        given: Any = spec.settings.class_weights or {}
        weights = torch.tensor([float(given.get(str(label), 1)) for label in self.labels]) if given else None
        self.register_buffer("class_weights", weights, persistent=False)
        self.mean, self.deviation = spec.settings.scale or [0.0, 1.0]  # the layers predict a standardised value
        self.is_standard = not layers
        if not layers:
            size, activation = backbone.hidden_size, Activation(_ACTIVATION_OF.get(spec.architecture, "tanh"))
            output = nn.Linear(size, len(self.labels))
            initialize(self.extend([nn.Linear(size, size), activation, output]), 0.02)
            if self.kind == "multi_label":  # most labels are absent, so start there
                nn.init.constant_(output.bias, -math.log(len(self.labels)))

    def forward(self, hidden: Tensor, batch: Batch) -> Tensor:  # type: ignore[override]
        scores = super().forward(hidden).to(torch.promote_types(hidden.dtype, torch.float32))
        return scores * self.deviation + self.mean if self.kind == "regression" else scores

    def targets(self, examples: Sequence[Example]) -> Tensor:
        """Values, ``[records]``; or 0 and 1, ``[records, labels + 1]``, with a last column for unknown labels."""
        if self.kind == "regression":
            return torch.tensor([example.target or 0.0 for example in examples])
        targets = torch.zeros(len(examples), len(self.labels) + 1)
        for row, example in zip(targets.numpy(), examples, strict=True):
            row[example.target or []] = 1
        return targets

    def loss(self, scores: Tensor, batch: Batch) -> Tensor:
        if self.kind == "regression":
            return ((scores[:, 0] - batch.targets) / self.deviation).square().sum()
        gold = batch.targets[:, :-1].to(scores)
        # Only training has weights and smoothing, so that validation losses stay comparable.
        weights, smoothing = (self.class_weights, self.settings.label_smoothing) if self.training else (None, 0.0)
        if self.kind == "multi_label":
            gold = gold * (1 - smoothing) + smoothing / 2
            return F.binary_cross_entropy_with_logits(scores, gold, pos_weight=weights, reduction="sum")
        weights = None if weights is None else weights.to(scores)
        return F.cross_entropy(scores, gold, weights, reduction="sum", label_smoothing=smoothing)

    def divergence(self, first: Tensor, second: Tensor, batch: Batch) -> Tensor:
        if self.kind == "regression":  # that of two normal distributions with the data's deviation
            return ((first - second) / self.deviation).square().sum()
        return (sigmoid_divergence if self.kind == "multi_label" else softmax_divergence)(first, second)

    def decode(self, scores: Tensor, batch: Batch) -> list[dict[int, float]]:
        """For each record, the predicted class ids with their probabilities; or 0 with the value."""
        return [classes(self.settings, batch.output, row) for row in scores.numpy(force=True)]

    def logits(self, scores: Tensor, batch: Batch) -> Tensor:
        return scores

    def row_names(self) -> dict[str, list[RowName]]:
        return label_rows(self, list(self)[-1], [("", str(label)) for label in self.labels])

    def for_export(self) -> ExportHead | None:
        if not self.is_standard:
            return None
        *hidden, output = copy.deepcopy(self).requires_grad_(False)
        output.get_parameter("weight").mul_(self.deviation)
        output.get_parameter("bias").mul_(self.deviation).add_(self.mean)
        problem_type = self.kind if self.kind == "regression" else f"{self.kind}_classification"
        labels = [str(label) for label in self.labels]
        return ExportHead("SequenceClassification", nn.Sequential(*hidden, output), labels, problem_type)
