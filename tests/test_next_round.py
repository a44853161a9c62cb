"""Continuing a model with other labels, and the settings for uneven classes."""

from collections import Counter
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from helpers import (
    CLASSIFIED,
    DOCUMENTS,
    TAGGED,
    TINY_OVERRIDES,
    VARIANTS,
    document,
    fit,
    related,
    trainer,
    variant,
    write_jsonl,
)
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import lit_s2s
from lit_s2s.data.holding_out import hold_out
from lit_s2s.training.data import datamodule

# Each new label sorts first, so that every old row moves.
NEW = dict.fromkeys(("crf", "softmax-roformer", "pointer"), document("今天下雨", (0, 2, "DATE")))
NEW |= dict.fromkeys(("relation", "gplinker"), related("今天下雨", ("今天", "A", "下雨")))
NEW |= {"classify": {"text": "雪" * 9, "label": "A"}, "multi-label-nezha": {"text": "雪", "label": ["A"]}}


def answers(model, records, without=None):
    def keep(item):
        return (item.get("label", item.get("predicate")) if isinstance(item, dict) else item) != without

    found = (row.get("entities", row.get("triples", row.get("label"))) for row in model.predict(records))
    kept = (filter(keep, x if isinstance(x, list) else [x]) for x in found)
    return [sorted(str(x | {"score": 0} if isinstance(x, dict) else x) for x in row) for row in kept]


@pytest.mark.parametrize("name", NEW)
def test_a_new_label_changes_no_other_prediction_and_can_be_learned(model_of, name, caplog):
    module, own, records = VARIANTS[name]
    old, arguments = lit_s2s.load(model_of(name)), {key: x for key, x in own.items() if key != "architecture"}
    new = module(model_of(name), **arguments, optim={"lr": 0.01, "head_lr": 0.02})
    records = [row for row in records if row["text"] != NEW[name]["text"]]
    label = fit(new, [*records, NEW[name]], max_epochs=0).labels[0]
    assert new.labels == [label, *old.labels] and f"New: {label}." in caplog.text
    assert answers(new, records, without=label) == answers(old, records)
    fit(new, [*records, NEW[name]], batch_size=8, max_epochs=60, limit_val_batches=0)
    assert label in str(answers(new, [NEW[name]]))


def test_rows_and_transitions_are_kept_by_name_when_types_come_and_go(model_of):
    old = lit_s2s.load(model_of("crf")).head
    new = fit(lit_s2s.NerModule(model_of("crf")), [DOCUMENTS[0], NEW["crf"]], max_epochs=0).head
    shared = ["O", "B-LOC", "I-LOC", "B-PER", "I-PER"]
    assert set(new.tag_names) == {*shared, "B-DATE", "I-DATE"}
    a, b = ([head.tag_names.index(tag) for tag in shared] for head in (old, new))
    assert torch.equal(old.crf.transitions[a][:, a], new.crf.transitions[b][:, b])
    for name in ("emit.weight", "emit.bias", "crf.start", "crf.end"):
        assert torch.equal(old.get_parameter(name)[a], new.get_parameter(name)[b])


def test_absent_types_stay_unless_the_user_lists_the_types(model_of):
    old = lit_s2s.load(model_of("crf"))
    assert fit(lit_s2s.NerModule(model_of("crf")), DOCUMENTS[:1], max_epochs=0).labels == old.labels
    fewer = fit(lit_s2s.NerModule(model_of("crf"), labels=["PER", "LOC"]), DOCUMENTS[:1], max_epochs=0)
    assert fewer.labels == ["PER", "LOC"]
    assert answers(fewer, DOCUMENTS[:1]) == answers(old, DOCUMENTS[:1])


@given(st.lists(st.integers(1, 60), min_size=2, max_size=8), st.integers(0, 9), st.floats(0.05, 0.4))
def test_the_split_keeps_each_class_in_proportion_and_on_both_sides(sizes, seed, share):
    labels = [label for label, size in enumerate(sizes) for _ in range(size)]
    train, val = hold_out(labels, share, seed, [[label] for label in labels])
    assert len(val) == len(hold_out(labels, share, seed)[1]) and sorted(train + val) == labels
    if len(val) <= len(labels) - len(sizes):
        assert set(train) == set(labels)
    if len(val) >= len(sizes):
        assert set(val) >= {label for label, size in enumerate(sizes) if size > 1}
    if min(sizes) * len(val) >= len(labels):
        assert all(abs(Counter(val)[label] - size * len(val) / len(labels)) < 2 for label, size in enumerate(sizes))


