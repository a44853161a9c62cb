import json

import pytest
from helpers import document

from lit_s2s.data.reading import Reader
from lit_s2s.data.records.ner import Document
from lit_s2s.errors import InputError

TEXT = "张三在北京大学"
RECORD = document(TEXT, (0, 2, "PER"), (3, 7, "ORG"))
BIO = "B-PER I-PER O B-ORG I-ORG I-ORG I-ORG"


def columns(tokens, tags, line="{} {}"):
    return "".join(line.format(*pair) + "\n" for pair in zip(tokens, tags.split(), strict=True))


def read(tmp_path, content, labelled=True, name="data", **options):
    path = tmp_path / name
    path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    reader = Reader(Document, **options)
    return [record.to_json() for record in reader.read(path, labelled=labelled)], reader.notices.counts


@pytest.mark.parametrize(
    "content",
    [
        columns(TEXT, BIO),
        columns(TEXT, BIO, "{}\t{}"),
        columns(TEXT, BIO, "{}   NN x {} "),
        columns(TEXT, BIO, "1\t{}\t{}\t-"),
        columns(TEXT, BIO, "{}0\t{}"),
        "word\ttag\n" + columns(TEXT, BIO, "{}\t{}"),
        "-DOCSTART- -X- O O\n\n# sent_id = 1\n" + columns(TEXT, BIO, "{} a b {}") + " \t\n\n",
        columns(TEXT, "I-PER I-PER O I-ORG I-ORG I-ORG I-ORG"),
        columns(TEXT, "B-PER E-PER O B-ORG I-ORG I-ORG E-ORG"),
        columns(TEXT, "B-PER E-PER O B-ORG M-ORG M-ORG E-ORG"),
        columns(TEXT, "B-PER L-PER O B-ORG I-ORG I-ORG L-ORG"),
        columns(TEXT, "B_PER I_PER O ORG-B ORG-I ORG-I ORG-I"),
        columns(TEXT, BIO.replace(" O ", " 0 ")),
        columns(TEXT, "PER PER O ORG ORG ORG ORG"),
        columns(["张三", "在", "北京", "大学"], "S-PER O B-ORG E-ORG"),
        RECORD,
        {"text": TEXT, "label": {"PER": {"张三": [[0, 1]]}, "ORG": {"北京大学": [[3, 6]]}}},
        {"id": 1, "text": TEXT, "label": [[3.0, 7.0, "ORG"], ["0", "2", "PER"]]},
        {
            "data": TEXT,
            "entities": [{"start_offset": e["start"], "end_offset": e["end"], **e} for e in RECORD["entities"]],
        },
        {
            "text": TEXT,
            "entities": [
                {"start_idx": 0, "end_idx": 1, "type": "PER", "entity": "张三"},
                {"start_idx": 3, "end_idx": 6, "type": "ORG", "entity": "北京大学"},
            ],
        },
        [
            {
                "data": {"text": TEXT},
                "annotations": [
                    {
                        "result": [
                            {"value": {"start": 0, "end": 2, "text": "张三", "labels": ["PER"]}},
                            {"value": {"start": 3, "end": 7, "text": "北京大学", "labels": ["ORG"]}},
                            {"type": "relation", "from_id": "a", "to_id": "b"},
                        ]
                    }
                ],
            }
        ],
        {"tokens": list(TEXT), "ner_tags": BIO.split()},
        {"text": TEXT, "labels": BIO.split()},
        f"text\tlabel\n{' '.join(TEXT)}\t{BIO}\n",
    ],
)
def test_every_form_gives_the_same_record(tmp_path, content):
    assert read(tmp_path, content)[0] == [RECORD]
    if isinstance(content, str) and "text\t" not in content:
        assert read(tmp_path, content, labelled=False)[0] == [{"text": TEXT}]


def test_english_words_join_with_spaces_and_hashtags_are_tokens(tmp_path):
    content = "# a comment\n" + columns(["#", "Love", "#nyc", "New", "York", "!"], "O O B-a-b B-LOC I-LOC O", "{}\t{}")
    assert read(tmp_path, content)[0] == [document("# Love #nyc New York !", (7, 11, "a-b"), (12, 20, "LOC"))]


