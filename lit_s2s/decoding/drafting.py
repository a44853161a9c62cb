"""Prompt lookup: guess that the output goes on as the source does, and check several such tokens in one pass.

For one sequence a pass costs the reading of the weights, however few tokens it has. The search sees the logits that it
would have seen without the guess.
"""

from collections.abc import Sequence

from torch import Tensor

from lit_s2s.nn.backbones.unilm_decoder import UniLMDecoder

_DRAFT_LENGTH = 4
_NGRAM_SIZES = (3, 2, 1)


class DraftingDecoder:
    """Implements ``Decoder`` for one source and one beam."""

    def __init__(self, decoder: UniLMDecoder, source: Sequence[int]) -> None:
        self.decoder, self.source = decoder, list(source)
        self.output: list[int] = []
        self.ahead: list[
            tuple[int, Tensor]
        ] = []  # the drafted tokens that are in the cache, with the logits after each

    def start(self, beams: int) -> Tensor:
        return self.decoder.start(beams)

    def step(self, tokens: Tensor) -> Tensor:
        self.output.append(token := int(tokens))
        if not self.ahead or self.ahead[0][0] != token:
            self.decoder.rewind(len(self.ahead))
            drafted = [token, *self._draft()[: max(self.decoder.max_length - len(self.output) - 1, 0)]]
            self.ahead = list(zip(drafted, self.decoder.extend(tokens.new_tensor([drafted])).split(1, 1), strict=True))
        return self.ahead.pop(0)[1]

    def reorder_beams(self, parents: Tensor) -> None:
        """One beam has one order."""

    def select_sources(self, rows: Tensor) -> None:
        """The search ends when the one source leaves."""

    def _draft(self) -> list[int]:
        """What follows the end of the output where that first occurs in the source."""
        for size in _NGRAM_SIZES:
            for end in range(size, len(self.source)):
                if self.source[end - size : end] == self.output[-size:]:
                    return self.source[end : end + _DRAFT_LENGTH]
        return []
