"""Records that are read and tokenized one batch at a time, so that scoring or predicting a file takes no more
memory however long it is.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from lightning import Trainer

from lit_s2s.data.reading import Data, Reader
from lit_s2s.errors import Notices
from lit_s2s.tasks.batch import Batch, runs
from lit_s2s.tasks.loading import Task
from lit_s2s.tasks.ranks import from_all_ranks


class Streamed:
    """Making one reads the data through, which finds any fault in it, and cuts it into batches."""

    def __init__(self, data: Data, reader: Reader[Any], batch_size: int, *, labelled: bool) -> None:
        self.data, self.reader, self.labelled = data, reader, labelled
        lengths = (sum(map(len, record.inputs)) for record in reader.stream(data, labelled=labelled))
        self.sizes = [part.stop - part.start for part in runs(lengths, batch_size)]


class StreamLoader:
    """Each record exactly once. Batches are dealt to the ranks in turn, and each tokenizes only its own."""

    def __init__(self, split: Streamed, task: Task, trainer: Trainer) -> None:
        self.split, self.task, self.trainer = split, task, trainer
        self._notices: list[tuple[int, Notices]] = []  # with the number of the batch in which each kind first showed

    def __len__(self) -> int:
        return math.ceil(len(self.split.sizes) / self.trainer.world_size)

    def __iter__(self) -> Iterator[Batch[Any]]:
        split, task, rank, ranks = self.split, self.task, self.trainer.global_rank, self.trainer.world_size
        records = split.reader.quiet().stream(split.data, labelled=split.labelled)
        for number, size in enumerate(split.sizes):
            part = list(islice(records, size))
            if number % ranks == rank:
                yield task.to_batch(task.to_examples(part, self._notices_for(number)))
        if len(split.sizes) <= (len(self) - 1) * ranks + rank:  # the others would wait for a rank with no batch
            yield replace(task.to_batch(task.to_examples(part[:1], Notices())), filler=True)

    def report(self) -> None:
        """Say what tokenizing has found, on all ranks together."""
        total = Notices()
        for _, notices in sorted(entry for entries in from_all_ranks(self._notices) for entry in entries):
            total.merge(notices)
        if self.trainer.is_global_zero:
            total.report()

    def _notices_for(self, number: int) -> Notices:
        if len(self._notices) > 1:
            *earlier, (_, latest) = self._notices
            if set(latest.counts) <= {what for _, notices in earlier for what in notices.counts}:
                earlier[-1][1].merge(latest)
                self._notices = earlier
        self._notices.append((number, Notices()))
        return self._notices[-1][1]
