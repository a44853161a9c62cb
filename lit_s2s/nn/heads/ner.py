"""Heads that find entities: BIO tags with or without a CRF, tags that another tool trained, and GlobalPointer."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_s2s import hardware
from lit_s2s.data.tags import Tag, read_tag_names
from lit_s2s.nn.backbones.encoder import Activation, initialize
from lit_s2s.nn.crf import CRF
from lit_s2s.nn.divergence import sigmoid_divergence
from lit_s2s.nn.heads.pointer import GlobalPointer, SpanTargets, concatenated
from lit_s2s.nn.network import Backbone, Batch, ExportHead, Head, ParamGroup, RowName
from lit_s2s.nn.relabelling import label_rows
from lit_s2s.processing import findings
from lit_s2s.processing.base import Example
from lit_s2s.processing.spans import MIN_SPAN_WIDTH, Span
from lit_s2s.processing.spec import ModelSpec
from lit_s2s.schema import NerSettings, OptimSettings


def build_head(spec: ModelSpec[NerSettings], backbone: Backbone) -> Head:
    if spec.settings.imported:
        return ImportedTagHead(spec, backbone, **spec.settings.imported)
    return (PointerHead if spec.settings.head == "global_pointer" else TagHead)(spec, backbone)


class TagHead(nn.Module, Head):
    """BIO tags: 0 is O, and label ``n`` has ``2n + 1`` and ``2n + 2``. Its scores are ``[tokens, tags]``.

    The softmax head has a CRF too, which stays at zero and only keeps the decoded path legal.
    """

    tags_cls_and_sep = False

    def __init__(self, spec: ModelSpec[NerSettings], backbone: Backbone) -> None:
        super().__init__()
        self.settings, self.trains_crf = spec.settings, spec.settings.head == "crf"
        self.tag_names = ["O", *(f"{role}-{label}" for label in spec.settings.labels for role in "BI")]
        self.emit: nn.Module = nn.Linear(backbone.hidden_size, len(self.tag_names))
        numbered = [f"{role}-{number}" for number in range(len(spec.settings.labels)) for role in "BI"]
        self.crf = CRF(["O", *numbered]).requires_grad_(self.trains_crf)
        initialize(self, 0.02)

    def forward(self, hidden: Tensor, batch: Batch) -> Tensor:
        return self.emit(hidden).to(torch.promote_types(hidden.dtype, torch.float32))

    def targets(self, examples: Sequence[Example]) -> SpanTargets:
        spans = concatenated(examples, [example.target for example in examples])
        return SpanTargets.of(examples, torch.from_numpy(self.to_tags(spans, sum(len(e.units) for e in examples))))

    def loss(self, scores: Tensor, batch: Batch) -> Tensor:
        tags = batch.targets.gold
        if not self.trains_crf:
            return F.cross_entropy(scores, tags, reduction="sum")
        groups = [batch.output_index] if hardware.is_bound_by_launches(scores.device.type) else batch.targets.groups
        return torch.cat([self.crf(group.pad(scores), group.pad(tags), group.mask) for group in groups]).sum()

    def decode(self, scores: Tensor, batch: Batch) -> list[list[Span]]:
        emissions, mask = batch.output_index.pad(scores), batch.output_index.mask
        paths = self.crf.decode(emissions, mask)
        marginals, next_tag_probs = (x.cpu().numpy() for x in self.crf.posterior(emissions, paths, mask))
        return [
            list(self.to_spans(*document)) for document in zip(paths.tolist(), marginals, next_tag_probs, strict=True)
        ]

    def param_groups(self, optim: OptimSettings) -> list[ParamGroup]:
        ((_, lr),) = super().param_groups(optim)
        groups = [(x.parameters(), self.settings.crf_lr if x is self.crf else lr) for x in self.children()]
        return [*groups, (self.parameters(recurse=False), lr)]

    def row_names(self) -> dict[str, list[RowName]]:
        names: list[RowName] = [("", name) for name in self.tag_names]
        output = self.emit[-1] if isinstance(self.emit, nn.Sequential) else self.emit
        return label_rows(self, output, names) | label_rows(self, self.crf, names)

    def for_export(self) -> ExportHead:
        layers = self.emit if isinstance(self.emit, nn.Sequential) else nn.Sequential(self.emit)
        return ExportHead(
            "TokenClassification", layers, self.tag_names, crf=self.crf, tags_cls_and_sep=self.tags_cls_and_sep
        )

    def to_tags(self, spans: Sequence[Span], length: int) -> np.ndarray:
        tags = np.zeros(length, dtype=np.int64)
        for start, end, label, _ in spans:
            tags[start], tags[start + 1 : end] = 2 * label + 1, 2 * label + 2
        return tags

    def to_spans(self, path: list[int], marginals: np.ndarray, next_tag_probs: np.ndarray) -> Iterator[Span]:
        """The entities along one document's path. The two arrays are its ``Posterior``."""
        return findings.bio_spans(path, marginals, next_tag_probs)


