"""What a reader is asked for, what it knows from training, and what it infers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypedDict

from lit_s2s.errors import Notices
from lit_s2s.schema import DocumentUnit, LabelKind

if TYPE_CHECKING:
    from lit_s2s.data.record import Record


class Layout(TypedDict, total=False):
    """What was inferred from some files. A model stores that of its training data, and reads other files by it."""

    format: str
    detected: list[str]  # the formats whose signatures fitted, if that was not ``format`` alone
    rows: list[str]  # the row formats
    fields: dict[str, str]  # role -> field name
    columns: list[str]  # the names given to the columns of a table with no header
    tags: str  # how tags are written
    separator: str  # between the labels of one record
    classes: list[str]  # the labels that are classes here, though they often mean "no label"
    kind: LabelKind


def describe(layout: Layout) -> str:
    """As one line, such as "format csv; text from content, label from tag; kind single_label"."""
    parts = [f"format {', '.join([layout['format'], *layout.get('rows', ())])}"] if "format" in layout else []
    places = {name: f"column {number}" for number, name in enumerate(layout.get("columns", ()), 1)}
    if fields := layout.get("fields"):
        parts.append(", ".join(f"{role} from {places.get(name, repr(name))}" for role, name in fields.items()))
    values: Mapping[str, Any] = layout
    parts += [f"{key} {values[key]}" for key in ("tags", "kind") if key in values]
    return "; ".join(parts + ([f"labels separated by {layout['separator']!r}"] if "separator" in layout else []))


@dataclass(frozen=True)
class ReadContext:
    """The user's settings come first, then the layout of the training data, and only then the file itself."""

    record_type: "type[Record]"
    labelled: bool
    notices: Notices
    format: str | None
    encoding: str | None
    chosen: Mapping[str, str | int]  # role -> the field name or column number that the user set
    document: DocumentUnit
    labels: frozenset[str]  # the classes, if the user or a model has named them
    kind: LabelKind | None
    trained: Layout  # empty while the training data itself is read
    inferred: Layout  # filled in while reading
    _matches: dict[tuple[str, ...], dict[str, str]] = field(default_factory=dict)

    @property
    def roles(self) -> Mapping[str, Sequence[str]]:
        return self.record_type.roles

    @property
    def input_role(self) -> str:
        return self.record_type.input_role()

    @property
    def answer_role(self) -> str:
        return list(self.roles)[-1]

    @property
    def is_pretraining(self) -> bool:
        return len(self.roles) == 1

    @property
    def needs_answer(self) -> bool:
        return self.labelled and self.record_type.needs_answer and not self.is_pretraining

    def preferred(self, role: str) -> str | int | None:
        """The field that the user set for a role, or else the one that training read."""
        return self.chosen.get(role, self.trained.get("fields", {}).get(role))

    def allows(self, row_format: str) -> bool:
        """A row format that changes the input applies to a model only if it applied in training, or is named."""
        return not self.trained or row_format in self.trained.get("rows", ()) or row_format == self.format

    def infer_field(self, role: str, name: str) -> None:
        self.inferred.setdefault("fields", {}).setdefault(role, str(name))

    def match(self, names: Sequence[str]) -> dict[str, str]:
        """The field that plays each role, for the roles that these names can fill."""
        if (key := tuple(names)) not in self._matches:
            if len(self._matches) > 1000:
                self._matches.clear()
            free, found = {fold(name): name for name in names}, {}
            for role in sorted(self.roles, key=lambda role: role not in self.chosen):
                choice = self.chosen.get(role)
                if isinstance(choice, int) and str(choice) not in free and choice <= len(names):
                    choice = names[choice - 1]
                for name in self.names_for(role) if choice is None else [fold(choice)]:
                    if name in free:
                        found[role] = free.pop(name)
                        break
            self._matches[key] = found
        return self._matches[key]

    def names_for(self, role: str) -> list[str]:
        """The name that training read, then the usual ones, except those that played another role in training."""
        trained = {other: fold(name) for other, name in self.trained.get("fields", {}).items()}
        usual = [name for name in self.roles[role] if name == role or name not in trained.values()]
        if role not in trained:
            return usual
        return [role, trained[role], *usual] if trained[role].isdecimal() else [trained[role], *usual]


def fold(name: object) -> str:
    """Field names match in any case."""
    return str(name).strip().casefold()
