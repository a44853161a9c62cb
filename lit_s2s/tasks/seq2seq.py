"""Text to text: UniLM on our encoder, an encoder-decoder, or a causal model with the loss on the target alone."""

import os
from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torchmetrics import MetricCollection

from lit_s2s.data.seq2seq import Pair
from lit_s2s.errors import InputError, Notices
from lit_s2s.metrics.published import CslScores
from lit_s2s.metrics.text import Bleu, ExactMatch, Rouge
from lit_s2s.nn.encoder import Encoder
from lit_s2s.nn.generators import EncoderDecoderModel
from lit_s2s.settings import check_range
from lit_s2s.storage.pretrained import Pretrained
from lit_s2s.tasks.evaluation import Case, Scores, plain
from lit_s2s.tasks.generation import GeneratingModule
from lit_s2s.tasks.language import TokenBatch, TokenExample


class Seq2SeqModule(GeneratingModule[Pair]):
    """``TextModel`` has the shared arguments; ``max_length`` is the source's.

    Args:
        max_target_length: The most tokens in a target, the end token included.
        label_smoothing: Applied in training only, so validation losses stay comparable.
        decode: The keys of the ``decode`` config group; they become the saved model's defaults.
    """

    record_type = Pair
    families = ("bert", "encoder_decoder", "causal")
    metric_names = ("rougeL", "rouge1", "rouge2", "bleu", "exact_match", "perplexity")

    def __init__(
        self,
        pretrained: str | os.PathLike[str] | None = "",
        *,
        max_target_length: int = 64,
        label_smoothing: float = 0.0,
        decode: dict[str, Any] | None = None,
        **shared: Any,
    ) -> None:
        super().__init__(pretrained, decode=decode, **shared)
        check_range("task.label_smoothing", label_smoothing, 0, 1)
        check_range("data.max_target_length", max_target_length, 2)
        self.max_target_length = max_target_length
        self.label_smoothing = label_smoothing
        self.rouge = Rouge()
        self.text_metrics = MetricCollection({"bleu": Bleu(), "exact_match": ExactMatch()}, compute_groups=False)

    def build_head(self, source: Pretrained | None) -> None:
        if isinstance(self.backbone, Encoder) and not self.backbone.has_segments:
            raise InputError("UniLM needs two segments and this model has one. Set model.config.type_vocab_size=2.")
        super().build_head(source)

    def blueprint(self) -> dict[str, Any]:
        own = {"max_target_length": self.max_target_length, "label_smoothing": self.label_smoothing}
        return super().blueprint() | own

    def to_examples(self, records: Sequence[Pair], notices: Notices) -> list[TokenExample]:
        texts = [text for record in records for text in (record.source, record.target or "")]
        encodings = self.tokenize(texts, [record.place for record in records for _ in range(2)], notices)
        source_limit, examples = self._source_limit(), []
        for record, source, target in zip(records, encodings[::2], encodings[1::2], strict=True):
            source_ids = self.framed(source.ids, source_limit, "sources", record.place, notices)
            # A target that is cut gets no end token: the model must not learn to stop in mid-sentence.
            target_ids = [] if record.target is None else [*target.ids, self.tokenizer.end][: self.max_target_length]
            was_cut = len(target.ids) >= self.max_target_length
            notices.add(f"targets cut to {self.max_target_length} tokens", record.place, was_cut)
            examples.append(self.pair(record, source_ids, target_ids))
        return examples

    def longest_output(self) -> int:
        return self.generation_limit(self.max_target_length)

    def predict_batch(self, batch: TokenBatch) -> list[dict[str, Any]]:
        results = self.generate(batch.examples)
        return [
            {
                "source": record.source,
                **self.as_prediction([self.tokenizer.decode(ids, record.source) for ids in found]),
            }
            for record, found in zip(batch.records, results, strict=True)
        ]

    def assess(self, hidden: Tensor, batch: TokenBatch) -> tuple[Tensor, list[Case]]:
        predictions = [row["prediction"] for row in self.predict_batch(batch)]
        references = [record.target for record in batch.records]
        self.rouge.update(predictions, references)
        self.text_metrics.update(predictions, references)
        cases = []
        for record, prediction, (*_, score) in zip(batch.records, predictions, self.rouge.latest, strict=True):
            texts = {"Source": record.source, "Reference": record.target, "Predicted": prediction}
            lines = {caption: plain(text) for caption, text in texts.items()}
            cases.append(Case(1 - score, str(record.place), f"ROUGE-L {score:.2f}", lines))
        return self.loss_sum(hidden, batch), cases

    def score_like(self, convention: str) -> None:
        self.text_metrics["bleu"] = CslScores()  # its results replace the standard ones of the same names

    def finish_scores(self) -> Scores:
        scores = {**super().finish_scores().values, **self.rouge.compute(), **self.text_metrics.compute()}
        as_published = isinstance(self.text_metrics["bleu"], CslScores)
        notes = {"unit": "character", "scores": "csl"} if as_published else {"unit": self.rouge.unit()}
        self.rouge.reset()
        self.text_metrics.reset()
        return Scores(scores, notes)

    def _source_limit(self) -> int:
        """Where source and target share limited positions, the source leaves room for the longest target."""
        positions = self.backbone.max_length
        if positions is None:
            return self.input_limit
        target = max(self.max_target_length, self.longest_output())
        apart = isinstance(self.backbone, EncoderDecoderModel)
        if positions - target < (1 if apart else min(self.input_limit, positions // 4)):
            raise InputError(
                f"Targets of {target} tokens take too many of the model's {positions} positions. Lower "
                "data.max_target_length and decode.max_length or, on BERT, set model.config.positions=hierarchical."
            )
        return self.input_limit if apart else min(self.input_limit, positions - target)
