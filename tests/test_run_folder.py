"""A run owns its folder, and never ends in success with a model that does not load."""

import errno
import fcntl
import json
import os
import signal
import time

import pytest
from helpers import (
    CLASSIFIED,
    DOCUMENTS,
    ROOT,
    TINY_OVERRIDES,
    At,
    finish,
    new_run,
    outcome,
    python,
    start,
    write_jsonl,
)
from lightning.pytorch.callbacks import LambdaCallback
from torch.testing import assert_close

import lit_s2s
from lit_s2s.cli.run_folder import owning
from lit_s2s.errors import InputError

TRAIN = [*TINY_OVERRIDES, "task=ner", "data.train=ner.jsonl", "trainer.max_epochs=1"]


@pytest.fixture(autouse=True)
def _data(tmp_path):
    write_jsonl(tmp_path / "ner.jsonl", DOCUMENTS)
    write_jsonl(tmp_path / "classify.jsonl", CLASSIFIED)


def wait_for(path, process):
    while not path.exists():
        assert process.poll() is None, finish(process).err
        time.sleep(0.02)


def test_two_runs_that_start_in_the_same_second_get_two_folders(tmp_path):
    same_second = "import time, runpy; from hydra.core import utils; from datetime import datetime; "
    same_second += "utils.datetime = type('Frozen', (), {'now': lambda: datetime(2030, 1, 1)}); "
    same_second += f"runpy.run_path({str(ROOT / 'train.py')!r}, run_name='__main__')"
    tasks = ("ner", "classify")
    runs = [start("-c", same_second, *TRAIN, f"task={x}", f"data.train={x}.jsonl", cwd=tmp_path) for x in tasks]
    folders = [finish(run).out.split("The best model is in ")[1].split("/model")[0] for run in runs]
    assert sorted(folders) == ["runs/2030-01-01_00-00-00", "runs/2030-01-01_00-00-00_2"]
    assert [lit_s2s.load(tmp_path / folder).builder.task for folder in folders] == list(tasks)


@pytest.mark.parametrize(("live", "lock"), [([], ".lock"), (["-m", "seed=1,2"], "0/.lock")])
def test_a_live_folder_is_refused_and_that_of_a_killed_run_is_free(cli, tmp_path, live, lock):
    own = [*TRAIN, "output_dir=run", "resume=true"]
    first = start(ROOT / "train.py", *own, *live, "trainer.max_epochs=99999", cwd=tmp_path)
    try:
        wait_for(tmp_path / "run" / lock, first)
        wait_for((tmp_path / "run" / lock).with_name("config.yaml"), first)
        for second in ([], ["-m", "seed=1,2"], [f"output_dir=run/{os.path.dirname(lock)}"]):  # noqa: PTH120
            done = cli("train", *own, *second)
            assert (done.status, "another run is using this output_dir" in done.err) == (1, True), done.err
    finally:
        os.kill(first.pid, signal.SIGKILL)
        finish(first)
    for folder in (tmp_path / "run", (tmp_path / "run" / lock).parent):
        with owning(folder, lambda folder: None) as owned:
            assert owned == folder


def test_of_several_nodes_the_first_holds_the_lock_and_the_others_need_none(cli, tmp_path):
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", ROOT / "train.py"]
    with owning(tmp_path / "run", lambda folder: None):
        refused = python(*torchrun, *TRAIN, "output_dir=run", "resume=true", cwd=tmp_path)
    assert (refused.status, refused.err.count("another run is using")) == (1, 1), refused.err


def test_a_file_system_with_no_locks_gives_a_warning(cli, monkeypatch, tmp_path):
    flock = fcntl.flock

    def without_locks(descriptor, operation):
        if os.path.realpath(f"/dev/fd/{descriptor}").endswith("run/.lock"):
            raise OSError(errno.ENOLCK, "No locks available")
        flock(descriptor, operation)

    monkeypatch.setattr(fcntl, "flock", without_locks)
    done = cli("train", *TRAIN, "output_dir=run")
    assert (done.status, "has no locks" in done.err) == (0, True), done.err


