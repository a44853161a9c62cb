"""Our model folder: ``config.json``, ``model.safetensors`` and the tokenizer."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from lit_s2s.errors import InputError
from lit_s2s.storage.atomic import contents, filling
from lit_s2s.tokenization.loading import OUR_FILE, save_tokenizer
from lit_s2s.tokenization.tokenizer import Tokenizer

FORMAT_VERSION = 1


def write_model(
    folder: Path, config: Mapping[str, Any], tensors: Mapping[str, Tensor], tokenizer: Tokenizer, metadata: Any = None
) -> None:
    """Other files in the folder stay. A run, which owns its folder, gives ``metadata``: that goes into the safetensors
    header, so that scores and weights are written atomically.
    """
    is_model = (folder / OUR_FILE).exists() and (folder / "model.safetensors").exists()
    has_files = any(not path.name.startswith(".") for path in contents(folder))
    if folder.is_file() or (has_files and not is_model and metadata is None):
        raise InputError("it holds files that are not a lit_s2s model. Choose a new folder.", folder)
    with filling(folder) as draft:
        text = json.dumps({"format_version": FORMAT_VERSION, **config}, ensure_ascii=False, indent=2)
        (draft / "config.json").write_text(text + "\n", encoding="utf-8")
        save_tokenizer(tokenizer, draft)
        save_file(
            {name: tensor.cpu().contiguous() for name, tensor in tensors.items()},
            draft / "model.safetensors",
            None if metadata is None else {"note": json.dumps(metadata)},
        )
        shutil.copymode(draft / "config.json", draft / "model.safetensors")  # it is written for its owner alone


def read_metadata(folder: Path) -> dict[str, Any] | None:
    """None if the weights are missing or damaged."""
    try:
        with safe_open(folder / "model.safetensors", "pt") as file:
            return json.loads((file.metadata() or {}).get("note", "{}")) or {}
    except (OSError, SafetensorError, ValueError):
        return None


def check_version(version: object, path: object) -> None:
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise InputError(
            f"this has format version {version}, and this lit_s2s reads up to {FORMAT_VERSION}. Upgrade lit_s2s.", path
        )
