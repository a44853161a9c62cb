"""Tag sequences to spans. One rule reads BIO, IOB1, BIOES, BMES and BILOU, so no scheme has to be named."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

from lit_s2s.chinese import UNSPACED, is_mostly_chinese
from lit_s2s.data.context import ReadContext
from lit_s2s.errors import InputError, Place

_ROLE_OF = {"B": "B", "I": "I", "M": "I", "E": "E", "L": "E", "S": "S", "U": "S"}
_PREFIXED = re.compile(r"(?P<role>[BIMELSU])[-_](?P<label>\S.*)", re.IGNORECASE)
_SUFFIXED = re.compile(r"(?P<label>\S+)[-_](?P<role>[BIMELSU])")
WORD = "word"  # the label of bare B, M, E and S tags, as word segmentation writes them


class Entity(NamedTuple):
    start: int
    end: int
    label: str


class Tag(NamedTuple):
    role: str  # B, I, E, S or O
    label: str = ""


class Run(NamedTuple):
    entity: Entity  # in tokens
    opened: bool  # by B or S, as it should be
    closed: bool  # by E or S


def parse_tag(tag: str, *, suffix_first: bool = False) -> Tag | None:
    """None for a tag that says nothing of boundaries, such as a part of speech. "m-B" can be read from either end."""
    if tag == "O":
        return Tag("O")
    if tag in _ROLE_OF:
        return Tag(_ROLE_OF[tag], WORD)
    first, second = (_SUFFIXED, _PREFIXED) if suffix_first else (_PREFIXED, _SUFFIXED)
    match = first.fullmatch(tag) or second.fullmatch(tag)
    return Tag(_ROLE_OF[match["role"].upper()], match["label"]) if match else None


def read_tag_names(names: Sequence[str]) -> list[Tag]:
    """The tag set of another tool's model. A tag with no prefix continues for as long as it is repeated."""
    outside = ("o", "other", "[pad]", "[cls]", "[sep]", "<pad>")
    return [Tag("O") if name.lower() in outside else parse_tag(name) or Tag("I", name) for name in names]


def find_runs(tags: Sequence[Tag]) -> Iterator[Run]:
    """An entity continues for as long as I or E of its own label follows B or I."""
    start = -1
    for index in [index for index, tag in enumerate(tags) if tag.role != "O"]:
        tag, start = tags[index], index if start < 0 else start
        if index + 1 == len(tags) or not continues(tag, tags[index + 1]):
            yield Run(Entity(start, index + 1, tag.label), tags[start].role in "BS", tag.role in "ES")
            start = -1


def continues(tag: Tag, following: Tag) -> bool:
    return tag.role in "BI" and following.role in "IE" and tag.label == following.label


_STYLES: dict[str, Callable[[str], Tag | None]] = {
    "prefixed": lambda tag: parse_tag("O" if tag in ("o", "0") else tag),
    "suffixed": lambda tag: parse_tag("O" if tag in ("o", "0") else tag, suffix_first=True),
    "word boundaries": lambda tag: parse_tag(tag.upper()),
    "bare types": lambda tag: Tag("O") if tag == "O" else Tag("I", tag),
    "parts of speech": lambda tag: Tag("S", tag),
}
_GUESSES = {  # reported, because these styles cannot be told from a mistake
    "bare types": "records whose tags have no B- or I-, read with neighbours of one type as one entity",
    "parts of speech": "records whose tags have no B-, I- or O, read as parts of speech: one entity a token",
}


def style_of(tags: set[str]) -> str:
    kinds = tags - {"O"}
    marked = {tag for tag in kinds if len(tag) > 1 and parse_tag(tag)}
    if 2 * len(marked) >= len(kinds) or all(tag.isdigit() for tag in kinds):

        def fit(pattern: re.Pattern[str]) -> tuple[int, int]:
            roles = [match["role"] for tag in marked if (match := pattern.fullmatch(tag))]
            return len(roles), len({"B", "I"}.intersection(roles))

        return "suffixed" if fit(_SUFFIXED) > fit(_PREFIXED) else "prefixed"
    if all(tag.upper() in _ROLE_OF for tag in kinds):
        return "word boundaries"
    return "bare types" if "O" in tags else "parts of speech"


class TagReader:
    """Reads tags as entities, in the style of the training data if a sample of the tags allows it, or else its own."""

    def __init__(self, sample: Iterable[str], context: ReadContext) -> None:
        tags, trained = set(sample), context.trained.get("tags", "")
        self.context, self.style = context, style_of(tags)
        are_bare = not any(len(tag) > 1 and parse_tag(tag) for tag in tags)
        can_be_either_end = all(_PREFIXED.fullmatch(tag) and _SUFFIXED.fullmatch(tag) for tag in tags - {"O"})
        if trained == "bare types" or (trained == "parts of speech" and "O" not in tags):
            self.style = trained if are_bare and self.style != "word boundaries" else self.style
        elif trained in ("prefixed", "suffixed") and can_be_either_end:
            self.style = trained
        self._parse = cache(lambda tag: _STYLES[self.style](tag) if tag else None)

    def read(
        self, tokens: Sequence[str], tags: Sequence[str], at: Callable[[int], Place], by_character: bool
    ) -> tuple[str, list[Entity]]:
        text, offsets = join_tokens(tokens, by_character)
        return text, self.entities(tags, offsets, at)

    def entities(
        self, tags: Sequence[str], offsets: Sequence[tuple[int, int]], at: Callable[[int], Place]
    ) -> list[Entity]:
        """``at`` gives the place of a token, from its index."""
        parsed: list[Any] = list(map(self._parse, tags))
        guess, notices = _GUESSES.get(self.style), self.context.notices
        self.context.inferred.setdefault("tags", self.style)
        if None in parsed:
            tag, place = tags[parsed.index(None)], at(parsed.index(None))
            raise InputError(f"{tag!r} is not a tag that we can read. Write O, or B-, I-, M-, E- or S-TYPE.", place)
        if guess:
            notices.add(guess, at(0))
        entities = []
        for (start, end, label), opened, _ in find_runs(parsed):
            if not (opened or guess):
                notices.add("entities with no opening B- tag (as in IOB1), read as if they had one", at(start))
            entities.append(Entity(offsets[start][0], offsets[end - 1][1], label))
        return entities


def join_tokens(tokens: Sequence[str], by_character: bool) -> tuple[str, list[tuple[int, int]]]:
    """The text and each token's place in it. Chinese words join with no space and English words with one."""
    if by_character and set(map(len, tokens)) == {1}:
        return "".join(tokens), list(pairwise(range(len(tokens) + 1)))
    chinese = is_mostly_chinese(" ".join(tokens))
    pieces, offsets, position = [], [], 0
    for before, token in pairwise(["", *tokens]):
        edge = before[-1:] + token[:1]
        if len(edge) < 2 or any(map(str.isspace, edge)):
            space = False
        elif chinese or by_character:
            space = edge.isalnum() and not UNSPACED.search(edge) and len(before + token) > 2
        else:
            space = not all(map(UNSPACED.match, edge))
        pieces.append(f" {token}" if space else token)
        offsets.append((position + space, position := position + space + len(token)))
    return "".join(pieces), offsets
