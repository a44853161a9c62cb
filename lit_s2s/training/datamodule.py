"""One data module for every task. The task that it is used with says how to read, tokenize and collate."""

import os
from collections.abc import Sequence
from typing import Any, cast

from lightning import LightningDataModule, Trainer

from lit_s2s.data.documents import DocumentUnit
from lit_s2s.data.reading import Data, Reader
from lit_s2s.errors import InputError, Notices, log
from lit_s2s.settings import check_range
from lit_s2s.tasks.loading import Task
from lit_s2s.tasks.pretraining import PretrainingModule
from lit_s2s.training.loaders import EvalLoader, TrainLoader
from lit_s2s.training.splits import Split, block_splits, record_splits
from lit_s2s.training.streaming import Streamed, StreamLoader

_SPLITS = {"fit": ("train", "val"), "validate": ("val",), "test": ("test",), "predict": ("predict",)}


class TextDataModule(LightningDataModule):
    """Each split is a file, a folder, a glob, a list of those, or a sequence of dicts.

    In pretraining, documents are packed into blocks of ``max_length`` tokens, and a block counts as one record.

    Args:
        batch_size: The records in one optimizer step, over all devices and accumulation steps.
        eval_batch_size: The records that one device scores or predicts at once.
        val_size: Without ``val``, the records to set aside, or their share if below 1. By default 5%, at most 2,000.
        document: What one document of plain text is.
        seed: Decides the records set aside, the order of training, its masks and its dropout. By default, the seed
            that ``seed_everything`` was given, or 0.
    """

    def __init__(
        self,
        train: Data | None = None,
        val: Data | None = None,
        test: Data | None = None,
        predict: Data | None = None,
        *,
        batch_size: int = 32,
        eval_batch_size: int = 32,
        max_length: int | None = None,
        max_target_length: int | None = None,
        val_size: float | None = None,
        document: DocumentUnit | None = None,
        format: str | None = None,
        encoding: str | None = None,
        fields: dict[str, str | int] | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__()
        for name, value, low in (
            ("batch_size", batch_size, 1),
            ("eval_batch_size", eval_batch_size, 1),
            ("max_length", max_length, 3),
            ("max_target_length", max_target_length, 2),
            ("val_size", val_size, 0.0001),
        ):
            check_range(f"data.{name}", value, low)
        self.sources = {"train": train, "val": val, "test": test, "predict": predict}
        self.batch_size, self.eval_batch_size = batch_size, eval_batch_size
        self.val_size, self.document = val_size, document
        self.seed = int(os.environ.get("PL_GLOBAL_SEED", 0)) if seed is None else seed
        self.for_task = {"max_length": max_length, "max_target_length": max_target_length, "document": document}
        self.reading: dict[str, Any] = {"format": format, "encoding": encoding, "fields": fields}
        self.splits: dict[str, Split] = {}
        self.streams: dict[str, Streamed] = {}  # test and predict, unless they are a corpus
        self._task: Task | None = None
        self._examples_version = 0
        self._streaming: StreamLoader | None = None

    def setup(self, stage: str) -> None:
        trainer = self._running()
        notices = self.prepare(cast(Task, trainer.lightning_module), _SPLITS[stage])
        if trainer.is_global_zero:
            notices.report()

    def prepare(self, task: Task, names: Sequence[str]) -> Notices:
        """Read all the splits, and only then build the model and tokenize. What is ready is not done again."""
        if task is not self._task or task.examples_version != self._examples_version:
            self._task, self._examples_version, self.splits, self.streams = task, task.examples_version, {}, {}
        sources = {name: self.sources[name] for name in names if name not in self.splits | self.streams}
        if "val" in sources and sources["val"] is None and self.sources["train"] is not None:
            sources["train"] = self.sources["train"]
        for name, data in sources.items():
            if data is None and not (name == "val" and sources.get("train") is not None):
                raise InputError(f"The data module has no {name} data. Give it {name}=FILE.")
        for name, value in self.for_task.items():  # the task keeps these, so that they are saved with the model
            if value is not None and hasattr(task, name):
                setattr(task, name, value)

        reader: Reader[Any] = Reader(task.record_type, **self.reading, document=self.document or "line")
        is_corpus = isinstance(task, PretrainingModule) and "predict" not in sources
        if isinstance(task, PretrainingModule) and is_corpus:
            reader.document = task.document
        for name in () if is_corpus else ("test", "predict"):
            if (data := sources.pop(name, None)) is not None:
                self.streams[name] = Streamed(data, reader, self.eval_batch_size, labelled=name == "test")
        self.splits |= (block_splits if is_corpus else record_splits)(task, sources, reader, self.val_size, self.seed)  # type: ignore[arg-type]
        return reader.notices

    def teardown(self, stage: str) -> None:
        if self._streaming is not None and stage in ("test", "predict"):
            self._streaming.report()
            self._streaming = None

    def state_dict(self) -> dict[str, Any]:
        return {name: split.digest for name, split in self.splits.items() if name != "test"}

    def changed_splits(self, state: dict[str, Any]) -> list[str]:
        return [name for name, digest in self.state_dict().items() if state.get(name, digest) != digest]

    def load_state_dict(self, state: dict[str, Any]) -> None:
        stage = self._running().state.fn
        if stage and self._task and self._task.examples_version != self._examples_version:
            self.prepare(self._task, _SPLITS[stage.value])
        if stage == "fit" and (changed := self.changed_splits(state)):
            log.warning("The %s data is not what the checkpoint was trained with.", " and ".join(changed))

    def train_dataloader(self) -> TrainLoader:
        assert self._task is not None
        return TrainLoader(self.splits["train"], self._task.to_batch, self.batch_size, self.seed, self._running())

    def val_dataloader(self) -> EvalLoader | StreamLoader:
        return self._eval_loader("val")

    def test_dataloader(self) -> EvalLoader | StreamLoader:
        return self._eval_loader("test")

    def predict_dataloader(self) -> EvalLoader | StreamLoader:
        return self._eval_loader("predict")

    def _eval_loader(self, name: str) -> EvalLoader | StreamLoader:
        assert self._task is not None
        if name in self.streams:
            self._streaming = StreamLoader(self.streams[name], self._task, self._running())
            return self._streaming
        return EvalLoader(self.splits[name], self._task.to_batch, self.eval_batch_size, self._running())

    def _running(self) -> Trainer:
        if self.trainer is None:
            raise InputError("A TextDataModule takes its tokenizer from a task. Pass both to a lightning.Trainer.")
        return self.trainer
