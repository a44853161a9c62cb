"""``Predictor``: a trained model for inference alone."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Self

import torch
from torch import Tensor

from lit_s2s import hardware
from lit_s2s.data.batching import batch_slices
from lit_s2s.data.reading import Reader
from lit_s2s.decoding.predict import predict_batch
from lit_s2s.decoding.scores import LogitsProcessor
from lit_s2s.errors import InputError, Notices, Place, memory_advice
from lit_s2s.nn.heads import HEADS
from lit_s2s.nn.network import Batch, Network
from lit_s2s.processing.base import Example, Inputs, Prediction, Processor, Tokens
from lit_s2s.processing.store import ExampleStore
from lit_s2s.schema import DataSettings, ModelName
from lit_s2s.storage.pretrained import loading_weights
from lit_s2s.storage.saved import SavedModel, open_model
from lit_s2s.tokenization.words import Splitter
from lit_s2s.validation import import_target

Pooling = Literal["mean", "cls"] | None
PredictStep = Callable[[Batch], list[Prediction]]
BATCH_SIZE = DataSettings.eval_batch_size
SMALLER_BATCHES = "Lower `data.eval_batch_size` or, if the model generates text, the number of beams."


class Predictor:
    """It imports no Lightning, and no call changes it, so threads can share one. ``load`` has the same arguments."""

    def __init__(
        self,
        model: ModelName | SavedModel,
        *,
        pre_tokenize: str | Splitter | None = None,
        device: str | torch.device = "cpu",
        precision: str = "32-true",
        module: type | str | None = None,
    ) -> None:
        saved = model if isinstance(model, SavedModel) else open_model(model, pre_tokenize)
        device, self.precision = hardware.choose_for_inference(device, precision, saved.builder.takes_fp16)
        if module is None:
            saved.check_built_in()
            spec, self.network = saved.builder.build(HEADS[saved.builder.task])
            self.processor = saved.builder.processor_type(spec)
            self.predict_step: PredictStep = partial(predict_batch, self.network, self.processor)
            saved.load_into(self.network.parts)
        else:
            if not hasattr(cls := import_target(module, "task._target_"), "from_saved"):
                raise InputError(f"`task._target_` is {module}, which is not a task. Name the class that was trained.")
            task = cls.from_saved(saved)
            task.configure_model()
            saved.load_into(task)
            self.processor, self.network, self.predict_step = task.processor, task.network, task.predict_step
        with loading_weights():
            self.network.parts.to(device, hardware.weight_dtype(self.precision)).eval()

    @classmethod
    def of(cls, processor: Processor[Any], network: Network, precision: str, predict_step: PredictStep) -> Self:
        """Over a network that is already built and placed."""
        predictor = cls.__new__(cls)
        predictor.processor, predictor.network, predictor.precision = processor, network.for_inference(), precision
        predictor.predict_step = predict_step
        return predictor

    @property
    def device(self) -> torch.device:
        return self.network.backbone.word_embeddings.device

    def predict(
        self,
        inputs: Inputs,
        *,
        batch_size: int = BATCH_SIZE,
        logits_processors: Sequence[LogitsProcessor] = (),
        **decode: Any,
    ) -> list[Prediction]:
        """One dict for each text or record, in order. Keywords replace the ``decode`` settings for this call."""
        processor = self.processor.with_decode(decode)
        reader = Reader(processor.record_type).for_model(processor.settings)
        records = reader.parse([inputs] if isinstance(inputs, str | dict) else inputs, labelled=False)
        examples = ExampleStore(processor, records, reader.notices)
        reader.notices.report()
        options = {"processor": processor, "logits_processors": logits_processors}
        batches = batch_slices(examples.lengths, batch_size)
        return [row for batch in batches for row in self.predict_examples(examples[batch], **options)]

    @memory_advice("in prediction", SMALLER_BATCHES)
    def predict_examples(self, examples: Sequence[Example], **options: Any) -> list[Prediction]:
        """One batch. The options are fields of ``Batch``."""
        batch = replace(self.network.collate(examples).to(self.device), **options)
        with torch.no_grad(), hardware.autocast(self.device, self.precision):
            return self.predict_step(batch)

    def embed(
        self, texts: str | Sequence[str], *, pooling: Pooling = "mean", batch_size: int = BATCH_SIZE
    ) -> Tensor | list[Tensor]:
        """``[texts, hidden]``; or, with no pooling, ``[tokens, hidden]`` for each text, special tokens included."""
        if pooling not in ("mean", "cls", None):
            raise InputError(f"There is no pooling {pooling!r}. Choose from: 'mean', 'cls', None.")
        processor, backbone, notices = self.processor, self.network.backbone, Notices()
        texts = [texts] if isinstance(texts, str) else texts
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
