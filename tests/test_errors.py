"""evaluate's list of errors and its report, and what inspect and training show of the labels."""

import json
import sys
from pathlib import Path

import openpyxl
import pytest
from helpers import CLASSIFIED, DOCUMENTS, PAIRS, TINY_OVERRIDES, VARIANTS, document, write_jsonl
from hypothesis import given
from hypothesis import strategies as st

import lit_s2s
from lit_s2s.data.tags import Entity
from lit_s2s.evaluation.comparing import entity_errors

entities = st.sets(
    st.builds(lambda a, n, x: Entity(a, a + n, x), st.integers(0, 12), st.integers(1, 5), st.sampled_from("AB")),
    max_size=5,
)
WRONG_GOLD = [
    document("张三在北京工作", (0, 2, "LOC"), (3, 5, "LOC")),
    DOCUMENTS[1],
    document("张三去上海", (0, 3, "PER")),
    document("好", (0, 1, "PER")),
]


def read(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]


@given(entities, entities)
def test_the_kinds_of_entity_error_equal_brute_force(gold, predicted):
    missing, extra = gold - predicted, predicted - gold

    def overlaps(entity, others):
        return any(set(range(*entity[:2])) & set(range(*other[:2])) for other in others)

    expected = [(x, "spurious") for x in extra if not overlaps(x, missing)]
    for x in missing:
        is_type = any(x[:2] == other[:2] for other in extra)
        expected.append((x, "type" if is_type else "boundary" if overlaps(x, extra) else "missed"))
    assert sorted(entity_errors(missing, extra)) == sorted(expected)


def test_entity_errors_are_listed_and_counted_by_kind_also_for_an_export(cli, model_of):
    write_jsonl(Path("gold.jsonl"), [row | {"id": n} for n, row in enumerate(WRONG_GOLD)])
    assert cli("export", model_of("crf"), "--to", "onnx", "--output", "onnx").status == 0
    for model in (model_of("crf"), "onnx"):
        done = cli("evaluate", model, "gold.jsonl", "--errors", "errors.jsonl", "--report", "report.html")
        assert done.records()[0]["count"] == 4 and "3 of 4 records are wrong" in done.err
        errors = {row["line"]: row for row in read("errors.jsonl")}
        assert {n: row["errors"] for n, row in errors.items()} == {
            1: "type: 张三",
            3: "boundary: 张三去; spurious: 上海",
            4: "missed: 好",
        }
        assert list(errors)[-1] == 4  # the model has claimed nothing there
        assert errors[3]["gold"] == [{"start": 0, "end": 3, "label": "PER", "text": "张三去"}] and errors[3]["id"] == 2
        assert [e["text"] for e in errors[3]["predicted"]] == ["张三", "上海"]
        page = Path("report.html").read_text(encoding="utf-8")
        assert "<th>boundary</th><th>type</th><th>missed</th><th>spurious</th>" in page
        assert page.split("<tr><th>all</th>")[1].split("</tr>")[0].count(">1</td>") == 4


def test_all_wrong_labels_are_listed_with_the_surest_first(cli, model_of):
    texts = [a["text"] + b["text"][:2] for a in CLASSIFIED for b in CLASSIFIED]
    predictions = lit_s2s.Predictor(model_of("classify")).predict(texts)
    flipped = {n for n in range(len(texts)) if n % 3}
    other = {"长": "短", "短": "长"}
    labels = [other[row["label"]] if n in flipped else row["label"] for n, row in enumerate(predictions)]
    write_jsonl(Path("gold.jsonl"), [{"text": x, "label": y} for x, y in zip(texts, labels, strict=True)])
    command = ["evaluate", model_of("classify"), "gold.jsonl", "--batch-size", 4, "--errors"]
    assert cli(*command, "one.jsonl").status == cli(*command, "one.xlsx").status == 0
    errors = read("one.jsonl")
    assert {row["line"] - 1 for row in errors} == flipped and len(flipped) > 20
    assert all((row["gold"], other[row["predicted"]]) == (labels[row["line"] - 1],) * 2 for row in errors)
    assert (scores := [row["score"] for row in errors]) == sorted(scores, reverse=True) and len(set(scores)) > 2
    assert list(openpyxl.load_workbook("one.xlsx").active.values) == [
        tuple(errors[0]),
        *(tuple(row.values()) for row in errors),
    ]


@pytest.mark.parametrize("name", ["unilm-bert", "mlm", "relation", "regression-electra", "multi-label-nezha"])
def test_every_task_has_errors_and_a_report(cli, model_of, name):
    records, field = VARIANTS[name][2], list(VARIANTS[name][2][0])[-1]
    write_jsonl(Path("gold.jsonl"), [row | {field: records[n - 1][field]} for n, row in enumerate(records)])
    done = cli("evaluate", model_of(name), "gold.jsonl", "--errors", "errors.csv", "--report", "report.html")
    assert done.status == 0, done.err
    wrong = len(Path("errors.csv").read_text(encoding="utf-8").splitlines()) - 1
    assert Path("report.html").read_text(encoding="utf-8").count("<article>") == wrong > 3


@pytest.mark.parametrize(
    ("flags", "message"),
    [("--errors gold.jsonl", "--errors is one of the inputs"), ("--errors a --report ./a", "the same file")],
)
def test_no_output_overwrites_the_input_or_the_other(cli, model_of, flags, message):
    write_jsonl(Path("gold.jsonl"), CLASSIFIED)
    assert message in cli("evaluate", model_of("classify"), "gold.jsonl", *flags.split()).err
    assert read("gold.jsonl") == CLASSIFIED


def test_a_terminal_also_gets_the_table(cli, model_of, monkeypatch):
    write_jsonl(Path("gold.jsonl"), DOCUMENTS)
    assert len(cli("evaluate", model_of("crf"), "gold.jsonl").records()) == 1
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "support  type" in cli("evaluate", model_of("crf"), "gold.jsonl").out


def test_inspect_lists_what_is_labelled_in_conflicting_ways(cli):
    write_jsonl(Path("a.jsonl"), [*DOCUMENTS, WRONG_GOLD[0]])
    assert 'conflicting ways: 1\n  "张三": PER 3, LOC 1 (a.jsonl:8)' in cli("inspect", "a.jsonl").out
    write_jsonl(Path("b.jsonl"), [*CLASSIFIED, {"text": "好", "label": "长"}])
    assert 'conflicting ways: 1\n  "好": 短 1, 长 1 (b.jsonl:8)' in cli("inspect", "b.jsonl").out
    assert "conflicting" not in cli("inspect", write_jsonl(Path("c.jsonl"), DOCUMENTS)).out


def test_seq2seq_training_shows_the_same_samples_at_each_validation(cli):
    write_jsonl(Path("a.jsonl"), PAIRS)
    done = cli(
        "train",
        *TINY_OVERRIDES,
        "data.train=a.jsonl",
        "data.val=a.jsonl",
        "trainer.max_epochs=2",
        "decode.max_length=3",
    )
    samples = [line for line in done.err.splitlines() if "(reference: " in line]
    assert [line.partition(" ->")[0].strip() for line in samples] == [pair["source"] for pair in PAIRS[:3]] * 2
