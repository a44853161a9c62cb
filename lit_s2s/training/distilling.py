"""What a run with a teacher does before and after training."""

import json
import time
from pathlib import Path
from typing import Any

from lightning import Trainer

from lit_s2s.cluster import is_first_rank, launched_as
from lit_s2s.data.batching import InInputOrder, RecordBatches, batch_slices, sorted_batches
from lit_s2s.data.reading import Reader
from lit_s2s.errors import Notices
from lit_s2s.inference.predictor import BATCH_SIZE, Predictor
from lit_s2s.processing.base import Prediction
from lit_s2s.progress import Bar
from lit_s2s.schema import Data, ModelName
from lit_s2s.storage.atomic import write_text
from lit_s2s.tasks.base import TaskModule
from lit_s2s.tasks.loading import load
from lit_s2s.training.data.datamodule import TextDataModule
from lit_s2s.training.data.loaders import EvalLoader
from lit_s2s.training.data.splits import Split

_TIMED_TOKENS = 5000


def teacher_labels(
    task: TaskModule, texts: Data, trainer: Trainer, data: TextDataModule, path: Path, *, resuming: bool
) -> list[Any]:
    """The texts as training records. They are kept in ``path``, because other hardware could label a few otherwise."""
    if path.is_file() and (resuming or not (is_first_rank() or launched_as())):
        with path.open(encoding="utf-8") as file:
            return list(map(json.loads, file))
    teacher, records, notices = _predictor(task.distill_from, task, trainer), list[Any](), Notices()
    reading: dict[str, Any] = {**data.reading, "format": None}  # `data.format` is that of the labelled files
    reader = Reader(teacher.processor.record_type, **reading).for_model(teacher.processor.settings)
    batches = RecordBatches(texts, reader, BATCH_SIZE, labelled=False, by_length=True)
    collect = InInputOrder(batches.indices(), records.extend)
    for batch in Bar(batches, "labelling"):
        predictions = teacher.predict_examples(teacher.processor.examples(batch, notices))
        collect([x.texts() | _as_labels(task.builder.task, y) for x, y in zip(batch, predictions, strict=True)])
    reader.notices.report()
    notices.report()
    records = [record for record in records if record.get("target") != ""]
    if is_first_rank():
        write_text(path, "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records))
    return records


def _as_labels(task: str, prediction: Prediction) -> dict[str, Any]:
    if task == "ner":
        return {"entities": [{key: x[key] for key in ("start", "end", "label")} for x in prediction["entities"]]}
    return {"label": prediction["label"]} if task == "classify" else {"target": prediction["prediction"]}


def teacher_scores(task: TaskModule, trainer: Trainer, data: TextDataModule, val: Split) -> dict[str, dict[str, float]]:
    """By split. All ranks call this."""
    teacher = load(task.distill_from, pre_tokenize=task.builder.tokenizer.pre_tokenize or None)
    teacher.trainer = trainer
    trainer.datamodule = None  # type: ignore[attr-defined]  # or Lightning would ask it for test data
    test_limit, trainer.limit_test_batches = trainer.limit_test_batches, trainer.limit_val_batches
    trainer.test(teacher, EvalLoader(val, teacher, data.eval_batch_size), verbose=False)
    trainer.limit_test_batches = test_limit
    scores = {"val": teacher.scores}
    if data.sources["test"] is not None:
        data.prepare(teacher, ["test"])
        trainer.test(teacher, data, verbose=False)
        scores["test"] = teacher.scores
    return scores


def records_per_second(name: ModelName, task: TaskModule, trainer: Trainer, val: Split) -> float:
    """On the first validation records, after one of them as a warm-up."""
    examples, predictor = val.examples(0), _predictor(name, task, trainer)
    timed = examples[next(batch_slices(map(val.tokens, range(len(examples))), len(examples), _TIMED_TOKENS))]
    predictor.predict_examples(timed[:1])
    began = time.perf_counter()
    for batch in sorted_batches([example.tokens for example in timed], BATCH_SIZE):
        predictor.predict_examples([timed[index] for index in batch])
    return len(timed) / (time.perf_counter() - began)


def _predictor(name: ModelName, task: TaskModule, trainer: Trainer) -> Predictor:
    return Predictor(
        name,
        pre_tokenize=task.builder.tokenizer.pre_tokenize or None,
        device=trainer.strategy.root_device,
        precision=trainer.precision,
        module=task.task_class if name != task.distill_from else None,
    )
