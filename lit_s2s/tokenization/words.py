"""Splits text into words before WordPiece, with jieba or any function."""

import inspect
import logging
import re
import tempfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from lit_s2s.errors import InputError, log
from lit_s2s.validation import import_target

Splitter = Callable[[str], Iterable[str]]

_USER_ENTRY = re.compile(r"(.+?)(?: +(\d+))?(?: +[a-z]+)?")  # jieba's "word [frequency] [part of speech]"


class WordSplitter:
    """A splitter held by name, so that it pickles and can be saved; the function is found again on first use."""

    def __init__(self, name: str, user_words: Sequence[str] = (), *, trusted: bool = True) -> None:
        if user_words and name != "jieba":
            raise InputError("`tokenizer.user_dict` is a jieba dictionary. Set `tokenizer.pre_tokenize=jieba`.")
        self.name = name
        self.user_words = list(user_words)
        self.trusted = trusted  # the user named it; a name that only a file gives is never imported

    @classmethod
    def name_of(cls, splitter: str | Splitter) -> str:
        if isinstance(splitter, str):
            return splitter
        module = getattr(splitter, "__module__", "builtins")
        # A method such as jieba.lcut is published under its bare name.
        for name in (f"{module}:{getattr(splitter, key, '<object>')}" for key in ("__qualname__", "__name__")):
            with suppress(InputError):
                if _import(name) == splitter:
                    if module == "__main__":
                        log.warning(
                            "Only this script will be able to open a model that uses %s. Move it to a module.", name
                        )
                    return name
        raise InputError(
            f"pre_tokenize={splitter!r} has no import path, so a saved model could not find it again. "
            "Wrap it in a function at the top level of a module."
        )

    @property
    def fingerprint(self) -> str:
        """For caches. It changes when the file that defines a user's function is edited."""
        if self.name == "jieba":
            return self.name
        with suppress(TypeError, OSError):  # a built-in function has no source
            return self.name + inspect.getsource(inspect.getmodule(self._split) or self._split)
        return self.name

    def spans(self, text: str) -> list[tuple[int, int]]:
        """Word spans that cover the whole text: whatever the splitter leaves out becomes a word of its own."""
        cuts = [0]
        for word in self._split(text):
            start = text.find(word, cuts[-1]) if isinstance(word, str) else -1
            if start < 0:
                raise InputError(
                    f"`tokenizer.pre_tokenize={self.name}` returned {word!r}, which does not come next in "
                    f"{text[:40]!r}. It must return pieces of its input, unchanged and in order."
                )
            cuts += [start, start + len(word)]
        return [(start, end) for start, end in zip(cuts, [*cuts[1:], len(text)], strict=True) if start < end]

    @cached_property
    def _split(self) -> Splitter:
        if self.name == "jieba":
            return _jieba(self.user_words)
        if not self.trusted:
            raise InputError(
                f"This model splits words with the function {self.name}, and lit_s2s never imports what a file names. "
                "If you trust it, name it yourself with `tokenizer.pre_tokenize`."
            )
        return _import(self.name)

    def __getstate__(self) -> dict[str, Any]:
        return {"name": self.name, "user_words": self.user_words, "trusted": self.trusted}


def _import(name: str) -> Splitter:
    return import_target(name, "tokenizer.pre_tokenize")


def _jieba(user_words: Sequence[str]) -> Splitter:
    import jieba

    jieba.setLogLevel(logging.WARNING)
    segmenter = jieba.Tokenizer()  # our own, so that user words reach no other tokenizer
    with tempfile.TemporaryDirectory() as private:  # jieba would unmarshal a cache that anyone can write in /tmp
        segmenter.tmp_dir = private
        segmenter.initialize()
    for entry in filter(None, map(_USER_ENTRY.fullmatch, user_words)):
        segmenter.add_word(entry[1], int(entry[2]) if entry[2] else None)
    return lambda text: segmenter.cut(text, HMM=False)
