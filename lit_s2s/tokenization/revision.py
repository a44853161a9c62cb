"""Trimming a vocabulary to a corpus, and extending it with words."""

import json
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple

import tokenizers

from lit_s2s.tokenization.tokenizer import Tokenizer, fold_case


class Revision(NamedTuple):
    tokenizer: Tokenizer
    origins: list[list[int]]  # for each new id, the old ids whose embeddings are averaged for it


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
    """Make each word one token and, where spaces belong to tokens, each Latin word after a space too.

    A word goes into the model itself wherever it can. An added token would also match inside longer words, and
    would cut the text around it, which changes how SentencePiece sees the spaces there.
    """
    state = tokenizer.state()
    pipeline = json.loads(state["pipeline"])
    model, origins = pipeline["model"], {name: [number] for number, name in sorted(tokenizer.names.items())}
    scores = dict(model["vocab"]) if model["type"] == "Unigram" else {}
    in_model: dict[str, float] = {}
    added: list[str] = []
    for word in dict.fromkeys(fold_case(word) if tokenizer.lowercase else word for word in words):
        is_plain = word.isascii() and word.islower()  # "iPhone" must match next to Chinese too, where BPE sees no edge
        for form in (word, f" {word}") if word[:1].isascii() and not tokenizer.is_lossy_wordpiece else (word,):
            ids, parts = tokenizer.encode(form).ids, _pre_tokens(tokenizer, form)
            if not ids or (len(ids) == 1 and ids[0] != tokenizer.unk_id):
                continue
            if scores:
                name = "".join(parts) if form != word else "".join(parts).removeprefix("▁")
                # A Latin word scores just above its pieces, so longer words do not use it. Any other always wins.
                in_model[name] = 1 + sum(scores.get(tokenizer.names[i], 0) for i in ids) if form.isascii() else 0.0
            elif len(parts) == 1 and (model["type"] == "WordPiece" or (tokenizer.is_byte_level and is_plain)):
                in_model[name := parts[0]] = 0
            else:
                added.append(name := form)
            origins.setdefault(name, ids)
        if state["pre_tokenize"] == "jieba":
            state["user_words"] = [*state["user_words"], word]

    fresh = {name: score for name, score in in_model.items() if name not in tokenizer.vocab}
    if scores:
        model["vocab"] += map(list, fresh.items())
    else:
        model["vocab"] |= dict.fromkeys(fresh)
        if fresh and model["type"] == "BPE":
            model["ignore_merges"] = True  # a word in the vocabulary is then a token, though no merge leads to it
    own = len(model["vocab"]) - len(fresh)  # tokens that were added to the model earlier stay after all of its own
    old = list(origins)[: len(tokenizer.names)]
    _renumber(pipeline, {name: number for number, name in enumerate([*old[:own], *fresh, *old[own:]])})
    backend = tokenizers.Tokenizer.from_str(json.dumps(pipeline))
    by_rule = (
        tokenizer.is_lossy_wordpiece
    )  # BERT's normalizer folds case and puts spaces around Chinese, so words can be told
    backend.add_tokens(
        [tokenizers.AddedToken(w, single_word=by_rule and w.isascii(), normalized=by_rule) for w in added]
    )
    revised = Tokenizer.from_state(state | {"pipeline": backend.to_str()})
    return Revision(revised, [origins[name] for _, name in sorted(revised.names.items())])


def _pre_tokens(tokenizer: Tokenizer, text: str) -> list[str]:
    """The pieces that the model is given, in its own spelling."""
    backend = tokenizer.backend
    text = backend.normalizer.normalize_str(text) if backend.normalizer else text
    return [part for part, _ in backend.pre_tokenizer.pre_tokenize_str(text)] if backend.pre_tokenizer else [text]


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
