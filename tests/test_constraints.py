"""Templates, couplets and choices, under every kind of search and tokenizer."""

import json
import re
from itertools import product
from pathlib import Path

import pytest
import torch
from helpers import PAIRS, TINY_OVERRIDES, fit, shaken, variant, write_jsonl

import lit_s2s
from lit_s2s.chinese import rhyme_group
from lit_s2s.serving.requests import Limits, parse_request

RHYMING = [{"source": "天山远边前烟", "target": "光香长江霜，东中红空风。"}]
RHYMES = ["天山远边前烟见三", "光香长江霜上张", "东中红空工", "风京景", "再在爱海买", "夜学雪"]  # of the vocabulary
SEARCHES = [{}, {"beams": 3, "results": 3}, {"top_k": 5, "results": 3}, {"top_p": 0.5, "no_repeat_ngram": 1}]
SOURCES = ["今天下雨，我在北京", "好", "“你好”…… 再见 A1！", "上海的夜景。" * 12]


def generator(name="unilm-bert", **arguments):
    task, records = variant(name, **arguments)
    return shaken(fit(task, (records + RHYMING) * 5, max_epochs=0))


def outputs(predictions):
    return [text for row in predictions for text in row.get("predictions", [row["prediction"]])]


@pytest.fixture(scope="module", params=["unilm-bert", "seq2seq-t5", "seq2seq-gpt2"])
def model(request):
    """WordPiece has single characters; SentencePiece and byte-level BPE have words, and BPE parts of characters."""
    return generator(request.param)


@pytest.mark.parametrize("search", SEARCHES, ids=str)
def test_a_couplet_has_its_sources_length_and_punctuation_in_any_batch(model, search):
    predictions = model.predict(SOURCES, match_source=True, max_length=2, min_length=9, **search)
    for source, row in zip(SOURCES, predictions, strict=True):
        assert all(re.fullmatch(re.sub(r"\w", "[一-龥]", source), text) for text in outputs([row]))
    assert predictions == model.predict(SOURCES, match_source=True, batch_size=1, max_length=2, min_length=9, **search)


@pytest.mark.parametrize("search", SEARCHES, ids=str)
def test_a_poem_has_its_form_and_rhymes(search):
    for text in outputs(generator().predict(SOURCES, template="__，_*。\n春*；Ab*", **search)):
        rhymes = re.fullmatch("[一-龥]{2}，[一-龥](.)。\n春(.)；Ab(.)", text).groups()
        assert len(set(rhymes)) == 3 and any(set(rhymes) <= set(group) for group in RHYMES), text


def test_a_word_may_end_on_a_rhyme_but_not_pass_it(tmp_path):
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"天山光，", "青山", "月光", "天山月"]
    (tmp_path / "vocab.txt").write_text("\n".join(tokens), encoding="utf-8")
    task = generator(tokenizer={"path": str(tmp_path / "vocab.txt")})
    found = set(outputs(task.predict("天", template="_*_*", temperature=100.0, results=400)))
    halves = {end: [*(start + end for start in "天山光"), *["青山"] * (end == "山")] for end in "天山"}
    assert found == {a + b for x, y in ("天山", "山天") for a in halves[x] for b in halves[y]}


def test_rhyme_groups():
    groups = ["山天关圆", "门心春云", "风星", "东穷", "知丝", "衣西", "书无", "雨鱼", "花家", "夜月", "歌河", "飞归"]
    assert [len(set(map(rhyme_group, group))) for group in groups] == [1] * len(groups)
    assert len({rhyme_group(group[0]) for group in groups}) == len(groups)


def ranked_by_brute_force(task, source, targets):
    def log_probability(target):
        batch = task.collate([{"source": source, "target": target}])
        return -task(batch).loss.item() * batch.count

    return sorted(targets, key=log_probability, reverse=True)


def test_wide_beams_rank_the_choices_by_their_probability(model):
    choices = ["北京", "北京下雪", "下雨", "下雪", "好", "你好"]
    for row in model.predict(SOURCES, choices=choices, beams=8, results=8, length_penalty=0.0):
        assert row["predictions"] == ranked_by_brute_force(model, row["source"], choices)


def test_wide_beams_find_the_likeliest_text_of_a_template():
    task = generator()
    characters = [token for token in task.tokenizer.vocab if re.fullmatch("[一-龥]", token)]
    best = ranked_by_brute_force(task, "你好", [f"{a}，{b}" for a, b in product(characters, repeat=2)])[0]
    assert task.predict("你好", template="_，_", beams=len(characters))[0]["prediction"] == best


