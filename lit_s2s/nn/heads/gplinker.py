"""GPLinker (Su, 2022): triples from three GlobalPointers. It needs far more steps than ``PairHead`` to find any."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lit_s2s.nn.divergence import sigmoid_divergence
from lit_s2s.nn.heads.pointer import GlobalPointer, SpanTargets, concatenated
from lit_s2s.nn.network import Backbone, Batch, Head, RowName
from lit_s2s.nn.relabelling import label_rows
from lit_s2s.processing.base import Example
from lit_s2s.processing.findings import gplinker_links
from lit_s2s.processing.relation import MAX_DISTANCE, OBJECT, SUBJECT, Link
from lit_s2s.processing.spans import MIN_SPAN_WIDTH, Span
from lit_s2s.processing.spec import ModelSpec
from lit_s2s.schema import RelationSettings


class GPLinkerHead(nn.Module, Head):
    """One pointer finds subjects and objects, one links their last tokens, and one links their first tokens and
    names the predicate. A link is scored as the span between its two tokens, and its label gives its direction.
    """

    def __init__(self, spec: ModelSpec[RelationSettings], backbone: Backbone) -> None:
        super().__init__()
        settings, size = spec.settings, backbone.hidden_size
        self.labels, reach = settings.labels, (settings.max_distance or MAX_DISTANCE) + 1
        self.mentions = GlobalPointer(size, 2, settings.max_entity_length or MIN_SPAN_WIDTH)
        self.ends = GlobalPointer(size, 1, reach)
        self.starts = GlobalPointer(size, 2 * len(settings.labels), reach)
        for pointer, bias in ((self.mentions, -4), (self.ends, -4), (self.starts, -8)):
            nn.init.constant_(pointer.types.bias, bias)  # nearly all spans are negatives

    def row_names(self) -> dict[str, list[RowName]]:
        directed = [(label, direction) for label in self.labels for direction in ("forwards", "backwards")]
        return label_rows(self, self.starts.types, self.starts.type_rows(directed))

    def forward(self, hidden: Tensor, batch: Batch) -> list[Tensor]:
        return [pointer(hidden, batch) for pointer in (self.mentions, self.ends, self.starts)]

    def targets(self, examples: Sequence[Example]) -> SpanTargets:
        by_pointer = zip(*(_spans(example.target or ()) for example in examples), strict=True)
        pairs = zip((self.mentions, self.ends, self.starts), by_pointer, strict=True)
        return SpanTargets.of(examples, [pointer.gold(concatenated(examples, spans)) for pointer, spans in pairs])

    def loss(self, scores: Sequence[Tensor], batch: Batch) -> Tensor:
        pairs = zip(scores, batch.targets.gold, strict=True)
        return torch.stack([self.mentions.span_loss(*pair, batch.targets.groups) for pair in pairs]).sum()

    def divergence(self, first: Sequence[Tensor], second: Sequence[Tensor], batch: Batch) -> Tensor:
        return torch.stack([sigmoid_divergence(*pair) for pair in zip(first, second, strict=True)]).sum()

    def logits(self, scores: Sequence[Tensor], batch: Batch) -> Tensor:
        """``[records, tokens, distance, 2 x predicates]``: the links between first tokens, forwards and backwards."""
        return batch.output_index.pad(scores[-1])

    def decode(self, scores: Sequence[Tensor], batch: Batch) -> list[list[Link]]:
        mentions, ends, starts = scores
        return list(map(gplinker_links, *map(batch.split_on_host, (mentions, ends > 0, starts > 0))))


def _spans(links: Sequence[Link]) -> tuple[list[Span], list[Span], list[Span]]:
    """The gold spans of the three pointers."""
    mentions, ends, starts = [], [], []
    for subject, predicate, obj in links:
        mentions += [Span(subject.start, subject.stop, SUBJECT), Span(obj.start, obj.stop, OBJECT)]
        ends.append(Span(min(subject[-1], obj[-1]), max(subject.stop, obj.stop), 0))
        label = 2 * predicate + int(subject[0] > obj[0])
        starts.append(Span(min(subject[0], obj[0]), max(subject[0], obj[0]) + 1, label))
    return mentions, ends, starts
