"""onnxruntime and CTranslate2 in int8, on the bare encoder: ids in, hidden states out, in batches sorted by length."""

from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import transformers

from benchmarks import inputs as i
from benchmarks.exports import exported
from benchmarks.worker import Bench

_BATCH = 8

Encode = Callable[[list[list[int]]], object]


def _converted(convert: Callable[[Path], Path], folder: Path) -> Path:
    """In a process of its own, so that converting does not count towards the engine's peak memory."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(convert, folder).result()


def _to_onnx(folder: Path) -> Path:
    """transformers' BERT through torch's exporter and ``quantize_dynamic``. The session adds its own fusions."""
    import onnx
    import torch
    from onnxruntime.quantization import quantize_dynamic

    bert = transformers.BertModel.from_pretrained(folder, add_pooling_layer=False).eval()
    ids, path = torch.ones(2, 5, dtype=torch.long), Path(mkdtemp(), "model.onnx")
    free = [{0: "batch", 1: "length"}] * 2
    torch.onnx.export(bert, (ids, ids.clone()), path, input_names=["ids", "mask"], dynamic_shapes=free, verbose=False)
    del (model := onnx.load(path)).graph.value_info[:]
    quantize_dynamic(model, quantized := path.with_stem("int8"), per_channel=True)
    return quantized


def _to_ctranslate2(folder: Path) -> Path:
    import ctranslate2

    return Path(ctranslate2.converters.TransformersConverter(str(folder)).convert(mkdtemp(), None, "int8", force=True))


def _onnxruntime(folder: Path) -> Encode:
    import onnxruntime

    session = onnxruntime.InferenceSession(_converted(_to_onnx, folder))

    def encode(rows: list[list[int]]) -> object:
        width = max(map(len, rows))
        padded = np.array([row + [0] * (width - len(row)) for row in rows])
        return session.run(None, {"ids": padded, "mask": (padded > 0).astype(np.int64)})

    return encode


def _ctranslate2(folder: Path) -> Encode:
    import ctranslate2

    return ctranslate2.Encoder(str(_converted(_to_ctranslate2, folder)), compute_type="int8").forward_batch


def _throughput(bench: Bench, build: Callable[[Path], Encode]) -> None:
    folder = exported(bench.output, "resume")
    tokenizer, encode = transformers.AutoTokenizer.from_pretrained(folder), build(folder)
    rows = sorted(tokenizer(i.texts_to_predict(bench))["input_ids"], key=len)

    def step(batch: list[list[int]]) -> int:
        encode(batch)
        return sum(map(len, batch))

    bench.repeat(step, rows[:_BATCH], lambda number: (rows[n : n + _BATCH] for n in range(0, len(rows), _BATCH)))


def onnxruntime_entities(bench: Bench) -> None:
    _throughput(bench, _onnxruntime)


def ctranslate2_entities(bench: Bench) -> None:
    _throughput(bench, _ctranslate2)


def onnxruntime_one_text(bench: Bench) -> None:
    folder = exported(bench.output, "resume")
    tokenizer, encode = transformers.AutoTokenizer.from_pretrained(folder), _onnxruntime(folder)
    rows = tokenizer(i.short_texts(bench))["input_ids"]

    def step(row: list[int]) -> int:
        encode([row])
        return 1

    bench.repeat(step, rows[0], lambda number: rows)
