"""Each branch that hardware picks, forced on whatever host this is. ``test_gpu.py`` needs the real thing."""

import csv
import itertools
import logging

import pytest
import torch
import torch.nn.functional as F
from helpers import (
    DOCUMENTS,
    PAIRS,
    TINY_OVERRIDES,
    TOKENS,
    fit,
    new_run,
    published,
    python,
    trainer,
    variant,
    write_jsonl,
)
from lightning.pytorch.callbacks import LambdaCallback
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import lit_s2s
from lit_s2s import InputError, hardware
from lit_s2s.hardware import Machine
from lit_s2s.nn import lm_loss
from lit_s2s.nn.backbones.hf import TAKES_4D_MASK
from lit_s2s.nn.backbones.hf_generators import TAKES_EMPTY_CACHE
from lit_s2s.nn.packing import pack
from lit_s2s.processing.base import Tokens
from lit_s2s.training.callbacks import history
from lit_s2s.training.trainer import build_trainer, hardware_arguments

MACHINES = {
    "old CPU": {},
    "new CPU": {"cpu_bf16": True},
    "T4": {"gpu": "cuda", "gpu_count": 1, "nccl": True},
    "two A100s": {"gpu": "cuda", "gpu_count": 2, "gpu_bf16": True, "cpu_bf16": True, "nccl": True},
    "two GPUs on Windows": {"gpu": "cuda", "gpu_count": 2, "gpu_bf16": True},
    "Mac": {"gpu": "mps", "gpu_count": 1},
}


def chosen(name="crf", is_demo=False, **given):
    return hardware_arguments(variant(name)[0], {"precision": "auto", **given}, training=True, is_demo=is_demo)


@pytest.mark.parametrize(
    ("host", "name", "given", "accelerator", "precision"),
    [
        ("old CPU", "crf", {}, "cpu", "32-true"),
        ("old CPU", "crf", {"devices": 2}, "cpu", "32-true"),
        ("new CPU", "crf", {}, "cpu", "bf16-mixed"),
        ("T4", "crf", {}, "cuda", "16-mixed"),
        ("T4", "seq2seq-t5", {}, "cuda", "32-true"),
        ("T4", "crf", {"strategy": "fsdp"}, "cuda", "32-true"),
        ("T4", "crf", {"accelerator": "cpu", "devices": 2}, "cpu", "32-true"),
        ("two A100s", "seq2seq-t5", {"devices": 2}, "cuda", "bf16-mixed"),
        ("two A100s", "crf", {"devices": [1], "accelerator": "gpu", "precision": 32}, "cuda", "32-true"),
        ("two A100s", "crf", {"devices": -1, "precision": "bf16"}, "cuda", "bf16-mixed"),
        ("Mac", "crf", {}, "mps", "32-true"),
        ("Mac", "crf", {"devices": 2}, "cpu", "32-true"),
    ],
)
def test_the_defaults_on_each_machine(machine, host, name, given, accelerator, precision):
    machine(**MACHINES[host])
    assert chosen(name, **given) == {
        "accelerator": accelerator,
        "precision": precision,
        "strategy": given.get("strategy", "auto"),
    }


@pytest.mark.parametrize(("host", "devices"), [("old CPU", 2), ("T4", 2), ("two A100s", 3), ("Mac", 2)])
def test_a_demo_with_too_few_gpus_runs_on_cpu_processes_and_says_so(machine, caplog, host, devices):
    machine(**MACHINES[host])
    with caplog.at_level(logging.INFO, "lit_s2s"):
        built = build_trainer(variant("crf")[0], {"devices": devices}, training=True, is_demo=True)
    assert [device.type for device in built.strategy.parallel_devices] == ["cpu"] * devices
    assert f"on {devices} CPU processes" in caplog.text


@pytest.mark.parametrize(
    ("host", "setting", "message"),
    [
        ("T4", "devices=2", "has 1. Set trainer.devices=1, or trainer.accelerator=cpu"),
        ("two A100s", "devices=[0,2]", "needs 3 GPUs"),
        ("old CPU", "accelerator=gpu", "or set trainer.accelerator=cpu"),
        ("Mac", "accelerator=cuda", "finds none of that kind"),
        ("Mac", "precision=64", "no float64"),
        ("T4", "precision=16-true", "Set the precision to 16-mixed"),
        ("two A100s", "precision=transformer-engine", "replaces a model's layers"),
        ("two A100s", "precision=transformer-engine-float16", "replaces a model's layers"),
        ("old CPU", "precision=bf16mixed", "Did you mean bf16-mixed?"),
        ("two GPUs on Windows", "strategy=fsdp", "needs NCCL"),
    ],
)
def test_what_a_machine_cannot_do_is_refused_before_training(cli, tmp_path, machine, host, setting, message):
    machine(**MACHINES[host])
    done = cli("train", *TINY_OVERRIDES, f"data.train={write_jsonl(tmp_path / 'a.jsonl', PAIRS)}", f"trainer.{setting}")
    assert (done.status, len(done.err.splitlines())) == (1, 1)
    assert message in done.err


