from itertools import pairwise

import pytest
import tokenizers
import torch
from helpers import DOCUMENTS, TINY, document, fit, published, trainer, variant, write_vocabulary
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from lit_s2s import InputError, NerModule, TextDataModule, load_tokenizer
from lit_s2s.processing.spans import windows
from lit_s2s.tokenization.tokenizer import Tokenizer

LEARNS = {"config": {"hidden_size": 32, "initializer_range": 0.1}, "optim": {"lr": 1e-2}}


def spans(record):
    return [(entity["start"], entity["end"], entity["label"]) for entity in record["entities"]]


def untrained(tokenizer, labels=("LOC", "ORG", "PROD"), **arguments):
    task = NerModule(None, config=TINY, tokenizer={"state": tokenizer.state()}, labels=list(labels), **arguments)
    task.configure_model()
    return task


def there_and_back(task, record):
    """The entities that a model would find if it had learned this record perfectly."""
    batch = task.collate([record])
    scores = torch.nn.functional.one_hot(batch.targets.gold, task.head.emit.out_features) * 30.0
    hook = task.head.register_forward_hook(lambda *_: scores)
    (prediction,) = task.predict([record["text"]])
    hook.remove()
    return spans(prediction)


def byte_level():
    names = ["<s>", "<pad>", "</s>", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({name: i for i, name in enumerate(names)}, []))
    backend.pre_tokenizer, backend.decoder = tokenizers.pre_tokenizers.ByteLevel(), tokenizers.decoders.ByteLevel()
    return Tokenizer(backend)


@pytest.fixture(scope="module")
def wordpiece(tmp_path_factory):
    return load_tokenizer(write_vocabulary(tmp_path_factory.mktemp("vocabulary")))


@pytest.fixture(scope="module", params=["wordpiece", "bytes"])
def windowed(request, wordpiece):
    return untrained(wordpiece if request.param == "wordpiece" else byte_level(), max_length=9)


ANY_TEXT = st.text(st.characters() | st.sampled_from("北京 a.İ한ﬁ\u0301\u200d\ud800\x00\n"), max_size=25)


@given(text=ANY_TEXT)
def test_predicted_offsets_hold_for_any_unicode(windowed, text):
    (prediction,) = windowed.predict([text])
    assert prediction["text"] == text
    for entity in prediction["entities"]:
        assert text[entity["start"] : entity["end"]] == entity["text"] == entity["text"].strip() != ""
        assert 0 <= entity["score"] <= 1
    assert all(first["end"] <= second["start"] for first, second in pairwise(prediction["entities"]))


@given(before=ANY_TEXT, after=ANY_TEXT)
def test_gold_offsets_survive_any_unicode_around_them(windowed, before, after):
    record = document(f"{before}北京大学{after}", (len(before), len(before) + 4, "ORG"))
    assert there_and_back(windowed, record) == spans(record)


def test_spans_in_and_across_word_pieces(wordpiece, caplog):
    task, text = untrained(wordpiece), "买iPhone12去上海"
    for record in (document(text, (1, 9, "PROD"), (10, 12, "LOC")), document(text, (1, 7, "PROD"))):
        assert there_and_back(task, record) == spans(record)
    assert not caplog.messages
    assert there_and_back(task, document(text, (1, 5, "PROD"))) == [(1, 7, "PROD")]
    assert caplog.messages == ["entities expanded to token boundaries: 1 (first at record 1)"]


def test_entities_lost_to_the_tokenizer_stay_in_the_recall_denominator(wordpiece):
    record = document("买iPhone12去\u200b上海", (1, 5, "PROD"), (10, 11, "ORG"), (11, 13, "LOC"), (0, 1, "NEW"))
    task = untrained(wordpiece)
    perfect = torch.nn.functional.one_hot(task.collate([record]).targets.gold, 7) * 30.0
    task.head.register_forward_hook(lambda *_: perfect)
    trainer().validate(task, TextDataModule(val=[record]), verbose=False)
    assert (task.scores["precision"], task.scores["recall"]) == (0.5, 0.25)
    assert task.evaluation.notes == {"mode": "strict"}


