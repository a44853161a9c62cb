"""Restores what tokenizing lost: spaces and case for WordPiece, and full-width punctuation for SentencePiece."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from lit_s2s.chinese import UNSPACED

_SPACE_BEFORE = "([{“‘$£€#&"
_SPACE_AFTER = ")]}”,.;:!?%&"
_FULL_WIDTH = dict(zip(",:;?!()", "，：；？！（）", strict=True))
_CHINESE = rf"(?:{UNSPACED.pattern}|[“”])"
_BRACKETED = re.compile(r"\([^()]*\)")
_MARKS_BESIDE_CHINESE = re.compile(rf"(?<={_CHINESE})[,:;?!]+|[,:;?!]+(?={_CHINESE})")


class Word(NamedTuple):
    text: str  # as the vocabulary spells it: perhaps lower-cased, or [UNK]
    start: int
    end: int


def widen_punctuation(text: str, source: str) -> str:
    """Make the marks beside Chinese full-width, except those that the source writes only in ASCII there."""
    narrow = {
        mark
        for mark, wide in _FULL_WIDTH.items()
        if wide not in source and re.search(_CHINESE + re.escape(mark), source)
    }
    table = {ord(mark): wide for mark, wide in _FULL_WIDTH.items() if mark not in narrow}

    def bracketed(match: re.Match[str]) -> str:
        is_chinese = UNSPACED.search(text, max(match.start() - 1, 0), match.end() + 1)
        return f"（{match[0][1:-1]}）" if is_chinese and "(" not in narrow else match[0]

    return _MARKS_BESIDE_CHINESE.sub(lambda marks: marks[0].translate(table), _BRACKETED.sub(bracketed, text))


def join_words(words: Sequence[Word], source_words: Sequence[Word], source: str) -> str:
    origins = _trace(words, source_words, source)
    spelled = [
        word.text if origin is None else source[source_words[origin].start : source_words[origin].end]
        for word, origin in zip(words, origins, strict=True)
    ]
    chinese = any(map(UNSPACED.search, spelled))
    text, previous = "", None
    for word, origin in zip(spelled, origins, strict=True):
        if not text or UNSPACED.match(text[-1]) or UNSPACED.match(word):
            space = False
        elif origin is not None and previous == origin - 1:
            space = any(map(str.isspace, source[source_words[origin - 1].end : source_words[origin].start]))
        else:
            space = (text[-1].isalnum() and word[0].isalnum()) or (not chinese and _english_space(text, word))
        text, previous = f"{text} {word}" if space else text + word, origin
    return text


def _english_space(text: str, word: str) -> bool:
    """Whether English puts a space here, where one side is punctuation."""
    left, right = text[-1], word[0]
    in_quotes = text.count('"') % 2 == 1
    if left in ",.:" and text[-2:-1].isdigit() and right.isdigit():
        return False
    if right in _SPACE_BEFORE or (right == '"' and not in_quotes):
        return left == "&" or left not in _SPACE_BEFORE
    return right.isalnum() and (left in _SPACE_AFTER or (left == '"' and not in_quotes))


def _trace(words: Sequence[Word], source_words: Sequence[Word], source: str) -> list[int | None]:
    """For each word, the source word that it copies: the one inside the longest shared run."""
    places = defaultdict(list)
    for place, word in enumerate(source_words):
        places[word.text].append(place)

    def run(index: int, place: int, step: int) -> int:
        length = 0
        while 0 <= index < len(words) and 0 <= place < len(source_words):
            if words[index].text != source_words[place].text:
                break
            index, place, length = index + step, place + step, length + 1
        return length

    def fit(index: int, place: int) -> tuple[int, bool]:
        found = source_words[place]
        as_written = source[found.start : found.end] == found.text  # a lone "the" is not the sentence's first "The"
        return run(index, place, 1) + run(index, place, -1), as_written

    origins: list[int | None] = []
    for index, word in enumerate(words):
        last = origins[-1] if origins else None
        if last is not None and last + 1 < len(source_words) and source_words[last + 1].text == word.text:
            origins.append(last + 1)
        else:
            origins.append(max(places[word.text], key=lambda place: fit(index, place), default=None))
    return origins
