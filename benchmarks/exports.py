"""The recipes' models in the forms that contenders read."""

import subprocess
import sys
from pathlib import Path


def lit_s2s(*arguments: object) -> str:
    command = [sys.executable, "-m", "lit_s2s", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


def exported(output: Path, recipe: str, to: str = "transformers", *flags: str) -> Path:
    folder = output / "exports" / "".join([recipe, "-", to, *flags])
    if not folder.exists():
        lit_s2s("export", output / recipe, "--to", to, *flags, "--output", folder)
    return folder
