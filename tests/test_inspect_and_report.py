import csv
import sys
from html.parser import HTMLParser

import pytest
from helpers import DOCUMENTS, PAIRS, TEXTS, TINY_OVERRIDES, document, published, variant, write_jsonl, write_vocabulary

import lit_s2s
from lit_s2s.data.tags import Entity
from lit_s2s.evaluation.comparing import _highlighted
from lit_s2s.storage.atomic import write_csv

HOSTILE = '<script>alert("好")</script><img src=x>{{ 7 * 7 }}'


def test_inspect_counts_duplicates_overlap_truncation_and_unknown_text(cli, tmp_path):
    published(tmp_path / "base")
    write_jsonl(tmp_path / "train.jsonl", [*PAIRS, PAIRS[1], PAIRS[3] | {"target": "龘龘"}])
    write_jsonl(tmp_path / "dev.jsonl", [{"source": "再见", "target": "好"}, PAIRS[4]])
    out = " ".join(cli("inspect", "train.jsonl", "dev.jsonl", "--model", "base", "--max-length", 10).out.split())
    for expected in (
        "train.jsonl: jsonl, utf-8 9 records",
        "Duplicates: 1 (first at train.jsonl:8)",
        "another answer: 1 (first at train.jsonl:9)",
        "source: median 4, from 1 to 42 characters up to 8 " + "#" * 30 + " 7 up to 16 ##### 1 up to 32 0 up to 64",
        "over 10 tokens, and so truncated: 2 (first at train.jsonl:1)",
        'most often "龘" 2',
        "Inputs of dev.jsonl that are also in train.jsonl: 1 (first at dev.jsonl:2)",
    ):
        assert expected in out


@pytest.mark.parametrize(
    ("kind", "config", "task", "limit"),
    [
        ("BertModel", {"max_position_embeddings": 100}, "seq2seq", 36),
        ("XLMRobertaModel", {"max_position_embeddings": 24, "pad_token_id": 0}, "ner", 23),
        ("T5ForConditionalGeneration", {"n_positions": 100}, "seq2seq", 512),
        ("GPT2LMHeadModel", {"n_positions": 100}, "seq2seq", 36),
    ],
)
def test_inspect_has_the_length_limit_that_training_has(cli, tmp_path, kind, config, task, limit):
    published(tmp_path / "base", kind, **config)
    write_jsonl(tmp_path / "a.jsonl", PAIRS if task == "seq2seq" else DOCUMENTS)
    assert f"over {limit} tokens" in cli("inspect", "a.jsonl", "--task", task, "--model", "base").out
    module = lit_s2s.Seq2SeqModule("base") if task == "seq2seq" else lit_s2s.NerModule("base", labels=["A"])
    module.configure_model()
    assert module.processor.input_limit == limit


def test_a_user_s_word_splitter_is_named_to_inspect_and_editing_it_renews_the_caches(cli, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    write_jsonl(tmp_path / "a.jsonl", TEXTS)

    def counts(body):
        (tmp_path / "my_words.py").write_text(f"def split(text):\n    return {body}\n")
        sys.modules.pop("my_words", None)
        task, data = variant("mlm", tokenizer={"pre_tokenize": "my_words.split"})[0], lit_s2s.TextDataModule("a.jsonl")
        data.prepare(task, ["train"])
        task.save("model")
        fixed = variant("mlm", tokenizer={"path": "vocabulary", "pre_tokenize": "my_words.split"})[0]
        data.prepare(fixed, ["train"])
        return len(task.tokenizer), data.splits["train"].digest

    write_vocabulary(tmp_path / "vocabulary")
    before, after = counts("list(text)"), counts("[text[n : n + 2] for n in range(0, len(text), 2)]")
    assert (before[0] != after[0], before[1] != after[1]) == (True, True)
    inspect = ["inspect", "a.jsonl", "--task", "mlm", "--model", "model"]
    assert "with --pre-tokenize" in cli(*inspect).err
    assert cli(*inspect, "--pre-tokenize", "my_words.split").status == 0


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.attributes = set(), "", set()
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def test_users_text_stays_text_in_the_report(cli, tmp_path):
    records = [document(HOSTILE + "北京", (len(HOSTILE), len(HOSTILE) + 2, "<iframe>"))] * 2
    write_jsonl(tmp_path / "<b>.jsonl", records)
    settings = ["task=ner", "data.train=<b>.jsonl", "data.val=<b>.jsonl", "trainer.max_epochs=1", "output_dir=run"]
    assert cli("train", *TINY_OVERRIDES, *settings).status == 0
    page = Page(tmp_path / "run" / "report.html")
    assert HOSTILE + "北京<iframe>" in page.text
    assert "train: <b>.jsonl" in page.text
    assert {"mark", "svg", "table"} <= page.tags
    assert not {"script", "img", "iframe", "link"} & page.tags
    assert not {"src", "href"} & page.attributes
    assert "alert" not in (tmp_path / "run" / "model" / "model.safetensors").read_text(errors="ignore")


def test_users_text_stays_text_in_a_csv(tmp_path):
    write_csv(tmp_path / "a.csv", [{"=名": "=1+1", "b": "-0.5", "c": -2, "d": "@x", "e": "-1+1"}])
    with (tmp_path / "a.csv").open(encoding="utf-8-sig") as file:
        assert list(csv.DictReader(file)) == [{"'=名": "'=1+1", "b": "-0.5", "c": "-2", "d": "'@x", "e": "'-1+1"}]


def test_nested_entities_are_all_shown():
    segments = _highlighted("在北京大学里", [Entity(1, 3, "LOC"), Entity(1, 5, "ORG")], [Entity(1, 3, "LOC")])
    assert "".join(segment.text for segment in segments) == "在北京大学(北京)里"
    assert [segment[1:] for segment in segments if segment.label] == [("right", "ORG"), ("wrong", "LOC")]
