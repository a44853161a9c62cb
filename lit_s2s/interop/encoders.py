"""An encoder and its head as the model that transformers has for them."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from lit_s2s.errors import InputError, log
from lit_s2s.nn.encoder import Encoder
from lit_s2s.nn.packing import Tokens
from lit_s2s.nn.positions import hierarchical
from lit_s2s.nn.weights import published_names
from lit_s2s.tasks.labelled import LabelledModule, PortableHead
from lit_s2s.tasks.language import LanguageModule
from lit_s2s.tasks.loading import Task

_NO_HEAD = "The head of this task has no counterpart there, so only the encoder is written."


def portable_head(task: Task) -> PortableHead | None:
    head = task.portable_head() if isinstance(task, LabelledModule) else None
    if isinstance(task, LabelledModule) and head is None:
        log.warning(_NO_HEAD)
    return head


@torch.no_grad()
def save_encoder(task: Task, folder: Path) -> None:
    import transformers

    head, backbone = portable_head(task), task.backbone
    kind = f"For{head.kind}" if head else "ForMaskedLM" if isinstance(task, LanguageModule) else ""
    if isinstance(backbone, Encoder):
        settings, tensors = _as_published(task, backbone)
    else:
        settings, tensors = backbone.settings(), backbone.model.state_dict()
    if head:
        settings |= {"id2label": dict(enumerate(head.labels)), "problem_type": head.problem_type}
        settings |= {"label2id": {label: number for number, label in enumerate(head.labels)}}
    if head and head.crf:
        scores = zip(("start", "transitions", "end"), head.crf.legal_scores(), strict=True)
        settings["crf"] = {name: values.clamp(min=-1e4).tolist() for name, values in scores}
    is_nezha = backbone.architecture == "nezha"  # which has BERT's tensors, less the positions
    config = transformers.CONFIG_MAPPING["bert" if is_nezha else backbone.architecture].from_dict(settings)
    try:
        model = getattr(transformers, f"AutoModel{kind}").from_config(config).eval()
    except ValueError:
        raise InputError(f"transformers has no {backbone.architecture} model {kind}. Export --to onnx.") from None
    _fill(model, tensors, head)
    if is_nezha:
        _save_nezha(model, kind or "Model", folder)
    else:
        _check(task, model, head)
        model.save_pretrained(folder)


def _as_published(task: Task, encoder: Encoder) -> tuple[dict[str, Any], dict[str, Tensor]]:
    config, settings = encoder.config, encoder.settings()
    if config.word_size != config.hidden_size and config.positions != "rotary":
        raise InputError("In transformers only RoFormer has an embedding_size of its own. Export --to onnx.")
    state = encoder.state_dict(prefix="backbone.")
    if isinstance(task, LanguageModule):
        state |= {"lm_head.words.weight": encoder.word_vectors, **task.lm_head.state_dict(prefix="lm_head.")}
    if config.positions != "absolute":  # their tables of positions are all of a fixed length
        longest = task.input_limit + getattr(task, "max_target_length", 0)
        settings["max_position_embeddings"] = length = max(config.max_position_embeddings, longest)
        if config.positions == "hierarchical":
            name = "backbone.embeddings.positions.weight"
            state[name] = hierarchical(state[name], torch.arange(length) % len(state[name]) ** 2)
    tensors: dict[str, Tensor] = {}
    for name, tensor in state.items():
        names = published_names(name)
        tensors |= dict(zip(names, tensor.chunk(len(names)), strict=True))
    if "cls.predictions.bias" in tensors:
        tensors["cls.predictions.decoder.bias"] = tensors["cls.predictions.bias"]
    del settings["positions"]
    return settings | {"embedding_size": config.word_size, "pad_token_id": task.tokenizer.find_id("pad")}, tensors


def _fill(model: Any, tensors: dict[str, Tensor], head: PortableHead | None) -> None:
    """The linear layers that the encoder's tensors do not fill are the head's, in order."""
    prefix, unfilled = f"{model.base_model_prefix}.", []
    for name, tensor in model.state_dict().items():
        if name.removeprefix(prefix) in tensors:
            tensor.copy_(tensors[name.removeprefix(prefix)])
    for name, module in model.named_modules():
        if isinstance(module, nn.Linear) and f"{name}.weight".removeprefix(prefix) not in tensors:
            unfilled.append(module)
    if head:
        ours = [layer for layer in head.layers if list(layer.parameters())]
        if [layer.weight.shape for layer in ours] != [layer.weight.shape for layer in unfilled]:
            raise InputError(f"{type(model).__name__} has no place for this model's head. Export --to onnx.")
        for theirs, layer in zip(unfilled, ours, strict=True):
            theirs.load_state_dict(layer.state_dict())


def _check(task: Task, model: Any, head: PortableHead | None) -> None:
    """Architectures differ in small ways, so we compare outputs before we write anything."""
    ids = [*task.tokenizer.opening, *range(len(task.tokenizer))[-2:], task.tokenizer.end]
    hidden = task.backbone.states(task.backbone.pack([Tokens(ids, [])]), every=False)[-1]
    if head:
        expected = head.layers(hidden if head.kind == "TokenClassification" else hidden[0])
    elif isinstance(task, LanguageModule):
        layer, features = task.output(hidden)
        expected = layer.logits(features)
    else:
        expected = hidden
    if not torch.allclose(model(torch.tensor([ids]))[0][0], expected, atol=1e-3, rtol=1e-3):
        raise InputError(f"{type(model).__name__} would not give this model's outputs. Export --to onnx.")


def _save_nezha(model: Any, kind: str, folder: Path) -> None:
    state = {name: x.clone() for name, x in model.state_dict().items() if "position_embeddings" not in name}
    renamed = {"nezha" + name[4:] if name.startswith("bert.") else name: x for name, x in state.items()}
    save_file(renamed, folder / "model.safetensors", {"format": "pt"})
    config = model.config.to_diff_dict() | {"model_type": "nezha", "architectures": [f"Nezha{kind}"]}
    config |= {"use_relative_position": True, "tie_word_embeddings": model.config.tie_word_embeddings}
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
