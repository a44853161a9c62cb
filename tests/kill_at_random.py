"""Kills a two-device run at random moments, and resumes it each time: ``python tests/kill_at_random.py [PRECISION]``.

After each kill every file must open, and in the end the run must equal one that was never killed. It needs Linux.
"""

import csv
import json
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch
import yaml
from helpers import ROOT, TINY_OVERRIDES, finish, outcome, start, write_jsonl
from safetensors.torch import load_file
from torch.testing import assert_close

from lit_s2s.data.demo import bulletins

READERS = {
    ".ckpt": lambda path: torch.load(path, weights_only=True),
    ".safetensors": load_file,
    ".json": lambda path: json.loads(path.read_bytes()),
    ".yaml": lambda path: yaml.safe_load(path.read_bytes())["checkpoint"],
    ".csv": lambda path: [int(row["step"]) for row in csv.DictReader(path.read_text("utf-8-sig").splitlines())],
    ".html": lambda path: path.read_bytes().index(b"</html>"),
}
SETTINGS = [
    *TINY_OVERRIDES,
    *("task=ner", "data.train=train.jsonl", "data.val_size=20", "data.batch_size=4", "optim.lr=0.01", "optim.ema=0.9"),
    *("model.config.hidden_dropout_prob=0.1", "trainer.devices=2", "trainer.val_check_interval=4", "resume=true"),
    *("trainer.log_every_n_steps=1", "checkpoint.every_n_train_steps=3", "checkpoint.monitor=loss"),
]


def modified(path):
    return path.stat().st_mtime_ns if path.exists() else 0


def kill_once(folder, settings, rng):
    run, began = folder / "killed", modified(folder / "killed" / "config.yaml")
    first = start(ROOT / "train.py", *settings, "output_dir=killed", cwd=folder)
    while modified(run / "config.yaml") == began:  # until it has started to write
        assert first.poll() is None, finish(first).err
        time.sleep(0.01)
    time.sleep(rng.uniform(0, 1.5))
    during_write, deadline = rng.random() < 0.5, time.monotonic() + 5
    while during_write and time.monotonic() < deadline and not any([*run.glob(".*.draft"), *run.glob("*/.*.draft")]):
        pass
    assert first.poll() is None, "the run ended before it was killed"
    (second,) = map(int, Path(f"/proc/{first.pid}/task/{first.pid}/children").read_text().split())
    whom = rng.choice(["both ranks", "both ranks", "rank 0", "rank 1"])
    number = rng.choice([signal.SIGKILL] * 4 + [signal.SIGTERM, signal.SIGINT])
    os.kill({"both ranks": -first.pid, "rank 0": first.pid, "rank 1": second}[whom], number)
    sent, done = time.monotonic(), finish(first)
    assert done.status != 0 and "Traceback" not in done.err, done.err
    for path in run.rglob("*"):
        if path.is_file() and not any(part.startswith(".") for part in path.relative_to(run).parts):
            READERS[path.suffix](path)
    last = run / "checkpoints" / "last.ckpt"
    step = READERS[".ckpt"](last)["global_step"] if last.exists() else 0
    cut = any(run.rglob(".*.draft"))
    print(
        f"{number.name} to {whom}: ended in {time.monotonic() - sent:.1f} s, saved step {step}" + ", in a write" * cut
    )
    return number.name


def main(precision="32-true", kills=30):
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_jsonl(folder / "train.jsonl", bulletins.generate(0)[0][:420])
        settings = [*SETTINGS, f"trainer.max_steps={20 * kills}", f"trainer.precision={precision}"]
        sent = Counter(kill_once(folder, settings, rng) for _ in range(kills))
        for name in ("killed", "whole"):
            done = finish(start(ROOT / "train.py", *settings, f"output_dir={name}", cwd=folder))
            assert done.status == 0, done.err
        killed, whole = outcome(folder / "killed"), outcome(folder / "whole")
        assert_close(killed, whole, atol=0, rtol=0)
        assert not list((folder / "killed").rglob(".*"))
    print(f"{precision}: after {dict(sent)}, the last weights, best model, scores and log equal an unbroken run's.")


if __name__ == "__main__":
    main(*sys.argv[1:])
