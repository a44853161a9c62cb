"""The one LightningModule. A task is this class with a processor, a network, an objective and an evaluator."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Self, cast

import torch
from lightning import Callback, LightningModule
from lightning.pytorch.plugins import DoublePrecision, HalfPrecision
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from lit_s2s import compat, hardware
from lit_s2s.data.corpus import Corpus
from lit_s2s.data.reading import Reader
from lit_s2s.decoding.predict import predict_batch
from lit_s2s.distributed import ChildResult, all_gather_objects, first_rank_writes, gathered, is_writer
from lit_s2s.errors import InputError, log
from lit_s2s.evaluation.base import Evaluator
from lit_s2s.evaluation.results import Evaluation
from lit_s2s.inference.predictor import BATCH_SIZE, Pooling, Predictor
from lit_s2s.inference.torch_engine import TorchEngine
from lit_s2s.metrics.loss import MeanLoss
from lit_s2s.metrics.names import for_logging
from lit_s2s.nn.heads import HEADS
from lit_s2s.nn.network import Backbone, Batch, Head, Network
from lit_s2s.nn.outputs import Outputs, compute_outputs
from lit_s2s.nn.weights import unique_state
from lit_s2s.objectives.base import Objective
from lit_s2s.objectives.distillation import Distillation
from lit_s2s.objectives.fgm import Fgm
from lit_s2s.objectives.rdrop import RDrop
from lit_s2s.optim.averaging import MovingAverage
from lit_s2s.optim.optimizer import build_optimizer, build_scheduler, freeze
from lit_s2s.processing.base import Example, Inputs, Prediction, Processor
from lit_s2s.processing.constraints import with_choices_read
from lit_s2s.processing.spec import ModelSpec
from lit_s2s.schema import LoraSettings, OptimSettings
from lit_s2s.storage.builder import ModelBuilder
from lit_s2s.storage.model_folder import FORMAT_VERSION, check_version, write_model
from lit_s2s.storage.pretrained import check_checkpoint_file
from lit_s2s.storage.saved import SavedModel
from lit_s2s.tasks import saving
from lit_s2s.tasks.lora import Lora
from lit_s2s.tasks.precision import WeightPrecision
from lit_s2s.tasks.teacher import load_teacher
from lit_s2s.tokenization.tokenizer import Tokenizer
from lit_s2s.validation import build, with_groups_as_dicts


class TaskModule(LightningModule):
    """The base of every task. Each task's constructor takes these arguments, and its own.

    Args:
        pretrained: A hub id, a folder, or None to start from scratch.
        architecture: What to build from scratch. A checkpoint names its own.
        config: Architecture settings that replace the checkpoint's.
        tokenizer: The keys of the ``tokenizer`` config group.
        optim: The keys of the ``optim`` config group.
        max_length: The most tokens of input in one sequence, special tokens included.
        activation_checkpointing: Recompute each layer in the backward pass, which saves memory and costs time.
        compile_layers: Train the backbone's layers through ``torch.compile``.
        lora: The keys of ``model.lora``, to train adapters in place of the backbone's weights.
        distill_from: In NER, classification and seq2seq, a trained model to learn from. Give it as ``pretrained`` too.
        layout: How the training files were read. Training sets it, and other files are then read in the same way.
    """

    processor_type: ClassVar[type[Processor[Any]]]
    evaluator_type: ClassVar[type[Evaluator]]
    processor: Processor[Any]

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        """``arguments`` are all those of a task's constructor, as its ``locals()``."""
        super().__init__()
        model = {name: value for name, value in arguments.items() if name != "self" and not name.startswith("_")}
        model = with_groups_as_dicts(**model)
        self.lora = Lora(lora) if (lora := model.pop("lora")) else None
        default_lr = {"lr": LoraSettings.default_lr} if self.lora else {}
        self.optim = build(OptimSettings, default_lr | dict(model.pop("optim") or {}), "optim")
        self.activation_checkpointing = model.pop("activation_checkpointing")
        self.compile_layers, self.distill_from = model.pop("compile_layers"), model.pop("distill_from", None)
        if model.get("decode"):
            model["decode"] = with_choices_read(model["decode"])
        saved_builder = vars(self).pop("builder", None)  # ``from_saved`` sets it before this constructor runs
        self.builder: ModelBuilder = saved_builder or ModelBuilder.from_arguments(self.processor_type, **model)
        self.task_class, self.subclass_arguments = type(self), dict[str, Any]()  # FSDP changes ``type(self)``
        self.train_loss, self.evaluation = MeanLoss(), Evaluation()
        self.is_built, self._precision = False, "32-true"  # the precision of calls outside a Trainer
        self._loadable_shapes: dict[str, Any] = {}
        self._child_result = ChildResult()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if saving.subclass_name(cls) and "__init__" in vars(cls):
            cls.__init__ = saving.recording_arguments(cls.__init__)  # type: ignore[method-assign]

    # The parts. A subclass overrides these two methods, or sets ``processor_type`` or ``evaluator_type``.

    def build_head(self, spec: ModelSpec[Any], backbone: Backbone) -> Head:
        return HEADS[spec.task](spec, backbone)

    def build_objective(self) -> Objective:
        return Objective()

    def objective(self) -> Objective:
        """It is not registered as a submodule, so what it holds is neither trained nor saved."""
        if "_objective" not in vars(self):
            inner = self.build_objective()
            if self.distill_from:
                teacher = load_teacher(self.distill_from, self.processor.spec, self.backbone.hidden_size)
                inner = Distillation(inner, teacher)
            inner = RDrop(inner, self.optim.rdrop) if self.optim.rdrop else inner
            vars(self)["_objective"] = Fgm(inner, self.optim.fgm) if self.optim.fgm else inner
        return self._objective

    @property
    def network(self) -> Network:
        return Network(self.backbone, getattr(self, self._head_name))

    @property
    def settings(self) -> Any:
        return self.processor.settings if self.is_built else self.builder.settings

    @property
    def tokenizer(self) -> Tokenizer:
        return self.processor.tokenizer if self.is_built else self.builder.load_tokenizer()

    def __getattr__(self, name: str) -> Any:
        """The settings read as attributes, such as ``labels`` and ``decode``."""
        return getattr(self.settings, name) if self._is_setting(name) else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if not self._is_setting(name):
            super().__setattr__(name, value)
        elif self.is_built:  # new parts, over the same tensors
            spec = replace(self.processor.spec, settings=replace(self.settings, **{name: value}))
            head: Any = self.build_head(spec, self.backbone)
            head.load_state_dict(self.get_submodule(self._head_name).state_dict(keep_vars=True), assign=True)
            self._attach(spec, Network(self.backbone, head))
        else:
            self.builder = replace(self.builder, settings=replace(self.settings, **{name: value}))

    def _is_setting(self, name: str) -> bool:
        return name != "head" and "builder" in vars(self) and name in vars(self.builder.settings)

    def fit_to_data(self, train: Sequence[Any] | Corpus | None = None, **data_settings: Any) -> None:
        """Build the model, with its vocabulary and labels from ``train``. A model that is built only checks them."""
        settings = replace(self.settings, **{k: x for k, x in data_settings.items() if hasattr(self.settings, k)})
        if not self.is_built:
            builder = replace(self.builder, settings=settings)
            self._attach(*builder.build(self.build_head, train, saving.subclass_name(self.task_class)))
            return
        if isinstance(train, Sequence):
            self.processor_type.fit_to_data(settings, self.tokenizer, train)
        if settings != self.settings:
            self.processor = self.processor_type(replace(self.processor.spec, settings=settings))

    def configure_model(self) -> None:
        if not self.is_built:
            self.fit_to_data()

    def _attach(self, spec: ModelSpec[Any], network: Network) -> None:
        if self.lora:
            self.lora.adapt(network.backbone)
        freeze(network.backbone.parameters_by_depth(), self.optim.freeze_layers)
        if self.activation_checkpointing:
            network.backbone.checkpoint_activations()
        if self.compile_layers:
            network.backbone.compile_layers()
        self.backbone, self._head_name = network.backbone, network.head.prefix
        setattr(self, self._head_name, network.head)
        self.processor, self.evaluator, self.is_built = self.processor_type(spec), self.evaluator_type(spec), True
        self._loadable_shapes = {} if saving.subclass_name(self.task_class) else saving.shapes(self.state_dict())
        self.train(self.training)

    # Direct calls.

    def collate(self, records: Sequence[str | dict[str, Any]]) -> Batch:
        """A batch from dicts or texts, for calling the module directly or as a DataLoader's ``collate_fn``."""
        self.configure_model()
        reader = Reader(self.processor.record_type).for_model(self.settings)
        items = [records] if isinstance(records, str | dict) else records
        if not len(items):
            raise InputError("There are no records. Give at least one text or dict.")
        parsed = reader.parse(items, labelled=reader.has_labels(items[0]))
        examples = self.processor.direct_examples(parsed, reader.notices, lambda: int(torch.randint(2**62, ())))
        reader.notices.report()
        return self.collate_examples(examples)

    def collate_examples(self, examples: Sequence[Example]) -> Batch:
        return self.network.collate(examples, single_forward=self.is_sharded)

    def forward(self, batch: Batch | Sequence[str | dict[str, Any]], outputs: Sequence[str] = ("loss",)) -> Outputs:
        """Compute the named outputs and no others. Hidden states are ``[sequences, length, hidden]``, zero-padded."""
        batch = (batch if isinstance(batch, Batch) else self.collate(batch)).to(self.device)
        with hardware.autocast(self.device, self._precision):
            return compute_outputs(self.network, batch, [outputs] if isinstance(outputs, str) else outputs)

    def predict(self, inputs: Inputs, *, batch_size: int = BATCH_SIZE, **options: Any) -> list[Prediction]:
        """As ``Predictor.predict``. It has the same options."""
        return self.predictor().predict(inputs, batch_size=batch_size, **options)

    def embed(self, texts: str | Sequence[str], *, pooling: Pooling = "mean", batch_size: int = BATCH_SIZE) -> Any:
        """As ``Predictor.embed``."""
        return self.predictor().embed(texts, pooling=pooling, batch_size=batch_size)

    def use_precision(self, precision: str) -> Self:
        """For direct calls. A Trainer has its own."""
        self._precision = precision
        return WeightPrecision(precision).convert_module(self)

    @property
    def is_sharded(self) -> bool:
        return hasattr(self, "unshard")  # FSDP adds that method

    def predictor(self) -> Predictor:
        if self.is_sharded:
            raise InputError(
                "FSDP has spread this model's weights over the ranks. Call save(FOLDER) on every rank and use "
                "lit_s2s.load(FOLDER), or use trainer.predict."
            )
        self.configure_model()
        return Predictor.of(TorchEngine(self.processor, self.network, self._precision, self.predict_step))

    # Training.

    def setup(self, stage: str) -> None:
        trainer, training = self.trainer, stage == "fit"
        device_type = trainer.strategy.root_device.type
        hardware.check_precision(trainer.precision, device_type, self.builder.takes_fp16, training=training)
        if isinstance(trainer.precision_plugin, HalfPrecision | DoublePrecision):
            trainer.strategy.precision_plugin = WeightPrecision(trainer.precision)
        if trainer.precision == "bf16-true" and training and trainer.is_global_zero:
            log.warning("In bf16-true, small updates are lost to rounding and the model learns less. Use bf16-mixed.")

    def configure_callbacks(self) -> list[Callback]:
        return [MovingAverage(self.optim.ema)] if self.optim.ema else []

    def configure_optimizers(self) -> Any:
        fused = hardware.has_fused_optimizer(self.device.type, self.trainer.precision)
        optimizer = build_optimizer(self, self.network, self.optim, fused=fused)
        scheduler = build_scheduler(optimizer, self.optim, self.trainer.estimated_stepping_batches)
        config = {"scheduler": scheduler, "interval": "step"}
        if isinstance(scheduler, ReduceLROnPlateau):  # ``_finish_evaluation`` steps it, so Lightning never must
            config |= {"frequency": 2**62, "monitor": "val/loss", "strict": False}
        return {"optimizer": optimizer, "lr_scheduler": config}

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

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        """Lightning copies only bare tensors without blocking."""
        if isinstance(batch, Batch):
            return batch.to(device, non_blocking=device.type == "cuda")
        return super().transfer_batch_to_device(batch, device, dataloader_idx)

    def on_train_start(self) -> None:
        self.train()  # Lightning leaves a module in the mode that it came in, and load() gives eval mode
        self.objective().to(self.device, self.backbone.word_embeddings.dtype if self.distill_from else None)
        if self.device.type == "mps":  # in frozen layers its fused attention refuses dropout
            self.backbone.use_eager_attention()

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        if batch.seed is not None:  # so that a resumed run has the dropout of an unbroken one
            torch.manual_seed(batch.seed)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        if batch.micro_batches or batch.loss_weight is None:  # each batch of another loader counts as a step
            self.objective().begin_step(self.network, batch.micro_batches or [batch])
        loss = self.objective()(self.network, batch)
        self.train_loss.update(*((0.0, 0) if batch.filler else (loss.detach(), batch.count)))
        return loss * (1 / max(batch.count, 1) if batch.loss_weight is None else batch.loss_weight)

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        trainer = self.trainer
        stepped = (batch_idx + 1) % trainer.accumulate_grad_batches == 0
        if stepped and trainer.global_step % max(trainer.log_every_n_steps, 1) == 0:  # type: ignore[attr-defined]
            self._log_synced({"train/loss": (loss := self.train_loss.compute())})
            trainer.progress_bar_metrics["train/loss"] = loss.item()  # prog_bar=True would read it again in every step
            self.log("train/lr", trainer.optimizers[0].param_groups[0]["lr"])
            self.train_loss.reset()

    # Evaluation and prediction.

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        if not batch.filler:
            self.evaluator.update(self.network, self.processor, batch)

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self.validation_step(batch, batch_idx)

    def predict_step(self, batch: Batch) -> list[Prediction]:
        return [] if batch.filler else predict_batch(self.network.for_inference(), self.processor, batch)

    def on_validation_epoch_end(self) -> None:
        self._finish_evaluation("val")

    def on_test_epoch_end(self) -> None:
        self._finish_evaluation("test")

    @property
    def scores(self) -> dict[str, float]:
        """Those of the latest evaluation."""
        if result := self._child_result.receive():
            self.evaluation = Evaluation(result["scores"])
        return self.evaluation.scores

    def _finish_evaluation(self, split: str) -> None:
        self._child_result.receive()  # discards any stale result of a child process
        self.evaluation = self.evaluator.finish()
        scores = for_logging(self.evaluation.scores)
        self._log_synced({f"{split}/{name}": torch.tensor(float(x), device=self.device) for name, x in scores.items()})
        is_fitting = self.trainer.state.fn == "fit" and not self.trainer.sanity_checking
        if is_fitting and self.optim.scheduler and isinstance(scheduler := self.lr_schedulers(), ReduceLROnPlateau):
            scheduler.step(scores["loss" if scheduler.mode == "min" else self.evaluator.metric_names[0]])

    def _log_synced(self, values: dict[str, Tensor]) -> None:
        """Log values that are already equal on all ranks. Their maximum is exact, where a mean would round."""
        self.log_dict(values, sync_dist=True, reduce_fx="max")

    # Saving and loading.

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write a model folder that needs nothing else. Of several ranks the first writes, and the others wait."""
        self.write(Path(folder).expanduser())

    def write(self, folder: Path, metadata: Any = None) -> None:
        self.check_loadable()
        tensors = gathered(unique_state(self), keep=is_writer())
        tensors = self.lora.merged(self, tensors) if self.lora else tensors
        with first_rank_writes(f"{folder}/{self.global_step}") as writes:
            if writes:
                write_model(folder, saving.saved_config(self), tensors, self.tokenizer, metadata)

    def check_loadable(self) -> None:
        """It costs nothing for a built-in task that is unchanged, and one more build for any other."""
        self.configure_model()
        if (shapes := saving.shapes(self.state_dict())) != self._loadable_shapes:
            saving.check_rebuilds(self)
            self._loadable_shapes = shapes

    @classmethod
    def from_saved(cls, saved: SavedModel) -> Self:
        """The task of a saved model, not yet built."""
        if saved.builder.task != cls.processor_type.record_type.task:
            raise InputError(f"it is a {saved.builder.task} model, which {cls.__name__} cannot run.", saved.name)
        task = saving.construct(cls, saved)
        task.optim = task.optim if saved.optim is None else build(OptimSettings, saved.optim, "optim")
        return task.eval()

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, *args: Any, **kwargs: Any) -> Self:
        """Lightning's, after a check that the file names nothing that would be fetched or imported."""
        check_checkpoint_file(checkpoint_path)
        return super().load_from_checkpoint(checkpoint_path, *args, **{"weights_only": True, **kwargs})

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # The loss since the last logged step. Gathered as numbers, because after fit NCCL could not take the tensors.
        own = self.train_loss.total.item(), self.train_loss.tokens.item()
        unlogged = tuple(map(sum, zip(*all_gather_objects(own), strict=True)))
        checkpoint["hyper_parameters"] = saving.hyper_parameters(self)
        checkpoint["lit_s2s"] = {"format_version": FORMAT_VERSION, **saving.class_info(self), "unlogged_loss": unlogged}
        if self.lora:
            self.lora.drop_pretrained(self, checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        check_version((info := checkpoint.get("lit_s2s", {})).get("format_version", 0), "checkpoint")
        if hasattr(data := getattr(compat.attached_trainer(self), "datamodule", None), "adopt_saved_split"):
            cast(Any, data).adopt_saved_split(self, checkpoint)
        self.adopt_saved_spec(checkpoint)
        if self.lora:
            self.lora.restore_pretrained(self, checkpoint)
        saving.check_same_model(self, checkpoint)
        self.train_loss.reset()
        if compat.attached_trainer(self) and self.trainer.state.fn == "fit" and self.global_rank == 0:
            self.train_loss.update(*info.get("unlogged_loss", (0.0, 0)))

    def adopt_saved_spec(self, checkpoint: Mapping[str, Any]) -> None:
        self.configure_model()
        spec = self.builder.resumed_spec(self.processor.spec, checkpoint.get("hyper_parameters", {}))
        if spec is not self.processor.spec:
            head = self.network.head if spec.settings == self.settings else self.build_head(spec, self.backbone)
            self._attach(spec, Network(self.backbone, head))

    # Under ddp_notebook and ddp_spawn the model is built in child processes, and Lightning returns only its weights.

    def teardown(self, stage: str) -> None:
        if compat.runs_in_child_processes(self.trainer) and self.trainer.is_global_zero:
            self._child_result.send({"scores": self.evaluation.scores, "arguments": saving.hyper_parameters(self)})

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        if result := self._child_result.receive():
            self.evaluation, self.is_built = Evaluation(result["scores"]), False
            builder = saving.as_saved(self, result["arguments"]).builder
            self.builder = replace(builder, processor_type=self.processor_type)
            self.configure_model()
        return super().load_state_dict(state_dict, *args, **kwargs)