def test_several_gpus_with_no_nccl_use_gloo(machine):
    machine(**MACHINES["two GPUs on Windows"])
    assert chosen()["strategy"].process_group_backend == "gloo"
    assert chosen(devices=1)["strategy"] == chosen(devices=[1])["strategy"] == "auto"


def test_the_accelerator_flag_and_the_device_of_load(cli, machine):
    fit(*variant("crf")).save("model")
    on_cpu = cli("predict", "model", "--text", "张三").records()
    assert "or set --accelerator cpu" in cli("predict", "model", "--text", "张三", "--accelerator", "gpu").err
    assert lit_s2s.load("model", device="auto", precision="auto").predict("张三") == on_cpu
    for device, message in (("cuda", "finds no device cuda"), ("gpu", "Choose from: auto, cpu, cuda")):
        with pytest.raises(InputError, match=message):
            lit_s2s.load("model", device=device)

    machine(**MACHINES["two A100s"])
    assert cli("predict", "model", "--text", "张三", "--accelerator", "cpu").records() == on_cpu
    assert "Set --devices 2, or --accelerator cpu" in cli("predict", "model", "--text", "张三", "--devices", 3).err
    assert lit_s2s.load("model").predict("张三") == on_cpu
    assert lit_s2s.Predictor("model", precision="auto").precision == "bf16-mixed"
    assert hardware.choose_device(Machine(**MACHINES["Mac"]), "auto") == torch.device("mps")
    with pytest.raises(InputError, match="finds no device cuda:2"):
        lit_s2s.load("model", device="cuda:2")


def test_half_precision_weights_round_no_gold_value_or_count():
    records = [{"text": "好", "label": 2000.25 + number} for number in range(301)]
    task = fit(variant("classify", kind="regression", optim={"lr": 0.0, "head_lr": 0.0})[0], records, 301)
    exact = task.scores
    data = lit_s2s.TextDataModule(val=records, eval_batch_size=1)
    trainer(precision="bf16-true").validate(task, data, verbose=False)
    assert (task.scores["count"], task.scores["loss"]) == (301, pytest.approx(exact["loss"], rel=1e-3))


@pytest.mark.parametrize("algorithm", ["norm", "value"])
def test_gradients_are_clipped_in_bf16(algorithm):
    sizes = []

    def measure(trainer, task, optimizer):  # the step is over, and its gradients are about to be cleared
        if task.head.emit.bias.grad is not None:
            gradients = torch.cat([parameter.grad.flatten() for parameter in task.parameters()])
            sizes.append(gradients.norm() if algorithm == "norm" else gradients.abs().max())

    clipping = {"gradient_clip_val": 0.01, "gradient_clip_algorithm": algorithm}
    fit(*variant("crf"), precision="bf16-mixed", callbacks=[LambdaCallback(on_before_zero_grad=measure)], **clipping)
    assert sizes == [pytest.approx(0.01, rel=1e-3)]


@pytest.mark.parametrize("fused", [False, True])
def test_a_run_resumes_with_the_optimizer_kernels_of_its_new_machine(tmp_path, monkeypatch, fused):
    for epochs, has_fused in ((1, not fused), (2, fused)):
        monkeypatch.setattr(hardware, "has_fused_optimizer", lambda *_, answer=has_fused: answer)
        (run := new_run("crf", tmp_path, max_epochs=epochs)).fit()
    assert {group["fused"] for group in run.trainer.optimizers[0].param_groups} == {fused or None}


def test_the_choices_that_follow_the_device_type():
    devices = ("cpu", "cuda", "mps")
    assert [hardware.has_fused_optimizer(device, "16-mixed") for device in devices] == [True, True, False]
    assert [hardware.has_fused_optimizer(device, "32-true") for device in devices] == [True, True, True]
    assert [hardware.has_fused_attention_dropout(device) for device in devices] == [False, True, False]
    assert [hardware.steps_between_signal_checks(device, 2) for device in devices[:2]] == [1, 10]
    torch.backends.cuda.enable_cudnn_sdp(True)
    fit(*variant("crf"), max_epochs=0)
    assert not torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize("has_fused_dropout", [False, True])
def test_both_attention_paths_agree_and_a_full_block_gets_no_mask(tmp_path, monkeypatch, has_fused_dropout):
    reference, masks, attend = published(tmp_path, "BertModel"), [], F.scaled_dot_product_attention
    rows = [[5] * 60, [6] * 60, [7] * 9, [8] * 7]
    expected = torch.cat([reference(torch.tensor([row])).last_hidden_state[0] for row in rows])
    monkeypatch.setattr(hardware, "has_fused_attention_dropout", lambda device_type: has_fused_dropout)
    monkeypatch.setattr(F, "scaled_dot_product_attention", lambda *x: masks.append(x[3] is not None) or attend(*x))
    encoder = lit_s2s.load_encoder(tmp_path, attention_probs_dropout_prob=1e-9).train()
    assert_close(encoder.encode(pack([Tokens(row, range(len(row))) for row in rows])), expected, atol=1e-4, rtol=0)
    assert masks == ([False, True] * 2 if has_fused_dropout else [])


