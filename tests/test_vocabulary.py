"""Training, trimming and extending vocabularies."""

import io
import random

import pytest
import sentencepiece
import torch
from helpers import DOCUMENTS, PAIRS, TOKENS, fit, published, variant, write_jsonl, write_vocabulary
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from lit_s2s import InputError, Seq2SeqModule, load, load_tokenizer
from lit_s2s.data.corpus import Corpus
from lit_s2s.data.reading import Reader
from lit_s2s.data.records.text import ContinuedText
from lit_s2s.schema import TokenizerSettings
from lit_s2s.tokenization import building
from lit_s2s.tokenization.revision import extend, trim

CODE = 'def f(x):\n\tif x:  # ## 注释，“全角”（１）　▁\n        return "<0x41> </s> [SEP] café"  \n\n'
WORDS = [*CODE.split(" "), *(pair["source"] for pair in PAIRS), "party", "art", "the", "quick", "brown"]
TEXTS = [CODE, *(" ".join(random.Random(n).choices(WORDS, k=9)) for n in range(200))]
KINDS = ["sentencepiece", "bpe", "wordpiece"]


def trained(kind):
    corpus = Corpus([{"text": text} for text in TEXTS], Reader(ContinuedText))
    return building.trained_tokenizer(TokenizerSettings(kind=kind, vocab_size=480), corpus)


@pytest.fixture(scope="module", params=KINDS)
def tokenizer(request):
    return trained(request.param)


@given(data=st.data())
def test_trained_tokenizers_give_text_back_exactly(tokenizer, data):
    seen = st.sampled_from(sorted(set("".join(TEXTS))))  # WordPiece has no bytes to fall back on
    characters = (
        seen if tokenizer.kind == "wordpiece" else seen | st.characters(codec="utf-8", exclude_characters="\ufdd0")
    )
    for text in (CODE, data.draw(st.text(characters, max_size=60))):
        assert tokenizer.decode(tokenizer.encode(text).ids) == text


@pytest.mark.parametrize("model_type", ["unigram", "bpe"])
def test_a_given_sentencepiece_model_splits_as_sentencepiece_does(tmp_path, model_type):
    model = io.BytesIO()
    lines = [line for text in TEXTS for line in text.splitlines()]
    options = {"vocab_size": 130, "hard_vocab_limit": False, "model_type": model_type, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(lines), model_writer=model, **options)
    (tmp_path / "spiece.model").write_bytes(model.getvalue())
    (tmp_path / "config.json").write_text('{"model_type": "t5"}')
    ours, theirs = load_tokenizer(tmp_path), sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    for text in ("  the quick   brown，（１） party 龘龘 ", "今天下雨 art", ""):
        assert ours.encode(text).ids == theirs.encode(text)
    assert ours.decode(theirs.encode("the party")) == "the party"
    assert ours.sentinels[0] == len(theirs) + 99


def test_trimming_changes_no_token_of_its_corpus(tokenizer):
    texts = ["the quick 今天下雨", "return x"]
    trimmed, origins = trim(tokenizer, texts)
    assert len(trimmed) < len(tokenizer) - 20
    assert trimmed.specials == tokenizer.specials
    for text in texts:
        assert [origins[token][0] for token in trimmed.encode(text).ids] == tokenizer.encode(text).ids
    assert trimmed.decode(trimmed.encode("party brown").ids) == "party brown"


def test_added_words_are_one_token_wherever_they_occur(tokenizer):
    before = tokenizer.with_special_tokens(["<extra_id_0>"])
    extended, origins = extend(before, ["北京下雨", "éfac", "rty", "towner", "iPhone5", "北京下雨", "x"])
    assert origins[extended.encode("北京下雨").ids[0]] == before.encode("北京下雨").ids
    assert origins[extended.sentinels[0]] == before.sentinels
    for text, most in (("北京下雨", 1), ("the towner", 2), ("the iPhone5", 2), ("雨iPhone5雨", 7)):
        assert len(extended.encode(text).ids) <= min(most, len(before.encode(text).ids) - 1)
    assert extended.tokenize("the party") == before.tokenize("the party")
    assert extended.decode(extended.encode(text := "the 北京下雨 éfac, towner,雨iPhone5 party").ids) == text


