"""Builds the network under a task, from a checkpoint or from scratch, to fit a tokenizer."""

import os
from collections.abc import Mapping
from typing import Any

from torch import nn

from lit_s2s import hardware, hub
from lit_s2s.errors import InputError, log
from lit_s2s.nn.config import EncoderConfig
from lit_s2s.nn.encoder import Encoder
from lit_s2s.nn.families import family_of
from lit_s2s.nn.foreign import TransformersModel, merged_settings
from lit_s2s.nn.generators import CausalModel, EncoderDecoderModel
from lit_s2s.storage.pretrained import Pretrained
from lit_s2s.tokenization.tokenizer import Tokenizer

Backbone = Encoder | TransformersModel

_WRAPPERS = {"encoder": TransformersModel, "causal": CausalModel, "encoder_decoder": EncoderDecoderModel}


def build_backbone(
    source: Pretrained | None, architecture: str, overrides: Mapping[str, Any], tokenizer: Tokenizer | None = None
) -> Backbone:
    """``architecture`` counts only where there is no ``source``."""
    hardware.disable_cudnn_attention()
    architecture, stored = (source.architecture, source.config) if source else (architecture, {})
    tokens = len(tokenizer) if tokenizer else 0
    if isinstance(rows := overrides.get("vocab_size"), int) and rows < tokens:
        raise InputError(f"model.config.vocab_size is below the tokenizer's {tokens} tokens. Leave it out.")
    family = family_of(architecture)
    if family == "bert":
        return _build_ours(source, architecture, stored, overrides, tokens)

    settings = merged_settings(architecture, stored if source else {"vocab_size": tokens}, overrides)
    wanted_rows = max(settings.get("vocab_size", 0), tokens)
    settings |= {"vocab_size": stored["vocab_size"]} if "vocab_size" in stored else {}
    special_ids = token_settings(tokenizer, architecture) if tokenizer else {}
    folder = hub.locate(source.name, weights=True) if source and not source.is_ours else None
    model = _WRAPPERS[family](architecture, settings | ({} if source else special_ids), folder)
    if source and source.is_ours:
        source.weights.fill(model, "backbone")
    if wanted_rows > (rows := len(model.word_vectors)):
        model.revise_vocabulary([[row] if row < rows else range(rows) for row in range(wanted_rows)])
    model.model.config.update(special_ids)
    return model


def token_settings(tokenizer: Tokenizer, architecture: str) -> dict[str, int | None]:
    """The special ids of a transformers config. They always come from the tokenizer."""
    end, pad = tokenizer.end, tokenizer.find_id("pad")
    # An embedding learns nothing for its padding id, so that must not be the end token.
    ids = {
        "bos_token_id": (tokenizer.opening or [end])[0],
        "eos_token_id": end,
        "pad_token_id": None if pad == end else pad,
    }
    if family_of(architecture) == "encoder_decoder":
        ids["decoder_start_token_id"] = decoder_opening(tokenizer, architecture)[0]
    return ids


def decoder_opening(tokenizer: Tokenizer, architecture: str) -> list[int]:
    """What an encoder-decoder's decoder reads before the first token of a target."""
    if "bart" in architecture:
        return [tokenizer.end, *tokenizer.opening]
    if tokenizer.kind == "wordpiece":
        return tokenizer.opening
    pad = tokenizer.find_id("pad")
    return [tokenizer.end if pad is None else pad]


def _build_ours(
    source: Pretrained | None, architecture: str, stored: Mapping[str, Any], overrides: Mapping[str, Any], tokens: int
) -> Encoder:
    if source and tokens > stored.get("vocab_size", tokens):
        log.warning(
            "The tokenizer has %d tokens and the checkpoint %d. The rest start new.", tokens, stored["vocab_size"]
        )
    if tokens:
        stored = {**stored, "vocab_size": max(stored.get("vocab_size", 0), tokens)}
    config = EncoderConfig.read(architecture, stored, overrides)  # before any weights are fetched
    if source is None:
        return Encoder(config)
    if source.weights.has_untied_head():
        config = EncoderConfig.read(architecture, {**stored, "tie_word_embeddings": False}, overrides)
    encoder = Encoder(config)
    source.weights.fill(encoder, "backbone")
    return encoder


def load_encoder(name: str | os.PathLike[str], **config: Any) -> nn.Module:
    """The encoder of a hub id or a folder, in eval mode. Keywords override its architecture settings."""
    source = Pretrained(name)
    backbone = build_backbone(source, source.architecture, config)
    return (backbone if isinstance(backbone, Encoder) else backbone.reader()).eval()
