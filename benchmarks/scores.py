"""Trains and scores the runs of docs/performance.md: ``python -m benchmarks.scores DIR``.

On two CPU cores all of them take more than a day. The same command resumes them, and keeps those that have ended.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]


class Recipe(NamedTuple):
    score: str  # a key of metrics.json
    settings: list[str]
    teacher: str | None = None  # another recipe


def _on_files(task: str, train: str, val: str, test: str | None = None) -> list[str]:
    files = {"train": train, "val": val, "test": test}
    return [f"task={task}", *(f"data.{split}=${{data_dir}}/{name}" for split, name in files.items() if name)]


_SPLITS = ("train", "dev", "test")
_WEIBO = _on_files("ner", *(f"weibo_ner/weiboNER_2nd_conll.{split}" for split in _SPLITS))
_AT_DEFAULTS = {
    "cmeie": Recipe("val/f1", ["task=relation", "data.train=${data_dir}/cmeie/CMeIE_dev.json", "data.val_size=300"]),
    "resume": Recipe("test/f1", _on_files("ner", *(f"resume_ner/{split}.char.bmes" for split in _SPLITS))),
    **{f"weibo-{seed}": Recipe("test/f1", [*_WEIBO, f"seed={seed}"]) for seed in range(3)},
    "cluener": Recipe("val/f1", _on_files("ner", "cluener/train.json", "cluener/dev.json")),
}
RECIPES = {
    **_AT_DEFAULTS,
    **{f"{name}-thorough": Recipe(x.score, [*x.settings, "experiment=thorough"]) for name, x in _AT_DEFAULTS.items()},
    "student": Recipe("test/f1", [*_AT_DEFAULTS["resume"].settings, "model.config.num_hidden_layers=4"], "resume"),
    "resume-lora": Recipe("test/f1", [*_AT_DEFAULTS["resume"].settings, "model.lora.rank=8"]),
    "stsb": Recipe(
        "test/spearman", _on_files("embed", *(f"stsb_zh/STS-B.{split}.data" for split in ("train", "valid", "test")))
    ),
    "people_daily": Recipe("val/f1", ["experiment=people_daily"]),
    "csl_title": Recipe("val/rougeL", ["experiment=csl_title"]),
}


def train(name: str, data: Path, output: Path) -> Path:
    """The run's folder, once it has ended."""
    recipe, folder = RECIPES[name], output / name
    if not (folder / "metrics.json").exists():
        own = [f"data_dir={data}", f"output_dir={folder}", "checkpoint.every_n_train_steps=50", "resume=true"]
        if recipe.teacher:
            own.append(f"distill.teacher={train(recipe.teacher, data, output)}")
        command = [sys.executable, str(ROOT / "train.py"), *recipe.settings, *own]
        if status := subprocess.run(command, stdout=sys.stderr).returncode:
            sys.exit(status)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scores", description=__doc__)
    parser.add_argument("data", type=Path, help="holds the data sets")
    parser.add_argument("--only", nargs="+", choices=RECIPES, metavar="RUN", help=", ".join(RECIPES))
    parser.add_argument("--output", type=Path, default=ROOT / "runs" / "scores")
    options = parser.parse_args()
    for name in options.only or RECIPES:
        score, folder = RECIPES[name].score, train(name, options.data, options.output)
        value = json.loads((folder / "metrics.json").read_text(encoding="utf-8"))[score]
        print(f"{name}: {score} {100 * value:.2f}", flush=True)


if __name__ == "__main__":
    main()
