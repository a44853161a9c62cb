"""Weights that are converted once: int8, half precision and packed float32."""

import json
import math

import pytest
import torch
import torch.nn.functional as F
from helpers import PAIRS, VARIANTS, fit, python, shaken, variant, write_jsonl
from torch.testing import assert_close

import lit_s2s
from lit_s2s import hardware
from lit_s2s.nn.outliers import Centred
from lit_s2s.nn.prepacked import Float32Linear, HalfLinear, Int8Layer, Int8Linear

pytestmark = pytest.mark.skipif(not hardware.HAS_ONEDNN, reason="torch has fast int8 on x86 alone")


@pytest.fixture(autouse=True)
def _has_int8(machine):
    machine(cpu_int8=True, cpu_vnni=True)


def integer_reference(x, weight, bias):
    of_tokens, of_outputs = x.abs().amax(-1, keepdim=True) / 127, weight.abs().amax(1) / 63
    integers = (x * (1 / of_tokens)).round().nan_to_num().long() @ (weight / of_outputs[:, None]).round().long().T
    return integers * of_tokens * of_outputs + bias


def test_the_layer_equals_integer_arithmetic_and_is_close_to_float32():
    x, weight, bias = torch.randn(3, 5, 96), torch.randn(40, 96), torch.randn(40)
    x[0, 0] *= 1e4  # a loud token, and a silent one
    x[0, 1] = 0
    y = Int8Linear(weight, bias)(x)
    assert_close(y, integer_reference(x, weight, bias), atol=1e-3, rtol=1e-3)
    assert ((y - F.linear(x, weight, bias)).norm(dim=2) / y.norm(dim=2)).max() < 0.03
    assert torch.equal(y[2], Int8Linear(weight, bias)(x[2]))


def test_the_largest_values_do_not_overflow_without_vnni():
    code = "import torch; from lit_s2s.nn.prepacked import Int8Linear as L; x = torch.ones(64, 256); "
    code += "print(L(torch.cat([x, -x]), None)(x).unique().tolist())"
    done = python("-c", code, ONEDNN_MAX_CPU_ISA="AVX2", ATEN_CPU_CAPABILITY="avx2")
    assert json.loads(done.out) == pytest.approx([-256, 256])


@pytest.mark.parametrize("has_bf16", [False, True])
@pytest.mark.parametrize("has_onednn", [False, True])
def test_the_bf16_layer_equals_autocast(monkeypatch, has_onednn, has_bf16):
    packs = has_onednn and has_bf16
    if packs and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        pytest.skip("oneDNN needs AVX-512 even to emulate bf16")
    monkeypatch.setattr(hardware, "HAS_ONEDNN", has_onednn)
    monkeypatch.setattr(hardware, "HAS_BF16", has_bf16)
    x, weight, bias = torch.randn(2, 7, 64), torch.randn(48, 64), torch.randn(48)
    layer = HalfLinear(weight, bias, torch.bfloat16)
    assert layer.packed.is_mkldnn == packs
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(layer(x), F.linear(x, weight, bias))


@pytest.mark.parametrize("has_avx512", [False, True])
@pytest.mark.parametrize("rows", [0, 5, 200])
def test_the_packed_float32_layer_equals_torchs(monkeypatch, has_avx512, rows):
    monkeypatch.setattr(hardware, "HAS_AVX512", has_avx512)
    x, weight, bias = torch.randn(rows, 64), torch.randn(48, 64), torch.randn(48)
    layer = Float32Linear(weight, bias)
    assert_close(layer(x), F.linear(x, weight, bias), atol=1e-4, rtol=1e-4)
    assert (layer.unpacked is None) == has_avx512  # the second copy is kept only where it is used


@pytest.mark.parametrize("has_onednn", [False, True])
@pytest.mark.parametrize("name", ["crf", "unilm-nezha"])
def test_packed_float32_weights_give_what_the_module_gives(monkeypatch, tmp_path, name, has_onednn):
    monkeypatch.setattr(hardware, "HAS_ONEDNN", has_onednn)
    (task := fit(*variant(name, {"hidden_size": 512, "intermediate_size": 512}), max_epochs=0)).save(tmp_path)
    model, texts = lit_s2s.Predictor(tmp_path), ["", "张三在北京"]
    assert isinstance(model.engine.network.backbone.layers[0].up, Float32Linear) == has_onednn
    assert_close(model.embed(texts), task.embed(texts), atol=1e-4, rtol=1e-4)
    assert model.predict("") == task.predict("")  # for ner, the last layer then has no rows


@pytest.mark.parametrize("precision", ["int8", "bf16-mixed"])
@pytest.mark.parametrize("name", VARIANTS)
def test_every_task_and_backbone_stays_close_to_float32(tmp_path, name, precision):
    task, records = variant(name)
    shaken(fit(task, records, max_epochs=0)).save(tmp_path)
    exact, fast = lit_s2s.Predictor(tmp_path), lit_s2s.Predictor(tmp_path, precision=precision)
    texts = [pair["source"] for pair in PAIRS]
    ours, theirs = fast.embed(texts), exact.embed(texts)
    assert 1e-4 < (ours - theirs).norm() / theirs.norm() < 0.08
    inputs = ["你[MASK]"] if name == "mlm" else ["你<extra_id_0>"] if name == "spans-mt5" else records
    assert [row.keys() for row in fast.predict(inputs)] == [row.keys() for row in exact.predict(inputs)]


