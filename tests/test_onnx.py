"""An ONNX export gives the records of its model, without torch."""

import json
import random
import shutil

import pytest
from helpers import DOCUMENTS, TOKENS, assert_same_predictions, fit, python, shaken, variant, write_jsonl
from helpers import write_vocabulary as vocabulary
from torch.testing import assert_close

import lit_s2s
from lit_s2s.inference.predictor import parse_inputs
from lit_s2s.interop import onnx_int8
from lit_s2s.interop.to_onnx import export
from lit_s2s.processing import sections
from lit_s2s.processing.store import ExampleStore

# Runs the command where only the packages in the export's requirements.txt, and what those import, can be found.
SMALL_INSTALL = """
import importlib.metadata, re, runpy, sys
listed = {re.split("[<>=]", line)[0] for line in open(sys.argv[2] + "/requirements.txt")}
own = {re.split(r"[<>=\\[]", line)[0].lower() for line in importlib.metadata.requires("lit-s2s")}
projects = importlib.metadata.packages_distributions()
missing = {name for name in projects if projects[name][0].lower() in own - listed}
sys.modules.update(dict.fromkeys(missing))
assert {"torch", "transformers", "lightning", "yaml", "hydra"} <= missing
runpy.run_module("lit_s2s", run_name="__main__")
"""
NAMES = ["crf", "softmax-roformer", "pointer", "relation", "gplinker", "classify", "multi-label-nezha"]


def trained(name, **arguments):
    """Enough to find things, some of them wrong."""
    task, records = variant(name, config={"num_hidden_layers": 1}, optim={"lr": 0.02, "head_lr": 0.02}, **arguments)
    return fit(task, records, batch_size=7, max_epochs=30, limit_val_batches=0).eval(), records


@pytest.mark.parametrize("name", [*NAMES, "regression-electra"])
def test_predictions_and_scores_are_the_models(cli, tmp_path, monkeypatch, name):
    monkeypatch.setattr("lit_s2s.processing.findings._MAX_SPANS", 9999)  # in a text that repeats, it would cut at a tie
    task, records = trained(name)
    task.save("model")
    export(task, tmp_path / "onnx")
    unseen = [record | {"text": record["text"][::-1]} if name != "crf" else record for record in records]
    inputs = [{k: x for k, x in record.items() if "text" in k} | {"id": n} for n, record in enumerate(records + unseen)]
    inputs += [inputs[0] | {"text": text} for text in (" ", "张三在北京工作，" * 30)]
    expected = task.predict(inputs)
    assert sum(bool(row.get("entities") or row.get("triples") or row.get("label")) for row in expected) > 4
    assert_same_predictions(lit_s2s.Predictor("onnx").predict(inputs, batch_size=5), expected)

    monkeypatch.setattr(sections, "SECTION", 50)
    assert_same_predictions(lit_s2s.Predictor("onnx").predict(inputs[-3:]), task.predict(inputs[-3:]))

    strange = [records[0] | {"label": "未知"}] if name == "classify" else []
    write_jsonl(tmp_path / "gold.jsonl", records + strange + ([] if "entities" in records[0] else unseen))
    (ours,), (theirs,) = (cli("evaluate", model, "gold.jsonl").records() for model in ("onnx", "model"))
    del theirs["loss"]
    assert ours == pytest.approx(theirs, abs=1e-3)
    assert list(ours) == list(theirs)


def test_another_tools_tags_are_read_as_in_torch(tmp_path):
    task, _ = variant("crf", labels=["LOC"], imported={"tags": ["B-LOC", "O", "I-LOC"], "transform": True})
    shaken(fit(task, [{"text": "我爱上海的夜景", "entities": [[2, 4, "LOC"]]}], max_epochs=0))
    export(task, tmp_path / "onnx")
    texts = ["我爱上海的夜景" * 5, "上海", "夜景的我爱"]
    assert any(row["entities"] for row in task.predict(texts))
    assert_same_predictions(lit_s2s.Predictor(tmp_path / "onnx").predict(texts), task.predict(texts))


@pytest.fixture(scope="module")
def int8(tmp_path_factory):
    """A folder with a model that splits words with jieba, and its export."""
    folder = tmp_path_factory.mktemp("int8")
    task, records = trained("crf", tokenizer={"path": str(vocabulary(folder, TOKENS)), "pre_tokenize": "jieba"})
    task.save(folder / "model")
    write_jsonl(folder / "gold.jsonl", records)
    arguments = "export", "model", "--to", "onnx", "--int8", "--check", "gold.jsonl", "--output", "onnx"
    return folder, python("-m", "lit_s2s", *arguments, cwd=folder)


def test_the_check_prints_the_scores_of_both(int8, cli):
    folder, done = int8
    assert done.status == 0, done.err
    (before,), (after,) = (cli("evaluate", folder / x, folder / "gold.jsonl").records() for x in ("model", "onnx"))
    assert before["f1"] > 0.8
    row = next(line.split() for line in done.out.splitlines() if line.startswith("f1"))
    assert list(map(float, row[1:])) == pytest.approx([before["f1"], after["f1"], 0], abs=1e-4)
    assert "jieba" not in done.err


