"""Label Studio's exports: the full JSON, and the flat rows of JSON-MIN, CSV and TSV. Controls may have any name."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from lit_s2s.data.context import ReadContext
from lit_s2s.data.rows import Row, RowFormat, decoded, field_names, objects, take_roles
from lit_s2s.errors import InputError, Place

_OWN_FIELDS = {"id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time", "agreement"}
_UPLOAD = re.compile(r"(/data/(upload|local-files)/|(s3|gs|azure-blob)://|https?://\S+\.txt$)\S*")
_SKIPPED = "tasks skipped because nobody annotated them"
_SPAN_KEYS = {"labels", "hypertextlabels"}
_ANSWER_KEYS = {"label": ("choices", "taxonomy", "rating", "number"), "target": ("text",)}


class Task(NamedTuple):
    data: dict[str, Any]  # what was imported; in a flat row, the controls too
    results: list[Mapping[str, Any]] | None  # None in a flat row
    place: Place


def _recognises(row: Row, context: ReadContext) -> bool:
    if not isinstance(row.fields.get("data"), Mapping):
        return "annotation_id" in row.fields
    return field_names(row, context).get(context.input_role) in (None, "data")


def _convert(rows: Iterable[Row], context: ReadContext) -> Iterator[Row]:
    if not context.labelled or context.is_pretraining:
        for row in rows:
            yield _row(Task(_data(row), [], row.place), {}, context)
        return
    tasks, role = _annotated(rows, context), context.answer_role
    if role in _ANSWER_KEYS:
        answers = [_answers(task, context) for task in tasks]
        control = _control(tasks, answers, context) if tasks else ""
        for task, by_control in zip(tasks, answers, strict=True):
            data = {name: value for name, value in task.data.items() if name != control or task.results is not None}
            yield _row(task._replace(data=data), {role: by_control.get(control)}, context)
    else:
        for task in tasks:
            yield _row(task, {role: _spans(task, context) if role == "entities" else _triples(task)}, context)


def _data(row: Row) -> dict[str, Any]:
    data = row.fields.get("data")
    if not isinstance(data, Mapping):
        return row.fields
    return {name: row.fields[name] for name in row.fields.keys() & {"id"}} | dict(data)


def _annotated(rows: Iterable[Row], context: ReadContext) -> list[Task]:
    """Each task with its last annotation. A flat export has a row for each annotation.

    A model's predictions are read only from tasks that have never been in a project, and only if no task is annotated.
    """
    tasks: dict[object, Task] = {}
    predicted: list[Task] = []
    for index, row in enumerate(rows):
        fields, is_flat = row.fields, not isinstance(row.fields.get("data"), Mapping)
        if is_flat:
            done: list[Mapping[str, Any]] = [fields] if fields["annotation_id"] not in (None, "") else []
        else:
            annotations = objects(fields.get("annotations", fields.get("completions")))
            done = [item for item in annotations if not (item.get("was_cancelled") or item.get("skipped"))]
        if fields.keys() == {"data", "predictions"} and (predictions := objects(fields["predictions"])):
            predicted.append(Task(_data(row), objects(predictions[-1].get("result")), row.place))
            continue
        context.notices.add(_SKIPPED, row.place, not done)
        if done:
            key = (row.place.file, str(fields["id"])) if is_flat and "id" in fields else index
            task = Task(_data(row), None if is_flat else objects(done[-1].get("result")), row.place)
            what = "records with several annotations, of which the last was read"
            context.notices.add(what, row.place, len(done) > 1 or key in tasks)
            tasks[key] = max(task, tasks.get(key, task), key=lambda task: str(task.data.get("annotation_id")).zfill(20))
    for task in predicted:
        context.notices.add(_SKIPPED if tasks else "tasks with no annotation, read from their predictions", task.place)
    return list(tasks.values()) or predicted


def _row(task: Task, answer: dict[str, Any], context: ReadContext) -> Row:
    data, role = task.data, context.input_role
    texts = [
        name for name, value in data.items() if name not in _OWN_FIELDS and isinstance(decoded(value), str) and value
    ]
    names = context.match(list(data))
    marked = {str(result.get("to_name")) for result in task.results or () if result.get("type") == "labels"}
    if "entities" in answer and len(marked) == 1 and marked <= set(texts) and context.preferred(role) is None:
        texts, names = list(marked), {}  # the spans say which of several texts they point into
    if role not in names and role not in context.chosen and len(texts) == 1:  # the project's own name for its text
        context.infer_field(role, texts[0])
        data = {name: value for name, value in data.items() if name != texts[0]} | {role: data[texts[0]]}
    values, extra = take_roles(Row(data, task.place), context, [role, *({"text_pair"} & names.keys())])
    if isinstance(values[role], str) and _UPLOAD.fullmatch(values[role]):
        raise InputError(
            f"the text is the path of an upload, {values[role]}, and not the document. Put each document's text in its "
            'place, or import the files with valueType="text".',
            task.place,
        )
    return Row(values | answer, task.place, True, extra)


def _values(task: Task) -> Iterator[tuple[str, Any]]:
    """What each control gave, by its name."""
    if task.results is not None:
        yield from ((str(result.get("from_name")), result.get("value")) for result in task.results)
        return
    for name, cell in task.data.items():
        if name not in _OWN_FIELDS:
            values = decoded(cell)
            yield from ((name, value) for value in (values if isinstance(values, list) else [values]))


def _spans(task: Task, context: ReadContext) -> Any:
    """Those of every control, unless one is named. A flat row has no field for a control that marked nothing."""
    chosen, found = context.chosen.get("entities"), dict[str, list[Any]]()
    for name, value in _values(task):
        if isinstance(value, Mapping) and "start" in value and (key := min(value.keys() & _SPAN_KEYS, default=None)):
            found.setdefault(name, []).append({**value, "labels": value[key]})
    if task.results is None and (chosen is not None or not found):
        names = context.match(list(task.data))
        return task.data[names["entities"]] if "entities" in names else []
    return [span for name, spans in found.items() if chosen in (None, name, "annotations") for span in spans]


def _triples(task: Task) -> list[list[Any]]:
    if task.results is None:
        raise InputError("Label Studio's flat exports leave relations out. Export the project as JSON.", task.place)
    regions = {str(result.get("id")): result.get("value") for result in task.results}
    triples = []
    for result in (result for result in task.results if result.get("type") == "relation"):
        ends, labels = [regions.get(str(result.get(key))) for key in ("from_id", "to_id")], result.get("labels")
        if not (labels and isinstance(labels, list) and all(ends)):
            raise InputError("a relation has no label, or does not join two spans. Complete it.", task.place)
        pairs = {"left": [ends[::-1]], "bi": [ends, ends[::-1]]}.get(str(result.get("direction")), [ends])
        triples += [[subject, label, object_] for subject, object_ in pairs for label in labels]
    return triples


def _answers(task: Task, context: ReadContext) -> dict[str, Any]:
    """The classes, the number or the text that each control gave for the whole task."""
    keys, found = _ANSWER_KEYS[context.answer_role], dict[str, list[Any]]()
    for name, value in _values(task):
        if isinstance(value, Mapping):
            value = None if "start" in value else next((value[key] for key in keys if key in value), None)
        for item in value if isinstance(value, list) else [] if value is None else [value]:
            is_taxonomy_path = isinstance(item, list)
            found.setdefault(name, []).append("/".join(map(str, item)) if is_taxonomy_path else item)
    return {name: items[0] if len(items) == 1 else items for name, items in found.items()}


def _control(tasks: list[Task], answers: list[dict[str, Any]], context: ReadContext) -> str:
    """The name of the control that holds the answer."""
    role, names = context.answer_role, list(dict.fromkeys(name for by_control in answers for name in by_control))
    known = context.match(names)
    others = [name for name in names if name not in known.values() or tasks[0].results is not None]
    if role not in known and (role in context.chosen or len(others) != 1):
        raise InputError(
            f"the {role} could be in any of {', '.join(others)}. Name one with `data.fields.{role}=NAME`."
            if others
            else f"no annotation gives a {role}. Check that the project is one for this task.",
            tasks[0].place,
        )
    context.infer_field(role, name := known.get(role) or others[0])
    if (rivals := [other for other in others if other != name]) and context.preferred(role) != name:
        context.notices.warn(
            f"the {role} was read from {name!r}, and not from {', '.join(map(repr, rivals))}. "
            f"To read another, set `data.fields.{role}`.",
            tasks[0].place.file,
        )
    return name


FORMAT = RowFormat("label-studio", _recognises, _convert)
