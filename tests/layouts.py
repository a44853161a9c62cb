"""A small invented file in each layout of annotation tools and public data sets, with its right records."""

import csv
import io
import json
from typing import NamedTuple

from helpers import document, related


class Sample(NamedTuple):
    format: str
    task: str
    files: dict[str, str]  # if there are several, their folder is read
    records: list[dict]
    has_header: bool = False


def lines(*values):
    return "".join((v if isinstance(v, str) else json.dumps(v, ensure_ascii=False)) + "\n" for v in values)


def array(*values):
    return json.dumps(values, ensure_ascii=False, indent=1) + "\n"


def table(*rows, **dialect):
    cells = ([c if isinstance(c, str | int) else json.dumps(c, ensure_ascii=False) for c in row] for row in rows)
    csv.writer(text := io.StringIO(), lineterminator="\n", **dialect).writerows(cells)
    return text.getvalue()


def pair(source, target):
    return {"source": source, "target": target}


def classified(text, label):
    return {"text": text, "label": label}


def words(text, *tags):
    """A document in which each word of ``text`` is an entity."""
    ends = [len("".join(text.split()[: n + 1])) for n in range(len(tags))]
    return document(text.replace(" ", ""), *zip([0, *ends], ends, tags, strict=False))


def studio_span(text, start, end, label):
    return {"start": start, "end": end, "text": text[start:end], "labels": [label]}


def studio_task(data, *results, annotated=True):
    return {"id": 9, "data": data, "annotations": [{"id": 3, "result": list(results)}] if annotated else []}


def studio_result(kind, value, name="my_control", **more):
    return {"from_name": name, "to_name": "body", "type": kind, "value": value, **more}


def conllu(*rows):
    return "".join("\t".join([*row.split(), *"_" * 10][:10]) + "\n" for row in rows) + "\n"


A, B = "许岚今天来到松江工作", "这里的天气很好"
ENTITIES = [document(A, (0, 2, "PER"), (6, 8, "LOC")), document(B)]
TRIPLES = [related(A, ("许岚", "工作地", "松江")), related(B)]
CLASSES = [classified(A, "人事"), classified(B, "天气")]
ASKED = [pair("明天会不会下雨", "应该不会"), pair("商店几点开门", "上午九点")]
SPANS = [studio_span(A, 0, 2, "PER"), studio_span(A, 6, 8, "LOC")]
RESULTS = [studio_result("labels", span, id=name) for name, span in zip("ab", SPANS, strict=True)]
LINK = {"type": "relation", "from_id": "b", "to_id": "a", "direction": "left", "labels": ["工作地"]}
OWN = {"annotator": 1, "created_at": "2031-05-06T07:08:09Z", "lead_time": 2}
FLAT = [["annotation_id", "id", "body", "my_control", *OWN], [1, 1, A, SPANS, *OWN.values()]]
FLAT += [[2, 2, B, "", *OWN.values()], ["", 3, "没有人标过", "", "", "", ""]]
DOCCANO = [
    {"id": 4, "label": "PER", "start_offset": 0, "end_offset": 2},
    {"id": 8, "label": "LOC", "start_offset": 6, "end_offset": 8},
]
BRAT = {
    "a.txt": A,
    "a.ann": "T1\tPER 0 2\t许岚\nT2\tLOC 6 8\t松江\nR1\t工作地 Arg1:T1 Arg2:T2\n#1\tAnnotatorNotes T1\t不确定\n",
    "b.txt": B,
    "b.ann": "",
}


def turns(record, speaker, said, user, assistant):
    return [{speaker: user, said: record["source"]}, {speaker: assistant, said: record["target"]}]


def spans_under(text, entities, start, end, label):
    found = [{start: e["start"], end: e["end"], label: e["label"]} for e in ENTITIES[0]["entities"]]
    return lines({text: A, entities: found}, {text: B, entities: []})


