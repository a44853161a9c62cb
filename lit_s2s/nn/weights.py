"""Puts the tensors of BERT-style checkpoints into our modules."""

import re
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from lit_s2s.errors import InputError
from lit_s2s.nn.backbones.positions import hierarchical

# Our module -> the modules of a checkpoint that it is made of. {} is a layer's number.
_ORIGINS = {
    "backbone.embeddings.words": ["embeddings.word_embeddings"],
    "backbone.embeddings.segments": ["embeddings.token_type_embeddings"],
    "backbone.embeddings.positions": ["embeddings.position_embeddings"],
    "backbone.embeddings.norm": ["embeddings.LayerNorm"],
    "backbone.embeddings.project": ["embeddings_project"],
    "backbone.layers.{}.qkv": [f"encoder.layer.{{}}.attention.self.{part}" for part in ("query", "key", "value")],
    "backbone.layers.{}.mix": ["encoder.layer.{}.attention.output.dense"],
    "backbone.layers.{}.attention_norm": ["encoder.layer.{}.attention.output.LayerNorm"],
    "backbone.layers.{}.up": ["encoder.layer.{}.intermediate.dense"],
    "backbone.layers.{}.down": ["encoder.layer.{}.output.dense"],
    "backbone.layers.{}.output_norm": ["encoder.layer.{}.output.LayerNorm"],
    "lm_head": ["cls.predictions"],
    "lm_head.transform": ["cls.predictions.transform.dense"],
    "lm_head.norm": ["cls.predictions.transform.LayerNorm"],
    "lm_head.pooler": ["pooler.dense"],
    "lm_head.words": ["cls.predictions.decoder"],
}
_GROWING = re.compile(r"(words|segments|positions)\.weight$|lm_head\.bias$")
_RECOMPUTED = re.compile("position_ids|token_type_ids|relative_positions|embed_positions")  # tables that we compute


class Weights:
    """A checkpoint's tensors, looked up by our names whichever names it has."""

    def __init__(self, tensors: Mapping[str, Tensor], file: str) -> None:
        self.file = file
        self._is_ours = any(name.startswith(("backbone.layers.", "backbone.model.")) for name in tensors)
        self.tensors = dict(tensors) if self._is_ours else {_normalize(name): x for name, x in tensors.items()}
        if "cls.predictions.decoder.bias" in self.tensors:  # where a file has both, this is the one in use
            self.tensors["cls.predictions.bias"] = self.tensors["cls.predictions.decoder.bias"]

    def __contains__(self, name: str) -> bool:
        return all(origin in self.tensors for origin in self._origins(name))

    def __getitem__(self, name: str) -> Tensor:
        origins = self._origins(name)
        for origin in origins:
            if origin not in self.tensors:
                hint = " For NEZHA, set `model.config.positions=relative`." if "position" in origin else ""
                raise InputError(
                    f"the tensor {origin} is missing. Check that the weights are whole, and that config.json and "
                    f"`model.config` describe them.{hint}",
                    self.file,
                )
        return torch.cat([self.tensors[origin] for origin in origins]) if origins[1:] else self.tensors[origins[0]]

    def unknown_encoder_tensors(self) -> list[str]:
        """Those of a published encoder that none of ours is made of."""
        known = tuple(f"{origin}." for origins in _ORIGINS.values() for origin in origins)
        return [
            name
            for name in self.tensors
            if name.startswith(("embeddings.", "encoder.", "crf."))
            and not re.sub(r"\d+", "{}", name).startswith(known)
            and not _RECOMPUTED.search(name)
        ]

    def has_untied_head(self) -> bool:
        name = "lm_head.words.weight"
        return name in self and not torch.equal(self[name], self["backbone.embeddings.words.weight"])

    def unfit(self, module: nn.Module, prefix: str) -> list[str]:
        """The tensors of ``module`` that this checkpoint lacks, or has in another shape."""
        state = unique_state(module, f"{prefix}.").items()
        return [name for name, x in state if name not in self or not _fits(name, self[name], x)]

    @torch.no_grad()
    def load_into(self, module: nn.Module, prefix: str = "", skip: Sequence[str] = ()) -> None:
        """Set every tensor of ``module``, which is a whole task or its part with the name ``prefix``."""
        for name, target in unique_state(module, f"{prefix}." if prefix else "").items():
            if name in skip:
                continue
            if name == "lm_head.words.weight" and name not in self:  # a tied head that the user unties
                name = "backbone.embeddings.words.weight"
            tensor = self[name].to(target.dtype)
            if not _fits(name, tensor, target):
                raise InputError(
                    f"{self._origins(name)[0]} gives shape {list(tensor.shape)} where the settings need "
                    f"{list(target.shape)}. Leave `model.config` at the checkpoint's sizes, or start from scratch "
                    "with `model.pretrained=null`.",
                    self.file,
                )
            target.copy_(tensor if tensor.shape == target.shape else _resize(name, tensor, len(target)))

    def _origins(self, name: str) -> list[str]:
        return [name] if self._is_ours else published_names(name)


def no_weights(place: object) -> InputError:
    return InputError(
        "there is no model.safetensors or pytorch_model.bin in it. Add the weights, or start from scratch with "
        "`model.pretrained=null`. TensorFlow checkpoints cannot be read; the presets model=bert, roberta, wobert, "
        "nezha, roformer and t5_pegasus are PyTorch copies of the usual ones.",
        place,
    )


def published_names(name: str) -> list[str]:
    """The tensors of a BERT checkpoint that one of ours is made of."""
    module, _, kind = name.rpartition(".")
    origins = _ORIGINS.get(re.sub(r"\d+", "{}", module))
    return [f"{origin.format(*re.findall('[0-9]+', module))}.{kind}" for origin in origins] if origins else [name]


def unique_state(module: nn.Module, prefix: str = "") -> dict[str, Tensor]:
    """A state dict in which a tied tensor has only its first name."""
    first_names: dict[Tensor, str] = {}
    for name, tensor in module.state_dict(prefix=prefix, keep_vars=True).items():
        first_names.setdefault(tensor, name)
    return {name: tensor.detach() for tensor, name in first_names.items()}


def mix_rows(table: Tensor, origins: Sequence[Sequence[int]]) -> Tensor:
    """Row ``n`` of the result is the mean of the rows ``origins[n]``."""
    rows = table[[origin[0] for origin in origins]]
    for number, origin in enumerate(origins):
        if len(origin) > 1:
            rows[number] = rows[number - 1] if number and origin == origins[number - 1] else table[list(origin)].mean(0)
    return rows


def _normalize(name: str) -> str:
    name = re.sub(r"^((module|model|bert|nezha|roformer)\.)+", "", name)
    return re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name))


def _fits(name: str, tensor: Tensor, target: Tensor) -> bool:
    first = 1 if _GROWING.search(name) else 0
    return tensor.shape[first:] == target.shape[first:]


def _resize(name: str, table: Tensor, rows: int) -> Tensor:
    """Keep the learned rows. New positions continue hierarchically; other new rows start as the mean."""
    if rows <= len(table):
        return table[:rows]
    if "positions" in name:
        return hierarchical(table, torch.arange(rows) % len(table) ** 2)
    return torch.cat([table, table.mean(0).expand(rows - len(table), *table.shape[1:])])
