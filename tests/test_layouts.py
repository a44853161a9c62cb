"""The layouts of annotation tools and public data sets: each is found, read rightly, or refused with its cause."""

import bz2
import io
import json
import re
import zipfile

import pytest
from helpers import ROOT, document
from hypothesis import given, settings
from hypothesis import strategies as st
from layouts import SAMPLES, A, B, array, lines, studio_result, studio_span, studio_task, table

from lit_s2s.data import RECORD_TYPES
from lit_s2s.data.reading import Reader
from lit_s2s.data.task_hints import fitting_task
from lit_s2s.errors import InputError


def write(folder, files):
    """The path to read: the file if there is one, or else the folder."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder if len(files) > 1 else folder / name


def read(task, path, **options):
    return [record.to_json() for record in Reader(RECORD_TYPES[task], **options).read(path)]


def warnings_of(task, path, caplog):
    reader = Reader(RECORD_TYPES[task])
    reader.read(path)
    reader.notices.report()
    return caplog.text


@pytest.mark.parametrize("name", SAMPLES)
def test_a_layout_is_found_and_can_be_named(tmp_path, name):
    sample = SAMPLES[name]
    path, reader = write(tmp_path, sample.files), Reader(RECORD_TYPES[sample.task])
    assert [record.to_json() for record in reader.read(path)] == sample.records
    assert sample.format in (reader.inferred["format"], *reader.inferred.get("rows", ()))
    assert read(sample.task, path, format=sample.format) == sample.records
    assert read(sample.task, path, layout=json.loads(json.dumps(reader.inferred))) == sample.records


@pytest.mark.parametrize("name", SAMPLES)
def test_every_way_of_saving_a_layout_reads_the_same(tmp_path, name):
    sample = SAMPLES[name]
    changes = [lambda text: text, lambda text: text.removesuffix("\n"), lambda text: f"\n\n{text}\n\n"]
    changes += [lambda text: text.replace("\n", "\n\n")] if sample.format not in ("conllu", "columns") else []
    changes += [lambda text: "五月整理的数据\n" + text] if sample.has_header else []
    for change in changes:
        for encoding in ("utf-8", "utf-8-sig", "gbk", "utf-16"):
            for end in ("\n", "\r\n"):
                files = {
                    # brat counts every character of its document
                    name: text if sample.format == "brat" and name.endswith(".txt") else change(text)
                    for name, text in sample.files.items()
                }
                saved = {name: text.replace("\n", end).encode(encoding) for name, text in files.items()}
                assert read(sample.task, write(tmp_path, saved)) == sample.records, (encoding, end, files)


def test_every_format_has_a_row_in_the_docs():
    names = {kind.name for type_ in RECORD_TYPES.values() for kind in (*type_.formats, *type_.row_formats)}
    page = (ROOT / "docs/data.md").read_text(encoding="utf-8")
    assert [name for name in sorted(names) if f"\n| `{name}` |" not in page] == []


@pytest.mark.parametrize("name", [name for name, sample in SAMPLES.items() if sample.task != "clm"])
def test_the_task_that_a_layout_fits_is_found(tmp_path, name):
    sample = SAMPLES[name]
    expected = "relation" if sample.format == "brat" else sample.task  # the same files hold both
    assert fitting_task(Reader, write(tmp_path, sample.files)) == expected


def zipped(name, text):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(name, text)
    return content.getvalue()


@pytest.mark.parametrize(
    ("task", "files", "message"),
    [
        ("ner", {"a.txt": lines(A, B)}, r"a.txt:1: .*fits none of the formats of ner \(jsonl, .*brat.* with format"),
        (
            "classify",
            {"a.txt": lines(f"1_!_2_!_甲_!_{A}_!_ __label__乙")},
            "fits both fasttext and toutiao. Name one with format",
        ),
        ("ner", {"a.jsonl": lines({"data": A, "label": ["entities"]})}, "a.jsonl:1: .* with no offsets"),
        (
            "ner",
            {"a.jsonl": lines({"text": A, "label": [{"a": 0, "b": 2, "type": "X"}]})},
            "a.jsonl:1: .*fields..start",
        ),
        ("ner", {"a.json": array(studio_task({"text": "/data/upload/1/a.txt"}))}, "the path of an upload"),
        ("ner", {"a.ann": "T1\tPER 0 2\t许岚\n"}, "brat needs a.txt"),
        ("ner", {"a.txt": A, "a.ann": "T1\tPER 0 2\t许岚\n", "b.txt": B}, "brat needs b.ann"),
        ("ner", {"a.txt": A, "a.ann": "T1\tPER 3 5\t许岚\n"}, "a.ann: the entity '许岚' is given as"),
        ("ner", {"a.txt": lines("他/r 来/v", "天/n 晴/a", "好/a 的")}, "a.txt:3: '的' has no tag"),
        ("ner", {"a.zip": zipped("a.jsonl", "{}")}, "zip archive"),
        ("relation", SAMPLES["label studio csv"].files, "flat exports leave relations out"),
        ("classify", {"a.csv": lines("text;label", f"{A};1,5", f"{B};2,5")}, "decimal comma.*Set kind"),
        ("classify", SAMPLES["folders"].files | {"说明.txt": B}, "说明.txt: this file lies beside the folders"),
    ],
)
def test_what_cannot_be_read_rightly_is_refused(tmp_path, task, files, message):
    with pytest.raises(InputError, match=message):
        read(task, write(tmp_path, files))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.jsonl": lines(document(A), document(B))}, "no record has an entity"),
        ({"a.conll": lines("-DOCSTART- -X- O", f"{A} -X- _ B-PER", "", f"{B} -X- _ B-LOC")}, "to be one token"),
        ({"a.jsonl": lines({"text": "通知\r\n许岚", "label": [[2, 4, "PER"]]})}, "nothing but white space"),
        ({"a.jsonl": lines(document(A, (0, 2, "X")) | {"label": [[0, 2, "Y"]]})}, "from 'entities' and not 'label'"),
        ({"a.csv": table(["文本", "实体", "类型"], [A, "许岚", "PER"], [A, "北京", "LOC"])}, "does not occur"),
        ({"a.jsonl": lines(document(A, (0, 2, "X"))).encode("gbk")}, "not UTF-8, read as gb18030"),
        ({"a.jsonl": lines(document(A, (0, 2, "X"))), "README.md": "说明"}, "README.md"),
    ],
)
def test_doubtful_records_are_warned_about(tmp_path, caplog, files, message):
    assert message in warnings_of("ner", write(tmp_path, files), caplog)


@pytest.mark.parametrize(
    ("task", "content", "message"),
    [
        ("seq2seq", {"prompt": A, "response": B, "history": [[B, A]]}, "'history' is not part of the source"),
        (
            "seq2seq",
            {"messages": [{"role": r, "content": A} for r in ("user", "assistant", "user")]},
            "no answer follows",
        ),
        ("classify", {"annotation_id": 1, "text": A, "label": "旧", "mood": "好"}, "from 'label', and not from 'mood'"),
    ],
)
def test_what_is_left_out_of_a_record_is_named(tmp_path, caplog, task, content, message):
    assert message in warnings_of(task, write(tmp_path, {"a.jsonl": lines(content)}), caplog)


@pytest.mark.parametrize("files", [{"1.1/a.txt": A, "1.2/a.txt": B}, {"a.txt": f"__label__1.5 {A}\n__label__2 {B}\n"}])
def test_numbers_that_name_folders_or_fasttext_labels_are_classes(tmp_path, files):
    reader = Reader(RECORD_TYPES["classify"])
    reader.read(write(tmp_path, files))
    assert reader.inferred["kind"] == "single_label"


def test_a_mention_is_labelled_wherever_it_occurs_except_inside_a_longer_one(tmp_path):
    text = "松江中学在松江，松江很大"
    path = write(
        tmp_path, {"a.csv": table(["text", "entity", "type"], [text, "松江", "LOC"], [text, "松江中学", "ORG"])}
    )
    assert read("ner", path) == [document(text, (0, 4, "ORG"), (5, 7, "LOC"), (8, 10, "LOC"))]


def test_span_keys_can_be_named(tmp_path):
    path = write(tmp_path, {"a.jsonl": lines({"text": A, "label": [{"a": 0, "b": 2, "c": "PER"}]})})
    assert read("ner", path, fields={"start": "a", "end": "b", "type": "c"}) == [document(A, (0, 2, "PER"))]


@pytest.mark.parametrize("copy", ["松江 中学", "松江\\n 中学", "松江中学"])
def test_the_copy_of_an_entity_may_differ_in_white_space_and_escapes(tmp_path, copy):
    text = "去 松江\n 中学 了"
    task = studio_task({"text": text}, studio_result("labels", studio_span(text, 2, 8, "ORG") | {"text": copy}))
    assert read("ner", write(tmp_path, {"a.json": array(task)})) == [document(text, (2, 8, "ORG"))]


@pytest.mark.parametrize(
    ("text", "encoding", "stated"),
    [
        ("오늘은 날씨가 좋아서 공원에 갔습니다", "cp949", None),
        ("今日は天気が良いので公園へ行きました", "euc-jp", None),
        ("今日は天気が良いので公園へ行きました", "cp932", None),
        ("今天天氣很好，我們到公園裡散步", "cp950", None),
        ("恒春的碁盤", "cp950", "big5"),  # Windows adds these characters to Big5
    ],
)
def test_other_east_asian_encodings_are_not_read_as_gbk(tmp_path, text, encoding, stated):
    path = write(tmp_path, {"a.txt": lines(text, text, text).encode(encoding)})
    assert read("mlm", path, encoding=stated) == [{"text": text}] * 3


@pytest.mark.parametrize("level", [1, 5, 9])
def test_bzip2_of_any_level(tmp_path, level):
    assert read("mlm", write(tmp_path, {"a.txt.bz2": bz2.compress(A.encode(), level)})) == [{"text": A}]


def span_files(text, spans):
    """The same spans in each layout that has offsets."""
    in_utf16 = [len(text[:n].encode("utf-16-le")) // 2 for n in range(len(text) + 1)]
    studio = [studio_span(text, *span) for span in spans]
    javascript = [span | {key: in_utf16[span[key]] for key in ("start", "end")} for span in studio]
    by_type = {label: {text[start:end]: [[start, end - 1]]} for start, end, label in spans}
    yield {"a.jsonl": lines(document(text, *spans))}
    yield {"a.jsonl": lines({"text": text, "label": spans})}
    yield {"a.jsonl": lines({"text": text, "label": by_type})}
    yield {"a.json": array({"text": text, "annotation_id": 1, "my_control": studio})}
    for values in (studio, javascript):
        yield {"a.json": array(studio_task({"text": text}, *(studio_result("labels", value) for value in values)))}
    for name, delimiter in (("a.csv", ","), ("a.csv", ";"), ("a.tsv", "\t")):
        dialect = {"delimiter": delimiter, "quoting": 2}
        yield {name: table(["text", "label"], [text, spans], **dialect)}
        yield {name: table(["annotation_id", "text", "my_control"], [1, text, studio], **dialect)}
        yield {name: table(["text", "start", "end", "type"], *([text, *span] for span in spans), **dialect)}
    one_line = re.sub("[\r\n\t]", " ", text)
    notes = (f"T{n}\t{t} {a} {b}\t{one_line[a:b]}" for n, (a, b, t) in enumerate(spans))
    yield {"b/a.txt": text, "b/a.ann": lines(*notes)}


@settings(max_examples=60)
@given(data=st.data(), text=st.text('甲乙a1 \u3000\n\r\t,;"\\&😀', min_size=1, max_size=12).filter(str.strip))
def test_any_span_comes_back_from_every_layout(tmp_path_factory, data, text):
    pairs = [(a, b) for a in range(len(text)) for b in range(a + 1, len(text) + 1) if text[a:b].strip()]
    chosen = data.draw(st.lists(st.sampled_from(pairs), min_size=1, max_size=3, unique=True))
    spans = [(start, end, f"T{n}") for n, (start, end) in enumerate(chosen)]
    for files in span_files(text, spans):
        path = write(tmp_path_factory.getbasetemp() / "spans", files)
        (record,) = read("ner", path / "b" if path.is_dir() else path)
        found = {e["label"]: record["text"][e["start"] : e["end"]] for e in record["entities"]}
        assert found == {label: text[start:end] for start, end, label in spans}, files


PIECES = st.sampled_from([*'"\t,; \n[]{}:#/_-0\x02', "null", "[]", "-1", "T1", "__label__", "_!_", "}}"])
VALUES = st.sampled_from([None, True, 0, -1, 2.5, "", "甲", [], {}, [None], ["甲"], [[]], [{}], {"start": 0}])


def changed_somewhere(value, data):
    """A JSON value with one part of it replaced or left out."""
    keys = list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else []
    if not keys or not data.draw(st.integers(0, 5)):
        return data.draw(VALUES)
    key, copy = data.draw(st.sampled_from(keys)), value.copy()
    copy[key] = changed_somewhere(value[key], data)
    if not data.draw(st.integers(0, 9)):
        del copy[key]
    return copy


@pytest.mark.parametrize("name", SAMPLES)
@settings(max_examples=40)
@given(data=st.data())
def test_a_fuzzed_layout_gives_records_or_one_message(tmp_path_factory, name, data):
    sample = SAMPLES[name]
    file, text = data.draw(st.sampled_from(list(sample.files.items())))
    if text.startswith(("[\n", '{"')) and data.draw(st.booleans()):
        values = json.loads(text) if text.startswith("[") else list(map(json.loads, text.splitlines()))
        text = json.dumps(changed_somewhere(values, data))
    else:
        for place, cut, piece in data.draw(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 4), PIECES), max_size=3)):
            text = text[: int(place * len(text))] + piece + text[int(place * len(text)) + cut :]
    path = write(tmp_path_factory.getbasetemp() / "fuzz" / name, sample.files | {file: text})
    for task in ("ner", "relation", "classify", "seq2seq", "clm"):
        for labelled in (True, False):
            try:
                records = Reader(RECORD_TYPES[task]).read(path, labelled=labelled)
            except InputError as error:
                assert str(path) in str(error) and "\n" not in str(error)
            else:
                assert all(isinstance(text, str) for record in records for text in record.texts().values())
                json.dumps([record.to_json() for record in records], allow_nan=False)
