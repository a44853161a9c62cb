import bz2
import gzip
import json

import pytest
from helpers import python, write_jsonl

from lit_s2s.data.demo import numbers
from lit_s2s.data.holding_out import hold_out
from lit_s2s.data.reading import Reader
from lit_s2s.data.records.ner import Document
from lit_s2s.data.records.seq2seq import Pair
from lit_s2s.errors import InputError

RECORDS = [{"source": "今天下雨，路很滑", "target": "下雨"}, {"source": "明天 New York 下雪", "target": "下雪"}]
JSONL = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


def table(header, separator, before=""):
    rows = [separator.join(record.values()) for record in RECORDS]
    return "".join(line + "\n" for line in [*header, *(before + row for row in rows)])


def read(tmp_path, name, content, labelled=True, **options):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [record.to_json() for record in Reader(Pair, **options).read(path, labelled=labelled)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", JSONL),
        ("a.json", JSONL),
        ("a.txt", "\n" + JSONL.replace("\n", "\n\n")),
        ("a.json", json.dumps(RECORDS, indent=2)),
        ("a.json", json.dumps({"version": 1, "data": RECORDS})),
        ("a.json", JSONL.replace("source", "abst").replace("target", "title")),
        ("a.json", JSONL.replace("source", "Content").replace("target", "摘要")),
        *(("a.jsonl.bz2", bz2.compress(JSONL.encode(), level)) for level in (1, 6)),
        ("a.jsonl.gz", gzip.compress(JSONL.encode())),
        ("a.tsv", table([], "\t")),
        ("a.txt", table(["SRC\tTGT"], "\t")),
        ("a.tsv", table([], "\t", before="to title\t")),
        ("a.csv", table([], ",")),
        ("a.csv", table(["摘要;标题"], ";")),
        ("a.csv", table(["Exported titles", "", "source,target", ","], ",")),
        ("a.csv", table(["sep=;", "source;target"], ";")),
        ("a.csv", 'title,id,text\n下雨,1,"今天下雨，路很滑"\n下雪,2,明天 New York 下雪'),
    ],
)
def test_formats(tmp_path, name, content):
    assert read(tmp_path, name, content) == RECORDS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "gbk", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_ends(tmp_path, encoding, line_end):
    for name, text in (("a.jsonl", JSONL), ("a.tsv", table(["source\ttarget"], "\t"))):
        assert read(tmp_path, name, text.replace("\n", line_end).encode(encoding)) == RECORDS


def test_inspect_under_an_ascii_locale_without_torch(tmp_path):
    path = tmp_path / "训练.jsonl"
    path.write_bytes(JSONL.replace("\n", "\r\n").encode("gbk"))
    script = "import sys; from lit_s2s.cli.main import main; main(); assert 'torch' not in sys.modules"
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert python("-c", script, "inspect", path, "--records", **locale).records() == RECORDS


def test_quotes(tmp_path):
    bare = read(tmp_path, "a.tsv", 'source\ttarget\n"好的,他说\t一\n5" 屏幕\t二\n')
    assert [record["source"] for record in bare] == ['"好的,他说', '5" 屏幕']
    quoted = read(tmp_path, "a.tsv", 'source\ttarget\n"他说""好""\n再见"\t一\n')
    assert quoted == [{"source": '他说"好"\n再见', "target": "一"}]


def test_only_newlines_end_a_record(tmp_path):
    assert read(tmp_path, "a.tsv", "甲\u2028乙\x0c丙\t丁\n") == [{"source": "甲\u2028乙\x0c丙", "target": "丁"}]


@pytest.mark.parametrize("names", [("in.txt", "out.txt"), ("train.src", "train.tgt")])
def test_parallel_files(tmp_path, names):
    for name, role in zip(names, ("source", "target"), strict=True):
        (tmp_path / name).write_text(" \n".join(record[role] for record in RECORDS), encoding="utf-8")
    for data in (tmp_path, tmp_path / names[0], f"{tmp_path}/*", [tmp_path / name for name in names]):
        assert [record.to_json() for record in Reader(Pair).read(data)] == RECORDS
    (tmp_path / names[1]).write_text("下雨\n", encoding="utf-8")
    with pytest.raises(InputError, match=rf"{names[0]}:2: .* has 2 lines and .* has 1"):
        Reader(Pair).read(tmp_path)


def test_chosen_fields(tmp_path):
    swapped = [{"source": record["target"], "target": record["source"]} for record in RECORDS]
    assert read(tmp_path, "a.jsonl", JSONL, fields={"source": "target", "target": "source"}) == swapped
    assert read(tmp_path, "a.tsv", table([], "\t"), fields={"source": 2, "target": 1}) == swapped
    assert read(tmp_path, "a.csv", table(["甲,乙"], ","), fields={"source": "甲", "target": "乙"}) == RECORDS


