"""Predictions and errors as tables."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path
from typing import Any, TextIO

from lit_s2s.data.context import fold
from lit_s2s.data.reading import Reader
from lit_s2s.data.record import Record
from lit_s2s.data.writing.sheets import open_sheet
from lit_s2s.errors import InputError

Write = Callable[[Record, Mapping[str, Any]], object]  # is given each record with its prediction

_ENTITY = {"entity": "text", "type": "label", "start": "start", "end": "end", "score": "score"}  # column -> key
_TRIPLE = ("subject", "predicate", "object")


@contextmanager
def table(file: TextIO, path: Path, reader: Reader[Any]) -> Iterator[Write]:
    """The input's own columns, then the prediction's. ``reader`` has read the whole input.

    An empty column that has one of our names is filled. If such a column holds anything, ours start with
    ``predicted_``, or with ``predicted2_`` and so on if that is in use too. So a person's labels are neither lost nor
    outranked when the table is read again.
    """
    names, header = reader.inferred.get("fields", {}), list[str]()
    taken = {fold(name) for name, has_values in reader.columns.items() if has_values and name not in names.values()}
    has_labels = not taken.isdisjoint(reader.record_type.roles[reader.context(labelled=False).answer_role])
    prefixes = chain(["predicted_"], (f"predicted{number}_" for number in count(2)))
    prefix = next(prefix for prefix in prefixes if not any(name.startswith(prefix) for name in taken))

    def write(record: Record, prediction: Mapping[str, Any]) -> None:
        given = record.extra | {names.get(role, role): text for role, text in record.input_fields().items()}
        rows = _rows(record, prediction)
        if (has_labels and "prediction" not in rows[0]) or not taken.isdisjoint(rows[0]):
            rows = [{prefix + name: value for name, value in row.items()} for row in rows]
        if not header:
            header.extend(dict.fromkeys([*reader.columns, *given, *rows[0]]))
            write_row(header)
        if not rows[0].keys() <= set(header):
            raise InputError("single texts and pairs do not fit one table. Name a .jsonl file as output.", record.place)
        for row in rows:
            write_row([row[name] if name in row else given.get(name) for name in header])

    with open_sheet(file, path) as write_row:
        yield write
        if not header:
            write_row(list(reader.columns))


def write_errors(file: TextIO, path: Path, errors: Sequence[Mapping[str, Any]]) -> None:
    header = list({name: None for error in errors for name in error}) or ["file", "line", "gold", "predicted"]
    with open_sheet(file, path) as write_row:
        write_row(header)
        for error in errors:
            write_row([_readable(error.get(x)) if x in ("gold", "predicted") else error.get(x) for x in header])


def _rows(record: Record, prediction: Mapping[str, Any]) -> list[dict[str, Any]]:
    """One for each entity or triple, and an empty one if there is none."""
    if record.task == "ner":
        return [{name: entity.get(key) for name, key in _ENTITY.items()} for entity in prediction["entities"] or [{}]]
    if record.task == "relation":
        return [{name: triple.get(name) for name in _TRIPLE} for triple in prediction["triples"] or [{}]]
    if record.task == "classify":
        row = {name: _joined(prediction[name]) for name in ("label", "score")}
        for rank, top in enumerate(prediction.get("top_labels", ()), 1):
            row |= {f"top_{rank}": top["label"], f"top_{rank}_score": top["score"]}
        return [row]
    own = prediction.keys() - record.extra.keys() - record.texts().keys() | {"prediction"}
    if record.task in ("embed", "simbert"):
        own.add("embedding" if len(record.inputs) == 1 else "score")
    return [{name: value for name, value in prediction.items() if name in own}]


def _joined(labels: Any) -> Any:
    """Several labels as ``a|b``. Where that would not read back, they stay a list."""
    is_plain = isinstance(labels, list) and labels and not any("|" in str(label) for label in labels)
    return "|".join(map(str, labels)) if is_plain else labels


def _readable(answer: Any) -> Any:
    if not isinstance(answer, list):
        return answer
    if not all(isinstance(item, dict) for item in answer):
        return _joined(answer)
    return "; ".join(f"{x['text']} ({x['label']})" if "label" in x else " / ".join(x.values()) for x in answer)
