"""An exponential moving average of the weights, on Lightning's callback."""

import warnings
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import WeightAveraging

from lit_s2s import compat
from lit_s2s.errors import InputError


class MovingAverage(WeightAveraging):
    """The average is what is validated, saved as the best model, and left in the module after training."""

    def __init__(self, decay: float) -> None:
        super().__init__(use_buffers=False)
        self.decay = decay

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        compat.set_averaging_device(self, trainer.strategy.root_device)  # the module is still on the CPU here
        if trainer.precision in ("16-true", "bf16-true"):
            raise InputError(
                "Half-precision weights are too coarse for `optim.ema`. Set `trainer.precision=bf16-mixed`."
            )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*overrides the configure_model")  # about sharding, which we do not do
            super().setup(trainer, pl_module, stage)
        if stage == "fit":
            trainer.precision_plugin.convert_module(compat.averaged_model(self).module)

    @torch.no_grad()
    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        """torch's own update reads its count from the device, which makes the host wait twice in each step."""
        state, average = self.state_dict(), compat.averaged_model(self)
        if trainer.global_step > (step := state["latest_update_step"]):
            decay = min(self.decay, (1 + step) / (10 + step)) if step else 0.0  # warms up, for the sake of short runs
            compat.lerp_all(list(average.parameters()), list(pl_module.parameters()), 1 - decay)
            average.n_averaged += 1
            self.load_state_dict(state | {"latest_update_step": trainer.global_step})

    # Lightning swaps the training weights back before the scores are known. We wait until the best model is saved.

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        pass

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_validation_epoch_end(trainer, pl_module)
