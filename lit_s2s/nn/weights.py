"""Puts the tensors of BERT-style checkpoints into our modules."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from lit_s2s.errors import InputError
from lit_s2s.nn.positions import hierarchical

# Our module -> the modules of a checkpoint that it is made of. {} is a layer's number.
_ORIGINS = {
    "encoder.embeddings.words": ["embeddings.word_embeddings"],
    "encoder.embeddings.segments": ["embeddings.token_type_embeddings"],
    "encoder.embeddings.positions": ["embeddings.position_embeddings"],
    "encoder.embeddings.norm": ["embeddings.LayerNorm"],
    "encoder.embeddings.project": ["embeddings_project"],
    "encoder.layers.{}.qkv": [f"encoder.layer.{{}}.attention.self.{part}" for part in ("query", "key", "value")],
    "encoder.layers.{}.mix": ["encoder.layer.{}.attention.output.dense"],
    "encoder.layers.{}.attention_norm": ["encoder.layer.{}.attention.output.LayerNorm"],
    "encoder.layers.{}.up": ["encoder.layer.{}.intermediate.dense"],
    "encoder.layers.{}.down": ["encoder.layer.{}.output.dense"],
    "encoder.layers.{}.output_norm": ["encoder.layer.{}.output.LayerNorm"],
    "lm_head": ["cls.predictions"],
    "lm_head.transform": ["cls.predictions.transform.dense"],
    "lm_head.norm": ["cls.predictions.transform.LayerNorm"],
    "lm_head.words": ["cls.predictions.decoder"],
}
_GROWING = re.compile(r"(words|segments|positions)\.weight$|lm_head\.bias$")


class Weights:
    """A checkpoint's tensors, looked up by our names whichever names it has."""

    def __init__(self, tensors: Mapping[str, Tensor], file: str) -> None:
        self.file = file
        self.tensors = {_normalize(name): tensor for name, tensor in tensors.items()}
        self._is_ours = any(name.startswith(("encoder.layers.", "encoder.model.")) for name in self.tensors)
        if "cls.predictions.decoder.bias" in self.tensors:  # where a file has both, this is the one in use
            self.tensors["cls.predictions.bias"] = self.tensors["cls.predictions.decoder.bias"]

    def __contains__(self, name: str) -> bool:
        return all(origin in self.tensors for origin in self._origins(name))

    def __getitem__(self, name: str) -> Tensor:
        origins = self._origins(name)
        for origin in origins:
            if origin not in self.tensors:
                raise InputError(
                    f"the tensor {origin} is missing. Check that the weights are whole, and that config.json and "
                    "model.config describe them.",
                    self.file,
                )
        return torch.cat([self.tensors[origin] for origin in origins]) if origins[1:] else self.tensors[origins[0]]

    def has_untied_head(self) -> bool:
        name = "lm_head.words.weight"
        return name in self and not torch.equal(self[name], self["encoder.embeddings.words.weight"])

    @torch.no_grad()
    def fill(self, module: nn.Module, prefix: str) -> None:
        """Set every tensor of ``module``, whose name in a task is ``prefix``."""
        for key, target in module.state_dict().items():
            name = f"{prefix}.{key}"
            if name == "lm_head.words.weight" and name not in self:  # a tied head that the user unties
                name = "encoder.embeddings.words.weight"
            tensor = self[name].to(target.dtype)
            if _GROWING.search(name) and tensor.shape[1:] == target.shape[1:]:
                tensor = _resize(name, tensor, len(target))
            if tensor.shape != target.shape:
                raise InputError(
                    f"{self._origins(name)[0]} gives shape {list(tensor.shape)} where the settings need "
                    f"{list(target.shape)}. Leave model.config at the checkpoint's sizes, or start from scratch "
                    "with model.pretrained=null.",
                    self.file,
                )
            target.copy_(tensor)

    def _origins(self, name: str) -> list[str]:
        module, _, kind = name.rpartition(".")
        origins = None if self._is_ours else _ORIGINS.get(re.sub(r"\d+", "{}", module))
        return [f"{origin.format(*re.findall('[0-9]+', module))}.{kind}" for origin in origins] if origins else [name]


def _normalize(name: str) -> str:
    name = re.sub(r"^((module|model|bert|nezha|roformer)\.)+", "", name)
    return re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name))


def _resize(name: str, table: Tensor, rows: int) -> Tensor:
    """Keep the learned rows. New positions continue hierarchically; other new rows start as the mean."""
    if rows <= len(table):
        return table[:rows]
    if "positions" in name:
        return hierarchical(table, torch.arange(rows) % len(table) ** 2)
    return torch.cat([table, table.mean(0).expand(rows - len(table), *table.shape[1:])])
