"""Records to examples, and a model's outputs to predictions: one processor for each task. No torch."""

from typing import Any

from lit_s2s.processing.base import Processor
from lit_s2s.processing.classify import ClassifyProcessor
from lit_s2s.processing.clm import ClmProcessor
from lit_s2s.processing.embed import EmbedProcessor
from lit_s2s.processing.mlm import MlmProcessor
from lit_s2s.processing.ner import NerProcessor
from lit_s2s.processing.relation import RelationProcessor
from lit_s2s.processing.seq2seq import Seq2SeqProcessor
from lit_s2s.processing.simbert import SimbertProcessor
from lit_s2s.processing.span_corruption import SpanCorruptionProcessor

PROCESSORS: dict[str, type[Processor[Any]]] = {
    **{"seq2seq": Seq2SeqProcessor, "ner": NerProcessor, "mlm": MlmProcessor, "clm": ClmProcessor},
    **{"span_corruption": SpanCorruptionProcessor, "classify": ClassifyProcessor, "relation": RelationProcessor},
    **{"embed": EmbedProcessor, "simbert": SimbertProcessor},
}