@pytest.mark.parametrize("name", ["crf", "crf-electra", "multi-label-nezha", "softmax-roformer"])
def test_in_int8_a_text_has_the_same_hidden_states_to_the_last_bit_in_any_batch(tmp_path, name):
    shaken(fit(*variant(name), max_epochs=0)).save(tmp_path)
    model, texts = lit_s2s.Predictor(tmp_path, precision="int8"), [pair["source"] for pair in PAIRS for _ in range(2)]
    for text, together in zip(texts, model.embed(texts, pooling=None), strict=True):
        assert torch.equal(together, model.embed(text, pooling=None)[0])


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("positions", ["absolute", "relative", "rotary"])
def test_in_int8_unilm_scores_each_token_to_the_last_bit_as_it_would_alone(tmp_path, positions, beams):
    """Alone and with one beam, the decoder also drafts."""
    shaken(fit(*variant("unilm-nezha", {"positions": positions}), max_epochs=0)).save(tmp_path)
    model, texts = lit_s2s.Predictor(tmp_path, precision="int8"), [pair["source"] for pair in PAIRS]

    def scores_seen(batch):
        seen = set()

        def record(history, scores):
            seen.update(row.numpy().tobytes() for row in scores)
            return scores

        model.predict(batch, beams=beams, max_length=8, logits_processors=[record])
        return seen

    alone = set().union(*map(scores_seen, texts))
    assert len(alone) > 2 * len(texts)
    assert scores_seen(texts) == alone


@pytest.mark.parametrize("activation", ["gelu", "relu"])
def test_working_in_place_changes_no_bit(tmp_path, monkeypatch, activation):
    shaken(fit(*variant("crf", {"hidden_act": activation}), max_epochs=0)).save(tmp_path)
    model, texts = lit_s2s.Predictor(tmp_path, precision="int8"), [pair["source"] for pair in PAIRS]
    assert isinstance(model.engine.network.backbone.layers[0], Int8Layer)
    in_place = model.embed(texts)
    monkeypatch.delattr(Int8Layer, "after_attention")
    assert torch.equal(model.embed(texts), in_place)


@pytest.mark.parametrize("name", ["unilm-nezha", "seq2seq-t5", "seq2seq-gpt2"])
def test_a_model_that_has_learned_its_pairs_still_writes_them(cli, tmp_path, name):
    task = fit(*variant(name, optim={"lr": 0.02}), batch_size=7, max_epochs=60, limit_val_batches=0)
    task.save("model")
    write_jsonl(tmp_path / "pairs.jsonl", PAIRS)
    expected = cli("predict", "model", "--input", "pairs.jsonl").records()
    assert len({row["prediction"] for row in expected}) > 4
    assert cli("predict", "model", "--input", "pairs.jsonl", "--precision", "int8").records() == expected
    (exact,), (fast,) = (cli("evaluate", "model", "pairs.jsonl", "--precision", x).records() for x in ("32", "int8"))
    assert fast["rougeL"] == exact["rougeL"]
    assert fast["loss"] != exact["loss"]


@pytest.mark.parametrize("name", ["unilm-bert", "seq2seq-t5", "mlm"])
def test_the_loss_is_that_of_the_output_layer_that_predicts(cli, tmp_path, monkeypatch, name):
    """An output layer that gives every token the same logit has a known loss."""
    task, records = variant(name)
    shaken(fit(task, records, max_epochs=0)).save("model")
    write_jsonl(tmp_path / "gold.jsonl", records)
    size = len(task.backbone.word_embeddings)
    monkeypatch.setattr(Centred, "forward", lambda self, features: torch.zeros(len(features), size))
    (scores,) = cli("evaluate", "model", "gold.jsonl", "--precision", "int8").records()
    assert scores["loss"] == pytest.approx(math.log(size), abs=1e-4)


@pytest.mark.parametrize("has_vnni", [False, True])
def test_without_vnni_the_user_is_told_once_that_int8_may_be_slower(cli, machine, tmp_path, has_vnni):
    fit(*variant("crf")).save("model")
    write_jsonl(tmp_path / "gold.jsonl", [{"text": "张三在北京", "entities": []}])
    machine(cpu_int8=True, cpu_vnni=has_vnni)
    for command in (("predict", "model", "--text", "张三"), ("evaluate", "model", "gold.jsonl")):
        done = cli(*command, "--precision", "int8")
        assert (done.status, done.err.count("slower than float32")) == (0, 0 if has_vnni else 1)
    assert isinstance(lit_s2s.Predictor("model", precision="int8").engine.network.backbone.layers[0], Int8Layer)


def test_where_int8_is_not_fast_or_cannot_work_the_user_is_told(cli, machine):
    (task := fit(*variant("crf"))).save("model")
    machine(cpu_int8=False)
    done = cli("predict", "model", "--text", "张三在北京", "--precision", "int8")
    assert done.records() == task.predict("张三在北京")
    assert "runs in float32" in done.err
    machine(cpu_int8=True, gpu="cuda", gpu_count=1)
    assert cli("predict", "model", "--text", "张三", "--precision", "int8").status == 0
    assert "int8 is for CPUs" in cli("predict", "model", "--text", "张三", "--precision=int8", "--accelerator=gpu").err
    with pytest.raises(lit_s2s.InputError, match=r"lit_s2s\.Predictor"):
        lit_s2s.load("model", precision="int8")