@pytest.mark.parametrize("search", SEARCHES, ids=str)
def test_choices_come_back_as_they_are_spelled(model, search):
    choices = ["New  York", "好好好", "龘"]
    assert set(outputs(model.predict(SOURCES, choices=choices, **search))) <= set(choices)


def test_a_users_processor_works_within_a_constraint():
    task = generator()
    token = task.tokenizer.vocab["雨"]

    def favour(ids, scores):
        return scores + 100 * (torch.arange(scores.shape[1]) == token)

    assert outputs(task.predict("好", template="_，__", beams=2, logits_processors=[favour])) == ["雨，雨雨"]


def test_a_continuation_takes_a_template():
    task, records = variant("clm")
    (text,) = outputs(fit(task, records * 5, max_epochs=0).predict("今天", template="__！"))
    assert re.fullmatch("今天[一-龥]{2}！", text)


def test_no_seed_gives_new_samples(cli):
    generator().save("model")
    command = "predict", "model", "--text", "好", "--temperature", "9", "--template", "_" * 12
    assert cli(*command).records() == cli(*command).records()
    torch.manual_seed(0)
    first = cli(*command, "--seed", "null").records()
    torch.manual_seed(0)
    assert first != cli(*command, "--seed", "null").records()


def test_a_file_of_choices_is_saved_with_the_model(cli):
    Path("choices.txt").write_bytes("下雨\r\n\r\n 上海 \r\n".encode("utf-8-sig"))
    data = f"data.train={write_jsonl(Path('a.jsonl'), PAIRS)}"
    done = cli("train", *TINY_OVERRIDES, data, "decode.choices=choices.txt", "output_dir=run")
    assert done.status == 0, done.err
    Path("choices.txt").write_text("再见", encoding="utf-8")
    assert set(outputs(cli("predict", "run", "--input", "a.jsonl").records())) <= {"下雨", "上海"}
    assert outputs(cli("predict", "run", "--text", "好", "--choices", "choices.txt").records()) == ["再见"]
    assert len(outputs(cli("predict", "run", "--text", "你好吗", "--match-source").records())[0]) == 3


@pytest.mark.parametrize(("recipe", "file"), [("couplets", "couplets_tsv/a.tsv"), ("poems", "poems/a.csv")])
def test_the_recipes_run(cli, recipe, file):
    (path := Path("data", file)).parent.mkdir(parents=True)
    row = "天山远边\t光香长江\n" if recipe == "couplets" else '"天山","宋","无名氏","光香长江霜，东中红空风。"\n'
    path.write_text(("" if recipe == "couplets" else "题目,朝代,作者,内容\n") + row * 6, encoding="utf-8")
    done = cli("train", f"experiment={recipe}", *TINY_OVERRIDES, f"data.val={path}", "output_dir=run")
    assert done.status == 0, done.err
    assert len(outputs(lit_s2s.load("run").predict("天山远"))[0]) == (3 if recipe == "couplets" else 32)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"template": "__", "match_source": True}, "both set"),
        ({"template": "＿＿"}, "nothing to write"),
        ({"template": "*" * 30}, "no 30 characters that rhyme"),
        ({"choices": []}, "at least one"),
        ({"choices": ["好", ""]}, "empty"),
        ({"choices": ["龘", "靐"]}, "the same in this model's vocabulary"),
        ({"choices": "missing.txt"}, "no such file"),
        ({"choices": [1.10]}, "Put it in quotes"),
        ({"template": "_" * 600}, r"decode\['template'\] needs more than 384 tokens"),
        ({"max_length": 500}, "Lower max_target_length"),
        ({"beams": 2, "length_penalty": 1e4}, "from -50 to 50"),
    ],
)
def test_what_cannot_be_obeyed_says_why(options, message):
    with pytest.raises(lit_s2s.InputError, match=message):
        generator().predict("好" * 300, **options)


def test_a_source_that_is_too_long_to_match_is_counted(caplog):
    assert len(outputs(generator(max_length=10).predict("好" * 30, match_source=True))[0]) == 9
    assert "sources over the 10 tokens" in caplog.text


def test_a_request_names_no_file_and_no_endless_template():
    processor = generator("unilm-nezha").processor
    for options, message in (({"choices": __file__}, "must be a list"), ({"template": "_" * 600}, "limit of 512")):
        with pytest.raises(lit_s2s.InputError, match=message):
            parse_request(json.dumps({"inputs": ["好"], "options": options}).encode(), processor, Limits())
