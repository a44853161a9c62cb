import csv
from html.parser import HTMLParser

from helpers import PAIRS, TINY_OVERRIDES, document, published, write_jsonl

from lit_s2s.storage.atomic import write_csv
from lit_s2s.tasks.evaluation import highlighted

HOSTILE = '<script>alert("好")</script><img src=x>{{ 7 * 7 }}'


def test_inspect_counts_duplicates_overlap_cuts_and_unknown_text(cli, tmp_path):
    published(tmp_path / "base")
    write_jsonl(tmp_path / "train.jsonl", [*PAIRS, PAIRS[1], PAIRS[3] | {"target": "龘龘"}])
    write_jsonl(tmp_path / "dev.jsonl", [{"source": "再见", "target": "好"}, PAIRS[4]])
    out = " ".join(cli("inspect", "train.jsonl", "dev.jsonl", "--model", "base", "--max-length", 10).out.split())
    for expected in (
        "train.jsonl: jsonl, utf-8 9 records",
        "Duplicates: 1 (first at train.jsonl:8)",
        "another answer: 1 (first at train.jsonl:9)",
        "source: median 4, from 1 to 42 characters up to 8 " + "#" * 30 + " 7 up to 16 ##### 1 up to 32 0 up to 64",
        "over 10 tokens, and so cut: 2 (first at train.jsonl:1)",
        'most often "龘" 2',
        "Inputs of dev.jsonl that are also in train.jsonl: 1 (first at dev.jsonl:2)",
    ):
        assert expected in out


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
    stretches = highlighted("在北京大学里", [(1, 3, "LOC"), (1, 5, "ORG")], [(1, 3, "LOC")])
    assert "".join(stretch.text for stretch in stretches) == "在北京大学(北京)里"
    assert [stretch[1:] for stretch in stretches if stretch.label] == [("right", "ORG"), ("wrong", "LOC")]
