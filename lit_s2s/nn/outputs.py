"""What a direct call of a task returns."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from lit_s2s.errors import InputError, suggest
from lit_s2s.nn.network import Batch, Network

OUTPUTS = ("loss", "logits", "last_hidden_state", "hidden_states")


class Outputs(dict[str, Any]):
    """The outputs that were asked for, by key or attribute. As attributes, the others are None."""

    def __getattr__(self, name: str) -> Any:
        if name not in OUTPUTS:
            raise AttributeError(name)
        return self.get(name)


def compute_outputs(network: Network, batch: Batch, names: Sequence[str]) -> Outputs:
    """All of them come from one pass of the backbone."""
    if unknown := next((name for name in names if name not in OUTPUTS), None):
        raise InputError(f"There is no output {unknown!r}. {suggest(unknown, OUTPUTS)}")
    if "loss" in names and not batch.count:
        raise InputError("A loss needs labelled records. Give them as dicts, or ask for other outputs.")
    backbone, all_layers, result = network.backbone, "hidden_states" in names, Outputs()
    needs_scores, needs_states = "loss" in names or "logits" in names, all_layers or "last_hidden_state" in names
    if not needs_states:
        scores = network(batch)
    elif needs_scores:
        hidden, states = zip(*(backbone.encode_with_states(packed, all_layers) for packed in batch.inputs), strict=True)
        scores = network.score(torch.cat(hidden), batch)
    else:
        states = tuple(backbone.hidden_states(packed, all_layers) for packed in batch.inputs)
    if needs_states:
        lengths = [length for packed in batch.inputs for length in packed.sequences.mask.sum(1).tolist()]
        layers = (list(torch.cat(layer).split(lengths)) for layer in zip(*states, strict=True))
        result["hidden_states"] = tuple(pad_sequence(layer, batch_first=True) for layer in layers)
        result["last_hidden_state"] = result["hidden_states"][-1]
    if "loss" in names:
        result["loss"] = network.head.loss(scores, batch) / batch.count
    if "logits" in names:
        result["logits"] = network.head.logits(scores, batch)
    return Outputs({name: result[name] for name in names})
