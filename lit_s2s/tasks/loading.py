"""Opens a saved task."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from lit_s2s import hardware, hub
from lit_s2s.errors import InputError
from lit_s2s.nn.families import family_of
from lit_s2s.storage.finetuned import CLASSIFIER_LAYERS, classifier_of, decode_settings
from lit_s2s.storage.pretrained import Pretrained, read_checkpoint
from lit_s2s.storage.special_ids import START, differing_ids
from lit_s2s.tasks.base import TaskModule
from lit_s2s.tasks.precision import WeightPrecision
from lit_s2s.tasks.registry import module_for
from lit_s2s.tokenization.loading import load_tokenizer
from lit_s2s.tokenization.words import Splitter, WordSplitter

Task = TaskModule[Any, Any, Any]


def load(
    model: str | os.PathLike[str],
    *,
    pre_tokenize: str | Splitter | None = None,
    device: str | torch.device = "cpu",
    precision: str = "32-true",
) -> Any:
    """The task module in a model folder, a run's folder or a checkpoint file, in eval mode.

    A tagger, classifier or generator that was fine-tuned with transformers works too, as a folder or a hub id.

    Args:
        pre_tokenize: The user's function, if the model splits words with one.
        device: As torch names it, or "auto" for the GPU if there is one.
        precision: As Lightning names it, or "auto" for the fastest one that the device has.
    """
    task, load_weights = open_saved(model, WordSplitter.name_of(pre_tokenize) if pre_tokenize else None)
    needs_machine = str(device) != "cpu" or precision == "auto"
    machine = hardware.this_machine() if needs_machine else hardware.Machine()
    device = hardware.choose_device(machine, device)
    precision = hardware.choose_precision(machine, device.type, precision, allow_fp16=task.takes_fp16)
    hardware.check_precision(precision, device.type, takes_fp16=task.takes_fp16, training=False)
    task.configure_model()
    load_weights()
    if precision.endswith("mixed"):
        task.autocast_dtype = hardware.PRECISIONS[precision]
    else:
        WeightPrecision(precision).convert_module(task)
    return task.to(device)


def open_saved(model: str | os.PathLike[str], pre_tokenize: str | None = None) -> tuple[Task, Callable[[], object]]:
    """A saved task whose network is not built yet, and the function that fills it once it is."""

    def rebuild(name: str, arguments: dict[str, Any], tokenizer: dict[str, Any]) -> Task:
        own = {"pretrained": None, "tokenizer": {"state": tokenizer, "pre_tokenize": pre_tokenize}}
        try:
            return module_for(name)(**(arguments | own)).eval()
        except TypeError as error:
            raise InputError(f"its settings are unknown to this lit_s2s ({error}). Upgrade lit_s2s.", model) from None

    path = Path(model).expanduser()
    if path.is_file():
        checkpoint = read_checkpoint(path)
        arguments = checkpoint["hyper_parameters"]
        task = rebuild(checkpoint["lit_s2s"]["task"], arguments, arguments["tokenizer"]["state"])
        return task, lambda: task.load_state_dict(checkpoint["state_dict"])

    if not path.exists() and (len(path.parts) == 1 or path.parent.is_dir()):
        raise InputError(
            "there is no such model. Name a model folder, a run's folder, a checkpoint or a hub id as OWNER/NAME.", path
        )
    saved = Pretrained(path / "model" if (path / "config.yaml").is_file() else model)
    if not saved.is_ours:
        return _open_published(saved, pre_tokenize), lambda: None
    if saved.stored["task"] is None:
        raise _untrained(model)
    arguments = {name: value for name, value in saved.stored.items() if name not in ("format_version", "task")}
    task = rebuild(saved.stored["task"], arguments, load_tokenizer(saved.name).state())
    return task, lambda: task.restore(saved)


def _open_published(source: Pretrained, pre_tokenize: str | None) -> Task:
    """The task that runs a model as transformers would."""
    family, folder = family_of(source.architecture), hub.locate(source.name)
    if not source.head and (classifier := classifier_of(source.stored)):
        if source.architecture in CLASSIFIER_LAYERS and "Token" in classifier:
            raise InputError("its tags have no names. Give them in its config.json, as id2label.", source.name)
        raise InputError(
            f"lit_s2s cannot run the head of this {classifier}. It runs one label, several labels, one value or tags, "
            f"on {', '.join(sorted(CLASSIFIER_LAYERS))}.",
            source.name,
        )
    if not source.head and family in ("bert", "encoder"):
        raise _untrained(source.name)

    tokenizer = load_tokenizer(source.name, pre_tokenize=pre_tokenize)
    if tokenizer.lowercase and hub.read_settings(folder / "tokenizer_config.json").get("do_lower_case") is False:
        tokenizer = load_tokenizer(source.name, pre_tokenize=pre_tokenize, lowercase=False)
    arguments: dict[str, Any] = {
        "architecture": source.architecture,
        "tokenizer": {"state": tokenizer.state(), "pre_tokenize": pre_tokenize},
    }
    if source.head:
        return module_for(source.head["task"])(source.name, **arguments).eval()

    generation = hub.read_settings(folder / "generation_config.json") or source.stored
    arguments["decode"] = decode = decode_settings(generation, is_causal=family == "causal")
    if positions := source.stored.get("max_position_embeddings") or source.stored.get("n_positions"):
        decode |= {name: min(decode[name], positions // 2) for name in ("min_length", "max_length") if name in decode}
    if family == "causal":
        opens = tokenizer.backend.encode("").ids[:1] == tokenizer.opening and bool(tokenizer.opening)
        return module_for("clm")(source.name, **arguments, start_token=opens or tokenizer.restores).eval()
    ids = differing_ids(source.stored, tokenizer, source.architecture)
    arguments["config"] = ids if list(ids) == [START] else {}  # a config with another end id is probably stale
    return module_for("seq2seq")(source.name, **arguments).eval()


def _untrained(model: object) -> InputError:
    return InputError(
        f"this model has not been trained for a task. Do that first: lit-s2s train model.pretrained={model} "
        "task=TASK data.train=FILE",
        model,
    )
