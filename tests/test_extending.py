"""Users' own optimizers, schedulers, callbacks, heads, losses and task classes."""

import math

import lightning
import pytest
import torch
from helpers import (
    CLASSIFIED,
    ROOT,
    TINY,
    TINY_OVERRIDES,
    Gradients,
    fit,
    new_run,
    outcome,
    python,
    stopped,
    write_jsonl,
)
from lightning.pytorch.callbacks import EarlyStopping
from safetensors.torch import load_file
from torch import nn
from torch.testing import assert_close

import lit_s2s
from lit_s2s import InputError

FOCAL = "examples.custom_task.FocalClassifier"


@pytest.fixture
def train(cli, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    write_jsonl(tmp_path / "a.jsonl", CLASSIFIED)
    settings = [*TINY_OVERRIDES, "data.train=a.jsonl", "data.val=a.jsonl", "data.batch_size=4", "output_dir=run"]
    return lambda *more, run=cli: run("train", *settings, *more)


def test_the_example_trains_on_two_devices_as_on_one_and_loads_only_by_name(train, cli, tmp_path):
    own = [f"task._target_={FOCAL}", "task.gamma=1.5", "task.width=5", "data.test=a.jsonl"]
    done = train(*own, "trainer.devices=2", run=lambda *x: python("-m", "lit_s2s", *x, cwd=tmp_path))
    assert f"--module {FOCAL}" in done.out, done.err
    assert train(*own, "output_dir=one").status == 0
    assert_close(outcome("run")["last"], outcome("one")["last"], atol=1e-4, rtol=0)
    assert train(*own, "task.gamma=0", "output_dir=plain").status == 0
    assert not torch.equal(*(outcome(run)["last"]["head.3.weight"] for run in ("one", "plain")))

    for saved in ("run/model", "run/checkpoints/last.ckpt"):
        for opener in (lit_s2s.load, lit_s2s.Predictor):
            with pytest.raises(InputError, match=f"saved by the class {FOCAL}.* with module"):
                opener(saved)
        with pytest.raises(InputError, match="gives shape"):
            lit_s2s.load(saved, module=lit_s2s.ClassifyModule)
        model = lit_s2s.load(saved, module=FOCAL)
        assert (type(model).__name__, model.gamma, model.head[0].out_features) == ("FocalClassifier", 1.5, 5)
    assert type(model).load_from_checkpoint(saved).width == 5
    assert "with --module" in cli("predict", "run", "--text", "好").err
    assert cli("predict", saved, "--text", "好", "--module", FOCAL).records() == model.predict("好")
    assert cli("evaluate", "run", "a.jsonl", "--module", FOCAL).records()[0]["count"] == 7
    assert len((ROOT / "examples" / "custom_task.py").read_text(encoding="utf-8").splitlines()) < 100


class CenteredOnTheStep(lit_s2s.Objective):
    """A loss that needs a statistic of the whole step, from a teacher."""

    def __init__(self):
        super().__init__()
        self.teacher = nn.Embedding.from_pretrained(torch.linspace(0, 1, 99)[:, None])

    def begin_step(self, network, micro_batches):
        ids = torch.cat([batch.inputs[0].ids for batch in micro_batches if not batch.filler])
        self.center = self.teacher(ids.to(self.teacher.weight.device)).mean()

    def forward(self, network, batch):
        return (network(batch) - self.center).square().sum()


class Centered(lit_s2s.ClassifyModule):
    def build_objective(self):
        return CenteredOnTheStep()


def test_an_objective_sees_the_whole_step_under_fgm_and_its_teacher_is_not_saved(tmp_path):
    def gradients(accumulation):
        torch.manual_seed(0)
        task, kept = Centered(None, config=TINY, optim={"fgm": 0.3}), Gradients()
        fit(task, CLASSIFIED, 6, callbacks=[kept], accumulate_grad_batches=accumulation).save(tmp_path)
        return kept.steps[0]

    assert_close(gradients(3), gradients(1), atol=2e-5, rtol=1e-3)
    assert {name.partition(".")[0] for name in load_file(tmp_path / "model.safetensors")} == {"backbone", "head"}


def test_an_optimizer_a_scheduler_and_a_callback_by_their_import_paths(train, tmp_path):
    own = ["task=classify", "optim.optimizer._target_=torch.optim.SGD", "optim.optimizer.momentum=0.5", "optim.lr=1e-4"]
    own += ["optim.scheduler._target_=torch.optim.lr_scheduler.CosineAnnealingLR", "trainer.log_every_n_steps=1"]
    done = train(*own, "callbacks.lr._target_=lightning.pytorch.callbacks.LearningRateMonitor")
    assert done.status == 0, done.err
    checkpoint = torch.load("run/checkpoints/last.ckpt", weights_only=True)
    groups = checkpoint["optimizer_states"][0]["param_groups"]
    rates = {(group["initial_lr"], group["weight_decay"], group["momentum"]) for group in groups}
    assert rates == {(lr, decay, 0.5) for lr in (1e-4, 1e-3) for decay in (0, 0.01)}
    logged = [row["train/lr"] for row in outcome("run")["log"] if "train/lr" in row]
    assert logged == pytest.approx([1e-4 * (1 + math.cos(math.pi * step / 6)) / 2 for step in range(1, 7)], abs=1e-10)
    assert "lr-SGD" in next(tmp_path.glob("run/logs/callbacks/*/metrics.csv")).read_text()
    assert "torch.optim.SGD" in (tmp_path / "run" / "report.html").read_text(encoding="utf-8")
    assert "momentum was 0.5" in train(*own, "resume=true", "optim.optimizer.momentum=0.9").err
    assert "max_epochs was 3 and is now 4. Give" in train(*own, "resume=true", "trainer.max_epochs=4").err

    checkpoint["hyper_parameters"]["optim"]["optimizer"] = {"_target_": "os.system"}
    torch.save(checkpoint, "named.ckpt")
    with pytest.raises(InputError, match="not as lit_s2s writes them"):
        lit_s2s.load("named.ckpt")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("task._target_=nowhere.Task", "task._target_ is nowhere.Task, which cannot be imported"),
        ("task._target_=torch.nn.Linear", "which is not a task"),
        (f"task=ner task._target_={FOCAL}", "Set task=classify"),
        (f"task._target_={FOCAL} task.gama=1", "Did you mean task.gamma?"),
        ("task=classify optim.optimizer._target_=torch.optim.Adamw", "cannot be imported"),
        ("task=classify optim.optimizer._target_=torch.optim.SGD optim.optimizer.momentun=1", "momentun"),
        ("task=classify optim.scheduler._target_=torch.optim.lr_scheduler.StepLR", "step_size"),
        ("task=classify callbacks.a._target_=lightning.pytorch.callbacks.EarlyStopping", "monitor"),
        ("task=classify optim.optimizer._target_=torch.optim.SGD optim.optimizer.lr=abc", "must be a number"),
        ("task=classify callbacks.a.monitor=x", "callbacks.a is not a Lightning callback"),
    ],
)
def test_a_bad_target_gets_one_message_and_leaves_no_folder(train, tmp_path, settings, message):
    done = train(*settings.split())
    assert (done.status, message in done.err.splitlines()[-1]) == (1, True), done.err
    assert not (tmp_path / "run").exists()