def test_the_listed_packages_are_enough_and_a_batch_changes_nothing(int8):
    folder, _ = int8
    model, texts = lit_s2s.Predictor(folder / "onnx"), [record["text"] for record in DOCUMENTS]
    alone = [model.predict(text)[0] for text in texts]
    assert model.precision == "int8"
    assert alone != lit_s2s.Predictor(folder / "model").predict(texts)
    assert python("-c", SMALL_INSTALL, "predict", "onnx", "--text", *texts, cwd=folder).records() == alone
    assert python("-c", SMALL_INSTALL, "evaluate", "onnx", "gold.jsonl", cwd=folder).records()[0]["count"] == 7


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--devices", "2"], "one process"),
        (["--precision", "bf16-mixed"], "the precision that it has, int8"),
        (["--accelerator", "gpu"], "runs on the CPU"),
        (["--beams", "3"], "generates no text"),
    ],
)
def test_options_that_an_export_lacks_are_refused(int8, cli, arguments, message):
    done = cli("predict", int8[0] / "onnx", "--text", "好", *arguments)
    assert done.status == 1
    assert message in done.err


@pytest.mark.parametrize("file", ["model.onnx", "head.npz", "lit_s2s.json"])
@pytest.mark.parametrize("is_missing", [False, True])
def test_a_damaged_export_is_one_message_that_names_the_file(int8, cli, tmp_path, file, is_missing):
    path = shutil.copytree(int8[0] / "onnx", tmp_path / "copy") / file
    path.write_bytes(path.read_bytes()[:300])
    if is_missing:
        path.unlink()
    done = cli("predict", "copy", "--text", "好")
    assert done.status == 1
    assert file in done.err


def test_an_int8_graph_that_cannot_run_is_not_kept(cli, tmp_path, monkeypatch):
    """As if another version of the quantizer had laid its nodes out otherwise."""
    in_a_loop = onnx_int8._in_a_loop
    monkeypatch.setattr(onnx_int8, "_in_a_loop", lambda layer, in_features: in_a_loop(layer, in_features + 1))
    fit(*variant("classify", config={"num_hidden_layers": 1}), max_epochs=0).save("model")
    done = cli("export", "model", "--to", "onnx", "--int8", "--output", "onnx")
    assert done.status == 1
    assert "without --int8" in done.err
    assert not (tmp_path / "onnx").exists()


def test_inspect_reads_with_an_export_as_with_its_model(int8, cli):
    ours, theirs = (cli("inspect", int8[0] / "gold.jsonl", "--model", int8[0] / name) for name in ("onnx", "model"))
    assert ours.status == 0
    assert ours == theirs


def test_a_generators_export_says_that_it_is_only_the_encoder(cli, tmp_path):
    fit(*variant("unilm-bert", config={"num_hidden_layers": 1}), max_epochs=0).save("model")
    assert "only this model's encoder" in cli("export", "model", "--to", "onnx", "--output", "onnx").err
    assert json.loads((tmp_path / "onnx" / "tokenizer_config.json").read_text())
    assert "name the model itself" in cli("predict", "onnx", "--text", "好").err


def test_threads_that_each_take_a_text_give_the_same_records(int8, monkeypatch):
    texts = [record["text"] for record in DOCUMENTS] * 9
    expected = lit_s2s.Predictor(int8[0] / "onnx").predict(texts)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    threaded = lit_s2s.Predictor(int8[0] / "onnx")
    assert threaded.predict(texts, batch_size=63) == expected
    assert "_single_threaded_session" in vars(threaded.engine)


@pytest.mark.parametrize(
    ("name", "arguments", "largest_batch"),
    [
        ("crf", {"config": {"embedding_size": 8}}, 5),
        ("classify", {"lora": {"rank": 2}}, 5),
        ("softmax-roformer", {"config": {"hidden_act": "silu"}}, 5),
        ("multi-label-nezha", {}, 5),
        ("crf-electra", {}, 1),
    ],
)
def test_int8_batches_give_what_the_plain_graph_gives_each_text(tmp_path, monkeypatch, name, arguments, largest_batch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    task = shaken(fit(*variant(name, **arguments), max_epochs=0))
    export(task, tmp_path / "ours", int8=True)
    monkeypatch.setattr("lit_s2s.interop.onnx_int8._scale_each_sequence", lambda path: None)
    export(task, tmp_path / "plain", int8=True)
    ours, plain = (lit_s2s.Predictor(tmp_path / folder) for folder in ("ours", "plain"))
    choose = random.Random(0).choices
    texts = ["".join(choose("张三在北京工作上海", k=length)) for length in [3, 9, 3, 7] * 2 + [3, 1, 9]]
    records, notices = parse_inputs(ours.processor, texts)
    examples = list(ExampleStore(ours.processor, records, notices))

    assert max(map(len, ours.engine._batches(list(map(len, texts))))) == largest_batch
    expected = [plain.engine.vectors([example])[0] for example in examples]
    assert_close(ours.engine.vectors(examples), expected, rtol=0, atol=1e-6)
    monkeypatch.setattr("lit_s2s.inference.onnx_engine._TOKENS_AHEAD", 30)
    assert_close(ours.engine.vectors(examples), expected, rtol=0, atol=1e-6)
