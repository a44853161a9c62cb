"""A network is a backbone and a head. Callers know both only through the protocols here."""

import copy
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from lit_s2s import hardware
from lit_s2s.data.batching import MAX_BATCH_TOKENS, batch_slices
from lit_s2s.errors import InputError
from lit_s2s.nn.crf import CRF
from lit_s2s.nn.divergence import softmax_divergence
from lit_s2s.nn.kernels import dropout
from lit_s2s.nn.packing import Blocking, Movable, Packed, Ragged
from lit_s2s.processing.base import Example, Processor, Tokens
from lit_s2s.schema import OptimSettings, OutputSettings

ParamGroup = tuple[Iterable[nn.Parameter], float]  # with their learning rate
RowName = tuple[str, Hashable]  # a group of rows, such as the starts of spans, and the label within it


@dataclass
class Batch(Movable):
    examples: tuple[Example, ...]
    inputs: list[Packed]  # one for each call of the backbone
    output_index: Ragged  # which rows of the hidden states belong to each example
    targets: Any  # what the head's ``targets`` returned
    # Our loaders set the rest. With any other loader, the loss is this batch's own mean.
    loss_weight: float | Tensor | None = None  # turns this batch's loss sum into its share of the step's mean
    step_tokens: int = 0  # over all devices
    seed: int | None = None  # for dropout
    filler: bool = False  # it only keeps an idle rank in sync, and has no weight
    micro_batches: tuple["Batch", ...] = ()  # in a step's first micro-batch: all of this rank's, on the CPU
    # The options of one call to ``predict``.
    processor: Processor[Any] | None = None  # one with that call's ``decode`` and ``output`` settings
    logits_processors: Sequence[Callable[[Tensor, Tensor], Tensor]] = ()

    @property
    def records(self) -> list[Any]:
        return [example.record for example in self.examples]

    @property
    def count(self) -> int:
        return sum(example.count for example in self.examples)

    @property
    def output(self) -> OutputSettings:
        return (self.processor or Processor).output

    def split_on_host(self, rows: Tensor) -> list[np.ndarray]:
        """``[outputs, ...]`` as one array for each record of a task that finds spans."""
        return np.split(
            rows.numpy(force=True), np.cumsum([len(example.units) for example in self.examples[:-1]], dtype=int)
        )


class Backbone(Protocol):
    """An ``nn.Module`` from tokens to hidden states."""

    architecture: str
    hidden_size: int
    layers: Any  # a sequence of modules
    dropout_rate: float  # of its hidden states
    pooling_position: int  # the token that attends to a whole text: the first or, in a causal model, the last
    pads: bool = True

    def pack(self, inputs: Sequence[Tokens], *, single_forward: bool = False) -> Packed: ...

    def avoid_padding(self) -> None:
        """For int8, whose rounding would magnify the last bits that padding changes."""
        self.pads = False

    @property
    def blocking(self) -> Blocking:
        if not self.pads:
            return "each alone"
        return "few blocks" if hardware.is_bound_by_launches(self.word_embeddings.device.type) else "little padding"

    def encode(self, packed: Packed) -> Tensor:
        """The final hidden states at the output positions, ``[outputs, hidden]``."""

    def encode_with_states(self, packed: Packed, all_layers: bool) -> tuple[Tensor, list[Tensor]]:
        """``encode``, and from the same pass all input tokens' states, ``[tokens, hidden]``, by layer."""
        states = self.hidden_states(packed, all_layers)
        return states[-1].index_select(0, packed.output_positions), states

    def hidden_states(self, packed: Packed, all_layers: bool) -> list[Tensor]:
        """``[tokens, hidden]`` after the last layer, or after the embeddings and each layer."""

    @property
    def word_embeddings(self) -> Tensor: ...

    def base_model(self) -> nn.Module:
        """The module that encodes a padded batch, with the call signature of a transformers model."""

    def parameters_by_depth(self) -> list[list[nn.Parameter]]:
        """Those of the embeddings, then those of each layer."""

    def saved_config(self) -> dict[str, Any]: ...

    def checkpoint_activations(self) -> None: ...

    def compile_layers(self) -> None:
        """In training, run what follows each layer's attention through ``torch.compile``."""
        raise InputError(
            f"`model.compile_layers` is for bert, nezha and roformer, not {self.architecture}. Leave it out."
        )

    def use_eager_attention(self) -> None:
        """For devices whose fused attention has no dropout."""
        return


