"""What predict writes: tables, BIO columns and pre-annotations, and the options that choose what is in them."""

import csv
import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import openpyxl
import pytest
from helpers import CLASSIFIED, DOCUMENTS, GRADED, TAGGED, VARIANTS, write_jsonl
from openpyxl.utils.escape import unescape

import lit_s2s

AWKWARD = [
    *("=1+1 张三在北京", "+张三", "-北京", "@上海", "'=张三去上海", " 张三 在 北京 ", '他说"北京", 好; 是'),
    *("😀张三在北京工作", "张三\n在北京", "北京_x0041_\x0b好", "#N/A", "007", "#北京"),
]
FILES = {"out.csv": [], "out.tsv": [], "out.xlsx": []}
FILES |= {"doccano.jsonl": ["--output-format", "doccano"], "studio.json": ["--output-format", "label-studio"]}


def cells(path):
    if path.endswith("xlsx"):
        rows = list(openpyxl.load_workbook(path).active.iter_rows())
        assert {cell.data_type for row in rows for cell in row} <= {"s", "n", "inlineStr"}
        return [["" if c.value is None else unescape(str(c.value)) for c in row] for row in rows]
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, delimiter="\t" if path.endswith("tsv") else ","))


def answer(row):
    """Of a prediction, or of a record that was read back."""
    if "entities" in row:
        return sorted((e["start"], e["end"], e["label"]) for e in row["entities"])
    if "label" in row:
        return sorted(map(str, row["label"] if isinstance(row["label"], list) else [row["label"]]))
    return row["triples"] if "triples" in row else row.get("prediction", row.get("target"))


@pytest.mark.parametrize("file", FILES)
@pytest.mark.parametrize(
    "name", ["crf", "classify", "multi-label-nezha", "regression-electra", "relation", "unilm-bert"]
)
def test_every_output_reads_back_as_it_was_predicted(cli, model_of, name, file):
    module, _, records = VARIANTS[name]
    inputs = [{k: x for k, x in row.items() if k in ("text", "text_pair", "source")} for row in records]
    inputs += [{"text": text} for text in AWKWARD if name == "crf"]
    write_jsonl(Path("in.jsonl"), inputs)
    expected = cli("predict", model_of(name), "--input", "in.jsonl").records()
    assert sum(map(bool, map(answer, expected))) > 3
    assert cli("predict", model_of(name), "--input", "in.jsonl", "--output", file, *FILES[file]).status == 0
    read = cli("inspect", file, "--task", module.processor_type.record_type.task, "--records").records()
    if (name, file) == ("multi-label-nezha", "studio.json"):  # to Label Studio, no choice is no answer
        expected = [row for row in expected if row["label"]]
    assert [(next(iter(row.values())), answer(row)) for row in read] == [
        (next(iter(row.values())), answer(row)) for row in expected
    ]


def test_bio_columns_read_back_and_say_what_they_cannot_hold(cli, model_of):
    texts = [row["text"] for row in DOCUMENTS] + AWKWARD + ["the cat 在 new york", ""]
    expected = cli(
        "predict", model_of("crf"), "--input", write_jsonl(Path("in.jsonl"), [{"text": x} for x in texts])
    ).records()
    done = cli("predict", model_of("crf"), "--input", "in.jsonl", "--output", "out.bio")
    assert "line breaks written as spaces" in done.err and "empty texts left out" in done.err
    read = cli("inspect", "out.bio", "--task", "ner", "--records").records()
    assert [(row["text"], answer(row)) for row in read] == [
        (row["text"].replace("\n", " "), answer(row)) for row in expected[:-1]
    ]


@pytest.mark.parametrize("file", ["out.csv", "out.tsv", "out.xlsx"])
def test_a_table_keeps_the_inputs_columns_and_runs_no_formula(cli, model_of, file):
    rows = [["工号", "简历内容", "=部门"], *([f"{n:05}", text, "=cmd|' /c calc'!A0"] for n, text in enumerate(AWKWARD))]
    with Path("in.csv").open("w", encoding="gbk", errors="replace", newline="") as source:
        csv.writer(source).writerows(rows)
    done = cli("predict", model_of("classify"), "--input", "in.csv", "--field", "text=简历内容", "--output", file)
    assert done.status == 0, done.err
    header, *written = cells(file)
    guard = "" if file.endswith("xlsx") else "'"
    assert header == ["工号", "简历内容", f"{guard}=部门", "label", "score"]
    assert [row[0] for row in written] == [row[0] for row in rows[1:]]
    assert written[0][1:3] == [guard + cell for cell in rows[1][1:3]]
    if guard:
        assert Path(file).read_bytes().startswith(b"\xef\xbb\xbf")
        assert not any(cell.lstrip().startswith(tuple("=+-@")) for row in written for cell in row)


