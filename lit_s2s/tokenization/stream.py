"""Documents as one stream of ids, with separators and, for whole-word masking, word boundaries."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from lit_s2s.tokenization.tokenizer import Encoding, Tokenizer
from lit_s2s.tokenization.words import WordSplitter


@dataclass
class Stream:
    codes: np.ndarray  # twice the id, plus one if the token continues a word

    @classmethod
    def of(cls, ids: Sequence[int]) -> "Stream":
        return cls(np.asarray(ids, dtype=np.int64) * 2)

    @classmethod
    def join(cls, parts: Sequence["Stream"]) -> "Stream":
        return cls(np.concatenate([part.codes for part in parts]))

    def __getitem__(self, part: slice) -> "Stream":
        return Stream(self.codes[part])

    @property
    def ids(self) -> np.ndarray:
        return self.codes.astype(np.int64) >> 1

    @property
    def words(self) -> np.ndarray:
        """The number of each token's word."""
        return np.cumsum(self.codes & 1 == 0)


@dataclass(frozen=True)
class StreamFormat:
    end: int  # after each document
    opening: tuple[int, ...] = ()  # before each
    causal: bool = False
    whole_words: bool = False

    def initial_tokens(self) -> Stream:
        """A causal stream must not begin with text, or its first token would never be predicted."""
        return Stream.of([self.end] if self.causal and not self.opening else [])

    @property
    def drops_last(self) -> bool:
        """The other objectives end each block themselves, so the stream's last separator would stand twice."""
        return not self.causal


def encode_stream(
    tokenizer: Tokenizer, style: StreamFormat, pieces: Sequence[tuple[str, bool, bool]]
) -> Iterator[Stream]:
    """Each piece is a text, whether it opens its document, and whether it ends it."""
    texts = [text for text, _, _ in pieces]
    encodings = tokenizer.encode_batch(texts, offsets=style.whole_words)
    for (text, opens, ends), encoding in zip(pieces, encodings, strict=True):
        before = style.opening if opens else ()
        stream = Stream.of([*before, *encoding.ids, style.end] if ends else [*before, *encoding.ids])
        if style.whole_words and encoding.ids:
            stream.codes[len(before) :][: len(encoding.ids)] += _continues_word(text, encoding, tokenizer)
        yield stream


def _continues_word(text: str, encoding: Encoding, tokenizer: Tokenizer) -> np.ndarray:
    """A token continues a word if that word also holds the end of the token before it."""
    word_ends = [end for _, end in (tokenizer.splitter or _jieba()).spans(text)]
    starts, ends = np.asarray(encoding.offsets).T
    opens_in, closes_in = np.digitize(starts[1:], word_ends), np.digitize(ends[:-1], word_ends, right=True)
    continues = np.concatenate([[False], opens_in <= closes_in])
    return continues | np.isin(encoding.ids, tokenizer.continuations)  # jieba knows nothing of accented or Korean words


@cache
def _jieba() -> WordSplitter:
    return WordSplitter("jieba")
