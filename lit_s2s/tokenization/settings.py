"""The ``tokenizer`` group: load the one that is named, or else train one on the data."""

import string
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from lit_s2s.data.corpus import Corpus
from lit_s2s.disk_cache import cached, fingerprint
from lit_s2s.errors import InputError, log
from lit_s2s.tokenization.loading import load_tokenizer, save_tokenizer, word_splitter
from lit_s2s.tokenization.subwords import train_bpe, train_sentencepiece
from lit_s2s.tokenization.tokenizer import Kind, Tokenizer
from lit_s2s.tokenization.wordpiece import train_wordpiece

_METHOD = 1  # part of the fingerprint; raise it whenever the same text would give another vocabulary
_SAMPLE_CHARACTERS = 30_000_000  # trainers hold their text in memory, and more of it hardly changes a vocabulary


@dataclass
class TokenizerSettings:
    kind: Kind | Literal["auto"] = "auto"
    path: str | None = None
    vocab_size: int = 30_000  # the most tokens in a vocabulary that is trained
    lowercase: bool | None = None
    pre_tokenize: str | Literal[False] | None = None  # False reads a vocabulary of words by character
    user_dict: str | None = None
    state: dict[str, Any] | None = None  # a whole tokenizer, as checkpoints hold it

    def load(self, pretrained: str | None) -> Tokenizer | None:
        """The tokenizer that these settings or the checkpoint name, if there is one."""
        name = self.path or pretrained
        if self.state or not name:
            return Tokenizer.from_state(self.state, self.pre_tokenize or None) if self.state else None
        tokenizer = load_tokenizer(
            name, lowercase=self.lowercase, pre_tokenize=self.pre_tokenize, user_dict=self.user_dict
        )
        if self.kind not in ("auto", tokenizer.kind):
            raise InputError(
                f"its tokenizer is {tokenizer.kind}, not {self.kind}, and a new vocabulary would not fit its weights. "
                "Set tokenizer=auto, or start from scratch with model.pretrained=null and no tokenizer.path.",
                name,
            )
        if self.path and pretrained:
            log.warning("The weights of %s are used with %s. Its ids must mean what theirs do.", pretrained, self.path)
        return tokenizer

    def train(self, corpus: Corpus, usual: Kind | Literal["auto"] = "auto") -> Tokenizer:
        """Train once, whichever rank or run comes first. ``usual`` is the kind that the architecture goes with."""
        splits_words = self.pre_tokenize or self.user_dict or self.lowercase
        chosen = replace(self, kind=usual) if self.kind == "auto" and not splits_words else self
        splitter = word_splitter(self.pre_tokenize, self.user_dict, bool(self.lowercase), {})
        words = splitter and (splitter.name, splitter.user_words)
        key = fingerprint(_METHOD, corpus.fingerprint, chosen.kind, self.vocab_size, self.lowercase, words)
        folder = cached("tokenizers", key, lambda folder: chosen.train_into(folder, corpus))
        return load_tokenizer(folder, pre_tokenize=self.pre_tokenize)

    def train_into(self, folder: Path, corpus: Corpus) -> None:
        lowercase = bool(self.lowercase)
        splitter = word_splitter(self.pre_tokenize, self.user_dict, lowercase, {})
        if self.kind in ("bpe", "sentencepiece") and (lowercase or splitter):
            raise InputError(
                f"tokenizer={self.kind} takes text as it is. Leave out lowercase, pre_tokenize and user_dict."
            )
        texts, characters = _sample(corpus)
        if not texts:
            raise InputError("there is no text in it. Name files that hold some.", corpus.name)
        if self.kind == "bpe":
            backend = train_bpe(texts, self.vocab_size)
        elif self.kind == "sentencepiece":
            backend, original = train_sentencepiece(texts, self.vocab_size)
            (folder / "spiece.model").write_bytes(original)
        else:
            exact = self.kind == "wordpiece" and not (lowercase or splitter)
            texts += sorted(characters | set(string.printable if exact else ()))  # it has no bytes to fall back on
            backend = train_wordpiece(texts, self.vocab_size, exact=exact, lowercase=lowercase, splitter=splitter)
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
