"""``Predictor``: a trained model for inference alone. It imports torch only for a model that needs it."""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self

import numpy as np

from lit_s2s.data.batching import InInputOrder, sorted_batches
from lit_s2s.data.reading import Reader
from lit_s2s.errors import Notices, memory_advice
from lit_s2s.processing.base import Example, Inputs, Prediction, Processor
from lit_s2s.processing.embed import VectorProcessor
from lit_s2s.processing.store import ExampleStore
from lit_s2s.schema import DataSettings, ModelName
from lit_s2s.storage.exported import ExportedModel, is_export
from lit_s2s.tokenization.words import Splitter

if TYPE_CHECKING:
    import torch

    from lit_s2s.storage.saved import SavedModel

Pooling = Literal["auto", "mean", "cls"] | None
BATCH_SIZE = DataSettings.eval_batch_size
SMALLER_BATCHES = "Lower `data.eval_batch_size` or, if the model generates text, the number of beams."


class Engine(Protocol):
    """What runs the network: torch or onnxruntime."""

    processor: Processor[Any]
    precision: str

    @property
    def device(self) -> Any: ...

    def predict(
        self, examples: Sequence[Example], processor: Processor[Any], logits_processors: Sequence[Callable[..., Any]]
    ) -> list[Prediction]: ...

    def vectors(self, examples: Sequence[Example]) -> list[np.ndarray]:
        """In the tasks that learn vectors, ``[texts, hidden]`` for each example."""

    def from_numpy(self, array: np.ndarray) -> Any: ...

    def embed(self, texts: Sequence[str], pooling: Pooling, batch_size: int) -> Any: ...


def open_for_inference(model: ModelName, pre_tokenize: str | Splitter | None = None) -> "SavedModel | ExportedModel":
    """All of a model but its weights."""
    if is_export(model):
        return ExportedModel.read(model, pre_tokenize)
    from lit_s2s.storage.saved import open_model

    return open_model(model, pre_tokenize)


def parse_inputs(processor: Processor[Any], inputs: Inputs) -> tuple[list[Any], Notices]:
    reader = Reader(processor.record_type).for_model(processor.settings)
    return reader.parse([inputs] if isinstance(inputs, str | dict) else inputs, labelled=False), reader.notices


class Predictor:
    """It imports no Lightning, and no call changes it, so threads can share one.

    It has the arguments of ``load``. Also, ``model`` may be an ONNX export, and ``precision`` may be "int8".
    """

    engine: Engine

    def __init__(
        self,
        model: "ModelName | SavedModel | ExportedModel",
        *,
        pre_tokenize: str | Splitter | None = None,
        device: "str | torch.device" = "cpu",
        precision: str = "32-true",
        module: type | str | None = None,
    ) -> None:
        opened = open_for_inference(model, pre_tokenize) if isinstance(model, str | os.PathLike) else model
        if isinstance(opened, ExportedModel):
            from lit_s2s.inference.onnx_engine import OnnxEngine

            self.engine = OnnxEngine(opened, str(device), precision)
        else:
            from lit_s2s.inference.torch_engine import TorchEngine

            self.engine = TorchEngine.load(opened, device, precision, module)

    @classmethod
    def of(cls, engine: Engine) -> Self:
        predictor = cls.__new__(cls)
        predictor.engine = engine
        return predictor

    @property
    def processor(self) -> Processor[Any]:
        return self.engine.processor

    @property
    def precision(self) -> str:
        return self.engine.precision

    @property
    def device(self) -> Any:
        return self.engine.device

    def predict(
        self,
        inputs: Inputs,
        *,
        batch_size: int = BATCH_SIZE,
        logits_processors: Sequence[Callable[..., Any]] = (),
        **options: Any,
    ) -> list[Prediction]:
        """One dict for each text or record, in order.

        The options are ``min_score``, ``top_labels``, and ``decode`` settings that replace the model's for this call.
        """
        processor = self.processor.with_options(options)
        records, notices = parse_inputs(processor, inputs)
        examples = ExampleStore(processor, records, notices)
        notices.report()
        return self.predict_in_batches(examples, examples.lengths, batch_size, processor, logits_processors)

    def predict_in_batches(
        self,
        examples: Sequence[Example],
        lengths: Sequence[int],
        batch_size: int,
        processor: Processor[Any],
        logits_processors: Sequence[Callable[..., Any]] = (),
    ) -> list[Prediction]:
        batches, predictions = list(sorted_batches(lengths, batch_size)), list[Prediction]()
        collect = InInputOrder(batches, predictions.extend)
        for batch in batches:
            collect(self.predict_examples([examples[index] for index in batch], processor, logits_processors))
        return predictions

    @memory_advice("in prediction", SMALLER_BATCHES)
    def predict_examples(
        self,
        examples: Sequence[Example],
        processor: Processor[Any] | None = None,
        logits_processors: Sequence[Callable[..., Any]] = (),
    ) -> list[Prediction]:
        """One batch. ``processor`` is one with a call's own options."""
        return self.engine.predict(examples, processor or self.processor, logits_processors)

    def embed(self, texts: str | Sequence[str], *, pooling: Pooling = "auto", batch_size: int = BATCH_SIZE) -> Any:
        """``[texts, hidden]``; or, with no pooling, ``[tokens, hidden]`` for each text, special tokens included.

        "auto" gives the learned vectors of an embed or simbert model, and the mean of any other's hidden states.
        The result is a tensor or, from an ONNX export, an array.
        """
        texts = [texts] if isinstance(texts, str) else texts
        if pooling != "auto" or not isinstance(self.processor, VectorProcessor) or not len(texts):
            return self.engine.embed(texts, "mean" if pooling == "auto" else pooling, batch_size)
        records, notices = parse_inputs(self.processor, texts)
        examples, vectors = ExampleStore(self.processor, records, notices), list[np.ndarray]()
        notices.report()
        collect = InInputOrder(batches := list(sorted_batches(examples.lengths, batch_size)), vectors.extend)
        for batch in batches:
            collect(self.engine.vectors([examples[index] for index in batch]))
        return self.engine.from_numpy(np.concatenate(vectors))