def test_an_empty_label_column_is_filled_and_a_persons_labels_are_kept(cli, model_of):
    Path("blank.csv").write_text("label,text,id\n,你好,1\n", encoding="utf-8")
    Path("done.csv").write_text("文本,标签\n你好,人写的\n", encoding="utf-8")
    for name in ("blank.csv", "done.csv"):
        cli("predict", model_of("classify"), "--input", name, "--output", f"out-{name}", "--top-labels", 1)
    assert cells("out-blank.csv")[0] == ["label", "text", "id", "score", "top_1", "top_1_score"]
    assert cells("out-blank.csv")[1][:3] == ["短", "你好", "1"]
    assert cells("out-done.csv")[0][:4] == ["文本", "标签", "predicted_label", "predicted_score"]
    assert cli("inspect", "out-done.csv", "--task", "classify", "--records").records() == [
        {"text": "你好", "label": "人写的"}
    ]


def test_a_second_models_columns_stand_beside_the_firsts(cli, model_of):
    Path("a.csv").write_text("text,label,predicted_label\n你好,甲,乙\n", encoding="utf-8")
    cli("predict", model_of("classify"), "--input", "a.csv", "--output", "b.csv")
    header, row = cells("b.csv")
    assert (header[2:], row[:4]) == (
        ["predicted_label", "predicted2_label", "predicted2_score"],
        ["你好", "甲", "乙", "短"],
    )


def test_entities_under_prefixed_names_read_back_by_those_names(cli, model_of):
    Path("a.csv").write_text("text,type\n张三在北京工作,新闻\n", encoding="utf-8")
    cli("predict", model_of("crf"), "--input", "a.csv", "--output", "b.csv")
    fields = "--field", "type=predicted_type", "--field", "mention=predicted_entity"
    (record,) = cli("inspect", "b.csv", "--task", "ner", "--records", *fields).records()
    assert answer(record) == [(0, 2, "PER"), (3, 5, "LOC")]


def test_a_doccano_record_with_no_class_is_skipped_in_scoring(cli, model_of):
    write_jsonl(Path("a.jsonl"), [{"text": "你好", "label": ["短"]}, {"text": "雪", "label": []}])
    done = cli("evaluate", model_of("classify"), "a.jsonl")
    assert done.records()[0]["count"] == 1 and "skipped" in done.err


def test_short_texts_under_a_header_are_classes_and_not_tagged_tokens(cli):
    Path("a.csv").write_text("text,label\n" + "很好吃,好评\n送餐太慢,差评\n不错,好评\n太咸,差评\n", encoding="utf-8")
    assert "Read for classify" in cli("inspect", "a.csv").out


def test_label_studio_reads_no_prediction_where_a_person_has_annotated(cli, model_of):
    cli(
        "predict", model_of("classify"), "--text", "你好", "好", "--output", "a.json", "--output-format", "label-studio"
    )
    tasks = json.loads(Path("a.json").read_text(encoding="utf-8"))
    tasks[0]["annotations"] = [{"result": [{"from_name": "label", "value": {"choices": ["人写的"]}}]}]
    Path("b.json").write_text(json.dumps(tasks), encoding="utf-8")
    assert cli("inspect", "b.json", "--task", "classify", "--records").records() == [
        {"text": "你好", "label": "人写的"}
    ]


