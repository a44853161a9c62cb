"""What keeps large jobs small must change no result. ``benchmarks/growth.py`` measures their size."""

import random

import pytest
from helpers import TINY_OVERRIDES, VARIANTS, assert_same_predictions, fit, trainer, variant, write_jsonl

import lit_s2s
from lit_s2s.data import batching
from lit_s2s.data.reading import Reader
from lit_s2s.errors import Notices
from lit_s2s.nn import network
from lit_s2s.processing import sections
from lit_s2s.processing.store import ExampleStore


@pytest.mark.parametrize("name", ["unilm-bert", "seq2seq-t5", "crf", "relation", "classify", "regression-electra"])
def test_stored_examples_and_their_notices_equal_those_made_at_once(name):
    task = fit(*variant(name), max_epochs=0)
    records, notices = Reader(task.processor.record_type).read(VARIANTS[name][2] * 150), (Notices(), Notices())
    assert len(list(batching.chunks(records))) > 1
    store, whole = ExampleStore(task.processor, records, notices[0]), task.processor.examples(records, notices[1])
    assert (list(store), store[-1], store[5:9]) == (whole, whole[-1], whole[5:9])
    assert (list(store.lengths), notices[0].entries()) == ([x.tokens for x in whole], notices[1].entries())


@pytest.mark.parametrize("name", ["crf", "softmax-roformer", "pointer", "relation"])
def test_a_long_document_in_sections_gives_the_result_of_the_whole(name, monkeypatch):
    monkeypatch.setattr("lit_s2s.processing.findings._MAX_SPANS", 9999)  # a model this poor would reach it
    task, records = variant(name, architecture="nezha", max_length=24, optim={"lr": 0.02, "warmup": 0})
    task = fit(task, records, 7, max_epochs=60, limit_val_batches=0)
    rng, key = random.Random(0), "triples" if name == "relation" else "entities"
    texts = ["", "好", "".join(rng.choice(records)["text"][:9] for _ in range(100)), "", "张三在北京"]
    whole = task.predict(texts)
    assert len(whole[2][key]) > 3
    data = lit_s2s.TextDataModule(test=[{"text": row["text"], key: row[key]} for row in whole if row["text"]])
    (scores,) = trainer().test(task, data, verbose=False)

    monkeypatch.setattr(sections, "SECTION", 97)
    monkeypatch.setattr(network, "MAX_BATCH_TOKENS", 70)
    parted = task.predict(texts)
    for row in (*whole, *parted):
        row[key].sort(key=lambda item: [str(x) for x in item.values()])
    assert_same_predictions(parted, whole)
    (estimated,) = trainer().test(task, data, verbose=False)
    assert estimated["test/f1"] == scores["test/f1"] == 1
    if name in ("crf", "softmax-roformer"):  # a sum over tokens; a pointer's loss is not
        assert estimated["test/loss"] == pytest.approx(scores["test/loss"], rel=0.3)


def test_many_classes_give_a_small_report_with_the_most_confused_pairs(cli, tmp_path):
    write_jsonl(tmp_path / "a.jsonl", [{"text": "好", "label": f"c{number}"} for number in range(700)])
    write_jsonl(tmp_path / "b.jsonl", [{"text": "好", "label": f"c{n}"} for n in [*range(700), *[7] * 5, *[9] * 3]])
    settings = ["task=classify", "data.train=a.jsonl", "data.val=b.jsonl", "trainer.max_steps=1", "output_dir=run"]
    done = cli("train", *TINY_OVERRIDES, *settings)
    (predicted,) = lit_s2s.load(tmp_path / "run").predict("好")
    page = (tmp_path / "run" / "report.html").read_text(encoding="utf-8")
    assert 0 < page.index(f"c7 → {predicted['label']}<") < page.index("c9 → ") < page.index("c0 → ")
    assert (len(page) < 100_000, "200 rarer types" in done.out) == (True, True)
    assert (tmp_path / "run" / "metrics.json").read_text().count("val/support/") == 700
    assert (tmp_path / "run" / "logs" / "metrics.csv").stat().st_size < 1000
