"""The special ids in a transformers config. They come from the tokenizer, as many published configs have stale ones."""

from collections.abc import Mapping
from typing import Any

from lit_s2s.errors import InputError
from lit_s2s.processing.spec import T5_TYPES, ModelSpec, family_of
from lit_s2s.tokenization.tokenizer import Tokenizer

START = "decoder_start_token_id"
_ROLE_OF = {"bos_token_id": "cls", "eos_token_id": "sep"}


def special_ids(tokenizer: Tokenizer, architecture: str, start: int | None = None) -> dict[str, int | None]:
    """``start`` is the first token that a decoder reads, if it is not the usual one."""
    end, pad = tokenizer.eos_id, tokenizer.find_id("pad")
    # An embedding learns nothing for its padding id, so that must not be the end token.
    ids = {
        "bos_token_id": (tokenizer.bos_ids or [end])[0],
        "eos_token_id": end,
        "pad_token_id": None if pad == end else pad,
    }
    if family_of(architecture) != "encoder_decoder":
        return ids
    if start is not None:
        _check_id(START, start, tokenizer)
    elif "bart" in architecture:
        start = end
    elif tokenizer.kind == "wordpiece" and tokenizer.bos_ids:
        start = tokenizer.bos_ids[0]
    else:
        start = end if pad is None else pad
    return ids | {START: start}


def decoder_prefix(spec: ModelSpec[Any]) -> list[int]:
    """What an encoder-decoder's decoder reads before the first token of a target. Other models have none."""
    if not spec.is_encoder_decoder:
        return []
    start, tokenizer = spec.config[START], spec.tokenizer
    return [start, *tokenizer.bos_ids] if "bart" in spec.architecture and start == tokenizer.eos_id else [start]


def with_overridden_ids(tokenizer: Tokenizer, overrides: Mapping[str, Any]) -> Tokenizer:
    """The tokenizer with the user's start and end tokens. A ``bos_token_id`` of None leaves the start token out."""
    specials = {}
    for name, role in _ROLE_OF.items():
        if name == "bos_token_id" and overrides.get(name, 0) is None:
            specials[role] = ""
        elif name in overrides:
            _check_id(name, overrides[name], tokenizer)
            specials[role] = tokenizer.names[overrides[name]]
    return tokenizer.with_roles(specials) if specials else tokenizer


def differing_ids(published: Mapping[str, Any], tokenizer: Tokenizer, architecture: str) -> dict[str, int]:
    """The start and end ids of a published generator that are not the ones that we would take."""
    if family_of(architecture) == "encoder":
        return {}
    ours = special_ids(tokenizer, architecture)
    theirs = {name: published.get(name) for name in ("eos_token_id", START) if name in ours}
    if architecture in T5_TYPES and tokenizer.kind == "wordpiece" and theirs["eos_token_id"] != tokenizer.eos_id:
        return {}  # T5-Pegasus and UER's T5 keep the ids of T5's own vocabulary
    return {name: n for name, n in theirs.items() if isinstance(n, int) and n in tokenizer.names and n != ours[name]}


def _check_id(name: str, value: object, tokenizer: Tokenizer) -> None:
    if type(value) is not int or value not in tokenizer.names:
        raise InputError(f"`model.config.{name}` is {value}. It must be a token's id, from 0 to {len(tokenizer) - 1}.")
