"""Constrained generation: which tokens may follow an output so far.

A constraint keeps no state. It reads a beam's own tokens, so it stays right when beams are reordered.
"""

import unicodedata
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from lit_s2s.chinese import HAN, rhyme_group
from lit_s2s.data.files import DataFile
from lit_s2s.data.rows import brief
from lit_s2s.errors import InputError
from lit_s2s.tokenization.tokenizer import Tokenizer

_ANY, _RHYME = -1, -2  # slots of a template; any other slot is a token's id


class Constraint(Protocol):
    max_length: int  # of an output, with its end token

    def allowed(self, output: list[int]) -> Sequence[int] | np.ndarray:
        """The ids that may come next. The end token is one of them when the output is complete."""

    def text(self, output: list[int]) -> str:
        """A complete output, with the user's own spelling of what the constraint fixes."""


class Choices:
    """Implements ``Constraint``. The choices' token ids are sorted, so those with one prefix lie together."""

    def __init__(self, tokenizer: Tokenizer, choices: Sequence[str], end: int) -> None:
        self.end, self.texts = end, dict[tuple[int, ...], str]()
        for choice, (ids, _) in zip(choices, tokenizer.encode_batch(choices, offsets=False), strict=True):
            if not ids or not tokenizer.control_ids.isdisjoint(ids):
                raise InputError(f"`decode.choices` has {brief(choice)}, which is empty or not plain text. Remove it.")
            if (same := self.texts.setdefault((*ids, end), choice)) != choice:
                raise InputError(
                    f"`decode.choices` has {brief(same)} and {brief(choice)}, which are the same in this model's "
                    "vocabulary. Reword one, or train with a vocabulary that has their characters (`lit-s2s tokenizer "
                    "extend`)."
                )
        self.sorted_ids, self.max_length = sorted(self.texts), max(map(len, self.texts))

    def allowed(self, output: list[int]) -> list[int]:
        rows, depth, tokens = self.sorted_ids, len(output), []
        index = bisect_left(rows, (*output, 0))
        while index < len(rows) and list(rows[index][:depth]) == output:
            tokens.append(rows[index][depth])
            index = bisect_left(rows, (*output, tokens[-1] + 1), index)
        return tokens

    def text(self, output: list[int]) -> str:
        return self.texts.get((*output, self.end), "")


class Template:
    """Implements ``Constraint``. A token of several Chinese characters fills as many slots."""

    def __init__(self, tokenizer: Tokenizer, parts: Sequence[str | int], end: int) -> None:
        self.words, self.parts = _chinese_words(tokenizer), parts
        self.part_slots = [[part] if isinstance(part, int) else self.words.literal(part) for part in parts]
        self.slots = [*(slot for slots in self.part_slots for slot in slots), end]
        self.max_length = len(self.slots) + bool(self.words.blanks)
        if _ANY in self.slots and not (self.words.lengths == 1).any():
            raise InputError("This model's vocabulary has no Chinese characters to fill a form with. Choose another.")
        if rhymes := self.slots.count(_RHYME):
            self.can_set_rhyme = self.words.in_large_groups(rhymes)

    def allowed(self, output: list[int]) -> list[int] | np.ndarray:
        words, filled = self.words, self._filled(output)
        start = stop = min(len(filled), len(self.slots) - 1)
        if self.slots[start] >= 0:
            return [self.slots[start]]
        while self.slots[stop] == _ANY:
            stop += 1
        fits = (words.lengths > 0) & (words.lengths <= stop - start)
        if self.slots[stop] == _RHYME:
            earlier = [character for character, slot in zip(filled, self.slots, strict=False) if slot == _RHYME]
            rhymes = words.rhyming_with(earlier) if earlier else self.can_set_rhyme
            fits |= (words.lengths == stop - start + 1) & rhymes
        fits[words.blanks] = not output  # SentencePiece begins a text with one
        return np.flatnonzero(fits)

    def text(self, output: list[int]) -> str:
        filled, text, position = self._filled(output), "", 0
        for part, slots in zip(self.parts, self.part_slots, strict=True):
            text += filled[position : position + 1] if isinstance(part, int) else part
            position += len(slots)
        return text

    def _filled(self, output: list[int]) -> str:
        """One character for each slot that the output has filled."""
        return "".join(self.words.texts.get(token, "?") for token in output)


class _ChineseWords:
    """The tokens of a vocabulary that are Chinese characters and nothing else. Its arrays are indexed by token id."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer, skipped = tokenizer, {*tokenizer.continuations, *tokenizer.reserved_ids()}
        ids = [token for token in tokenizer.names if token not in skipped]
        decoded = dict(zip(ids, map(str.strip, tokenizer.backend.decode_batch([[x] for x in ids])), strict=True))
        self.blanks = [token for token in ids if tokenizer.names[token] == "▁"]
        self.texts = {token: text for token, text in decoded.items() if text and not HAN.sub("", text)}
        self.texts |= dict.fromkeys(self.blanks, "")
        self.lengths = np.array([len(self.texts.get(token, "")) for token in range(len(tokenizer))])
        self.last_characters = np.array([self.texts.get(token, "")[-1:] for token in range(len(tokenizer))])

    def literal(self, character: str) -> list[int]:
        """White space takes no token. What the vocabulary lacks is generated as its unknown token."""
        ids = [] if character.isspace() else self.tokenizer.encode(character).ids
        return [token for token in ids if token not in self.blanks]

    @cached_property
    def groups(self) -> np.ndarray:
        return np.array([rhyme_group(character) if character else "" for character in self.last_characters.tolist()])

    def rhyming_with(self, earlier: list[str]) -> np.ndarray:
        """A character does not count as a rhyme for itself."""
        return (self.groups == rhyme_group(earlier[0])) & ~np.isin(self.last_characters, earlier)

    def in_large_groups(self, size: int) -> np.ndarray:
        """Which tokens end in a rhyme that has this many characters, so that a poem can be finished."""
        singles = self.lengths == 1
        counts = Counter(dict(zip(self.last_characters[singles], self.groups[singles], strict=True)).values())
        if not (large := [group for group, count in counts.items() if group and count >= size]):
            raise InputError(
                f"This model's vocabulary has no {size} characters that rhyme. Use fewer * in the template."
            )
        return np.isin(self.groups, large)


_chinese_words = lru_cache(maxsize=4)(_ChineseWords)


def from_template(tokenizer: Tokenizer, template: str, end: int) -> Template:
    slots = {"_": _ANY, "*": _RHYME}
    return Template(tokenizer, [slots.get(character, character) for character in template], end)


def like_source(tokenizer: Tokenizer, source: str, end: int, max_length: int) -> Template:
    """Punctuation and spaces stay in their places, and every other character becomes a Chinese one."""
    parts = [_ANY if unicodedata.category(character)[0] in "LN" else character for character in source]
    while (excess := (template := Template(tokenizer, parts, end)).max_length - max_length) > 0 and parts:
        parts = parts[:-excess]
    return template


def with_choices_read(decode: Mapping[str, Any]) -> dict[str, Any]:
    """``decode`` settings, with a file of choices replaced by its lines. So a saved model does not need the file."""
    choices = decode.get("choices")
    if isinstance(choices, str | Path):
        if not (path := Path(choices).expanduser()).is_file():
            raise InputError("there is no such file. For `decode.choices`, name one with a choice on each line.", path)
        choices = [line.strip() for line in DataFile(path).lines() if line.strip()]
    if isinstance(choices, list | tuple):
        return {**decode, "choices": [str(x) if type(x) is int else x for x in choices]}
    return dict(decode)
