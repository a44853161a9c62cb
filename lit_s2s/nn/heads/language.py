"""Heads that predict tokens of the vocabulary."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lit_s2s.errors import InputError
from lit_s2s.nn.backbones.encoder import ACTIVATIONS, Encoder, initialize
from lit_s2s.nn.backbones.hf_decoder import GeneratorDecoder
from lit_s2s.nn.backbones.unilm_decoder import UniLMDecoder
from lit_s2s.nn.lm_loss import OutputLayer
from lit_s2s.nn.network import Batch, Head, ParamGroup
from lit_s2s.nn.packing import concatenate
from lit_s2s.processing.base import Example, Tokens
from lit_s2s.processing.spec import ModelSpec
from lit_s2s.schema import OptimSettings


def build_head(spec: ModelSpec[Any], backbone: Any) -> "LanguageHead":
    return (BertLmHead if spec.family == "bert" else GeneratorHead)(spec, backbone)


class LanguageHead(nn.Module, Head):
    """Its scores are the output layer's input, ``[outputs, features]``, so that no batch of logits is ever held."""

    prefix, input_dropout = "lm_head", False

    def __init__(self, spec: ModelSpec[Any], backbone: Any) -> None:
        super().__init__()
        vars(self)["backbone"] = backbone  # not as a submodule, or a tied tensor would be saved under two names
        self.prepacked_output: nn.Module | None = None
        self.label_smoothing = getattr(spec.settings, "label_smoothing", 0.0)
        self._special_ids = [*spec.tokenizer.reserved_ids(), *range(len(spec.tokenizer), len(backbone.word_embeddings))]

    @abstractmethod
    def output_layer(self) -> OutputLayer: ...

    @abstractmethod
    def decoder(self, prompts: Sequence[Tokens], banned: Tensor, max_length: int) -> Any:
        """A ``Decoder`` for the search. ``banned`` is ``[prompts, vocabulary]``."""

    def active_output_layer(self) -> OutputLayer:
        """In int8 or half precision, if the network has been prepacked."""
        return self.output_layer()._replace(prepacked=self.prepacked_output)

    def vocabulary_logits(self, features: Tensor) -> Tensor:
        return self.active_output_layer().logits(features)

    def special_token_mask(self) -> Tensor:
        """``[vocabulary]``: special tokens, sentinels, and rows that the tokenizer has no token for."""
        weight = self.output_layer().weight
        mask = torch.zeros(len(weight), dtype=torch.bool, device=weight.device)
        mask[self._special_ids] = True
        return mask

    def targets(self, examples: Sequence[Example]) -> Tensor:
        return concatenate([example.target for example in examples])

    def loss(self, scores: Tensor, batch: Batch) -> Tensor:
        smoothing = self.label_smoothing if self.training else 0.0
        return self.active_output_layer().loss_sum(scores, batch.targets, smoothing)

    def divergence(self, first: Tensor, second: Tensor, batch: Batch) -> Tensor:
        return self.output_layer().divergence(first, second)

    def divergence_from(self, teacher: Any, scores: Tensor, teacher_scores: Tensor, batch: Batch) -> Tensor:
        return self.output_layer().divergence(scores, teacher_scores, teacher.output_layer())

    def decode(self, scores: Tensor, batch: Batch) -> list[list[int]]:
        best = self.vocabulary_logits(scores).masked_fill(self.special_token_mask(), -torch.inf).argmax(1)
        return [row.tolist() for row in best.cpu().split(batch.output_index.mask.sum(1).tolist())]

    def logits(self, scores: Tensor, batch: Batch) -> Tensor:
        return batch.output_index.pad(self.output_layer().logits(scores))  # [records, scored tokens, vocabulary]

    def param_groups(self, optim: OptimSettings) -> list[ParamGroup]:
        return [(self.parameters(), optim.lr if optim.head_lr is None else optim.head_lr)]


class BertLmHead(LanguageHead):
    """BERT's masked-LM head, which also serves UniLM."""

    backbone: Encoder

    def __init__(self, spec: ModelSpec[Any], backbone: Encoder) -> None:
        super().__init__(spec, backbone)
        if spec.task in ("seq2seq", "simbert") and not spec.has_segments:
            raise InputError("UniLM needs two segments and this model has one. Set `model.config.type_vocab_size=2`.")
        config = backbone.config
        self.transform: nn.Module = nn.Linear(config.hidden_size, config.word_size)
        self.norm = nn.LayerNorm(config.word_size, config.layer_norm_eps)
        self.words = None if config.tie_word_embeddings else nn.Embedding(config.vocab_size, config.word_size)
        self.bias = nn.Parameter(torch.zeros(config.vocab_size))
        initialize(self, config.initializer_range)

    def forward(self, hidden: Tensor, batch: Batch | None = None) -> Tensor:
        return self.norm(ACTIVATIONS[self.backbone.config.hidden_act](self.transform(hidden)))

    def output_layer(self) -> OutputLayer:
        return OutputLayer(self.backbone.word_embeddings if self.words is None else self.words.weight, self.bias)

    def decoder(self, prompts: Sequence[Tokens], banned: Tensor, max_length: int) -> UniLMDecoder:
        def logits(hidden: Tensor) -> Tensor:
            return self.vocabulary_logits(self(hidden))

        return UniLMDecoder(self.backbone, logits, self.backbone.pack(prompts).to(banned.device), banned, max_length)


class GeneratorHead(LanguageHead):
    """It has no weights: a generator from transformers holds its own output layer."""

    backbone: Any

    def forward(self, hidden: Tensor, batch: Batch | None = None) -> Tensor:
        return hidden

    def output_layer(self) -> OutputLayer:
        return self.backbone.output_layer()

    def decoder(self, prompts: Sequence[Tokens], banned: Tensor, max_length: int) -> GeneratorDecoder:
        return GeneratorDecoder(self.backbone, self.vocabulary_logits, prompts, banned)
