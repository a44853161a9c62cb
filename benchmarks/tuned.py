"""transformers as a careful user would drive it: our precision, batches sorted by length, and fused AdamW."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torchcrf import CRF

from benchmarks import inputs as i
from benchmarks.exports import exported
from benchmarks.worker import Bench


def _padded(bench: Bench, rows: Iterable[Sequence[int]], fill: int = 0) -> Tensor:
    return nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], True, fill).to(bench.device)


def _train(
    bench: Bench, model: nn.Module, loss_of: Callable[[Any], Tensor], rows: list[Any], size: int, steps: int
) -> None:
    """The first item of each row is its ids."""
    optimizer = torch.optim.AdamW(model.to(bench.device).train().parameters(), 5e-5, fused=True)
    rows = sorted(rows, key=lambda row: len(row[0]))

    def step(batch: Sequence[Any]) -> int:
        with bench.autocast():
            loss = loss_of(batch)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return sum(len(row[0]) for row in batch)

    bench.repeat(step, rows[:2], lambda number: i.by_length(rows, size, steps * bench.work, number))


def ner(bench: Bench) -> None:
    bert = transformers.BertForTokenClassification.from_pretrained(i.BERT, num_labels=len(i.TAGS))
    tokenizer, crf, rows = transformers.AutoTokenizer.from_pretrained(i.BERT), CRF(len(i.TAGS), batch_first=True), []
    for record in i.sentences(bench):
        encoding = tokenizer(record.text, return_offsets_mapping=True)
        rows.append((encoding["input_ids"], i.tagged(record, encoding["offset_mapping"])))

    def loss_of(batch: Sequence[Any]) -> Tensor:
        ids, tags = (_padded(bench, column) for column in zip(*batch, strict=True))
        return -crf(bert(ids, attention_mask=ids > 0).logits.float(), tags, ids > 0, "token_mean")

    _train(bench, nn.ModuleList([bert, crf]), loss_of, rows, i.NER_BATCH, i.NER_STEPS)


def unilm(bench: Bench) -> None:
    bert, tokenizer = (
        transformers.BertForMaskedLM.from_pretrained(i.BERT),
        transformers.AutoTokenizer.from_pretrained(i.BERT),
    )
    rows = []
    for record in i.abstracts(bench):
        source = tokenizer(record.source, truncation=True, max_length=i.SOURCE_LENGTH)["input_ids"]
        target = tokenizer(record.target)["input_ids"][1:][: i.TITLE_LENGTH]
        rows.append((source + target, [0] * len(source) + [1] * len(target)))

    def loss_of(batch: Sequence[Any]) -> Tensor:
        ids, segments = (_padded(bench, column) for column in zip(*batch, strict=True))
        order = segments.cumsum(1)
        visible = (order[:, None, None, :] <= order[:, None, :, None]) & (ids > 0)[:, None, None, :]
        labels = ids.masked_fill(segments == 0, -100).roll(-1, 1)
        return bert(ids, torch.where(visible, 0.0, -1e9), segments, labels=labels).loss

    _train(bench, bert, loss_of, rows, i.TITLE_BATCH, i.LM_STEPS)


def _blocks(bench: Bench, tokenizer: Any, length: int) -> list[list[int]]:
    ids = tokenizer(i.novel(bench), add_special_tokens=False)["input_ids"]
    return [ids[start : start + length] for start in range(0, len(ids) - length, length)]


def mlm(bench: Bench) -> None:
    bert, tokenizer = (
        transformers.BertForMaskedLM.from_pretrained(i.BERT),
        transformers.AutoTokenizer.from_pretrained(i.BERT),
    )
    collate = transformers.DataCollatorForLanguageModeling(tokenizer)
    rows = [
        ([tokenizer.cls_token_id, *ids, tokenizer.sep_token_id],) for ids in _blocks(bench, tokenizer, i.MLM_LENGTH - 2)
    ]

    def loss_of(batch: Sequence[Any]) -> Tensor:
        return bert(**{name: x.to(bench.device) for name, x in collate([ids for (ids,) in batch]).items()}).loss

    _train(bench, bert, loss_of, rows, i.MLM_BATCH, i.LM_STEPS)


def clm(bench: Bench) -> None:
    gpt2 = transformers.AutoModelForCausalLM.from_pretrained(i.GPT2)
    rows = [(ids,) for ids in _blocks(bench, transformers.AutoTokenizer.from_pretrained(i.GPT2), i.CLM_LENGTH)]

    def loss_of(batch: Sequence[Any]) -> Tensor:
        ids = _padded(bench, (ids for (ids,) in batch))
        return gpt2(ids, labels=ids, use_cache=False).loss

    _train(bench, gpt2, loss_of, rows, i.CLM_BATCH, 1)


@torch.inference_mode()
def greedy(bench: Bench) -> None:
    """BERT with a cache that is driven by hand."""
    folder = exported(bench.output, "csl_title")
    bert = transformers.BertForMaskedLM.from_pretrained(folder).to(bench.device)
    tokenizer, sources = transformers.AutoTokenizer.from_pretrained(folder), sorted(i.sources_of_titles(bench), key=len)

    def step(batch: list[str]) -> int:
        ids = _padded(bench, tokenizer(batch, truncation=True, max_length=i.SOURCE_LENGTH)["input_ids"])
        visible, cache, titles = ids > 0, transformers.DynamicCache(), []
        done, lengths = torch.zeros_like(visible[:, 0]), visible.sum(1)
        with bench.autocast():
            hidden = bert.bert(ids, torch.where(visible, 0.0, -1e9)[:, None, None], cache=cache)[0]
            hidden = hidden[torch.arange(len(ids)), lengths - 1]
            for length in range(i.TITLE_LENGTH):
                titles.append(tokens := bert.cls(hidden).argmax(1).masked_fill(done, 0))
                if (done := done | (tokens == tokenizer.sep_token_id)).all():
                    break
                visible = nn.functional.pad(visible, (0, 1), value=True)
                mask, segments = torch.where(visible, 0.0, -1e9)[:, None, None], torch.ones_like(tokens)[:, None]
                hidden = bert.bert(tokens[:, None], mask, segments, (lengths + length)[:, None], cache=cache)[0][:, 0]
        texts = tokenizer.batch_decode(torch.stack(titles, 1), skip_special_tokens=True)
        print(texts[0])
        return len(texts)

    bench.repeat(step, sources[:2], lambda _: i.in_turn(sources, i.PREDICT_BATCH, len(sources) // i.PREDICT_BATCH, 0))


@torch.inference_mode()
def entities(bench: Bench) -> None:
    folder = exported(bench.output, "resume")
    bert = transformers.BertForTokenClassification.from_pretrained(folder).to(bench.device)
    tokenizer, crf = transformers.AutoTokenizer.from_pretrained(folder), CRF(bert.num_labels, batch_first=True)
    saved = json.loads((folder / "config.json").read_text(encoding="utf-8"))["crf"]
    names = {"start_transitions": "start", "transitions": "transitions", "end_transitions": "end"}
    crf.load_state_dict({theirs: torch.tensor(saved[ours]) for theirs, ours in names.items()})
    crf.to(bench.device)
    texts = sorted(i.texts_to_predict(bench), key=len)

    def step(batch: list[str]) -> int:
        encoding = tokenizer(batch, return_offsets_mapping=True)
        ids, found = _padded(bench, encoding["input_ids"]), []
        with bench.autocast():
            emissions = bert(ids, attention_mask=ids > 0).logits.float()
        for offsets, path in zip(encoding["offset_mapping"], crf.decode(emissions, ids > 0), strict=True):
            for (start, end), tag in zip(offsets, path, strict=True):
                if tag % 2:
                    found.append([start, end, bert.config.id2label[tag][2:]])
                elif tag:
                    found[-1][1] = end
        return sum(map(len, encoding["input_ids"]))

    bench.repeat(step, texts[:4], lambda number: i.in_turn(texts, i.PREDICT_BATCH, len(texts) // i.PREDICT_BATCH, 0))
