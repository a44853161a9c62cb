"""Builds a backbone, from a checkpoint or from scratch, to fit a tokenizer."""

import os
from collections.abc import Mapping
from typing import Any

from torch import nn

from lit_s2s import hardware, hub
from lit_s2s.errors import InputError, log
from lit_s2s.nn.backbones.config import EncoderConfig
from lit_s2s.nn.backbones.encoder import Encoder
from lit_s2s.nn.backbones.hf import TransformersModel, is_saved_config, merged_settings
from lit_s2s.nn.backbones.hf_generators import CausalModel, EncoderDecoderModel
from lit_s2s.nn.network import Backbone
from lit_s2s.processing.spec import family_of
from lit_s2s.processing.special_tokens import START, differing_ids, special_ids
from lit_s2s.storage.pretrained import Pretrained
from lit_s2s.tokenization.tokenizer import Tokenizer

_WRAPPERS = {"encoder": TransformersModel, "causal": CausalModel, "encoder_decoder": EncoderDecoderModel}


def build_backbone(
    source: Pretrained | None, architecture: str, overrides: Mapping[str, Any], tokenizer: Tokenizer | None = None
) -> Backbone:
    """``architecture`` counts only where there is no ``source``."""
    hardware.expect_many_shapes()
    architecture, stored = (source.architecture, source.config) if source else (architecture, {})
    tokens = len(tokenizer) if tokenizer else 0
    if isinstance(rows := overrides.get("vocab_size"), int) and rows < tokens:
        raise InputError(f"`model.config.vocab_size` is below the tokenizer's {tokens} tokens. Leave it out.")
    family = family_of(architecture)
    if family == "bert":
        return _build_ours(source, architecture, stored, overrides, tokens)

    if not is_saved_config(overrides):
        settable = ("bos_token_id", "eos_token_id", START) if source else ()
        if name := next((name for name in overrides if name.endswith("_token_id") and name not in settable), None):
            raise InputError(f"`model.config.{name}` comes from the tokenizer. Leave it out.")
    settings = merged_settings(architecture, stored if source else {"vocab_size": tokens}, overrides)
    needed_rows = max(settings.get("vocab_size", 0), tokens)
    settings |= {"vocab_size": stored["vocab_size"]} if "vocab_size" in stored else {}
    start = overrides.get(START, stored.get(START) if source and source.is_ours else None)
    ids = special_ids(tokenizer, architecture, start) if tokenizer else {}
    if tokenizer and source and not source.is_ours:
        for name, published in differing_ids(stored, tokenizer, architecture).items():
            if name not in overrides:
                log.warning(
                    f"The config of {source.name} has {name}={published}, and this takes {ids[name]} from its "
                    f"tokenizer. To keep the published id, set model.config.{name}={published}."
                )
    folder = hub.locate(source.name, weights=True) if source and not source.is_ours else None
    model = _WRAPPERS[family](architecture, settings | ({} if source else ids), folder)
    if source and source.is_ours:
        source.weights.load_into(model, "backbone")
    if needed_rows > (rows := len(model.word_embeddings)):
        model.revise_vocabulary([[row] if row < rows else range(rows) for row in range(needed_rows)])
    model.model.config.update(ids)
    return model


def _build_ours(
    source: Pretrained | None, architecture: str, stored: Mapping[str, Any], overrides: Mapping[str, Any], tokens: int
) -> Encoder:
    if source and tokens > stored.get("vocab_size", tokens):
        log.warning(
            "The tokenizer has %d tokens and the checkpoint %d. The extra embeddings are new.",
            tokens,
            stored["vocab_size"],
        )
    if tokens:
        stored = {**stored, "vocab_size": max(stored.get("vocab_size", 0), tokens)}
    config = EncoderConfig.read(architecture, stored, overrides)  # before any weights are fetched
    if source is None:
        return Encoder(config)
    weights = source.weights
    if weights.has_untied_head():
        stored = {**stored, "tie_word_embeddings": False}
    if weights["backbone.embeddings.words.weight"].shape[1] == stored.get("hidden_size") != config.word_size:
        stored = {**stored, "embedding_size": None}  # NEZHA's configs have ALBERT's 128, which its code ignores
    encoder = Encoder(EncoderConfig.read(architecture, stored, overrides))
    weights.load_into(encoder, "backbone")
    if unused := weights.unknown_encoder_tensors():
        log.warning(
            f"{source.name} has tensors that {architecture} does not use, such as {unused[0]}, so its outputs will "
            "differ from its publisher's. Check the model_type in its config.json."
        )
    return encoder


def load_encoder(name: str | os.PathLike[str], **config: Any) -> nn.Module:
    """The encoder of a hub id or a folder, in eval mode. Keywords override its architecture settings."""
    source = Pretrained(name)
    return build_backbone(source, source.architecture, config).base_model().eval()