SAMPLES = {
    "label studio spans": Sample(
        "label-studio",
        "ner",
        {
            "a.json": array(
                studio_task({"body": A}, *RESULTS),
                studio_task({"body": "没有人标过"}, annotated=False),
                studio_task({"body": B}),
            )
        },
        ENTITIES,
    ),
    "label studio minimal": Sample(
        "label-studio",
        "ner",
        {
            "a.json": array(
                {"text": B, "id": 2, "annotation_id": 2, **OWN},
                {"text": A, "id": 1, "my_control": SPANS, "annotation_id": 1, **OWN},
            )
        },
        ENTITIES[::-1],
    ),
    "label studio csv": Sample("label-studio", "ner", {"a.csv": table(*FLAT, quoting=csv.QUOTE_NONNUMERIC)}, ENTITIES),
    "label studio tsv": Sample("label-studio", "ner", {"a.tsv": table(*FLAT, delimiter="\t")}, ENTITIES),
    "label studio choices": Sample(
        "label-studio",
        "classify",
        {
            "a.json": array(
                *(
                    studio_task({"body": r["text"]}, studio_result("choices", {"choices": [r["label"]]}))
                    for r in CLASSES
                )
            )
        },
        CLASSES,
    ),
    "label studio choices in csv": Sample(
        "label-studio",
        "classify",
        {"a.csv": table(["annotation_id", "id", "text", "my_control"], [1, 1, A, "人事"], [2, 2, B, "天气"])},
        CLASSES,
    ),
    "label studio relations": Sample(
        "label-studio",
        "relation",
        {"a.json": array(studio_task({"text": A}, *RESULTS, LINK), studio_task({"text": B}))},
        TRIPLES,
    ),
    "doccano relations": Sample(
        "doccano",
        "relation",
        {
            "a.jsonl": lines(
                {"text": A, "entities": DOCCANO, "relations": [{"id": 1, "from_id": 4, "to_id": 8, "type": "工作地"}]},
                {"text": B, "entities": [], "relations": []},
            )
        },
        TRIPLES,
    ),
    "doccano classes": Sample(
        "doccano",
        "classify",
        {"a.csv": table(["id", "text", "label", "Comments"], [1, A, "人事#地方", []], [2, B, "天气#地方", []])},
        [classified(A, ["人事", "地方"]), classified(B, ["天气", "地方"])],
        has_header=True,
    ),
    "doccano's first csv": Sample(
        "columns",
        "ner",
        {"a.csv": lines("3,许,B-PER", "3,岚,I-PER", "3,来,O", "4,天,O", "4,气,O", "4,好,O")},
        [document("许岚来", (0, 2, "PER")), document("天气好")],
    ),
    "brat entities": Sample("brat", "ner", BRAT, ENTITIES),
    "brat relations": Sample("brat", "relation", BRAT, TRIPLES),
    "conllu": Sample(
        "conllu",
        "ner",
        {
            "a.conllu": "# text = I can't go\n"
            + conllu("1 I I PRON", "2-3 can't", "2 ca can AUX", "3 n't not PART", "4 go go VERB", "4.1 went go VERB")
            + conllu("1 天气 天气 NOUN", "2 很 很 ADV", "3 好 好 ADJ")
        },
        [
            document("I can't go", (0, 1, "PRON"), (2, 4, "AUX"), (4, 7, "PART"), (8, 10, "VERB")),
            words("天气 很 好", "NOUN", "ADV", "ADJ"),
        ],
    ),
    "words with entity tags": Sample(
        "word-tag", "ner", {"a.txt": lines("许岚/PER 今天来到/o 松江/LOC 工作/o ", B + "/o")}, ENTITIES
    ),
    "words with parts of speech": Sample(
        "word-tag",
        "ner",
        {"a.txt": lines("20310506-02-003-001/m  他/r  来到/v  [松江/ns  中学/n]nt", "天气/n  很/d  好/a")},
        [words("他 来到 松江中学", "r", "v", "nt"), words("天气 很 好", "n", "d", "a")],
    ),
    "segmented": Sample(
        "segmented",
        "ner",
        {"a.utf8": lines("他  今天  来到  松江  ", "这里 的 天气 很 好")},
        [words("他 今天 来到 松江", *["word"] * 4), words("这里 的 天气 很 好", *["word"] * 5)],
    ),
    "boson": Sample("boson", "ner", {"a.txt": lines("{{PER:许岚}}今天来到{{LOC:松江}}工作", B)}, ENTITIES),
    "paddle": Sample(
        "paddle",
        "ner",
        {"a.txt": lines("text_a\tlabel", "许 岚 来 了\tP-B P-I O O", "天 气 好\tO O O").replace(" ", "\x02")},
        [document("许岚来了", (0, 2, "P")), document("天气好")],
        has_header=True,
    ),
    "suffix tags of one letter": Sample(
        "tsv",
        "ner",
        {"a.tsv": lines("吃两碗的面\tv-B m-B m-I u-B n-B", "他在门外\tr-B p-B s-B s-I")},
        [words("吃 两碗 的 面", *"vmun"), words("他 在 门外", *"rps")],
    ),
    "ccks": Sample(
        "jsonl",
        "ner",
        {"a.txt": spans_under("originalText", "entities", "start_pos", "end_pos", "label_type")},
        ENTITIES,
    ),
    "cmeee": Sample(
        "jsonl", "ner", {"a.json": spans_under("text", "entities", "start_idx", "end_idx", "type")}, ENTITIES
    ),
    "adaseq": Sample(
        "jsonl",
        "ner",
        {"a.json": lines({"tokens": ["他", "来到", "松江"], "spans": [{"start": 2, "end": 3, "type": " LOC "}]})},
        [document("他来到松江", (3, 5, "LOC"))],
    ),
    "a row for each entity": Sample(
        "entity-rows",
        "ner",
        {"a.csv": table(["句子", "实体", "类型"], [A, "许岚", "PER"], ["", "松江", "LOC"], [B, "", ""])},
        ENTITIES,
        has_header=True,
    ),
    "a row for each entity of short texts": Sample(
        "entity-rows",
        "ner",
        {"a.csv": table(["文本", "实体", "类型"], ["去松江", "松江", "LOC"], ["许岚来了", "许岚", "PER"])},
        [document("去松江", (1, 3, "LOC")), document("许岚来了", (0, 2, "PER"))],
        has_header=True,
    ),
    "conllu with entities among its attributes": Sample(
        "conllu",
        "ner",
        {
            "a.conllu": conllu(
                "1 来到 _ VERB _ _ 0 _ _ SpaceAfter=No", "2 松江 _ PROPN _ _ 1 _ _ SpaceAfter=No|name=B-LOC"
            )
        },
        [document("来到松江", (2, 4, "LOC"))],
    ),
    "conllu with a language's own tags": Sample(
        "conllu", "ner", {"a.conll": conllu("1 来到 _ _ VV", "2 松江 _ _ NR")}, [words("来到 松江", "VV", "NR")]
    ),
    "label studio spans in one of two texts": Sample(
        "label-studio",
        "ner",
        {"a.json": array(studio_task({"text": B, "body": A}, *RESULTS))},
        ENTITIES[:1],
    ),
    "alpaca in a sheet": Sample(
        "alpaca",
        "seq2seq",
        {"a.csv": table(["Instruction", "输入", "Output"], ["缩写", B, "天气好"], ["商店几点开门", "", "上午九点"])},
        [pair("缩写\n" + B, "天气好"), ASKED[1]],
        has_header=True,
    ),
    "sharegpt with a chosen answer and an empty conversation": Sample(
        "chat",
        "seq2seq",
        {
            "a.jsonl": lines(
                {"conversations": [{"from": "human", "value": A}], "chosen": {"from": "gpt", "value": B}},
                {"conversations": []},
            )
        },
        [pair(A, B)],
    ),
    "a row for each span": Sample(
        "entity-rows",
        "ner",
        {"a.csv": table(["text", "start", "end", "label"], [A, 0, 2, "PER"], [B, "", "", ""], [A, 6, 8, "LOC"])},
        ENTITIES,
        has_header=True,
    ),
    "spans after an indent": Sample(
        "csv",
        "ner",
        {"a.csv": table(["text", "entities", "id"], ["　　" + A + " ", [[2, 4, "PER"]], 1])},
        [document("　　" + A + " ", (2, 4, "PER"))],
        has_header=True,
    ),
    "a row for each triple": Sample(
        "triple-rows",
        "relation",
        {"a.csv": table(["文本", "主体", "关系", "客体"], [A, "许岚", "工作地", "松江"], [B, "", "", ""])},
        TRIPLES,
        has_header=True,
    ),
    "fasttext": Sample("fasttext", "classify", {"a.txt": lines(f"__label__人事 {A}", f"{B}\t__label__天气")}, CLASSES),
    "folders": Sample("folders", "classify", {"人事/1.txt": A + "\n", "天气/1.txt": B + "\n"}, CLASSES),
    "toutiao": Sample(
        "toutiao", "classify", {"a.txt": lines(f"81_!_1_!_人事_!_{A}_!_松江,工作", f"82_!_2_!_天气_!_{B}_!_")}, CLASSES
    ),
    "levels of classes": Sample(
        "tsv",
        "classify",
        {"a.txt": lines(f"{A * 2}\t人,人##调", f"{B * 2}\t天,天##晴")},
        [classified(A * 2, ["人", "人##调"]), classified(B * 2, ["天", "天##晴"])],
    ),
    "a decimal comma": Sample(
        "csv",
        "classify",
        {"a.csv": lines("sentence1;sentence2;score", f"{A};{B};0,5", f"{B};{B};5")},
        [{"text": A, "text_pair": B, "label": "0.5"}, {"text": B, "text_pair": B, "label": "5"}],
        has_header=True,
    ),
    "no agreed label": Sample("jsonl", "classify", {"a.json": lines(*CLASSES, classified("说不清", "-"))}, CLASSES),
    "a language named nan": Sample(
        "jsonl",
        "classify",
        {"a.json": lines(classified(A, "nan"), classified(B, "yue"))},
        [classified(A, "nan"), classified(B, "yue")],
    ),
    "alpaca": Sample(
        "alpaca",
        "seq2seq",
        {
            "a.json": array(
                {"instruction": "缩短这句话", "input": B, "output": "天气好"},
                {"instruction": "商店几点开门", "input": "", "output": "上午九点"},
            )
        },
        [pair("缩短这句话\n" + B, "天气好"), ASKED[1]],
    ),
    "sharegpt": Sample(
        "chat",
        "seq2seq",
        {"a.json": array(*({"conversations": turns(r, "from", "value", "human", "gpt")} for r in ASKED))},
        ASKED,
    ),
    "messages": Sample(
        "chat",
        "seq2seq",
        {"a.jsonl": lines(*({"messages": turns(r, "role", "content", "user", "assistant")} for r in ASKED))},
        ASKED,
    ),
    "messages as text": Sample(
        "chat",
        "clm",
        {"a.jsonl": lines(*({"messages": turns(r, "role", "content", "user", "assistant")} for r in ASKED))},
        [{"text": "\n".join(r.values())} for r in ASKED],
    ),
    "a prefix column": Sample(
        "prefix",
        "seq2seq",
        {"a.csv": table(["Prefix", "input_text", "target_text"], ["缩写", B, "天气好"], ["", *ASKED[1].values()])},
        [pair("缩写: " + B, "天气好"), ASKED[1]],
        has_header=True,
    ),
    "a comment row": Sample("csv", "seq2seq", {"a.csv": lines("source,target", "# 第二批", f"{A},{B}")}, [pair(A, B)]),
    "a list of lines": Sample(
        "json", "seq2seq", {"a.json": array({"source": "日记", "target": [A, B]})}, [pair("日记", f"{A}\n{B}")]
    ),
}
