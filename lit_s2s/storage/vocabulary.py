"""Writes a model again with a trimmed or extended vocabulary."""

from pathlib import Path
from typing import Any

from lit_s2s.nn.heads.language import BertLmHead
from lit_s2s.nn.weights import mix_rows, unique_state
from lit_s2s.processing.spec import ModelSpec, family_of
from lit_s2s.processing.special_tokens import START, special_ids
from lit_s2s.schema import TaskSettings
from lit_s2s.storage.backbones import build_backbone
from lit_s2s.storage.model_folder import write_model
from lit_s2s.storage.pretrained import Pretrained
from lit_s2s.tokenization.revision import Revision
from lit_s2s.tokenization.tokenizer import Tokenizer


def write_revised(source: Pretrained, before: Tokenizer, revision: Revision, folder: Path) -> None:
    """Embeddings and output layer follow the tokens. One of our models keeps its task and its head."""
    backbone: Any = build_backbone(source, source.architecture, {}, before)
    ours = source.weights.tensors if source.is_ours else {}
    tensors = {name: x for name, x in ours.items() if not name.startswith(("backbone.", "lm_head."))}
    settings = backbone.saved_config()
    if family_of(source.architecture) == "bert":
        tensors |= unique_state(backbone, "backbone.")
        if "lm_head.transform.weight" in source.weights:
            head = BertLmHead(ModelSpec("mlm", source.architecture, settings, before, TaskSettings()), backbone)
            source.weights.load_into(head, "lm_head")
            tensors |= unique_state(head, "lm_head.")
        for name in [name for name in tensors if name.endswith(("words.weight", "lm_head.bias"))]:
            tensors[name] = mix_rows(tensors[name], revision.origins)
    else:
        backbone.revise_vocabulary(revision.origins)
        tensors |= unique_state(backbone, "backbone.")
        start = revision.tokenizer.vocab.get(before.names.get(settings.get(START, -1), ""))
        settings |= special_ids(revision.tokenizer, source.architecture, start)
    settings["vocab_size"] = len(revision.origins)
    config = source.stored if source.is_ours else {"task": None, "architecture": source.architecture}
    write_model(folder, config | {"config": settings}, tensors, revision.tokenizer)
