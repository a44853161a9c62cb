"""A folder that sentence-transformers loads, and that gives the same vectors there."""

import json
from pathlib import Path
from typing import Any

from safetensors.torch import save_file

from lit_s2s.errors import InputError
from lit_s2s.interop.to_transformers import save_encoder, vector_head
from lit_s2s.interop.tokenizer_files import write_tokenizer
from lit_s2s.nn.heads.simbert import SimbertHead
from lit_s2s.storage.atomic import filling
from lit_s2s.tasks.base import TaskModule


def export(task: TaskModule, folder: Path) -> None:
    if (head := vector_head(task)) is None:
        raise InputError("sentence-transformers takes the built-in embed and simbert models. Export --to transformers.")
    if task.backbone.architecture == "nezha" or task.tokenizer.splitter:
        what = "a tokenizer that splits words first" if task.tokenizer.splitter else "NEZHA"
        raise InputError(f"sentence-transformers cannot run {what}. Export --to onnx.")
    size, is_mean = task.backbone.hidden_size, head.pooling == "mean"
    pooling = {"pooling_mode_mean_tokens": is_mean, "pooling_mode_cls_token": not is_mean}
    modules: dict[str, Any] = {"Pooling": {"word_embedding_dimension": size, **pooling}}
    if isinstance(head, SimbertHead):
        identity = "torch.nn.modules.linear.Identity"
        modules["Dense"] = {"in_features": size, "out_features": size, "bias": True, "activation_function": identity}
    paths = {"Transformer": ""} | {name: f"{n}_{name}" for n, name in enumerate([*modules, "Normalize"], 1)}
    listed = [
        {"idx": n, "name": str(n), "path": path, "type": f"sentence_transformers.models.{name}"}
        for n, (name, path) in enumerate(paths.items())
    ]
    with filling(folder) as draft:
        save_encoder(task, draft)
        write_tokenizer(task, draft)
        _write_json(draft / "modules.json", listed)
        _write_json(draft / "sentence_bert_config.json", {"max_seq_length": task.processor.input_limit})
        for name, config in modules.items():
            _write_json(draft / paths[name] / "config.json", config)
        if isinstance(head, SimbertHead):
            save_file(head.pooler.state_dict(prefix="linear."), draft / paths["Dense"] / "model.safetensors")


def _write_json(path: Path, content: Any) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
