"""The precisions that change the dtype of a model's weights: bf16-true, 16-true and 64-true."""

from typing import Any

import torch
from lightning.pytorch.plugins import Precision
from torchmetrics import Metric

from lit_s2s.hardware import weight_dtype


class WeightPrecision(Precision):
    """Casts the weights and nothing else.

    Lightning's own plugins also cast the batch and the metrics, and change torch's default dtype. In half precision
    that rounds gold values, position angles, counts and scores.
    """

    def __init__(self, precision: Any) -> None:
        super().__init__()
        self.precision = precision

    def convert_module(self, module: Any) -> Any:
        module.to(weight_dtype(self.precision))
        for metric in module.modules():
            if isinstance(metric, Metric):
                metric.to(torch.float32)
        return module