def test_mixed_words_and_a_space_as_the_token(tmp_path):
    words = columns(["我", "爱", "New", "York", "的", "夜景"], "O O B-LOC I-LOC O O")
    assert read(tmp_path, words)[0] == [document("我爱New York的夜景", (2, 10, "LOC"))]
    for line in ("{} {}", "{}\t{}", "{} x {}"):
        characters = columns("去A B\u3000看12", "O B-X I-X I-X O O O O", line)
        assert read(tmp_path, characters)[0] == [document("去A B\u3000看12", (1, 4, "X"))]


def test_segmentation_and_parts_of_speech(tmp_path):
    words = document("我爱北京市", (0, 1, "word"), (1, 2, "word"), (2, 5, "word"))
    assert read(tmp_path, columns("我爱北京市", "S S B M E"))[0] == [words]
    parts = document("三本旧书", (0, 1, "CD"), (1, 2, "M"), (2, 3, "NN"), (3, 4, "NN"))
    assert read(tmp_path, columns("三本旧书", "CD M NN NN"))[0] == [parts]


def test_stray_inside_tags_open_an_entity_and_are_counted(tmp_path):
    records, counts = read(tmp_path, columns("在张三京", "O I-PER I-PER I-LOC"))
    assert records == [document("在张三京", (1, 3, "PER"), (3, 4, "LOC"))]
    assert list(counts.values()) == [2]


def test_overlapping_spans_are_all_read(tmp_path):
    nested = document("北京大学", (0, 2, "LOC"), (0, 4, "ORG"))
    assert read(tmp_path, nested)[0] == [nested]


def test_offsets_in_utf16_units_are_recognised_by_the_entity_text(tmp_path):
    record = {"text": "😀去北京", "label": [{"start": 3, "end": 5, "text": "北京", "labels": ["LOC"]}]}
    assert read(tmp_path, record)[0] == [document("😀去北京", (2, 4, "LOC"))]


def test_english_lines_are_not_taken_for_columns(tmp_path):
    lines = ["I love Paris", "We like Rome"]
    assert read(tmp_path, "\n".join(lines), labelled=False)[0] == [{"text": line} for line in lines]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (columns(TEXT, BIO) + "好\n", r"data:8: this line has 1 of the file's 2 columns"),
        (columns(TEXT, BIO) + "好 PER\n", r"data:8: 'PER' is not a tag"),
        (document(TEXT, (5, 9, "X")), r"data:1: the entity \[5, 9\) does not lie within"),
        (document(TEXT, (2, 2, "X")), r"data:1: the entity \[2, 2\)"),
        (document(TEXT, (0.5, 2, "X")), r"needs two whole numbers"),
        ({"text": TEXT, "label": {"PER": {"张三": [[2, 3]]}}}, r"where the text has '在北'"),
        ({"text": TEXT, "entities": [{"from": 1}]}, r"unknown form"),
        (columns("北京", "1 2"), r"data:1: '1' is not a tag"),
        ({"tokens": ["a", "b"], "tags": ["O"]}, r"2 tokens and 1 tags"),
        ({"tokens": ["a", "b"], "tags": [0, 1]}, r"are numbers"),
    ],
)
def test_bad_entities(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


def test_csv_with_a_token_on_each_row_or_spans_in_a_cell(tmp_path):
    by_token = "word,tag\n" + columns(TEXT, BIO, "{},{}") + ",\n" + '",",O\n'
    assert read(tmp_path, by_token, name="a.csv")[0] == [RECORD, document(",")]
    for cell in ('[[0,2,""PER""],[3,7,""ORG""]]', "[(0, 2, 'PER'), (3, 7, 'ORG')]"):
        assert read(tmp_path, f'text,entities\n{TEXT},"{cell}"\n', name="a.csv")[0] == [RECORD]


def test_tag_lists_are_read_in_one_scheme_which_is_reported(tmp_path):
    lists = [{"tokens": list("张三在"), "tags": ["PER", "PER", "O"]}, {"tokens": list("张三"), "tags": ["PER", "PER"]}]
    records, counts = read(tmp_path, lists)
    assert records == [document("张三在", (0, 2, "PER")), document("张三", (0, 2, "PER"))]
    assert list(counts.values()) == [2]


def test_label_studio_tasks_that_nobody_annotated_are_not_gold(tmp_path):
    done = [{"result": []}]
    tasks = [{"data": {"text": TEXT}, "annotations": a} for a in ([], [{"result": [], "was_cancelled": True}], done)]
    assert read(tmp_path, tasks) == ([document(TEXT)], {"tasks skipped because nobody annotated them": 2})
    assert read(tmp_path, [{"text": TEXT, "annotation_id": 3}])[0] == [document(TEXT)]
