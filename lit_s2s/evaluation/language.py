"""Perplexity, and for seq2seq the scores of the generated text."""

from collections.abc import Iterator
from typing import Any, cast

from torch import Tensor
from torchmetrics import Metric

from lit_s2s.distributed import all_gather_objects
from lit_s2s.evaluation.base import Evaluator
from lit_s2s.evaluation.comparing import compare_texts
from lit_s2s.evaluation.results import Comparison, Evaluation, plain
from lit_s2s.metrics.csl import CslScores
from lit_s2s.metrics.text import Bleu, ExactMatch, Rouge
from lit_s2s.nn.heads.language import LanguageHead
from lit_s2s.nn.network import Batch, Network
from lit_s2s.processing.base import Processor
from lit_s2s.processing.spec import ModelSpec

_SAMPLES, _SAMPLE_WIDTH = 3, 60


class Seq2SeqEvaluator(Evaluator):
    """With ``csl``, ROUGE and BLEU are counted as in the published CSL tables."""

    metric_names = ("rougeL", "rouge1", "rouge2", "bleu", "exact_match", "perplexity")

    def __init__(self, spec: ModelSpec[Any], *, csl: bool = False) -> None:
        super().__init__(spec)
        self.rouge, self.bleu, self.exact_match = Rouge(), Bleu(), ExactMatch()
        self.csl = CslScores() if csl else None
        self.first: list[tuple[Any, ...]] = []  # the earliest records, each with its prediction

    def update_metrics(self, head: Any, batch: Batch, scores: Any, predictions: list[Any]) -> None:
        texts, references = [row["prediction"] for row in predictions], [record.target for record in batch.records]
        for metric in (self.rouge, self.bleu, self.exact_match, self.csl):
            if isinstance(metric, Metric):
                metric.update(texts, references)
        rows = ((x.place, x.source, x.target, text) for x, text in zip(batch.records, texts, strict=True))
        self.first = sorted([*self.first, *rows])[:_SAMPLES]

    def compare(self, batch: Batch, predictions: list[Any]) -> Iterator[Comparison]:
        return map(compare_texts, batch.examples, predictions, (scores[-1] for scores in self.rouge.latest))

    def compute_metrics(self, result: Evaluation) -> dict[str, Tensor]:
        first, self.first = sorted(row for shard in all_gather_objects(self.first) for row in shard)[:_SAMPLES], []
        for _, *texts in first:
            source, target, text = (" ".join(plain(x, _SAMPLE_WIDTH)[0].text.split()) for x in texts)
            result.samples.append(f"{source} -> {text} (reference: {target})")
        scores = {"perplexity": self.loss.compute().exp(), **self.rouge.compute(), "bleu": self.bleu.compute()}
        scores["exact_match"] = self.exact_match.compute()
        result.notes = {"unit": self.rouge.unit()} if self.csl is None else {"unit": "character", "scores": "csl"}
        return scores if self.csl is None else scores | self.csl.compute()


class PretrainingEvaluator(Evaluator):
    metric_names = ("loss", "perplexity")

    def update(self, network: Network, processor: Processor[Any], batch: Batch) -> None:
        losses = cast(LanguageHead, network.head).active_output_layer().token_losses(network(batch), batch.targets)
        errors = []
        for example, own in zip(batch.examples, losses.cpu().split([e.count for e in batch.examples]), strict=True):
            (ids, _, prefix, _), mean = example.inputs[0], float(own.mean().nan_to_num())
            lines = {"Input": plain(processor.tokenizer.decode(ids[:prefix]))}
            if list(ids[1:]) != list(example.target[:-1]):  # the targets are not simply the next tokens
                lines["To predict"] = plain(processor.tokenizer.decode(example.target))
            row = {caption.lower(): segments[0].text for caption, segments in lines.items()} | {"loss": round(mean, 4)}
            errors.append(Comparison(mean, "", f"loss {mean:.2f}", lines, row))
        self.add(batch, losses.sum(), errors)

    def compute_metrics(self, result: Evaluation) -> dict[str, Tensor]:
        return {"perplexity": self.loss.compute().exp()}
