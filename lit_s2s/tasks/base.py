"""The Lightning steps that all tasks share: a loss and scores that do not depend on the device count."""

import os
import warnings
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from lightning import Callback
from lightning.pytorch.plugins import DoublePrecision, HalfPrecision
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor
from torch.optim import Optimizer
from torchmetrics import SumMetric

from lit_s2s import hardware
from lit_s2s.errors import InputError, log
from lit_s2s.metrics.loss import MeanLoss
from lit_s2s.nn.families import T5_TYPES
from lit_s2s.nn.foreign import TransformersModel
from lit_s2s.optim.adamw import Rated, build_optimizer, build_schedule
from lit_s2s.optim.averaging import MovingAverage
from lit_s2s.tasks.adversarial import with_adversary
from lit_s2s.tasks.batch import Batch, E
from lit_s2s.tasks.evaluation import Case, Evaluation, Scores, worst
from lit_s2s.tasks.model import B, R
from lit_s2s.tasks.precision import WeightPrecision
from lit_s2s.tasks.ranks import Handback, from_all_ranks
from lit_s2s.tasks.saving import SavedModel

_HANDED_BACK = "lit_s2s"


class TaskModule(SavedModel[R, E, B]):
    """The base of every task. ``TextModel`` has the arguments."""

    metric_names: tuple[str, ...]  # the first defines "best"

    def __init__(self, pretrained: str | os.PathLike[str] | None = "", **shared: Any) -> None:
        super().__init__(pretrained, **shared)
        self.train_loss, self.eval_loss, self.eval_count = MeanLoss(), MeanLoss(), SumMetric()
        self.evaluation = Evaluation()  # the latest
        self._worst: list[Case] = []
        self._hands_back, self._child_scores = False, Handback()

    @abstractmethod
    def head_rates(self) -> list[Rated]:
        """The parameters of those layers, with their learning rates."""

    @abstractmethod
    def assess(self, hidden: Tensor, batch: B) -> tuple[Tensor, Iterable[Case]]:
        """Update the metrics. Gives the batch's loss sum, and a case for each record that the report may show."""

    @abstractmethod
    def finish_scores(self) -> Scores:
        """The scores over all ranks. It resets the metrics."""

    @property
    def scores(self) -> dict[str, float]:
        """Those of the latest evaluation."""
        if (scores := self._child_scores.receive()) is not None:
            self.evaluation = Evaluation(scores)
        return self.evaluation.scores

    def score_like(self, convention: str) -> None:
        raise InputError(f"--scores {convention} is for seq2seq models. Leave it out.")

    def setup(self, stage: str) -> None:
        trainer, training = self.trainer, stage == "fit"
        device_type = trainer.strategy.root_device.type
        hardware.check_precision(trainer.precision, device_type, takes_fp16=self.takes_fp16, training=training)
        if isinstance(trainer.precision_plugin, HalfPrecision | DoublePrecision):
            trainer.strategy.precision_plugin = WeightPrecision(trainer.precision)
        if trainer.precision == "bf16-true" and training and trainer.is_global_zero:
            log.warning("In bf16-true, small updates are lost to rounding and the model learns less. Use bf16-mixed.")

    @property
    def takes_fp16(self) -> bool:
        return self.actual_architecture not in T5_TYPES

    def configure_callbacks(self) -> list[Callback]:
        return [MovingAverage(self.optim.ema)] if self.optim.ema else []

    def configure_optimizers(self) -> OptimizerLRScheduler:
        fused = hardware.has_fused_optimizer(self.device.type, self.trainer.precision)
        optimizer = build_optimizer(self.backbone.stages(), self.head_rates(), self.optim, fused=fused)
        schedule = build_schedule(optimizer, self.optim, self.trainer.estimated_stepping_batches)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def optimizer_step(self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Any = None) -> None:
        """In fp16, unscale the gradients before they are clipped. Lightning leaves a fused optimizer's scaled."""
        scaler = getattr(self.trainer.precision_plugin, "scaler", None)

        def closure() -> Any:
            loss = optimizer_closure()
            if scaler is not None and loss is not None and optimizer.defaults.get("fused"):
                scaler.unscale_(optimizer.optimizer)
            return loss

        optimizer.step(closure=closure)

    def configure_gradient_clipping(
        self, optimizer: Optimizer, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        """Lightning refuses to clip for a fused optimizer under any mixed precision."""
        if gradient_clip_val:
            plugin = self.trainer.precision_plugin
            clip = plugin.clip_grad_by_value if gradient_clip_algorithm == "value" else plugin.clip_grad_by_norm
            clip(optimizer, gradient_clip_val)

    def on_train_start(self) -> None:
        self.train()  # Lightning leaves a module in the mode that it came in, and load() gives eval mode
        if self.device.type == "mps" and isinstance(self.backbone, TransformersModel):
            self.backbone.model.set_attn_implementation("eager")  # in frozen layers the fused kernel refuses dropout

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        """Lightning copies only bare tensors without blocking."""
        if isinstance(batch, Batch):
            return batch.to(device, non_blocking=device.type == "cuda")
        return super().transfer_batch_to_device(batch, device, dataloader_idx)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        if batch.seed is not None:  # so a resumed run draws what an unbroken one would
            torch.manual_seed(batch.seed)

    def training_step(self, batch: B, batch_idx: int) -> Tensor:
        def loss_of(batch: B) -> Tensor:
            return self.loss_sum(self.encode(batch), batch)

        if self.optim.fgm:
            clean, attacked = with_adversary(loss_of, batch, self.backbone.word_vectors, self.optim.fgm)
            total = (clean + attacked) / 2
        else:
            clean = total = loss_of(batch)
        self.train_loss.update(*((0.0, 0) if batch.filler else (clean.detach(), batch.count)))
        return total * (1 / max(batch.count, 1) if batch.scale is None else batch.scale)

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        trainer = self.trainer
        stepped = (batch_idx + 1) % trainer.accumulate_grad_batches == 0
        if stepped and trainer.global_step % max(trainer.log_every_n_steps, 1) == 0:  # type: ignore[attr-defined]
            self._log_agreed({"train/loss": (loss := self.train_loss.compute())})
            trainer.progress_bar_metrics["train/loss"] = loss.item()  # prog_bar=True would read it again in every step
            self.log("train/lr", trainer.optimizers[0].param_groups[0]["lr"])
            self.train_loss.reset()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        # The steps since the last line of the log. As numbers, because after fit they are on the CPU, and NCCL
        # takes no such tensors.
        totals, counts = zip(
            *from_all_ranks((self.train_loss.total.item(), self.train_loss.tokens.item())), strict=True
        )
        checkpoint["lit_s2s"]["unlogged_loss"] = (sum(totals), sum(counts))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self.train_loss.reset()
        if self._trainer and self.trainer.state.fn == "fit" and self.global_rank == 0:
            self.train_loss.update(*checkpoint["lit_s2s"].get("unlogged_loss", (0.0, 0)))

    def validation_step(self, batch: B, batch_idx: int) -> None:
        if not batch.filler:
            loss, cases = self.assess(self.encode(batch), batch)
            self.eval_loss.update(loss, batch.count)
            self.eval_count.update(len(batch.examples))
            self._worst = worst([*self._worst, *cases])

    def test_step(self, batch: B, batch_idx: int) -> None:
        self.validation_step(batch, batch_idx)

    def on_validation_epoch_end(self) -> None:
        self._finish_evaluation("val")

    def on_test_epoch_end(self) -> None:
        self._finish_evaluation("test")

    def _finish_evaluation(self, split: str) -> None:
        # States made in inference mode could not be updated by a later fit.
        with warnings.catch_warnings(), torch.inference_mode(False):
            warnings.filterwarnings("ignore", "The ``compute`` method")  # a rank that had no records still joins in
            scores, notes, tables = self.finish_scores()
            scores = {"count": self.eval_count.compute().long(), "loss": self.eval_loss.compute(), **scores}
            self.eval_loss.reset()
            self.eval_count.reset()
        self._child_scores.receive()  # any that are still unread are older than these
        cases, self._worst = worst(case for cases in from_all_ranks(self._worst) for case in cases), []
        self.evaluation = Evaluation({name: value.item() for name, value in scores.items()}, notes, tables, cases)
        self._log_agreed({f"{split}/{name}": value.to(self.device, torch.float32) for name, value in scores.items()})

    def _log_agreed(self, values: dict[str, Tensor]) -> None:
        """Log values that every rank already has. Their maximum is exact, where a mean would round."""
        self.log_dict(values, sync_dist=True, reduce_fx="max")

    # Under ddp_notebook and ddp_spawn the network is built in child processes, and only a state dict returns to the
    # user's own. It therefore carries what that process needs to build the same network.

    def teardown(self, stage: str) -> None:
        self._hands_back = hasattr(self.trainer.strategy.launcher, "_start_method")
        if self._hands_back and self.trainer.is_global_zero:  # after validate and test, not even a state dict returns
            self._child_scores.send(self.evaluation.scores)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        state = super().state_dict(*args, **kwargs)
        return state | {_HANDED_BACK: self.arguments()} if self._hands_back else state

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        state = dict(state_dict)
        if _HANDED_BACK in state:
            arguments = state.pop(_HANDED_BACK)
            arguments["tokenizer"]["pre_tokenize"] = self.tokenizer_settings.pre_tokenize
            built = type(self)(**arguments)
            built.configure_model()
            vars(self).update(vars(built), _trainer=self._trainer, _child_scores=self._child_scores)
        return super().load_state_dict(state, *args, **kwargs)
