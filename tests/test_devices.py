"""The device count changes nothing but speed. Every rank here is a real process."""

import json
import socket

import on_ranks
import pytest
import torch
from helpers import (
    DOCUMENTS,
    PAIRS,
    ROOT,
    TINY_OVERRIDES,
    VARIANTS,
    finish,
    fit,
    outcome,
    published,
    python,
    start,
    variant,
    write_jsonl,
)
from torch.testing import assert_close

import lit_s2s
from lit_s2s.cluster import launched_as


@pytest.fixture(scope="module")
def on_one_device(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    published(folder / "base")  # with a pooler and a next-sentence head, which we do not train
    return folder, on_ranks.run(1, folder / "one", folder / "base")


@pytest.mark.parametrize("devices", [2, 3])
def test_a_plain_trainer_gives_the_gradients_and_scores_of_one_device(tmp_path, subtests, on_one_device, devices):
    folder, expected = on_one_device
    done = python(on_ranks.__file__, devices, tmp_path, folder / "base")
    assert done.status == 0, done.err
    results = torch.load(tmp_path / "results.pt")
    assert all(f"{name} under FSDP" in results if devices == 2 else name in results for name in VARIANTS)
    for scenario, result in results.items():
        with subtests.test(scenario):
            assert_close(result, expected[scenario], atol=5e-5, rtol=1e-3)
    assert results["crf"]["scores"]["count"] == results["one right in five"]["scores"]["count"] == 5
    assert results["one right in five"]["scores"]["exact_match"] == pytest.approx(0.2)
    assert len(results["pretrained NerModule"]["gradients"]) == 3
    for name in sorted(VARIANTS.keys() & results.keys()):
        with subtests.test(f"{name} as saved"):
            assert_close(*(lit_s2s.load(x / name).embed("你好") for x in (tmp_path, folder / "one")), atol=2e-3, rtol=0)
    assert lit_s2s.load(tmp_path / "kept" / "NerModule.ckpt").labels == ["LOC", "ORG", "PER"]


def test_the_commands_on_two_devices(cli, tmp_path):
    data = write_jsonl(tmp_path / "数据" / "训练,1.jsonl", DOCUMENTS)
    settings = ["task=ner", *TINY_OVERRIDES, "data.batch_size=3", "trainer.max_epochs=2", "checkpoint.patience=1"]
    settings += [f"data.{split}=数据/{data.name}" for split in ("train", "val", "test")]
    assert cli("train", *settings, "output_dir=one").status == 0
    done = python(ROOT / "train.py", *settings, "trainer.devices=2", cwd=tmp_path)
    assert done.status == 0, done.err
    assert [line.split()[0] for line in done.err.splitlines() if "%" not in line] == [
        *("Data:", "Model:", "Step", "Step", "Trained")
    ]
    (run,) = (tmp_path / "runs").iterdir()
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics == pytest.approx(json.loads((tmp_path / "one" / "metrics.json").read_text()), rel=1e-4)

    lines = ["你好", "张三在北京", "", "我爱上海的夜景", "你好", "今天下雪", "好"]
    (tmp_path / "in.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")
    predict = ["predict", run / "model", "--input", "in.txt", "--batch-size", 2]
    done = python("-m", "lit_s2s", *predict, "--devices", 2, "--output", "two.csv", cwd=tmp_path, PYTHONHASHSEED="5")
    assert (done.status, done.out) == (0, "")
    assert cli(*predict, "--output", "one.csv").status == 0
    assert (tmp_path / "two.csv").read_bytes() == (tmp_path / "one.csv").read_bytes()
    assert [next(iter(row.values())) for row in cli(*predict).records()] == lines

    evaluate = ["evaluate", run, data, "--batch-size", 2, "--errors"]
    (scores,) = python("-m", "lit_s2s", *evaluate, "two.jsonl", "--devices", 2, cwd=tmp_path).records()
    assert scores == pytest.approx(cli(*evaluate, "one.jsonl").records()[0])
    errors = (tmp_path / "two.jsonl").read_bytes()
    assert errors == (tmp_path / "one.jsonl").read_bytes() and len(errors.splitlines()) > 3
    assert (scores["count"], scores["f1"]) == (7, metrics["test/f1"])


@pytest.mark.parametrize("launcher", ["torchrun", "SLURM"])
def test_two_nodes_give_the_run_of_one_process(cli, tmp_path, launcher):
    write_jsonl(tmp_path / "a.jsonl", PAIRS)
    settings = [*TINY_OVERRIDES, "data.train=a.jsonl", "data.test=a.jsonl", "data.batch_size=3", "optim.lr=0.01"]
    settings += ["data.max_target_length=6", "trainer.log_every_n_steps=1"]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    command = [ROOT / "train.py", *settings, "output_dir=nodes"]
    if launcher == "torchrun":
        shape = ["--nnodes", 2, "--nproc-per-node", 1, "--master-addr", "127.0.0.1", "--master-port", port]
        torchrun = ["-m", "torch.distributed.run", *shape, "--node-rank"]
        nodes = [start(*torchrun, node, *command, cwd=tmp_path) for node in range(2)]
    else:  # the variables that srun sets
        job = {"SLURM_NTASKS": "2", "SLURM_NNODES": "2", "SLURM_NTASKS_PER_NODE": "1", "SLURM_LOCALID": "0"}
        job |= {"SLURM_JOB_NAME": "train", "SLURM_NODELIST": "127.0.0.1", "MASTER_PORT": port}
        nodes = [start(*command, "trainer=fsdp", cwd=tmp_path, **job, SLURM_PROCID=n, SLURM_NODEID=n) for n in "01"]
    first, second = map(finish, nodes)
    assert (first.status, second.status, second.out) == (0, 0, ""), first.err + second.err
    assert "Devices: 2 x cpu" in first.err
    assert cli("train", *settings, "output_dir=one").status == 0
    ours, alone = outcome(tmp_path / "nodes"), outcome(tmp_path / "one")
    assert_close([ours["log"], ours["metrics"]], [alone["log"], alone["metrics"]], atol=1e-4, rtol=1e-4)
    assert ours["best"].keys() == alone["best"].keys()


def test_a_launcher_needs_a_named_folder_and_no_sweep(cli, monkeypatch):
    for name, value in {"SLURM_NTASKS": "2", "SLURM_PROCID": "0", "ENVIRONMENT": "BATCH"}.items():
        monkeypatch.setenv(name, value)
    assert launched_as() is None  # a batch script with no srun
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    assert "Set output_dir" in cli("train").err
    assert "Leave out -m" in cli("train", "-m", "seed=1,2").err


def test_a_notebook_gets_its_trained_model_back(tmp_path):
    script = (
        "from helpers import *; task, records = variant('crf', optim={'lr': 0.01}); "
        "fit(task, records, devices=2, strategy='ddp_notebook').save('model'); print(task.scores['loss']); "
        "data = lit_s2s.TextDataModule(test=records[:3]); "
        "trainer(devices=2, strategy='ddp_notebook').test(task, data, verbose=False); assert task.scores['count'] == 3"
    )
    done = python("-c", script, cwd=tmp_path)
    assert done.status == 0, done.err
    alone = fit(*variant("crf", optim={"lr": 0.01}))
    assert float(done.out.split()[-1]) == pytest.approx(alone.scores["loss"], rel=1e-3)
    assert lit_s2s.load(tmp_path / "model")(DOCUMENTS).loss.item() == pytest.approx(alone.scores["loss"], rel=1e-3)
