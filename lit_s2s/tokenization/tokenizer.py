"""The tokenizer that every task uses."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import count, groupby, takewhile
from typing import Any, Literal, NamedTuple

import tokenizers

from lit_s2s.errors import InputError
from lit_s2s.tokenization.detokenize import Word, join_words, widen_punctuation
from lit_s2s.tokenization.words import WordSplitter

Kind = Literal["wordpiece", "sentencepiece", "bpe"]

# "cls" is whatever opens a text and "sep" whatever ends one.
THEIR_NAMES = {"cls": "bos_token", "sep": "eos_token", "pad": "pad_token", "unk": "unk_token", "mask": "mask_token"}
_USUAL_NAMES = {
    "cls": ("[CLS]", "<s>", "<cls>", "<bos>"),
    "sep": ("[SEP]", "<|endoftext|>", "</s>", "<sep>", "<eos>"),
    "pad": ("[PAD]", "<pad>"),
    "unk": ("[UNK]", "<unk>"),
    "mask": ("[MASK]", "<mask>"),
}
_SENTINEL_NAMES = ("▁<extra_id_{}>", "<extra_id_{}>", "[extra_id_{}]", "extra{}")  # mT5's, T5's, and WordPiece T5s'
_SURROGATE = re.compile("[\ud800-\udfff]")  # legal in a Python string, not in a Rust one


class Encoding(NamedTuple):
    ids: list[int]
    offsets: list[tuple[int, int]]  # [start, end) in code points of the text as it was given


class Tokenizer:
    """A ``tokenizers`` pipeline, optionally after a word splitter. It adds no special tokens; tasks do.

    ``specials`` names the token of each role where it is not the usual one. "" leaves a role empty.
    ``chat_template`` is the Jinja template of a chat model.
    """

    def __init__(
        self,
        backend: tokenizers.Tokenizer,
        splitter: WordSplitter | None = None,
        specials: Mapping[str, str | None] | None = None,
        chat_template: str | None = None,
    ) -> None:
        self.backend, self.splitter, self.chat_template = backend, splitter, chat_template
        backend.no_padding()
        backend.no_truncation()
        self.vocab: dict[str, int] = backend.get_vocab()
        self.names = {number: name for name, number in self.vocab.items()}
        self._size = max(self.names) + 1
        self.is_byte_level = isinstance(backend.decoder, tokenizers.decoders.ByteLevel)
        is_wordpiece = isinstance(backend.model, tokenizers.models.WordPiece)
        self.kind: Kind = "wordpiece" if is_wordpiece else "bpe" if self.is_byte_level else "sentencepiece"
        # BERT's pipeline loses spaces and perhaps case, so its output is restored by rule and from the source.
        self.is_lossy_wordpiece = is_wordpiece and not isinstance(
            backend.pre_tokenizer, tokenizers.pre_tokenizers.Split
        )
        self.lowercase = bool(getattr(backend.normalizer, "lowercase", False))
        if splitter and not self.is_lossy_wordpiece:
            raise InputError("`tokenizer.pre_tokenize` works with BERT's WordPiece only. Leave it out.")

        # A BPE may have learned "<s>" from HTML, so there only the added tokens are taken for special ones.
        added = {token.content for token in backend.get_added_tokens_decoder().values()}
        candidates = added if self.is_byte_level and added else self.vocab
        self.specials = {
            role: name for role, names in _USUAL_NAMES.items() for name in names[::-1] if name in candidates
        }
        self.specials |= {role: name for role, name in (specials or {}).items() if name and name in self.vocab}
        self._empty_roles = {role: name for role, name in (specials or {}).items() if name == ""}
        self.specials = {role: name for role, name in self.specials.items() if role not in self._empty_roles}
        for role in ("cls", "unk"):  # GPT-2 declares its one special token for every role
            if role in self.specials and self.specials[role] == self.specials.get("sep"):
                del self.specials[role]
        backend.add_special_tokens([name for name in self.specials.values() if name not in added])
        self.unk_id = self.find_id("unk")

    def __len__(self) -> int:
        return self._size

    def find_id(self, role: str) -> int | None:
        return self.vocab[self.specials[role]] if role in self.specials else None

    def special_id(self, role: str) -> int:
        if (found := self.find_id(role)) is None:
            raise InputError(f"The vocabulary has none of {', '.join(_USUAL_NAMES[role])}. This task needs one.")
        return found

    @property
    def bos_ids(self) -> list[int]:
        """The token that goes before a text, if the vocabulary has one."""
        return [self.special_id("cls")] if "cls" in self.specials else []

    @property
    def eos_id(self) -> int:
        return self.special_id("sep")

    @property
    def separator_ids(self) -> list[int]:
        """The tokens between the texts of a pair: BERT has one, and RoBERTa and similar models two."""
        return [self.eos_id] * (2 if self.specials.get("sep") == "</s>" else 1)

    @cached_property
    def sentinels(self) -> list[int]:
        """The ids of sentinel 0, 1, and so on. They are found by name, since no two models number them alike."""
        for pattern in _SENTINEL_NAMES:
            if names := list(takewhile(self.vocab.__contains__, map(pattern.format, count()))):
                return [self.vocab[name] for name in names]
        return []

    @cached_property
    def continuations(self) -> list[int]:
        return [i for token, i in self.vocab.items() if token.startswith("##") and self.kind == "wordpiece"]

    def reserved_ids(self) -> list[int]:
        """Every token that is not text."""
        marked = [i for i, token in self.backend.get_added_tokens_decoder().items() if token.special]
        return sorted({*marked, *self.sentinels, *map(self.special_id, self.specials)})

    @cached_property
    def control_ids(self) -> set[int]:
        """The special tokens that a text can spell out by accident."""
        return set(self.reserved_ids()) - {self.unk_id, self.find_id("mask")}

    def with_special_tokens(self, names: Sequence[str]) -> "Tokenizer":
        backend = tokenizers.Tokenizer.from_str(self.backend.to_str())
        backend.add_special_tokens(list(names))
        return Tokenizer(backend, self.splitter, self.specials | self._empty_roles, self.chat_template)

    def with_roles(self, specials: Mapping[str, str]) -> "Tokenizer":
        backend = tokenizers.Tokenizer.from_str(self.backend.to_str())
        return Tokenizer(backend, self.splitter, {**self.specials, **self._empty_roles, **specials}, self.chat_template)

    def encode(self, text: str) -> Encoding:
        return self.encode_batch([text])[0]

    def encode_batch(self, texts: Sequence[str], *, offsets: bool = True) -> list[Encoding]:
        texts = [_SURROGATE.sub("\ufffd", text) for text in texts]
        if self.splitter:
            return [self._encode_words(text, self.splitter) for text in texts]
        if not offsets:
            return [Encoding(e.ids, []) for e in self.backend.encode_batch_fast(texts, add_special_tokens=False)]
        return [Encoding(e.ids, e.offsets) for e in self.backend.encode_batch(texts, add_special_tokens=False)]

    def tokenize(self, text: str) -> list[str]:
        return [self.names[token] for token in self.encode(text).ids]

    def decode(self, ids: Sequence[int], source: str = "") -> str:
        """Text as a person would type it. With BERT's WordPiece, words in ``source`` get their spelling from there."""
        if self.is_lossy_wordpiece:
            hidden = set(map(self.find_id, ("pad", "cls", "sep")))
            ids = [token for token in ids if token not in hidden]
            words = self._words(Encoding(ids, [(0, 0)] * len(ids)))
            return join_words(words, self._words(self.encode(source)), source)
        # An added word is stored as text, which a byte-level decoder would take for bytes.
        added = self.backend.get_added_tokens_decoder() if self.is_byte_level else {}
        text = "".join(
            "".join(added[i].content for i in run) if is_added else self.backend.decode(list(run), False)
            for is_added, run in groupby(ids, added.__contains__)
        )
        return widen_punctuation(text, source) if self._narrows_punctuation else text

    @cached_property
    def _narrows_punctuation(self) -> bool:
        """SentencePiece's default normalisation turns ， into a comma, and so on."""
        return self.backend.normalizer is not None and "," in self.backend.normalizer.normalize_str("，")

    def decode_after(self, before: Sequence[int], ids: Sequence[int], source: str = "") -> str:
        """What ``ids`` add to a text, with the space between the two if there is one."""
        head, whole = self.decode(before, source), self.decode([*before, *ids], source)
        return whole[len(head) :] if whole.lower().startswith(head.lower()) else self.decode(ids, source)

    def state(self) -> dict[str, Any]:
        """Plain values from which ``from_state`` rebuilds this tokenizer with no other file."""
        return {
            "pipeline": self.backend.to_str(),
            "specials": self.specials | self._empty_roles,
            "pre_tokenize": self.splitter.name if self.splitter else None,
            "user_words": self.splitter.user_words if self.splitter else [],
        } | ({"chat_template": self.chat_template} if self.chat_template else {})

    @classmethod
    def from_state(cls, state: dict[str, Any], pre_tokenize: str | None = None) -> "Tokenizer":
        """``pre_tokenize`` is the user's own name for the saved word splitter, if there is one."""
        name = state["pre_tokenize"] and (pre_tokenize or state["pre_tokenize"])
        splitter = WordSplitter(name, state["user_words"], trusted=bool(pre_tokenize)) if name else None
        return cls(
            tokenizers.Tokenizer.from_str(state["pipeline"]), splitter, state["specials"], state.get("chat_template")
        )

    def _words(self, encoding: Encoding) -> list[Word]:
        words: list[Word] = []
        for token, (start, end) in zip(*encoding, strict=True):
            piece = self.names.get(token, "")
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
