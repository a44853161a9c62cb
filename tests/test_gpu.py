"""What only a real GPU can show, against the CPU's results. ``make gpu-check`` runs these."""

import json

import lightning
import pytest
import torch
from helpers import (
    PAIRS,
    TINY_OVERRIDES,
    VARIANTS,
    Gradients,
    assert_same_predictions,
    fit,
    new_run,
    published,
    python,
    stopped,
    trainer,
    variant,
    write_jsonl,
)
from torch.testing import assert_close
from torch.utils.data import DataLoader

import lit_s2s
from lit_s2s import hardware

pytestmark = pytest.mark.gpu
GPU = {"accelerator": "gpu", "devices": 1}


def needs_cuda(count=1):
    machine = hardware.this_machine()
    if machine.gpu != "cuda" or machine.gpu_count < count:
        pytest.skip(f"needs {count} CUDA devices")


@pytest.mark.parametrize("name", VARIANTS)
def test_gradients_scores_and_predictions_are_the_cpus(name, tmp_path):
    def trained(**arguments):
        task = fit(*variant(name), callbacks=[kept := Gradients()], **arguments)
        return task, ({key: x.cpu() for key, x in kept.steps[0].items()}, task.scores["loss"])

    task, on_gpu = trained(**GPU)
    assert_close(on_gpu, trained()[1], atol=1e-4, rtol=1e-3)
    task.save(tmp_path)
    records, model = VARIANTS[name][2], lit_s2s.load(tmp_path, device="auto")
    assert model.device.type != "cpu"
    for options in ({}, {"beams": 3}) if hasattr(task, "decode") else ({},):
        assert_same_predictions(model.predict(records, **options), lit_s2s.load(tmp_path).predict(records, **options))


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("name", VARIANTS)
def test_a_step_in_mixed_precision_makes_no_host_wait(name, precision):
    class NoWaits(lightning.Callback):
        """From the end of the first step to the end of the third, with their loading and logging."""

        def on_train_batch_end(self, trainer, *_):
            torch.cuda.set_sync_debug_mode("error" if trainer.global_step < 3 else "default")

    needs_cuda()
    task, records = variant(name, dropout=0.1, optim={"ema": 0.9})
    if not (task.builder.takes_fp16() if precision == "16-mixed" else hardware.this_machine().gpu_bf16):
        pytest.skip("not a precision for this model on this GPU")
    try:
        fit(task, records, 2, precision=precision, gradient_clip_val=1.0, callbacks=[NoWaits()], **GPU)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.tensor(task.scores["loss"]).isfinite()


@pytest.mark.parametrize("task", ["seq2seq", "ner", "mlm", "clm", "span_corruption", "classify", "relation"])
def test_each_demo_trains_at_the_defaults(cli, task):
    done = cli("train", f"task={task}", "trainer.devices=1", "trainer.max_steps=3", "trainer.limit_val_batches=1")
    assert done.status == 0, done.err
    assert f"1 x {hardware.this_machine().gpu}" in done.err


@pytest.mark.parametrize("name", ["crf", "crf-electra"])
def test_a_run_with_frozen_layers_moves_from_the_gpu_to_the_cpu_and_back(name, tmp_path):
    optim = {"freeze_layers": 1}
    stopped(new_run(name, tmp_path, optim=optim, precision="auto", **GPU), 3)
    stopped(new_run(name, tmp_path, optim=optim), 5)
    (run := new_run(name, tmp_path, optim=optim, precision="auto", **GPU)).fit()
    assert [step for step, _ in run.history.series("val/loss")] == [4, 8]


def test_another_loader_with_a_published_model(tmp_path):
    published(tmp_path, "GPT2LMHeadModel")
    task = lit_s2s.Seq2SeqModule(tmp_path)
    trainer(**GPU).fit(task, DataLoader(PAIRS, 4, collate_fn=task.collate))
    assert task(PAIRS).loss < lit_s2s.Seq2SeqModule(tmp_path)(PAIRS).loss


@pytest.mark.parametrize("strategy", ["ddp", "fsdp"])
def test_two_gpus_give_the_scores_of_one(cli, tmp_path, strategy):
    needs_cuda(2)
    data = write_jsonl(tmp_path / "a.jsonl", PAIRS)
    settings = [*TINY_OVERRIDES, f"data.train={data}", f"data.test={data}", "data.batch_size=3"]
    assert cli("train", *settings, "trainer.devices=1", "output_dir=one").status == 0
    settings += ["trainer.devices=2", f"trainer.strategy={strategy}", "output_dir=two"]
    done = python("-m", "lit_s2s", "train", *settings, cwd=tmp_path)
    assert done.status == 0, done.err
    one, two = (json.loads((tmp_path / name / "metrics.json").read_text()) for name in ("one", "two"))
    assert two["test/loss"] == pytest.approx(one["test/loss"], rel=1e-3)


def test_a_checkpoint_can_be_saved_after_fitting_on_two_gpus(tmp_path):
    needs_cuda(2)
    script = (
        "from helpers import *; fit(*variant('crf'), accelerator='gpu', devices=2).trainer.save_checkpoint('a.ckpt')"
    )
    (tmp_path / "script.py").write_text(script)
    done = python("script.py", cwd=tmp_path)
    assert done.status == 0, done.err
    assert lit_s2s.load(tmp_path / "a.ckpt").labels == ["LOC", "ORG", "PER"]
