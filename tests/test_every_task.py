"""The checks that every task passes, in every form that ``helpers.VARIANTS`` lists."""

import re
from pathlib import Path

import lightning
import pytest
import torch
from helpers import (
    CONTRASTIVE,
    VARIANTS,
    Gradients,
    assert_same_predictions,
    fit,
    new_run,
    outcome,
    stopped,
    trainer,
    variant,
    write_jsonl,
)
from lightning.pytorch.plugins import MixedPrecision
from torch.distributions import Bernoulli, Categorical, Normal, kl_divergence
from torch.testing import assert_close
from torch.utils.data import DataLoader

import lit_s2s
from lit_s2s.hardware import PRECISIONS

pytestmark = pytest.mark.parametrize("name", VARIANTS)


def gradients(name, optim=None, **arguments):
    task, records = variant(name, optim={"lr": 0.0, "head_lr": 0.0, **(optim or {})})
    fit(task, records, 6, callbacks=[kept := Gradients()], limit_val_batches=0, **arguments)
    return kept.steps


@pytest.mark.parametrize("optim", [{}, {"fgm": 0.5}])
def test_accumulation_changes_no_gradient(name, optim):
    whole = gradients(name, optim)
    assert len(whole) >= 2  # of seven records the second step has one, and most of its micro-batches are fillers
    assert_close(gradients(name, optim, accumulate_grad_batches=4), whole, atol=2e-5, rtol=1e-3)


def test_rdrop_adds_the_two_kl_divergences_of_torch_distributions(name, monkeypatch):
    if name in CONTRASTIVE:
        with pytest.raises(lit_s2s.InputError, match="rdrop"):
            variant(name, optim={"rdrop": 4.0})
        return
    monkeypatch.setattr("lit_s2s.nn.lm_loss._CHUNK_LOGITS", 1)
    monkeypatch.setattr("lit_s2s.nn.lm_loss._MIN_ROWS", 3)
    task, records = variant(name, dropout=0.2, optim={"rdrop": 4.0})
    batch, network = fit(task, records, max_epochs=0).train().collate(records), task.network

    def distributions(scores):
        if hasattr(network.head, "output_layer"):
            return [Categorical(logits=network.head.output_layer().logits(scores))]
        if name.startswith("regression"):
            return [Normal(scores, task.scale[1])]
        if name == "relation":
            scores = [scores.mentions, network.head.pair_logits(scores.features, batch.targets.pairs)]
        if name in ("pointer", "relation", "gplinker", "multi-label-nezha"):
            return [Bernoulli(logits=x[x > -1e8]) for x in (scores if isinstance(scores, list) else [scores])]
        return [Categorical(logits=scores)]

    torch.manual_seed(1)
    first, second = network(batch), network(batch)
    pairs = zip(distributions(first), distributions(second), strict=True)
    divergence = sum((kl_divergence(p, q) + kl_divergence(q, p)).sum() for p, q in pairs)
    expected = (network.head.loss(first, batch) + network.head.loss(second, batch)) / 2 + divergence
    torch.manual_seed(1)
    loss, weights = task.objective()(network, batch), task.backbone.parameters_by_depth()[-1]
    assert divergence > 0
    assert_close(loss, expected)
    assert_close(torch.autograd.grad(loss, weights), torch.autograd.grad(expected, weights), atol=1e-3, rtol=1e-3)


def test_activation_checkpointing_changes_no_gradient(name):
    def with_dropout(**arguments):
        fit(
            *variant(name, dropout=0.2, **arguments),
            6,
            callbacks=[kept := Gradients()],
            limit_val_batches=0,
            max_steps=1,
        )
        return kept.steps

    assert_close(with_dropout(activation_checkpointing=True), with_dropout())


def test_a_resumed_run_equals_an_unbroken_one_and_has_its_report(name, tmp_path):
    new_run(name, tmp_path / "whole").fit()
    assert stopped(new_run(name, tmp_path / "broken"), 3).status == 143
    new_run(name, tmp_path / "broken").fit()
    assert_close(outcome(tmp_path / "broken"), outcome(tmp_path / "whole"), atol=0, rtol=0)
    assert "<polyline" in (tmp_path / "broken" / "report.html").read_text(encoding="utf-8")


