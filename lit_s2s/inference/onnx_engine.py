"""Runs an ONNX export in onnxruntime, without torch."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from itertools import groupby
from typing import Any, NoReturn
from zipfile import BadZipFile

import numpy as np

from lit_s2s.data.batching import InInputOrder, batch_slices
from lit_s2s.errors import InputError
from lit_s2s.inference.onnx_heads import build_head
from lit_s2s.inference.onnx_session import onnxruntime_errors, open_session
from lit_s2s.processing.base import Example, Prediction, Processor, Tokens
from lit_s2s.processing.sections import Rows, find_in_sections, needs_sections
from lit_s2s.storage.exported import GRAPH, HEAD_WEIGHTS, SCALES_EACH_SEQUENCE, ExportedModel

_BATCH_TOKENS, _INT8_BATCH_TOKENS = 1024, 256
_TOKENS_AHEAD = 16_384  # for each thread; it bounds the memory that a long document takes


class OnnxEngine:
    """Implements ``Engine``."""

    device = "cpu"

    def __init__(self, model: ExportedModel, device: str, precision: str) -> None:
        if device not in ("auto", "cpu"):
            raise InputError("an ONNX export runs on the CPU. For a GPU, name the model itself.", model.folder)
        if precision not in ("auto", "32", "32-true", model.precision):
            remedy = "Export it again with --int8." if precision == "int8" else "Leave `trainer.precision` out."
            raise InputError(f"an export runs in the precision that it has, {model.precision}. {remedy}", model.folder)
        self.processor, self.precision = model.processor_type(model.spec), model.precision
        asked = os.environ.get("OMP_NUM_THREADS", "")  # as torch would; 0 is all cores
        threads = int(asked) if asked.isdecimal() else 0
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        self.model, self.session, self.threads = model, _session(model, threads), threads or cores
        self.inputs = [x.name for x in self.session.get_inputs()]
        self.output = self.session.get_outputs()[-1].name
        self.scales_each_sequence = SCALES_EACH_SEQUENCE in self.session.get_modelmeta().custom_metadata_map
        try:
            with np.load(model.folder / HEAD_WEIGHTS) as weights:
                self.head_weights = dict(weights)
        except (OSError, ValueError, EOFError, BadZipFile) as error:
            raise InputError(f"it cannot be read ({error}). Copy it again.", model.folder / HEAD_WEIGHTS) from None

    def predict(
        self, examples: Sequence[Example], processor: Processor[Any], logits_processors: Sequence[Callable[..., Any]]
    ) -> list[Prediction]:
        if logits_processors:
            raise InputError(f"A {processor.spec.task} model generates no text. Leave out logits_processors.")
        decode = build_head(processor, self.head_weights)
        windows = self._run([tokens for example in examples for tokens in example.inputs])
        if needs_sections(processor, examples):
            outputs = find_in_sections(processor, examples, Rows(windows, np.concatenate), lambda x, _: decode(x))
        else:
            outputs = [decode(np.concatenate([next(windows) for _ in example.inputs])) for example in examples]
        return processor.predictions(examples, outputs)

    def vectors(self, examples: Sequence[Example]) -> list[np.ndarray]:
        rows = self._run([tokens for example in examples for tokens in example.inputs])
        return [np.concatenate([next(rows) for _ in example.inputs]) for example in examples]

    def from_numpy(self, array: np.ndarray) -> np.ndarray:
        return array

    def embed(self, texts: Sequence[str], pooling: str | None, batch_size: int) -> NoReturn:
        raise InputError("An ONNX export has no hidden states to pool. Name the model that it was made from.")

    def _run(self, sequences: Sequence[Tokens]) -> Iterator[np.ndarray]:
        """Each sequence's logits or hidden states at its output positions."""
        lengths = [len(tokens.ids) for tokens in sequences]
        for part in batch_slices(lengths, len(sequences), _TOKENS_AHEAD * self.threads):
            ready: list[np.ndarray] = []
            collect = InInputOrder(batches := self._batches(lengths[part]), ready.extend)
            for outputs in self._run_batches([[sequences[part.start + index] for index in x] for x in batches]):
                collect(outputs)
                yield from ready
                ready.clear()

    def _batches(self, lengths: Sequence[int]) -> list[list[int]]:
        order = sorted(range(len(lengths)), key=lambda index: -lengths[index])
        if self.precision != "int8":
            groups, size, max_tokens = [order], len(order), _BATCH_TOKENS
        elif self.scales_each_sequence:  # padding would change a sequence's scale, so a batch has only one length
            groups = [list(group) for _, group in groupby(order, lengths.__getitem__)]
            size, max_tokens = max(1, len(order) // (2 * self.threads)), _INT8_BATCH_TOKENS  # no thread stays idle
        else:
            return [[index] for index in order]
        return [x[part] for x in groups for part in batch_slices(map(lengths.__getitem__, x), size, max_tokens)]

    def _run_batches(self, batches: Sequence[Sequence[Tokens]]) -> Iterator[list[np.ndarray]]:
        if not 1 < self.threads <= len(batches):
            yield from (self._run_batch(self.session, batch) for batch in batches)
            return
        # Cores that each take a batch of their own are much faster than cores that share each small operator.
        with ThreadPoolExecutor(self.threads) as pool:
            yield from pool.map(partial(self._run_batch, self._single_threaded_session), batches)

    @cached_property
    def _single_threaded_session(self) -> Any:
        return _session(self.model, threads=1)

    def _run_batch(self, session: Any, batch: Sequence[Tokens]) -> list[np.ndarray]:
        ids, mask, segments = np.zeros((3, len(batch), max(len(tokens.ids) for tokens in batch)), dtype=np.int64)
        for row, tokens in enumerate(batch):
            length = len(tokens.ids)
            ids[row, :length], mask[row, :length] = tokens.ids, 1
            segments[row, tokens.segment_start or length : length] = 1
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": segments}
        (outputs,) = session.run([self.output], {name: inputs[name] for name in self.inputs})
        pairs = zip(batch, outputs, strict=True)
        return [output[None] if output.ndim == 1 else output[list(tokens.output_positions)] for tokens, output in pairs]


def _session(model: ExportedModel, threads: int) -> Any:
    with onnxruntime_errors("load it", "Copy it again.", model.folder / GRAPH):
        return open_session(model.folder / GRAPH, threads)
