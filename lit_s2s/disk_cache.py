"""Results that are slow to make, kept on disk under a fingerprint of what they were made from."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock


def fingerprint(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def cached(kind: str, key: str, make: Callable[[Path], None]) -> Path:
    """The folder that ``make`` filled. Of several processes one makes it; it gets its name only once it is whole."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "lit_s2s")
    folder = Path(os.environ.get("LIT_S2S_CACHE") or default).expanduser() / kind / key
    if folder.is_dir():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not folder.is_dir():
            draft = folder.with_suffix(".draft")
            shutil.rmtree(draft, ignore_errors=True)  # left by a process that was killed
            draft.mkdir()
            try:
                make(draft)
                for path in draft.iterdir():
                    with path.open("rb+") as file:
                        os.fsync(file.fileno())
                draft.rename(folder)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    return folder
