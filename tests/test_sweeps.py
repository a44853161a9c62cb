import csv
import json

import pytest
import yaml
from helpers import PAIRS, ROOT, TINY_OVERRIDES, python, write_jsonl

SETTINGS = [
    *TINY_OVERRIDES,
    "data.train=a.jsonl",
    "trainer.max_epochs=1",
    "data.batch_size=2",
    "checkpoint.monitor=loss",
]


def table(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_each_job_has_its_own_rate_on_every_rank_and_a_failure_stops_no_other(cli, tmp_path):
    write_jsonl(tmp_path / "a.jsonl", PAIRS)
    done = python(ROOT / "train.py", "-m", *SETTINGS, "optim.lr=1e30,1e-2", "trainer.devices=2", cwd=tmp_path)
    assert (done.status, done.err.count("has diverged"), "Traceback" in done.err) == (1, 1, False), done.err
    (folder,) = (tmp_path / "runs").iterdir()
    rows = table(folder / "sweep.csv")
    assert [row["status"] for row in rows] == ["done", "failed"]
    assert [line.split()[0] for line in done.out.splitlines()[:3]] == ["job", *(row["job"] for row in rows)]
    assert cli("train", *SETTINGS, "optim.lr=1e-2", "output_dir=alone").status == 0
    alone = json.loads((tmp_path / "alone" / "metrics.json").read_text())
    assert float(rows[0]["val/loss"]) == pytest.approx(alone["val/loss"], rel=1e-4)

    assert "resume=true" in cli("train", "-m", *SETTINGS, "seed=1,2", f"output_dir={folder}").err
    assert table(folder / "sweep.csv") == rows


def test_optuna_gets_the_metric_and_its_direction(cli, tmp_path):
    write_jsonl(tmp_path / "a.jsonl", PAIRS)
    search = ["sweep=optuna", "optim.lr=tag(log,interval(1e-4,1e-2))", "hydra.sweeper.n_trials=2", "output_dir=sweep"]
    assert cli("train", "-m", *SETTINGS, *search).status == 0
    best = yaml.safe_load((tmp_path / "sweep" / "optimization_results.yaml").read_text())
    losses = [float(row["val/loss"]) for row in table(tmp_path / "sweep" / "sweep.csv")]
    assert best["best_value"] == losses[0] < losses[1]
