"""Every setting, with its type, default and range. Hydra, LightningCLI and the constructors all read them here.

A ``resumable`` setting may change when a run is resumed. One with ``group=None`` is left out of Hydra's defaults.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import inf
from typing import Any, ClassVar, Literal

from lit_s2s.errors import InputError
from lit_s2s.validation import Settings, build, setting

Config = dict[str, Any]
ModelName = str | os.PathLike[str]
Data = str | os.PathLike[str] | Sequence[Any]
DocumentUnit = Literal["line", "paragraph", "file"]
EntityHead = Literal["crf", "softmax", "global_pointer"]
RelationHead = Literal["pairs", "gplinker"]
LabelKind = Literal["single_label", "multi_label", "regression"]
VectorPooling = Literal["mean", "cls"]
ClassWeights = Literal["balanced"] | dict[Any, float] | None

MAX_LENGTH = 512  # tokens, where ``max_length`` is None
TRAINER_DEFAULTS: Config = {"gradient_clip_val": 1.0, "log_every_n_steps": 10, "num_sanity_val_steps": 0}
MAX_EPOCHS = 3
_SAMPLING = ("temperature", "top_k", "top_p")
_CONSTRAINTS = {"match_source": False, "template": None, "choices": None}  # each with its value when it is off


@dataclass(frozen=True, kw_only=True)
class ModelSettings(Settings):
    group = "model"
    architecture: str | None = None
    pretrained: str | None = setting(None, resumable=True)
    config: Config = field(default_factory=dict)
    activation_checkpointing: bool = setting(False, resumable=True)
    compile_layers: bool = setting(False, resumable=True)
    lora: Config = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class LoraSettings(Settings):
    group = "model.lora"
    default_lr: ClassVar[float] = 5e-4  # in place of that of ``optim``
    rank: int = setting(8, 1)
    alpha: float | None = setting(None, 0.001)  # by default, the rank
    dropout: float = setting(0.0, 0, 0.99)
    targets: list[str] | str | None = None  # the names of linear layers; by default, all in the backbone's layers

    @property
    def scale(self) -> float:
        return (self.alpha or self.rank) / self.rank


@dataclass(frozen=True, kw_only=True)
class TokenizerSettings(Settings):
    group = "tokenizer"
    kind: Literal["wordpiece", "sentencepiece", "bpe", "auto"] = "auto"
    path: str | None = setting(None, resumable=True)
    vocab_size: int = 30_000  # the most tokens in a vocabulary that is trained
    lowercase: bool | None = None
    pre_tokenize: str | Literal[False] | None = None  # False reads a vocabulary of words by character
    user_dict: str | None = setting(None, resumable=True)
    state: Config | None = setting(None, group=None)  # a whole tokenizer, as checkpoints hold it


@dataclass(frozen=True, kw_only=True)
class DataSettings(Settings):
    """The files of a resumed run may move, because their content is compared."""

    group = "data"
    train: Data | None = setting(None, resumable=True)
    val: Data | None = setting(None, resumable=True)
    test: Data | None = setting(None, resumable=True)
    val_size: float | None = setting(None, 0.0001)
    batch_size: int = setting(32, 1)
    eval_batch_size: int = setting(32, 1, resumable=True)
    format: str | None = setting(None, resumable=True)
    encoding: str | None = setting(None, resumable=True)
    fields: dict[str, str | int] = field(default_factory=dict, metadata={"resumable": True})


@dataclass(frozen=True, kw_only=True)
class OptimSettings(Settings):
    group = "optim"
    lr: float = setting(5e-5, 0)
    weight_decay: float = setting(0.01, 0)
    warmup: float = setting(0.1, 0)  # a share of all steps if below 1, or else a number of steps
    schedule: Literal["linear", "cosine", "constant"] = "linear"
    head_lr: float | None = setting(None, 0)  # by default, the head chooses
    layer_decay: float = setting(1.0, 0, 1)  # each layer's learning rate is this share of the next layer's
    freeze_layers: int | None = setting(None, 0)  # 0 freezes the embeddings; n also freezes the lowest n layers
    fgm: float = setting(0.0, 0)  # the norm of each sequence's adversarial perturbation
    rdrop: float = setting(0.0, 0)  # the weight of the divergence between two passes with different dropout
    ema: float = setting(0.0, 0, 1)  # the decay of a moving average of the weights
    optimizer: Config | None = None  # a ``_target_`` with its arguments, in place of AdamW
    scheduler: Config | None = None  # the same, in place of ``warmup`` and ``schedule``


@dataclass(frozen=True, kw_only=True)
class DistillSettings(Settings):
    group = "distill"
    teacher: str | None = None
    data: Data | None = None  # unlabelled text, which the teacher labels


@dataclass(frozen=True, kw_only=True)
class CheckpointSettings(Settings):
    group = "checkpoint"
    every_n_train_steps: int | None = setting(None, 1, resumable=True)
    keep: int = setting(1, 1, resumable=True)
    monitor: str | None = None
    patience: int | None = setting(None, 1, resumable=True)


@dataclass(frozen=True, kw_only=True)
class DecodeSettings(Settings):
    group = "decode"
    beams: int = setting(1, 1, help="beam width; 1 is greedy")
    results: int = setting(1, 1, help="how many texts to return for each input")
    max_length: int | None = setting(None, 1, help="the most tokens to generate")
    min_length: int = setting(0, 0, help="the fewest tokens to generate")
    length_penalty: float = setting(1.0, -50, 50, help="results rank by log-probability / length ** this")
    repetition_penalty: float = setting(1.0, 0.001, help="above 1, tokens already generated are less likely")
    no_repeat_ngram: int = setting(0, 0, help="never generate the same n-gram of this size twice")
    copy_bias: float = setting(0.0, 0, 50, help="prefer the source's tokens and phrases; 1 suits titles")
    temperature: float | None = setting(None, 0.001, help="sample, at this temperature")
    top_k: int | None = setting(None, 1, help="sample among this many likeliest tokens")
    top_p: float | None = setting(None, 0.001, 1, help="sample among the likeliest tokens with this total probability")
    seed: int | None = setting(0, help="the same seed and input give the same samples, and null new ones each time")
    match_source: bool = setting(False, help="keep the source's length and punctuation, as a couplet does")
    template: str | None = setting(None, help="the output's form: _ is a Chinese character, and * one that rhymes")
    choices: list[str] | None = setting(None, help="a file of the only outputs allowed, one on each line")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.samples and self.beams > 1:
            raise InputError("Beam search does not sample. Set either beams, or temperature, top_k and top_p.")
        if not self.samples and self.results > self.beams:
            raise InputError(f"{self.results} results need as many beams, or sampling. Raise beams, or set top_p.")
        if len(names := self.constraints) > 1:
            raise InputError(f"`decode.{names[0]}` and `decode.{names[1]}` are both set. Choose one.")
        if self.template is not None and not {"_", "*"} & set(self.template):
            raise InputError("`decode.template` leaves nothing to write. Put an ASCII _ for each character.")
        if self.choices == []:
            raise InputError("`decode.choices` is empty. Give at least one.")
        if others := [choice for choice in self.choices or () if not isinstance(choice, str)]:
            raise InputError(f"`decode.choices` has {others[0]!r}, which is not text. Put it in quotes.")

    @property
    def constraints(self) -> list[str]:
        return [name for name in _CONSTRAINTS if getattr(self, name)]

    @property
    def samples(self) -> bool:
        return any(getattr(self, name) is not None for name in _SAMPLING)

    def updated(self, changes: Mapping[str, Any]) -> "DecodeSettings":
        """A copy with these changes. Beams and sampling turn each other off, and so do the constraints."""
        values = dict(vars(self))
        if any(map(changes.get, _CONSTRAINTS)):
            values |= _CONSTRAINTS
        if "beams" in changes:
            values |= dict.fromkeys(_SAMPLING) | {"results": 1}
        if any(changes.get(name) is not None for name in _SAMPLING):
            values["beams"] = 1
        return build(DecodeSettings, values | dict(changes), "decode")


@dataclass(frozen=True, kw_only=True)
class OutputSettings(Settings):
    """What one call to ``predict`` keeps or adds. No model stores them."""

    group = "output"
    min_score: float | None = setting(None, 0, 1, help="leave out entities, triples and labels that are less probable")
    top_labels: int | None = setting(None, 1, help="also list this many likeliest classes, with their probabilities")

    def check_fits(self, task: "TaskSettings") -> None:
        has_classes = isinstance(task, ClassifySettings) and task.kind != "regression"
        has_scores = has_classes or isinstance(task, NerSettings) or getattr(task, "threshold", None)
        if self.top_labels and not has_classes:
            raise InputError("This model has no classes to rank. Leave out `output.top_labels`.")
        if self.min_score is not None and not has_scores:
            raise InputError("This model's predictions have no probabilities. Leave out `output.min_score`.")


@dataclass(frozen=True, kw_only=True)
class RunSettings(Settings):
    """A whole config as the user gave it. The class that receives a group checks its keys."""

    task: Config
    model: Config
    tokenizer: Config
    data: Config
    optim: Config
    decode: Config = field(default_factory=dict, metadata={"group": None})
    distill: Config = field(default_factory=dict)
    trainer: Config
    checkpoint: Config
    callbacks: Config = field(default_factory=dict, metadata={"resumable": True})
    logger: Config | None = setting(None, resumable=True, group=None)
    seed: int = setting(0, 0, 2**32 - 1)
    output_dir: str | int
    resume: bool = False
    data_dir: str | int = setting("data", resumable=True)  # where the experiments look for their data sets


GROUPS: dict[str, type[Settings]] = {
    settings.group: settings
    for settings in (
        *(RunSettings, ModelSettings, TokenizerSettings, DataSettings),
        *(OptimSettings, DistillSettings, CheckpointSettings),
    )
}


# The settings of each task, which its class documents. A model's ``config.json`` stores them.


@dataclass(frozen=True, kw_only=True)
class TaskSettings(Settings):
    group = "task"
    if_not_saved: ClassVar[Config] = {}  # the values of a model that was saved before these settings existed
    max_length: int | None = setting(None, 3, group="data")
    layout: Config | None = setting(None, group=None)

    def with_decode(self: Any, options: Mapping[str, Any]) -> Any:
        """A copy with other decoding options."""
        if options and not hasattr(self, "decode"):
            raise InputError(f"This model generates no text. Leave out {', '.join(options)}.")
        return replace(self, decode=self.decode.updated(options)) if options else self


@dataclass(frozen=True, kw_only=True)
class NerSettings(TaskSettings):
    head: EntityHead = "crf"
    labels: Any = None
    crf_lr: float = setting(2e-2, 0)
    max_entity_length: int | None = setting(None, 1)
    imported: Config | None = setting(None, group=None)


@dataclass(frozen=True, kw_only=True)
class RelationSettings(TaskSettings):
    if_not_saved: ClassVar[Config] = {"head": "gplinker", "threshold": None}
    head: RelationHead | None = None
    threshold: float | None = setting(None, 0.001, 1)
    labels: Any = None
    max_entity_length: int | None = setting(None, 1)
    max_distance: int | None = setting(None, 1)


@dataclass(frozen=True, kw_only=True)
class ClassifySettings(TaskSettings):
    kind: LabelKind | None = None
    labels: Any = None
    class_weights: ClassWeights = None
    label_smoothing: float = setting(0.0, 0, 1)
    threshold: float | None = setting(None, 0.001, 1)
    scale: list[float] | None = setting(None, group=None)
    pairs: bool | None = setting(None, group=None)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scale is not None and not (self.kind == "regression" and len(self.scale) == 2 and self.scale[1] > 0):
            raise InputError(
                "`task.scale` is the mean and standard deviation for `task.kind=regression`. Leave it out."
            )
        if self.kind == "regression" and (self.class_weights or self.label_smoothing):
            raise InputError("A regression has no classes. Leave out `task.class_weights` and `task.label_smoothing`.")
        if self.threshold and self.kind not in (None, "multi_label"):
            raise InputError(f"`task.threshold` is for multi_label, and this is {self.kind}. Leave it out.")
        for label, weight in self.class_weights.items() if isinstance(self.class_weights, dict) else ():
            if isinstance(weight, bool) or not isinstance(weight, int | float) or not 0 <= weight < inf:
                raise InputError(f"`task.class_weights` gives {label} {weight!r}. Give a number of at least 0.")


@dataclass(frozen=True, kw_only=True)
class Seq2SeqSettings(TaskSettings):
    max_target_length: int = setting(64, 2, group="data")
    label_smoothing: float = setting(0.0, 0, 1)
    decode: DecodeSettings = setting(DecodeSettings(), group=None)


@dataclass(frozen=True, kw_only=True)
class EmbedSettings(TaskSettings):
    pooling: VectorPooling | None = None
    metric: str | None = setting(None, group=None)


@dataclass(frozen=True, kw_only=True)
class SimbertSettings(TaskSettings):
    decode: DecodeSettings = setting(DecodeSettings(), group=None)


@dataclass(frozen=True, kw_only=True)
class PretrainingSettings(TaskSettings):
    document: DocumentUnit = setting("line", group="data")


@dataclass(frozen=True, kw_only=True)
class MlmSettings(PretrainingSettings):
    mask_rate: float = setting(0.15, 0.001, 1)
    whole_words: bool = True


@dataclass(frozen=True, kw_only=True)
class ClmSettings(PretrainingSettings):
    decode: DecodeSettings = setting(DecodeSettings(), group=None)
    start_token: bool = setting(True, group=None)


@dataclass(frozen=True, kw_only=True)
class SpanCorruptionSettings(PretrainingSettings):
    mask_rate: float = setting(MlmSettings.mask_rate, 0.001, 0.9)
    mean_span: float = setting(3.0, 1)
    decode: DecodeSettings = setting(DecodeSettings(), group=None)

    def __post_init__(self) -> None:
        super().__post_init__()
        if names := self.decode.constraints:
            raise InputError(f"This model fills gaps, which `decode.{names[0]}` cannot constrain. Leave it out.")


TASK_SETTINGS: dict[str, type[TaskSettings]] = {
    **{"seq2seq": Seq2SeqSettings, "ner": NerSettings, "classify": ClassifySettings, "relation": RelationSettings},
    **{"mlm": MlmSettings, "clm": ClmSettings, "span_corruption": SpanCorruptionSettings},
    **{"embed": EmbedSettings, "simbert": SimbertSettings},
}


def task_settings(task: str, **values: Any) -> Any:
    """A task's settings from its constructor's arguments, where ``decode`` is a dict."""
    if "decode" in values:
        values["decode"] = build(DecodeSettings, values["decode"] or {}, "decode")
    if "labels" in values:  # only a class can be a number
        labels = ["value"] if values.get("kind") == "regression" else values["labels"] or ()
        labels = [str(label).lower() if isinstance(label, bool) else label for label in labels]
        values["labels"] = [label if task == "classify" else str(label) for label in labels]
    return TASK_SETTINGS[task](**values)
