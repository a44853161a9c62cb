import pytest
import torch
import torch.nn.functional as F
from helpers import PAIRS, TINY, TOKENS, fit, published, variant, write_vocabulary
from torch.testing import assert_close

from lit_s2s import InputError, Seq2SeqModule, load


@pytest.mark.parametrize("tied", [True, False])
def test_loss_and_logits_equal_transformers_under_the_unilm_mask(tmp_path, tied):
    reference = published(tmp_path, "BertForMaskedLM", tie_word_embeddings=tied)
    task = Seq2SeqModule(tmp_path, label_smoothing=0.2).eval()
    ids = torch.tensor([[TOKENS.index(token) for token in ["[CLS]", *"你好", "[SEP]", *"再见", "[SEP]"]]])
    segments = torch.tensor([[0, 0, 0, 0, 1, 1, 1]])
    seen = segments.cumsum(1)
    mask = torch.where(seen[:, None, None, :] <= seen[:, None, :, None], 0.0, -1e9)
    logits = reference(ids, attention_mask=mask, token_type_ids=segments).logits[0, 3:6]

    record = {"source": "你好", "target": "再见"}
    alone = task([record], outputs=["loss", "logits"])
    assert_close(alone.logits[0], logits, atol=1e-4, rtol=0)
    assert_close(alone.loss, F.cross_entropy(logits, ids[0, 4:]))
    assert_close(task([PAIRS[2], record, PAIRS[1]], outputs=["logits"]).logits[1, :3], logits, atol=1e-4, rtol=0)
    assert_close(task.train()([record]).loss, F.cross_entropy(logits, ids[0, 4:], label_smoothing=0.2))

    changed = task([{"source": "你好", "target": "再去"}], outputs=["logits"]).logits[0]
    assert_close(changed[:2], alone.logits[0, :2])
    assert not torch.allclose(changed[2], alone.logits[0, 2])


def test_only_what_is_asked_for_is_computed(tmp_path):
    reference = published(tmp_path)
    task = Seq2SeqModule(tmp_path).eval()
    batch, rows = task.collate(PAIRS), []
    task.lm_head.register_forward_hook(lambda module, inputs, output: rows.append(len(output)))
    assert list(task(batch, outputs=["last_hidden_state"])) == ["last_hidden_state"]
    assert len(task(batch, outputs=["hidden_states"]).hidden_states) == 3
    assert rows == []
    assert task(batch, outputs=["loss"]).logits is None
    assert rows == [sum(len(pair["target"]) + 1 for pair in PAIRS)]
    with pytest.raises(InputError, match="Did you mean logits"):
        task(batch, outputs=["logit"])

    hidden = reference.bert(torch.tensor([[2, TOKENS.index("你"), TOKENS.index("好"), 3]])).last_hidden_state[0]
    texts = ["我爱上海的夜景", "你好"]
    assert_close(task.embed(texts)[1], hidden.mean(0))
    assert_close(task.embed(texts, pooling="cls")[1], hidden[0])
    assert_close(task.embed(texts, pooling=None)[1], hidden)
    assert_close(task(texts, outputs=["last_hidden_state"]).last_hidden_state[1, :4], hidden)


def test_loss_is_the_mean_over_tokens_not_records(tmp_path):
    published(tmp_path)
    task = Seq2SeqModule(tmp_path).eval()
    short, long = PAIRS[3], PAIRS[1]  # 2 and 9 tokens with the end token
    assert_close(task([short, long]).loss, (2 * task([short]).loss + 9 * task([long]).loss) / 11)


def test_long_pairs_on_bert_are_truncated_and_counted(tmp_path, caplog):
    published(tmp_path)
    record = {"source": "好" * 500, "target": "见" * 50}
    assert Seq2SeqModule(tmp_path, max_target_length=50)([record]).loss.isfinite()
    assert caplog.messages == [
        "sources truncated to 462 tokens: 1 (first at record 1)",
        "targets truncated to 50 tokens: 1 (first at record 1)",
    ]
    with pytest.raises(InputError, match="hierarchical"):
        Seq2SeqModule(tmp_path, max_target_length=500)([record])


@pytest.mark.parametrize("config", [{"positions": "relative"}, {"positions": "hierarchical"}])
def test_1500_tokens_need_only_settings(tmp_path, caplog, config):
    tokenizer = {"path": str(write_vocabulary(tmp_path))}
    task = Seq2SeqModule(None, config=TINY | config, tokenizer=tokenizer, max_length=1502)
    batch = task.collate([{"source": "好" * 1500, "target": "再见"}])
    assert len(batch.inputs[0].ids) == 1504
    assert task(batch).loss.isfinite()
    assert len(task.predict(["好" * 1500], max_length=2)) == 1
    assert not caplog.messages


def test_unknown_rate_is_reported(tmp_path, caplog):
    published(tmp_path)
    Seq2SeqModule(tmp_path).collate([{"source": "你好", "target": "好"}, {"source": "龘", "target": "好"}])
    assert caplog.messages == ["[UNK] tokens, 20.00% of all: 1 (first at record 2)"]


def test_a_fitted_model_generates_its_targets_and_keeps_its_decoding_defaults(tmp_path):
    config = {"hidden_size": 32, "initializer_range": 0.1}
    task, _ = variant("unilm-nezha", config, optim={"lr": 1e-2}, decode={"beams": 2, "results": 2})
    fit(task, PAIRS, batch_size=7, max_epochs=80, check_val_every_n_epoch=80).save(tmp_path / "model")
    assert task.scores["exact_match"] == task.scores["rougeL"] == 1
    model = load(tmp_path / "model")
    predictions = model.predict([{"id": n, "source": pair["source"]} for n, pair in enumerate(PAIRS)])
    assert [(row["id"], row["prediction"]) for row in predictions] == list(enumerate(p["target"] for p in PAIRS))
    assert all(len(row["predictions"]) == 2 for row in predictions)
    assert model.predict("你好", beams=1) == [{"source": "你好", "prediction": PAIRS[1]["target"]}]
    assert model.decode.beams == 2


def test_special_tokens_are_never_generated(tmp_path):
    published(tmp_path, vocab_size=len(TOKENS) + 3)
    task = Seq2SeqModule(tmp_path)
    task.configure_model()
    with torch.no_grad():
        task.lm_head.bias[[0, 1, 2, 4, -1]] += 100
        task.lm_head.bias[1] += 100
        task.lm_head.bias[TOKENS.index("好")] += 50
    assert [row["prediction"] for row in task.predict(["你", "你龘"], max_length=2)] == ["好好", "龘龘"]


def test_other_architectures_are_refused_before_their_weights_are_read(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "electra"}')
    with pytest.raises(InputError, match="cannot use"):
        Seq2SeqModule(tmp_path).configure_model()


def test_a_bare_text_is_one_record_and_a_setting_can_be_assigned():
    task, smoothed = (fit(*variant("unilm-bert", label_smoothing=x), max_epochs=0).train() for x in (0.0, 0.3))
    assert len(task("你好", outputs=["last_hidden_state"]).last_hidden_state) == 1
    parameters = list(task.parameters())
    task.label_smoothing = 0.3
    assert_close(task(PAIRS[0]).loss, smoothed(PAIRS[:1]).loss)
    assert all(before is after for before, after in zip(parameters, task.parameters(), strict=True))
