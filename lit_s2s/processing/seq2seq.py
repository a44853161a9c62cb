"""Text to text: UniLM on our encoder, an encoder-decoder, or a causal model with the loss on the target alone."""

from collections.abc import Sequence
from typing import Any

from lit_s2s.data.records.seq2seq import Pair
from lit_s2s.errors import InputError, Notices
from lit_s2s.processing.base import Example, Generation, Prediction, Processor, Tokens
from lit_s2s.processing.spec import ModelSpec
from lit_s2s.processing.special_tokens import decoder_prefix
from lit_s2s.schema import DecodeSettings, Seq2SeqSettings


class Seq2SeqProcessor(Processor[Seq2SeqSettings]):
    record_type = Pair
    families = ("bert", "encoder_decoder", "causal")

    def examples(self, records: Sequence[Pair], notices: Notices) -> list[Example]:
        texts = [text for record in records for text in (record.source, record.target or "")]
        encodings = self.tokenize(texts, [record.place for record in records for _ in range(2)], notices)
        source_limit, target_limit, examples = self.input_limit, self.settings.max_target_length, []
        for record, source, target in zip(records, encodings[::2], encodings[1::2], strict=True):
            source_ids = self.add_special_tokens(source.ids, source_limit, "sources", record.place, notices)
            # A truncated target gets no end token, so that the model does not learn to stop in mid-sentence.
            target_ids = [] if record.target is None else [*target.ids, self.tokenizer.eos_id][:target_limit]
            notices.add(f"targets truncated to {target_limit} tokens", record.place, len(target.ids) >= target_limit)
            examples.append(make_example(self.spec, record, source_ids, target_ids))
        return examples

    def generation(self) -> Generation:
        decode = self.settings.decode
        return Generation(decode, output_limit(decode, self.settings.max_target_length), [self.tokenizer.eos_id])

    def prediction(self, example: Example, output: list[list[int]]) -> Prediction:
        texts = [self.tokenizer.decode(ids, example.record.source) for ids in output]
        return {"source": example.record.source, **generated(self.settings.decode, texts)}

    @property
    def input_limit(self) -> int:
        """Where source and target share a limited number of positions, the source leaves room for the target."""
        positions, limit, is_separate = self.spec.max_positions, self.spec.max_length, self.spec.is_encoder_decoder
        if positions is None:
            return limit
        target = max(self.settings.max_target_length, self.generation().max_length)
        if positions - target < (1 if is_separate else min(limit, positions // 4)):
            raise InputError(
                f"Targets of {target} tokens take too many of the model's {positions} positions. Lower "
                "`data.max_target_length` and `decode.max_length` or, on BERT, set "
                "`model.config.positions=hierarchical`."
            )
        return limit if is_separate else min(limit, positions - target)


def make_example(spec: ModelSpec[Any], record: Any, source: list[int], target: list[int]) -> Example:
    """Learn ``target`` after ``source``. With no target, the example is a prompt to generate from."""
    prompt = source + decoder_prefix(spec)
    ids = prompt + target[:-1]  # each position predicts the next token, so the last is a label and never an input
    return Example(record, [Tokens(ids, range(len(prompt) - 1, len(ids)), len(source))], target, len(target))


def output_limit(decode: DecodeSettings, default: int) -> int:
    return decode.max_length or max(default, decode.min_length)


def generated(decode: DecodeSettings, texts: list[str]) -> Prediction:
    return {"prediction": texts[0]} | ({"predictions": texts} if decode.results > 1 else {})
