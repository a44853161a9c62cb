"""What Windows does differently, forced on any host."""

import json
import os
import signal
import subprocess
import sys
import zipapp
from pathlib import Path

import pytest
from helpers import PAIRS, TINY_OVERRIDES, At, new_run, outcome, python, stopped, write_jsonl
from torch.testing import assert_close

from lit_s2s.cli import console, sweep
from lit_s2s.storage import atomic


@pytest.fixture
def open_elsewhere(monkeypatch):
    """File names, each with the number of times that Windows will refuse to replace or delete it."""
    refusals = {}

    def guarded(function, position):
        def call(*paths, **options):
            if refusals.get(name := Path(paths[position]).name) and Path(paths[position]).exists():
                refusals[name] -= 1
                raise PermissionError(13, "Access is denied", str(paths[position]))
            return function(*paths, **options)

        return call

    monkeypatch.setattr(os, "replace", guarded(os.replace, 1))
    monkeypatch.setattr(os, "unlink", guarded(os.unlink, 0))
    monkeypatch.setattr(atomic, "_RETRY_SECONDS", (0, 0))
    return refusals


def test_a_log_that_is_open_in_excel_costs_no_checkpoint_and_no_row(tmp_path, open_elsewhere, caplog):
    new_run("crf", tmp_path / "whole", max_epochs=3).fit()
    run = new_run("crf", tmp_path / "run", max_epochs=3)
    run.trainer.callbacks.append(At(5, lambda: open_elsewhere.update({"metrics.csv": 999})))
    assert "Step 10 is saved" in str(stopped(run, 10))
    assert caplog.text.count("metrics.csv is locked") == 1
    open_elsewhere.clear()
    new_run("crf", tmp_path / "run", max_epochs=3).fit()
    assert_close(outcome(tmp_path / "run"), outcome(tmp_path / "whole"), atol=0, rtol=0)
    assert not list(tmp_path.rglob("*-latest.csv"))


def test_a_virus_scanner_ends_no_run(tmp_path, open_elsewhere):
    open_elsewhere.update({"last.ckpt": 2, "model.safetensors": 2, "step-00000004.ckpt": 1})
    new_run("crf", tmp_path, max_epochs=3, checkpoint={"monitor": "loss"}).fit()
    assert not any(open_elsewhere.values())
    assert sorted(path.name for path in (tmp_path / "checkpoints").iterdir()) == ["last.ckpt", "step-00000012.ckpt"]


def test_a_sweep_needs_no_unix_signal_and_kills_no_job_on_ctrl_c(monkeypatch, tmp_path):
    job = "import os, signal, time; time.sleep(0.5); os.kill(os.getppid(), signal.SIGINT); time.sleep(0.5); exit(130)"
    start = subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda command, **options: start([sys.executable, "-c", job], **options))
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.delattr(signal, "SIGKILL")
    assert sweep.Sweep()._wait({}) == 130


def test_a_command_that_is_a_zip_application_starts_its_ranks(tmp_path):
    (tmp_path / "empty").mkdir()
    zipapp.create_archive(tmp_path / "empty", tmp_path / "lit-s2s.exe", main="lit_s2s.cli.main:main")
    settings = [f"data.train={write_jsonl(tmp_path / 'a.jsonl', PAIRS)}", "trainer.max_steps=1", "output_dir=run"]
    done = python("lit-s2s.exe", "train", *TINY_OVERRIDES, *settings, "trainer.devices=2", cwd=tmp_path)
    assert done.status == 0, done.err
    assert json.loads((tmp_path / "run" / "metrics.json").read_text())["val/count"] == 1


def test_a_command_to_paste_is_quoted_for_the_shell_of_its_system(monkeypatch):
    assert console.quoted("my runs/model") == "'my runs/model'"
    monkeypatch.setattr(sys, "platform", "win32")
    assert [console.quoted(path) for path in (r"runs\model", r"my runs\model")] == [r"runs\model", r'"my runs\model"']
