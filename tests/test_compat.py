"""Each private name of torch and Lightning that ``lit_s2s.compat`` uses still exists, and no other module uses one."""

import ast
from functools import reduce

import pytest
import torch
from helpers import ROOT, fit, trainer, variant
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.strategies import ModelParallelStrategy

from lit_s2s.optim.averaging import MovingAverage

OWNERS = {
    "torch": lambda: torch,
    "trainer": trainer,
    "forking trainer": lambda: trainer(devices=2, strategy="ddp_spawn"),
    "launching trainer": lambda: trainer(devices=2, strategy="ddp"),
    "task": lambda: variant("crf")[0],
    "strategy": ModelParallelStrategy,
    "averaging": lambda: MovingAverage(0.9),
    "cli": lambda: LightningCLI,
}
NAMES = [
    *(("torch", name) for name in ("ops.mkldnn._linear_pointwise", "_foreach_lerp_")),
    *(("torch", f"ops.{name}") for name in ("mkldnn._reorder_linear_weight", "onednn.qlinear_pointwise")),
    ("torch", "distributed.distributed_c10d._get_default_store"),
    ("trainer", "_signal_connector.register_signal_handlers"),
    ("trainer", "fit_loop.epoch_loop._broadcast_sigterm_tensor"),
    ("trainer", "fit_loop.epoch_loop._batches_that_stepped"),
    ("trainer", "fit_loop.epoch_progress.current.processed"),
    ("trainer", "fit_loop.epoch_loop.batch_progress.current.completed"),
    ("forking trainer", "strategy.launcher._start_method"),
    ("launching trainer", "strategy.launcher.procs"),
    ("task", "_trainer"),
    ("strategy", "_data_parallel_size"),
    *(("averaging", name) for name in ("_average_model", "_device")),
    *(("cli", name) for name in ("_parse_ckpt_path", "_run_subcommand", "_prepare_subcommand_kwargs")),
]


def private_names(path):
    """The private attributes and methods that a file uses or overrides, and those that it takes from other objects."""
    nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
    attributes = [n for n in nodes if isinstance(n, ast.Attribute) and n.attr[0] == "_" and n.attr[:2] != "__"]
    foreign = {n.attr for n in attributes if getattr(n.value, "id", "") not in ("self", "cls")}
    return {n.attr for n in attributes}, foreign - {"_replace", "_asdict", "_fields"}


@pytest.mark.parametrize(("owner", "name"), NAMES)
def test_the_name_exists(owner, name):
    *path, last = name.split(".")
    assert hasattr(reduce(getattr, path, OWNERS[owner]()), last)


def test_a_checkpoint_has_the_counters_that_we_rewrite():
    state = fit(*variant("crf")).trainer.fit_loop.state_dict()
    for name in ("epoch_progress", "epoch_loop.batch_progress", "epoch_loop.val_loop.batch_progress"):
        assert state[name]["total"].keys() == {"ready", "started", "processed", "completed"}


def test_the_list_above_is_whole_and_no_other_module_needs_one():
    compat = ROOT / "lit_s2s" / "compat.py"
    assert private_names(compat)[0] <= {part for _, name in NAMES for part in name.split(".")}
    found = {path.name: private_names(path)[1] for path in (ROOT / "lit_s2s").rglob("*.py") if path != compat}
    ours = {"_exit", "_read", "_file_rows"}  # os._exit is public, and a class may reach its own kind
    assert {name: names - ours for name, names in found.items() if names - ours} == {}
