import shutil
from pathlib import Path

import pytest
import torch
from helpers import DOCUMENTS, TINY_OVERRIDES, fit, new_run, outcome, published, stopped, variant, write_jsonl
from omegaconf import OmegaConf
from safetensors.torch import load_file
from torch.testing import assert_close

import lit_s2s

LORA = {"rank": 2, "alpha": 6}


@pytest.mark.parametrize("name", ["crf", "unilm-nezha", "crf-electra", "seq2seq-t5", "seq2seq-gpt2", "cosent"])
def test_the_saved_model_is_plain_and_equal_and_differs_from_its_base_by_a_low_rank(name, tmp_path):
    task, records = variant(name, lora=LORA, optim={"lr": 0.05})
    fit(task, records, max_epochs=0).save(tmp_path / "before")
    fit(task, records, max_epochs=2).eval().save(tmp_path / "after")
    loaded = lit_s2s.load(tmp_path / "after")
    assert_close(loaded(records).loss, task(records).loss, atol=1e-4, rtol=1e-4)
    before, after = (load_file(tmp_path / x / "model.safetensors") for x in ("before", "after"))
    assert after.keys() == fit(*variant(name), max_epochs=0).state_dict().keys() & after.keys()
    changes = [after[key] - x for key, x in before.items() if key.startswith("backbone.") and not x.equal(after[key])]
    assert len(changes) >= 8
    assert {int(torch.linalg.matrix_rank(change, atol=1e-5)) for change in changes} == {2}


@pytest.mark.parametrize("optim", [{}, {"ema": 0.5, "freeze_layers": 1}])
def test_a_checkpoint_holds_only_what_trains_and_resumes_exactly(tmp_path, optim):
    def run(folder):
        return new_run("crf", tmp_path / folder, optim=optim, arguments={"lora": LORA})

    run("whole").fit()
    stopped(run("broken"), 3)
    run("broken").fit()
    assert_close(outcome(tmp_path / "broken"), outcome(tmp_path / "whole"), atol=0, rtol=0)
    checkpoint = torch.load(last := tmp_path / "whole" / "checkpoints" / "last.ckpt", weights_only=True)
    names = [*checkpoint["state_dict"], *checkpoint.get("current_model_state", ())]
    assert all(".lora_" in name or name.startswith("head.") for name in names)
    with pytest.raises(lit_s2s.InputError, match="holds only what trains"):
        lit_s2s.load(last)


def test_the_command_takes_a_higher_rate_and_refuses_another_base_on_resuming(cli):
    published(Path("base")), published(Path("other"))
    data = f"data.train={write_jsonl(Path('a.jsonl'), DOCUMENTS)}"
    command = (
        "train",
        "task=ner",
        data,
        "model.lora.rank=2",
        "model.lora.targets=[qkv]",
        "output_dir=run",
        "resume=true",
    )
    done = cli(*command, "model.pretrained=base")
    assert (done.status, OmegaConf.load("run/config.yaml").optim.lr) == (0, 5e-4), done.err
    state = torch.load("run/checkpoints/last.ckpt", weights_only=True)["state_dict"]
    assert {name.split(".")[3] for name in state if name.startswith("backbone.")} == {"qkv"}
    assert "no adapters for these pretrained weights" in cli(*command, "model.pretrained=other").err
    shutil.move("base", "moved")
    assert cli(*command, "model.pretrained=moved", "trainer.max_epochs=4").status == 0
    again = lit_s2s.NerModule.load_from_checkpoint("run/checkpoints/last.ckpt", pretrained="moved")
    assert again.predict("张三")[0]["text"] == "张三"
    assert cli("export", "run", "--to", "transformers", "--output", "plain").status == 0


def test_a_config_file_keeps_its_rate_with_a_warning(cli):
    published(Path("base"))
    data = f"data.train={write_jsonl(Path('a.jsonl'), DOCUMENTS)}"
    full = cli("train", "task=ner", data, "model.pretrained=base", "model.lora={}", "output_dir=full")
    assert OmegaConf.load("full/config.yaml").optim.lr == 5e-5 and "LoRA" not in full.err
    done = cli("train", "full/config.yaml", "model.lora.rank=2", "output_dir=run")
    assert (done.status, "LoRA learns better at about 0.0005" in done.err) == (0, True), done.err


def test_a_subclass_with_adapters_saves(tmp_path):
    class Mine(lit_s2s.NerModule):
        def __init__(self, *arguments, **others):
            super().__init__(*arguments, **others)

    published(tmp_path / "base")
    task = fit(Mine(tmp_path / "base", lora=LORA), DOCUMENTS).eval()
    task.save(tmp_path / "model")
    assert_close(lit_s2s.load(tmp_path / "model", module=Mine)(DOCUMENTS).loss, task(DOCUMENTS).loss)
    assert task.optim.lr == 5e-4


@pytest.mark.parametrize(
    ("setting", "message"),
    [("targets=[query]", "qkv"), ("rank=0", "model.lora.rank is 0"), ("r=4", "no setting model.lora.r")],
)
def test_a_wrong_setting_is_named(cli, setting, message):
    data = f"data.train={write_jsonl(Path('a.jsonl'), DOCUMENTS)}"
    done = cli("train", *TINY_OVERRIDES, "task=ner", data, f"model.lora.{setting}")
    assert (done.status, message in done.err) == (1, True), done.err
