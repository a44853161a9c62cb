import math

import lightning
import pytest
import torch
from helpers import DOCUMENTS, PAIRS, TINY_OVERRIDES, Gradients, fit, variant, write_jsonl
from hypothesis import given
from hypothesis import strategies as st
from omegaconf import OmegaConf
from torch.testing import assert_close

from lit_s2s import InputError
from lit_s2s.training.data.loaders import balance, global_batches


class Steps(lightning.Callback):
    """Each parameter's rate at each step, and its value afterwards."""

    def __init__(self):
        self.rates, self.weights = [], []

    def on_before_optimizer_step(self, trainer, task, optimizer):
        rate = {parameter: group["lr"] for group in optimizer.param_groups for parameter in group["params"]}
        self.rates.append({name: rate.get(parameter) for name, parameter in task.named_parameters()})

    def on_train_batch_end(self, trainer, task, *_):
        self.weights.append({name: tensor.clone() for name, tensor in task.state_dict().items()})


@given(st.lists(st.integers(1, 500), max_size=40), st.integers(1, 9))
def test_shards_are_complete_and_balanced(lengths, ranks):
    shards = balance(lengths, ranks)
    assert sorted(index for shard in shards for index in shard) == list(range(len(lengths)))
    loads = [sum(lengths[index] for index in shard) for shard in shards]
    assert max(loads) - min(loads) <= max(lengths, default=0)


def test_each_epoch_is_a_new_order_of_all_records():
    first, second = (list(global_batches(50, 8, seed=1, epoch=epoch)) for epoch in (0, 1))
    assert [len(batch) for batch in first] == [8] * 6 + [2]
    assert sorted(index for batch in first for index in batch) == list(range(50))
    assert first != second
    assert first != list(global_batches(50, 8, seed=2, epoch=0))


@pytest.mark.parametrize(
    ("schedule", "decay"),
    [
        ("linear", [1, 0.8, 0.6, 0.4, 0.2]),
        ("cosine", [(1 + math.cos(math.pi * n / 5)) / 2 for n in range(5)]),
        ("constant", [1] * 5),
    ],
)
def test_rates_keep_their_ratios_through_the_schedule(schedule, decay):
    task, _ = variant("crf", optim={"lr": 2e-5, "warmup": 2, "schedule": schedule, "layer_decay": 0.5})
    fit(task, DOCUMENTS, 1, callbacks=[steps := Steps()])
    for name, peak in {
        "backbone.embeddings.words.weight": 5e-6,
        "backbone.layers.0.up.bias": 1e-5,
        "backbone.layers.1.up.weight": 2e-5,
        "head.emit.weight": 1e-3,
        "head.crf.transitions": 2e-2,
    }.items():
        assert [rates[name] / peak for rates in steps.rates] == pytest.approx([1 / 3, 2 / 3, *decay])
    assert task.head.crf.transitions.abs().max() > 0.02


@pytest.mark.parametrize("name", ["unilm-bert", "crf-electra"])
def test_frozen_layers_stay_as_they_were(name):
    task, records = variant(name, optim={"freeze_layers": 1, "lr": 1e-2, "fgm": 0.1})
    before = {key: tensor.clone() for key, tensor in fit(task, records, max_epochs=0).state_dict().items()}
    for key, tensor in fit(task, records).state_dict().items():
        assert torch.equal(tensor, before[key]) == (key.startswith("backbone") and ".1." not in key), key
    with pytest.raises(InputError, match="has 2 layers"):
        fit(variant(name, optim={"freeze_layers": 3})[0], records)


def test_the_moving_average_is_what_is_scored_and_kept():
    task, _ = variant("unilm-bert", optim={"lr": 1e-2, "ema": 0.3})
    fit(task, PAIRS, 2, accumulate_grad_batches=2, max_epochs=2, callbacks=[steps := Steps()])
    plain = fit(variant("unilm-bert", optim={"lr": 1e-2})[0], PAIRS, 2, accumulate_grad_batches=2, max_epochs=2)
    assert_close(steps.weights[-1], plain.state_dict())  # validating with the average did not disturb training
    average = steps.weights[1]
    for step, weights in enumerate(steps.weights[3::2], 1):
        decay = min(0.3, (1 + step) / (10 + step))
        average = {name: decay * average[name] + (1 - decay) * weights[name] for name in weights}
    assert_close(task.state_dict(), average)
    assert task.scores["loss"] == pytest.approx(task(PAIRS).loss.item(), rel=1e-5)