UNEVEN = [{"text": f"{chr(0x4E00 + n)}好", "label": "多" if n > 1 else "少"} for n in range(40)]


def test_a_rare_class_is_validated_and_a_run_with_a_random_split_resumes_with_it(cli, monkeypatch):
    write_jsonl(Path("a.jsonl"), UNEVEN)
    command = ["train", *TINY_OVERRIDES, "task=classify", "data.train=a.jsonl", "data.val_size=4", "resume=true"]
    assert "1  少" in cli(*command, "trainer.max_steps=1", "output_dir=new").out  # its support
    with monkeypatch.context() as patch:  # as the first release did
        patch.setattr(datamodule.TextDataModule, "stratifies", False)
        assert "1  少" not in cli(*command, "trainer.max_steps=1", "output_dir=old").out
    for folder in ("new", "old"):
        done = cli(*command, "trainer.max_steps=2", f"output_dir={folder}")
        assert done.status == 0 and "Resuming from step 1" in done.err, done.err


def test_a_plain_trainer_also_resumes_with_a_random_split(tmp_path):
    old, new = (lit_s2s.TextDataModule(UNEVEN, val_size=4) for _ in range(2))
    old.stratifies = False
    (first := trainer()).fit(variant("classify")[0], old)
    first.save_checkpoint(tmp_path / "a.ckpt")
    trainer(max_epochs=2).fit(variant("classify")[0], new, ckpt_path=tmp_path / "a.ckpt")
    assert new.state_dict() == old.state_dict()


def test_class_weights_and_smoothing_are_torchs_own_and_only_in_training():
    task = fit(variant("classify", class_weights="balanced", label_smoothing=0.1)[0], CLASSIFIED, max_epochs=0)
    assert task.class_weights == {"短": 7 / 6, "长": 7 / 8}
    gold, logits = (
        torch.tensor([task.labels.index(row["label"]) for row in CLASSIFIED]),
        task(CLASSIFIED, "logits").logits,
    )
    expected = F.cross_entropy(logits, gold, torch.tensor([7 / 6, 7 / 8]), label_smoothing=0.1, reduction="sum") / 7
    assert_close(task.train()(CLASSIFIED).loss, expected)
    assert_close(task.eval()(CLASSIFIED).loss, F.cross_entropy(logits, gold))


def test_with_several_labels_a_weight_is_that_of_the_positives_and_the_threshold_is_saved(tmp_path):
    task = fit(variant("multi-label-nezha", class_weights={"ORG": 3}, threshold=0.1)[0], TAGGED, max_epochs=0).train()
    gold = torch.tensor([[float(label in row["label"]) for label in task.labels] for row in TAGGED])
    p = task(TAGGED, "logits").logits.sigmoid()
    assert_close(task(TAGGED).loss, -(torch.tensor([1, 3, 1]) * gold * p.log() + (1 - gold) * (1 - p).log()).sum() / 7)
    task.save(tmp_path)
    predicted = [
        [label in row["label"] for label in task.labels] for row in lit_s2s.Predictor(tmp_path).predict(TAGGED)
    ]
    assert predicted == (p > 0.1).tolist() != (p > 0.5).tolist()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("task.class_weights={短:2, 长: 0.5}", None),
        ("task.class_weights={矮:2}", "names 矮, which is not a class"),
        ("task.class_weights={短:-1}", "at least 0"),
        ("task.class_weights={短}", "Write it as"),
        ("task.class_weights=auto", "It must be balanced"),
        ("task.threshold=0.3", "is for multi_label"),
    ],
)
def test_the_settings_as_they_are_typed(cli, setting, message):
    write_jsonl(Path("a.jsonl"), CLASSIFIED)
    done = cli(
        "train",
        *TINY_OVERRIDES,
        "task=classify",
        "data.train=a.jsonl",
        "output_dir=run",
        "trainer.max_steps=1",
        setting,
    )
    if message:
        assert done.status == 1 and message in done.err
    else:
        assert cli("train", "run/config.yaml", "output_dir=again").status == 0
        assert lit_s2s.load("again").class_weights == {"短": 2, "长": 0.5}
