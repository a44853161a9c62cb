"""Classes or a value, from the first token's hidden state."""

import copy
import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_s2s.nn.backbones.encoder import Activation, initialize
from lit_s2s.nn.divergence import sigmoid_divergence, softmax_divergence
from lit_s2s.nn.network import Backbone, Batch, ExportHead, Head
from lit_s2s.processing.base import Example
from lit_s2s.processing.findings import classes
from lit_s2s.processing.spec import ModelSpec
from lit_s2s.schema import ClassifySettings

# What each architecture has in transformers, so that a model can be exported. The others have BERT's tanh.
_ACTIVATION_OF = dict.fromkeys(("roformer", "electra", "deberta", "deberta-v2"), "gelu") | {"distilbert": "relu"}


class ClassifyHead(nn.Sequential, Head):
    """Its scores are ``[records, labels]``: logits, or in regression the value. ``layers`` replace its own."""

    def __init__(self, spec: ModelSpec[ClassifySettings], backbone: Backbone, *layers: nn.Module) -> None:
        super().__init__(*layers)
        self.kind, self.labels = spec.settings.kind or "single_label", spec.settings.labels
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
        measure = F.binary_cross_entropy_with_logits if self.kind == "multi_label" else F.cross_entropy
        return measure(scores, batch.targets[:, :-1].to(scores), reduction="sum")

    def divergence(self, first: Tensor, second: Tensor, batch: Batch) -> Tensor:
        if self.kind == "regression":  # that of two normal distributions with the data's deviation
            return ((first - second) / self.deviation).square().sum()
        return (sigmoid_divergence if self.kind == "multi_label" else softmax_divergence)(first, second)

    def decode(self, scores: Tensor, batch: Batch) -> list[dict[int, float]]:
        """For each record, the predicted class ids with their probabilities; or 0 with the value."""
        return [classes(self.kind, row) for row in scores.numpy(force=True)]

    def logits(self, scores: Tensor, batch: Batch) -> Tensor:
        return scores

    def for_export(self) -> ExportHead | None:
        if not self.is_standard:
            return None
        *hidden, output = copy.deepcopy(self).requires_grad_(False)
        output.get_parameter("weight").mul_(self.deviation)
        output.get_parameter("bias").mul_(self.deviation).add_(self.mean)
        problem_type = self.kind if self.kind == "regression" else f"{self.kind}_classification"
        labels = [str(label) for label in self.labels]
        return ExportHead("SequenceClassification", nn.Sequential(*hidden, output), labels, problem_type)