@pytest.mark.parametrize(("task", "records"), [("ner", DOCUMENTS), ("seq2seq", PAIRS)])
def test_thorough_is_an_overlay_that_the_users_own_settings_replace(cli, tmp_path, task, records):
    data = f"data.train={write_jsonl(tmp_path / 'a.jsonl', records)}"
    done = cli("train", *TINY_OVERRIDES, f"task={task}", data, "experiment=thorough", "optim.ema=0.5", "output_dir=run")
    assert done.status == 0, done.err
    config = OmegaConf.load("run/config.yaml")
    assert (config.optim.fgm, config.optim.ema, config.trainer.max_epochs) == (0.3, 0.5, 5)


def resuming(cli, arguments, keys, *, sweeping=False):
    """A function that starts or resumes a run in a folder, and gives the values that it had for ``keys``."""

    def settings_after(folder, *overrides):
        done = cli("train", *arguments, "resume=true", f"output_dir={folder}", *overrides, *["-m"] * sweeping)
        assert done.status == 0, done.err
        config = OmegaConf.load(f"{folder}/0/config.yaml" if sweeping else f"{folder}/config.yaml")
        return tuple(OmegaConf.select(config, key) for key in keys)

    return settings_after


@pytest.mark.parametrize("sweeping", [False, True])
def test_a_run_resumes_with_its_command_after_its_recipe_has_changed(cli, tmp_path, sweeping):
    data, job = write_jsonl(tmp_path / "a.jsonl", PAIRS), "/0" if sweeping else ""
    arguments = ["experiment=csl_title", *TINY_OVERRIDES, f"data.train={data}", "data.val_size=2"]
    keys = "data.batch_size", "trainer.max_epochs", "decode.copy_bias", "optim.fgm", "optim.ema"
    settings_after = resuming(cli, arguments, keys, sweeping=sweeping)

    # The recipe of release 14a23ff, which had no copy_bias.
    optim, decode = ["optim.fgm=0.0", "optim.ema=0.0"], ["decode.length_penalty=1.0", "decode.copy_bias=0.0"]
    settings_after("released", "data.batch_size=4", "trainer.max_epochs=1", *optim, *decode)
    saved = OmegaConf.load(file := f"released{job}/config.yaml")
    del saved.decode.copy_bias
    OmegaConf.save(saved, file)
    assert settings_after("released") == (4, 1, 0, 0, 0)
    assert settings_after("released", "trainer.max_epochs=2") == (4, 2, 0, 0, 0)
    settings_after("new", "trainer.max_epochs=1")
    assert settings_after("new") == (8, 3, 1, 0.3, 0.999)
    OmegaConf.save({}, f"new{job}/config.yaml")
    assert settings_after("new") == (8, 3, 1, 0.3, 0.999)


def test_a_released_run_of_people_daily_keeps_its_one_epoch_without_fgm_or_weight_averaging(cli, tmp_path):
    data = write_jsonl(tmp_path / "a.jsonl", DOCUMENTS)
    arguments = ["experiment=people_daily", *TINY_OVERRIDES, f"data.train={data}", f"data.val={data}"]
    arguments += ["data.max_length=64", "optim.freeze_layers=1"]
    settings_after = resuming(cli, arguments, ("trainer.max_epochs", "optim.fgm", "optim.ema"))

    settings_after("released", "trainer.max_epochs=1", "optim.fgm=0.0", "optim.ema=0.0")
    assert settings_after("released") == (1, 0, 0)
    assert settings_after("new") == (3, 0.3, 0.999)


def test_compiled_layers_give_the_same_gradients_from_one_graph_for_all_shapes():
    graphs, steps = [], {}

    def backend(graph, inputs):  # Inductor would need a C++ compiler
        graphs.append(graph)
        return graph.forward

    for compiles in (False, True):
        with torch.compiler.set_stance(force_backend=backend):
            fit(*variant("crf", compile_layers=compiles), batch_size=3, callbacks=[kept := Gradients()])
        steps[compiles] = kept.steps
        assert len(graphs) == compiles
    assert_close(steps[True], steps[False])
