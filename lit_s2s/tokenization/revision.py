"""Trimming a vocabulary to a corpus, and extending it with words."""

import json
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

import tokenizers

from lit_s2s.tokenization.tokenizer import Tokenizer, fold_case


class Revision(NamedTuple):
    tokenizer: Tokenizer
    origins: list[list[int]]  # for each new id, the old ids whose mean its vectors start as


def trim(tokenizer: Tokenizer, texts: Iterable[str]) -> Revision:
    """Keep what the texts use, so that they tokenize as before, and the least that other text can fall back on."""
    vocab, pipeline = tokenizer.vocab, json.loads(tokenizer.backend.to_str())
    model = pipeline["model"]
    used: set[int] = set(tokenizer.reserved_ids())
    characters = set(map(chr, range(128))) | {"▁"}
    if tokenizer.is_byte_level:
        characters |= set(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    remaining = iter(texts)
    while chunk := list(islice(remaining, 256)):
        characters.update(*chunk)
        used.update(*(encoding.ids for encoding in tokenizer.encode_batch(chunk)))
    kept = {t for t, i in vocab.items() if i in used or t.removeprefix("##") in characters or t.startswith("<0x")}

    merges = [
        (a, b, a + b.removeprefix(model.get("continuing_subword_prefix") or "")) for a, b in model.get("merges", ())
    ]
    for first, second, merged in sorted(merges, key=lambda merge: -len(merge[2])):
        if merged in kept:  # BPE reaches a token only through its parts
            kept |= {first, second}
    new_ids = {token: number for number, token in enumerate(sorted(kept, key=vocab.__getitem__))}
    _renumber(pipeline, new_ids)
    if merges:
        model["merges"] = [[first, second] for first, second, merged in merges if merged in kept]
    revised = Tokenizer.from_state(tokenizer.state() | {"pipeline": json.dumps(pipeline)})
    return Revision(revised, [[vocab[token]] for token in new_ids])


def extend(tokenizer: Tokenizer, words: Sequence[str]) -> Revision:
    """Make each word one token. Words that already are, and blank ones, are passed over."""
    state = tokenizer.state()
    backend = tokenizers.Tokenizer.from_str(state["pipeline"])
    origins = [[number] for number in range(len(tokenizer))]
    for word in dict.fromkeys(fold_case(word) if tokenizer.lowercase else word for word in words):
        pieces = tokenizer.encode(word).ids
        if pieces and (len(pieces) > 1 or pieces[0] == tokenizer.unk_id):
            any_case = tokenizer.lowercase and word != word.upper()
            # A Latin word must stand alone to match, or adding "art" would split "party".
            backend.add_tokens([tokenizers.AddedToken(word, single_word=word.isascii(), normalized=any_case)])
            if backend.token_to_id(word) == len(origins):
                origins.append(pieces)
            if state["pre_tokenize"] == "jieba":
                state["user_words"] = [*state["user_words"], word]
    return Revision(Tokenizer.from_state(state | {"pipeline": backend.to_str()}), origins)


def _renumber(pipeline: dict[str, Any], new_ids: dict[str, int]) -> None:
    model = pipeline["model"]
    if isinstance(model["vocab"], dict):
        model["vocab"] = {token: new_ids[token] for token in model["vocab"] if token in new_ids}
    else:  # a unigram model lists pieces and scores in the order of their ids
        if model["unk_id"] is not None:
            model["unk_id"] = new_ids[model["vocab"][model["unk_id"]][0]]
        model["vocab"] = [entry for entry in model["vocab"] if entry[0] in new_ids]
    added = pipeline["added_tokens"]
    pipeline["added_tokens"] = [
        token | {"id": new_ids[token["content"]]} for token in added if token["content"] in new_ids
    ]
    pipeline["post_processor"] = None  # it holds ids of special tokens, which tasks add for themselves
