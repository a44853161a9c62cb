"""A folder that plain transformers loads."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from lit_s2s.errors import InputError, log
from lit_s2s.interop.tokenizer_files import write_tokenizer
from lit_s2s.nn.backbones.positions import hierarchical
from lit_s2s.nn.heads.embed import EmbedHead
from lit_s2s.nn.heads.simbert import SimbertHead
from lit_s2s.nn.network import ExportHead
from lit_s2s.nn.weights import published_names
from lit_s2s.processing.base import Tokens
from lit_s2s.processing.special_tokens import decoder_prefix, special_ids
from lit_s2s.storage.atomic import filling
from lit_s2s.tasks.base import TaskModule


def export(task: TaskModule, folder: Path) -> None:
    if export_head(task) is None and not _predicts_tokens(task):
        log.warning(_NO_HEAD)
    with filling(folder) as draft:
        (save_encoder if task.processor.spec.family in ("bert", "encoder") else _save_generator)(task, draft)
        write_tokenizer(task, draft)


def _save_generator(task: Any, folder: Path) -> None:
    from transformers import GenerationConfig

    backbone, model, tokenizer = task.backbone, task.backbone.model, task.tokenizer
    (decode, max_length, generated_ids), opening = task.processor.generation(), decoder_prefix(task.processor.spec)
    for name in decode.constraints:
        log.warning("transformers has nothing like decode.%s, so the export generates freely.", name)
    if decode.copy_bias:
        log.warning("transformers has no decode.copy_bias, so the export generates without it.")
    allowed = {*generated_ids, *opening[1:]}
    settings: dict[str, Any] = {
        **special_ids(tokenizer, backbone.architecture, *opening[:1]),
        "eos_token_id": task.processor.end_id,
        "forced_bos_token_id": opening[1] if opening[1:] else None,
        "suppress_tokens": [
            token for token in task.lm_head.special_token_mask().nonzero()[:, 0].tolist() if token not in allowed
        ],
        "max_new_tokens": max_length + len(opening[1:]),
        "min_new_tokens": decode.min_length + len(opening[1:]) if decode.min_length else None,
        "repetition_penalty": decode.repetition_penalty,
        "no_repeat_ngram_size": decode.no_repeat_ngram,
    }
    if decode.samples:
        settings |= {
            "do_sample": True,
            "temperature": decode.temperature,
            "top_k": decode.top_k or 0,
            "top_p": decode.top_p,
        }
    elif decode.beams > 1:
        settings |= {"num_beams": decode.beams, "length_penalty": decode.length_penalty, "renormalize_logits": True}
    model.generation_config = GenerationConfig(**settings)
    model.save_pretrained(folder)
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    config["tie_word_embeddings"] = backbone.saved_config()["tie_word_embeddings"]
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")


_NO_HEAD = "The head of this task has no counterpart there, so only the encoder is written."


def export_head(task: TaskModule) -> ExportHead | None:
    own = task.network.head  # an inherited ``for_export`` knows nothing of a ``forward`` that a subclass has overridden
    defining = next(vars(cls) for cls in type(own).__mro__ if {"forward", "for_export"} & vars(cls).keys())
    return own.for_export() if "for_export" in defining else None


def vector_head(task: TaskModule) -> EmbedHead | SimbertHead | None:
    head: Any = task.network.head
    return head if type(head) in (EmbedHead, SimbertHead) else None


def _predicts_tokens(task: TaskModule) -> bool:
    return task.network.head.prefix == "lm_head"


@torch.no_grad()
def save_encoder(task: TaskModule, folder: Path) -> None:
    import transformers

    head, backbone = export_head(task), task.backbone
    kind = f"For{head.kind}" if head else "ForMaskedLM" if _predicts_tokens(task) else ""
    if task.processor.spec.family == "bert":
        settings, tensors = _as_published(task, backbone)
    else:
        settings, tensors = backbone.saved_config(), backbone.base_model().state_dict()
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


def _as_published(task: TaskModule, encoder: Any) -> tuple[dict[str, Any], dict[str, Tensor]]:
    config, settings = encoder.config, encoder.saved_config()
    if config.word_size != config.hidden_size and config.positions != "rotary":
        raise InputError("In transformers only RoFormer has an embedding_size of its own. Export --to onnx.")
    state = encoder.state_dict(prefix="backbone.")
    if _predicts_tokens(task):
        state |= {
            "lm_head.words.weight": encoder.word_embeddings,
            **task.get_submodule("lm_head").state_dict(prefix="lm_head."),
        }
    if config.positions != "absolute":  # their tables of positions are all of a fixed length
        longest = task.processor.spec.max_length + getattr(task.settings, "max_target_length", 0)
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


def _fill(model: Any, tensors: dict[str, Tensor], head: ExportHead | None) -> None:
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


def _check(task: TaskModule, model: Any, head: ExportHead | None) -> None:
    """Architectures differ in small ways, so we compare outputs before we write anything."""
    ids = [*task.tokenizer.bos_ids, *range(len(task.tokenizer))[-2:], task.tokenizer.eos_id]
    hidden = task.backbone.hidden_states(task.backbone.pack([Tokens(ids, [])]), all_layers=False)[-1]
    if head:
        expected = head.layers(hidden if head.kind == "TokenClassification" else hidden[0])
    elif _predicts_tokens(task):
        lm_head: Any = task.network.head
        expected = lm_head.output_layer().logits(lm_head(hidden))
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
