"""One data module for every task. The task that it is used with says how to read, tokenize and collate."""

from collections.abc import Sequence
from typing import Any, cast

from lightning import LightningDataModule, Trainer

from lit_s2s.data.reading import Data, Reader, set_aside
from lit_s2s.data.record import Record
from lit_s2s.errors import InputError, Notices
from lit_s2s.settings import check_range
from lit_s2s.tasks.batch import Example
from lit_s2s.tasks.loading import Task
from lit_s2s.training.loaders import EvalLoader, TrainLoader

_SPLITS = {"fit": ("train", "val"), "validate": ("val",), "test": ("test",), "predict": ("predict",)}


class TextDataModule(LightningDataModule):
    """Each split is a file, a folder, a glob, a list of those, or a sequence of dicts.

    Args:
        batch_size: The records in one optimizer step, over all devices and accumulation steps.
        eval_batch_size: The records that one device scores or predicts at once.
        val_size: Without ``val``, the records to set aside, or their share if below 1. By default 5%, at most 2,000.
        seed: Decides the records set aside and the order of training.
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
        format: str | None = None,
        encoding: str | None = None,
        fields: dict[str, str | int] | None = None,
        seed: int = 0,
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
        self.max_length, self.max_target_length = max_length, max_target_length
        self.val_size, self.seed = val_size, seed
        self.reading: dict[str, Any] = {"format": format, "encoding": encoding, "fields": fields}
        self.records: dict[str, list[Record]] = {}
        self.examples: dict[str, list[Example]] = {}
        self._task: Task | None = None

    def setup(self, stage: str) -> None:
        trainer = self._running()
        notices = self.prepare(cast(Task, trainer.lightning_module), _SPLITS[stage])
        if trainer.is_global_zero:
            notices.report()

    def prepare(self, task: Task, splits: Sequence[str]) -> Notices:
        """Read all the splits, and only then build the model and tokenize. What is ready is not done again."""
        if task is not self._task:
            self._task, self.records, self.examples = task, {}, {}
        reader: Reader[Any] = Reader(task.record_type, **self.reading)
        pending = [split for split in splits if split not in self.examples]
        for split in pending:
            self._read(reader, split)
        task.limit_lengths(self.max_length, self.max_target_length)
        if "train" in self.records:
            task.adapt(self.records["train"])
        task.configure_model()
        examples = iter(task.to_examples([r for split in pending for r in self.records[split]], reader.notices))
        self.examples |= {split: [next(examples) for _ in self.records[split]] for split in pending}
        return reader.notices

    def _read(self, reader: Reader[Any], split: str) -> None:
        source = self.sources[split]
        if split in self.records:
            return
        if source is not None:
            self.records[split] = reader.read(source, labelled=split != "predict")
        elif split == "val" and self.sources["train"] is not None:
            self._read(reader, "train")
            self.records["train"], self.records["val"] = set_aside(self.records["train"], self.val_size, self.seed)
        else:
            raise InputError(f"The data module has no {split} data. Give it {split}=FILE.")

    def train_dataloader(self) -> TrainLoader:
        assert self._task is not None
        return TrainLoader(self.examples["train"], self._task.to_batch, self.batch_size, self.seed, self._running())

    def val_dataloader(self) -> EvalLoader:
        return self._eval_loader("val")

    def test_dataloader(self) -> EvalLoader:
        return self._eval_loader("test")

    def predict_dataloader(self) -> EvalLoader:
        return self._eval_loader("predict")

    def _eval_loader(self, split: str) -> EvalLoader:
        assert self._task is not None
        return EvalLoader(self.examples[split], self._task.to_batch, self.eval_batch_size, self._running())

    def _running(self) -> Trainer:
        if self.trainer is None:
            raise InputError("A TextDataModule takes its tokenizer from a task. Pass both to a lightning.Trainer.")
        return self.trainer
