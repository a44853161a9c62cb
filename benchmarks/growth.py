"""Time and peak memory of large jobs on tiny models: ``python -m benchmarks.growth``. It needs Linux or macOS.

Each job is a whole command in a process of its own, on generated data.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

HAN = [chr(0x4E00 + number) for number in range(3000)]
_SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
TINY = ["model.pretrained=null", "trainer.precision=32", *(f"model.config.{key}={x}" for key, x in _SIZES.items())]
ONE_STEP = ["trainer.max_steps=1", "trainer.limit_val_batches=0"]

Row = tuple[str, float, float, str]  # the job, its seconds, its peak in GB, and a remark
rng = random.Random(0)


def text(length: int) -> str:
    return "".join(rng.choices(HAN, k=length))


def write(name: str, lines: Iterable[object]) -> str:
    with Path(name).open("w", encoding="utf-8") as file:
        file.writelines(f"{x if isinstance(x, str) else json.dumps(x, ensure_ascii=False)}\n" for x in lines)
    return name


def run(*arguments: object) -> tuple[float, float]:
    """Seconds and peak GB. This process stays small, because a child's peak begins at its parent's size."""
    began, command = time.perf_counter(), [sys.executable, "-m", "lit_s2s", *map(str, arguments)]
    with Path("log.txt").open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} has failed:\n{Path('log.txt').read_text(errors='replace')[-3000:]}")
    return time.perf_counter() - began, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def train(task: str, data: str, folder: str, *settings: str) -> tuple[float, float]:
    return run("train", f"task={task}", f"data.train={data}", f"output_dir={folder}", *TINY, *settings)


def pairs() -> Iterator[Row]:
    for count in (100_000, 1_000_000):
        lengths = (rng.randint(5, 14) for _ in range(count))
        data = write(f"{count}.tsv", (f"{text(length)}\t{text(length)}" for length in lengths))
        yield f"{count:,} couplets, through the first step", *train("seq2seq", data, f"p{count}", *ONE_STEP), size(data)


def sentences() -> Iterator[Row]:
    def sentence() -> str:
        tags = ["O"] * rng.randint(20, 70)
        for start in rng.sample(range(0, len(tags) - 3, 4), 2):
            label = rng.choice(("LOC", "ORG", "PER"))
            tags[start : start + 3] = f"B-{label}", f"I-{label}", f"I-{label}"
        return "".join(f"{character} {tag}\n" for character, tag in zip(text(len(tags)), tags, strict=True))

    data = write("sentences.bio", (sentence() for _ in range(200_000)))
    yield "200,000 NER sentences, through the first step", *train("ner", data, "sentences", *ONE_STEP), size(data)


def documents() -> Iterator[Row]:
    """Models that have learned to find one fact in every 13 characters, of 10 entity types or 44 predicates."""

    def fact(kind: int) -> str:
        subject, obj = "甲" + rng.choice(HAN[2000:2300]), "乙" + rng.choice(HAN[2300:2600])
        return subject + HAN[1000 + kind] + obj + "".join(rng.choices("天地，。", k=8))

    def record() -> dict[str, object]:
        facts = {kind: fact(kind) for kind in rng.sample(range(44), rng.choice((1, 2, 2, 3, 20)))}
        entities = [[13 * number, 13 * number + 3, f"t{kind % 10}"] for number, kind in enumerate(facts)]
        triples = [[line[:2], f"p{kind}", line[3:5]] for kind, line in facts.items()]
        return {"text": "".join(facts.values()), "entities": entities, "triples": triples}

    data = write("facts.jsonl", (record() for _ in range(4000)))
    heads = {"CRF": ("ner",), "GlobalPointer": ("ner", "task.head=global_pointer")}
    heads["relations"] = ("relation", "task.max_distance=217")
    for name, (task, *settings) in heads.items():
        rates = "optim.lr=5e-3", "optim.head_lr=5e-3", "data.batch_size=8"
        train(task, data, name, *settings, *rates, "model.config.positions=rotary")
        for length in (100_000, 1_000_000):
            document = write("document.txt", ["".join(fact(n % 44) for n in range(length // 13 + 1))[:length]])
            measured = run("predict", name, "--input", document, "--output", "found.jsonl")
            found = Path("found.jsonl").read_bytes().count(b'"label"' if task == "ner" else b'"subject"')
            yield f"One document of {length:,} characters, {name}", *measured, f"{found:,} found"


def classes() -> Iterator[Row]:
    data = write("classes.jsonl", ({"text": text(20), "label": f"类{number % 5000}"} for number in range(12_000)))
    measured = train("classify", data, "classes", "trainer.max_steps=1", "data.val_size=2000")
    yield "5,000 classes, one step and 2,000 validation records", *measured, f"report {size('classes/report.html')}"


def entity_types() -> Iterator[Row]:
    records = ({"text": text(50), "entities": [[3, 6, f"t{number % 200}"]]} for number in range(2000))
    data = write("types.jsonl", records)
    for head in ("crf", "softmax"):
        measured = train("ner", data, head + "200", f"task.head={head}", "trainer.max_steps=1", "data.val_size=32")
        yield f"200 entity types, {head}: one step and one validation batch", *measured, ""


def size(name: str) -> str:
    return f"{Path(name).stat().st_size / 1e6:.2f} MB"


JOBS: dict[str, Callable[[], Iterator[Row]]] = {
    job.__name__: job for job in (pairs, sentences, documents, classes, entity_types)
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.growth", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=JOBS)
    names = parser.parse_args().only or JOBS
    print("| Job | Time | Peak | |\n| --- | --- | --- | --- |")
    with TemporaryDirectory() as scratch, chdir(scratch):
        os.environ |= {"LIT_S2S_CACHE": str(Path(scratch, "cache")), "CUDA_VISIBLE_DEVICES": "-1"}
        for job, seconds, gigabytes, remark in (row for name in names for row in JOBS[name]()):
            print(f"| {job} | {seconds:.0f} s | {gigabytes:.2f} GB | {remark} |", flush=True)


if __name__ == "__main__":
    main()
