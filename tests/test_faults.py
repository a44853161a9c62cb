"""Runs that are stopped, killed or starved. ``kill_at_random.py`` is the long form of these."""

import contextlib
import json
import os
import pickle
import resource
import shutil
import signal
import time
from pathlib import Path

import pytest
import torch
from helpers import (
    PAIRS,
    ROOT,
    TINY_OVERRIDES,
    At,
    finish,
    fit,
    new_run,
    outcome,
    published,
    start,
    stopped,
    trainer,
    variant,
    write_jsonl,
)
from lightning.pytorch.callbacks import ModelCheckpoint
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.testing import assert_close

import lit_s2s
from lit_s2s.errors import InputError
from lit_s2s.storage.atomic import filling

ALL_OPTIONS = {"optim": {"ema": 0.9, "fgm": 0.2}, "accumulate_grad_batches": 2, "val_check_interval": 3}


@pytest.mark.parametrize("settings", [{}, ALL_OPTIONS, {"max_steps": 7, "max_epochs": -1, "val_check_interval": 5}])
def test_a_run_stopped_at_every_step_and_in_every_validation_equals_an_unbroken_one(tmp_path, settings):
    (whole := new_run("crf", tmp_path / "whole", **settings)).fit()
    validations = dict(whole.history.series("val/loss"))
    for step in range(1, whole.history.step + 1):
        stopped(new_run("crf", tmp_path / "steps", **settings), step)
        if step in validations:
            stopped(new_run("crf", tmp_path / "validations", **settings), step, validating=True)
    for name in ("steps", "validations", "whole"):  # a finished run stays as it is
        new_run("crf", tmp_path / name, **settings).fit()
    for name in ("steps", "validations"):
        assert_close(outcome(tmp_path / name), outcome(tmp_path / "whole"), atol=0, rtol=0)


def test_steps_lost_in_a_crash_leave_no_trace_in_any_log(tmp_path):
    def run(name):
        made = new_run("unilm-bert", tmp_path / name, log_every_n_steps=1)
        made.config["logger"] = {"kind": "tensorboard"}
        return made

    def board(name):
        events = EventAccumulator(str(tmp_path / name / "logs" / "tensorboard")).Reload()
        return {tag: [(e.step, e.value) for e in events.Scalars(tag)] for tag in ("train/loss", "val/loss")}

    run("whole").fit()
    stopped(run("broken"), 7, lambda: 1 / 0, by=ZeroDivisionError)
    run("broken").fit()
    assert_close(outcome(tmp_path / "broken"), outcome(tmp_path / "whole"), atol=0, rtol=0)
    assert board("broken") == board("whole")
    assert [step for step, _ in board("whole")["train/loss"]] == list(range(8))


def test_early_stopping_survives_a_resume_and_a_stopped_run_stays_stopped(tmp_path):
    settings = {"optim": {"lr": 0.0}, "checkpoint": {"patience": 2}, "max_epochs": 9}
    stopped(new_run("unilm-bert", tmp_path, **settings), 9)
    for _ in range(2):
        (run := new_run("unilm-bert", tmp_path, **settings)).fit()
        assert [step for step, _ in run.history.series("val/loss")] == [4, 8, 12]


def test_deleting_the_log_does_not_change_when_training_stops(tmp_path):
    settings = {"optim": {"lr": 0.0}, "checkpoint": {"patience": 2}, "max_epochs": 9}
    stopped(new_run("unilm-bert", tmp_path, **settings), 9)
    shutil.rmtree(tmp_path / "logs")
    (run := new_run("unilm-bert", tmp_path, **settings)).fit()
    assert run.history.step == 12


def test_a_plain_trainer_resumes_from_lightning_s_own_checkpoint(tmp_path):
    def trained(**resume):
        task, records = variant("crf", dropout=0.2, optim={"lr": 0.01})
        callbacks = [ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)]
        own = trainer(max_epochs=2, callbacks=callbacks, enable_checkpointing=True)
        own.fit(task, lit_s2s.TextDataModule(records, records, batch_size=2), **resume)
        return task.state_dict()

    assert_close(trained(), trained(ckpt_path=tmp_path / "epoch=0.ckpt"), atol=0, rtol=0)


