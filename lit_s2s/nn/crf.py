"""A linear-chain conditional random field, batched, in float32 whatever the precision around it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_s2s.data.tags import Tag, continues, parse_tag

IGNORE = -100
_FORBIDDEN = -1e9  # finite, so that an unreachable tag has a zero gradient and not NaN


class Posterior(NamedTuple):
    marginals: Tensor  # [batch, length, tags]
    following: Tensor  # [batch, length, tags]: the next tag's distribution, given the path's tag here


class _Chain(NamedTuple):
    """A batch with its masked positions moved to the end."""

    emissions: Tensor  # [batch, length, tags]
    mask: Tensor  # [batch, length]
    order: Tensor  # [batch, length]: where each position came from
    start: Tensor  # [tags]
    transitions: Tensor  # [from, to]
    end: Tensor  # [tags]

    def gather(self, tags: Tensor) -> Tensor:
        return tags.gather(1, self.order).masked_fill(~self.mask, 0)

    def scatter(self, values: Tensor, fill: float) -> Tensor:
        """Put ``[batch, length, ...]`` values back in the caller's order."""
        extra = (..., *[None] * (values.dim() - 2))
        values = values.masked_fill(~self.mask[extra], fill)
        return values.scatter(1, self.order[extra].expand_as(values), values)


class CRF(nn.Module):
    """Give ``tags`` as names (BIO, BIOES, BMES or BILOU) to forbid illegal transitions, or as a count to allow all.

    Emissions are ``[batch, length, tags]``. A mask may have holes: masked positions are not part of the chain.
    """

    legal: Tensor

    def __init__(self, tags: int | Sequence[str]) -> None:
        super().__init__()
        count = tags if isinstance(tags, int) else len(tags)
        self.transitions = nn.Parameter(torch.zeros(count, count))  # from row to column
        self.start = nn.Parameter(torch.zeros(count))
        self.end = nn.Parameter(torch.zeros(count))
        self.register_buffer("legal", _legal([""] * count if isinstance(tags, int) else tags), persistent=False)

    def forward(self, emissions: Tensor, labels: Tensor, mask: Tensor | None = None) -> Tensor:
        """Each sequence's negative log-likelihood. Labels of -100 are masked; the others must form a legal path."""
        labelled = labels != IGNORE
        chain = self._chain(emissions, labelled if mask is None else labelled & mask.bool())
        tags, lengths = chain.gather(labels), chain.mask.sum(1, keepdim=True)
        last = tags.gather(1, (lengths - 1).clamp(min=0))[:, 0]
        steps = torch.cat([chain.start[tags[:, :1]], chain.transitions[tags[:, :-1], tags[:, 1:]]], 1)
        gold = steps + chain.emissions.gather(2, tags[..., None])[..., 0]  # [batch, length]
        alphas, shifts = _sweep(chain, lambda scores: scores.logsumexp(1))
        final = alphas[-1] + chain.end
        # Subtracting step by step keeps the sum small, and so exact, however long the sequence.
        loss = (shifts - gold).masked_fill(~chain.mask, 0).sum(1) + final.logsumexp(1) - chain.end[last]
        return loss.masked_fill(lengths[:, 0] == 0, 0)

    @torch.no_grad()
    def decode(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """The best legal path, ``[batch, length]``, with -100 at masked positions."""
        chain = self._chain(emissions, mask)
        bests, _ = _sweep(chain, lambda scores: scores.amax(1))
        path = [(bests[-1] + chain.end).argmax(1)]
        for best, goes_on in zip(bests[-2::-1], chain.mask.unbind(1)[:0:-1], strict=True):
            path.append(torch.where(goes_on, (best + chain.transitions.T[path[-1]]).argmax(1), path[-1]))
        return chain.scatter(torch.stack(path[::-1], 1), IGNORE)

    def marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """The probability of each tag at each position, ``[batch, length, tags]``; zero at masked positions."""
        return self.posterior(emissions, emissions.new_zeros(emissions.shape[:2], dtype=torch.long), mask).marginals

    def posterior(self, emissions: Tensor, path: Tensor, mask: Tensor | None = None) -> Posterior:
        """Enough to give any stretch of ``path`` its exact probability, as a marginal times conditionals."""
        chain = self._chain(emissions, mask)
        alphas, _ = _sweep(chain, lambda scores: scores.logsumexp(1))
        betas = [chain.end.expand_as(alphas[-1])]
        for emission, goes_on in zip(chain.emissions.unbind(1)[:0:-1], chain.mask.unbind(1)[:0:-1], strict=True):
            beta = (chain.transitions + (emission + betas[-1])[:, None]).logsumexp(2)
            betas.append(torch.where(goes_on[:, None], beta - beta.amax(1, keepdim=True), betas[-1]))
        beta = torch.stack(betas[::-1], 1)  # [batch, length, tags]
        following = (chain.transitions[chain.gather(path)[:, :-1]] + (chain.emissions + beta)[:, 1:]).softmax(2)
        following = F.pad(following * chain.mask[:, 1:, None], (0, 0, 0, 1))
        return Posterior(chain.scatter((torch.stack(alphas, 1) + beta).softmax(2), 0), chain.scatter(following, 0))

    def _chain(self, emissions: Tensor, mask: Tensor | None) -> _Chain:
        # Autocast lowers matrix products only, and there are none below, so this cast is all that float32 takes.
        dtype = torch.promote_types(emissions.dtype, torch.float32)
        mask = torch.ones_like(emissions[..., 0], dtype=torch.bool) if mask is None else mask.bool()
        order = (~mask).to(torch.uint8).argsort(dim=1, stable=True)
        mask = mask.gather(1, order)
        emissions = emissions.to(dtype).gather(1, order[..., None].expand_as(emissions))
        return _Chain(
            emissions.masked_fill(~mask[..., None], 0),
            mask,
            order,
            self.start.to(dtype).masked_fill(~self.legal[-1, :-1], _FORBIDDEN),
            self.transitions.to(dtype).masked_fill(~self.legal[:-1, :-1], _FORBIDDEN),
            self.end.to(dtype).masked_fill(~self.legal[:-1, -1], _FORBIDDEN),
        )


def _sweep(chain: _Chain, combine: Callable[[Tensor], Tensor]) -> tuple[list[Tensor], Tensor]:
    """The forward recursion: each step's ``[batch, tags]`` scores less their maximum, and those maxima.

    Past the end of a sequence its last scores are repeated.
    """
    states: list[Tensor] = []
    shifts = []
    for emission, goes_on in zip(chain.emissions.unbind(1), chain.mask.unbind(1), strict=True):
        scores = emission + (combine(states[-1][:, :, None] + chain.transitions) if states else chain.start)
        shifts.append(scores.detach().amax(1, keepdim=True))
        states.append(torch.where(goes_on[:, None], scores - shifts[-1], states[-1]) if states else scores - shifts[-1])
    return states, torch.cat(shifts, 1)


def _legal(names: Sequence[str]) -> Tensor:
    """``[from, to]``, with one more row and column for the edges of the sequence, which behave as O."""
    tags = [*(parse_tag(name) or Tag("O") for name in names), Tag("O")]
    must_close = any(tag.role == "E" for tag in tags)

    def allowed(tag: Tag, following: Tag) -> bool:
        return continues(tag, following) or (following.role in "BSO" and not (must_close and tag.role in "BI"))

    return torch.tensor([[allowed(tag, following) for following in tags] for tag in tags])
