"""Runs requests that are waiting at the same time as one batch."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future
from itertools import islice
from typing import Any, NamedTuple

from lit_s2s.inference.predictor import Predictor
from lit_s2s.processing.base import Prediction
from lit_s2s.serving.requests import Request


class _Job(NamedTuple):
    request: Request
    options: tuple[Any, ...]
    future: Future[list[Prediction]]


class Batcher:
    """Each predictor has a thread, which never waits for a batch to fill: it takes what came while it was busy."""

    def __init__(self, predictors: Sequence[Predictor], batch_size: int) -> None:
        self.batch_size, self._waiting, self._changed = batch_size, list[_Job](), threading.Condition()
        for predictor in predictors:
            threading.Thread(target=self._work, args=[predictor], daemon=True).start()

    def submit(self, request: Request) -> Future[list[Prediction]]:
        job = _Job(request, (request.processor.generation(), request.processor.output), Future())
        job.future.set_running_or_notify_cancel()  # so that it cannot be cancelled under its thread
        with self._changed:
            self._waiting.append(job)
            self._changed.notify()
        return job.future

    def _work(self, predictor: Predictor) -> None:
        while True:
            self._run(predictor, self._take())

    def _take(self) -> list[_Job]:
        """The oldest job, and others with its options until they fill a batch."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting)
            taken, left, size, options = list[_Job](), list[_Job](), 0, self._waiting[0].options
            for job in self._waiting:
                if job.options == options and (not taken or size + len(job.request.examples) <= self.batch_size):
                    taken.append(job)
                    size += len(job.request.examples)
                else:
                    left.append(job)
            self._waiting = left
            return taken

    def _run(self, predictor: Predictor, jobs: list[_Job]) -> None:
        examples = [example for job in jobs for example in job.request.examples]
        lengths, processor = [example.tokens for example in examples], jobs[0].request.processor
        try:
            predictions = iter(predictor.predict_in_batches(examples, lengths, self.batch_size, processor))
        except Exception as error:
            if len(jobs) == 1:
                jobs[0].future.set_exception(error)
            else:  # only the one that caused it should fail
                for job in jobs:
                    self._run(predictor, [job])
            return
        for job in jobs:
            job.future.set_result(list(islice(predictions, len(job.request.examples))))
