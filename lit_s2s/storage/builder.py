"""Resolves a task's arguments, its pretrained checkpoint and its training data into a spec and a network."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch

from lit_s2s.data.corpus import Corpus
from lit_s2s.data.reading import Reader
from lit_s2s.errors import InputError, log
from lit_s2s.nn.backbones.hf import is_saved_config
from lit_s2s.nn.network import Backbone, Head, Network
from lit_s2s.nn.relabelling import carry_over
from lit_s2s.processing import PROCESSORS
from lit_s2s.processing.base import Processor
from lit_s2s.processing.spec import DESCRIPTIONS, T5_TYPES, ModelSpec, family_of, usual_tokenizer
from lit_s2s.processing.special_tokens import with_overridden_ids
from lit_s2s.schema import Config, ModelName, TokenizerSettings, task_settings
from lit_s2s.storage.backbones import build_backbone
from lit_s2s.storage.finetuned import classifier_of, standardize_output
from lit_s2s.storage.pretrained import Pretrained, loading_weights
from lit_s2s.tokenization.building import named_tokenizer, trained_tokenizer
from lit_s2s.tokenization.tokenizer import Tokenizer
from lit_s2s.validation import build

BuildHead = Callable[[ModelSpec[Any], Backbone], Head]
_NEW_HEAD = "The pretrained model has another head or other labels, so a new head starts from scratch."


@dataclass(frozen=True)
class ModelBuilder:
    """A model's constructor arguments, checked. Nothing is fetched until it is needed."""

    processor_type: type[Processor[Any]]
    pretrained: str | None
    scratch_architecture: str
    config: Config
    tokenizer: TokenizerSettings
    settings: Any

    @classmethod
    def from_arguments(
        cls,
        processor_type: type[Processor[Any]],
        pretrained: ModelName | None = None,
        architecture: str | None = None,
        config: Config | None = None,
        tokenizer: Config | None = None,
        **settings: Any,
    ) -> Self:
        if pretrained == "":  # the constructors' default, so that no model starts at random unasked
            raise InputError("Name a hub id or a folder as `model.pretrained`, or set `model.pretrained=null`.")
        return cls(
            processor_type,
            None if pretrained is None else os.fspath(pretrained),
            _check_family(architecture or processor_type.default_architecture, processor_type),
            dict(config or {}),
            build(TokenizerSettings, tokenizer or {}, "tokenizer"),
            task_settings(processor_type.record_type.task, **settings),
        )

    @property
    def task(self) -> str:
        return self.processor_type.record_type.task

    @cached_property
    def architecture(self) -> str:
        if self.pretrained is None:
            return self.scratch_architecture
        return _check_family(Pretrained(self.pretrained).architecture, self.processor_type)

    def takes_fp16(self) -> bool:
        return self.architecture not in T5_TYPES

    def load_tokenizer(self, train: Sequence[Any] | Corpus | None = None) -> Tokenizer:
        """The named one, or the checkpoint's, or else one trained on the data."""
        usual = usual_tokenizer(self.architecture)  # first, to refuse an unfit model before more is fetched
        tokenizer = named_tokenizer(self.tokenizer, self.pretrained)
        if tokenizer is None and train is not None:
            corpus = train if isinstance(train, Corpus) else Corpus(train, Reader(self.processor_type.record_type))
            tokenizer = trained_tokenizer(self.tokenizer, corpus, usual)
        if tokenizer is None:
            raise InputError(
                "A model from scratch takes its vocabulary from its training data. "
                "Fit it with a TextDataModule first, or set `tokenizer.path`."
            )
        if self.pretrained and not is_saved_config(self.config):
            tokenizer = with_overridden_ids(tokenizer, self.config)
        return self.processor_type.add_required_tokens(tokenizer)

    def build(
        self, build_head: BuildHead, train: Sequence[Any] | Corpus | None = None, subclass: str | None = None
    ) -> tuple[ModelSpec[Any], Network]:
        """Every rank arrives at the same spec. ``subclass`` is the name of a user's task class."""
        tokenizer, settings = self.load_tokenizer(train), self.settings
        if isinstance(train, Sequence):
            settings = self.processor_type.fit_to_data(settings, tokenizer, train)
        source = Pretrained(self.pretrained) if self.pretrained else None
        # Pretrained weights are on the CPU, and Lightning may have made the GPU the default.
        with loading_weights(), torch.device("cpu"):
            backbone = build_backbone(source, self.architecture, self.config, tokenizer)
            settings, pretrained_settings = self._with_pretrained_head(settings, source)
            settings = self.processor_type.with_pretrained(settings, source.head if source else {})
            settings = self.processor_type.with_defaults(settings)
            if getattr(settings, "labels", None) == []:
                raise InputError("The labels come from the training data. Use a TextDataModule, or set `task.labels`.")
            spec = ModelSpec(self.task, backbone.architecture, backbone.saved_config(), tokenizer, settings)
            head: Any = build_head(spec, backbone)
        if self.processor_type.predicts_tokens and not hasattr(head, "output_layer"):
            raise InputError(f"A {self.task} head must predict tokens. Adjust the one that super().build_head returns.")
        if source and pretrained_settings and list(head.parameters()):
            labels = getattr(pretrained_settings, "labels", None)
            if labels == getattr(settings, "labels", None):
                _load_head(source, head, settings, subclass)
            else:
                with torch.device("cpu"):
                    pretrained_head = build_head(replace(spec, settings=pretrained_settings), backbone)
                if _load_head(source, pretrained_head, settings, subclass):
                    is_kept = carry_over(pretrained_head, head)
                    log.warning("%s", _changed_labels(labels or [], settings.labels) if is_kept else _NEW_HEAD)
        return spec, Network(backbone, head)

    def _with_pretrained_head(self, settings: Any, source: Pretrained | None) -> tuple[Any, Any]:
        """The model's settings; and those of the checkpoint's head, or None if none of that head is kept."""
        processor = self.processor_type
        if source is None or not processor.head_settings:
            return settings, settings
        saved = settings.if_not_saved | source.head if source.head.get("task") == self.task else {}
        ours, theirs = set(map(str, settings.labels)), set(map(str, saved.get("labels", ())))
        if not (saved and processor.can_reuse_head(settings, saved) and (ours & theirs or not ours)):
            if saved or classifier_of(source.stored):
                log.warning(_NEW_HEAD)
            return settings, None
        unset = [name for name in processor.head_settings if getattr(settings, name) is None]
        pretrained = replace(settings, **{name: saved.get(name) for name in ("labels", *unset)})
        if not ours or ours == theirs or (ours < theirs and processor.keeps_absent_labels and not self.settings.labels):
            return pretrained, pretrained
        return processor.with_labels(pretrained, settings.labels), pretrained

    def resumed_spec(self, spec: ModelSpec[Any], saved: Mapping[str, Any]) -> ModelSpec[Any]:
        """A run resumes with the tokenizer and head that it took from its pretrained model, even if this release would
        read that model differently. ``saved`` is the checkpoint's ``hyper_parameters``.
        """
        asked, state = self.tokenizer, saved.get("tokenizer", {}).get("state")
        is_inferred = (
            asked.lowercase is None and not asked.user_dict and not asked.state and (self.pretrained or asked.path)
        )
        if state and is_inferred and state != spec.tokenizer.state():
            tokenizer, same_splitter = Tokenizer.from_state(state, asked.pre_tokenize or None), state["pre_tokenize"]
            if asked.pre_tokenize in (None, same_splitter or False) and tokenizer.vocab == spec.tokenizer.vocab:
                spec = replace(spec, tokenizer=tokenizer)
        former = replace(spec.settings, **spec.settings.if_not_saved)
        if saved and former != spec.settings and all(saved.get(k, x) == x for k, x in former.if_not_saved.items()):
            spec = replace(spec, settings=former)
        saved_head: Config = {name: saved.get(name) for name in self.processor_type.head_settings}
        ours, theirs = (
            set(map(str, getattr(spec.settings, "labels", ()))),
            set(map(str, saved_head.get("labels") or ())),
        )
        if theirs and (theirs <= ours or ours <= theirs):
            settings = replace(spec.settings, **saved_head)
            if settings != spec.settings and self.pretrained and Pretrained(self.pretrained).head.get("labels"):
                spec = replace(spec, settings=settings)
        return spec