class ImportedTagHead(TagHead):
    """Another tool's head, with its own tags in its own order and no forbidden transition, so it tags as it did.

    ``transform`` is None for a token classifier of transformers. The CRFs of bert4torch (False) and bert_seq2seq (True)
    run from [CLS] to [SEP], and bert_seq2seq's emissions also pass through the masked-LM head's first layer.
    """

    def __init__(
        self, spec: ModelSpec[NerSettings], backbone: Any, *, tags: Sequence[str], transform: bool | None = None
    ) -> None:
        super().__init__(spec, backbone)
        size, self.tag_names, self.tags = backbone.hidden_size, list(tags), read_tag_names(tags)
        self.tags_cls_and_sep = transform is not None
        self.trains_crf |= self.tags_cls_and_sep
        self.emit = nn.Linear(size, len(tags))
        self.crf = CRF(len(tags)).requires_grad_(self.trains_crf)
        if self.tags_cls_and_sep:
            config = backbone.config
            first = [nn.Linear(size, size), Activation(config.hidden_act), nn.LayerNorm(size, config.layer_norm_eps)]
            self.emit = nn.Sequential(*first, self.emit) if transform else nn.Sequential(self.emit)

    def to_tags(self, spans: Sequence[Span], length: int) -> np.ndarray:
        def tag(roles: str, label: int) -> int:
            """The first of these roles that the tag set has for the label."""
            options = (Tag(role, self.settings.labels[label]) for role in roles + "IBSE")
            return self.tags.index(next(option for option in options if option in self.tags))

        tags = np.full(length, self.tags.index(Tag("O")) if Tag("O") in self.tags else 0, dtype=np.int64)
        for start, end, label, _ in spans:
            tags[start:end], tags[end - 1] = tag("I", label), tag("EI", label)
            tags[start] = tag("SB" if end - start == 1 else "B", label)
        return tags

    def to_spans(self, path: list[int], marginals: np.ndarray, next_tag_probs: np.ndarray) -> Iterator[Span]:
        tags, labels = self.tags, self.settings.labels
        return findings.imported_spans(tags, labels, self.tags_cls_and_sep, path, marginals, next_tag_probs)


class PointerHead(GlobalPointer, Head):
    """Its scores are ``[tokens, span length, labels]``, so it also finds entities that overlap."""

    def __init__(self, spec: ModelSpec[NerSettings], backbone: Backbone) -> None:
        settings = spec.settings
        super().__init__(backbone.hidden_size, len(settings.labels), settings.max_entity_length or MIN_SPAN_WIDTH)
        self.labels = settings.labels

    def row_names(self) -> dict[str, list[RowName]]:
        return label_rows(self, self.types, self.type_rows(self.labels))

    def targets(self, examples: Sequence[Example]) -> SpanTargets:
        return SpanTargets.of(examples, self.gold(concatenated(examples, [example.target for example in examples])))

    def loss(self, scores: Tensor, batch: Batch) -> Tensor:
        return self.span_loss(scores, batch.targets.gold, batch.targets.groups)

    def divergence(self, first: Tensor, second: Tensor, batch: Batch) -> Tensor:
        return sigmoid_divergence(first, second)

    def decode(self, scores: Tensor, batch: Batch) -> list[list[Span]]:
        return list(map(findings.pointer_spans, batch.split_on_host(scores)))
