"""bert4torch and bert-seq2seq as their examples use them: float32, random padded batches, and plain Adam."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from benchmarks import inputs as i
from benchmarks.exports import exported
from benchmarks.worker import Bench
from lit_s2s import hub


def _weights(folder: Path) -> dict[str, Tensor]:
    tensors = load_file(folder / "model.safetensors")
    tensors = {name.replace(".gamma", ".weight").replace(".beta", ".bias"): x for name, x in tensors.items()}
    tensors["cls.predictions.decoder.weight"] = tensors["bert.embeddings.word_embeddings.weight"]
    return tensors | {"cls.predictions.decoder.bias": tensors["cls.predictions.bias"]}


def _train(bench: Bench, model: nn.Module, loss_of: Callable[..., Tensor], rows: list[Any], size: int) -> None:
    optimizer = torch.optim.Adam(model.to(bench.device).train().parameters(), 2e-5)

    def step(batch: Sequence[Any]) -> int:
        columns = ([torch.tensor(row) for row in column] for column in zip(*batch, strict=True))
        loss_of(*(nn.utils.rnn.pad_sequence(column, True).to(bench.device) for column in columns)).backward()
        optimizer.step()
        optimizer.zero_grad()
        return sum(len(row[0]) for row in batch)

    bench.repeat(step, [[column[:16] for column in rows[0]]], lambda n: i.in_turn(rows, size, bench.work, n))


def ner(bench: Bench) -> None:
    from bert4torch.layers import CRF
    from bert4torch.models import build_transformer_model
    from bert4torch.tokenizers import Tokenizer

    folder = hub.locate(i.BERT, weights=True)
    bert = build_transformer_model(str(folder / "config.json"), str(folder / "model.safetensors"), segment_vocab_size=0)
    emit, crf, rows = nn.Linear(768, len(i.TAGS)), CRF(len(i.TAGS)), []
    tokenizer = Tokenizer(str(folder / "vocab.txt"), do_lower_case=True)
    for record in i.sentences(bench):
        tokens = tokenizer.tokenize(record.text)
        offsets = [(span[0], span[-1] + 1) if span else (0, 0) for span in tokenizer.rematch(record.text, tokens)]
        rows.append((tokenizer.tokens_to_ids(tokens), i.tagged(record, offsets)))
    model = nn.ModuleList([bert, emit, crf])
    _train(bench, model, lambda ids, tags: crf(emit(bert([ids])), ids.gt(0).long(), tags), rows, i.NER_BATCH)


def _unilm(bench: Bench, name: str, folder: Path) -> Any:
    from bert_seq2seq import load_bert, load_chinese_base_vocab

    model = load_bert(load_chinese_base_vocab(hub.locate(i.BERT) / "vocab.txt"), model_name=name)
    model.load_state_dict(_weights(folder), strict=False)
    model.set_device(bench.device)
    return model


def nezha(bench: Bench) -> None:
    model, rows = _unilm(bench, "nezha", hub.locate(i.BERT, weights=True)), []
    for pair in i.long_pairs(bench):
        source, target = (model.tokenizer.encode(text)[0] for text in pair.values())
        ids = source[: i.NEZHA_SOURCE] + target[1:][: i.NEZHA_TARGET]
        rows.append((ids, [0] * i.NEZHA_SOURCE + [1] * i.NEZHA_TARGET))
    _train(
        bench, model, lambda ids, segments: model(ids, segments, labels=ids[:, 1:].contiguous())[1], rows, i.NEZHA_BATCH
    )


def beams(bench: Bench) -> None:
    model = _unilm(bench, "roberta", exported(bench.output, "csl_title")).eval()
    sources = sorted(i.sources_of_titles(bench), key=len)[8::16]  # it is slow, so a few of evenly spaced lengths

    def step(source: str) -> int:
        print(model.generate(source, i.TITLE_LENGTH, beam_size=3, max_length=i.SOURCE_LENGTH + i.TITLE_LENGTH))
        return 1

    bench.repeat(step, "好", lambda number: sources)