def test_changed_settings_and_data_are_named(cli, tmp_path):
    write_jsonl(tmp_path / "a.jsonl", PAIRS)
    train = ["train", *TINY_OVERRIDES, "data.train=a.jsonl", "trainer.max_epochs=1", "output_dir=run", "resume=true"]
    assert cli(*train).status == 0
    before = {path: path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file()}
    assert "seed was 0 and is now 1; optim.lr was 5e-05 and is now 0.1" in cli(*train, "optim.lr=0.1", "seed=1").err
    write_jsonl(tmp_path / "a.jsonl", PAIRS[::-1])
    assert "the content of data.train" in cli(*train).err
    assert {path: path.read_bytes() for path in before} == before
    checkpoint = torch.load("run/checkpoints/last.ckpt", weights_only=True)
    del checkpoint["run"]["config"]["optim"]["layer_decay"]  # as if a later release had added that setting
    torch.save(checkpoint, "run/checkpoints/last.ckpt")
    write_jsonl(tmp_path / "moved.jsonl", PAIRS)
    done = cli(*train, "data.train=moved.jsonl", "trainer.max_epochs=2")
    assert done.status == 0
    assert "data.train was a.jsonl and is now moved.jsonl; trainer.max_epochs was 1 and is now 2" in done.err


@contextlib.contextmanager
def disk_that_fills():
    """Gives a function after which the system refuses to write more than 5 kB to any file."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        yield lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, before[1]))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(("validating", "written"), [(False, "step-00000008.ckpt"), (True, "model")])
def test_a_full_disk_leaves_the_last_checkpoint_and_model_whole(tmp_path, validating, written):
    settings = {"checkpoint": {"monitor": "loss"}}
    new_run("crf", tmp_path / "whole", **settings).fit()
    with disk_that_fills() as fill:
        error = stopped(new_run("crf", tmp_path / "run", **settings), 8, fill, validating=validating, by=InputError)
    assert f"{written}: there is no room" in str(error)
    assert not list(tmp_path.rglob("*.draft"))
    for saved in ("model", "checkpoints/last.ckpt"):
        assert len(lit_s2s.load(tmp_path / "run" / saved).predict("好")) == 1
    new_run("crf", tmp_path / "run", **settings).fit()
    assert_close(outcome(tmp_path / "run"), outcome(tmp_path / "whole"), atol=0, rtol=0)


def test_new_weights_replace_one_file_and_not_the_model_folder(tmp_path):
    places = set()
    for weights in "ab":
        with filling(tmp_path / "model") as draft:
            (draft / "config.json").write_text("{}")
            (draft / "model.safetensors").write_text(weights)
        places.add((tmp_path / "model").stat().st_ino)
    assert (len(places), (tmp_path / "model" / "model.safetensors").read_text()) == (1, "b")


def test_a_nan_loss_overwrites_no_checkpoint(tmp_path):
    run = new_run("crf", tmp_path, checkpoint={"every_n_train_steps": 1}, log_every_n_steps=50)
    error = stopped(run, 6, lambda: run.task.head.emit.bias.register_hook(lambda gradient: gradient * torch.nan))
    assert "diverged by step 6" in str(error)
    assert torch.load(run.last, weights_only=True)["global_step"] == 5
    for saved in (run.last, tmp_path / "model"):
        assert all(parameter.isfinite().all() for parameter in lit_s2s.load(saved).parameters())


@pytest.mark.parametrize(("validating", "setting"), [(False, "accumulate_grad_batches"), (True, "eval_batch_size")])
def test_running_out_of_memory_names_the_setting(tmp_path, validating, setting):
    error = stopped(new_run("crf", tmp_path), 4, lambda: torch.empty(2**55), validating=validating, by=InputError)
    assert setting in str(error)


@pytest.mark.parametrize(
    ("whom", "number", "status", "words"),
    [
        ("group", signal.SIGINT, 130, "Stopped by SIGINT"),
        ("second", signal.SIGKILL, 1, "has lost another rank"),
        ("first", signal.SIGKILL, -9, "resume=true"),
    ],
)
def test_two_devices_end_together_with_one_message(tmp_path, whom, number, status, words):
    write_jsonl(tmp_path / "a.jsonl", PAIRS * 999)
    settings = ["data.train=a.jsonl", "data.batch_size=2", "checkpoint.every_n_train_steps=5", "output_dir=run"]
    first = start(ROOT / "train.py", *TINY_OVERRIDES, *settings, "trainer.devices=2", cwd=tmp_path)
    while not (last := tmp_path / "run" / "checkpoints" / "last.ckpt").exists():
        assert first.poll() is None, finish(first).err
        time.sleep(0.05)
    (second,) = map(int, Path(f"/proc/{first.pid}/task/{first.pid}/children").read_text().split())
    os.kill({"group": -first.pid, "first": first.pid, "second": second}[whom], number)
    done = finish(first)
    assert "Traceback" not in done.err
    if whom == "second" and done.status == -signal.SIGKILL:  # Lightning's own watchdog has seen it first
        assert "terminated with code -9" in done.err
    else:
        assert (done.status, words in done.err) == (status, True), done.err
    step = torch.load(last, weights_only=True)["global_step"]
    assert whom != "group" or done.err.count(f"Step {step} is saved") == 1


class Bomb:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_nothing_that_is_loaded_runs_code(cli, tmp_path, monkeypatch):
    (tmp_path / "their_code.py").write_text("open('ran', 'w').close()\ndef split(text): return [text]\n")
    monkeypatch.syspath_prepend(tmp_path)
    fit(*variant("crf")).save("model")
    (task := fit(*variant("crf"))).trainer.save_checkpoint("good.ckpt")
    checkpoint = torch.load("good.ckpt", weights_only=True)
    torch.save(checkpoint | {"extra": Bomb()}, "pickled.ckpt")
    checkpoint["hyper_parameters"]["tokenizer"] = {"path": "model", "pre_tokenize": "their_code.split"}
    torch.save(checkpoint, "named.ckpt")
    saved = tmp_path / "model" / "lit_s2s_tokenizer.json"
    saved.write_text(json.dumps(json.loads(saved.read_text()) | {"pre_tokenize": "their_code.split"}))
    for kind in ("BertModel", "ElectraModel"):
        published(tmp_path / kind, kind)
        (tmp_path / kind / "model.safetensors").unlink()
        (tmp_path / kind / "pytorch_model.bin").write_bytes(pickle.dumps(Bomb(), 2))
    published(tmp_path / "remote", "ElectraModel", auto_map={"AutoModel": "their_code.Model"})

    assert lit_s2s.NerModule("remote", labels=["X"]).embed("好").shape == (1, 16)
    for attempt in (
        *(lambda name=name: lit_s2s.load(name).predict("好") for name in ("model", "pickled.ckpt", "named.ckpt")),
        *(lambda name=name: type(task).load_from_checkpoint(name) for name in ("pickled.ckpt", "named.ckpt")),
        *(
            lambda name=name: type(task)(name, labels=["X"]).predict("好")
            for name in ("model", "BertModel", "ElectraModel")
        ),
    ):
        with pytest.raises(InputError):
            attempt()
    assert not (tmp_path / "ran").exists()
    assert len(cli("predict", "model", "--text", "好", "--pre-tokenize", "their_code.split").records()) == 1
    assert (tmp_path / "ran").exists()


def test_a_model_with_no_checkpoint_is_not_trained_over(tmp_path):
    new_run("crf", tmp_path).fit()
    (tmp_path / "checkpoints" / "last.ckpt").unlink()
    with pytest.raises(InputError, match="a model but no checkpoint"):
        new_run("crf", tmp_path)


def test_max_time_in_mid_step_saves_the_last_whole_step_and_restarts_its_clock_on_resume(tmp_path):
    def run(seconds):
        made = new_run("crf", tmp_path, accumulate_grad_batches=2, max_time={"seconds": seconds})
        return made, made.trainer.callbacks[[type(c).__name__ for c in made.trainer.callbacks].index("Timer")]

    first, timer = run(900)
    first.trainer.callbacks.append(At(3, lambda: setattr(timer, "_offset", 900)))
    first.fit()
    assert torch.load(first.last, weights_only=True)["global_step"] == 2
    (second := run(900)[0]).fit()
    assert second.history.step == 8