@given(length=st.integers(0, 80), size=st.integers(1, 20))
def test_each_token_is_the_output_of_one_window_that_gives_it_context(length, size):
    ids = list(range(length))
    parts = list(windows(ids, ids, size, ([-1], [-2])))
    assert [part.ids[position] for part in parts for position in part.output_positions] == ids
    for part in parts:
        assert len(part.ids) <= size + 2
        for position in part.output_positions:
            token, margin = part.ids[position], size // 8
            assert {max(token - margin, 0), min(token + margin, length - 1)} <= set(part.ids)


def test_entities_in_a_long_document_are_found_once():
    def at(*starts):
        text = "今天下雨" * 300
        for start in starts:
            text = text[:start] + "北京大学的" + text[start + 5 :]
        return document(text, *((start, start + 5, "ORG") for start in starts))

    task, _ = variant("crf", **LEARNS, architecture="nezha", max_length=32)
    fit(task, [at(*range(n, 1190, 41)) for n in range(4)], batch_size=1, max_epochs=8, limit_val_batches=0)
    record = at(444, 508, 1195)
    for task.max_length in (512, 32, 12):
        assert spans(task.predict([record["text"]])[0]) == spans(record)


def test_overlapping_entities(wordpiece, caplog):
    nested = document("北京大学", (0, 2, "LOC"), (0, 4, "ORG"))
    assert there_and_back(untrained(wordpiece), nested) == [(0, 4, "ORG")]
    assert "overlapping a longer one (see task.head): 1" in caplog.text
    task = fit(variant("pointer", **LEARNS)[0], [nested, DOCUMENTS[0]], max_epochs=60, check_val_every_n_epoch=60)
    assert spans(task.predict(["北京大学"])[0]) == spans(nested)
    assert task.scores["f1"] == 1


@pytest.mark.parametrize("name", ["crf", "softmax-roformer", "pointer", "crf-electra"])
def test_every_head_learns_and_finds_nothing_in_empty_text(name):
    task = fit(variant(name, **LEARNS)[0], DOCUMENTS, 7, max_epochs=60, check_val_every_n_epoch=60)
    assert [spans(row) for row in task.predict([d["text"] for d in DOCUMENTS])] == list(map(spans, DOCUMENTS))
    assert task.scores["f1"] == task.scores["token_f1"] == task.scores["f1/ORG"] == 1
    assert task.predict(["", " \u200b"]) == [{"text": "", "entities": []}, {"text": " \u200b", "entities": []}]


@pytest.mark.parametrize("kind", ["XLMRobertaForMaskedLM", "ElectraForPreTraining", "AlbertModel", "DebertaV2Model"])
def test_any_transformers_encoder(tmp_path, kind):
    reference = published(tmp_path, kind, max_position_embeddings=24, pad_token_id=0).base_model
    task = NerModule(tmp_path, labels=["LOC", "ORG", "PER"]).eval()
    ids = torch.tensor([[2, *task.tokenizer.encode("你好").ids, 3]])
    ours = task.embed(["我爱上海的夜景", "你好"], pooling=None)[1]
    assert_close(ours, reference(ids).last_hidden_state[0], atol=1e-4, rtol=0)
    assert task.processor.input_limit == (23 if "Roberta" in kind else 24)
    assert fit(task, DOCUMENTS).scores["count"] == 7


def test_a_model_that_is_no_encoder_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    write_vocabulary(tmp_path)
    with pytest.raises(InputError, match="cannot use gpt2, which is a causal"):
        NerModule(tmp_path, labels=["LOC"]).configure_model()


def test_fine_tuning_a_saved_model_keeps_its_head_if_the_labels_fit(tmp_path, caplog):
    first = fit(variant("crf")[0], DOCUMENTS)
    first.save(tmp_path / "model")
    second = fit(NerModule(tmp_path / "model", max_length=20), DOCUMENTS[:2], max_epochs=0)
    assert second.labels == ["LOC", "ORG", "PER"]
    assert_close(second.state_dict(), first.state_dict())
    other = [document("你好", (0, 2, "NEW"))]
    assert fit(NerModule(tmp_path / "model"), other).labels == ["NEW"]
    assert "a new head starts from scratch" in caplog.text
    with pytest.raises(InputError, match="NEW is not among"):
        fit(first, other)
