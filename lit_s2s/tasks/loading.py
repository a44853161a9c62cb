"""``load``: a saved model as a LightningModule."""

from typing import Any

import torch

from lit_s2s import hardware
from lit_s2s.errors import InputError
from lit_s2s.schema import ModelName
from lit_s2s.storage.saved import SavedModel, open_model
from lit_s2s.tasks.base import TaskModule
from lit_s2s.tasks.classify import ClassifyModule
from lit_s2s.tasks.clm import ClmModule
from lit_s2s.tasks.embed import EmbedModule
from lit_s2s.tasks.mlm import MlmModule
from lit_s2s.tasks.ner import NerModule
from lit_s2s.tasks.relation import RelationModule
from lit_s2s.tasks.seq2seq import Seq2SeqModule
from lit_s2s.tasks.simbert import SimbertModule
from lit_s2s.tasks.span_corruption import SpanCorruptionModule
from lit_s2s.tokenization.words import Splitter
from lit_s2s.validation import import_target

TASKS: dict[str, type[TaskModule]] = {
    cls.processor_type.record_type.task: cls
    for cls in (
        *(Seq2SeqModule, NerModule, ClassifyModule, RelationModule, EmbedModule, SimbertModule),
        *(MlmModule, ClmModule, SpanCorruptionModule),
    )
}


def load(
    model: ModelName,
    *,
    pre_tokenize: str | Splitter | None = None,
    device: str | torch.device = "cpu",
    precision: str = "32-true",
    module: type | str | None = None,
) -> Any:
    """The task module in a model folder, a run's folder or a checkpoint file, in eval mode.

    A tagger, classifier or generator of transformers works too, as does a model of sentence-transformers.

    Args:
        pre_tokenize: The user's function, if the model splits words with one.
        device: As torch names it, or "auto" for the GPU if there is one.
        precision: As Lightning names it, or "auto" for the fastest one that the device has.
        module: The user's subclass, or its import path, if one saved the model.
    """
    saved = open_model(model, pre_tokenize)
    device, precision = hardware.choose_for_inference(device, precision, saved.builder.takes_fp16)
    task = unbuilt_task(saved, module)
    task.configure_model()
    saved.load_into(task)
    return task.use_precision(precision).to(device)


def unbuilt_task(saved: SavedModel, module: type | str | None) -> TaskModule:
    if module is None:
        saved.check_built_in()
    return task_class(module or TASKS[saved.builder.task]).from_saved(saved)


def task_class(target: type | str) -> type[TaskModule]:
    if not (isinstance(cls := import_target(target, "task._target_"), type) and issubclass(cls, TaskModule)):
        raise InputError(
            f"`task._target_` is {target}, which is not a task. Name a subclass of one, such as NerModule."
        )
    return cls
