"""From each record's comparison to the worst examples, the list of errors and the tables of a report. No torch."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lit_s2s.evaluation.comparing import ENTITY_ERRORS
from lit_s2s.evaluation.results import Comparison, Evaluation, Table
from lit_s2s.metrics.counts import OTHER
from lit_s2s.processing.spec import ModelSpec

_WORST_KEPT = 20
_MAX_ROWS = 60  # of a table; with more classes than this, the most confused pairs replace the matrix

Counts = Counter[tuple[str, str]]


@dataclass
class ErrorAnalysis:
    """Of the records that one process has seen."""

    keeps_all: bool = False
    worst: list[Comparison] = field(default_factory=list)
    errors: list[tuple[tuple[Any, ...], Mapping[str, Any]]] = field(default_factory=list)  # each with its sort key
    counts: Counts = field(default_factory=Counter)

    def add(self, comparisons: Iterable[Comparison]) -> None:
        for comparison in comparisons:
            severity, place, _, _, row, counted = comparison
            self.counts.update(counted)
            if severity > 0:
                self.worst.append(comparison._replace(row={}, counted=()))
            if severity > 0 and self.keeps_all:
                self.errors.append(((-(row.get("score") or 0), -severity, len(place), place), row))
        self.worst = _worst(self.worst)


def combine(spec: ModelSpec[Any], shards: Sequence[ErrorAnalysis]) -> Evaluation:
    """An evaluation with all but its scores. Its errors begin with those that the model is surest of."""
    counts = sum((shard.counts for shard in shards), Counts())
    errors = sorted((error for shard in shards for error in shard.errors), key=lambda error: error[0])
    result = Evaluation(worst=_worst(x for shard in shards for x in shard.worst), errors=[row for _, row in errors])
    if counts:
        result.tables = _entity_errors(counts) if spec.task == "ner" else _confusion(counts, spec.settings.labels)
    return result


def _worst(comparisons: Iterable[Comparison]) -> list[Comparison]:
    return sorted(comparisons, key=lambda comparison: (-comparison.severity, comparison.place))[:_WORST_KEPT]


def _entity_errors(counts: Counts) -> dict[str, Table]:
    rows = {label: [counts[label, kind] for kind in ENTITY_ERRORS] for label, _ in counts}
    labels = sorted(rows, key=lambda label: (-sum(rows[label]), label))[:_MAX_ROWS]
    table: Table = [["", *ENTITY_ERRORS], ["all", *map(sum, zip(*rows.values(), strict=True))]]
    caption = "Errors: an entity's boundary is wrong, only its type is, it is missed, or there is none (spurious)"
    table += [[label, *rows[label]] for label in labels]
    return {caption: table}


def _confusion(counts: Counts, labels: Sequence[Any]) -> dict[str, Table]:
    names, golds = [str(label) for label in labels], {gold for gold, _ in counts}
    rows: Table
    if len(names) <= _MAX_ROWS:
        rows = [[gold, *(counts[gold, name] for name in names)] for gold in (*names, OTHER) if gold in golds]
        return {"Confusion matrix: gold in rows, predicted in columns": [["", *names], *rows]}
    wrong = sorted((-count, gold, predicted) for (gold, predicted), count in counts.items() if gold != predicted)
    rows = [[f"{gold} → {predicted}", -count] for count, gold, predicted in wrong[:_MAX_ROWS]]
    return {"The most confused pairs": [["gold → predicted", "records"], *rows]} if rows else {}
