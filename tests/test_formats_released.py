"""What a release offered still works, and what it wrote still opens. Never write these fixtures again."""

import json
import shutil

import pytest
import released
import torch
from helpers import ROOT, assert_same_predictions, new_run

import lit_s2s
from lit_s2s.storage.model_folder import FORMAT_VERSION
from lit_s2s.validation import flatten

FIXTURES = ROOT / "tests" / "formats"


def folders(pattern):
    found = sorted(path.parent for path in FIXTURES.glob(f"{pattern}/expected.json"))
    return pytest.mark.parametrize("folder", found, ids=lambda path: str(path.relative_to(FIXTURES)))


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_every_released_signature_flag_and_config_key_is_still_there(cli, version):
    before = json.loads((FIXTURES / str(version) / "interface.json").read_text(encoding="utf-8"))
    now = released.interface()
    assert len([name for name in before["python"] if "." not in name]) >= 19
    assert flatten(before["python"]).items() - flatten(now["python"]).items() == set()
    added = flatten(now["python"]).items() - flatten(before["python"]).items()
    assert [key for key, x in added if key.rpartition(".")[0] in before["python"] and x.endswith("required")] == []
    for command, flags in before["flags"].items():
        assert set(flags) <= set(now["flags"][command])
    keys = flatten(now["configs"])
    assert {key: keys.get(key, "gone") for key in flatten(before["configs"])} == flatten(before["configs"])


@folders("*/stopped/*")
def test_a_run_that_a_release_stopped_resumes_to_the_result_of_its_unbroken_run(cli, tmp_path, folder):
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    expected = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
    assert_same_predictions(lit_s2s.load("run").predict(expected["inputs"]), expected["predictions"])
    done = cli(*expected["command"], "output_dir=run")
    assert (done.status, " is now " in done.err) == (0, False), done.err
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text(encoding="utf-8"))
    assert metrics == pytest.approx(expected["metrics"], rel=1e-3)
    assert torch.load("run/checkpoints/last.ckpt", weights_only=True)["global_step"] == expected["last_step"]
    vector = lit_s2s.load("run/checkpoints/last.ckpt").embed("北京")[0].tolist()
    assert vector == pytest.approx(expected["last_vector"], abs=2e-3)


@folders("*/*")
def test_a_saved_model_gives_the_outputs_that_it_gave(folder):
    expected = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
    for saved in (folder / "model", *folder.glob("checkpoints/last.ckpt")):
        model = lit_s2s.load(saved)
        assert_same_predictions(model.predict(expected["inputs"]), expected["predictions"])
        assert model.embed("北京").tolist()[0] == pytest.approx(expected["vector"], abs=1e-4)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_saved_run_resumes(tmp_path, version):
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
