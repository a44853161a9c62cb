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
from lit_s2s.storage.atomic import replacing
from lit_s2s.tokenization.loading import OUR_FILE, save_tokenizer
from lit_s2s.tokenization.tokenizer import Tokenizer

FORMAT_VERSION = 1


def write_model(
    folder: Path, config: Mapping[str, Any], tensors: Mapping[str, Tensor], tokenizer: Tokenizer, metadata: Any = None
) -> None:
    """``metadata`` goes into the safetensors header, so that scores and weights are written atomically."""
    others = list(folder.iterdir()) if folder.is_dir() else []
    is_model = (folder / OUR_FILE).exists() and (folder / "model.safetensors").exists()
    if folder.is_file() or (not is_model and any(not path.name.startswith(".") for path in others)):
        raise InputError("it holds files that are not a lit_s2s model. Choose a new folder.", folder)
    with replacing(folder) as draft:
        draft.mkdir()
        text = json.dumps({"format_version": FORMAT_VERSION, **config}, ensure_ascii=False, indent=2)
        (draft / "config.json").write_text(text + "\n", encoding="utf-8")
        save_tokenizer(tokenizer, draft)
        save_file(
            {name: tensor.cpu().contiguous() for name, tensor in tensors.items()},
            draft / "model.safetensors",
            None if metadata is None else {"note": json.dumps(metadata)},
        )
        shutil.copymode(draft / "config.json", draft / "model.safetensors")  # it is written for its owner alone
        for extra in others:  # a user's notes, or a file manager's
            if not (draft / extra.name).exists():
                (shutil.copytree if extra.is_dir() else shutil.copy2)(extra, draft / extra.name)


def read_metadata(folder: Path) -> Any:
    try:
        with safe_open(folder / "model.safetensors", "pt") as file:
            return json.loads((file.metadata() or {}).get("note", "null"))
    except (OSError, SafetensorError):
        return None


def check_version(version: object, path: object) -> None:
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise InputError(
            f"this has format version {version}, and this lit_s2s reads up to {FORMAT_VERSION}. Upgrade lit_s2s.", path
        )
