"""What every task is outside a training loop: built from data and a checkpoint, and run on text."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property
from typing import Any, ClassVar, Generic, Literal, TypeVar

import torch
from lightning import LightningModule
from torch import Tensor, nn

from lit_s2s.data import RECORD_TYPES
from lit_s2s.data.corpus import Corpus
from lit_s2s.data.reading import Reader
from lit_s2s.data.record import Record
from lit_s2s.errors import SPELLED_OUT, UNKNOWN, InputError, Notices, Place, suggest
from lit_s2s.nn.families import DESCRIPTIONS, Family, family_of, usual_tokenizer
from lit_s2s.nn.foreign import is_saved_config
from lit_s2s.nn.packing import Packed, Tokens
from lit_s2s.optim.adamw import freeze
from lit_s2s.optim.settings import OptimSettings
from lit_s2s.settings import build, check_range
from lit_s2s.storage.backbones import build_backbone
from lit_s2s.storage.pretrained import Pretrained
from lit_s2s.storage.special_ids import with_overridden_ids
from lit_s2s.tasks.batch import OUTPUTS, PASS_TOKENS, Batch, E, Outputs, runs
from lit_s2s.tasks.registry import module_for, register
from lit_s2s.tokenization.settings import TokenizerSettings
from lit_s2s.tokenization.tokenizer import Encoding, Tokenizer

R = TypeVar("R", bound=Record)
B = TypeVar("B", bound=Batch[Any])
Inputs = str | dict[str, Any] | Sequence[str | dict[str, Any]]


class TextModel(LightningModule, ABC, Generic[R, E, B]):
    """A tokenizer, a backbone and a head.

    Args:
        pretrained: A hub id, a folder, or None to start from scratch.
        architecture: What to build from scratch. A checkpoint names its own.
        config: Architecture settings that replace the checkpoint's.
        tokenizer: The keys of the ``tokenizer`` config group.
        optim: The keys of the ``optim`` config group.
        max_length: The most tokens of input in one sequence, special tokens included.
        activation_checkpointing: Compute each layer again in the backward pass, which saves memory and costs time.
    """

    record_type: ClassVar[type[Record]]
    families: ClassVar[tuple[Family, ...]]  # the kinds of network that the task can use
    default_architecture: ClassVar[str] = "bert"

    def __init__(
        self,
        pretrained: str | os.PathLike[str] | None = "",
        *,
        architecture: str | None = None,
        config: dict[str, Any] | None = None,
        tokenizer: dict[str, Any] | None = None,
        optim: dict[str, Any] | None = None,
        max_length: int | None = None,
        activation_checkpointing: bool = False,
    ) -> None:
        super().__init__()
        if pretrained == "":  # the default, so that no model starts at random unasked
            raise InputError("Name a hub id or a folder with model.pretrained, or start from scratch with null (None).")
        self.pretrained = None if pretrained is None else os.fspath(pretrained)
        self.architecture = architecture or self.default_architecture
        self._check_family(self.architecture)
        self.overrides = dict(config or {})
        self.tokenizer_settings = build(TokenizerSettings, tokenizer or {}, "tokenizer")
        self.optim = build(OptimSettings, optim or {}, "optim")
        self.max_length = max_length
        self.activation_checkpointing = activation_checkpointing
        self.pass_tokens: float = PASS_TOKENS
        self.autocast_dtype: torch.dtype | None = None  # for calls outside a Trainer
        self.examples_version = 0  # rises when the tokenizer or the labels change, so that data is prepared again
        self._tokenizer: Tokenizer | None = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "record_type" in vars(cls):  # a user's subclass of a task leaves the original in place
            register(cls)

    # What a task defines.

    @abstractmethod
    def build_head(self, source: Pretrained | None) -> None:
        """Add the layers on top of ``self.backbone``."""

    @abstractmethod
    def to_examples(self, records: Sequence[R], notices: Notices) -> list[E]: ...

    @abstractmethod
    def to_batch(self, examples: Sequence[E]) -> B: ...

    @abstractmethod
    def loss_sum(self, hidden: Tensor, batch: B) -> Tensor:
        """The loss summed over ``batch.count`` tokens, from the ``[wanted, hidden]`` vectors."""

    @abstractmethod
    def logits(self, hidden: Tensor, batch: B) -> Tensor: ...

    @abstractmethod
    def predict_batch(self, batch: B) -> list[dict[str, Any]]: ...

    @abstractmethod
    def describe(self, prediction: dict[str, Any]) -> str:
        """A prediction as one line for a person."""

    # Building.

    @property
    def tokenizer(self) -> Tokenizer:
        return self.adapt_tokenizer(None)

    def adapt(self, records: Sequence[R]) -> None:
        """Take from the training records whatever is not settled yet. Every rank arrives at the same result."""
        self.adapt_tokenizer(lambda: Corpus(records, Reader(self.record_type)))

    def adapt_tokenizer(self, corpus: Callable[[], Corpus] | None) -> Tokenizer:
        """Settle the tokenizer: the named one, the checkpoint's, or else one trained on the corpus."""
        if self._tokenizer is None:
            usual = usual_tokenizer(self.actual_architecture)  # first, to refuse an unfit model before more is fetched
            tokenizer = self.tokenizer_settings.load(self.pretrained)
            if tokenizer is None and corpus is not None:
                tokenizer = self.tokenizer_settings.train(corpus(), usual)
            if tokenizer is None:
                raise InputError(
                    "A model from scratch takes its vocabulary from its training data. "
                    "Fit it with a TextDataModule first, or give tokenizer={'path': ...}."
                )
            if self.pretrained and not is_saved_config(self.overrides):
                tokenizer = with_overridden_ids(tokenizer, self.overrides)
            self._tokenizer = self.complete(tokenizer)
        return self._tokenizer

    def complete(self, tokenizer: Tokenizer) -> Tokenizer:
        """Add the special tokens that this task needs and the vocabulary lacks."""
        return tokenizer

    @cached_property
    def actual_architecture(self) -> str:
        """The checkpoint's, for which only its config is read."""
        return self._check_family(Pretrained(self.pretrained).architecture) if self.pretrained else self.architecture

    def _check_family(self, architecture: str) -> str:
        family = family_of(architecture)
        if family not in self.families:
            fitting = [f"task={name}" for name in RECORD_TYPES if family in module_for(name).families]
            raise InputError(
                f"task={self.record_type.task} cannot use {architecture}, which is {DESCRIPTIONS[family]}. For that "
                f"model, set one of {', '.join(fitting)}; for this task, set model={self.default_architecture}."
            )
        return architecture

    def set_predict_options(self, options: dict[str, Any]) -> None:
        """Apply the decoding settings of a command, in tasks that have any."""
        if options:
            raise InputError(f"A {self.record_type.task} model generates no text. Leave out {', '.join(options)}.")

    def configure_model(self) -> None:
        if hasattr(self, "backbone"):
            return
        check_range("data.max_length", self.max_length, 3)
        source = Pretrained(self.pretrained) if self.pretrained else None
        with torch.device("cpu"):  # where pretrained weights are; Lightning may have made the GPU the default
            self.backbone = build_backbone(source, self.actual_architecture, self.overrides, self.tokenizer)
            try:
                self.build_head(source)
                freeze(self.backbone.stages(), self.optim.freeze_layers)
                if self.activation_checkpointing:
                    self.backbone.checkpoint_activations()
            except InputError:
                del self.backbone  # a second call must not take a half-built model for a whole one
                raise
        self.train(self.training)

    def tokenize(self, texts: Sequence[str], places: Sequence[Place], notices: Notices) -> list[Encoding]:
        encodings, unknown = self.tokenizer.encode_batch(texts), self.tokenizer.unk_id
        for (ids, _), place in zip(encodings, places, strict=True):
            notices.tokens += len(ids)
            notices.add(SPELLED_OUT, place, sum(map(self.tokenizer.control_ids.__contains__, ids)))
            notices.add(UNKNOWN, place, 0 if unknown is None else ids.count(unknown))
        return encodings

    # Running the network.

    def collate(self, records: Sequence[str | dict[str, Any]]) -> B:
        """A batch from dicts or texts, for calling the module directly or as a DataLoader's ``collate_fn``."""
        reader: Reader[Any] = Reader(self.record_type)
        return self.to_batch(self._examples(reader, reader.parse(records, labelled=reader.has_labels(records))))

    def passes(self, inputs: Sequence[Tokens]) -> list[Packed]:
        """Packed for the backbone, in several parts if there are very many tokens."""
        parts = runs([len(tokens.ids) for tokens in inputs], len(inputs), self.pass_tokens)
        return [self.backbone.pack(inputs[part]) for part in parts]

    def encode(self, batch: B) -> Tensor:
        return torch.cat([self.backbone.encode(packed) for packed in batch.inputs])  # [wanted, hidden]

    def forward(self, batch: B | Sequence[str | dict[str, Any]], outputs: Sequence[str] = ("loss",)) -> Outputs:
        """Compute the named outputs and no others. Hidden states are ``[sequences, length, hidden]``, zero-padded."""
        names = [outputs] if isinstance(outputs, str) else outputs
        for name in names:
            if name not in OUTPUTS:
                raise InputError(f"There is no output {name!r}. {suggest(name, OUTPUTS)}")
        ready: B = (batch if isinstance(batch, Batch) else self.collate(batch)).to(self.device)
        with self._autocast():
            return self._outputs(ready, names)

    def _outputs(self, ready: B, names: Sequence[str]) -> Outputs:
        result = Outputs()
        if "last_hidden_state" in names or "hidden_states" in names:
            passes = [self.backbone.states(packed, every="hidden_states" in names) for packed in ready.inputs]
            lengths = [length for packed in ready.inputs for length in packed.sequences.mask.sum(1).tolist()]
            result["hidden_states"] = tuple(
                nn.utils.rnn.pad_sequence(list(torch.cat(stage).split(lengths)), batch_first=True)
                for stage in zip(*passes, strict=True)
            )
            result["last_hidden_state"] = result["hidden_states"][-1]
        if "loss" in names or "logits" in names:
            hidden = self.encode(ready)
        if "loss" in names:
            if not ready.count:
                raise InputError("A loss needs labelled records. Give them as dicts, or ask for other outputs.")
            result["loss"] = self.loss_sum(hidden, ready) / ready.count
        if "logits" in names:
            result["logits"] = self.logits(hidden, ready)
        return Outputs({name: result[name] for name in names})

    def predict(self, inputs: Inputs, *, batch_size: int = 32) -> list[dict[str, Any]]:
        """One dict for each text or record, in order: what ``lit-s2s predict`` writes."""
        reader: Reader[Any] = Reader(self.record_type)
        examples = self._examples(
            reader, reader.parse([inputs] if isinstance(inputs, str | dict) else inputs, labelled=False)
        )
        parts = runs([example.tokens for example in examples], batch_size)
        with self._inference():
            return [row for part in parts for row in self.predict_step(self.to_batch(examples[part]).to(self.device))]

    def predict_step(self, batch: B) -> list[dict[str, Any]]:
        if batch.filler:
            return []
        predictions = zip(batch.examples, self.predict_batch(batch), strict=True)
        return [example.record.extra | prediction for example, prediction in predictions]

    def embed(
        self, texts: str | Sequence[str], *, pooling: Literal["mean", "cls"] | None = "mean", batch_size: int = 32
    ) -> Tensor | list[Tensor]:
        """``[texts, hidden]``; or, with no pooling, ``[tokens, hidden]`` for each text, special tokens included."""
        if pooling not in ("mean", "cls", None):
            raise InputError(f"There is no pooling {pooling!r}. Choose from: 'mean', 'cls', None.")
        self.configure_model()
        texts, notices = [texts] if isinstance(texts, str) else texts, Notices()
        places = [Place(f"text {number}") for number in range(1, len(texts) + 1)]
        rows = [
            self.framed(encoding.ids, self.input_limit, "texts", place, notices)
            for encoding, place in zip(self.tokenize(texts, places, notices), places, strict=True)
        ]
        notices.report()
        vectors: list[Tensor] = []
        with self._inference():
            for part in runs([len(row) for row in rows], batch_size):
                packed = self.backbone.pack([Tokens(row, []) for row in rows[part]]).to(self.device)
                for tokens in self.backbone.states(packed, every=False)[-1].split([len(row) for row in rows[part]]):
                    vectors.append(tokens if pooling is None else (tokens[:1] if pooling == "cls" else tokens).mean(0))
        if pooling is None:
            return vectors
        return torch.stack(vectors) if vectors else torch.empty(0, self.backbone.hidden_size, device=self.device)

    @property
    def input_limit(self) -> int:
        wanted = self.max_length or 512
        return min(wanted, self.backbone.max_length or wanted)

    def prompt_frame(self) -> tuple[list[int], list[int]]:
        """The tokens before and after an input, such as ``[CLS]`` and ``[SEP]``."""
        return self.tokenizer.opening, [self.tokenizer.end]

    def framed(self, ids: list[int], limit: int, what: str, place: Place, notices: Notices) -> list[int]:
        """The ids inside their frame, cut to ``limit`` tokens in all."""
        before, after = self.prompt_frame()
        room = limit - len(before) - len(after)
        notices.add(f"{what} cut to {limit} tokens", place, len(ids) > room)
        return [*before, *ids[:room], *after]

    def _examples(self, reader: Reader[Any], records: Sequence[R]) -> list[E]:
        self.configure_model()
        examples = self.to_examples(records, reader.notices)
        reader.notices.report()
        return examples

    def _autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, self.autocast_dtype) if self.autocast_dtype else nullcontext()

    @contextmanager
    def _inference(self) -> Iterator[None]:
        if hasattr(self, "unshard"):
            raise InputError(
                "FSDP has spread this model's weights over the ranks. Call save(FOLDER) on every rank and use "
                "lit_s2s.load(FOLDER), or use trainer.predict."
            )
        was_training = self.training
        try:
            with torch.no_grad(), self._autocast():
                self.eval()
                yield
        finally:
            self.train(was_training)
