"""Tag heads from other tools, kept as they are so that an imported model gives the tags that it gave."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from lit_s2s.data.tags import Entity, Tag, find_runs, parse_tag
from lit_s2s.nn.config import EncoderConfig
from lit_s2s.nn.crf import CRF
from lit_s2s.nn.encoder import Activation
from lit_s2s.nn.entity_heads import Span, TagHead

_OUTSIDE = ("o", "other", "[pad]", "[cls]", "[sep]", "<pad>")


def read_tags(names: Sequence[str]) -> list[Tag]:
    """A tag with no prefix goes on for as long as it is repeated."""
    return [Tag("O") if name.lower() in _OUTSIDE else parse_tag(name) or Tag("I", name) for name in names]


class ImportedHead(TagHead):
    """A token classifier of transformers. It has its own tags in their order, and forbids no transition."""

    def __init__(self, hidden_size: int, labels: Sequence[str], *, tags: Sequence[str], chain: bool) -> None:
        super().__init__(hidden_size, len(labels), chain=chain)
        self.labels, self.tags = list(labels), read_tags(tags)
        self.emit = nn.Linear(hidden_size, len(tags))
        self.crf = CRF(len(tags)).requires_grad_(chain)

    def targets(self, spans: Sequence[Span], tokens: int) -> Tensor:
        def tag(roles: str, label: int) -> int:
            """The first of these roles that the tags have for the label."""
            options = (Tag(role, self.labels[label]) for role in roles + "IBSE")
            return self.tags.index(next(option for option in options if option in self.tags))

        tags = np.full(tokens, self.tags.index(Tag("O")) if Tag("O") in self.tags else 0, dtype=np.int64)
        for start, end, label, _ in spans:
            tags[start:end], tags[end - 1] = tag("I", label), tag("EI", label)
            tags[start] = tag("SB" if end - start == 1 else "B", label)
        return torch.from_numpy(tags)

    def spans(self, path: list[int], here: np.ndarray, onward: np.ndarray) -> Iterator[Span]:
        for start, end, label in self._entities([self.tags[tag] for tag in path if tag >= 0]):
            score = here[start, path[start]] * onward[np.arange(start, end - 1), path[start + 1 : end]].prod()
            yield Span(start, end, self.labels.index(label), float(score))

    def _entities(self, tags: list[Tag]) -> Iterator[Entity]:
        """As in transformers' pipeline, an I- that follows no B- opens an entity."""
        return (run.entity for run in find_runs(tags))


class PeerCrfHead(ImportedHead):
    """The CRF of bert_seq2seq and bert4torch, whose chain runs from [CLS] to [SEP].

    With ``transform``, emissions pass through a copy of the language-model head's first layer, as in bert_seq2seq.
    """

    def __init__(self, config: EncoderConfig, labels: Sequence[str], *, tags: Sequence[str], transform: bool) -> None:
        size = config.hidden_size
        super().__init__(size, labels, tags=tags, chain=True)
        first = [nn.Linear(size, size), Activation(config.hidden_act), nn.LayerNorm(size, config.layer_norm_eps)]
        self.emit = nn.Sequential(*first, self.emit) if transform else nn.Sequential(self.emit)

    def _entities(self, tags: list[Tag]) -> Iterator[Entity]:
        for (start, end, label), opened, _ in find_runs(tags[1:-1]):
            if opened or Tag("B", label) not in self.tags:  # as the peers do, ignore an I- that follows no B-
                yield Entity(start + 1, end + 1, label)
