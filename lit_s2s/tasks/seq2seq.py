"""Text to text with one encoder (UniLM): the source is read in both directions, the target left to right."""

import os
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torchmetrics import MetricCollection

from lit_s2s.data.seq2seq import Pair
from lit_s2s.decoding.search import search
from lit_s2s.decoding.settings import DecodeSettings
from lit_s2s.errors import InputError, Notices, log
from lit_s2s.metrics.text import Bleu, ExactMatch, Rouge
from lit_s2s.nn.cache import UniLMDecoder
from lit_s2s.nn.encoder import Encoder
from lit_s2s.nn.lm_head import LanguageModelHead
from lit_s2s.nn.packing import Ragged, Tokens, concatenate, pack
from lit_s2s.optim.adamw import Rated
from lit_s2s.settings import build, check_range
from lit_s2s.storage.pretrained import Pretrained
from lit_s2s.tasks.base import TaskModule
from lit_s2s.tasks.batch import Batch, Example
from lit_s2s.tasks.model import Inputs


@dataclass
class PairExample(Example):
    record: Pair
    source: list[int]  # [CLS] ... [SEP]
    target: list[int]  # ... [SEP]; empty if the record has none


@dataclass(kw_only=True)
class PairBatch(Batch[PairExample]):
    labels: Tensor  # [target tokens]


