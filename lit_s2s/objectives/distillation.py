"""Knowledge distillation: a student also learns its teacher's predictions and final hidden states."""

from dataclasses import replace

import torch
from torch import Tensor

from lit_s2s.nn.network import Batch, Network
from lit_s2s.objectives.base import Objective, RecordingNetwork, WrappingObjective


class Distillation(WrappingObjective):
    """Adds the mean of the two KL divergences and, for each output, the mean squared error of its hidden state."""

    def __init__(self, inner: Objective, teacher: Network) -> None:
        super().__init__(inner)
        self.teacher, self.teacher_modules = teacher, teacher.parts.requires_grad_(False).eval()

    def forward(self, network: Network, batch: Batch) -> Tensor:
        student, teacher = (RecordingNetwork(x.backbone, x.head) for x in (network, self.teacher))
        loss = self.inner(student, batch)
        with torch.no_grad():
            teacher(replace(batch, inputs=[replace(packed, embedding_perturbation=None) for packed in batch.inputs]))
        divergence = network.head.divergence_from(teacher.head, student.scores[0], teacher.scores[0], batch)
        return loss + divergence / 2 + (student.hidden[0] - teacher.hidden[0]).square().mean(1).sum()
