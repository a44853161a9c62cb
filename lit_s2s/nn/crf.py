"""A linear-chain conditional random field, batched, in float32 whatever the precision around it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from lit_s2s import hardware
from lit_s2s.data.tags import Tag, continues, parse_tag
from lit_s2s.nn import crf_many_tags as many_tags
from lit_s2s.nn import crf_scan

IGNORE = -100
_STRIDE = 8  # positions
_FORBIDDEN = -1e9  # finite, so that an unreachable tag has a zero gradient and not NaN


class Posterior(NamedTuple):
    marginals: Tensor  # [batch, length, tags]
    following: Tensor  # [batch, length, tags]: the next tag's distribution, given the path's tag here


class _Chain(NamedTuple):
    """A batch with its masked positions moved to the end."""

    scores: Tensor  # [batch, length, tags]: the emissions, with the start and end scores added to the first and last
    transitions: Tensor  # [from, to]
    mask: Tensor  # [batch, length]
    order: Tensor  # [batch, length]: where each position came from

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
        tags = chain.gather(labels)
        gold = chain.scores.gather(2, tags[..., None])[..., 0] + F.pad(
            chain.transitions[tags[:, :-1], tags[:, 1:]], (1, 0)
        )
        # Subtracting the gold path step by step keeps the sum small, and so exact, however long the sequence.
        return _LogPartition.apply(chain.scores - gold[..., None], chain.transitions, chain.mask)

    @torch.no_grad()
    def decode(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """The best legal path, ``[batch, length]``, with -100 at masked positions."""
        chain = self._chain(emissions, mask)
        steps, pair_scores = chain.scores.permute(1, 2, 0).contiguous(), chain.transitions[..., None]
        if has_many_tags := len(pair_scores) > many_tags.MANY_TAGS:
            bests = many_tags.recursion(steps, lambda scores: (scores[:, None] + pair_scores).amax(0))[0] + steps
        else:
            bests = _recursion(steps, pair_scores, torch.amax)[0] + steps
        # bests is [length, tags, batch]. Past the end of a sequence, the path stays on the best tag to end on.
        path = [bests.gather(0, _last(chain.mask).expand(1, len(pair_scores), -1)).argmax(1)]  # each [1, batch]
        if has_many_tags:
            for best, is_real in zip(bests[:-1].flip(0), chain.mask.T[1:].flip(0), strict=True):
                path.append((best + chain.transitions[:, path[-1][0]]).argmax(0, keepdim=True).where(is_real, path[0]))
        else:
            pointers = torch.cat([(part[:, :, None] + pair_scores).max(1).indices for part in bests[:-1].split(64)])
            with torch.inference_mode():
                for pointer in pointers.where(chain.mask.T[1:, None], path[0]).unbind()[::-1]:
                    path.append(pointer.gather(0, path[-1]))
        return chain.scatter(torch.cat(path[::-1]).T, IGNORE)

    def marginals(self, emissions: Tensor, mask: Tensor | None = None) -> Tensor:
        """The probability of each tag at each position, ``[batch, length, tags]``; zero at masked positions."""
        return self.posterior(emissions, emissions.new_zeros(emissions.shape[:2], dtype=torch.long), mask).marginals

    def posterior(self, emissions: Tensor, path: Tensor, mask: Tensor | None = None) -> Posterior:
        """Gives any segment of ``path`` its exact probability, as a marginal times conditionals."""
        chain = self._chain(emissions, mask)
        before, after, _ = _messages(chain.scores, chain.transitions, chain.mask)
        onward = chain.scores + after
        following = (chain.transitions[chain.gather(path)[:, :-1]] + onward[:, 1:]).softmax(2)
        following = F.pad(following * chain.mask[:, 1:, None], (0, 0, 0, 1))
        return Posterior(chain.scatter((before + onward).softmax(2), 0), chain.scatter(following, 0))

    def legal_scores(self, dtype: torch.dtype = torch.float32) -> tuple[Tensor, Tensor, Tensor]:
        """The start, transition and end scores, with the illegal ones far below all others."""
        return (
            self.start.to(dtype).masked_fill(~self.legal[-1, :-1], _FORBIDDEN),
            self.transitions.to(dtype).masked_fill(~self.legal[:-1, :-1], _FORBIDDEN),
            self.end.to(dtype).masked_fill(~self.legal[:-1, -1], _FORBIDDEN),
        )

    def _chain(self, emissions: Tensor, mask: Tensor | None) -> _Chain:
        # Autocast lowers matrix products only, and there are none below, so this cast is all that float32 takes.
        dtype = torch.promote_types(emissions.dtype, torch.float32)
        mask = torch.ones_like(emissions[..., 0], dtype=torch.bool) if mask is None else mask.bool()
        order = (~mask).to(torch.uint8).argsort(dim=1, stable=True)
        mask = mask.gather(1, order)
        emissions = emissions.to(dtype).gather(1, order[..., None].expand_as(emissions))
        start, transitions, end = self.legal_scores(dtype)
        positions = torch.arange(mask.shape[1], device=mask.device)[:, None]
        scores = emissions + start * (positions == 0) + end * (positions == _last(mask)[:, None, None])
        return _Chain(scores.masked_fill(~mask[..., None], 0), transitions, mask, order)


class _LogPartition(torch.autograd.Function):
    """The log of the summed weight of all paths. Its gradients are the marginals, so autograd records no loop."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor, transitions: Tensor, mask: Tensor) -> Tensor:
        before, after, shifts = _messages(scores, transitions, mask)
        ctx.save_for_backward(before + scores, after + scores, after, transitions, mask)
        ends = (before + scores).logsumexp(2).gather(1, _last(mask)[:, None])[:, 0]
        return (shifts.masked_fill(~mask, 0).sum(1) + ends).masked_fill(~mask[:, 0], 0)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor, None]:
        so_far, onward, after, transitions, mask = ctx.saved_tensors
        weights = grad_output[:, None, None] * mask[..., None]
        marginals = (so_far + after).softmax(2) * weights
        if len(transitions) > many_tags.MANY_TAGS:
            return marginals, many_tags.transition_counts(so_far, transitions, marginals), None
        pairs = (so_far[:, :-1, :, None] + transitions + onward[:, 1:, None]).flatten(2).softmax(2)
        return marginals, (pairs * weights[:, 1:]).sum((0, 1)).view_as(transitions), None


