"""Loads the tokenizer that the settings name, or trains one on the data."""

import string
from dataclasses import replace
from pathlib import Path
from typing import Any

from lit_s2s.data.corpus import Corpus
from lit_s2s.disk_cache import cached, fingerprint
from lit_s2s.errors import InputError, log
from lit_s2s.schema import TokenizerSettings
from lit_s2s.tokenization.loading import load_tokenizer, save_tokenizer, word_splitter
from lit_s2s.tokenization.subwords import train_bpe, train_sentencepiece
from lit_s2s.tokenization.tokenizer import Tokenizer
from lit_s2s.tokenization.wordpiece import train_wordpiece

_METHOD = 1  # part of the fingerprint; raise it whenever the same text would give another vocabulary
_SAMPLE_CHARACTERS = 30_000_000  # trainers hold their text in memory, and more of it hardly changes a vocabulary


def named_tokenizer(settings: TokenizerSettings, pretrained: str | None) -> Tokenizer | None:
    """The tokenizer that these settings or the checkpoint name, if there is one."""
    name = settings.path or pretrained
    if settings.state or not name:
        return Tokenizer.from_state(settings.state, settings.pre_tokenize or None) if settings.state else None
    tokenizer = load_tokenizer(
        name, lowercase=settings.lowercase, pre_tokenize=settings.pre_tokenize, user_dict=settings.user_dict
    )
    if settings.kind not in ("auto", tokenizer.kind):
        raise InputError(
            f"its tokenizer is {tokenizer.kind}, not {settings.kind}, and a new vocabulary would not fit its weights. "
            "Set tokenizer=auto, or start from scratch with `model.pretrained=null` and no `tokenizer.path`.",
            name,
        )
    if settings.path and pretrained:
        log.warning("The weights of %s are used with %s. Its ids must mean what theirs do.", pretrained, settings.path)
    return tokenizer


def trained_tokenizer(settings: TokenizerSettings, corpus: Corpus, usual: Any = "auto") -> Tokenizer:
    """Trained once, by whichever rank or run comes first. ``usual`` is the architecture's usual kind."""
    splits_words = settings.pre_tokenize or settings.user_dict or settings.lowercase
    chosen = replace(settings, kind=usual) if settings.kind == "auto" and not splits_words else settings
    splitter = word_splitter(settings.pre_tokenize, settings.user_dict, bool(settings.lowercase), {})
    words = splitter and (splitter.fingerprint, splitter.user_words)
    key = fingerprint(_METHOD, corpus.fingerprint, chosen.kind, settings.vocab_size, settings.lowercase, words)
    folder = cached("tokenizers", key, lambda folder: train_into(chosen, folder, corpus))
    return load_tokenizer(folder, pre_tokenize=settings.pre_tokenize)


def train_into(settings: TokenizerSettings, folder: Path, corpus: Corpus) -> None:
    lowercase = bool(settings.lowercase)
    splitter = word_splitter(settings.pre_tokenize, settings.user_dict, lowercase, {})
    if settings.kind in ("bpe", "sentencepiece") and (lowercase or splitter):
        raise InputError(
            f"tokenizer={settings.kind} takes text as it is. Leave out lowercase, pre_tokenize and user_dict."
        )
    texts, characters = _sample(corpus)
    if not texts:
        raise InputError("there is no text in it. Name files that hold some.", corpus.name)
    if settings.kind == "bpe":
        backend = train_bpe(texts, settings.vocab_size)
    elif settings.kind == "sentencepiece":
        backend, original = train_sentencepiece(texts, settings.vocab_size)
        (folder / "spiece.model").write_bytes(original)
    else:
        exact = settings.kind == "wordpiece" and not (lowercase or splitter)
        texts += sorted(characters | set(string.printable if exact else ()))  # it has no bytes to fall back on
        backend = train_wordpiece(texts, settings.vocab_size, exact=exact, lowercase=lowercase, splitter=splitter)
    save_tokenizer(Tokenizer(backend, splitter), folder)


def _sample(corpus: Corpus) -> tuple[list[str], set[str]]:
    """The whole text or, of a large corpus, an even share; and every character in the whole."""
    texts: list[str] = []
    characters: set[str] = set()
    stride, size = 1, 0
    for number, piece in enumerate(corpus):
        characters.update(text := piece.text.encode(errors="replace").decode())
        if number % stride == 0:
            texts.append(text)
            size += len(text)
        if size > _SAMPLE_CHARACTERS:
            texts, stride = texts[::2], stride * 2
            size = sum(map(len, texts))
    return texts, characters
