import logging
import os
import sys

import pytest
import torch
from hypothesis import settings

from lit_s2s import hardware

os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["OMP_NUM_THREADS"] = "1"  # the models are tiny, and the tests run side by side
torch.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


def pytest_configure(config):
    if config.option.markexpr != "gpu":  # from this process and from those that the tests start
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not (item.config.option.markexpr == "gpu" and hardware.this_machine().gpu):
        pytest.skip("needs a GPU; make gpu-check runs it")


@pytest.fixture(autouse=True)
def machine(request, monkeypatch):
    """Tests run on a CPU with no bf16, whatever the host has. Call this to describe another machine."""

    def describe(**features):
        monkeypatch.setattr(hardware, "this_machine", lambda: hardware.Machine(**features))

    if not request.node.get_closest_marker("gpu"):
        describe()
    return describe


@pytest.fixture(autouse=True, scope="session")
def _own_cache(tmp_path_factory):
    os.environ["LIT_S2S_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Run ``lit-s2s`` in this process, in a scratch folder; gives its exit status, stdout and stderr."""
    from helpers import Finished

    from lit_s2s.cli.main import main

    def run(*arguments, entry=main):
        monkeypatch.setattr(sys, "argv", ["lit-s2s", *map(str, arguments)])
        capsys.readouterr()
        try:
            entry()
            status = 0
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        return Finished(1, out, err + status) if isinstance(status, str) else Finished(status, out, err)

    monkeypatch.chdir(tmp_path)
    yield run
    logger = logging.getLogger("lit_s2s")
    logger.handlers, logger.propagate = [], True
    logger.setLevel(logging.NOTSET)


@pytest.fixture(scope="session")
def model_of(tmp_path_factory):
    """The folder of a tiny trained model, by the name of its variant. No test may change it."""
    from helpers import trained

    root = tmp_path_factory.mktemp("models")

    def folder(name):
        if not (root / name).exists():
            trained(name, root / name)
        return root / name

    return folder