def test_on_apples_gpu_transformers_attends_without_the_fused_kernel():
    task = fit(*variant("crf-electra"), max_epochs=0)
    task._device = torch.device("mps")
    task.on_train_start()
    assert task.backbone.model.config._attn_implementation == "eager"


@pytest.mark.parametrize("architecture", [*TAKES_4D_MASK, *TAKES_EMPTY_CACHE])
def test_avoiding_the_host_waits_of_transformers_changes_no_loss(architecture, monkeypatch):
    kinds = {"t5": "seq2seq-t5", "mt5": "seq2seq-t5", "bart": "seq2seq-bart", "gpt2": "seq2seq-gpt2"}
    module, records = (lit_s2s.NerModule, DOCUMENTS)
    if architecture in kinds or architecture in TAKES_EMPTY_CACHE:
        module, records = lit_s2s.Seq2SeqModule, PAIRS
    config = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.3}
    if architecture in kinds:
        config = variant(kinds[architecture])[0].builder.config
    elif architecture in TAKES_EMPTY_CACHE:
        config |= {"num_key_value_heads": 2, "intermediate_size": 8}
    task = fit(module(None, architecture=architecture, config=config), records, max_epochs=0).eval()
    batch, loss = task.collate(records), task(records).loss
    for place in ("hf.TAKES_4D_MASK", "hf_generators.TAKES_EMPTY_CACHE"):
        monkeypatch.setattr(f"lit_s2s.nn.backbones.{place}", ())
    assert_close(loss, task(records).loss)
    monkeypatch.undo()
    assert task.train().to("meta").training_step(batch.to("meta"), 0).is_meta  # which has no value to wait for


@pytest.mark.parametrize(("kind", "config"), [("BertModel", {"max_position_embeddings": 999}), ("GPT2LMHeadModel", {})])
def test_a_model_is_built_on_the_cpu_whatever_the_default_device(tmp_path, kind, config):
    published(tmp_path, kind)
    task = lit_s2s.Seq2SeqModule(tmp_path, config=config)
    with torch.device("meta"):  # as Lightning makes the GPU the default
        task.configure_model()
    assert task(PAIRS).loss.isfinite()


def test_nezha_sums_in_float32_under_bf16():
    class Sums(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if "scatter_add" in str(operator):
                dtypes.append(args[0].dtype)
            return operator(*args, **(kwargs or {}))

    task, dtypes = fit(*variant("unilm-nezha"), max_epochs=0), []
    with Sums(), torch.autocast("cpu", torch.bfloat16):
        task(PAIRS[:1]).loss.backward()
    assert dtypes == [torch.float32] * 4  # the key term and the value term, in two layers


def test_the_chunked_loss_does_not_overflow_in_fp16(monkeypatch):
    monkeypatch.setattr(lm_loss, "_CHUNK_LOGITS", 1)
    monkeypatch.setattr(lm_loss, "_MIN_ROWS", 333)
    features, labels = torch.full((666, 4), 250.0), torch.zeros(666, dtype=torch.long)
    weight = torch.zeros(len(TOKENS), 4, requires_grad=True)
    with torch.autocast("cpu", torch.float16):
        loss = lm_loss.OutputLayer(weight, None).loss_sum(features, labels)
    expected = F.cross_entropy(features @ weight.T, labels)
    assert_close(*(torch.autograd.grad(x, weight) for x in (loss / 666, expected)), rtol=0.01, atol=0)


def test_the_logged_speed_counts_the_time_between_steps_but_not_validation(tmp_path, monkeypatch):
    run, batches = new_run("classify", tmp_path, batch_size=7, max_epochs=4), itertools.count(1)
    clock, collate = [0], run.task.collate_examples

    def slow_collate(examples):  # one second for a training batch, and an hour in validation
        clock[0] += 1 if run.trainer.training else 3600 * next(batches)
        return collate(examples)

    run.task.collate_examples = slow_collate
    monkeypatch.setattr(history.time, "perf_counter", lambda: clock[0])
    run.fit()
    with run.history.path.open(encoding="utf-8-sig") as file:
        speeds = [row[history.SPEED] for row in csv.DictReader(file) if row[history.SPEED]]
    assert speeds == [str(sum(len(pair["source"]) + 2 for pair in PAIRS))] * 2


def test_a_rank_that_fails_alone_runs_no_exit_hook(tmp_path):
    """NCCL's hook would wait for the other ranks, for ever."""
    (tmp_path / "script.py").write_text(
        "import atexit, os, threading, torch\n"
        "from lit_s2s.cli.main import train\n"
        "from lit_s2s.tasks.ner import NerModule\n"
        "atexit.register(threading.Event().wait)\n"
        "if os.environ.get('LOCAL_RANK') == '1':\n"
        "    NerModule.training_step = lambda *_: torch.empty(2**55)\n"
        "train()\n"
    )
    settings = ["task=ner", f"data.train={write_jsonl(tmp_path / 'a.jsonl', DOCUMENTS)}", "trainer.devices=2"]
    done = python("script.py", *TINY_OVERRIDES, *settings, cwd=tmp_path)
    assert done.status != 0
    assert "Out of memory in a training step" in done.err