def test_every_parameter_gets_a_gradient(name):
    assert [
        key
        for key, gradient in gradients(name)[0].items()
        if not gradient.any() and not re.search("key.bias|k_proj.bias", key)
    ] == []


def test_a_plain_dataloader_gives_its_batch_mean(name):
    task, records = variant(name)
    fit(task, records, max_epochs=0)
    batch = next(iter(DataLoader(records, 7, collate_fn=task.collate)))
    expected = torch.autograd.grad(task(batch).loss, task.backbone.word_embeddings)[0]
    trainer(callbacks=[kept := Gradients()]).fit(task, DataLoader([batch], None))
    assert_close(next(iter(kept.steps[0].values())), expected)


def test_batched_equals_single(name):
    task = fit(*variant(name))
    records = VARIANTS[name][2]
    assert_same_predictions(task.predict(records), task.predict(records, batch_size=1))
    torch.manual_seed(1)  # the pretraining tasks draw masks
    singles = [task.collate([record]) for record in records]
    torch.manual_seed(1)
    together = task(records).loss
    if name not in CONTRASTIVE:
        assert_close(together, sum(task(b).loss * b.count for b in singles) / sum(b.count for b in singles))
    assert task.embed(["你好", "今天下雨"]).shape == (2, 16)


def test_validating_before_and_between_fits(name):
    task = fit(*variant(name), max_epochs=0)
    data = lit_s2s.TextDataModule(VARIANTS[name][2], VARIANTS[name][2], eval_batch_size=3)
    losses = []
    for _ in range(2):
        losses.append(trainer().validate(task, data, verbose=False)[0]["val/loss"])
        trainer().fit(task, data)
    assert task.scores["loss"] < losses[1] < losses[0]


def test_a_moved_folder_and_a_checkpoint_need_nothing_else(name, tmp_path):
    task, records = variant(name, dropout=0.2)
    fit(task, records).save(tmp_path / "model")
    task.trainer.save_checkpoint(tmp_path / "last.ckpt")
    assert torch.load(tmp_path / "last.ckpt", weights_only=True)["lit_s2s"]["format_version"] == 1
    for loaded in (
        lit_s2s.load((tmp_path / "model").rename(tmp_path / "moved")),
        lit_s2s.load(tmp_path / "last.ckpt"),
        type(task).load_from_checkpoint(tmp_path / "last.ckpt", weights_only=True).eval(),
    ):
        assert type(loaded) is type(task)
        assert not any(module.training for module in loaded.modules())
        assert_close(loaded.state_dict(), task.state_dict(), atol=0, rtol=0)
        assert loaded.predict(records) == task.predict(records)
    assert lit_s2s.Predictor(tmp_path / "moved").predict(records) == task.predict(records)


def test_dropout_is_on_in_every_training_step(name, tmp_path):
    class Modes(lightning.Callback):
        seen = ()

        def on_train_batch_start(self, trainer, task, batch, index):
            self.seen += (all(module.training for module in task.backbone.modules()),)

    task, records = variant(name, dropout=0.2)
    fit(task, records, max_epochs=0).save(tmp_path / "model")
    for again in (type(task)(tmp_path / "model"), lit_s2s.load(tmp_path / "model")):
        fit(again, records, max_epochs=2, num_sanity_val_steps=1, callbacks=[modes := Modes()])
        assert len(modes.seen) > 1
        assert all(modes.seen)
        assert again.predict(records) == again.predict(records)


def test_mixed_precision(name):
    exact = fit(*variant(name), gradient_clip_val=1.0).scores["loss"]
    task = fit(*variant(name), precision="bf16-mixed", gradient_clip_val=1.0)
    assert task.scores["loss"] == pytest.approx(exact, rel=0.05)
    assert task.trainer.optimizers[0].defaults["fused"]


