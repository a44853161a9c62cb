"""The ``optim`` group."""

from dataclasses import dataclass
from typing import Literal

from lit_s2s.settings import check_range


@dataclass(frozen=True, kw_only=True)
class OptimSettings:
    lr: float = 5e-5
    weight_decay: float = 0.01
    warmup: float = 0.1  # a share of all steps if below 1, or else a number of steps
    schedule: Literal["linear", "cosine", "constant"] = "linear"
    head_lr: float | None = None  # for the layers on top of the encoder; by default the task chooses
    layer_decay: float = 1.0  # each layer learns at this share of the rate of the layer above
    freeze_layers: int | None = None  # 0 freezes the embeddings; n, the lowest n layers too
    fgm: float = 0.0  # the length of each sequence's adversarial step
    ema: float = 0.0  # the decay of a moving average of the weights

    def __post_init__(self) -> None:
        for name in ("lr", "weight_decay", "warmup", "head_lr", "freeze_layers", "fgm"):
            check_range(f"optim.{name}", getattr(self, name), 0)
        check_range("optim.layer_decay", self.layer_decay, 0, 1)
        check_range("optim.ema", self.ema, 0, 1)
