"""Causal language modelling."""

import os
from typing import Any

import numpy as np

from lit_s2s.data.text import ContinuedText, Text
from lit_s2s.errors import InputError, Notices
from lit_s2s.nn.packing import Tokens
from lit_s2s.tasks.generation import GeneratingModule
from lit_s2s.tasks.language import TokenBatch, TokenExample, token_example
from lit_s2s.tasks.pretraining import Blocking, PretrainingModule
from lit_s2s.tokenization.stream import Stream, StreamStyle

_CONTINUATION = 64  # tokens, unless decode.max_length says otherwise


class ClmModule(PretrainingModule, GeneratingModule[Text]):
    """``TextModel`` has the shared arguments; ``max_length`` is a block's. Blocks hold no padding, so every end
    token is learned, whatever the padding token is.

    Args:
        start_token: Whether a prompt opens with the token that precedes each document in training.
    """

    record_type = ContinuedText
    families = ("causal",)
    default_architecture = "gpt2"

    def __init__(
        self,
        pretrained: str | os.PathLike[str] | None = "",
        *,
        decode: dict[str, Any] | None = None,
        start_token: bool = True,
        **shared: Any,
    ) -> None:
        super().__init__(pretrained, decode=decode, **shared)
        self.start_token = start_token

    def blueprint(self) -> dict[str, Any]:
        return super().blueprint() | ({} if self.start_token else {"start_token": False})

    def prompt_frame(self) -> tuple[list[int], list[int]]:
        return (self.tokenizer.opening or [self.tokenizer.end]) if self.start_token else [], []

    def stream_style(self) -> StreamStyle:
        return StreamStyle(self.tokenizer.end, tuple(self.tokenizer.opening), causal=True)

    def blocking(self) -> Blocking:
        return Blocking(self.input_limit + 1, overlap=1)  # a block's last token is only a label, and opens the next

    def block_example(self, block: Stream, rng: np.random.Generator) -> TokenExample:
        ids = block.ids.tolist()
        return token_example(None, [Tokens(ids[:-1], range(len(ids) - 1))], ids[1:])

    def prompt_example(self, record: Text, notices: Notices) -> TokenExample:
        ids = self.prompt_frame()[0] + self.tokenize([record.text], [record.place], notices)[0].ids
        room = min(self.input_limit, (self.backbone.max_length or 10**9) - self.longest_output() + 1)
        notices.add(f"texts of which only the last {room} tokens were read", record.place, len(ids) > room)
        return self.pair(record, ids[-room:] or [self.tokenizer.end], [])

    def predict_batch(self, batch: TokenBatch) -> list[dict[str, Any]]:
        predictions = []
        for example, record, found in zip(batch.examples, batch.records, self.generate(batch.examples), strict=True):
            before = example.inputs[0].ids[len(self.prompt_frame()[0]) :]
            texts = [record.text + self.tokenizer.decode_after(before, ids, record.text) for ids in found]
            predictions.append({"text": record.text, **self.as_prediction(texts)})
        return predictions

    def longest_output(self) -> int:
        positions = self.backbone.max_length or 10**9
        length = self.generation_limit(min(_CONTINUATION, positions // 2))
        if length >= positions:
            raise InputError(f"{length} tokens do not fit the model's {positions} positions. Lower decode.max_length.")
        return length