def test_fp16_as_on_a_gpu_without_bf16(name):
    def first_gradients(**arguments):
        task = fit(*variant(name), callbacks=[kept := Gradients()], gradient_clip_val=1.0, **arguments)
        assert task.trainer.optimizers[0].defaults["fused"]
        return task.scores["loss"], torch.cat([gradient.flatten() for gradient in kept.steps[0].values()])

    if not variant(name)[0].builder.takes_fp16():
        pytest.skip("it is refused")
    scaler = torch.amp.GradScaler("cpu", init_scale=64.0)
    loss, scaled = first_gradients(plugins=[MixedPrecision("16-mixed", "cpu", scaler)])
    exact_loss, exact = first_gradients()
    assert loss == pytest.approx(exact_loss, rel=0.02)
    assert (scaled - exact).norm() < 0.05 * exact.norm()  # they are unscaled by the time that hooks see them


@pytest.mark.parametrize("precision", ["bf16-true", "64-true"])
def test_training_with_the_weights_in_another_dtype(name, precision):
    exact = fit(*variant(name)).scores
    task = fit(*variant(name), precision=precision, gradient_clip_val=1.0)
    assert task.backbone.word_embeddings.dtype == PRECISIONS[precision]
    assert task.scores["loss"] == pytest.approx(exact["loss"], rel=1e-3 if precision == "64-true" else 0.05)
    assert len(task.predict(VARIANTS[name][2])) == 7


def test_inference_in_every_precision(name, cli):
    task, records = variant(name)
    fit(task, records).save("model")
    write_jsonl(Path("a.jsonl"), records)
    (exact,) = cli("evaluate", "model", "a.jsonl").records()
    for precision in ("bf16-mixed", "bf16-true", "16-true", "64-true"):
        if precision.startswith("16") and not task.builder.takes_fp16():
            assert "overflow in fp16" in cli("evaluate", "model", "a.jsonl", "--precision", precision).err
            continue
        (scores,) = cli("evaluate", "model", "a.jsonl", "--precision", precision).records()
        assert (scores["count"], scores["loss"]) == (exact["count"], pytest.approx(exact["loss"], rel=0.05))
        written = cli("predict", "model", "--input", "a.jsonl", "--precision", precision).records()
        assert written == lit_s2s.load("model", precision=precision).predict(records)


def test_a_training_step_waits_for_no_device_and_makes_no_tensor_on_another(name):
    """A meta tensor has no values to wait for, and refuses to mix with tensors of the CPU."""
    task, records = variant(name, dropout=0.2, optim={"fgm": 0.5, "rdrop": float(name not in CONTRASTIVE)})
    batch = fit(task, records, max_epochs=0).collate(records).to("meta")
    task.to("meta").training_step(batch, 0).backward()
    assert all(parameter.grad.is_meta for parameter in task.backbone.parameters_by_depth()[-1])


def test_all_outputs_come_from_one_pass_of_the_backbone(name):
    task, records = variant(name, dropout=0.3)
    batch = fit(task, records, max_epochs=0).collate(records[:2])

    def call(*outputs):
        calls = []
        with task.backbone.layers[0].register_forward_hook(lambda *_: calls.append(1)):
            torch.manual_seed(0)
            return task.train()(batch, outputs), len(calls)

    (alone, passes), (states, _) = call("loss"), call("hidden_states")
    together, all_passes = call("loss", "logits", "hidden_states")
    assert all_passes == passes
    assert_close(together.hidden_states, states.hidden_states)
    task.eval()
    assert_close(task(batch, ["loss", "last_hidden_state"]).loss, task(batch).loss)
    assert alone.loss != task(batch).loss


def test_long_batches_go_through_the_backbone_in_several_calls_with_the_same_loss(name, monkeypatch):
    task, records = variant(name)
    whole = fit(task, records, max_epochs=0).collate(records)
    monkeypatch.setattr("lit_s2s.nn.network.MAX_BATCH_TOKENS", 12)
    chunked = task.collate_examples(whole.examples)
    assert len(chunked.inputs) > len(whole.inputs)
    assert_close(task(chunked).loss, task(whole).loss)
