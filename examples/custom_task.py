"""A classifier with its own head and its own loss, from outside the package.

    lit-s2s train task._target_=examples.custom_task.FocalClassifier task.gamma=1.5 trainer.devices=2 output_dir=focal
    lit-s2s predict focal/model --module examples.custom_task.FocalClassifier --text 味道很好

In Python: ``lit_s2s.load("focal/model", module=FocalClassifier)``.
"""

from typing import Any

from torch import Tensor, nn

import lit_s2s


class FocalLoss(lit_s2s.Objective):
    """Cross-entropy that gives less weight to the records that are already easy (Lin et al., 2017)."""

    def __init__(self, gamma: float) -> None:
        super().__init__()
        self.gamma = gamma

    def forward(self, network: Any, batch: Any) -> Tensor:
        logits = network(batch)  # [records, classes]
        gold = batch.targets[:, :-1]  # one-hot; the last column is for labels that the model does not have
        log_p = (logits.log_softmax(1) * gold).sum(1)
        weights = (1 - log_p.exp()).clamp(min=1e-6) ** self.gamma
        return -(weights * log_p).sum()  # a sum: the task divides it by the count of the whole step


class FocalClassifier(lit_s2s.ClassifyModule):
    def __init__(self, pretrained: str | None = "", *, gamma: float = 2.0, width: int = 64, **kwargs: Any) -> None:
        super().__init__(pretrained, **kwargs)
        self.gamma, self.width = gamma, width

    def build_head(self, spec: Any, backbone: Any) -> lit_s2s.Head:
        return lit_s2s.ClassifyHead(
            spec,
            backbone,
            nn.Linear(backbone.hidden_size, self.width),
            nn.GELU(),
            nn.LayerNorm(self.width),
            nn.Linear(self.width, len(spec.settings.labels)),
        )

    def build_objective(self) -> lit_s2s.Objective:
        return FocalLoss(self.gamma)
