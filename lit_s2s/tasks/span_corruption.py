"""T5's objective: spans of the text become sentinels, and the target gives each sentinel its span."""

import os
import re
from bisect import bisect_right
from typing import Any

import numpy as np

from lit_s2s.data.text import GappedText, Text
from lit_s2s.errors import InputError, Notices
from lit_s2s.settings import check_range
from lit_s2s.tasks.generation import GeneratingModule
from lit_s2s.tasks.language import TokenBatch, TokenExample
from lit_s2s.tasks.pretraining import Blocking, PretrainingModule
from lit_s2s.tokenization.stream import Stream, StreamStyle
from lit_s2s.tokenization.tokenizer import Tokenizer

_GAP = re.compile(r"( *)(<extra_id_\d+>|\[MASK\])")
_SENTINELS = 100  # as many as T5 has


class SpanCorruptionModule(PretrainingModule, GeneratingModule[Text]):
    """``TextModel`` has the shared arguments; ``max_length`` is that of the corrupted input.

    Args:
        mask_rate: The share of tokens that lie in spans.
        mean_span: The mean length of a span.
    """

    record_type = GappedText
    families = ("encoder_decoder",)
    default_architecture = "mt5"
    generates_sentinels = True

    def __init__(
        self,
        pretrained: str | os.PathLike[str] | None = "",
        *,
        mask_rate: float = 0.15,
        mean_span: float = 3.0,
        decode: dict[str, Any] | None = None,
        **shared: Any,
    ) -> None:
        super().__init__(pretrained, decode=decode, **shared)
        check_range("task.mask_rate", mask_rate, 0.001, 0.9)
        check_range("task.mean_span", mean_span, 1)
        self.mask_rate, self.mean_span = mask_rate, mean_span

    def complete(self, tokenizer: Tokenizer) -> Tokenizer:
        if tokenizer.sentinels:
            return tokenizer
        return tokenizer.with_special_tokens([f"<extra_id_{number}>" for number in range(_SENTINELS)])

    def blueprint(self) -> dict[str, Any]:
        return super().blueprint() | {"mask_rate": self.mask_rate, "mean_span": self.mean_span}

    def stream_style(self) -> StreamStyle:
        return StreamStyle(self.tokenizer.end)

    def blocking(self) -> Blocking:
        """The longest text whose input, once corrupted, still fits."""
        room = self.input_limit - len(self.tokenizer.opening) - 1

        def input_length(length: int) -> int:
            noise, spans = self._counts(length)
            return length - noise + spans

        length = bisect_right(range(20 * room), room, key=input_length) - 1
        if (spans := self._counts(length)[1]) > len(self.tokenizer.sentinels):
            raise InputError(
                f"A block has {spans} spans and the vocabulary has {len(self.tokenizer.sentinels)} sentinels. "
                "Lower data.max_length or task.mask_rate, or raise task.mean_span."
            )
        return Blocking(length)

    def block_example(self, block: Stream, rng: np.random.Generator) -> TokenExample:
        ids = block.ids.tolist()
        noise, spans = self._counts(len(ids))
        source, target, position = list(self.tokenizer.opening), [], 0
        runs = zip(_cut(len(ids) - noise, spans, rng), _cut(noise, spans, rng), self.tokenizer.sentinels, strict=False)
        for kept, hidden, sentinel in runs:
            source += [*ids[position : position + kept], sentinel]
            target += [sentinel, *ids[position + kept : position + kept + hidden]]
            position += kept + hidden
        return self.pair(None, [*source, self.tokenizer.end], [*target, self.tokenizer.end])

    def prompt_example(self, record: Text, notices: Notices) -> TokenExample:
        parts, sentinels = _GAP.split(record.text)[::3], self.tokenizer.sentinels
        if len(parts) - 1 > len(sentinels):
            raise InputError(f"there are more gaps than the {len(sentinels)} sentinels. Split the text.", record.place)
        notices.add("texts with no [MASK] or <extra_id_0> to fill", record.place, len(parts) == 1)
        encodings = self.tokenize(parts, [record.place] * len(parts), notices)
        ids = [token for n, part in enumerate(encodings) for token in [*sentinels[n - 1 : n], *part.ids]]
        return self.pair(record, self.framed(ids, self.input_limit, "texts", record.place, notices), [])

    def longest_output(self) -> int:
        limit = self.generation_limit(sum(self._counts(self.blocking().length)) + 1)
        return min(limit, (self.backbone.max_length or 10**9) - 1)

    def predict_batch(self, batch: TokenBatch) -> list[dict[str, Any]]:
        results = self.generate(batch.examples)
        return [
            {"text": record.text, **self.as_prediction([self._infill(record.text, ids) for ids in found])}
            for record, found in zip(batch.records, results, strict=True)
        ]

    def _infill(self, text: str, ids: list[int]) -> str:
        """The text with its gaps filled. A gap that the model left empty keeps its mark."""
        sentinels = self.tokenizer.sentinels
        spans: dict[int, list[int]] = {}
        span: list[int] = []
        for token in ids:
            if token in sentinels:
                spans.setdefault(token, span := [])
            else:
                span.append(token)
        pending = iter(sentinels)

        def fill(gap: re.Match[str]) -> str:
            words = self.tokenizer.decode(spans.get(next(pending), []), text)
            return gap[0] if not words else words if words.startswith(" ") else gap[1] + words

        return _GAP.sub(fill, text)

    def _counts(self, length: int) -> tuple[int, int]:
        """Of a text of this length: the tokens in spans, and the spans."""
        noise = max(min(round(length * self.mask_rate), length - 1), 1)
        return noise, max(min(round(noise / self.mean_span), length - noise), 1)


def _cut(total: int, runs: int, rng: np.random.Generator) -> list[int]:
    """A uniformly random way to write ``total`` as a sum of ``runs`` positive numbers."""
    cuts = np.sort(rng.permutation(max(total - 1, 0))[: runs - 1]) + 1
    return np.diff(cuts, prepend=0, append=total).tolist()
