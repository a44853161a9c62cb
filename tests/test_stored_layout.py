"""What is inferred from the training data holds for every other file, and what the user states beats it."""

import json

import pytest
from helpers import DOCUMENTS, TINY_OVERRIDES, write_jsonl
from layouts import SAMPLES, A, B, classified, lines, table


def train(cli, *settings):
    run = cli("train", *TINY_OVERRIDES, "trainer.max_epochs=1", "output_dir=run", *settings)
    assert run.status == 0, run.err
    return run


def json_lines(run):
    assert run.status == 0, run.err
    return [json.loads(line) for line in run.out.splitlines()]


def stored(tmp_path):
    return json.loads((tmp_path / "run/model/config.json").read_text(encoding="utf-8"))


def test_a_model_predicts_from_the_field_that_it_was_trained_on(cli, tmp_path):
    write_jsonl(tmp_path / "a.jsonl", [{"title": "下雨", "content": A}, {"title": "天晴", "content": B}])
    run = train(cli, "data.train=a.jsonl", "data.val=a.jsonl", "data.fields.source=title", "data.fields.target=content")
    assert "source from 'title', target from 'content'" in run.out + run.err
    assert [line["source"] for line in json_lines(cli("predict", "run", "--input", "a.jsonl"))] == ["下雨", "天晴"]
    overruled = cli("predict", "run", "--input", "a.jsonl", "--field", "source=content")
    assert [line["source"] for line in json_lines(overruled)] == [A, B]
    assert json_lines(cli("inspect", "a.jsonl", "--model", "run", "--records"))[0] == {"source": "下雨", "target": A}


def test_a_pretrained_model_predicts_from_the_field_that_it_was_trained_on(cli, tmp_path):
    write_jsonl(tmp_path / "a.jsonl", [{"text": "下雨", "abst": A}, {"text": "天晴", "abst": B}])
    train(cli, "task=mlm", "data.train=a.jsonl", "data.val=a.jsonl", "data.fields.text=abst")
    assert stored(tmp_path)["layout"] == {"format": "jsonl", "fields": {"text": "abst"}}
    assert [line["text"] for line in json_lines(cli("predict", "run", "--input", "a.jsonl"))] == [A, B]


def test_a_model_is_evaluated_on_the_labels_that_it_was_trained_on(cli, tmp_path):
    records = [{"text": A, "label": 100, "label_desc": "人事"}, {"text": B, "label": 101, "label_desc": "天气"}]
    write_jsonl(tmp_path / "a.jsonl", records)
    train(cli, "task=classify", "data.train=a.jsonl", "data.val=a.jsonl", "data.fields.label=label_desc")
    predicted = [line["label"] for line in json_lines(cli("predict", "run", "--input", "a.jsonl"))]
    accuracy = sum(label == record["label_desc"] for label, record in zip(predicted, records, strict=True)) / 2
    assert json.loads(cli("evaluate", "run", "a.jsonl").out)["accuracy"] == accuracy > 0
    write_jsonl(tmp_path / "b.jsonl", [classified(A, "体育")])
    run = cli("evaluate", "run", "b.jsonl")
    assert "labels that the model does not have, which count as misses: 1 (first at b.jsonl:1)" in run.err


def test_a_second_file_is_split_as_the_first_was(cli, tmp_path):
    (tmp_path / "a.csv").write_text(table(["text", "label"], [A, "甲;乙"], [B, "甲"], [A + B, "乙"]), encoding="utf-8")
    (tmp_path / "b.csv").write_text(table(["text", "label"], [B + A, "乙;甲"]), encoding="utf-8")
    assert json_lines(cli("inspect", "b.csv", "--task", "classify", "--records"))[-1]["label"] == "乙;甲"
    assert json_lines(cli("inspect", "a.csv", "b.csv", "--task", "classify", "--records"))[-1]["label"] == ["乙", "甲"]
    train(cli, "task=classify", "data.train=a.csv", "data.val=b.csv")
    assert stored(tmp_path)["labels"] == ["乙", "甲"]
    assert json_lines(cli("inspect", "b.csv", "--model", "run", "--records"))[-1]["label"] == ["乙", "甲"]


@pytest.mark.parametrize("labels", [["1.1", "1.2"], ["1.1", "1.10"], ["1_1", "1_2"], ["false", "true"], ["a,b", "a"]])
def test_stated_labels_are_class_names(cli, tmp_path, labels):
    (tmp_path / "a.csv").write_text(table(["text", "label"], *zip([A, B], labels, strict=True)), encoding="utf-8")
    typed = ",".join(repr(label) if "," in label else label for label in labels)
    run = train(cli, "task=classify", "data.train=a.csv", "data.val=a.csv", f"task.labels=[{typed}]")
    assert (stored(tmp_path)["kind"], stored(tmp_path)["labels"]) == ("single_label", labels)
    assert "skipped" not in run.err


def test_the_task_that_a_file_fits_is_named(cli, tmp_path):
    write_jsonl(tmp_path / "a.jsonl", DOCUMENTS)
    assert "a.jsonl fits the task ner" in cli("inspect", "a.jsonl").err
    for task in ("seq2seq", "classify", "relation"):
        run = cli("train", *TINY_OVERRIDES, f"task={task}", "data.train=a.jsonl")
        assert run.status == 1 and "use task=ner" in run.err
    (tmp_path / "b.txt").write_text(lines(A, B), encoding="utf-8")
    assert "fits mlm, clm and span_corruption" in cli("inspect", "b.txt").err
    (tmp_path / "c.txt").write_text(SAMPLES["fasttext"].files["a.txt"], encoding="utf-8")
    assert "Read for classify as: format fasttext; kind single_label" in cli("inspect", "c.txt").out


def test_a_labelled_file_with_a_fault_is_not_taken_for_plain_text(cli, tmp_path):
    write_jsonl(tmp_path / "a.jsonl", [{"text": A, "entities": [[8, 40, "LOC"]]}])
    run = cli("inspect", "a.jsonl")
    assert run.status == 1 and "a.jsonl:1: the entity [8, 40) does not lie within" in run.err


def test_inspect_shows_a_file_with_no_labels_as_predict_reads_it(cli, tmp_path):
    (tmp_path / "a.csv").write_text(table(["编号", "内容", "来源"], [1, A, "甲"], [2, B, "乙"]), encoding="utf-8")
    run = cli("inspect", "a.csv", "--task", "ner", "--records")
    assert json_lines(run) == [{"text": A}, {"text": B}]
    assert "a.csv has no labels" in run.err
