"""Carries what a head has learned over to a head with other labels."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from lit_s2s.nn.network import RowName
from lit_s2s.nn.weights import mix_rows


def label_rows(head: nn.Module, layer: nn.Module, names: list[RowName]) -> dict[str, list[RowName]]:
    """``Head.row_names``, for the tensors of one layer of the head."""
    own = set(layer.parameters())
    return {name: names for name, tensor in head.named_parameters() if tensor in own}


@torch.no_grad()
def carry_over(old: Any, new: Any) -> bool:
    """Copy rows by name. A new label starts as the mean of the others, so it changes no prediction of theirs.

    If the heads do not say what all their rows stand for, nothing is copied.
    """
    old_names, new_names, state = old.row_names(), new.row_names(), old.state_dict()
    for name in new_names.keys() & old_names.keys():
        if len(state[name]) == len(old_names[name]):
            origins = _origins(old_names[name], new_names[name])
            state[name] = mix_rows(state[name], origins)
            if name.endswith("transitions"):
                state[name] = mix_rows(state[name].T, origins).T
    fits = {name: x.shape for name, x in state.items()} == {name: x.shape for name, x in new.state_dict().items()}
    if fits and new_names:
        new.load_state_dict(state)
    return bool(fits and new_names)


def _origins(old: Sequence[RowName], new: Sequence[RowName]) -> list[list[int]]:
    rows, groups = {name: row for row, name in enumerate(old)}, dict[str, list[int]]()
    for row, (group, _) in enumerate(old):
        groups.setdefault(group, []).append(row)
    return [[rows[name]] if name in rows else groups[name[0]] for name in new]
