"""Tasks that generate text. One search and one set of settings serve every kind of model."""

import os
import zlib
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import torch

from lit_s2s.decoding.search import Decoder, search
from lit_s2s.decoding.settings import DecodeSettings
from lit_s2s.nn.cache import UniLMDecoder
from lit_s2s.nn.encoder import Encoder
from lit_s2s.nn.generator_cache import GeneratorDecoder
from lit_s2s.nn.generators import EncoderDecoderModel
from lit_s2s.nn.packing import Tokens, pack
from lit_s2s.settings import build
from lit_s2s.storage.special_ids import decoder_opening
from lit_s2s.tasks.language import LanguageModule, TokenExample, token_example
from lit_s2s.tasks.model import Inputs, R


class GeneratingModule(LanguageModule[R]):
    """``decode`` takes the keys of that config group; they become the saved model's defaults."""

    generates_sentinels = False

    def __init__(
        self, pretrained: str | os.PathLike[str] | None = "", *, decode: dict[str, Any] | None = None, **shared: Any
    ) -> None:
        super().__init__(pretrained, **shared)
        self.decode = build(DecodeSettings, decode or {}, "decode")

    def blueprint(self) -> dict[str, Any]:
        return super().blueprint() | {"decode": asdict(self.decode)}

    def set_predict_options(self, options: dict[str, Any]) -> None:
        self.decode = self.decode.updated(options)

    def predict(self, inputs: Inputs, *, batch_size: int = 32, **decode: Any) -> list[dict[str, Any]]:
        """Generate for each input. Keywords replace the model's ``decode`` settings for this call."""
        saved = self.decode
        try:
            self.set_predict_options(decode)
            return super().predict(inputs, batch_size=batch_size)
        finally:
            self.decode = saved

    def pair(self, record: R | None, source: list[int], target: list[int]) -> TokenExample:
        """Learn ``target`` after ``source``; with no target, stop where its first token would be predicted."""
        prompt = source
        if isinstance(self.backbone, EncoderDecoderModel):
            prompt = source + decoder_opening(self.tokenizer, self.backbone)
        ids = prompt + target[:-1]  # each position predicts the next token, so the last is a label and never an input
        return token_example(record, [Tokens(ids, range(len(prompt) - 1, len(ids)), len(source))], target)

    @abstractmethod
    def longest_output(self) -> int:
        """The most tokens to generate, under the present ``decode`` settings."""

    def generate(self, examples: Sequence[TokenExample]) -> list[list[list[int]]]:
        """Each example's results as ids, best first."""
        prompts = [
            Tokens(ids[: wanted[0] + 1], wanted[:1], prefix) for e in examples for ids, wanted, prefix, _ in e.inputs
        ]
        end, unknown = self.tokenizer.end, self.tokenizer.unk_id
        banned = self.not_text().repeat(len(prompts), 1)
        banned[:, [end, *(self.tokenizer.sentinels if self.generates_sentinels else ())]] = False
        if unknown is not None and self.tokenizer.restores:  # the source then gives its spelling
            banned[:, unknown] = torch.tensor([unknown not in prompt.ids for prompt in prompts])
        decoder: Decoder
        if isinstance(self.backbone, Encoder):
            decoder = UniLMDecoder(self.backbone, self.lm_head, pack(prompts).to(self.device), banned)
        else:
            decoder = GeneratorDecoder(self.backbone, prompts, banned)
        seeds = [zlib.crc32(repr((self.decode.seed, prompt.ids)).encode()) for prompt in prompts]
        results = search(decoder, self.decode, end=end, max_length=self.longest_output(), seeds=seeds)
        return [[hypothesis.ids for hypothesis in hypotheses] or [[]] for hypotheses in results]

    def generation_limit(self, default: int) -> int:
        return self.decode.max_length or max(default, self.decode.min_length)

    def as_prediction(self, texts: list[str]) -> dict[str, Any]:
        return {"prediction": texts[0]} | ({"predictions": texts} if self.decode.results > 1 else {})
