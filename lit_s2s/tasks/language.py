"""Tasks that predict tokens of the vocabulary."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from lit_s2s.errors import log
from lit_s2s.nn.encoder import Encoder
from lit_s2s.nn.generators import Generator
from lit_s2s.nn.lm_head import LanguageModelHead
from lit_s2s.nn.lm_loss import OutputLayer
from lit_s2s.nn.packing import Ragged, Tokens, concatenate
from lit_s2s.optim.adamw import Rated
from lit_s2s.storage.pretrained import Pretrained
from lit_s2s.tasks.base import TaskModule
from lit_s2s.tasks.batch import Batch, Example
from lit_s2s.tasks.evaluation import Scores
from lit_s2s.tasks.model import R


@dataclass
class TokenExample(Example):
    inputs: list[Tokens]
    labels: Sequence[int]  # one for each wanted token; none if there is nothing to learn


@dataclass(kw_only=True)
class TokenBatch(Batch[TokenExample]):
    labels: Tensor


def token_example(record: R | None, inputs: list[Tokens], labels: Sequence[int] = ()) -> TokenExample:
    return TokenExample(record, sum(len(tokens.ids) for tokens in inputs), len(labels), inputs, labels)


class LanguageModule(TaskModule[R, TokenExample, TokenBatch]):
    """Our encoder gets BERT's head here; a model from transformers brings its own."""

    backbone: Encoder | Generator
    metric_names: tuple[str, ...] = ("loss", "perplexity")
    label_smoothing = 0.0

    def build_head(self, source: Pretrained | None) -> None:
        if isinstance(self.backbone, Encoder):
            self.lm_head = LanguageModelHead(self.backbone.config)
            if source and "lm_head.transform.weight" in source.weights:
                source.weights.fill(self.lm_head, "lm_head")
            elif source:
                log.warning("%s has no language-model head, so that part starts from scratch.", source.name)

    def head_rates(self) -> list[Rated]:
        rate = self.optim.lr if self.optim.head_lr is None else self.optim.head_lr
        return [(self.lm_head.parameters(), rate)] if isinstance(self.backbone, Encoder) else []

    def to_batch(self, examples: Sequence[TokenExample]) -> TokenBatch:
        inputs = self.passes([tokens for example in examples for tokens in example.inputs])
        return TokenBatch(tuple(examples), inputs, labels=concatenate([example.labels for example in examples]))

    def loss_sum(self, hidden: Tensor, batch: TokenBatch) -> Tensor:
        layer, features = self.output(hidden)
        return layer.loss_sum(features, batch.labels, self.label_smoothing * self.training)

    def logits(self, hidden: Tensor, batch: TokenBatch) -> Tensor:
        """``[records, scored tokens, vocabulary]``."""
        layer, features = self.output(hidden)
        lengths = [sum(len(tokens.wanted) for tokens in example.inputs) for example in batch.examples]
        return Ragged.of(lengths).to(hidden.device).pad(layer.logits(features))

    def output(self, hidden: Tensor) -> tuple[OutputLayer, Tensor]:
        """The output layer, and what it reads."""
        if isinstance(self.backbone, Encoder):
            return self.lm_head.output_layer(self.backbone.word_vectors), self.lm_head(hidden)
        return self.backbone.output_layer(), hidden

    def not_text(self) -> Tensor:
        """``[vocabulary]``: special tokens, sentinels, and rows that the tokenizer has no token for."""
        banned = self.backbone.word_vectors.new_zeros(len(self.backbone.word_vectors)).bool()
        banned[len(self.tokenizer) :] = True
        banned[self.tokenizer.reserved_ids()] = True
        return banned

    def finish_scores(self) -> Scores:
        return Scores({"perplexity": self.eval_loss.compute().exp()})

    def describe(self, prediction: dict[str, str]) -> str:
        return f"{next(iter(prediction.values()))} -> {prediction['prediction']}"
