"""Every format of every task, saved in the ways that people save files, gives the clean file's records."""

import csv
import gzip
import io
import json
import os
import threading

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from helpers import CLASSIFIED, DOCUMENTS, GRADED, PAIRS, RELATED, TEXTS
from hypothesis import given, settings
from hypothesis import strategies as st

from lit_s2s.data import RECORD_TYPES, limits
from lit_s2s.data.reading import Reader
from lit_s2s.errors import InputError

AWKWARD = '他说"好", 5" 的屏; 再见'
CASES = {  # task, records, Chinese headers
    "pairs": ("seq2seq", [*PAIRS, {"source": AWKWARD, "target": "好"}], ["摘要", "标题"]),
    "entities": ("ner", DOCUMENTS, ["文本", "标签"]),
    "texts": ("mlm", [*TEXTS, {"text": AWKWARD}], ["内容"]),
    "classes": ("classify", [*CLASSIFIED, {"text": AWKWARD, "label": "长"}], ["内容", "标签"]),
    "grades": ("classify", [r | {"label": f"{r['label']:g}"} for r in GRADED], ["句子1", "句子2", "标签"]),
    "triples": ("relation", RELATED, ["文本", "三元组"]),
}
ENCODINGS = ("utf-8", "utf-8-sig", "gbk", "gb18030", "utf-16", "utf-16-le")
LINE_ENDS = ("\n", "\r\n", "\r", "\r\r\n")


def read(task, path, content):
    path.write_bytes(content)
    return [record.to_json() for record in Reader(RECORD_TYPES[task]).read(path)]


def layouts(records, chinese):
    rows = [[x if isinstance(x, str) else json.dumps(x, ensure_ascii=False) for x in r.values()] for r in records]
    header = list(records[0])
    yield [header, *rows]
    yield [[name.upper() for name in header], *rows]
    yield [chinese, *rows]
    yield rows
    yield [[], header, [], *rows[:2], [""] * len(header), *rows[2:], []]
    if len(header) > 1:
        yield [["2026 年的数据"], [], header, *rows]


def delimited(rows, delimiter):
    csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue()


def workbook(*sheets):
    book = openpyxl.Workbook()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


def parquet(table):
    pyarrow.parquet.write_table(table, content := io.BytesIO())
    return content.getvalue()


def text_files(case):
    task, records, chinese = CASES[case]
    yield "a.jsonl", "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    yield "a.json", json.dumps(records, ensure_ascii=False, indent=2)
    for rows in layouts(records, chinese):
        yield "a.tsv", delimited(rows, "\t")
        yield "a.tsv", "".join("\t".join(row) + "\n" for row in rows)  # with bare quotes
        for delimiter in ",;\t" if len(chinese) > 1 else ",":
            yield "a.csv", delimited(rows, delimiter)
    if task == "seq2seq":
        block = "<doc id=7>\n  <summary>\n    {target}\n  </summary>\n<short_text>{source}</short_text>\n</doc>\n"
        yield "a.txt", "".join(map(block.format_map, records))
    if task == "mlm":
        yield "a.txt", "".join(record["text"] + "\n" for record in records)
    if task == "ner":
        tags = [["O"] * len(record["text"]) for record in records]
        for row, record in zip(tags, records, strict=True):
            for start, end, label in map(dict.values, record["entities"]):
                row[start:end] = [f"B-{label}"] + [f"I-{label}"] * (end - start - 1)
        for name, mark in (("a.bio", " "), ("a.tsv", "\t"), ("a.csv", ","), ("a.csv", ";")):
            lines = (
                [mark.join(pair) + "\n" for pair in zip(r["text"], row, strict=True)]
                for r, row in zip(records, tags, strict=True)
            )
            yield name, "\n".join(map("".join, lines))


def binary_files(case):
    _, records, chinese = CASES[case]
    yield "a.parquet", parquet(pyarrow.Table.from_pylist(records))
    for rows in layouts(records, chinese):
        yield "a.xlsx", workbook(rows)