class Seq2SeqModule(TaskModule[Pair, PairExample, PairBatch]):
    """UniLM on BERT, NEZHA or RoFormer. ``TextModel`` has the shared arguments.

    Args:
        max_target_length: The most tokens in a target, the end token included.
        label_smoothing: Applied in training only, so validation losses stay comparable.
        decode: The keys of the ``decode`` config group; they become the saved model's defaults.
    """

    encoder: Encoder
    record_type = Pair
    metric_names = ("rougeL", "rouge1", "rouge2", "bleu", "exact_match", "perplexity")

    def __init__(
        self,
        pretrained: str | os.PathLike[str] | None,
        *,
        max_target_length: int = 64,
        label_smoothing: float = 0.0,
        decode: dict[str, Any] | None = None,
        **shared: Any,
    ) -> None:
        super().__init__(pretrained, **shared)
        check_range("task.label_smoothing", label_smoothing, 0, 1)
        self.max_target_length = max_target_length
        self.label_smoothing = label_smoothing
        self.decode = build(DecodeSettings, decode or {}, "decode")
        self.rouge = Rouge()
        self.text_metrics = MetricCollection({"bleu": Bleu(), "exact_match": ExactMatch()}, compute_groups=False)

    def limit_lengths(self, max_length: int | None, max_target_length: int | None) -> None:
        super().limit_lengths(max_length, max_target_length)
        self.max_target_length = self.max_target_length if max_target_length is None else max_target_length

    def build_head(self, source: Pretrained | None) -> None:
        check_range("data.max_target_length", self.max_target_length, 2)
        if self.encoder.config.type_vocab_size < 2:
            raise InputError("UniLM needs two segments and this model has one. Set model.config.type_vocab_size=2.")
        self.lm_head = LanguageModelHead(self.encoder.config)
        if source and "lm_head.transform.weight" in source.weights:
            source.weights.fill(self.lm_head, "lm_head")
        elif source:
            log.warning("%s has no language-model head, so that part starts from scratch.", source.name)

    def head_rates(self) -> list[Rated]:
        return [(self.lm_head.parameters(), self.optim.lr if self.optim.head_lr is None else self.optim.head_lr)]

    def blueprint(self) -> dict[str, Any]:
        return super().blueprint() | {
            "max_target_length": self.max_target_length,
            "label_smoothing": self.label_smoothing,
            "decode": asdict(self.decode),
        }

    def set_predict_options(self, options: dict[str, Any]) -> None:
        self.decode = self.decode.updated(options)

    def to_examples(self, records: Sequence[Pair], notices: Notices) -> list[PairExample]:
        texts = [text for record in records for text in (record.source, record.target or "")]
        encodings = self.tokenize(texts, [record.place for record in records for _ in range(2)], notices)
        source_limit, end, examples = self._source_limit(), self.tokenizer.special_id("sep"), []
        for record, source, target in zip(records, encodings[::2], encodings[1::2], strict=True):
            source_ids = self.framed(source.ids, source_limit, "sources", record.place, notices)
            # A target that is cut gets no end token: the model must not learn to stop in mid-sentence.
            target_ids = [] if record.target is None else [*target.ids, end][: self.max_target_length]
            was_cut = len(target.ids) >= self.max_target_length
            notices.add(f"targets cut to {self.max_target_length} tokens", record.place, was_cut)
            tokens = len(source_ids) + len(target_ids[:-1])
            examples.append(PairExample(record, tokens, len(target_ids), source_ids, target_ids))
        return examples

    def to_batch(self, examples: Sequence[PairExample]) -> PairBatch:
        # Each position predicts the next token, so the last token of a target is a label and never an input.
        inputs = [Tokens(e.source + e.target[:-1], range(len(e.source) - 1, e.tokens), len(e.source)) for e in examples]
        return PairBatch(tuple(examples), [pack(inputs)], labels=concatenate([e.target for e in examples]))

    def loss_sum(self, hidden: Tensor, batch: PairBatch) -> Tensor:
        logits = self.lm_head(hidden, self.encoder.word_vectors)  # [target tokens, vocabulary]
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        smoothing = self.label_smoothing * self.training
        return F.cross_entropy(logits, batch.labels, reduction="sum", label_smoothing=smoothing)

    def logits(self, hidden: Tensor, batch: PairBatch) -> Tensor:
        """``[records, target length, vocabulary]``: position ``i`` scores the target's token ``i``."""
        targets = Ragged.of([max(example.count, 1) for example in batch.examples]).to(hidden.device)
        return targets.pad(self.lm_head(hidden, self.encoder.word_vectors))

    def predict(self, inputs: Inputs, *, batch_size: int = 32, **decode: Any) -> list[dict[str, Any]]:
        """Generate a text for each input. Keywords replace the model's ``decode`` settings for this call."""
        saved = self.decode
        try:
            self.set_predict_options(decode)
            return super().predict(inputs, batch_size=batch_size)
        finally:
            self.decode = saved

    def predict_batch(self, batch: PairBatch) -> list[dict[str, Any]]:
        sources = [example.source for example in batch.examples]
        packed = pack([Tokens(source, [len(source) - 1]) for source in sources]).to(self.device)
        results = search(
            UniLMDecoder(self.encoder, self.lm_head, packed, self._banned(sources)),
            self.decode,
            end=self.tokenizer.special_id("sep"),
            max_length=self._generation_limit(),
            seeds=[zlib.crc32(repr((self.decode.seed, source)).encode()) for source in sources],
        )
        predictions = []
        for example, hypotheses in zip(batch.examples, results, strict=True):
            texts = [self.tokenizer.decode(hypothesis.ids, example.record.source) for hypothesis in hypotheses] or [""]
            several = {"predictions": texts} if self.decode.results > 1 else {}
            predictions.append({"source": example.record.source, "prediction": texts[0], **several})
        return predictions

    def update_scores(self, hidden: Tensor, batch: PairBatch) -> None:
        predictions = [row["prediction"] for row in self.predict_batch(batch)]
        references = [example.record.target or "" for example in batch.examples]
        self.rouge.update(predictions, references)
        self.text_metrics.update(predictions, references)

    def finish_scores(self) -> tuple[dict[str, Tensor], dict[str, str]]:
        scores = {"perplexity": self.eval_loss.compute().exp(), **self.rouge.compute(), **self.text_metrics.compute()}
        notes = {"unit": self.rouge.unit()}
        self.rouge.reset()
        self.text_metrics.reset()
        return scores, notes

    def describe(self, prediction: dict[str, Any]) -> str:
        return f"{prediction['source']} -> {prediction['prediction']}"

    def _generation_limit(self) -> int:
        return self.decode.max_length or max(self.max_target_length, self.decode.min_length)

    def _source_limit(self) -> int:
        """Where positions are limited, the source leaves room for the longest target."""
        positions, target = self.encoder.max_length, max(self.max_target_length, self._generation_limit())
        if positions is None:
            return self.input_limit
        if positions - target < min(self.input_limit, positions // 4):
            raise InputError(
                f"Targets of {target} tokens leave too few of the model's {positions} positions for the source. Lower "
                "data.max_target_length and decode.max_length, or train with model.config.positions=hierarchical."
            )
        return min(self.input_limit, positions - target)

    def _banned(self, sources: Sequence[list[int]]) -> Tensor:
        """Tokens that are not text. [UNK] is allowed where the source has one, which then gives its spelling."""
        tokenizer = self.tokenizer
        banned = torch.zeros(len(sources), self.encoder.config.vocab_size, dtype=torch.bool)
        banned[:, len(tokenizer) :] = True
        banned[:, [tokenizer.special_id(role) for role in tokenizer.specials if role != "sep"]] = True
        if tokenizer.unk_id is not None:
            banned[:, tokenizer.unk_id] = torch.tensor([tokenizer.unk_id not in source for source in sources])
        return banned.to(self.device)
