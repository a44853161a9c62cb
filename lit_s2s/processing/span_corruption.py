"""T5's objective: spans of the text become sentinels, and the target gives each sentinel its span."""

import re
from bisect import bisect_right

import numpy as np

from lit_s2s.data.records.text import GappedText, Text
from lit_s2s.errors import InputError, Notices
from lit_s2s.processing.base import Example, Generation, Prediction
from lit_s2s.processing.pretraining import BlockSize, PretrainingProcessor
from lit_s2s.processing.seq2seq import generated, make_example
from lit_s2s.schema import SpanCorruptionSettings
from lit_s2s.tokenization.stream import Stream, StreamFormat
from lit_s2s.tokenization.tokenizer import Tokenizer

_GAP = re.compile(r"( *)(<extra_id_\d+>|\[MASK\])")
_SENTINELS = [f"<extra_id_{number}>" for number in range(100)]  # as many as T5 has


class SpanCorruptionProcessor(PretrainingProcessor[SpanCorruptionSettings]):
    record_type = GappedText
    families = ("encoder_decoder",)
    default_architecture = "mt5"

    @classmethod
    def add_required_tokens(cls, tokenizer: Tokenizer) -> Tokenizer:
        return tokenizer if tokenizer.sentinels else tokenizer.with_special_tokens(_SENTINELS)

    def stream_format(self) -> StreamFormat:
        return StreamFormat(self.tokenizer.eos_id)

    def block_size(self) -> BlockSize:
        """The longest text whose input, once corrupted, still fits."""
        room = self.input_limit - len(self.tokenizer.bos_ids) - 1

        def input_length(length: int) -> int:
            noise, spans = self._counts(length)
            return length - noise + spans

        length = bisect_right(range(20 * room), room, key=input_length) - 1
        if (spans := self._counts(length)[1]) > len(self.tokenizer.sentinels):
            raise InputError(
                f"A block has {spans} spans and the vocabulary has {len(self.tokenizer.sentinels)} sentinels. "
                "Lower `data.max_length` or `task.mask_rate`, or raise `task.mean_span`."
            )
        return BlockSize(length)

    def block_example(self, block: Stream, rng: np.random.Generator) -> Example:
        ids = block.ids.tolist()
        noise, spans = self._counts(len(ids))
        source, target, position = list(self.tokenizer.bos_ids), [], 0
        lengths = zip(_partition(len(ids) - noise, spans, rng), _partition(noise, spans, rng), strict=True)
        for (kept, masked), sentinel in zip(lengths, self.tokenizer.sentinels, strict=False):
            source += [*ids[position : position + kept], sentinel]
            target += [sentinel, *ids[position + kept : position + kept + masked]]
            position += kept + masked
        return make_example(self.spec, None, [*source, self.tokenizer.eos_id], [*target, self.tokenizer.eos_id])

    def prompt_example(self, record: Text, notices: Notices) -> Example:
        parts, sentinels = _GAP.split(record.text)[::3], self.tokenizer.sentinels
        if len(parts) - 1 > len(sentinels):
            raise InputError(f"there are more gaps than the {len(sentinels)} sentinels. Split the text.", record.place)
        notices.add("texts with no [MASK] or <extra_id_0> to fill", record.place, len(parts) == 1)
        encodings = self.tokenize(parts, [record.place] * len(parts), notices)
        ids = [token for n, part in enumerate(encodings) for token in [*sentinels[n - 1 : n], *part.ids]]
        return make_example(
            self.spec, record, self.add_special_tokens(ids, self.input_limit, "texts", record.place, notices), []
        )

    def generation(self) -> Generation:
        decode, tokenizer = self.settings.decode, self.tokenizer
        limit = self.output_limit(decode, sum(self._counts(self.block_size().length)) + 1)
        limit = min(limit, self.spec.position_limit - 1)
        return Generation(decode, limit, [tokenizer.eos_id, *tokenizer.sentinels])

    def prediction(self, example: Example, output: list[list[int]]) -> Prediction:
        text = example.record.text
        return {"text": text, **generated(self.settings.decode, [self._infill(text, ids) for ids in output])}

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
        """How many tokens of a text of this length are masked, and in how many spans."""
        noise = max(min(round(length * self.settings.mask_rate), length - 1), 1)
        return noise, max(min(round(noise / self.settings.mean_span), length - noise), 1)


def _partition(total: int, parts: int, rng: np.random.Generator) -> list[int]:
    """A uniformly random way to write ``total`` as a sum of ``parts`` positive numbers."""
    cuts = np.sort(rng.permutation(max(total - 1, 0))[: parts - 1]) + 1
    return np.diff(cuts, prepend=0, append=total).tolist()
