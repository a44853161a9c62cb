"""One data module for every task. The task that it is used with says how to read, tokenize and collate."""

import os
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, cast

from lightning import LightningDataModule

from lit_s2s.data.batching import RecordBatches
from lit_s2s.data.corpus import Corpus
from lit_s2s.data.holding_out import hold_out
from lit_s2s.data.reading import Reader
from lit_s2s.data.task_hints import read_for_task
from lit_s2s.errors import InputError, Notices, log, memory_advice
from lit_s2s.processing.pretraining import PretrainingProcessor
from lit_s2s.schema import Data, DataSettings, DocumentUnit, Seq2SeqSettings
from lit_s2s.tasks.base import TaskModule
from lit_s2s.training.data.loaders import EvalLoader, StreamLoader, TrainLoader
from lit_s2s.training.data.splits import Split, block_splits, record_split
from lit_s2s.validation import with_groups_as_dicts

_SPLITS = {"fit": ("train", "val"), "validate": ("val",), "test": ("test",), "predict": ("predict",)}
_LESS_DATA = "Each process holds all training and validation records: use fewer of them, or fewer devices."


class TextDataModule(LightningDataModule):
    """Each split is a file, a folder, a glob, a list of those, or a sequence of dicts.

    In pretraining, documents are packed into blocks of ``max_length`` tokens, and a block counts as one record.

    Args:
        batch_size: The records in one optimizer step, over all devices and accumulation steps.
        eval_batch_size: The records that one device scores or predicts at once.
        val_size: Without ``val``, the records to hold out, or their share if below 1. By default 5%, at most 2,000.
            Classes keep their proportions.
        document: What one document of plain text is.
        seed: Decides the held-out records, the order of training, its masks and its dropout. By default, the seed
            that ``seed_everything`` was given, or 0.
        extra_train: More training records, of which none is held out, such as those that a teacher has labelled.
    """

    sorted_splits: tuple[str, ...] = ("test",)  # ``trainer.predict`` returns its batches in the order of the input
    stratifies = True  # when it holds out records that have classes

    def __init__(
        self,
        train: Data | None = None,
        val: Data | None = None,
        test: Data | None = None,
        predict: Data | None = None,
        *,
        batch_size: int = DataSettings.batch_size,
        eval_batch_size: int = DataSettings.eval_batch_size,
        max_length: int | None = None,
        max_target_length: int | None = None,
        val_size: float | None = None,
        document: DocumentUnit | None = None,
        format: str | None = None,
        encoding: str | None = None,
        fields: dict[str, str | int] | None = None,
        seed: int | None = None,
        extra_train: Sequence[dict[str, Any]] = (),
    ) -> None:
        super().__init__()
        DataSettings(batch_size=batch_size, eval_batch_size=eval_batch_size, val_size=val_size)  # checks their ranges
        self.batch_size, self.eval_batch_size, self.val_size = batch_size, eval_batch_size, val_size
        self.sources = {"train": train, "val": val, "test": test, "predict": predict}
        self.extra_train = extra_train
        self.reading = with_groups_as_dicts(format=format, encoding=encoding, fields=fields)
        self.seed = int(os.environ.get("PL_GLOBAL_SEED", 0)) if seed is None else seed
        # The task keeps these, so that they are saved with the model.
        for_task: dict[str, Any] = {"max_length": max_length, "max_target_length": max_target_length}
        Seq2SeqSettings(**for_task)  # and these
        self.for_task = {name: value for name, value in (for_task | {"document": document}).items() if value}
        self.splits: dict[str, Split] = {}
        self.streams: dict[str, RecordBatches] = {}  # test and predict, unless they are a corpus
        self._processor: Any = None  # that made the splits
        self._streaming: StreamLoader | None = None
        self._is_stratified = False

    def setup(self, stage: str) -> None:
        notices = self.prepare(self._task, _SPLITS[stage])
        if self._task.trainer.is_global_zero:
            notices.report()

    def prepare(self, task: TaskModule, names: Sequence[str]) -> Notices:
        """Read the splits, then let the task build its model, then tokenize. What is ready is not done again."""
        if not task.is_built or task.processor is not self._processor:
            self.splits, self.streams = {}, {}
        sources = {name: self.sources[name] for name in names if name not in self.splits | self.streams}
        if "val" in sources and sources["val"] is None and self.sources["train"] is not None:
            sources["train"] = self.sources["train"]
        for name, data in sources.items():
            if data is None and not (name == "val" and sources.get("train") is not None):
                raise InputError(f"The data module has no {name} data. Give it {name}=FILE.")

        is_corpus = issubclass(task.processor_type, PretrainingProcessor) and "predict" not in sources
        document = self.for_task.get("document") or (task.settings.document if is_corpus else "line")
        reader = Reader(task.processor_type.record_type, **self.reading, document=document)
        reader = reader.for_model(task.settings, trained="train" not in sources)
        with memory_advice("while preparing the data", _LESS_DATA):
            self.splits |= (self._prepare_corpora if is_corpus else self._prepare_records)(task, sources, reader)
        self._processor = task.processor
        return reader.notices

    def _prepare_records(self, task: TaskModule, sources: dict[str, Any], reader: Reader[Any]) -> dict[str, Split]:
        records, for_task = {}, dict(self.for_task)
        if "train" in sources:
            records["train"] = read_for_task(reader, sources["train"])
            reader.layout = for_task["layout"] = deepcopy(reader.inferred)
        if sources.get("val") is not None:
            records["val"] = reader.read(sources["val"])
        elif "val" in sources:
            self._is_stratified = self.stratifies and reader.inferred.get("kind") in ("single_label", "multi_label")
            classes = [record.labels for record in records["train"]] if self._is_stratified else None
            records["train"], records["val"] = hold_out(records["train"], self.val_size, self.seed, classes)
        if "train" in sources and "val" in records:
            for_task |= task.processor_type.fit_to_validation(records["val"]) | {"batch_size": self.batch_size}
        if "train" in sources and self.extra_train:
            extra = Reader(reader.record_type).for_model(task.settings).parse(self.extra_train, labelled=True)
            records["train"] = [*records["train"], *extra]
        for name in ("test", "predict"):
            if name in sources:
                options = {"labelled": name == "test", "by_length": name in self.sorted_splits}
                self.streams[name] = RecordBatches(sources[name], reader, self.eval_batch_size, **options)
        task.fit_to_data(records.get("train"), **for_task)
        task.configure_model()  # a subclass may add to it
        return {name: record_split(task.processor, split, reader.notices) for name, split in records.items()}

    def _prepare_corpora(self, task: TaskModule, sources: dict[str, Any], reader: Reader[Any]) -> dict[str, Split]:
        corpora, for_task = dict[str, Corpus | None].fromkeys(sources), dict(self.for_task)
        for name in sorted(sources, key=lambda name: name != "train"):
            if sources[name] is not None:
                corpora[name] = corpus = Corpus(sources[name], reader)
                layout = corpus.check()
                if name == "train":
                    reader.layout = for_task["layout"] = deepcopy(layout)
        task.fit_to_data(corpora.get("train"), **for_task)
        task.configure_model()
        return block_splits(task.processor, corpora, reader.notices, self.val_size, self.seed)

    def teardown(self, stage: str) -> None:
        if self._streaming is not None and stage in ("test", "predict"):
            self._streaming.report()
            self._streaming = None

    def state_dict(self) -> dict[str, Any]:
        digests = {name: split.digest for name, split in self.splits.items() if name != "test"}
        return digests | ({"stratified": True} if self._is_stratified else {})

    def adopt_saved_split(self, task: TaskModule, checkpoint: Mapping[str, Any]) -> None:
        """A run whose validation records were drawn without regard to their classes keeps them."""
        if (state := checkpoint.get(type(self).__name__)) and "stratified" not in state:
            self.stratifies = False
            if self._is_stratified:  # the vocabulary and the labels may have come from the other records
                task.is_built = False
                self.prepare(task, _SPLITS["fit"])

    def changed_splits(self, state: dict[str, Any]) -> list[str]:
        return [name for name, digest in self.state_dict().items() if state.get(name, digest) != digest]

    def load_state_dict(self, state: dict[str, Any]) -> None:
        stage = self._task.trainer.state.fn
        if stage and self._task.processor is not self._processor:  # the checkpoint has its own tokenizer or head
            self.prepare(self._task, _SPLITS[stage.value])
        if stage == "fit" and (changed := self.changed_splits(state)):
            log.warning("The %s data is not what the checkpoint was trained with.", " and ".join(changed))

    def train_dataloader(self) -> TrainLoader:
        return TrainLoader(self.splits["train"], self._task, self.batch_size, self.seed)

    def val_dataloader(self) -> EvalLoader | StreamLoader:
        return self._eval_loader("val")

    def test_dataloader(self) -> EvalLoader | StreamLoader:
        return self._eval_loader("test")

    def predict_dataloader(self) -> EvalLoader | StreamLoader:
        return self._eval_loader("predict")

    def _eval_loader(self, name: str) -> EvalLoader | StreamLoader:
        if name not in self.streams:
            return EvalLoader(self.splits[name], self._task, self.eval_batch_size)
        self._streaming = StreamLoader(self.streams[name], self._task)
        return self._streaming

    @property
    def _task(self) -> TaskModule:
        if self.trainer is None:
            raise InputError("A TextDataModule takes its tokenizer from a task. Pass both to a lightning.Trainer.")
        return cast(TaskModule, self.trainer.lightning_module)
