"""GPLinker (Su, 2022): triples from three GlobalPointers."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lit_s2s.nn.entity_heads import GoldSpans, PointerHead, Span
from lit_s2s.nn.packing import Ragged

SUBJECT, OBJECT, _ENDS, _STARTS = range(4)  # labels of spans; those from _STARTS on are predicates
_MOST_MENTIONS = 128  # for each role, in a window's length of text; only an untrained model finds more

Link = tuple[range, int, range]  # subject, predicate, object


class LinkHead(nn.Module):
    """One pointer finds subjects and objects, one joins their last tokens, and one joins their first tokens and
    names the predicate. A link is scored as the span between its two tokens, and its label says which way it points.
    """

    def __init__(self, hidden_size: int, predicates: int, width: int, reach: int) -> None:
        super().__init__()
        self.mentions = PointerHead(hidden_size, 2, width)
        self.ends = PointerHead(hidden_size, 1, reach)
        self.starts = PointerHead(hidden_size, 2 * predicates, reach)
        for pointer, bias in ((self.mentions, -4), (self.ends, -4), (self.starts, -8)):
            nn.init.constant_(pointer.types.bias, bias)  # nearly all spans are negatives

    def spans_of(self, link: Link) -> list[Span] | None:
        """What the pointers are to learn of a triple, or None if they do not reach that far."""
        subject, predicate, target = link
        starts, ends = sorted((subject[0], target[0])), sorted((subject[-1], target[-1]))
        too_far = max(starts[1] - starts[0], ends[1] - ends[0]) >= self.starts.width
        if too_far or max(len(subject), len(target)) > self.mentions.width:
            return None
        return [
            Span(subject.start, subject.stop, SUBJECT),
            Span(target.start, target.stop, OBJECT),
            Span(ends[0], ends[1] + 1, _ENDS),
            Span(starts[0], starts[1] + 1, _STARTS + 2 * predicate + (subject[0] > target[0])),
        ]

    def targets(self, spans: Sequence[Span], tokens: int) -> list[GoldSpans]:
        shares = ((self.mentions, SUBJECT, _ENDS), (self.ends, _ENDS, _STARTS), (self.starts, _STARTS, torch.inf))
        return [
            pointer.targets([s._replace(label=s.label - low) for s in spans if low <= s.label < high], tokens)
            for pointer, low, high in shares
        ]

    def forward(self, hidden: Tensor, documents: Ragged) -> list[Tensor]:
        return [pointer(hidden, documents) for pointer in (self.mentions, self.ends, self.starts)]

    def loss(self, scores: Sequence[Tensor], targets: Sequence[GoldSpans], groups: Sequence[Ragged]) -> Tensor:
        return torch.stack([self.mentions.loss(*pair, groups) for pair in zip(scores, targets, strict=True)]).sum()

    def find(self, scores: Sequence[Tensor], lengths: Sequence[int]) -> list[list[Link]]:
        return [self._links(*parts) for parts in zip(*(x.split(list(lengths)) for x in scores), strict=True)]

    def _links(self, mentions: Tensor, ends: Tensor, starts: Tensor) -> list[Link]:
        def found(role: int) -> Tensor:
            """``[mentions, 2]``: first and last tokens."""
            flat = mentions[..., role].flatten()
            values, places = flat.topk(min(_MOST_MENTIONS * (1 + len(mentions) // 512), len(flat)))
            places = places[values > 0].sort().values
            first = places // mentions.shape[1]
            return torch.stack([first, first + places % mentions.shape[1]], 1)

        subjects, objects = found(SUBJECT), found(OBJECT)
        nearer = subjects[:, None].minimum(objects)  # [subjects, objects, 2]
        apart = (subjects[:, None] - objects).abs()
        in_reach, apart = (apart < self.starts.width).all(2), apart.clamp(max=self.starts.width - 1)
        s, o = (in_reach & (ends[nearer[..., 1], apart[..., 1], 0] > 0)).nonzero().T
        both_ways = starts[nearer[s, o, 0], apart[s, o, 0]].unflatten(1, (-1, 2))  # [pairs, predicates, direction]
        backwards = (subjects[s, 0] > objects[o, 0])[:, None]
        pair, predicate = (both_ways[..., 1].where(backwards, both_ways[..., 0]) > 0).nonzero().T
        rows = zip(subjects[s[pair]].tolist(), predicate.tolist(), objects[o[pair]].tolist(), strict=True)
        return [(range(a, b + 1), number, range(c, d + 1)) for (a, b), number, (c, d) in rows]