def _load_head(source: Pretrained, head: Any, settings: Any, subclass: str | None) -> bool:
    """Whether the checkpoint has this head."""
    if not source.is_ours and getattr(settings, "scale", None):
        standardize_output(source.weights.tensors, *settings.scale)
    is_same_class = subclass == source.stored.get("module", {}).get("name")
    unfit = [name for name in source.weights.unfit(head, head.prefix) if not is_same_class or name in head.optional]
    if head.prefix == "lm_head" and "lm_head.transform.weight" not in source.weights:
        log.warning("%s has no language-model head, so that part starts from scratch.", source.name)
        return False
    if unfit and head.prefix == "head":
        log.warning(_NEW_HEAD)
        return False
    source.weights.load_into(head, head.prefix, skip=unfit)
    if unfit:
        log.warning("%s has no %s, so that part starts from scratch.", source.name, ", ".join(unfit))
    return True


def _changed_labels(old: Sequence[Any], new: Sequence[Any]) -> str:
    before, after = set(map(str, old)), set(map(str, new))
    changes = {"New": sorted(after - before), "Dropped": sorted(before - after)}
    lists = (
        f" {what}: {', '.join(names[:20])}{', ...' if names[20:] else ''}." for what, names in changes.items() if names
    )
    return f"The pretrained head keeps what it has learned of {len(before & after):,} labels." + "".join(lists)


def _check_family(architecture: str, processor_type: type[Processor[Any]]) -> str:
    if (family := family_of(architecture)) not in processor_type.families:
        task = processor_type.record_type.task
        fitting = [f"task={name}" for name, other in PROCESSORS.items() if family in other.families]
        raise InputError(
            f"task={task} cannot use {architecture}, which is {DESCRIPTIONS[family]}. For that model, set one of "
            f"{', '.join(fitting)}; for this task, set model={processor_type.default_architecture}."
        )
    return architecture