@pytest.mark.parametrize("resume", ["resume=true", "resume=false"])
@pytest.mark.parametrize(("name", "sweep"), [("logs/metrics.csv", []), ("sweep.csv", ["-m", "seed=1,2"])])
def test_a_user_s_files_are_not_overwritten(cli, tmp_path, name, sweep, resume):
    (own := tmp_path / "run" / name).parent.mkdir(parents=True)
    own.write_text("mine")
    assert "Choose another" in cli("train", *TRAIN, *sweep, "output_dir=run", resume).err
    assert [path.read_text() for path in (tmp_path / "run").rglob("*") if path.is_file()] == ["mine"]


def test_a_launcher_s_log_may_lie_in_the_folder_and_a_refused_run_leaves_none(cli, tmp_path):
    (tmp_path / "run" / "logs").mkdir(parents=True)
    (tmp_path / "run" / "logs" / "slurm.out").touch()
    assert cli("train", *TRAIN, "output_dir=run").status == 0
    assert not list((tmp_path / "run").rglob(".*"))
    assert cli("train", *TRAIN, "data.train=missing.jsonl").status == 1
    assert not (tmp_path / "runs").exists()


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


@pytest.mark.parametrize("damage", [truncate, os.remove])
@pytest.mark.parametrize("name", ["config.json", "lit_s2s_tokenizer.json", "tokenizer.json"])
def test_a_damaged_config_or_tokenizer_is_written_again_and_the_best_weights_stay(tmp_path, name, damage, caplog):
    spoil = At(8, lambda: run.task.head.emit.bias.data[1].add_(50))
    settings = {"checkpoint": {"monitor": "loss"}}
    (run := new_run("crf", tmp_path / "run", callbacks=[spoil], **settings)).fit()
    assert run.best.step < run.history.step
    before = {path.name: path.read_bytes() for path in (tmp_path / "run" / "model").iterdir()}
    damage(tmp_path / "run" / "model" / name)
    new_run("crf", tmp_path / "run", **settings).fit()
    assert {path.name: path.read_bytes() for path in (tmp_path / "run" / "model").iterdir()} == before
    assert "has been written again" in caplog.text


@pytest.mark.parametrize("settings", [{}, {"max_epochs": 3}, {"limit_val_batches": 0}, {"optim": {"ema": 0.9}}])
def test_damaged_weights_are_replaced_and_the_scores_are_those_of_the_new_ones(tmp_path, settings, caplog):
    new_run("crf", tmp_path / "run", **settings | {"max_epochs": 2}).fit()
    truncate(tmp_path / "run" / "model" / "model.safetensors")
    new_run("crf", tmp_path / "run", **settings).fit()
    assert "its weights are damaged" in caplog.text
    found = outcome(tmp_path / "run")
    assert_close(found["best"], {name: found["last"][name] for name in found["best"]}, atol=0, rtol=0)
    if "limit_val_batches" not in settings:
        assert found["metrics"]["val/loss"] == found["log"][-1]["val/loss"]


def test_a_model_that_is_damaged_during_the_run_fails_it(tmp_path):
    damage = LambdaCallback(on_train_end=lambda *_: truncate(tmp_path / "run" / "model" / "model.safetensors"))
    run = new_run("crf", tmp_path / "run", callbacks=[damage])
    with pytest.raises(InputError, match="its weights are damaged"):
        run.fit()


def test_a_report_that_fails_costs_neither_the_scores_nor_the_run(cli, tmp_path):
    first = cli("train", *TRAIN, "output_dir=run")
    for name in ("report.html", "metrics.json"):
        (tmp_path / "run" / name).unlink()
    (tmp_path / "run" / "report.html").mkdir()
    done = cli("train", *TRAIN, "output_dir=run", "resume=true")
    assert (first.status, done.status, "The report was not written" in done.err) == (0, 0, True)
    assert "report.html" not in done.out
    assert "val/f1" in json.loads((tmp_path / "run" / "metrics.json").read_text())
