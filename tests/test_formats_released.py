"""Every model folder and checkpoint that a release has written still opens. Never write these fixtures again."""

import json
import shutil

import pytest
import torch
from helpers import ROOT, assert_same_predictions, new_run

import lit_s2s
from lit_s2s.storage.model_folder import FORMAT_VERSION

FIXTURES = ROOT / "tests" / "formats"


@pytest.mark.parametrize("folder", sorted(FIXTURES.glob("*/*")), ids=lambda path: f"{path.parent.name}-{path.name}")
def test_a_saved_model_gives_the_outputs_that_it_gave(folder):
    expected = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
    for saved in (folder / "model", *folder.glob("checkpoints/last.ckpt")):
        model = lit_s2s.load(saved)
        assert_same_predictions(model.predict(expected["inputs"]), expected["predictions"])
        assert model.embed("北京").tolist()[0] == pytest.approx(expected["vector"], abs=1e-4)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_saved_run_goes_on(tmp_path, version):
    shutil.copytree(FIXTURES / str(version) / "crf", tmp_path / "run")
    (run := new_run("crf", tmp_path / "run", max_epochs=21)).fit()
    assert [step for step, _ in run.history.series("val/loss")] == [80, 84]


def test_a_model_that_holds_no_scores_is_replaced_only_by_a_better_one(tmp_path):
    (run := new_run("crf", tmp_path, max_epochs=1)).fit()
    run.best_model().save(tmp_path / "model")
    checkpoint = torch.load(run.last, weights_only=True)
    checkpoint["callbacks"]["BestModel"] = {"scores": {"f1": 1.0}, "notes": {}}
    torch.save(checkpoint, run.last)
    before = (tmp_path / "model" / "model.safetensors").read_bytes()
    for epochs in (1, 2, 3):
        assert new_run("crf", tmp_path, max_epochs=epochs).fit()["val"].scores == {"f1": 1.0}
    assert (tmp_path / "model" / "model.safetensors").read_bytes() == before


def test_a_newer_checkpoint_is_refused(tmp_path):
    checkpoint = torch.load(FIXTURES / "1" / "crf" / "checkpoints" / "last.ckpt", weights_only=True)
    checkpoint["lit_s2s"]["format_version"] = FORMAT_VERSION + 1
    torch.save(checkpoint, tmp_path / "new.ckpt")
    for load in (lit_s2s.load, lit_s2s.NerModule.load_from_checkpoint):
        with pytest.raises(lit_s2s.InputError, match="Upgrade lit_s2s"):
            load(tmp_path / "new.ckpt")
