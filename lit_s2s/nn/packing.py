"""A batch without padding: all tokens in one row, and the indices that regroup them into sequences for attention.

Every index is computed here on the host, so that a forward pass needs no loop over sequences and no
shape that depends on a tensor's values.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from itertools import chain
from typing import Any, Literal, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lit_s2s.processing.base import Tokens

# How sequences are grouped for attention. A CPU pays for padding, and a GPU for each block. In a block of its own, a
# sequence's result is the same to the last bit in any batch.
Blocking = Literal["each alone", "little padding", "few blocks", "one block"]
_BUCKETS = {"little padding": (2 / 3, 24), "few blocks": (1 / 3, 128), "one block": (0, 0)}


@dataclass
class Movable:
    """A dataclass whose tensors move together, as Lightning expects of a batch."""

    def to(self, device: torch.device | str, non_blocking: bool = False) -> Self:
        def move(value: Any) -> Any:
            if isinstance(value, Tensor) and non_blocking and value.is_cpu:
                value = value.pin_memory()  # a copy from pageable memory can block all the same
            if isinstance(value, Tensor | Movable):
                return value.to(device, non_blocking=non_blocking)
            if isinstance(value, dict):
                return {name: move(item) for name, item in value.items()}
            if isinstance(value, list) or (isinstance(value, tuple) and any(map(torch.is_tensor, value))):
                return getattr(value, "_make", type(value))(map(move, value))  # a named tuple has _make
            return value

        return replace(self, **{field.name: move(getattr(self, field.name)) for field in fields(self)})


@dataclass
class Block(Movable):
    """Sequences of similar length, which attention handles as one padded tensor."""

    attention_mask: Tensor  # [sequences, width]: which keys are real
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
    sequence_ids: Tensor  # [tokens]: the sequence that each token belongs to
    output_positions: Tensor  # [outputs]
    sequences: Ragged
    blocks: list[Block]
    to_blocks: Tensor  # [slots]: the token in each slot of the concatenated blocks
    from_blocks: Tensor  # [tokens]: the slot of each token
    is_in_blocks: bool = False  # the tokens already lie as the blocks need them
    embedding_perturbation: Tensor | None = None  # [tokens, embedding]: added to the word embeddings by FGM


def pack(inputs: Sequence[Tokens], blocking: Blocking = "little padding") -> Packed:
    lengths = np.array([len(tokens.ids) for tokens in inputs])
    prefixes = np.array(
        [len(tokens.ids) if tokens.source_length is None else tokens.source_length for tokens in inputs]
    )
    seconds = np.array([tokens.segment_start or prefix for tokens, prefix in zip(inputs, prefixes, strict=True)])
    starts = lengths.cumsum() - lengths
    sequence_ids = np.repeat(np.arange(len(inputs)), lengths)
    positions = np.arange(lengths.sum()) - starts[sequence_ids]

    blocks, slots, real = [], [], []
    groups = [[n] for n in range(len(inputs))] if blocking == "each alone" else _buckets(lengths, *_BUCKETS[blocking])
    for members in groups:
        columns = np.arange(lengths[members[0]])
        attention_mask = columns < lengths[members, None]
        causal = (prefixes[members] < lengths[members]).any()
        prefix = torch.from_numpy(prefixes[members]) if causal else None
        blocks.append(Block(torch.from_numpy(attention_mask), prefix, tuple(members), not attention_mask.all()))
        slots.append((starts[members, None] + columns * attention_mask).ravel())
        real.append(attention_mask.ravel())
    to_blocks, filled = np.concatenate(slots), np.flatnonzero(np.concatenate(real))
    from_blocks = np.empty_like(positions)
    from_blocks[to_blocks[filled]] = filled

    output_positions = concatenate([tokens.output_positions for tokens in inputs])
    return Packed(
        ids=concatenate([tokens.ids for tokens in inputs]),
        segments=torch.from_numpy(positions >= seconds[sequence_ids]).long(),
        positions=torch.from_numpy(positions),
        sequence_ids=torch.from_numpy(sequence_ids),
        output_positions=output_positions
        + torch.from_numpy(np.repeat(starts, [len(tokens.output_positions) for tokens in inputs])),
        sequences=Ragged.of(lengths.tolist()),
        blocks=blocks,
        to_blocks=torch.from_numpy(to_blocks),
        from_blocks=torch.from_numpy(from_blocks),
        is_in_blocks=np.array_equal(to_blocks, np.arange(len(positions))),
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
