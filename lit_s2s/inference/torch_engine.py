"""Runs a model in torch."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from lit_s2s import hardware
from lit_s2s.data.batching import batch_slices
from lit_s2s.decoding.predict import predict_batch
from lit_s2s.decoding.scores import LogitsProcessor
from lit_s2s.errors import InputError, Notices, Place
from lit_s2s.nn.heads import HEADS
from lit_s2s.nn.network import Batch, Network
from lit_s2s.nn.prepacked import prepack, prepack_float32
from lit_s2s.processing.base import Example, Prediction, Processor, Tokens
from lit_s2s.storage.pretrained import loading_weights
from lit_s2s.storage.saved import SavedModel
from lit_s2s.validation import import_target

PredictStep = Callable[[Batch], list[Prediction]]


class TorchEngine:
    """Implements ``Engine``, over a network that is built and placed."""

    def __init__(self, processor: Processor[Any], network: Network, precision: str, predict_step: PredictStep) -> None:
        self.processor, self.network, self.precision = processor, network.for_inference(), precision
        self.predict_step = predict_step

    @classmethod
    def load(cls, saved: SavedModel, device: str | torch.device, precision: str, module: type | str | None) -> Self:
        if precision == "int8":
            precision = "int8" if hardware.runs_int8(hardware.this_machine(), device) else "32-true"
            device = "cpu"
        else:
            device, precision = hardware.choose_for_inference(device, precision, saved.builder.takes_fp16)
        predict_step: PredictStep
        if module is None:
            saved.check_built_in()
            spec, network = saved.builder.build(HEADS[saved.builder.task])
            processor = saved.builder.processor_type(spec)
            predict_step = partial(predict_batch, network, processor)
            saved.load_into(network.parts)
        else:
            if not hasattr(task_class := import_target(module, "task._target_"), "from_saved"):
                raise InputError(f"`task._target_` is {module}, which is not a task. Name the class that was trained.")
            task = task_class.from_saved(saved)
            task.configure_model()
            saved.load_into(task)
            processor, network, predict_step = task.processor, task.network, task.predict_step
        with loading_weights():
            network.parts.to(device, hardware.weight_dtype(precision)).eval()
            prepack(network, processor, precision)
            if precision == "32-true" and module is None:  # a user's own class may need the weights or their gradients
                prepack_float32(network)
        network.parts.eval()
        return cls(processor, network, precision, predict_step)

    @property
    def device(self) -> torch.device:
        return self.network.backbone.word_embeddings.device

    def predict(
        self, examples: Sequence[Example], processor: Processor[Any], logits_processors: Sequence[LogitsProcessor]
    ) -> list[Prediction]:
        batch = self.network.collate(examples).to(self.device)
        with torch.no_grad(), hardware.autocast(self.device, self.precision):
            return self.predict_step(replace(batch, processor=processor, logits_processors=logits_processors))

    def vectors(self, examples: Sequence[Example]) -> list[np.ndarray]:
        batch = self.network.collate(examples).to(self.device)
        with torch.no_grad(), hardware.autocast(self.device, self.precision):
            return self.network.head.decode(self.network(batch), batch)

    def from_numpy(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def embed(self, texts: Sequence[str], pooling: str | None, batch_size: int) -> Tensor | list[Tensor]:
        if pooling not in ("mean", "cls", None):
            raise InputError(f"There is no pooling {pooling!r}. Choose from: 'auto', 'mean', 'cls', None.")
        processor, backbone, notices = self.processor, self.network.backbone, Notices()
        places = [Place(f"text {number}") for number in range(1, len(texts) + 1)]
        rows = [
            processor.add_special_tokens(encoding.ids, processor.spec.max_length, "texts", place, notices)
            for encoding, place in zip(processor.tokenize(texts, places, notices), places, strict=True)
        ]
        notices.report()
        vectors: list[Tensor] = []
        with torch.no_grad(), hardware.autocast(self.device, self.precision):
            for batch in batch_slices(map(len, rows), batch_size):
                packed = backbone.pack([Tokens(row, []) for row in rows[batch]]).to(self.device)
                for x in backbone.hidden_states(packed, all_layers=False)[-1].split([len(row) for row in rows[batch]]):
                    selected = x[[backbone.pooling_position]] if pooling == "cls" else x
                    vectors.append(x if pooling is None else selected.mean(0))
        if pooling is None:
            return vectors
        return torch.stack(vectors) if vectors else torch.empty(0, backbone.hidden_size, device=self.device)
