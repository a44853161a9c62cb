import pytest
from helpers import CLASSIFIED, GRADED, TAGGED, fit, trainer, variant
from scipy import stats
from sklearn import metrics
from sklearn.preprocessing import MultiLabelBinarizer

import lit_s2s
from lit_s2s.data.reading import Reader
from lit_s2s.data.records.classify import ClassifyRecord, kind_of


@pytest.mark.parametrize(
    ("name", "content", "kind", "first"),
    [
        ("a.txt", "今天下雨\t3\n你好\t0\n", "single_label", {"text": "今天下雨", "label": "3"}),
        ("a.tsv", "1\t今天下雨\n0\t你好\n", "single_label", {"text": "今天下雨", "label": "1"}),
        ("a.tsv", "7\t今天下雨\t天气\n8\t你好呀\t问候\n", "single_label", {"text": "今天下雨", "label": "天气"}),
        ("a.csv", "label,content\n雨|雪,今天\n雨,明天\n", "multi_label", {"text": "今天", "label": ["雨", "雪"]}),
        ("a.csv", "text,label\na,雨，雪\nb,雨\nc,雪\n", "multi_label", {"text": "a", "label": ["雨", "雪"]}),
        ("a.csv", 'text,label\na,"Food, drink"\nb,Food\n', "single_label", {"text": "a", "label": "Food, drink"}),
        ("a.csv", "text,label\na,['雨' '雪']\n", "multi_label", {"text": "a", "label": ["雨", "雪"]}),
        ("a.jsonl", '{"text": "a", "labels": [0, 1, 0, 1]}', "multi_label", {"text": "a", "label": [1, 3]}),
        ("a.csv", "text,label\na,TRUE\nb,nan\n", "single_label", {"text": "a", "label": "true"}),
        ("a.csv", "text,label\na,1.0\nb,0.0\n", "single_label", {"text": "a", "label": "1"}),
        ("a.csv", "text,label\na,1.5\nb,2\n", "regression", {"text": "a", "label": "1.5"}),
        ("a.jsonl", '{"text": "a", "score": 4}', "regression", {"text": "a", "label": 4}),
        ("a.json", '{"sentence1": "a", "sentence2": "b", "label": "0"}', "single_label", None),
        ("a.data", "".join(f"甲{n}\t乙\t{n}\n" for n in range(6)), "regression", None),
    ],
)
def test_the_kind_is_told_from_the_data(tmp_path, name, content, kind, first):
    (tmp_path / name).write_text(content, encoding="utf-8")
    records = Reader(ClassifyRecord).read(tmp_path / name)
    assert kind_of(records) == kind
    assert records[0].to_json() == first if first else list(records[0].to_json()) == ["text", "text_pair", "label"]


@pytest.mark.parametrize(("name", "records"), [("classify", CLASSIFIED), ("multi-label-nezha", TAGGED)])
def test_it_learns_and_its_scores_equal_scikit_learn(name, records):
    task = fit(*variant(name, optim={"lr": 0.01, "head_lr": 0.03}), 7, max_epochs=80, limit_val_batches=0)
    predicted = [row["label"] for row in task.predict(records)]
    assert predicted == [record["label"] for record in records]
    gold = [*predicted[1:], ["新"] if name != "classify" else "新"]  # with a label that the model lacks
    test = [record | {"label": label} for record, label in zip(records, gold, strict=True)]
    trainer().test(task, lit_s2s.TextDataModule(test=test, eval_batch_size=3), verbose=False)
    if name == "classify":
        ((_, *rows),) = task.evaluation.tables.values()
        assert [row[1:] for row in rows] == metrics.confusion_matrix(gold, predicted, labels=["短", "长", "新"])[
            :, :2
        ].tolist()
    else:
        gold, predicted = map(MultiLabelBinarizer().fit(gold + predicted).transform, (gold, predicted))
    expected = {f"{mean}_f1": metrics.f1_score(gold, predicted, average=mean) for mean in ("micro", "macro")}
    expected["accuracy"] = metrics.accuracy_score(gold, predicted)
    assert {name: task.scores[name] for name in expected} == pytest.approx(expected)


def test_regression_gives_values_on_the_users_scale_and_scipys_correlations():
    records = [record | {"label": 1000 + 100 * record["label"]} for record in GRADED]
    task = fit(variant("classify", optim={"lr": 0.02})[0], records, 7, max_epochs=60, check_val_every_n_epoch=60)
    predicted, gold = ([row["label"] for row in rows] for rows in (task.predict(records), records))
    assert predicted == pytest.approx(gold, abs=30)
    assert task.scores["pearson"] == pytest.approx(stats.pearsonr(predicted, gold)[0], abs=1e-4)
    assert task.scores["spearman"] == pytest.approx(stats.spearmanr(predicted, gold)[0], abs=1e-4)


def test_the_longer_text_of_a_pair_is_truncated_first_and_numbers_stay_numbers():
    records = [
        {"text": "好" * 30, "text_pair": "你你", "label": 10},
        {"text": "好", "text_pair": "你" * 30, "label": 9},
    ]
    task = fit(variant("classify", max_length=10)[0], records)
    spelt = ["".join(task.tokenizer.names[i] for i in e.inputs[0].ids) for e in task.collate(records).examples]
    assert spelt == ["[CLS]好好好好好[SEP]你你[SEP]", "[CLS]好[SEP]你你你你你你[SEP]"]
    assert task.labels == [9, 10]
    with pytest.raises(lit_s2s.InputError, match="reads pairs"):
        task.predict("好")


def test_other_classes_get_a_new_head_and_a_named_kind_splits_labels(tmp_path):
    records = [{"text": "你好", "label": label} for label in ("a,b", "b,c", ["a"])]
    task = fit(variant("classify", kind="multi_label")[0], records)
    assert task.labels == ["a", "b", "c"]
    task.save(tmp_path / "model")
    assert fit(lit_s2s.ClassifyModule(tmp_path / "model", kind="multi_label"), records[::2]).labels == ["a", "b"]
