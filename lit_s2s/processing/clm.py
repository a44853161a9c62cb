"""Causal language modelling. Blocks hold no padding, so every end token is learned, whatever the padding token is."""

import numpy as np

from lit_s2s.data.records.text import ContinuedText, Text
from lit_s2s.errors import InputError, Notices
from lit_s2s.processing.base import Example, Generation, Prediction, Tokens
from lit_s2s.processing.pretraining import BlockSize, PretrainingProcessor
from lit_s2s.processing.seq2seq import generated, make_example
from lit_s2s.schema import ClmSettings
from lit_s2s.tokenization.stream import Stream, StreamFormat

_CONTINUATION = 64  # tokens, unless decode.max_length says otherwise


class ClmProcessor(PretrainingProcessor[ClmSettings]):
    record_type = ContinuedText
    families = ("causal",)
    default_architecture = "gpt2"

    @property
    def special_tokens(self) -> tuple[list[int], list[int]]:
        return (self.tokenizer.bos_ids or [self.tokenizer.eos_id]) if self.settings.start_token else [], []

    def stream_format(self) -> StreamFormat:
        return StreamFormat(self.tokenizer.eos_id, tuple(self.tokenizer.bos_ids), causal=True)

    def block_size(self) -> BlockSize:
        return BlockSize(self.input_limit + 1, overlap=1)  # a block's last token is only a label, and opens the next

    def block_example(self, block: Stream, rng: np.random.Generator) -> Example:
        ids = block.ids.tolist()
        return Example(None, [Tokens(ids[:-1], range(len(ids) - 1))], ids[1:], len(ids) - 1)

    def prompt_example(self, record: Text, notices: Notices) -> Example:
        self.note_unmatched([record], notices)
        ids = self.special_tokens[0] + self.tokenize([record.text], [record.place], notices)[0].ids
        room = min(self.input_limit, self.spec.position_limit - self.generation().max_length + 1)
        notices.add(f"texts of which only the last {room} tokens were read", record.place, len(ids) > room)
        return make_example(self.spec, record, ids[-room:] or [self.tokenizer.eos_id], [])

    def generation(self) -> Generation:
        positions = self.spec.position_limit
        limit = self.output_limit(self.settings.decode, min(_CONTINUATION, positions // 2))
        if limit >= positions:
            raise InputError(f"{limit} tokens do not fit the model's {positions} positions. Lower `decode.max_length`.")
        return Generation(self.settings.decode, limit, [self.tokenizer.eos_id])

    def prediction(self, example: Example, output: list[list[int]]) -> Prediction:
        text, prompt = example.record.text, example.inputs[0].ids[len(self.special_tokens[0]) :]
        constraint, decode_after = self.constraint(example.record), self.tokenizer.decode_after
        texts = [text + (constraint.text(ids) if constraint else decode_after(prompt, ids, text)) for ids in output]
        return {"text": text, **generated(self.settings.decode, texts)}
