"""Opens a trained model: one of our folders or checkpoints, or a model that was fine-tuned with transformers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from torch import nn

from lit_s2s import hub
from lit_s2s.errors import InputError, log
from lit_s2s.nn.weights import Weights
from lit_s2s.processing import PROCESSORS
from lit_s2s.processing.base import Processor
from lit_s2s.processing.constraints import with_choices_read
from lit_s2s.processing.spec import DESCRIPTIONS, family_of
from lit_s2s.processing.special_tokens import START, differing_ids
from lit_s2s.schema import TASK_SETTINGS, Config, ModelName, TaskSettings
from lit_s2s.storage.builder import ModelBuilder
from lit_s2s.storage.exported import is_export
from lit_s2s.storage.finetuned import CLASSIFIER_LAYERS, classifier_of, decode_settings
from lit_s2s.storage.pretrained import Pretrained, read_checkpoint
from lit_s2s.tokenization.loading import load_tokenizer
from lit_s2s.tokenization.words import Splitter, WordSplitter


@dataclass(frozen=True)
class SavedModel:
    """All of a trained model but its weights, which are read by ``load_into``."""

    name: object
    builder: ModelBuilder
    weights: Callable[[], Weights] | None = None  # None if the builder reads them itself
    subclass: Config = field(default_factory=dict)  # the name and the arguments of a user's task class
    optim: Config | None = None

    @classmethod
    def of(cls, name: object, info: Mapping[str, Any], arguments: Config, weights: Any, splitter: str | None) -> Self:
        """From the saved constructor arguments. ``info`` has the task, and any subclass as "module"."""
        subclass = info.get("module", {})
        defaults = TASK_SETTINGS.get(info["task"], TaskSettings)()
        standard = {"architecture", "config", "tokenizer", *vars(defaults)}
        others = {"optim", "lora", *subclass.get("arguments", ())} - standard
        own = defaults.if_not_saved | {name: value for name, value in arguments.items() if name not in others}
        own |= {"pretrained": None, "tokenizer": {"state": own["tokenizer"]["state"], "pre_tokenize": splitter}}
        try:
            builder = ModelBuilder.from_arguments(PROCESSORS[info["task"]], **own)
        except (TypeError, KeyError) as error:
            raise InputError(f"its settings are unknown to this lit_s2s ({error}). Upgrade lit_s2s.", name) from None
        return cls(name, builder, weights, subclass, arguments.get("optim"))

    @property
    def processor_type(self) -> type[Processor[Any]]:
        return self.builder.processor_type

    @property
    def settings(self) -> Any:
        return self.builder.settings

    def with_decode(self, options: Mapping[str, Any]) -> Self:
        settings = self.builder.settings.with_decode(with_choices_read(options))
        return replace(self, builder=replace(self.builder, settings=settings))

    def check_built_in(self) -> None:
        if self.subclass:
            raise InputError(
                f"it was saved by the class {self.subclass['name']}, and lit_s2s never imports what a file names. "
                "If you trust that class, name it yourself with `task._target_`.",
                self.name,
            )

    def load_into(self, module: nn.Module) -> None:
        if self.weights is None:
            return
        (weights := self.weights()).load_into(module)
        if unused := min(weights.tensors.keys() - module.state_dict().keys(), default=None):
            message = f"it has tensors that this class does not use, such as {unused}. Name the class that saved it."
            if self.subclass:
                raise InputError(message, self.name)
            log.warning("%s: %s", self.name, message)


def open_model(model: ModelName, pre_tokenize: str | Splitter | None = None) -> SavedModel:
    path, splitter = Path(model).expanduser(), WordSplitter.name_of(pre_tokenize) if pre_tokenize else None
    if path.is_file():
        checkpoint = read_checkpoint(path)
        if "pretrained_digest" in checkpoint["lit_s2s"]:
            remedy = "Give the run's folder to lit-s2s predict, lit-s2s evaluate or lit_s2s.load."
            raise InputError(f"a LoRA checkpoint holds only what trains. {remedy}", path)
        weights = Weights(checkpoint["state_dict"], str(path))
        return SavedModel.of(model, checkpoint["lit_s2s"], checkpoint["hyper_parameters"], lambda: weights, splitter)
    if is_export(path):
        raise InputError("an ONNX export can only predict and be scored. Name the model that it was made from.", path)
    if not path.exists() and (len(path.parts) == 1 or path.parent.is_dir()):
        raise InputError(
            "there is no such model. Name a model folder, a run's folder, a checkpoint or a hub id as OWNER/NAME.", path
        )
    source = Pretrained(path / "model" if (path / "config.yaml").is_file() else model)
    if not source.is_ours:
        task, arguments = _published_arguments(source, splitter)
        return SavedModel(model, ModelBuilder.from_arguments(PROCESSORS[task], source.name, **arguments))
    if source.stored["task"] is None:
        raise _untrained(model)
    arguments = {name: x for name, x in source.stored.items() if name not in ("format_version", "task", "module")}
    arguments |= {"tokenizer": {"state": load_tokenizer(source.name).state()}, "optim": None}
    return SavedModel.of(model, source.stored, arguments, lambda: source.weights, splitter)


def _published_arguments(source: Pretrained, pre_tokenize: str | None) -> tuple[str, Config]:
    """The task and the arguments with which a model runs as it would in transformers."""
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
    if source.head.get("task") == "embed":
        if family not in ("bert", "encoder"):
            raise InputError(
                f"lit_s2s takes vectors from encoders, and this is {DESCRIPTIONS[family]}. Use sentence-transformers.",
                source.name,
            )
        if others := source.head["other_modules"]:
            raise InputError(f"lit_s2s cannot run its module {others[0]}. Use sentence-transformers.", source.name)
        return "embed", arguments | {"max_length": source.head["max_length"]}
    if source.head:
        return source.head["task"], arguments | {"labels": None}

    generation = hub.read_settings(folder / "generation_config.json") or source.stored
    arguments["decode"] = decode = decode_settings(generation, is_causal=family == "causal")
    if positions := source.stored.get("max_position_embeddings") or source.stored.get("n_positions"):
        decode |= {name: min(decode[name], positions // 2) for name in ("min_length", "max_length") if name in decode}
    if family == "causal" and tokenizer.chat_template:
        return "seq2seq", arguments
    if family == "causal":
        opens = tokenizer.backend.encode("").ids[:1] == tokenizer.bos_ids and bool(tokenizer.bos_ids)
        return "clm", arguments | {"start_token": opens or tokenizer.is_lossy_wordpiece}
    ids = differing_ids(source.stored, tokenizer, source.architecture)
    arguments["config"] = ids if list(ids) == [START] else {}  # a config with another end id is probably stale
    return "seq2seq", arguments


def _untrained(model: object) -> InputError:
    return InputError(
        f"this model has not been trained for a task. Do that first: lit-s2s train model.pretrained={model} "
        "task=TASK data.train=FILE",
        model,
    )
