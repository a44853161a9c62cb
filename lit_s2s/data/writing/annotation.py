"""Predictions as pre-annotations: for doccano, for Label Studio, and as BIO columns."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TextIO

from lit_s2s.data.record import Record
from lit_s2s.data.records.relation import find_mention
from lit_s2s.data.writing.sheets import json_line
from lit_s2s.data.writing.tables import Write
from lit_s2s.errors import Notices

_MENTION_LABEL = "entity"  # both tools want a type for each end of a relation, and a triple has none
_Spans = list[tuple[int, int]]


@contextmanager
def doccano(file: TextIO) -> Iterator[Write]:
    """JSON lines. doccano keeps the other fields as metadata."""

    def write(record: Record, prediction: Mapping[str, Any]) -> None:
        answer: dict[str, Any]
        if record.task == "ner":
            answer = {"label": [[entity["start"], entity["end"], entity["label"]] for entity in prediction["entities"]]}
        elif record.task == "relation":
            spans, links = _linked_spans(prediction)
            entities = [
                {"id": n, "start_offset": start, "end_offset": end, "label": _MENTION_LABEL}
                for n, (start, end) in enumerate(spans)
            ]
            relations = [{"id": n, "from_id": a, "to_id": b, "type": name} for n, (a, name, b) in enumerate(links)]
            answer = {"entities": entities, "relations": relations}
        else:
            answer = {"label": _classes(prediction) if record.task == "classify" else [prediction["prediction"]]}
        file.write(json_line(_data(record) | answer) + "\n")

    yield write


@contextmanager
def label_studio(file: TextIO) -> Iterator[Write]:
    """One JSON list of tasks. Its controls have the names of Label Studio's own templates."""
    separator = "["

    def write(record: Record, prediction: Mapping[str, Any]) -> None:
        nonlocal separator
        task = {"data": _data(record), "predictions": [{"result": _results(record, prediction)}]}
        file.write(f"{separator}\n{json_line(task)}")
        separator = ","

    yield write
    file.write("\n]\n" if separator == "," else "[]\n")


@contextmanager
def bio(file: TextIO) -> Iterator[Write]:
    """A character and its tag on each line. A column file has no way to write a line break or a tab."""
    notices = Notices()

    def write(record: Record, prediction: Mapping[str, Any]) -> None:
        text = prediction["text"]
        tags = ["O"] * len(text)
        for entity in sorted(prediction["entities"], key=lambda entity: entity["start"] - entity["end"]):
            start, end, label = entity["start"], entity["end"], entity["label"]
            if set(tags[start:end]) == {"O"}:
                tags[start:end] = [f"B-{label}"] + [f"I-{label}"] * (end - start - 1)
            else:
                notices.add("entities left out of the BIO file for overlapping a longer one", record.place)
        notices.add("empty texts left out of the BIO file", record.place, not text.strip())
        spaces = sum(character in "\t\r\n" for character in text)
        notices.add("tabs and line breaks written as spaces in the BIO file", record.place, spaces)
        if text.strip():
            characters = (" " if character in "\t\r\n" else character for character in text)
            file.write("".join(f"{c}\t{tag}\n" for c, tag in zip(characters, tags, strict=True)) + "\n")

    yield write
    notices.report()


def _data(record: Record) -> dict[str, Any]:
    return record.extra | dict(zip(("text", "text_pair"), record.inputs, strict=False))


def _results(record: Record, prediction: Mapping[str, Any]) -> list[dict[str, Any]]:
    def result(control: str, kind: str, value: dict[str, Any], **others: Any) -> dict[str, Any]:
        return {"from_name": control, "to_name": "text", "type": kind, "value": value, **others}

    def region(start: int, end: int, label: str, **others: Any) -> dict[str, Any]:
        value = {"start": start, "end": end, "text": record.inputs[0][start:end], "labels": [label]}
        return result("label", "labels", value, **others)

    if record.task == "ner":
        return [region(e["start"], e["end"], e["label"], score=e["score"]) for e in prediction["entities"]]
    if record.task == "relation":
        spans, links = _linked_spans(prediction)
        return [region(*span, _MENTION_LABEL, id=f"r{n}") for n, span in enumerate(spans)] + [
            {"type": "relation", "from_id": f"r{a}", "to_id": f"r{b}", "direction": "right", "labels": [name]}
            for a, name, b in links
        ]
    if record.task != "classify":
        return [result("answer", "textarea", {"text": [prediction["prediction"]]})]
    if isinstance(prediction["label"], float):
        return [result("label", "number", {"number": prediction["label"]})]
    return [result("label", "choices", {"choices": classes})] if (classes := _classes(prediction)) else []


def _classes(prediction: Mapping[str, Any]) -> list[str]:
    label = prediction["label"]
    return [str(name) for name in (label if isinstance(label, list) else [label]) if name is not None]


def _linked_spans(prediction: Mapping[str, Any]) -> tuple[_Spans, list[tuple[int, str, int]]]:
    """Where the mentions are, and each triple with the numbers of its two."""
    numbers: dict[tuple[int, int], int] = {}

    def number(mention: str, other: str) -> int:
        start = find_mention(mention, other, prediction["text"])
        return numbers.setdefault((start, start + len(mention)), len(numbers))

    triples = ((t["subject"], t["predicate"], t["object"]) for t in prediction["triples"])
    links = [(number(subject, obj), predicate, number(obj, subject)) for subject, predicate, obj in triples]
    return list(numbers), links
