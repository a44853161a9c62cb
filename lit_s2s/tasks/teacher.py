"""Opens the teacher of a student, and checks that the two fit."""

from typing import Any

import torch

from lit_s2s.errors import InputError
from lit_s2s.nn.heads import HEADS
from lit_s2s.nn.network import Network
from lit_s2s.processing.spec import ModelSpec
from lit_s2s.schema import ModelName
from lit_s2s.storage.saved import open_model


def load_teacher(name: ModelName, student: ModelSpec[Any], hidden_size: int) -> Network:
    splitter = student.tokenizer.splitter
    saved = open_model(name, splitter.name if splitter else None)
    if saved.subclass:
        raise InputError("a teacher must be a model of a built-in task. Name another as `distill.teacher`.", name)
    with torch.random.fork_rng([]):
        spec, teacher = saved.builder.build(HEADS[saved.builder.task])
    differences = {
        "task": spec.task != student.task,
        "architecture": spec.architecture != student.architecture,
        "hidden size": teacher.backbone.hidden_size != hidden_size,
        "tokenizer": spec.tokenizer.state() != student.tokenizer.state(),
    }
    for setting in ("head", *saved.processor_type.head_settings):
        differences[setting] = getattr(spec.settings, setting, None) != getattr(student.settings, setting, None)
    if difference := next((what for what, differs in differences.items() if differs), None):
        raise InputError(
            f"this teacher and its student differ in their {difference}. Start the student from the teacher, on data "
            "with the teacher's labels, and change only its number of layers.",
            name,
        )
    saved.load_into(teacher.parts)
    return teacher
