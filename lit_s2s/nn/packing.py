"""A batch without padding: all tokens in one row, and the indices that give attention its sequences back.

Every index is worked out here on the host, so that a forward pass needs no loop over sequences and no
shape that depends on a tensor's values.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass
class Movable:
    """A dataclass whose tensors move together, as Lightning expects of a batch."""

    def to(self, device: torch.device | str, non_blocking: bool = False) -> Self:
        def move(value: Any) -> Any:
            if isinstance(value, Tensor) and non_blocking and value.is_cpu:
                value = value.pin_memory()  # a copy from pageable memory can block all the same
            if isinstance(value, Tensor | Movable):
                return value.to(device, non_blocking=non_blocking)
            return [move(item) for item in value] if isinstance(value, list) else value

        return replace(self, **{field.name: move(getattr(self, field.name)) for field in fields(self)})


class Tokens(NamedTuple):
    """One input of the encoder."""

    ids: Sequence[int]
    wanted: Sequence[int]  # the positions whose final vectors the task needs
    prefix: int | None = None  # how many tokens are the source; in UniLM the rest are segment 1 and see only leftwards
    second: int | None = None  # where segment 1 begins in a pair of texts that see each other


@dataclass
class Block(Movable):
    """Sequences of similar length, which attention handles as one padded tensor."""

    visible: Tensor  # [sequences, width]: which keys are real
    prefix: Tensor | None = None  # [sequences]
    members: tuple[int, ...] = ()  # which sequences of the batch these are
    has_padding: bool = True


@dataclass
class Ragged(Movable):
    """Turns the concatenated rows of several sequences into a tensor padded with zeros."""

    index: Tensor  # [sequences, width]
    mask: Tensor  # [sequences, width]

    @classmethod
    def of(cls, lengths: Sequence[int]) -> Self:
        sizes = np.asarray(lengths, dtype=np.int64)
        columns = np.arange(max(sizes.max(), 1))
        mask = columns < sizes[:, None]
        index = np.where(mask, (sizes.cumsum() - sizes)[:, None] + columns, sizes.sum())
        return cls(torch.from_numpy(index), torch.from_numpy(mask))

    @classmethod
    def groups(cls, lengths: Sequence[int]) -> list[Self]:
        """The same rows in a few tensors, so that one long sequence does not set the width of all."""
        whole = cls.of(lengths)
        groups = [(members, max(lengths[members[0]], 1)) for members in _buckets(np.asarray(lengths), 1 / 4, 128)]
        return [cls(whole.index[members, :width], whole.mask[members, :width]) for members, width in groups]

    def pad(self, rows: Tensor) -> Tensor:
        rows = F.pad(rows, [0, 0] * (rows.dim() - 1) + [0, 1])  # padding points at this extra row of zeros
        return rows.index_select(0, self.index.flatten()).unflatten(0, self.index.shape)

    def places(self, rows: int) -> tuple[Tensor, Tensor]:
        """For each row, its position in its sequence and the rows left from there, itself included."""
        lengths = self.mask.sum(1)
        ends = lengths.cumsum(0).repeat_interleave(lengths, output_size=rows)
        remaining = ends - torch.arange(rows, device=ends.device)
        return lengths.repeat_interleave(lengths, output_size=rows) - remaining, remaining


@dataclass
class Packed(Movable):
    ids: Tensor  # [tokens]
    segments: Tensor  # [tokens]
    positions: Tensor  # [tokens]
    owners: Tensor  # [tokens]: the sequence that each token belongs to
    wanted: Tensor  # [wanted tokens]
    sequences: Ragged
    blocks: list[Block]
    to_blocks: Tensor  # [slots]: the token in each slot of the blocks, laid end to end
    from_blocks: Tensor  # [tokens]: the slot of each token
    nudge: Tensor | None = None  # [tokens, embedding]: added to the word vectors, for adversarial training


def pack(inputs: Sequence[Tokens], *, one_block: bool = False) -> Packed:
    lengths = np.array([len(tokens.ids) for tokens in inputs])
    prefixes = np.array([len(tokens.ids) if tokens.prefix is None else tokens.prefix for tokens in inputs])
    seconds = np.array([tokens.second or prefix for tokens, prefix in zip(inputs, prefixes, strict=True)])
    starts = lengths.cumsum() - lengths
    owners = np.repeat(np.arange(len(inputs)), lengths)
    positions = np.arange(lengths.sum()) - starts[owners]

    blocks, slots, real = [], [], []
    for members in _buckets(lengths, 0 if one_block else 2 / 3, 24):
        columns = np.arange(lengths[members[0]])
        visible = columns < lengths[members, None]
        causal = (prefixes[members] < lengths[members]).any()
        prefix = torch.from_numpy(prefixes[members]) if causal else None
        blocks.append(Block(torch.from_numpy(visible), prefix, tuple(members), not visible.all()))
        slots.append((starts[members, None] + columns * visible).ravel())
        real.append(visible.ravel())
    to_blocks, filled = np.concatenate(slots), np.flatnonzero(np.concatenate(real))
    from_blocks = np.empty_like(positions)
    from_blocks[to_blocks[filled]] = filled

    wanted = concatenate([tokens.wanted for tokens in inputs])
    return Packed(
        ids=concatenate([tokens.ids for tokens in inputs]),
        segments=torch.from_numpy(positions >= seconds[owners]).long(),
        positions=torch.from_numpy(positions),
        owners=torch.from_numpy(owners),
        wanted=wanted + torch.from_numpy(np.repeat(starts, [len(tokens.wanted) for tokens in inputs])),
        sequences=Ragged.of(lengths.tolist()),
        blocks=blocks,
        to_blocks=torch.from_numpy(to_blocks),
        from_blocks=torch.from_numpy(from_blocks),
    )


def concatenate(rows: Sequence[Sequence[int]]) -> Tensor:
    return torch.from_numpy(np.fromiter(chain.from_iterable(rows), dtype=np.int64))


def _buckets(lengths: np.ndarray, share: float, slack: int) -> list[list[int]]:
    """Longest first, with a new bucket for a length that is below ``share`` of the width and ``slack`` short of it."""
    buckets: list[list[int]] = []
    floor = np.inf
    for index in np.argsort(-lengths, kind="stable").tolist():
        if lengths[index] < floor:
            buckets.append([])
            floor = min(lengths[index] * share, lengths[index] - slack)
        buckets[-1].append(index)
    return buckets
