"""What a model that was fine-tuned with transformers holds beyond its backbone, in the terms of our tasks."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lit_s2s import hub
from lit_s2s.data.tags import read_tag_names
from lit_s2s.errors import InputError

# The hidden layer and the output layer of each architecture's sequence classifier. Their token classifiers are all one
# linear layer, "classifier".
CLASSIFIER_LAYERS = {
    **dict.fromkeys(("bert", "nezha", "deberta", "deberta-v2"), ("pooler.dense", "classifier")),
    **dict.fromkeys(
        ("roberta", "xlm-roberta", "camembert", "electra", "roformer", "mpnet"),
        ("classifier.dense", "classifier.out_proj"),
    ),
    "albert": ("albert.pooler", "classifier"),
    "distilbert": ("pre_classifier", "classifier"),
    "ernie": ("ernie.pooler.dense", "classifier"),
}
_DECODE_NAMES = {
    "num_beams": "beams",
    "length_penalty": "length_penalty",
    "repetition_penalty": "repetition_penalty",
    "no_repeat_ngram_size": "no_repeat_ngram",
    "min_new_tokens": "min_length",
    "max_new_tokens": "max_length",
}


def classifier_of(config: Mapping[str, Any]) -> str | None:
    """The name of the model's class, if that is a classifier of any kind."""
    return next((name for name in config.get("architectures") or () if name.endswith("Classification")), None)


def head_settings(config: Mapping[str, Any], architecture: str) -> dict[str, Any]:
    """The head as our ``config.json`` would describe it. Empty if there is none that we can use."""
    classifier = classifier_of(config) or ""
    if architecture not in CLASSIFIER_LAYERS:
        return {}
    named = config.get("id2label") or {number: f"LABEL_{number}" for number in range(config.get("num_labels", 2))}
    names = [str(name) for _, name in sorted(named.items(), key=lambda item: int(item[0]))]
    has_names = not all(re.fullmatch(r"LABEL_\d+", name) for name in names)

    if classifier.endswith("ForTokenClassification") and has_names:
        labels = list(dict.fromkeys(tag.label for tag in read_tag_names(names) if tag.role != "O"))
        is_our_export = "crf" in config and names == ["O", *(f"{role}-{label}" for label in labels for role in "BI")]
        return {"task": "ner", "labels": labels, "imported": None if is_our_export else {"tags": names}}
    if classifier.endswith("ForSequenceClassification"):
        if len(names) == 1:
            return {"task": "classify", "kind": "regression", "labels": ["value"]}
        if config.get("problem_type") != "regression":  # ours predicts one value
            kind = "multi_label" if config.get("problem_type") == "multi_label_classification" else "single_label"
            return {"task": "classify", "kind": kind, "labels": names if has_names else list(range(len(names)))}
    return {}


def head_tensors(config: Mapping[str, Any], architecture: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The tensors of the head that ``head_settings`` describes, under our names."""
    settings = head_settings(config, architecture)
    if not settings:
        return {}
    if settings["task"] == "classify":
        layers, crf = dict(zip(("0", "2"), CLASSIFIER_LAYERS[architecture], strict=True)), {}
    elif settings["imported"]:  # with no transition scores, the best path is each token's best tag
        count = len(settings["imported"]["tags"])
        layers = {"emit": "classifier"}
        crf = {"start": torch.zeros(count), "transitions": torch.zeros(count, count), "end": torch.zeros(count)}
    else:
        layers, crf = {"emit": "classifier"}, {name: torch.tensor(scores) for name, scores in config["crf"].items()}
    return {f"head.crf.{name}": scores for name, scores in crf.items()} | {
        f"head.{ours}.{kind}": tensors[f"{theirs}.{kind}"]
        for ours, theirs in layers.items()
        for kind in ("weight", "bias")
        if f"{theirs}.{kind}" in tensors
    }


def standardize_output(tensors: dict[str, Tensor], mean: float, deviation: float) -> None:
    """A regression head of transformers predicts the value itself, and ours a standardised one."""
    tensors["head.2.weight"] = tensors["head.2.weight"].float() / deviation
    tensors["head.2.bias"] = (tensors["head.2.bias"].float() - mean) / deviation


def decode_settings(generation: Mapping[str, Any], *, is_causal: bool) -> dict[str, Any]:
    """``decode`` from a generation config."""
    given = {name: value for name, value in generation.items() if value is not None}
    settings = {ours: given[theirs] for theirs, ours in _DECODE_NAMES.items() if theirs in given}
    if not is_causal:  # a causal model's lengths count its prompt, and an encoder-decoder's its start token
        for name in ("min_length", "max_length"):
            if given.get(name, 0) > 1:
                settings.setdefault(name, given[name] - 1)
    if "forced_bos_token_id" in given:  # BART's lengths also count that token
        settings |= {name: max(settings[name] - 1, 1) for name in ("min_length", "max_length") if name in settings}
    if given.get("do_sample"):
        settings |= {"beams": 1, "temperature": given.get("temperature", 1.0), "top_p": given.get("top_p")}
        settings["top_k"] = given.get("top_k", 50) or None
    return settings


def sentence_transformers_settings(folder: Path) -> dict[str, Any]:
    """Its pooling and length, and the names of its modules that we lack. Empty if it is no such model."""
    if not (listing := folder / "modules.json").is_file():
        return {}
    try:
        paths = {x["type"].rpartition(".")[2]: x["path"] for x in json.loads(listing.read_bytes())}
        config = hub.read_settings(folder / paths["Pooling"] / "config.json")
    except (ValueError, LookupError, TypeError):
        raise InputError("it lists no Pooling module. Fetch the file again, or remove it.", listing) from None
    # Since version 6 one key names the mode. Before, each mode had a flag, as in pooling_mode_cls_token.
    modes = [name.split("_")[2] for name, is_on in config.items() if name.startswith("pooling_mode_") and is_on]
    modes = config.get("pooling_mode") or modes or ["mean"]
    length = hub.read_settings(folder / "sentence_bert_config.json").get("max_seq_length")
    return {
        "task": "embed",
        "pooling": modes if isinstance(modes, str) else "+".join(modes),
        "max_length": length or hub.read_settings(folder / "tokenizer_config.json").get("model_max_length"),
        "other_modules": sorted(paths.keys() - {"Transformer", "Pooling", "Normalize"}),
    }
