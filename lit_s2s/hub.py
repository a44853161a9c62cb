"""Turns a folder or a hub id into files on this machine."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lit_s2s.errors import InputError, Place

_SMALL_FILES = [
    *("*config.json", "lit_s2s_*.json", "tokenizer.json", "added_tokens.json", "special_tokens_map.json"),
    *("vocab.txt", "vocab.json", "merges.txt", "spiece.model", "tokenizer.model"),
]
_WEIGHT_FILES = (["model*.safetensors", "model.safetensors.index.json"], ["pytorch_model*.bin*"])


def locate(name: str | os.PathLike[str], *, weights: bool = False) -> Path:
    """The folder of a checkpoint. From the hub come its settings and vocabulary, and its weights if asked."""
    path = Path(name).expanduser()
    if path.is_dir():
        return path
    if path.exists():
        raise InputError("this is a file. Name the folder that holds the config, vocabulary and weights.", path)
    if path.is_absolute() or len(path.parts) > 2 or str(name).startswith(".") or not str(name).isascii():
        raise InputError("there is no such folder. Name a model folder or a hub id.", path)
    if not weights:
        return _download(str(name), _SMALL_FILES)
    for patterns in _WEIGHT_FILES:  # many repositories hold both kinds; fetch one
        folder = _download(str(name), _SMALL_FILES + patterns)
        if any(folder.glob(patterns[0])):
            break
    return folder


def _download(name: str, patterns: Sequence[str]) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, allow_patterns=list(patterns)))
    except Exception as error:  # the hub client lets errors of its HTTP library through
        reason = str(error).strip().partition("\n")[0][:160] or type(error).__name__
        raise InputError(
            f"{name} is not a folder here and could not be downloaded ({reason}). Set model.pretrained to a folder "
            "that holds it, set HF_ENDPOINT to a mirror, or start from scratch with model.pretrained=null."
        ) from error


def read_config(folder: Path) -> dict[str, Any]:
    return read_settings(folder / "config.json") or read_settings(folder / "bert_config.json")


def read_settings(path: Path) -> dict[str, Any]:
    """A checkpoint's JSON file, or nothing if it has none of that name."""
    if not path.is_file():
        return {}
    try:
        settings = json.loads(path.read_text(encoding="utf-8-sig", errors="replace"))
    except json.JSONDecodeError as error:
        raise InputError(
            f"not valid JSON ({error.msg}). Repair the file or fetch it again.", Place(str(path), error.lineno)
        ) from None
    if not isinstance(settings, dict):
        raise InputError("expected a JSON object. Repair the file or fetch it again.", path)
    return settings