class ExportHead(NamedTuple):
    """A head in the terms of transformers and ONNX. It reads every token's hidden state, or the first token's."""

    kind: Literal["TokenClassification", "SequenceClassification"]
    layers: nn.Sequential
    labels: list[str]
    problem_type: str | None = None
    crf: CRF | None = None
    tags_cls_and_sep: bool = False  # the CRF also reads [CLS] and [SEP]


class Head(Protocol):
    """An ``nn.Module`` whose ``forward(hidden, batch)`` turns ``[outputs, hidden]`` into scores of any form."""

    prefix: str = "head"  # of its tensors' names
    input_dropout: bool = True  # whether the backbone's dropout is applied to what it reads
    optional: tuple[str, ...] = ()  # the names of tensors that start from scratch if a checkpoint lacks them
    __call__: Callable[..., Any]
    parameters: Callable[..., Any]

    def targets(self, examples: Sequence[Example]) -> Any:
        """The tensors that ``loss`` needs, on the CPU."""

    def loss(self, scores: Any, batch: Batch) -> Tensor:
        """The sum over the batch's ``count`` terms."""

    def divergence(self, first: Any, second: Any, batch: Batch) -> Tensor:
        """How far two passes' predictions are apart, summed as ``loss`` is. By default, scores are softmax logits."""
        return softmax_divergence(first, second)

    def divergence_from(self, teacher: "Head", scores: Any, teacher_scores: Any, batch: Batch) -> Tensor:
        """``divergence``, where the second scores are those of another head of this kind."""
        return self.divergence(scores, teacher_scores, batch)

    def decode(self, scores: Any, batch: Batch) -> list[Any]:
        """Plain values for each example, from which its processor makes a prediction."""

    def logits(self, scores: Any, batch: Batch) -> Tensor:
        """For ``outputs=["logits"]``: ``[records, ...]``, padded with zeros."""
        return batch.output_index.pad(scores)

    def param_groups(self, optim: OptimSettings) -> list[ParamGroup]:
        return [(self.parameters(), max(1e-3, optim.lr) if optim.head_lr is None else optim.head_lr)]

    def row_names(self) -> dict[str, list[RowName]]:
        """For each tensor whose size depends on the labels, what its rows stand for."""
        return {}

    def for_export(self) -> ExportHead | None:
        return None


@dataclass(frozen=True)
class Network:
    """It is no module itself, so that the tensors' saved names begin with those of its two parts."""

    backbone: Backbone
    head: Head

    @cached_property
    def parts(self) -> nn.ModuleDict:
        modules: dict[str, Any] = {"backbone": self.backbone, self.head.prefix: self.head}
        return nn.ModuleDict(modules)

    def collate(self, examples: Sequence[Example], *, single_forward: bool = False) -> Batch:
        """``single_forward`` is for FSDP, under which all ranks must call each layer equally often."""
        inputs = [tokens for example in examples for tokens in example.inputs]
        chunks = batch_slices(
            [len(tokens.ids) for tokens in inputs], len(inputs), inf if single_forward else MAX_BATCH_TOKENS
        )
        packed = [self.backbone.pack(inputs[chunk], single_forward=single_forward) for chunk in chunks]
        outputs = Ragged.of([sum(len(tokens.output_positions) for tokens in example.inputs) for example in examples])
        return Batch(tuple(examples), packed, outputs, self.head.targets(examples))

    def __call__(self, batch: Batch) -> Any:
        """The head's scores."""
        return self.score(torch.cat([self.backbone.encode(packed) for packed in batch.inputs]), batch)

    def score(self, hidden: Tensor, batch: Batch) -> Any:
        if self.head.input_dropout:
            hidden = dropout(hidden, self.backbone.dropout_rate, self.parts["backbone"].training)
        return self.head(hidden, batch)

    def for_inference(self) -> "Network":
        """This network if it is in eval mode. Otherwise a copy in eval mode that shares its tensors."""
        if not any(module.training for part in self.parts.values() for module in part.modules()):
            return self
        plain = (x for module in self.parts.modules() for x in vars(module).values() if isinstance(x, Tensor))
        view = copy.deepcopy(self, {id(x): x for x in (*self.parts.parameters(), *self.parts.buffers(), *plain)})
        view.parts.eval()
        return view
