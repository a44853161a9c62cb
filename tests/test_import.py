"""Files written by the real bert_seq2seq and bert4torch, on tiny random models."""

import importlib
import json
from functools import partialmethod
from itertools import product

import bert_seq2seq
import pytest
import torch
from bert4torch.layers import CRF
from bert4torch.models import BaseModel, build_transformer_model
from helpers import TINY, TOKENS, document, fit, shaken, write_vocabulary
from torch.testing import assert_close

import lit_s2s
from lit_s2s.data.tags import find_runs, parse_tag

TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
TEXTS = ["张三在北京大学工作了", "我爱上海的夜景，今天下雪", "去上海", "好"]
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def base(tmp_path):
    write_vocabulary(tmp_path / "base")
    config = TINY | {
        "vocab_size": len(TOKENS),
        "hidden_act": "gelu",
        "max_position_embeddings": 128,
        "type_vocab_size": 2,
    }
    (tmp_path / "base" / "config.json").write_text(json.dumps(config))
    return tmp_path / "base"


def of_bert_seq2seq(monkeypatch, name, vocabulary, **arguments):
    """Its sizes are the defaults of a constructor."""
    config = importlib.import_module(f"bert_seq2seq.model.{name}_model").BertConfig
    monkeypatch.setattr(config, "__init__", partialmethod(config.__init__, **TINY, max_position_embeddings=128))
    model = shaken(bert_seq2seq.load_bert(vocabulary, model_name=name, **arguments))
    model.cls.predictions.decoder.weight.data.normal_()  # untied, as after fine-tuning
    return model


def imported(cli, base, *arguments):
    done = cli("import", "peer.bin", "--base", base, "--output", "ours", *arguments)
    assert done.status == 0, done.err
    return lit_s2s.load("ours")


def entities(path):
    runs = find_runs([parse_tag(TAGS[tag]) for tag in path[1:-1]])
    return [tuple(run.entity) for run in runs if run.opened]


def found(task, texts):
    return [[(e["start"], e["end"], e["label"]) for e in row["entities"]] for row in task.predict(texts)]


@pytest.mark.parametrize(("name", "simplified"), [("bert", False), ("roberta", True), ("nezha", False)])
def test_unilm_of_bert_seq2seq(cli, base, monkeypatch, name, simplified):
    vocabulary = bert_seq2seq.load_chinese_base_vocab(base / "vocab.txt", simplfied=simplified)
    peer = of_bert_seq2seq(monkeypatch, name, vocabulary[0] if simplified else vocabulary)
    peer.cls.predictions.bias.data[[i for token, i in peer.word2ix.items() if not "一" <= token <= "龥"]] = -99
    peer.save_all_params("peer.bin")
    task = imported(cli, base)
    assert task.tokenizer.vocab == peer.word2ix
    ids, segments = map(torch.tensor, peer.tokenizer.encode("今天下雨", "下雪"))
    ours = task([{"source": "今天下雨", "target": "下雪"}], ["logits"]).logits
    assert_close(ours, peer(ids[None], segments[None])[:, 5:-1], atol=1e-4, rtol=1e-4)
    for row in task.predict(TEXTS, max_length=6):
        assert row["prediction"] == peer.generate(row["source"], out_max_length=6).replace(" ", "")


def test_crf_of_bert_seq2seq(cli, base, monkeypatch):
    vocabulary = bert_seq2seq.load_chinese_base_vocab(base / "vocab.txt")
    peer = of_bert_seq2seq(monkeypatch, "roberta", vocabulary, model_class="sequence_labeling_crf", target_size=5)
    peer.final_dense.weight.data.normal_()
    peer.save_all_params("peer.bin")
    assert "its CRF has 5 tags" in cli("import", "peer.bin", "--base", base, "--output", "ours").err
    task, texts, expected = imported(cli, base, "--tags", *TAGS), ["张三在京", "去上海", "好", "我爱夜景", "下雪了"], []
    for text in texts:  # the package has no decoder; its scripts take the best path that starts with the first tag
        emissions = peer(torch.tensor(peer.tokenizer.encode(text)[:1]))
        assert_close(task([text], ["logits"]).logits, emissions, atol=1e-4, rtol=1e-4)
        paths = torch.tensor([(0, *rest) for rest in product(range(5), repeat=len(text) + 1)])
        scores = emissions[0, range(len(text) + 2), paths].sum(1) + peer.crf_layer.trans[
            paths[:, :-1], paths[:, 1:]
        ].sum(1)
        expected.append(entities(paths[scores.argmax()].tolist()))
    assert found(task, texts) == expected
    assert any(expected)


@pytest.mark.parametrize("name", ["bert", "nezha", "roformer"])
def test_unilm_of_bert4torch(cli, base, name):
    config = base / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"model_type": name}))
    peer = shaken(
        build_transformer_model(str(config), model=name, with_mlm=True, application="unilm", add_trainer=True)
    )
    peer.save_weights("peer.bin")
    ids = torch.tensor([[TOKENS.index(token) for token in ["[CLS]", *"今天下雨", "[SEP]", *"下雪", "[SEP]"]]])
    _, logits = peer([ids, (torch.arange(9) > 5).long()[None]])
    ours = imported(cli, base)([{"source": "今天下雨", "target": "下雪"}], ["logits"]).logits
    assert_close(ours, logits[:, 5:-1], atol=1e-4, rtol=1e-4)


def test_crf_of_bert4torch_and_further_training(cli, base):
    peer = BaseModel()
    peer.bert = build_transformer_model(str(base / "config.json"), segment_vocab_size=0)
    peer.fc, peer.crf = torch.nn.Linear(16, 5), CRF(5)
    shaken(peer).fc.weight.data.normal_()
    peer.save_weights("peer.bin")
    expected = []
    for text in TEXTS:
        ids = torch.tensor([[TOKENS.index(token) for token in ["[CLS]", *text, "[SEP]"]]])
        expected.append(entities(peer.crf.decode(peer.fc(peer.bert([ids])), ids > 0)[0].tolist()))
    assert found(imported(cli, base, "--tags", *TAGS), TEXTS) == expected
    assert any(expected)

    records = [document(TEXTS[0], (0, 2, "PER"), (3, 5, "LOC"))]
    task = fit(
        lit_s2s.NerModule("ours", optim={"lr": 0.005, "head_lr": 0.05}), records, max_epochs=120, limit_val_batches=0
    )
    assert found(task, TEXTS[:1]) == [[(0, 2, "PER"), (3, 5, "LOC")]]
    assert task.imported["tags"] == TAGS


def test_another_task_or_vocabulary_is_refused(cli, base, monkeypatch, tmp_path):
    vocabulary = bert_seq2seq.load_chinese_base_vocab(base / "vocab.txt")
    of_bert_seq2seq(monkeypatch, "bert", vocabulary, model_class="cls", target_size=3).save_all_params("peer.bin")
    assert "neither a UniLM nor a BERT-CRF" in cli("import", "peer.bin", "--base", base, "--output", "ours").err
    other = write_vocabulary(tmp_path / "other", TOKENS[:30])
    assert "Name the vocabulary" in cli("import", "peer.bin", "--base", other, "--output", "ours").err
