"""FSDP2: weights, gradients and optimizer state are spread over the devices, and the files are the usual ones."""

from collections.abc import Iterator, Mapping
from typing import Any, cast

from lightning import Trainer
from lightning.pytorch.strategies import ModelParallelStrategy, ParallelStrategy
from torch.optim import Optimizer

from lit_s2s import compat
from lit_s2s.distributed import gathered
from lit_s2s.errors import InputError
from lit_s2s.tasks.base import TaskModule


class ShardedStrategy(ModelParallelStrategy):
    """Each layer is gathered while it computes. Checkpoints are whole, so a run can resume under any other strategy."""

    def __init__(self) -> None:
        super().__init__(tensor_parallel_size=1, save_distributed_checkpoint=False)

    def setup_environment(self) -> None:
        compat.shard_over_all_ranks(self)
        super().setup_environment()

    def setup(self, trainer: Trainer) -> None:
        if trainer.state.fn == "fit" and not any(self._units()):  # only training shards the weights
            self._shard(cast(TaskModule, self.lightning_module))
        super().setup(trainer)

    def _shard(self, task: TaskModule) -> None:
        from torch.distributed.fsdp import fully_shard, register_fsdp_forward_method

        check_shardable(task)
        for module in (*task.backbone.layers, task):
            fully_shard(module, mesh=self.device_mesh["data_parallel"])
        for name in ("training_step", "validation_step", "predict_step"):
            register_fsdp_forward_method(task, name)

    def _units(self) -> Iterator[Any]:
        assert self.model is not None
        return (module for module in self.model.modules() if hasattr(module, "unshard"))

    # Ranks generate for different numbers of steps, so outside training the weights stay gathered.

    def on_validation_start(self) -> None:
        for unit in self._units():
            unit.set_reshard_after_forward(False, recurse=False)
            unit.unshard()

    def on_validation_end(self) -> None:
        for unit in self._units():
            unit.reshard()
            unit.set_reshard_after_forward(unit is not self.model, recurse=False)

    on_test_start = on_predict_start = on_validation_start
    on_test_end = on_predict_end = on_validation_end

    # Weights are loaded before they are sharded, and everything is saved in the form that DDP would give it.

    @property
    def restore_checkpoint_after_setup(self) -> bool:
        return False

    @property
    def lightning_restore_optimizer(self) -> bool:
        return True

    save_checkpoint = ParallelStrategy.save_checkpoint
    load_checkpoint = ParallelStrategy.load_checkpoint
    load_model_state_dict = ParallelStrategy.load_model_state_dict

    def lightning_module_state_dict(self) -> dict[str, Any]:
        return gathered(ParallelStrategy.lightning_module_state_dict(self), keep=self.is_global_zero)

    def optimizer_state(self, optimizer: Optimizer) -> dict[str, Any]:
        state: dict[str, Any] = ParallelStrategy.optimizer_state(self, optimizer)
        whole = {index: gathered(own, keep=self.is_global_zero) for index, own in state["state"].items()}
        return state | {"state": whole}

    def load_optimizer_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        from torch.distributed.tensor import distribute_tensor

        (optimizer,), (saved,) = self.optimizers, checkpoint["optimizer_states"]
        parameters: list[Any] = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        for index, own in saved["state"].items():
            mesh, placements = parameters[index].device_mesh, parameters[index].placements
            own |= {name: distribute_tensor(x, mesh, placements) for name, x in own.items() if x.dim()}
        optimizer.load_state_dict(saved)


def check_shardable(task: TaskModule) -> None:
    if name := next((name for name in ("ema", "fgm", "rdrop") if getattr(task.optim, name)), None):
        raise InputError(f"`optim.{name}` does not work with FSDP. Set it to 0, or leave out trainer=fsdp.")
