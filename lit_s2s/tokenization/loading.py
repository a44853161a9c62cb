"""Tokenizers in the files that they are published in, and in ours."""

import json
import os
from pathlib import Path
from typing import Any, Literal

import tokenizers

from lit_s2s import hub
from lit_s2s.data.files import DataFile
from lit_s2s.errors import InputError
from lit_s2s.tokenization.subwords import byte_level, from_sentencepiece
from lit_s2s.tokenization.tokenizer import THEIR_NAMES, Tokenizer, fold_case
from lit_s2s.tokenization.wordpiece import has_chinese_continuations, has_chinese_words, share_with_capitals, wordpiece
from lit_s2s.tokenization.words import Splitter, WordSplitter

OUR_FILE = "lit_s2s_tokenizer.json"
_FILES = ("tokenizer.json", "vocab.txt", "spiece.model", "tokenizer.model", "vocab.json")


def load_tokenizer(
    name: str | os.PathLike[str],
    *,
    lowercase: bool | None = None,
    pre_tokenize: str | Splitter | Literal[False] | None = None,
    user_dict: str | os.PathLike[str] | None = None,
) -> Tokenizer:
    """The tokenizer of a hub id, a folder, a ``tokenizer.json``, a ``vocab.txt`` or a SentencePiece model.

    Unless ``lowercase`` says otherwise, a WordPiece vocabulary with no capitals lower-cases, despite its config.
    Unless ``pre_tokenize`` is False or another splitter, a vocabulary of Chinese words is read with jieba.
    """
    path = Path(name).expanduser()
    if not path.is_file():
        folder = hub.locate(name)
        found = [folder / file for file in _FILES if (folder / file).is_file()]
        if not found:
            raise InputError(f"it has none of {', '.join(_FILES)}. Add one, or set `tokenizer.path`.", name)
        path = found[0]
    saved = hub.read_settings(path.with_name(OUR_FILE))
    published = hub.read_settings(path.with_name("special_tokens_map.json"))
    published |= hub.read_settings(path.with_name("tokenizer_config.json"))
    backend = _read(path, published)
    is_wordpiece = isinstance(backend.model, tokenizers.models.WordPiece)  # whose special tokens never vary
    if isinstance(backend.normalizer, tokenizers.normalizers.BertNormalizer):
        if not saved and is_wordpiece:
            needs_jieba = _fit_to_vocabulary(backend, published, states_case=path.suffix == ".json")
            if needs_jieba and pre_tokenize is None:
                pre_tokenize = "jieba"
        if lowercase is not None:
            backend.normalizer.lowercase = lowercase
    elif lowercase is not None:
        raise InputError("`tokenizer.lowercase` works with BERT's WordPiece only. Leave it out.", name)
    splitter = word_splitter(pre_tokenize, user_dict, bool(getattr(backend.normalizer, "lowercase", False)), saved)
    declared = {role: _content(published.get(key)) for role, key in THEIR_NAMES.items()}
    specials = saved.get("specials") or ({} if is_wordpiece else declared)
    return Tokenizer(backend, splitter, specials, saved.get("chat_template") or _chat_template(path.parent, published))


def save_tokenizer(tokenizer: Tokenizer, folder: Path) -> None:
    state = tokenizer.state()
    (folder / _FILES[0]).write_text(state.pop("pipeline"), encoding="utf-8")
    (folder / OUR_FILE).write_text(json.dumps(state, ensure_ascii=False, indent=2) + "\n", encoding="utf-8")


def word_splitter(
    pre_tokenize: str | Splitter | Literal[False] | None,
    user_dict: str | os.PathLike[str] | None,
    lowercase: bool,
    saved: dict[str, Any],
) -> WordSplitter | None:
    if pre_tokenize is False and not user_dict:
        return None
    name = WordSplitter.name_of(pre_tokenize) if pre_tokenize else saved.get("pre_tokenize")
    words = saved.get("user_words", []) if name == "jieba" else []
    if user_dict:
        lines = DataFile(Path(user_dict).expanduser()).lines()
        words = [" ".join((fold_case(line) if lowercase else line).split()) for line in lines if line.strip()]
    return WordSplitter(name or "jieba", words, trusted=bool(pre_tokenize)) if name or user_dict else None


def _fit_to_vocabulary(backend: tokenizers.Tokenizer, published: dict[str, Any], *, states_case: bool) -> bool:
    """Correct the published settings of BERT's normalizer that cannot be meant. Returns whether jieba is needed."""
    normalizer, tokens = backend.normalizer, backend.get_vocab(with_added_tokens=False)
    tokenizer_class = published.get("tokenizer_class") or ""
    capitals = share_with_capitals(tokens)
    # If no file says, transformers lower-cases; so a few stray capitals do not make a vocabulary cased.
    if not capitals or (capitals < 0.05 and not states_case and "do_lower_case" not in published):
        normalizer.lowercase = True
    # transformers cannot save RoFormer's jieba step, and leaves a pipeline that takes a whole clause for one word.
    if "RoFormer" in tokenizer_class or not (normalizer.handle_chinese_chars or has_chinese_continuations(tokens)):
        normalizer.handle_chinese_chars = True
    return normalizer.handle_chinese_chars and has_chinese_words(tokens) and "Japanese" not in tokenizer_class


def _read(path: Path, published: dict[str, Any]) -> tokenizers.Tokenizer:
    hub.refuse_lfs_pointers(path)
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
                extra = published.get("extra_ids", 100 if is_t5 else 0)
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


def _chat_template(folder: Path, published: dict[str, Any]) -> str | None:
    if (file := folder / "chat_template.jinja").is_file():
        return file.read_text(encoding="utf-8-sig", errors="replace")
    if isinstance(template := published.get("chat_template"), list):  # the others are for tools
        return next((entry["template"] for entry in template if entry["name"] == "default"), None)
    return template


def _content(token: Any) -> Any:
    return (token.get("content") if isinstance(token, dict) else token) or None