class Counts(lightning.Callback):
    def __init__(self):
        self.counts = {"validations": 0, "epochs": 0}

    def on_validation_end(self, trainer, task):
        self.counts["validations"] += 1

    def on_train_epoch_end(self, trainer, task):
        self.counts["epochs"] += 1

    def state_dict(self):
        return dict(self.counts)

    def load_state_dict(self, state):
        self.counts = state


@pytest.mark.parametrize("interval", [1.0, 3])
def test_their_state_survives_a_stop_at_any_step(tmp_path, interval):
    plateau = {"_target_": "torch.optim.lr_scheduler.ReduceLROnPlateau", "patience": 0, "threshold": 0.9}
    optim = {"optimizer": {"_target_": "torch.optim.RMSprop", "momentum": 0.5}, "scheduler": plateau}

    def run(name):
        callbacks = [counts := Counts(), EarlyStopping("val/loss", min_delta=99, patience=2)]
        own = {"max_epochs": 9, "val_check_interval": interval, "optim": optim, "callbacks": callbacks}
        return new_run("classify", tmp_path / name, **own), counts

    whole, expected = run("whole")
    whole.fit()
    assert expected.counts["validations"] == 3
    assert len({lr for _, lr in whole.history.series("train/lr")}) == 2
    for step in range(1, whole.history.step + 1):
        stopped(run("broken")[0], step)
    resumed, counts = run("broken")
    resumed.fit()
    assert counts.counts == expected.counts
    assert_close(outcome(tmp_path / "broken"), outcome(tmp_path / "whole"), atol=0, rtol=0)


class Activated(lit_s2s.ClassifyModule):
    def __init__(self, pretrained="", *, activation=None, kind="multi_label", **kwargs):
        super().__init__(pretrained, kind=kind, **kwargs)
        self.activation = activation or nn.Tanh()


class NeedsSize(lit_s2s.ClassifyModule):
    def __init__(self, size, **kwargs):
        super().__init__(**kwargs)


def test_a_subclass_keeps_its_defaults_under_hydra_and_an_unsaved_argument_is_named(train, tmp_path, caplog):
    fit(Activated(None, activation=nn.ReLU(), config=TINY), CLASSIFIED).save(tmp_path / "model")
    assert "activation is a ReLU, and will load as a Tanh" in caplog.text
    for typed, kind in (([], "multi_label"), (["task.kind=null"], "single_label")):
        assert train(f"task._target_={__name__}.Activated", *typed, f"output_dir={kind}").status == 0
        assert lit_s2s.load(kind, module=Activated).kind == kind
    assert "'size'" in train(f"task._target_={__name__}.NeedsSize").err.splitlines()[-1]


def test_a_misspelt_monitor_gets_one_message(train):
    stop = ["callbacks.a._target_=lightning.pytorch.callbacks.EarlyStopping", "callbacks.a.monitor=val/los"]
    done = train("task=classify", *stop)
    assert (done.status, "val/loss" in done.err.splitlines()[-1]) == (1, True)
