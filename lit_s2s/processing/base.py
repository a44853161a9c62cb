"""What every task's processor does: records to examples, and a head's decoded outputs to predictions."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

from lit_s2s.data.record import Record
from lit_s2s.errors import SPELLED_OUT, UNKNOWN, InputError, Notices, Place
from lit_s2s.processing import constraints
from lit_s2s.processing.spec import Family, ModelSpec
from lit_s2s.schema import Config, DecodeSettings, OutputSettings, TaskSettings
from lit_s2s.tokenization.tokenizer import Encoding, Tokenizer
from lit_s2s.validation import build, check_names

S = TypeVar("S", bound=TaskSettings)
Inputs = str | dict[str, Any] | Sequence[str | dict[str, Any]]
Prediction = dict[str, Any]


class Tokens(NamedTuple):
    """One input sequence of a backbone."""

    ids: Sequence[int]
    output_positions: Sequence[int]  # the tokens whose final hidden states the head reads
    source_length: int | None = None  # in UniLM, the rest is segment 1, under a causal mask
    segment_start: int | None = None  # where segment 1 begins, in a pair of texts that attend to each other


@dataclass
class Example:
    """A tokenized record."""

    record: Any  # None for a block of a corpus
    inputs: list[Tokens]  # one sequence, or the windows of a long text
    target: Any = None  # None if the record has no labels
    count: int = 0  # how many terms it adds to the loss: its scored tokens, or 1 for a class
    units: Sequence[Any] = ()  # in tasks that find spans, the characters of each output position
    tokens: int = field(init=False)

    def __post_init__(self) -> None:
        self.tokens = sum(len(sequence.ids) for sequence in self.inputs)


class Generation(NamedTuple):
    settings: DecodeSettings
    max_length: int
    special_ids: list[int]  # the special tokens that may be generated


class Processor(ABC, Generic[S]):
    """It never changes after it is made, so threads can share one."""

    record_type: ClassVar[type[Record]]
    families: ClassVar[tuple[Family, ...]] = ("bert", "encoder")  # the kinds of backbone that the task can use
    default_architecture: ClassVar[str] = "bert"
    head_settings: ClassVar[tuple[str, ...]] = ()  # those that a pretrained head brings, unless the user sets them
    keeps_absent_labels: ClassVar[bool] = True  # those of a pretrained head, if the data has no new ones
    predicts_tokens: ClassVar[bool] = False  # of the vocabulary
    output = OutputSettings()

    def __init__(self, spec: ModelSpec[S]) -> None:
        self.spec, self.settings, self.tokenizer = spec, spec.settings, spec.tokenizer

    @classmethod
    def add_required_tokens(cls, tokenizer: Tokenizer) -> Tokenizer:
        return tokenizer

    @classmethod
    def fit_to_data(cls, settings: S, tokenizer: Tokenizer, records: Sequence[Any]) -> S:
        """The settings, with the labels and whatever else was left open taken from the training records."""
        return settings

    @classmethod
    def fit_to_validation(cls, records: Sequence[Any]) -> Config:
        """The settings that the validation records decide."""
        return {}

    @classmethod
    def with_pretrained(cls, settings: S, saved: Mapping[str, Any]) -> S:
        """The settings, with those that a checkpoint brings although no weights depend on them."""
        return settings

    @classmethod
    def with_defaults(cls, settings: S) -> S:
        """Fill in what neither the user, the data nor a pretrained head has decided."""
        return settings

    @classmethod
    def can_reuse_head(cls, settings: Any, saved: Mapping[str, Any]) -> bool:
        """Whether a pretrained head of this task, whose settings are ``saved``, is of the kind that is asked for."""
        return True

    @classmethod
    def with_labels(cls, settings: Any, labels: list[Any]) -> Any:
        """The settings of a pretrained head, for a head like it that has these labels."""
        return replace(settings, labels=labels)

    @abstractmethod
    def examples(self, records: Sequence[Any], notices: Notices) -> list[Example]: ...

    @abstractmethod
    def prediction(self, example: Example, output: Any) -> Prediction:
        """``output`` is what the head decoded for this example, or the token ids of each generated text."""

    def predictions(self, examples: Sequence[Example], outputs: Sequence[Any]) -> list[Prediction]:
        """Each includes its record's unused fields."""
        return [x.record.extra | self.prediction(x, output) for x, output in zip(examples, outputs, strict=True)]

    def describe(self, prediction: Prediction) -> str:
        """A prediction as one line for a person."""
        return f"{next(iter(prediction.values()))} -> {prediction['prediction']}"

    def generation(self) -> Generation | None:
        """How to generate, in tasks that do."""
        return None

    @property
    def end_id(self) -> int:
        """The token that ends a generated text."""
        return self.tokenizer.eos_id

    def constraint(self, record: Record) -> constraints.Constraint | None:
        """What the text that is generated for this record must obey."""
        if (generation := self.generation()) and generation.settings.match_source:
            return constraints.like_source(self.tokenizer, record.inputs[0], self.end_id, generation.max_length)
        return self._shared_constraint

    def note_unmatched(self, records: Sequence[Record], notices: Notices) -> None:
        """Count the sources that are too long for ``decode.match_source``."""
        if (generation := self.generation()) and generation.settings.match_source:
            what = f"sources over the {generation.max_length} tokens that `decode.match_source` can write"
            for record in records:
                notices.add(what, record.place, len(record.inputs[0]) >= generation.max_length)

    @cached_property
    def _shared_constraint(self) -> constraints.Constraint | None:
        decode: DecodeSettings = getattr(self.settings, "decode", DecodeSettings())
        if decode.choices:
            return constraints.Choices(self.tokenizer, decode.choices, self.end_id)
        return constraints.from_template(self.tokenizer, decode.template, self.end_id) if decode.template else None

    def output_limit(self, decode: DecodeSettings, default: int) -> int:
        """The most tokens to generate. Under a constraint it is what that needs, whatever ``decode.max_length`` is."""
        if decode.match_source:
            return min(self.spec.max_length, self.spec.position_limit // 2)
        if constraint := self._shared_constraint:
            if constraint.max_length > (most := self.spec.position_limit * 3 // 4):
                raise InputError(f"`decode.{decode.constraints[0]}` needs more than {most} tokens. Shorten it.")
            return constraint.max_length
        return decode.max_length or max(default, decode.min_length)

    def generated_texts(self, record: Record, output: list[list[int]]) -> list[str]:
        constraint = self.constraint(record)
        return [constraint.text(ids) if constraint else self.tokenizer.decode(ids, record.inputs[0]) for ids in output]

    def with_options(self, options: Mapping[str, Any]) -> Self:
        """A processor like this one, for a call with its own ``decode`` and ``output`` settings."""
        if not options:
            return self
        check_names(options, [*asdict(self.output), *asdict(DecodeSettings())], "")
        output = {name: value for name, value in options.items() if hasattr(self.output, name)}
        decode = constraints.with_choices_read({name: x for name, x in options.items() if name not in output})
        new = type(self)(replace(self.spec, settings=self.settings.with_decode(decode))) if decode else copy.copy(self)
        new.output = build(OutputSettings, asdict(self.output) | output, "output")
        new.output.check_fits(self.settings)
        return new

    def direct_examples(self, records: Sequence[Any], notices: Notices, draw_seed: Callable[[], int]) -> list[Example]:
        """``examples``, for records that come from a direct call and not from a data module."""
        return self.examples(records, notices)

    @property
    def input_limit(self) -> int:
        """The most tokens of input in one sequence, with its special tokens."""
        return self.spec.max_length

    @property
    def special_tokens(self) -> tuple[list[int], list[int]]:
        """The special tokens before and after an input, such as ``[CLS]`` and ``[SEP]``."""
        return self.tokenizer.bos_ids, [self.tokenizer.eos_id]

    def special_token_count(self, texts: int) -> int:
        """How many an input of one text, or of a pair, has."""
        return sum(map(len, self.special_tokens)) + (texts - 1) * len(self.tokenizer.separator_ids)

    def add_special_tokens(self, ids: list[int], limit: int, what: str, place: Place, notices: Notices) -> list[int]:
        """The ids with their special tokens, truncated to ``limit`` tokens in all."""
        before, after = self.special_tokens
        room = limit - len(before) - len(after)
        notices.add(f"{what} truncated to {limit} tokens", place, len(ids) > room)
        return [*before, *ids[:room], *after]

    def tokenize(self, texts: Sequence[str], places: Sequence[Place], notices: Notices) -> list[Encoding]:
        encodings, unknown = self.tokenizer.encode_batch(texts), self.tokenizer.unk_id
        for (ids, _), place in zip(encodings, places, strict=True):
            notices.tokens += len(ids)
            notices.add(SPELLED_OUT, place, sum(map(self.tokenizer.control_ids.__contains__, ids)))
            notices.add(UNKNOWN, place, 0 if unknown is None else ids.count(unknown))
        return encodings


def threshold_of(settings: Any, output: OutputSettings) -> float:
    """The probability above which a triple, or one of several labels, is predicted."""
    return (settings.threshold or 0.5) if output.min_score is None else output.min_score


def resolve_labels(given: Sequence[Any], found: Iterable[tuple[Any, Place]]) -> list[Any]:
    """The labels that were given, which must cover those found in the data; or else the found ones, sorted."""
    first: dict[str, tuple[Any, Place]] = {}
    for label, place in found:
        first.setdefault(str(label), (label, place))
    if not given:
        return [first[name][0] for name in sorted(first, key=lambda x: (int(x) if x.isdecimal() else -1, x))]
    if unknown := min(first.keys() - set(map(str, given)), default=None):
        raise InputError(
            f"{unknown} is not among this model's labels. "
            "Start a new task with it as the pretrained model, and leave `task.labels` out.",
            first[unknown][1],
        )
    return list(given)
