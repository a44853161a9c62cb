"""The tokenizer that every task uses."""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import tokenizers

from lit_s2s.errors import InputError
from lit_s2s.tokenization.detokenize import Word, join_words
from lit_s2s.tokenization.words import WordSplitter

_SPECIAL_NAMES = {
    "pad": ("[PAD]", "<pad>"),
    "unk": ("[UNK]", "<unk>"),
    "cls": ("[CLS]", "<s>", "<cls>", "<bos>"),
    "sep": ("[SEP]", "</s>", "<sep>", "<eos>"),
    "mask": ("[MASK]", "<mask>"),
}
_SURROGATE = re.compile("[\ud800-\udfff]")  # legal in a Python string, not in a Rust one


class Encoding(NamedTuple):
    ids: list[int]
    offsets: list[tuple[int, int]]  # [start, end) in code points of the text as it was given


class Tokenizer:
    """A ``tokenizers`` pipeline, optionally after a word splitter. It adds no special tokens; tasks do."""

    def __init__(self, backend: tokenizers.Tokenizer, splitter: WordSplitter | None = None) -> None:
        self.backend = backend
        self.splitter = splitter
        backend.no_padding()
        backend.no_truncation()
        self.vocab: dict[str, int] = backend.get_vocab()
        self.specials = {
            role: name for role, names in _SPECIAL_NAMES.items() for name in reversed(names) if name in self.vocab
        }
        backend.add_special_tokens(list(self.specials.values()))
        self.unk_id = self.vocab.get(self.specials.get("unk", ""))
        self.is_wordpiece = isinstance(backend.model, tokenizers.models.WordPiece)
        self.lowercase = bool(getattr(backend.normalizer, "lowercase", False))
        self._size = max(self.vocab.values()) + 1
        if splitter and not self.is_wordpiece:
            raise InputError("tokenizer.pre_tokenize works with WordPiece only. Leave it out for this checkpoint.")

    def __len__(self) -> int:
        return self._size

    def special_id(self, role: str) -> int:
        if role not in self.specials:
            names = " or ".join(_SPECIAL_NAMES[role])
            raise InputError(f"The vocabulary has no {names}, which this task needs. Use a BERT-style vocabulary.")
        return self.vocab[self.specials[role]]

    def encode(self, text: str) -> Encoding:
        return self.encode_batch([text])[0]

    def encode_batch(self, texts: Sequence[str]) -> list[Encoding]:
        texts = [_SURROGATE.sub("\ufffd", text) for text in texts]
        if self.splitter:
            return [self._encode_words(text, self.splitter) for text in texts]
        return [Encoding(e.ids, e.offsets) for e in self.backend.encode_batch(texts, add_special_tokens=False)]

    def tokenize(self, text: str) -> list[str]:
        return [self.backend.id_to_token(token) or "" for token in self.encode(text).ids]

    def decode(self, ids: Sequence[int], source: str = "") -> str:
        """Text as a person would type it. Words that occur in ``source`` get their spelling from there."""
        hidden = {self.vocab[name] for role, name in self.specials.items() if role in ("pad", "cls", "sep")}
        ids = [token for token in ids if token not in hidden]
        if not self.is_wordpiece:
            return self.backend.decode(ids, skip_special_tokens=False)
        words = self._words(Encoding(ids, [(0, 0)] * len(ids)))
        return join_words(words, self._words(self.encode(source)), source)

    def state(self) -> dict[str, Any]:
        """Plain values from which ``from_state`` rebuilds this tokenizer with no other file."""
        return {
            "pipeline": self.backend.to_str(),
            "pre_tokenize": self.splitter.name if self.splitter else None,
            "user_words": self.splitter.user_words if self.splitter else [],
        }

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Tokenizer":
        splitter = WordSplitter(state["pre_tokenize"], state["user_words"]) if state["pre_tokenize"] else None
        return cls(tokenizers.Tokenizer.from_str(state["pipeline"]), splitter)

    def _words(self, encoding: Encoding) -> list[Word]:
        words: list[Word] = []
        for token, (start, end) in zip(*encoding, strict=True):
            piece = self.backend.id_to_token(token) or ""
            if piece.startswith("##") and len(piece) > 2:
                head = words.pop() if words else Word("", start, start)
                words.append(Word(head.text + piece[2:], head.start, end))
            elif piece:
                words.append(Word(piece, start, end))
        return words

    def _encode_words(self, text: str, splitter: WordSplitter) -> Encoding:
        """A word in the vocabulary is one token; any other word takes the ordinary WordPiece path."""
        folded = fold_case(text) if self.lowercase else text
        spans, position = [], 0
        for index, part in enumerate(re.split(f"({'|'.join(map(re.escape, self.specials.values()))})", text)):
            is_special = index % 2
            found = [(0, len(part))] if is_special else splitter.spans(folded[position : position + len(part)])
            spans += [(position + start, position + end) for start, end in found]
            position += len(part)
        pieces = self.backend.encode([text[a:b] for a, b in spans], is_pretokenized=True, add_special_tokens=False)
        encoding = Encoding([], [])
        for word, group in groupby(zip(pieces.word_ids, pieces.ids, pieces.offsets, strict=True), lambda p: p[0]):
            start, end = spans[word]
            tokens = [(token, (start + a, start + b)) for _, token, (a, b) in group]
            if folded[start:end] in self.vocab and len(tokens) > 1:
                tokens = [(self.vocab[folded[start:end]], (start, end))]
            encoding.ids.extend(token for token, _ in tokens)
            encoding.offsets.extend(span for _, span in tokens)
        return encoding


def fold_case(text: str) -> str:
    """Lower case with every character in its place: İ alone would grow to two."""
    return text.replace("İ", "i").lower()
