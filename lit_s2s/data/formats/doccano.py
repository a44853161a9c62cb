"""What doccano has beyond plain records: relations by the ids of entities, labels joined by #, and lists of targets."""

from collections.abc import Iterable, Iterator

from lit_s2s.data.context import ReadContext, fold
from lit_s2s.data.rows import Row, RowFormat, field_names, objects
from lit_s2s.errors import InputError


def _recognises(row: Row, context: ReadContext) -> bool:
    if context.answer_role == "label":
        label = row.fields.get(field_names(row, context).get("label", ""))
        return isinstance(label, str) and "#" in label and "comments" in map(fold, row.fields)
    if context.answer_role == "target":
        has_list = context.labelled and isinstance(row.fields.get("label"), list) and "text" in row.fields
        return has_list and "target" not in field_names(row, context)
    relations = row.fields.get("relations")
    return (
        context.labelled
        and "entities" in row.fields
        and isinstance(relations, list)
        and all(isinstance(relation, dict) and "from_id" in relation for relation in relations)
    )


def _convert(rows: Iterable[Row], context: ReadContext) -> Iterator[Row]:
    for row in rows:
        fields = row.fields
        if context.answer_role == "label":
            name = field_names(row, context)["label"]
            labels = fields[name].split("#")  # but C# is a name
            is_list = all(labels) and fields[name] not in context.labels and context.kind != "single_label"
            yield row._replace(fields=fields | {name: labels}) if is_list else row
            continue
        if context.answer_role == "target":
            context.notices.add(
                "records with several targets, of which the last was read", row.place, len(fields["label"]) > 1
            )
            extra = {name: value for name, value in fields.items() if name not in ("text", "label")}
            yield Row({"source": fields["text"], "target": ["", *fields["label"]][-1]}, row.place, True, extra)
            continue
        entities = {str(entity.get("id")): entity for entity in objects(fields["entities"])}
        try:
            triples = [
                [entities[str(relation["from_id"])], relation["type"], entities[str(relation["to_id"])]]
                for relation in fields["relations"]
            ]
        except KeyError as error:
            raise InputError(
                f"a relation lacks {error}, or names an entity that is not there. Export it again.", row.place
            ) from None
        yield row._replace(fields=fields | {"relations": triples})


FORMAT = RowFormat("doccano", _recognises, _convert)
