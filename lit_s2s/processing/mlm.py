"""Masked language modelling, with masks drawn anew in each epoch."""

import re
from functools import cached_property

import numpy as np

from lit_s2s.data.records.text import MaskedText, Text
from lit_s2s.errors import Notices
from lit_s2s.processing.base import Example, Prediction, Tokens
from lit_s2s.processing.pretraining import BlockSize, PretrainingProcessor
from lit_s2s.processing.spans import windows
from lit_s2s.schema import MlmSettings
from lit_s2s.tokenization.stream import Stream, StreamFormat
from lit_s2s.tokenization.tokenizer import Tokenizer


class MlmProcessor(PretrainingProcessor[MlmSettings]):
    record_type = MaskedText
    families = ("bert",)

    @classmethod
    def add_required_tokens(cls, tokenizer: Tokenizer) -> Tokenizer:
        return tokenizer if "mask" in tokenizer.specials else tokenizer.with_special_tokens(["[MASK]"])

    def stream_format(self) -> StreamFormat:
        return StreamFormat(self.tokenizer.eos_id, whole_words=self.settings.whole_words)

    def block_size(self) -> BlockSize:
        return BlockSize(self.input_limit - len(self.tokenizer.bos_ids) - 1)

    def block_example(self, block: Stream, rng: np.random.Generator) -> Example:
        ids, words = block.ids, block.words
        maskable = np.flatnonzero(self._is_text[ids])
        _, word_of, sizes = np.unique(words[maskable], return_inverse=True, return_counts=True)
        order = rng.permutation(len(sizes))
        # Words are taken in a random order, for as long as the next one brings the total closer to the mask rate.
        count = np.searchsorted(sizes[order].cumsum() - sizes[order] / 2, self.settings.mask_rate * len(maskable))
        taken = order[: max(count, 1)]
        chosen = np.isin(word_of, taken)
        positions, draws = maskable[chosen], rng.random(len(sizes))[word_of[chosen]]
        labels = ids[positions]
        replacements = np.where(draws < 0.9, rng.choice(self._text_ids, len(labels)), labels)
        ids[positions] = np.where(draws < 0.8, self.tokenizer.special_id("mask"), replacements)
        opening = self.tokenizer.bos_ids
        tokens = Tokens([*opening, *ids.tolist(), self.tokenizer.eos_id], (positions + len(opening)).tolist())
        return Example(None, [tokens], labels.tolist(), len(labels))

    def prompt_example(self, record: Text, notices: Notices) -> Example:
        mask = self.tokenizer.special_id("mask")
        text = self._marks.sub(self.tokenizer.specials["mask"], record.text)
        ids = self.tokenize([text], [record.place], notices)[0].ids
        gaps = [position for position, token in enumerate(ids) if token == mask]
        notices.add("texts with no [MASK] to fill", record.place, not gaps)
        return Example(record, list(windows(ids, gaps, self.block_size().length, self.special_tokens)), [])

    def prediction(self, example: Example, output: list[int]) -> Prediction:
        words, text = (self.tokenizer.decode([token]).strip(" ") for token in output), example.record.text
        return {"text": text, "prediction": self._marks.sub(lambda mark: mark[1] + next(words), text)}

    @cached_property
    def _marks(self) -> re.Pattern[str]:
        """Matches a mask with the space before it, which in training is part of the masked token."""
        return re.compile(rf"( ?)(?:\[MASK\]|{re.escape(self.tokenizer.specials['mask'])})")

    @cached_property
    def _is_text(self) -> np.ndarray:
        return ~np.isin(np.arange(len(self.tokenizer)), self.tokenizer.reserved_ids())

    @cached_property
    def _text_ids(self) -> np.ndarray:
        return np.flatnonzero(self._is_text)