@pytest.mark.parametrize("case", CASES)
def test_every_way_of_saving_reads_the_same(tmp_path, case):
    task, records, _ = CASES[case]
    for name, text in text_files(case):
        for encoding in ENCODINGS:
            for end in LINE_ENDS:
                content = text.replace("\n", end).encode(encoding)
                assert read(task, tmp_path / name, content) == records, (name, encoding, end, text)
        assert read(task, tmp_path / f"{name}.gz", gzip.compress(text.encode("gbk"))) == records
    for name, content in binary_files(case):
        assert read(task, tmp_path / name, content) == records, name
        assert read(task, tmp_path / f"{name}.gz", gzip.compress(content)) == records


def test_sheets_cells_and_stored_class_names(tmp_path):
    data, path = [["source", "target"], [12.0, 0.1 + 0.2], ["一_x000D_\n二", "三"]], tmp_path / "a.xlsx"
    expected = [{"source": "12", "target": "0.3"}, {"source": "一\n二", "target": "三"}]
    assert read("seq2seq", path, workbook([["说明"], ["见下一页"]], data)) == expected
    with pytest.raises(InputError, match="could each be the data"):
        read("seq2seq", path, workbook(data, data))
    with pytest.raises(InputError, match=r"a.xlsx:4: .*#N/A"):
        read("seq2seq", path, workbook([*data, ["甲", "#N/A"]]))
    features = {"ner_tags": {"feature": {"names": ["O", "B-LOC"], "_type": "ClassLabel"}, "_type": "Sequence"}}
    table = pyarrow.table({"tokens": [["去", "北京"]], "ner_tags": [[0, 1]]})
    table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    assert read("ner", tmp_path / "a.parquet", parquet(table))[0]["entities"] == [
        {"start": 1, "end": 3, "label": "LOC"}
    ]


def test_gbk_that_begins_with_much_ascii_and_a_pipe_read_twice(tmp_path):
    assert read("mlm", tmp_path / "a.txt", ("a" * 600_000 + "\n今天下雨\n").encode("gbk"))[1] == {"text": "今天下雨"}
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=("a\tb\n",)).start()
    reader = Reader(RECORD_TYPES["seq2seq"])
    assert reader.read(pipe) == reader.with_fresh_notices().read(pipe) != []


@pytest.mark.parametrize(
    ("name", "start", "message"),
    [
        ("a.jsonl", '{"source": "a", "target": "b"}\n{"source": "', "a.jsonl:2: .* more than 10,000,000"),
        ("a.tsv", "a\tb\nc\td\ne\t", "a.tsv:3: .* more than 10,000,000"),
        ("a.csv", 'source,target\na,"b\n', "a.csv:3: .* more than 10,000,000"),
    ],
)
def test_a_record_beyond_the_limit_is_refused_without_being_unpacked(tmp_path, name, start, message):
    bomb = gzip.compress(start.encode()) + gzip.compress(b"a" * limits.RECORD_CHARACTERS) * 1000  # 10 GB
    with pytest.raises(InputError, match=message):
        read("seq2seq", tmp_path / name, bomb)


def test_nesting_is_limited(tmp_path):
    def nested(depth):
        return f'{{"text": "a", "meta": {"[" * depth}{"]" * depth}}}'.encode()

    assert read("mlm", tmp_path / "a.jsonl", nested(limits.NESTING - 1)) == [{"text": "a"}]
    with pytest.raises(InputError, match=r"a.jsonl:1: .* nested more than 100"):
        read("mlm", tmp_path / "a.jsonl", nested(limits.NESTING))


SEEDS = {
    case: [*((name, text.encode()) for name, text in text_files(case)), *list(binary_files(case))[:2]] for case in CASES
}
PIECES = st.sampled_from([*(c.encode() for c in '"\t,;\n\r []{}:#|-0\ufeff'), b"null", b"1e999", b"\xff", b"\0", b"B-"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-3, 9) | st.floats() | st.sampled_from(["", "北京", "B-X", "O", "[]", "1"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["start", "end", "label", "text", "result", "value", "object", "@value"]), inner
        )
    ),
    max_leaves=8,
)