def test_a_text_that_excel_would_cut_is_refused_and_the_old_file_stays(cli, model_of):
    Path("out.xlsx").write_text("old")
    done = cli("predict", model_of("classify"), "--text", "好", "好" * 40_000, "--output", "out.xlsx")
    assert done.status == 1 and "out.xlsx:3" in done.err and "32,767" in done.err
    assert Path("out.xlsx").read_text() == "old"


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("classify", "--output a.bio", "BIO columns hold entities"),
        ("crf", "--output a.xls", "Name a .xlsx"),
        ("crf", "--output a.csv --output-format doccano", "writes JSON"),
        ("crf", "--top-labels 2", "Leave out --top-labels"),
        ("crf", "--min-score 2", "--min-score is 2.0. It must be from 0 to 1"),
        ("unilm-bert", "--min-score 0.5", "Leave out --min-score"),
        ("crf", "--text-pair 好", "reads one text"),
        ("regression-electra", "--text-pair 好 好", "Give one for each"),
        ("regression-electra", "", "--text-pair"),
    ],
)
def test_what_does_not_fit_the_model_is_refused(cli, model_of, name, flags, message):
    done = cli("predict", model_of(name), "--text", "你好", *flags.split())
    assert done.status == 1 and message in done.err
    assert not list(Path().iterdir())


def test_top_labels_are_the_softmax_and_a_low_score_gives_no_label(model_of):
    model = lit_s2s.load(model_of("classify"))
    probabilities = model(CLASSIFIED, outputs=["logits"]).logits.softmax(1).tolist()
    for row, plain, expected in zip(
        model.predict(CLASSIFIED, top_labels=9), model.predict(CLASSIFIED), probabilities, strict=True
    ):
        top = row.pop("top_labels")
        assert {x["label"]: x["score"] for x in top} == pytest.approx(
            dict(zip(model.labels, expected, strict=True)), abs=1e-4
        )
        assert row == plain == {"text": row["text"], **top[0]}
    (unsure,) = (row for row in model.predict("雪", min_score=1))
    assert unsure["label"] is None and unsure["score"] < 1


@pytest.mark.parametrize("cut", [0.0001, 0.5, 0.99])
def test_min_score_is_the_threshold_of_several_labels(model_of, cut):
    model = lit_s2s.load(model_of("multi-label-nezha"))
    probabilities = model(TAGGED, outputs=["logits"]).logits.sigmoid().tolist()
    expected = [[label for label, p in zip(model.labels, row, strict=True) if p > cut] for row in probabilities]
    assert [row["label"] for row in model.predict(TAGGED, min_score=cut, top_labels=3)] == expected


def test_min_score_leaves_out_entities_and_triples(model_of):
    tagger, texts = lit_s2s.Predictor(model_of("crf")), [row["text"] for row in DOCUMENTS] + AWKWARD
    entities = [e for row in tagger.predict(texts) for e in row["entities"]]
    cut = sorted(e["score"] for e in entities)[len(entities) // 2]
    kept = [e for row in tagger.predict(texts, min_score=cut) for e in row["entities"]]
    assert entities != kept == [e for e in entities if e["score"] >= cut]
    linker = lit_s2s.load(model_of("relation"))
    usual, many = linker.predict(texts), linker.predict(texts, min_score=0.001)
    linker.threshold = 0.001
    assert usual != many == linker.predict(texts)


def test_pairs_can_be_typed(cli, model_of):
    model, pair = model_of("regression-electra"), {name: GRADED[1][name] for name in ("text", "text_pair")}
    done = cli("predict", model, "--text", pair["text"], "--text-pair", pair["text_pair"])
    assert done.records() == lit_s2s.Predictor(model).predict(pair)


def test_stdin_is_read_as_a_file_or_from_a_terminal_line_by_line(model_of):
    command = [sys.executable, "-m", "lit_s2s", "predict", model_of("crf"), "--input", "-"]
    expected = lit_s2s.Predictor(model_of("crf")).predict(["张三在北京工作", "好"])
    piped = subprocess.run(command, input="张三在北京工作\n好\n".encode(), capture_output=True, check=True)
    assert list(map(json.loads, piped.stdout.splitlines())) == expected
    keyboard, terminal = pty.openpty()
    with subprocess.Popen(command, stdin=terminal, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        os.write(keyboard, "张三在北京工作\n".encode())
        assert json.loads(process.stdout.readline()) == expected[0]  # before the input has ended
        os.write(keyboard, b"\x04")
    assert process.returncode == 0
