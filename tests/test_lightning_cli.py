from functools import partial

import pytest
import torch
import yaml
from helpers import ROOT, TINY, TINY_OF, VARIANTS, assert_same_predictions, write_jsonl
from torch.testing import assert_close

import lit_s2s
from lit_s2s.cli.main import lightning

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@pytest.mark.parametrize("has_bf16", [False, True])
@pytest.mark.parametrize("name", ["unilm-nezha", "crf", "mlm", "clm", "spans-mt5", "classify", "relation"])
def test_the_same_settings_give_the_weights_that_hydra_gives(cli, tmp_path, machine, name, has_bf16):
    machine(cpu_bf16=has_bf16)
    module, own, records = VARIANTS[name]
    write_jsonl(tmp_path / "a.jsonl", records)
    architecture = own.get("architecture", "bert")
    config = {key: 0.2 if "drop" in key else x for key, x in TINY_OF.get(architecture, TINY).items()}
    data = {"train": "a.jsonl", "val": "a.jsonl", "batch_size": 3, "max_length": 12, "max_target_length": 4}
    model = {"pretrained": None, "architecture": architecture, "config": config}
    groups = {"model": model, "model.config": config, "data": data, "optim": {"lr": 0.01}, "trainer": {"max_epochs": 1}}
    flat = {f"{group}.{key}": x for group, values in groups.items() for key, x in values.items() if key != "config"}
    overrides = [f"{key}={'null' if value is None else value}" for key, value in flat.items()]
    assert (
        cli("train", f"task={module.processor_type.record_type.task}", *overrides, "seed=3", "output_dir=hydra").status
        == 0
    )

    model = {"class_path": module.__name__, "init_args": model | {"optim": {"lr": 0.01}}}
    (tmp_path / "fit.yaml").write_text(yaml.safe_dump({"model": model, "data": data, "seed_everything": 3}))
    run = partial(cli, entry=lightning)
    done = run("fit", "--config", "fit.yaml", "--trainer.max_epochs", 1)
    assert done.status == 0, done.err
    (last,) = tmp_path.glob("lightning_logs/*/checkpoints/last.ckpt")
    ours, theirs = (torch.load(path, weights_only=True)["state_dict"] for path in (last, "hydra/checkpoints/last.ckpt"))
    assert_close(ours, theirs, atol=0, rtol=0)
    assert_close(lit_s2s.load(last.parents[1] / "model").state_dict(), module.load_from_checkpoint(last).state_dict())

    if name in ("crf", "unilm-nezha") and not has_bf16:  # the other subcommands run in float32
        predictions = run("predict", "--ckpt_path", last, "--data.predict", "a.jsonl").records()
        assert_same_predictions(predictions, lit_s2s.load(last).predict(records))
        assert run("validate", "--config", "fit.yaml", "--ckpt_path", last).out.split()[:5] == done.out.split()[:5]
        assert run("test", "--ckpt_path", last, "--data.test", "a.jsonl").out.split()[1:5] == done.out.split()[1:5]
        assert "Step 6: validation" in run("fit", "-c", "fit.yaml", "--ckpt_path", last, "--trainer.max_epochs", 2).err


def test_the_example_prints_a_whole_config(cli):
    done = cli("fit", "--config", ROOT / "examples" / "lightning.yaml", "--print_config", entry=lightning)
    assert {"crf_lr", "tokenizer", "optim"} < yaml.safe_load(done.out)["model"]["init_args"].keys()
