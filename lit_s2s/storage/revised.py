"""Writes a model again with a trimmed or extended vocabulary."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from lit_s2s.nn.encoder import Encoder
from lit_s2s.nn.lm_head import LanguageModelHead
from lit_s2s.nn.weights import mix_rows, unique_state
from lit_s2s.storage.backbones import build_backbone
from lit_s2s.storage.model_folder import write_model
from lit_s2s.storage.pretrained import Pretrained
from lit_s2s.storage.special_ids import START, special_ids
from lit_s2s.tokenization.revision import Revision
from lit_s2s.tokenization.tokenizer import Tokenizer


def write_revised(source: Pretrained, before: Tokenizer, revision: Revision, folder: Path) -> None:
    """Embeddings and output layer follow the tokens. One of our models keeps its task and its head."""
    backbone = build_backbone(source, source.architecture, {}, before)
    tensors = (
        {name: x for name, x in source.weights.tensors.items() if name.startswith("head.")} if source.is_ours else {}
    )
    settings: dict[str, Any]
    if isinstance(backbone, Encoder):
        tensors |= unique_state(backbone, "backbone.")
        if "lm_head.transform.weight" in source.weights:
            source.weights.fill(head := LanguageModelHead(backbone.config), "lm_head")
            tensors |= unique_state(head, "lm_head.")
        for name in [name for name in tensors if name.endswith(("words.weight", "lm_head.bias"))]:
            tensors[name] = mix_rows(tensors[name], revision.origins)
        settings = asdict(replace(backbone.config, vocab_size=len(revision.origins)))
    else:
        backbone.revise_vocabulary(revision.origins)
        tensors |= unique_state(backbone, "backbone.")
        settings = backbone.settings()
        start = revision.tokenizer.vocab.get(before.names.get(settings.get(START, -1), ""))
        settings |= special_ids(revision.tokenizer, source.architecture, start)
    config = source.stored if source.is_ours else {"task": None, "architecture": source.architecture}
    write_model(folder, config | {"config": settings}, tensors, revision.tokenizer)
