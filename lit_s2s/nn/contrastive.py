"""Losses that compare a batch's pairs of texts with each other. Each is a mean, and its vectors have length 1."""

import torch
import torch.nn.functional as F
from torch import Tensor


def cosent(vectors: Tensor, labels: Tensor, scale: float = 20) -> Tensor:
    """CoSENT (Su, 2022): a higher label should mean a higher cosine. ``vectors`` is ``[pairs, 2, size]``."""
    cosines = scale * (vectors[:, 0] * vectors[:, 1]).sum(1)
    differences = (cosines[:, None] - cosines).masked_fill(labels[:, None] >= labels, -torch.inf)
    return F.pad(differences.flatten(), (0, 1)).logsumexp(0)


def in_batch(vectors: Tensor, text_ids: Tensor, scale: float = 20) -> Tensor:
    """Each first text should find its own among the second texts. ``text_ids`` is ``[pairs, 2]``."""
    logits = (scale * vectors[:, 0] @ vectors[:, 1].T).masked_fill(_share_a_text(text_ids), -torch.inf)
    return -logits.log_softmax(1).diagonal().mean()


def simbert(vectors: Tensor, text_ids: Tensor, scale: float = 30) -> Tensor:
    """Each text should find its partner among all the others."""
    texts = vectors.flatten(0, 1)  # [2 x pairs, size]
    rows = torch.arange(len(texts), device=texts.device)
    excluded = _share_a_text(text_ids)[rows // 2][:, rows // 2] | (rows[:, None] == rows)
    return F.cross_entropy((scale * texts @ texts.T).masked_fill(excluded, -torch.inf), rows ^ 1)


def _share_a_text(text_ids: Tensor) -> Tensor:
    """``[pairs, pairs]``: two such pairs are not each other's negatives."""
    shared = (text_ids[:, None, :, None] == text_ids[None, :, None, :]).flatten(2).any(2)
    return shared & ~torch.eye(len(text_ids), dtype=torch.bool, device=text_ids.device)
