"""One sentence on each line, written as word/tag or word_tag, as in the People's Daily and MSRA corpora."""

import re
from collections.abc import Iterator

from lit_s2s.data.context import ReadContext
from lit_s2s.data.files import DataFile
from lit_s2s.data.rows import Format, Rank, Row
from lit_s2s.data.tags import join_tokens, parse_tag
from lit_s2s.errors import InputError

_TAG = r"[A-Za-z][A-Za-z\d$_-]*|[BIMELSU]-[^\s/]+|-[LR]RB-|[.,:#$`'()]{1,2}"
_WORD = {mark: re.compile(rf"(\S+?){mark}({_TAG})(?:\]/?([A-Za-z]+))?") for mark in "/_"}
_SENTENCE_ID = re.compile(r"\d{8}-\d\d-\d{3}-\d{3}")


def _separator(file: DataFile) -> str | None:
    lines = [line.split() for line in file.sample_lines]
    for mark, word in _WORD.items():
        tagged = [words for words in lines if all(len(w) < 500 and word.fullmatch(w) for w in words)]
        if len(tagged) > len(lines) / 2 and any(len(words) > 1 for words in tagged):
            return mark
    return None


def _read(file: DataFile, context: ReadContext) -> Iterator[Row]:
    mark = _separator(file) or "/"
    # MSRA tags every stretch between entities with "o". Elsewhere that is the rare part of speech of sounds.
    tags = [word.rpartition(mark)[2] for line in file.sample_lines for word in line.split()]
    has_outside = tags.count("o") > len(tags) / 10
    for number, line in enumerate(file.lines(), 1):
        words, tags, opened = list[str](), list[str](), None
        for item in line.split():
            if not (match := len(item) < 500 and _WORD[mark].fullmatch(item)):
                raise InputError(f"{item[:20]!r} has no tag. Write each word as word{mark}tag.", file.at(number))
            word, tag, group_tag = match.groups()
            if not words and _SENTENCE_ID.fullmatch(word):
                continue
            opened = len(words) if word.startswith("[") and len(word) > 1 else opened
            words.append(word)
            tags.append(tag)
            if group_tag and opened is not None:  # [青石/ns 茶厂/n]nt is one name
                words[opened:] = [join_tokens([words[opened][1:], *words[opened + 1 :]], False)[0]]
                tags[opened:], opened = [group_tag], None
        if has_outside:
            tags = ["O" if tag == "o" else tag if len(tag) > 1 and parse_tag(tag) else f"S-{tag}" for tag in tags]
        if words:
            yield Row({"text": words, "entities": tags}, file.at(number), by_role=True)


FORMAT = Format("word-tag", Rank.TASK, lambda file, context: _separator(file) is not None, _read)