def _messages(scores: Tensor, transitions: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The forward and backward messages of each position and tag, and the shifts subtracted from the forward ones.

    Both recursions share one loop: the backward one is the forward one on the reversed chain.
    """
    batch, length, _ = scores.shape
    mirror = (_last(mask)[:, None] - torch.arange(length, device=mask.device)).clamp(min=0)[..., None].expand_as(scores)
    steps = torch.cat([scores, scores.gather(1, mirror)]).permute(1, 2, 0).contiguous()  # [length, tags, 2 x batch]
    if len(transitions) > many_tags.MANY_TAGS:
        messages, shifts = many_tags.recursion(steps, many_tags.summing(transitions))
    else:
        pair_scores = torch.stack([transitions, transitions.T], 2).repeat_interleave(batch, 2)  # [from, to, 2 x batch]
        messages, shifts = _recursion(steps, pair_scores, _log_sum)
    before, after = messages.permute(2, 0, 1).chunk(2)
    return before, after.gather(1, mirror), shifts.T[:batch]


def _recursion(steps: Tensor, pair_scores: Tensor, join: crf_scan.Join) -> tuple[Tensor, Tensor]:
    """The forward algorithm if ``join`` is log-sum-exp over the previous tag, and Viterbi if it is the maximum.

    Returns the messages, ``[length, tags, batch]``, and the shifts that kept them small, ``[length, batch]``. The
    tensors are tiny and kernel launches dominate, so emissions and transitions are added for several positions at once.
    """
    if hardware.is_bound_by_launches(steps.device.type) and crf_scan.fits(steps):
        return crf_scan.recursion(steps, pair_scores, join)
    messages, shifts = [torch.zeros_like(steps[0])], torch.zeros_like(steps[:, 0])
    with torch.inference_mode(not torch.is_grad_enabled()):
        for start in range(0, len(steps) - 1, _STRIDE):
            shifts[start + 1] = shift = (messages[-1] + steps[start]).detach().amax(0)
            # [steps, from, to, batch]
            stride = steps[start : min(start + _STRIDE, len(steps) - 1), :, None] + pair_scores
            stride[0].sub_(shift)
            for step in stride.unbind():
                messages.append(join(step + messages[-1].unsqueeze(1), 0))
    return torch.stack(messages), shifts


def _log_sum(x: Tensor, dim: int) -> Tensor:
    """``logsumexp`` launches twice as many kernels as the second form, which is not safely differentiable."""
    return x.logsumexp(dim) if x.requires_grad else x.amax(dim).sub_(x.log_softmax(dim).amax(dim))


def _last(mask: Tensor) -> Tensor:
    return (mask.sum(1) - 1).clamp(min=0)


def _legal(names: Sequence[str]) -> Tensor:
    """``[from, to]``, with one more row and column for the edges of the sequence, which behave as O."""
    tags = [*(parse_tag(name) or Tag("O") for name in names), Tag("O")]
    must_close = any(tag.role == "E" for tag in tags)

    def allowed(tag: Tag, following: Tag) -> bool:
        return continues(tag, following) or (following.role in "BSO" and not (must_close and tag.role in "BI"))

    return torch.tensor([[allowed(tag, following) for following in tags] for tag in tags])