def test_unlabelled_lines_keep_empty_ones_and_other_fields_pass(tmp_path):
    assert read(tmp_path, "a.txt", "甲\n\n甲\n", labelled=False) == [{"source": s} for s in ("甲", "", "甲")]
    (record,) = Reader(Pair).read([{"id": 7, "text": "甲"}], labelled=False)
    assert (record.source, record.extra) == ("甲", {"id": 7})


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", JSONL + '{"source": "断\n', r"a.jsonl:3: not valid JSON"),
        ("a.jsonl", JSONL + '{"source": "甲"}\n', r"a.jsonl:3: no target field among source.*fields..target..=NAME"),
        ("a.jsonl", JSONL + '{"source": {"甲": 1}, "target": "乙"}\n', r"a.jsonl:3: the source is .* not text"),
        ("a.jsonl", JSONL + "[1, 2]\n", r"a.jsonl:3: expected an object"),
        ("a.json", json.dumps(RECORDS, indent=2)[:-2], r"a.json:6: the array never closes"),
        ("a.json", "[" * 100_000, r"a.json:1: not valid JSON \(nested too deeply"),
        ("a.tsv", table(["source\ttarget"], "\t") + "甲\n", r"a.tsv:4: this row has 1 cells"),
        ("a.csv", table(["source,target"], ",") + "甲,乙,丙\n", r"a.csv:4: this row has 3 cells"),
        ("a.csv", 'source,target\n"甲,乙\n丙,丁\n', r"a.csv:2: a quote opens"),
        ("a.csv", table(["foo,bar"], ","), r"a.csv:2: no source field among foo, bar"),
        ("a.tsv", "甲\t乙\t丙\n丁\t戊\t己\n", r"a.tsv:1: there are 3 columns.*fields..source..=N"),
        ("a.tsv", "甲,乙\n", r"a.tsv:1: there is one column"),
        ("a.csv", "source,target\n甲,\n", r"no records in it \(records skipped for an empty source or target: 1"),
        ("a.txt", "甲\n乙\n", r"a.txt:1: this reads as plain text"),
        ("a.jsonl", JSONL.encode() + b'{"source": "\xff"}', r"a.jsonl:3: byte 0xff is not valid utf-8"),
        ("a.tsv", "résumé\tdétails\n".encode("cp1252"), r"a.tsv:1: byte 0xe9 .*with encoding"),
        ("a.xlsx", b"PK\x03\x04....", r"not a whole Excel workbook"),
        ("a.jsonl", "", r"a.jsonl: there are no records"),
    ],
)
def test_bad_files_name_line_cause_and_remedy(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, name, content)


def test_empty_records_are_counted(tmp_path, caplog):
    path = write_jsonl(tmp_path / "a.jsonl", [*RECORDS, {"source": " ", "target": "甲"}, {"src": "甲", "tgt": None}])
    reader = Reader(Pair)
    assert len(reader.read(path)) == 2
    reader.notices.report()
    assert caplog.messages == [f"records skipped for an empty source or target: 2 (first at {path}:3)"]


def test_validation_share_is_seeded_and_disjoint():
    train, val = hold_out(list(range(100)), 0.1, seed=3)
    assert len(val) == 10
    assert sorted(train + val) == list(range(100))
    assert hold_out(list(range(100)), 10, seed=3)[1] == val != hold_out(list(range(100)), 10, seed=4)[1]
    with pytest.raises(InputError, match="leaves none"):
        hold_out([1], None, seed=0)


@pytest.mark.parametrize(("record_type", "key"), [(Pair, "source"), (Document, "text")])
def test_demo_validation_inputs_are_unseen(record_type, key):
    train, val = record_type.demo(0)
    assert len(Reader(record_type).read(val)) == len(val)
    assert not {record[key] for record in train} & {record[key] for record in val}


def test_demo_reads_numbers_rightly():
    spoken = {
        10: "十",
        15: "十五",
        25: "二十五",
        110: "一百一十",
        105: "一百零五",
        1005: "一千零五",
        3050: "三千零五十",
    }
    assert {number: numbers.read_number(number) for number in spoken} == spoken


def test_a_second_field_that_could_be_the_source_is_reported():
    reader = Reader(Pair)
    reader.read([{"source": "新华网", "title": "下雪", "content": "今天下了大雪"}])
    assert list(reader.notices.counts) == [
        "records whose source was read from 'source' and not 'content' (see `data.fields.source`)"
    ]


def test_every_row_of_a_one_column_table_is_an_input(tmp_path):
    for header in ("", "text\n"):
        records = read(tmp_path, "a.csv", header + '你好\n""\n问题\n', labelled=False)
        assert [record["source"] for record in records] == ["你好", "", "问题"]
