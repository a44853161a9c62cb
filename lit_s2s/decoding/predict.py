"""From a batch to predictions: by search in tasks that generate, and by the head's own decoding in the others."""

import secrets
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
from lit_s2s.nn.heads.simbert import SimbertHead
from lit_s2s.nn.network import Batch, Network
from lit_s2s.nn.packing import Ragged
from lit_s2s.processing.base import Example, Prediction, Processor, Tokens
from lit_s2s.processing.sections import Rows, Section, find_in_sections, needs_sections
from lit_s2s.processing.special_tokens import decoder_prefix


def predict_batch(network: Network, processor: Processor[Any], batch: Batch, scores: Any = None) -> list[Prediction]:
    """``scores`` are the head's, if the caller has them."""
    processor = batch.processor or processor
    batch = replace(batch, processor=processor)
    if isinstance(network.head, SimbertHead):
        outputs = paraphrase(network, processor, batch)
    elif processor.generation():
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
    prompts = [_prompt(example.inputs[0], len(decoder_prefix(processor.spec))) for example in batch.examples]
    constraints = list(filter(None, map(processor.constraint, batch.records)))
    banned = head.special_token_mask().repeat(len(prompts), 1)
    banned[:, special_ids] = False
    if constraints:
        max_length = max(constraint.max_length for constraint in constraints)
        banned[:] = False  # they allow no special token unless they need it
    elif tokenizer.unk_id is not None and tokenizer.is_lossy_wordpiece:  # an [UNK] takes its spelling from the source
        banned[:, tokenizer.unk_id] = torch.tensor([tokenizer.unk_id not in prompt.ids for prompt in prompts])
    decoder = head.decoder(prompts, banned, max_length)
    if isinstance(decoder, UniLMDecoder) and len(prompts) == settings.beams == settings.results == 1:
        decoder = DraftingDecoder(decoder, prompts[0].ids)
    found = search(
        decoder,
        settings,
        end=processor.end_id,
        max_length=max_length,
        seeds=[_seed(settings.seed, prompt) for prompt in prompts],
        processors=batch.logits_processors,
        constraints=constraints,
        source_ids=[prompt.ids[: prompt.source_length] for prompt in prompts],
    )
    return [[hypothesis.ids for hypothesis in hypotheses] or [[]] for hypotheses in found]


def paraphrase(network: Network, processor: Any, batch: Batch) -> list[Any]:
    """Each example's vectors, and its generated texts, closest to the input first. Copies of the input come last."""
    head, outputs = cast(SimbertHead, network.head), []
    before, after = processor.special_tokens
    found = zip(batch.examples, head.decode(network(batch), batch), generate(head, processor, batch), strict=True)
    for example, vectors, candidates in found:
        distinct = [list(ids) for ids in dict.fromkeys(map(tuple, candidates))]
        inputs = [Tokens([*before, *ids, *after], [0]) for ids in distinct]
        own = network.collate([Example(example.record, inputs, [])]).to(batch.output_index.mask.device)
        cosines, is_copy = head.decode(network(own), own)[0] @ vectors[0], processor.copies(example.record, distinct)
        order = sorted(range(len(distinct)), key=lambda n: (is_copy[n], -cosines[n]))
        outputs.append((vectors, [distinct[n] for n in order]))
    return outputs


def _prompt(tokens: Tokens, decoder_prefix: int) -> Tokens:
    """An example's input without its target."""
    length = cast(int, tokens.source_length) + decoder_prefix
    return Tokens(tokens.ids[:length], range(length - 1, length), tokens.source_length)


def _seed(seed: int | None, prompt: Tokens) -> int:
    return secrets.randbits(32) if seed is None else zlib.crc32(repr((seed, prompt.ids)).encode())
