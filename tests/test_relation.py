from itertools import product

import pytest
import torch
from helpers import RELATED, ROOT, fit, new_run, related, shaken, trainer, variant, write_jsonl
from lightning.pytorch.callbacks import LambdaCallback
from torch.distributions import Bernoulli
from torch.testing import assert_close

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


def test_the_loss_and_the_triples_equal_brute_force_over_all_spans_and_pairs():
    task = shaken(fit(*variant("relation", threshold=0.05, max_entity_length=4, max_distance=5), max_epochs=0))
    head, records = task.head, [record for record in RELATED if len(record["text"]) < 9]
    head.mentions.types.bias.data[:], head.predicates.bias.data[:] = 0, -1
    total, expected = 0, []
    for record in records:
        text, scores = record["text"], task.network(batch := task.collate([record]))
        spans = [range(a, b) for a in range(len(text)) for b in range(a + 1, min(a + 4, len(text)) + 1)]
        links, found = batch.examples[0].target, set()
        mention = {(x, role): scores.mentions[x[0], len(x) - 1, role] for x in spans for role in (0, 1)}
        gold = {(link[2 * role], role) for link in links for role in (0, 1)}
        total -= sum(Bernoulli(logits=x).log_prob(torch.tensor(float(key in gold))) for key, x in mention.items())
        for s, o in product(spans, spans):
            (logits,) = head.pair_logits(scores.features, torch.tensor([[s[0], s[-1], o[0], o[-1]]]))
            for number, logit in enumerate(logits):
                if {(s, 0), (o, 1)} <= gold and abs(s[0] - o[0]) <= 5:
                    total -= Bernoulli(logits=logit).log_prob(torch.tensor(float((s, number, o) in links)))
                probability = mention[s, 0].sigmoid() * mention[o, 1].sigmoid() * logit.sigmoid()
                if probability > 0.05 and max(abs(s[0] - o[0]), abs(s[-1] - o[-1])) <= 5:
                    found.add((text[s.start : s.stop], task.labels[number], text[o.start : o.stop]))
        expected.append(found)
    assert_close(task(records).loss * sum(len(record["text"]) for record in records), total)
    assert as_sets(task.predict(records)) == expected
    assert sum(map(len, expected)) > 10


def test_a_released_model_keeps_its_head_as_a_pretrained_model_and_in_a_checkpoint(caplog):
    run = ROOT / "tests" / "formats" / "1" / "stopped" / "relation" / "run"
    for saved, task in (
        ("model", lit_s2s.RelationModule(run / "model")),
        ("checkpoints/last.ckpt", lit_s2s.RelationModule.load_from_checkpoint(run / "checkpoints" / "last.ckpt")),
    ):
        task.configure_model()
        assert_close(task.state_dict(), lit_s2s.load(run / saved).state_dict(), atol=0, rtol=0)
        assert (task.settings.head, task.threshold) == ("gplinker", None)
    assert fit(lit_s2s.RelationModule(run / "model", head="pairs"), RELATED).threshold == 0.2
    assert "a new head starts from scratch" in caplog.text


@pytest.mark.parametrize(
    ("name", "words"),
    [("relation", "task.threshold"), ("pointer", "entities"), ("multi-label-nezha", "labels"), ("classify", None)],
)
def test_a_run_whose_model_finds_almost_nothing_says_so(tmp_path, caplog, name, words):
    def bias_against(trainer, task):
        *_, bias = (x for name, x in task.head.named_parameters() if name.endswith("bias"))
        bias.data -= 50

    new_run(name, tmp_path / "poor", callbacks=[LambdaCallback(on_train_start=bias_against)]).fit()
    said = [line for line in caplog.messages if "almost nothing" in line]
    assert [("trainer.max_epochs" in line, words in line) for line in said] == ([(True, True)] if words else [])
    caplog.clear()
    new_run(name, tmp_path / "good", batch_size=7, dropout=0, max_epochs=80, check_val_every_n_epoch=80).fit()
    assert "almost nothing" not in caplog.text


def test_gplinker_s_gold_scores_decode_to_the_gold_triples_even_where_they_overlap():
    task = fit(*variant("gplinker"), max_epochs=0)
    batch = task.collate(RELATED)
    scores = [-torch.ones_like(x) for x in task.network(batch)]
    for x, gold in zip(scores, batch.targets.gold, strict=True):
        x[gold.starts, :, gold.labels] = torch.where(gold.lengths, 1.0, -1.0)
    assert as_sets(predict_batch(task.network, task.processor, batch, scores=scores)) == as_sets(RELATED)


@pytest.mark.parametrize("name", ["relation", "gplinker"])
def test_it_learns_and_what_it_cannot_learn_counts_as_missed(caplog, name):
    task = fit(*variant(name, optim={"lr": 0.02, "warmup": 0}), 7, max_epochs=120, limit_val_batches=0)
    assert as_sets(task.predict(RELATED)) == as_sets(RELATED)
    test = [related("张三在北京工作", ("张三", "在", "北京"), ("李四", "在", "北京"), ("张三", "生于", "北京"))]
    trainer().test(task, lit_s2s.TextDataModule(test=test), verbose=False)
    assert [task.scores[name] for name in ("precision", "recall", "f1")] == pytest.approx([1 / 2, 1 / 3, 2 / 5])
    assert "not in the text" in caplog.text
    assert "predicate that the model does not have" in caplog.text
