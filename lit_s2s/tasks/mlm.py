"""Masked language modelling, with masks drawn anew in each epoch."""

import os
import re
from functools import cached_property
from typing import Any

import numpy as np
import torch

from lit_s2s.data.text import MaskedText, Text
from lit_s2s.errors import Notices
from lit_s2s.nn.packing import Tokens
from lit_s2s.settings import check_range
from lit_s2s.tasks.alignment import Unit, windows
from lit_s2s.tasks.language import TokenBatch, TokenExample, token_example
from lit_s2s.tasks.pretraining import Blocking, PretrainingModule
from lit_s2s.tokenization.stream import Stream, StreamStyle
from lit_s2s.tokenization.tokenizer import Tokenizer


class MlmModule(PretrainingModule):
    """``TextModel`` has the shared arguments; ``max_length`` is a block's.

    Args:
        mask_rate: The share of tokens to predict. Of those words, 80% become the mask, 10% random tokens, 10% stay.
        whole_words: Mask all tokens of a word together. Chinese words are jieba's.
    """

    record_type = MaskedText
    families = ("bert",)

    def __init__(
        self,
        pretrained: str | os.PathLike[str] | None = "",
        *,
        mask_rate: float = 0.15,
        whole_words: bool = True,
        **shared: Any,
    ) -> None:
        super().__init__(pretrained, **shared)
        check_range("task.mask_rate", mask_rate, 0.001, 1)
        self.mask_rate, self.whole_words = mask_rate, whole_words

    def complete(self, tokenizer: Tokenizer) -> Tokenizer:
        return tokenizer if "mask" in tokenizer.specials else tokenizer.with_special_tokens(["[MASK]"])

    def blueprint(self) -> dict[str, Any]:
        return super().blueprint() | {"mask_rate": self.mask_rate, "whole_words": self.whole_words}

    def stream_style(self) -> StreamStyle:
        return StreamStyle(self.tokenizer.end, whole_words=self.whole_words)

    def blocking(self) -> Blocking:
        return Blocking(self.input_limit - len(self.tokenizer.opening) - 1)

    def block_example(self, block: Stream, rng: np.random.Generator) -> TokenExample:
        ids, words = block.ids, block.words
        maskable = np.flatnonzero(self._is_text[ids])
        _, word_of, sizes = np.unique(words[maskable], return_inverse=True, return_counts=True)
        order = rng.permutation(len(sizes))
        # Words are taken in a random order, for as long as the next brings the total nearer to the aim.
        taken = order[
            : max(np.searchsorted(sizes[order].cumsum() - sizes[order] / 2, self.mask_rate * len(maskable)), 1)
        ]
        chosen = np.isin(word_of, taken)
        positions, fate = maskable[chosen], rng.random(len(sizes))[word_of[chosen]]
        labels = ids[positions]
        stand_ins = np.where(fate < 0.9, rng.choice(self._text_ids, len(labels)), labels)
        ids[positions] = np.where(fate < 0.8, self.tokenizer.special_id("mask"), stand_ins)
        opening = self.tokenizer.opening
        tokens = Tokens([*opening, *ids.tolist(), self.tokenizer.end], (positions + len(opening)).tolist())
        return token_example(None, [tokens], labels.tolist())

    def prompt_example(self, record: Text, notices: Notices) -> TokenExample:
        mask = self.tokenizer.special_id("mask")
        ((ids, _),) = self.tokenize(
            [self._marks.sub(self.tokenizer.specials["mask"], record.text)], [record.place], notices
        )
        gaps = [Unit(0, 0, position) for position, token in enumerate(ids) if token == mask]
        notices.add("texts with no [MASK] to fill", record.place, not gaps)
        return token_example(record, list(windows(ids, gaps, self.blocking().length, self.prompt_frame())))

    def predict_batch(self, batch: TokenBatch) -> list[dict[str, Any]]:
        layer, features = self.output(self.encode(batch))
        best = iter(layer.logits(features).masked_fill(self.not_text(), -torch.inf).argmax(1).tolist())
        return [
            {
                "text": record.text,
                "prediction": self._marks.sub(lambda mark: self._spell(next(best), mark), record.text),
            }
            for record in batch.records
        ]

    def _spell(self, token: int, mark: re.Match[str]) -> str:
        return mark[1] + self.tokenizer.decode([token]).strip(" ")

    @cached_property
    def _marks(self) -> re.Pattern[str]:
        """With the space before each, which in training is part of the masked token."""
        return re.compile(rf"( ?)(?:\[MASK\]|{re.escape(self.tokenizer.specials['mask'])})")

    @cached_property
    def _is_text(self) -> np.ndarray:
        return ~np.isin(np.arange(len(self.tokenizer)), self.tokenizer.reserved_ids())

    @cached_property
    def _text_ids(self) -> np.ndarray:
        return np.flatnonzero(self._is_text)