def survives(task, path, content):
    """Either records that can be written out, or one message that names the file."""
    path.write_bytes(content)
    for labelled in (True, False):
        try:
            records = Reader(RECORD_TYPES[task]).read(path, labelled=labelled)
        except InputError as error:
            assert path.name in str(error) and "\n" not in str(error)
        else:
            assert all(isinstance(text, str) for record in records for text in record.texts().values())
            json.dumps([record.to_json() for record in records], allow_nan=False)


@pytest.mark.parametrize("case", CASES)
@settings(max_examples=250)
@given(data=st.data())
def test_fuzzed_bytes(tmp_path_factory, case, data):
    name, content = data.draw(st.sampled_from(SEEDS[case]))
    for place, cut, piece in data.draw(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 4), PIECES), max_size=4)):
        at = int(place * len(content))
        content = content[:at] + piece + content[at + 3 * cut :]
    survives(CASES[case][0], tmp_path_factory.getbasetemp() / name, content)


@pytest.mark.parametrize("case", CASES)
@given(data=st.data())
def test_fuzzed_json_values(tmp_path_factory, case, data):
    task, (record, *_), _ = CASES[case]
    changed = record | data.draw(st.dictionaries(st.sampled_from([*record, "data", "tokens"]), VALUES, min_size=1))
    survives(task, tmp_path_factory.getbasetemp() / "a.jsonl", json.dumps(changed).encode())


@given(
    st.lists(st.tuples(*[st.text('甲a,;\t"\n |', min_size=1, max_size=6).map(lambda t: f"乙{t}丙")] * 2), min_size=1),
    st.sampled_from(",;\t"),
)
def test_whatever_a_spreadsheet_writes_comes_back(tmp_path_factory, rows, delimiter):
    if delimiter == "\t":  # a quoted tab before a line break is also two rows with stray quotes, and is read so
        rows = [tuple(cell.replace("\t", "") for cell in row) for row in rows]
    path = tmp_path_factory.getbasetemp() / ("b.tsv" if delimiter == "\t" else "b.csv")
    records = read("seq2seq", path, delimited([("source", "target"), *rows], delimiter).encode())
    assert [tuple(record.values()) for record in records] == rows


@pytest.mark.parametrize(
    ("task", "name", "content", "expected"),
    [
        (
            "ner",
            "a.csv",
            "Sentence #,Word,POS,Tag\nSentence: 1,在,P,O\n,京,N,B-LOC\nSentence: 2,好,A,O\n",
            ["在京", "好"],
        ),
        ("ner", "a.csv", "sentence_id,words,labels\n0,在,O\n0,京,B-LOC\n1,好,O\n", ["在京", "好"]),
        ("seq2seq", "a.tsv", '"床前\t一\n明月\t二\n白日"\t三\n', ['"床前', "明月", '白日"']),
        ("seq2seq", "a.tsv", "what is the price of this\tquestion\n", ["what is the price of this"]),
        ("classify", "a.tsv", "0\t甲\t乙\n" * 1200 + "1\t丙\t丁\n", ["甲"] * 1200 + ["丙"]),
    ],
)
def test_tables_that_are_easily_misread(tmp_path, task, name, content, expected):
    records = read(task, tmp_path / name, content.encode())
    assert [next(iter(record.values())) for record in records] == expected
    assert task != "classify" or records[-1]["label"] == "1"


@pytest.mark.parametrize(
    ("task", "content", "message"),
    [
        ("seq2seq", "写标题\t甲\t乙\n" * 1200 + "写摘要\t甲\t乙\n", "a.tsv:1201: the first column"),
        ("seq2seq", "今天\t下雨\0\n明天\t下雪了\n", "a.tsv:1: this line holds a NUL"),
        ("ner", "text\tentities\n北京 上海\t[[0,2,'LOC']\n", "a.tsv:2: .* not whole JSON"),
    ],
)
def test_tables_that_must_be_refused(tmp_path, task, content, message):
    with pytest.raises(InputError, match=message):
        read(task, tmp_path / "a.tsv", content.encode())
