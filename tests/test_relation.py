import pytest
import torch
from helpers import RELATED, fit, related, trainer, variant, write_jsonl

import lit_s2s
from lit_s2s.data.reading import Reader
from lit_s2s.data.records.relation import RelationRecord
from lit_s2s.decoding.predict import predict_batch


def as_sets(records):
    return [{tuple(triple.values()) for triple in record["triples"]} for record in records]


@pytest.mark.parametrize(
    "triple",
    [
        {"predicate": "在", "subject": "张三", "subject_type": "人", "object": "北京", "object_type": "地"},
        {"predicate": "在", "subject": "张三", "object": {"@value": "北京"}, "object_type": {"@value": "地"}},
        ["张三", "在", "北京"],
    ],
)
def test_the_forms_of_duie_and_cmeie(tmp_path, triple):
    path = write_jsonl(tmp_path / "a.json", [{"text": "张三在北京", "spo_list": [triple]}])
    assert [record.to_json() for record in Reader(RelationRecord).read(path)] == [
        related("张三在北京", ("张三", "在", "北京"))
    ]


def test_gold_scores_decode_to_the_gold_triples_even_where_they_overlap():
    task = fit(*variant("relation"), max_epochs=0)
    batch = task.collate(RELATED)
    scores = [-torch.ones_like(x) for x in task.network(batch)]
    for x, gold in zip(scores, batch.targets.gold, strict=True):
        x[gold.starts, :, gold.labels] = torch.where(gold.lengths, 1.0, -1.0)
    assert as_sets(predict_batch(task.network, task.processor, batch, scores=scores)) == as_sets(RELATED)


def test_it_learns_and_what_it_cannot_learn_counts_as_missed(caplog):
    task = fit(*variant("relation", optim={"lr": 0.02, "warmup": 0}), 7, max_epochs=120, limit_val_batches=0)
    assert as_sets(task.predict(RELATED)) == as_sets(RELATED)
    test = [related("张三在北京工作", ("张三", "在", "北京"), ("李四", "在", "北京"), ("张三", "生于", "北京"))]
    trainer().test(task, lit_s2s.TextDataModule(test=test), verbose=False)
    assert [task.scores[name] for name in ("precision", "recall", "f1")] == pytest.approx([1 / 2, 1 / 3, 2 / 5])
    assert "not in the text" in caplog.text
    assert "predicate that the model does not have" in caplog.text
