"""Tokenizers in the files that they are published in, and in ours."""

import json
import os
from pathlib import Path
from typing import Any

import tokenizers

from lit_s2s import hub
from lit_s2s.data.files import DataFile
from lit_s2s.errors import InputError
from lit_s2s.tokenization.subwords import byte_level, from_sentencepiece
from lit_s2s.tokenization.tokenizer import THEIR_NAMES, Tokenizer, fold_case
from lit_s2s.tokenization.wordpiece import has_capitals, wordpiece
from lit_s2s.tokenization.words import Splitter, WordSplitter

OUR_FILE = "lit_s2s_tokenizer.json"
_FILES = ("tokenizer.json", "vocab.txt", "spiece.model", "tokenizer.model", "vocab.json")


def load_tokenizer(
    name: str | os.PathLike[str],
    *,
    lowercase: bool | None = None,
    pre_tokenize: str | Splitter | None = None,
    user_dict: str | os.PathLike[str] | None = None,
) -> Tokenizer:
    """The tokenizer of a hub id, a folder, a ``tokenizer.json``, a ``vocab.txt`` or a SentencePiece model.

    Unless ``lowercase`` says otherwise, a WordPiece vocabulary with no capitals lower-cases, despite its config.
    """
    path = Path(name).expanduser()
    if not path.is_file():
        folder = hub.locate(name)
        found = [folder / file for file in _FILES if (folder / file).is_file()]
        if not found:
            raise InputError(f"it has none of {', '.join(_FILES)}. Add one, or set tokenizer.path.", name)
        path = found[0]
    saved = hub.read_settings(path.with_name(OUR_FILE))
    published = hub.read_settings(path.with_name("special_tokens_map.json"))
    published |= hub.read_settings(path.with_name("tokenizer_config.json"))
    backend = _read(path, published)
    if isinstance(backend.normalizer, tokenizers.normalizers.BertNormalizer):
        if lowercase is not None:
            backend.normalizer.lowercase = lowercase
        elif not saved and not has_capitals(backend.get_vocab(with_added_tokens=False)):
            backend.normalizer.lowercase = True
    elif lowercase is not None:
        raise InputError("tokenizer.lowercase works with BERT's WordPiece only. Leave it out.", name)
    splitter = word_splitter(pre_tokenize, user_dict, bool(getattr(backend.normalizer, "lowercase", False)), saved)
    declared = {role: _content(published.get(key)) for role, key in THEIR_NAMES.items()}
    is_wordpiece = isinstance(backend.model, tokenizers.models.WordPiece)  # whose names never vary
    return Tokenizer(backend, splitter, saved.get("specials") or ({} if is_wordpiece else declared))


def save_tokenizer(tokenizer: Tokenizer, folder: Path) -> None:
    state = tokenizer.state()
    (folder / _FILES[0]).write_text(state.pop("pipeline"), encoding="utf-8")
    (folder / OUR_FILE).write_text(json.dumps(state, ensure_ascii=False, indent=2) + "\n", encoding="utf-8")


def word_splitter(
    pre_tokenize: str | Splitter | None,
    user_dict: str | os.PathLike[str] | None,
    lowercase: bool,
    saved: dict[str, Any],
) -> WordSplitter | None:
    name = WordSplitter.name_of(pre_tokenize) if pre_tokenize else saved.get("pre_tokenize")
    words = saved.get("user_words", []) if name == "jieba" else []
    if user_dict:
        lines = DataFile(Path(user_dict).expanduser()).lines()
        words = [" ".join((fold_case(line) if lowercase else line).split()) for line in lines if line.strip()]
    return WordSplitter(name or "jieba", words, trusted=bool(pre_tokenize)) if name or user_dict else None


def _read(path: Path, published: dict[str, Any]) -> tokenizers.Tokenizer:
    try:
        if path.name == "vocab.json":
            backend = byte_level(tokenizers.models.BPE.from_file(str(path), str(path.with_name("merges.txt"))))
        elif path.suffix == ".json":
            return tokenizers.Tokenizer.from_file(str(path))
        elif path.suffix == ".model":
            backend = from_sentencepiece(path.read_bytes())
            # T5's sentinels are not in its SentencePiece file. They follow it, counting down.
            is_t5 = hub.read_settings(path.with_name("config.json")).get("model_type") == "t5"
            if backend.token_to_id("▁<extra_id_0>") is None:
                extra = published.get("extra_ids", 100 * is_t5)
                backend.add_special_tokens([f"<extra_id_{number}>" for number in reversed(range(extra))])
        else:
            tokens = list(DataFile(path).lines())
            if "[UNK]" not in tokens:
                raise InputError("there is no [UNK] in it. A WordPiece vocabulary has one token a line.", path)
            backend = wordpiece(tokens, lowercase=bool(published.get("do_lower_case")))
    except InputError:
        raise
    except Exception as error:  # tokenizers raises nothing narrower
        raise InputError(f"this is not a tokenizer ({error}). Fetch the file again.", path) from None
    added = hub.read_settings(path.with_name("added_tokens.json"))
    backend.add_tokens(sorted(added, key=added.__getitem__))
    return backend


def _content(token: Any) -> Any:
    return token.get("content") if isinstance(token, dict) else token
