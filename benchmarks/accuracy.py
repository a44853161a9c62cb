"""What the fast routes cost in score."""

import json
from pathlib import Path

from benchmarks.exports import exported, lit_s2s


def table(data: Path, output: Path) -> str:
    resume, titles = data / "resume_ner" / "test.char.bmes", output / "titles.tsv"
    lines = (data / "csl_ts" / "dev.tsv").read_text(encoding="utf-8").splitlines(keepends=True)
    titles.write_text("".join(lines[:300]), encoding="utf-8")
    rows = ["| Model, score | float32 | int8 | ONNX int8 |", "| --- | --- | --- | --- |"]
    for recipe, file, metric in (("resume", resume, "f1"), ("student", resume, "f1"), ("csl_title", titles, "rougeL")):
        routes = [[output / recipe], [output / recipe, "--precision", "int8"]]
        if metric == "f1":
            routes.append([exported(output, recipe, "onnx", "--int8")])
        scores = (json.loads(lit_s2s("evaluate", model, file, *options))[metric] for model, *options in routes)
        rows.append(f"| {recipe}, {metric} | {' | '.join(f'{100 * score:.2f}' for score in scores)} |")
    return "\n".join(rows)