def test_added_words_in_berts_wordpiece(tmp_path):
    extended = extend(load_tokenizer(write_vocabulary(tmp_path)), ["5G", "C++", "上海", "at"]).tokenizer
    assert extended.tokenize("在上海买5G的c++ cat") == ["在", "上海", "买", "5g", "的", "c++", "cat"]


def test_a_sample_is_even_and_wordpiece_knows_every_character(monkeypatch):
    monkeypatch.setattr(building, "_SAMPLE_CHARACTERS", 100)
    records = [{"text": chr(0x4E00 + n) * 2} for n in range(400)]
    corpus = Corpus(records, Reader(ContinuedText))
    assert building._sample(corpus)[0] == [record["text"] for record in records[::8]]
    tokenizer = building.trained_tokenizer(TokenizerSettings(kind="wordpiece"), corpus)
    assert tokenizer.decode(tokenizer.encode(text := "if x:\n\t" + records[399]["text"]).ids) == text


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("BertForMaskedLM", {}),
        ("BertForMaskedLM", {"tie_word_embeddings": False}),
        ("BartForConditionalGeneration", {"pad_token_id": 0}),
        ("GPT2LMHeadModel", {"tie_word_embeddings": False}),
    ],
)
def test_weights_follow_a_trimmed_and_an_extended_vocabulary(cli, tmp_path, kind, config):
    tokens = [*(f"[unused{n}]" for n in range(100 - len(TOKENS))), *TOKENS]  # so every special id has to move
    published(tmp_path / "base", kind, vocab_size=100, **config)
    write_vocabulary(tmp_path / "base", tokens)
    write_jsonl(tmp_path / "pairs.jsonl", PAIRS)
    assert cli("tokenizer", "trim", "base", "pairs.jsonl", "--output", "small").status == 0
    whole, small = Seq2SeqModule("base"), Seq2SeqModule("small")
    assert len(small.tokenizer) < 60
    assert small.tokenizer.eos_id == 3
    kept = [tokens.index(token) for token in sorted(small.tokenizer.vocab, key=small.tokenizer.vocab.get)]
    assert_close(small(PAIRS, ["logits"]).logits, whole(PAIRS, ["logits"]).logits[..., kept])

    small.save("titles")
    (tmp_path / "words.txt").write_text("上海\n", encoding="utf-8")
    assert cli("tokenizer", "extend", "titles", "words.txt", "--output", "larger").status == 0
    larger, pieces = load("larger"), small.tokenizer.encode("上海").ids
    assert larger.tokenizer.tokenize("在上海") == ["在", "上海"]
    assert_close(larger.backbone.word_embeddings[-1], small.backbone.word_embeddings[pieces].mean(0))
    before, after = (task(PAIRS[:2], ["logits"]).logits for task in (small, larger))
    assert_close(after, torch.cat([before, before[..., pieces].mean(-1, keepdim=True)], -1))


def test_a_trimmed_entity_model_predicts_as_before(cli, tmp_path):
    task = fit(*variant("crf"))
    task.save("model")
    write_jsonl(tmp_path / "a.jsonl", DOCUMENTS[:1])
    assert cli("tokenizer", "trim", "model", "a.jsonl", "--output", "small").status == 0
    assert len(load("small").tokenizer) < len(task.tokenizer)
    assert load("small").predict(DOCUMENTS[:1]) == task.predict(DOCUMENTS[:1])


@pytest.mark.parametrize("kind", KINDS)
def test_the_command_trains_what_a_run_would(cli, tmp_path, kind):
    write_jsonl(tmp_path / "a.jsonl", [{"text": text} for text in TEXTS])
    command = ["tokenizer", "train", "a.jsonl", "--kind", kind, "--output", "made", "--vocab-size"]
    assert "needs at least" in cli(*command, 20).err
    assert cli(*command, 480).status == 0
    assert load_tokenizer("made").state() == trained(kind).state()
    assert "not empty" in cli(*command, 420).err


def test_a_new_kind_of_vocabulary_is_refused_for_pretrained_weights(tmp_path):
    published(tmp_path)
    with pytest.raises(InputError, match="is wordpiece, not bpe"):
        Seq2SeqModule(tmp_path, tokenizer={"kind": "bpe"}).configure_model()
