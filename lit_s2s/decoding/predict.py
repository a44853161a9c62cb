"""From a batch to predictions: by search in tasks that generate, and by the head's own decoding in the others."""

import zlib
from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor

from lit_s2s.decoding.drafting import DraftingDecoder
from lit_s2s.decoding.search import search
from lit_s2s.errors import InputError
from lit_s2s.nn.backbones.unilm_decoder import UniLMDecoder
from lit_s2s.nn.heads.language import LanguageHead
from lit_s2s.nn.network import Batch, Network
from lit_s2s.nn.packing import Ragged
from lit_s2s.processing.base import Prediction, Processor, Tokens
from lit_s2s.processing.sections import Rows, Section, find_in_sections, needs_sections


def predict_batch(network: Network, processor: Processor[Any], batch: Batch, scores: Any = None) -> list[Prediction]:
    """``scores`` are the head's, if the caller has them."""
    processor = batch.processor or processor
    batch = replace(batch, processor=processor)
    if processor.generation():
        outputs = generate(cast(LanguageHead, network.head), processor, batch)
    elif batch.logits_processors:
        raise InputError(f"A {processor.spec.task} model generates no text. Leave out logits_processors.")
    elif scores is None and needs_sections(processor, batch.examples):
        outputs, _ = decode_in_sections(network, processor, batch)
    else:
        outputs = network.head.decode(network(batch) if scores is None else scores, batch)
    return processor.predictions(batch.examples, outputs)


def decode_in_sections(network: Network, processor: Processor[Any], batch: Batch) -> tuple[list[list[Any]], Tensor]:
    """What the head's ``decode`` gives; and, for labelled records, an estimate of its ``loss`` from the sections'."""
    loss = torch.zeros((), device=batch.output_index.mask.device)

    def decode(hidden: Tensor, section: Section) -> list[Any]:
        nonlocal loss
        own, read, example = section
        part = Batch((example,), [], Ragged.of([len(read)]), network.head.targets([example]), processor=processor)
        part = part.to(hidden.device)
        scores = network.score(hidden, part)
        if example.target is not None:
            loss = loss + network.head.loss(scores, part) * len(own) / len(read)
        return network.head.decode(scores, part)[0]

    states = Rows(map(network.backbone.encode, batch.inputs), torch.cat)
    return find_in_sections(processor, batch.examples, states, decode), loss


def generate(head: LanguageHead, processor: Any, batch: Batch) -> list[list[list[int]]]:
    """Each example's results as token ids, best first."""
    (settings, max_length, special_ids), tokenizer = processor.generation(), processor.tokenizer
    inputs = (example.inputs[0] for example in batch.examples)
    prompts = [Tokens(ids[: positions[0] + 1], positions[:1], prefix) for ids, positions, prefix, _ in inputs]
    banned = head.special_token_mask().repeat(len(prompts), 1)
    banned[:, special_ids] = False
    if tokenizer.unk_id is not None and tokenizer.is_lossy_wordpiece:  # an [UNK] takes its spelling from the source
        banned[:, tokenizer.unk_id] = torch.tensor([tokenizer.unk_id not in prompt.ids for prompt in prompts])
    seeds = [zlib.crc32(repr((settings.seed, prompt.ids)).encode()) for prompt in prompts]
    decoder, end = head.decoder(prompts, banned, max_length), tokenizer.eos_id
    if isinstance(decoder, UniLMDecoder) and len(prompts) == settings.beams == settings.results == 1:
        decoder = DraftingDecoder(decoder, prompts[0].ids)
    found = search(decoder, settings, end=end, max_length=max_length, seeds=seeds, processors=batch.logits_processors)
    return [[hypothesis.ids for hypothesis in hypotheses] or [[]] for hypotheses in found]
