"""Chooses a tokenizer: a checkpoint's own, a named one, or one built from the training text."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tokenizers

from lit_s2s import hub
from lit_s2s.data.files import TextFile
from lit_s2s.errors import InputError
from lit_s2s.tokenization.tokenizer import Tokenizer, fold_case
from lit_s2s.tokenization.wordpiece import count_vocabulary, has_capitals, wordpiece
from lit_s2s.tokenization.words import Splitter, WordSplitter

_PIPELINE_FILE = "tokenizer.json"
_WORDS_FILE = "lit_s2s_words.json"


@dataclass
class TokenizerSettings:
    path: str | None = None
    vocab_size: int = 30_000  # the most tokens in a vocabulary that is built from the training text
    lowercase: bool | None = None
    pre_tokenize: str | None = None
    user_dict: str | None = None
    state: dict[str, Any] | None = None  # a whole tokenizer, as checkpoints hold it

    def load(self, pretrained: str | None) -> Tokenizer | None:
        """The tokenizer that these settings or the checkpoint name, if there is one."""
        if self.state:
            return Tokenizer.from_state(self.state)
        if name := self.path or pretrained:
            return load_tokenizer(
                name, lowercase=self.lowercase, pre_tokenize=self.pre_tokenize, user_dict=self.user_dict
            )
        return None

    def build(self, texts: Iterable[str]) -> Tokenizer:
        lowercase = bool(self.lowercase)
        splitter = _splitter({}, self.pre_tokenize, self.user_dict, lowercase)
        tokens = count_vocabulary(texts, self.vocab_size, lowercase=lowercase, splitter=splitter)
        return Tokenizer(wordpiece(tokens, lowercase=lowercase), splitter)


def load_tokenizer(
    name: str | os.PathLike[str],
    *,
    lowercase: bool | None = None,
    pre_tokenize: str | Splitter | None = None,
    user_dict: str | os.PathLike[str] | None = None,
) -> Tokenizer:
    """The tokenizer of a hub id, a folder, a ``vocab.txt`` or a ``tokenizer.json``.

    Unless ``lowercase`` says otherwise, a vocabulary with no capitals lower-cases, whatever its config claims.
    """
    path = Path(name).expanduser()
    if not path.is_file():
        folder = hub.locate(name)
        path = folder / (_PIPELINE_FILE if (folder / _PIPELINE_FILE).is_file() else "vocab.txt")
        if not path.is_file():
            raise InputError("there is no tokenizer.json or vocab.txt in it. Add one, or set tokenizer.path.", name)
    backend = _read_pipeline(path) if path.suffix == ".json" else _read_vocabulary(path)
    saved = hub.read_settings(path.with_name(_WORDS_FILE))
    if isinstance(backend.normalizer, tokenizers.normalizers.BertNormalizer):
        if lowercase is not None:
            backend.normalizer.lowercase = lowercase
        elif not saved and not has_capitals(backend.get_vocab(with_added_tokens=False)):
            backend.normalizer.lowercase = True
    elif lowercase is not None:
        raise InputError("tokenizer.lowercase works with WordPiece only. Leave it out for this checkpoint.", name)
    lowercase = getattr(backend.normalizer, "lowercase", False)
    return Tokenizer(backend, _splitter(saved, pre_tokenize, user_dict, bool(lowercase)))


def save_tokenizer(tokenizer: Tokenizer, folder: Path) -> None:
    state = tokenizer.state()
    (folder / _PIPELINE_FILE).write_text(state.pop("pipeline"), encoding="utf-8")
    (folder / _WORDS_FILE).write_text(json.dumps(state, ensure_ascii=False, indent=2) + "\n", encoding="utf-8")


def _read_pipeline(path: Path) -> tokenizers.Tokenizer:
    try:
        return tokenizers.Tokenizer.from_file(str(path))
    except Exception as error:  # the library raises nothing narrower
        raise InputError(f"this is not a tokenizer ({error}). Fetch the file again.", path) from None


def _read_vocabulary(path: Path) -> tokenizers.Tokenizer:
    tokens = TextFile.open(path).lines
    if "[UNK]" not in tokens:
        raise InputError("there is no [UNK] in it. A WordPiece vocabulary has one token a line, [UNK] too.", path)
    settings = hub.read_settings(path.with_name("tokenizer_config.json"))
    backend = wordpiece(tokens, lowercase=bool(settings.get("do_lower_case")))
    added = hub.read_settings(path.with_name("added_tokens.json"))
    backend.add_tokens(sorted(added, key=added.__getitem__))
    return backend


def _splitter(
    saved: dict[str, Any],
    pre_tokenize: str | Splitter | None,
    user_dict: str | os.PathLike[str] | None,
    lowercase: bool,
) -> WordSplitter | None:
    name = WordSplitter.name_of(pre_tokenize) if pre_tokenize else saved.get("pre_tokenize")
    words = saved.get("user_words", []) if name == "jieba" else []
    if user_dict:
        lines = TextFile.open(Path(user_dict).expanduser()).lines
        words = [" ".join((fold_case(line) if lowercase else line).split()) for line in lines if line.strip()]
    return WordSplitter(name or "jieba", words) if name or user_dict else None
