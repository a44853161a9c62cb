"""PyTorch Lightning modules for generation, NER, classes, relations, vectors and pretraining, Chinese first.

Names are imported on first use, so that reading files and printing help never wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lit_s2s.errors import InputError as InputError
    from lit_s2s.inference.predictor import Predictor as Predictor
    from lit_s2s.metrics.entities import EntityScores as EntityScores
    from lit_s2s.metrics.entities import TokenF1 as TokenF1
    from lit_s2s.metrics.text import Bleu as Bleu
    from lit_s2s.metrics.text import ExactMatch as ExactMatch
    from lit_s2s.metrics.text import Rouge as Rouge
    from lit_s2s.nn.crf import CRF as CRF
    from lit_s2s.nn.heads.classify import ClassifyHead as ClassifyHead
    from lit_s2s.nn.network import Head as Head
    from lit_s2s.objectives.base import Objective as Objective
    from lit_s2s.storage.backbones import load_encoder as load_encoder
    from lit_s2s.tasks.classify import ClassifyModule as ClassifyModule
    from lit_s2s.tasks.clm import ClmModule as ClmModule
    from lit_s2s.tasks.embed import EmbedModule as EmbedModule
    from lit_s2s.tasks.loading import load as load
    from lit_s2s.tasks.mlm import MlmModule as MlmModule
    from lit_s2s.tasks.ner import NerModule as NerModule
    from lit_s2s.tasks.relation import RelationModule as RelationModule
    from lit_s2s.tasks.seq2seq import Seq2SeqModule as Seq2SeqModule
    from lit_s2s.tasks.simbert import SimbertModule as SimbertModule
    from lit_s2s.tasks.span_corruption import SpanCorruptionModule as SpanCorruptionModule
    from lit_s2s.tokenization.loading import load_tokenizer as load_tokenizer
    from lit_s2s.training.data.datamodule import TextDataModule as TextDataModule
    from lit_s2s.training.sharding import ShardedStrategy as ShardedStrategy

_EXPORTS = {
    "errors": "InputError",
    "inference.predictor": "Predictor",
    "metrics.entities": "EntityScores TokenF1",
    "metrics.text": "Bleu ExactMatch Rouge",
    "nn.crf": "CRF",
    "nn.heads.classify": "ClassifyHead",
    "nn.network": "Head",
    "objectives.base": "Objective",
    "storage.backbones": "load_encoder",
    "tasks.embed": "EmbedModule",
    "tasks.loading": "load Seq2SeqModule NerModule ClassifyModule RelationModule MlmModule ClmModule",
    "tasks.simbert": "SimbertModule",
    "tasks.span_corruption": "SpanCorruptionModule",
    "tokenization.loading": "load_tokenizer",
    "training.data.datamodule": "TextDataModule",
    "training.sharding": "ShardedStrategy",
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'lit_s2s' has no attribute {name!r}")
    return getattr(import_module(f"lit_s2s.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
