"""Perplexity, and for seq2seq the scores of the generated text."""

from collections.abc import Iterator
from typing import Any, cast

from torch import Tensor
from torchmetrics import Metric

from lit_s2s.evaluation.base import ErrorExample, Evaluation, Evaluator, plain
from lit_s2s.metrics.csl import CslScores
from lit_s2s.metrics.text import Bleu, ExactMatch, Rouge
from lit_s2s.nn.heads.language import LanguageHead
from lit_s2s.nn.network import Batch, Network
from lit_s2s.processing.base import Processor
from lit_s2s.processing.spec import ModelSpec


class Seq2SeqEvaluator(Evaluator):
    """With ``csl``, ROUGE and BLEU are counted as in the published CSL tables."""

    metric_names = ("rougeL", "rouge1", "rouge2", "bleu", "exact_match", "perplexity")

    def __init__(self, spec: ModelSpec[Any], *, csl: bool = False) -> None:
        super().__init__(spec)
        self.rouge, self.bleu, self.exact_match = Rouge(), Bleu(), ExactMatch()
        self.csl = CslScores() if csl else None

    def update_metrics(self, head: Any, batch: Batch, scores: Any, predictions: list[Any]) -> Iterator[ErrorExample]:
        texts, references = [row["prediction"] for row in predictions], [record.target for record in batch.records]
        for metric in (self.rouge, self.bleu, self.exact_match, self.csl):
            if isinstance(metric, Metric):
                metric.update(texts, references)
        for record, text, (*_, score) in zip(batch.records, texts, self.rouge.latest, strict=True):
            lines = {"Source": plain(record.source), "Reference": plain(record.target), "Predicted": plain(text)}
            yield ErrorExample(1 - score, str(record.place), f"ROUGE-L {score:.2f}", lines)

    def compute_metrics(self, result: Evaluation) -> dict[str, Tensor]:
        scores = {"perplexity": self.loss.compute().exp(), **self.rouge.compute(), "bleu": self.bleu.compute()}
        scores["exact_match"] = self.exact_match.compute()
        result.notes = {"unit": self.rouge.unit()} if self.csl is None else {"unit": "character", "scores": "csl"}
        return scores if self.csl is None else scores | self.csl.compute()


class PretrainingEvaluator(Evaluator):
    metric_names = ("loss", "perplexity")

    def update(self, network: Network, processor: Processor[Any], batch: Batch) -> None:
        losses = cast(LanguageHead, network.head).output_layer().token_losses(network(batch), batch.targets)
        errors = []
        for example, own in zip(batch.examples, losses.cpu().split([e.count for e in batch.examples]), strict=True):
            (ids, _, prefix, _), mean = example.inputs[0], float(own.mean().nan_to_num())
            lines = {"Input": plain(processor.tokenizer.decode(ids[:prefix]))}
            if list(ids[1:]) != list(example.target[:-1]):  # the targets are not simply the next tokens
                lines["To predict"] = plain(processor.tokenizer.decode(example.target))
            errors.append(ErrorExample(mean, "", f"loss {mean:.2f}", lines))
        self.add(batch, losses.sum(), errors)

    def compute_metrics(self, result: Evaluation) -> dict[str, Tensor]:
        return {"perplexity": self.loss.compute().exp()}
