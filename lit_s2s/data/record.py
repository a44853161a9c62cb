"""What every task's record type provides."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from lit_s2s.data.context import Layout, ReadContext
from lit_s2s.data.rows import Format, Row, RowFormat, brief
from lit_s2s.errors import Place

_CONFLICTS_SHOWN = 20


@dataclass(kw_only=True)
class Record(ABC):
    place: Place
    extra: dict[str, Any] = field(default_factory=dict)  # the other fields, which predictions pass through

    task: ClassVar[str]
    roles: ClassVar[dict[str, tuple[str, ...]]]  # each with its usual field names; the input first, the answer last
    inner_roles: ClassVar[tuple[str, ...]] = ()  # the keys inside an answer that ``data.fields`` can name
    formats: ClassVar[tuple[Format, ...]]
    row_formats: ClassVar[tuple[RowFormat, ...]] = ()  # each is given what the one before it gives
    has_offsets: ClassVar[bool] = False  # if so, a table's text is read exactly as it is written
    needs_answer: ClassVar[bool] = True  # if not, a record can be learned from without its last role
    demo_data: ClassVar[str] = "generated data"
    when_too_long: ClassVar[str] = "truncated"

    @classmethod
    def input_role(cls) -> str:
        """The role of a bare text."""
        return next(iter(cls.roles))

    @classmethod
    @abstractmethod
    def parse(cls, row: Row, context: ReadContext) -> Self | None:
        """The record in a row, or None for one that was skipped and counted."""

    @classmethod
    def parse_all(cls, rows: Iterable[Row], context: ReadContext) -> Iterator[Self]:
        return (record for row in rows if (record := cls.parse(row, context)) is not None)

    @classmethod
    def reviewed(cls, records: Iterable[Self], context: ReadContext) -> Iterator[Self]:
        """The records of a labelled data set, unchanged. At their end, it notes what only the whole set shows."""
        return iter(records)

    @classmethod
    def is_plausible(cls, records: Sequence[Self], layout: Layout) -> bool:
        """Whether a file that reads as these records was probably meant for this task."""
        return True

    @classmethod
    @abstractmethod
    def demo(cls, seed: int) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        """Generated training and validation records that share no input."""

    @classmethod
    def arrange(cls, columns: list[list[str]], *, labelled: bool) -> list[str]:
        """The roles of the columns of a table with no header, from a sample of each. By default, in order."""
        return list(cls.roles)

    @classmethod
    def summarize(cls, records: Sequence[Self], layout: Layout) -> list[str]:
        """What ``inspect`` should say of these records beyond their lengths."""
        return []

    @abstractmethod
    def to_json(self) -> dict[str, Any]: ...

    @abstractmethod
    def texts(self) -> dict[str, str]:
        """Every text that a tokenizer will see, by role, the input first."""

    @property
    def inputs(self) -> tuple[str, ...]:
        """The texts that a model is given."""
        return (next(iter(self.texts().values())),)

    def input_fields(self) -> dict[str, str]:
        return dict(zip(self.texts(), self.inputs, strict=False))

    def prompt(self) -> str | dict[str, str]:
        """An input to show a demo's model on."""
        return self.inputs[0]


def conflicts(labelled: Iterable[tuple[str, str, Place]], what: str) -> list[str]:
    """For ``inspect``: the strings that have different labels in different places, the commonest first."""
    counts, places = dict[str, Counter[str]](), dict[tuple[str, str], Place]()
    for text, label, place in labelled:
        counts.setdefault(text, Counter())[label] += 1
        places.setdefault((text, label), place)
    texts = sorted((text for text in counts if len(counts[text]) > 1), key=lambda text: -counts[text].total())
    lines = [f"{what} that are labelled in conflicting ways: {len(texts):,}"] if texts else []
    for text in texts[:_CONFLICTS_SHOWN]:
        (usual, most), *others = counts[text].most_common()
        rarer = ", ".join(f"{label} {count:,} ({places[text, label]})" for label, count in others[:5])
        lines.append(f"  {brief(text)}: {usual} {most:,}, {rarer}")
    return lines
