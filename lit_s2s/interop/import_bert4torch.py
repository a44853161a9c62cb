"""Fine-tuned UniLM and BERT-CRF files of bert_seq2seq and bert4torch. They hold tensors and nothing else."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from lit_s2s import hub
from lit_s2s.chinese import HAN
from lit_s2s.data.tags import read_tag_names
from lit_s2s.errors import InputError, log
from lit_s2s.nn.weights import Weights
from lit_s2s.processing.spec import POSITIONS_OF
from lit_s2s.storage.pretrained import Pretrained, read_tensors
from lit_s2s.tasks.base import TaskModule
from lit_s2s.tasks.ner import NerModule
from lit_s2s.tasks.seq2seq import Seq2SeqModule
from lit_s2s.tokenization.loading import load_tokenizer
from lit_s2s.tokenization.tokenizer import Tokenizer
from lit_s2s.tokenization.wordpiece import wordpiece

# bert4torch's names, of any version, and BERT's.
_RENAMES = {
    r"^embeddings\.segment_embeddings": "embeddings.token_type_embeddings",
    r"^embeddings\.layerNorm": "embeddings.LayerNorm",
    r"^encoderLayer": "encoder.layer",
    r"multiHeadAttention\.q\.": "attention.self.query.",
    r"multiHeadAttention\.k\.": "attention.self.key.",
    r"multiHeadAttention\.v\.": "attention.self.value.",
    r"multiHeadAttention\.o\.": "attention.output.dense.",
    r"attnLayerNorm|layerNorm1": "attention.output.LayerNorm",
    r"feedForward\.intermediateDense": "intermediate.dense",
    r"feedForward\.outputDense": "output.dense",
    r"ffnLayerNorm|layerNorm2": "output.LayerNorm",
    r"^mlmDense": "cls.predictions.transform.dense",
    r"^mlmLayerNorm": "cls.predictions.transform.LayerNorm",
    r"^mlmDecoder": "cls.predictions.decoder",
    r"^mlmBias": "cls.predictions.bias",
}
_WORDS = "embeddings.word_embeddings.weight"
_UNUSED = re.compile(r"^(layer_norm_cond|pooler|nsp|cls)\.|relative_positions|position_ids")
_FROM_BASE = ("num_attention_heads", "hidden_act", "layer_norm_eps", "max_relative_position")


def convert(file: Path, base: str, tags: Sequence[str] | None) -> TaskModule:
    if not file.is_file():
        raise InputError("there is no such file. Name the one that the script saved.", file)
    weights = _as_bert(read_tensors(file), file)
    tensors = weights.tensors
    architecture, config = _architecture(weights, base)
    shared: dict[str, Any] = {
        "architecture": architecture,
        "config": config,
        "tokenizer": {"state": _tokenizer(base, len(tensors[_WORDS]), file).state()},
    }
    head = {n: x for n, x in tensors.items() if not (n.startswith(("embeddings.", "encoder.")) or _UNUSED.search(n))}
    task: Any
    if any(re.search(r"\.trans(itions)?$", name) for name in head):
        task = _tagger(weights, head, tags, shared)
    elif head or "lm_head.transform.weight" not in weights:
        found = f"has {', '.join(list(head)[:3])}" if head else "has no head"
        raise InputError(f"this {found}, so it is neither a UniLM nor a BERT-CRF. Those two can be imported.", file)
    elif tags:
        raise InputError("this is a UniLM, which has no tags. Leave out --tags.", file)
    else:
        config["tie_word_embeddings"] = not weights.has_untied_head()
        task = Seq2SeqModule(None, **shared)
        task.configure_model()
        weights.load_into(task.lm_head, "lm_head")
    weights.load_into(task.backbone, "backbone")
    return task.eval()


def _as_bert(saved: dict[str, Tensor], file: Path) -> Weights:
    prefixes = [name.removesuffix(_WORDS) for name in saved if name.endswith(_WORDS)]
    if len(prefixes) != 1:
        raise InputError("this does not hold one BERT. Name what save_all_params or save_weights wrote.", file)
    tensors = {}
    for name, tensor in saved.items():
        name = name.removeprefix(prefixes[0])
        for pattern, replacement in _RENAMES.items():
            name = re.sub(pattern, replacement, name)
        tensors[name] = tensor.float()
    weights = Weights(tensors, str(file))
    # A tensor that bert4torch left out was not in its sums.
    size = tensors[_WORDS].shape[1]
    weights.tensors.setdefault("embeddings.token_type_embeddings.weight", torch.zeros(2, size))
    for name, tensor in list(weights.tensors.items()):
        if re.search(r"(dense|LayerNorm)\.weight$", name) and any("encoderLayer" in key for key in saved):
            weights.tensors.setdefault(name.removesuffix("weight") + "bias", torch.zeros(len(tensor)))
    return weights


def _architecture(weights: Weights, base: str) -> tuple[str, dict[str, Any]]:
    """Sizes come from the tensors, and what they cannot show from the base model's config."""
    tensors, words = weights.tensors, weights.tensors[_WORDS]
    source = Pretrained(base) if not Path(base).expanduser().is_file() and hub.read_config(hub.locate(base)) else None
    positions = tensors.get("embeddings.position_embeddings.weight")
    architecture = "bert" if positions is not None else source.architecture if source else "nezha"
    is_plainly_nezha = "layer_norm_cond.weight" in tensors or any(
        "relative_positions" in name and x.dim() == 3 for name, x in tensors.items()
    )
    if is_plainly_nezha and positions is None:
        architecture = "nezha"
    elif positions is None and (not source or architecture == "bert" or architecture not in POSITIONS_OF):
        raise InputError("it has no table of positions. Name a NEZHA or RoFormer model with --base.", weights.file)
    config = {"num_attention_heads": max(words.shape[1] // 64, 1)}
    config |= {name: source.config[name] for name in _FROM_BASE if source and name in source.config}
    layers = {int(match[1]) for name in tensors if (match := re.match(r"encoder\.layer\.(\d+)", name))}
    return architecture, config | {
        "vocab_size": len(words),
        "hidden_size": words.shape[1],
        "num_hidden_layers": len(layers),
        "intermediate_size": len(weights["backbone.layers.0.up.weight"]),
        "type_vocab_size": len(tensors["embeddings.token_type_embeddings.weight"]),
        "max_position_embeddings": 512 if positions is None else len(positions),
    }


def _tokenizer(base: str, rows: int, file: Path) -> Tokenizer:
    """The base model's, or what the peers' scripts make of it when they simplify it."""
    tokenizer = load_tokenizer(base)
    if len(tokenizer) == rows:
        return tokenizer
    tokens = [tokenizer.names.get(number, "") for number in range(len(tokenizer))]
    for first in (["[PAD]", "[UNK]", "[CLS]", "[SEP]"], ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]):
        kept = first + [token for token in tokens if token not in first and _is_in_simplified_vocabulary(token)]
        if len(kept) == rows:
            log.info("The model has the simplified vocabulary: %d of %d tokens.", rows, len(tokens))
            return Tokenizer(wordpiece(kept, lowercase=tokenizer.lowercase))
    raise InputError(
        f"it has {rows:,} tokens, and {base} has {len(tokens):,}, or {len(kept) - 1:,} once simplified. "
        "Name the vocabulary that it was trained with as --base.",
        file,
    )


def _is_in_simplified_vocabulary(token: str) -> bool:
    def is_dropped(character: str) -> bool:
        is_symbol = character.isascii() and character.isprintable() and not (character.isalnum() or character == " ")
        return is_symbol or bool(HAN.match(character)) or unicodedata.category(character).startswith("P")

    return len(token) <= 1 or not any(map(is_dropped, token.removeprefix("##")))


def _tagger(weights: Weights, head: dict[str, Tensor], tags: Sequence[str] | None, shared: dict[str, Any]) -> NerModule:
    def take(pattern: str) -> Tensor | None:
        return next((head.pop(name) for name in list(head) if re.search(pattern, name)), None)

    is_bert_seq2seq = "crf_layer.trans" in head
    transitions = take(r"\.trans(itions)?$")
    start, end = take(r"start_transitions$"), take(r"end_transitions$")
    if len(head) > 2 or (weight := take("weight$")) is None or transitions is None:
        raise InputError("its head is more than one linear layer and a CRF, so it cannot be imported.", weights.file)
    count = len(weight)
    if len(tags := tags or ()) != count or len(set(tags)) < count:
        raise InputError(
            f"its CRF has {count} tags, whose names it does not hold. "
            "Give each once, in the order of the script's list: --tags O B-LOC I-LOC ...",
            weights.file,
        )
    if len(transitions) == count + 2:  # early bert4torch: the last two states are the start and the end
        start, end, transitions = transitions[count, :count], transitions[:count, -1], transitions[:count, :count]
    if is_bert_seq2seq:  # its scripts start every path from the first tag
        start = torch.tensor([0.0] + [-1e4] * (count - 1))

    labels = list(dict.fromkeys(tag.label for tag in read_tag_names(tags) if tag.role != "O"))
    task: Any = NerModule(None, labels=[*labels], imported={"tags": list(tags), "transform": is_bert_seq2seq}, **shared)
    task.configure_model()
    zeros, bias, last = torch.zeros(count), take("bias$"), len(task.head.emit) - 1
    state = {f"emit.{last}.weight": weight, f"emit.{last}.bias": bias, "crf.transitions": transitions}
    state |= {"crf.start": start, "crf.end": end}
    if is_bert_seq2seq:
        for number, part in ((0, "transform"), (2, "norm")):
            state |= {f"emit.{number}.{kind}": weights[f"lm_head.{part}.{kind}"] for kind in ("weight", "bias")}
    task.head.load_state_dict({name: zeros if tensor is None else tensor for name, tensor in state.items()})
    return task
