"""Pretrained models have a few huge channels and weights, which random ones lack. int8 must survive them."""

from math import inf

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from helpers import PAIRS, fit, variant
from torch import nn
from torch.testing import assert_close

import lit_s2s
from lit_s2s import hardware
from lit_s2s.interop.to_onnx import export
from lit_s2s.nn import outliers
from lit_s2s.nn.outliers import Centred, OutlierSplit
from lit_s2s.nn.prepacked import Int8Linear

needs_int8 = pytest.mark.skipif(not hardware.HAS_ONEDNN, reason="torch has fast int8 on x86 alone")
TEXTS = [pair["source"] for pair in PAIRS]
_ENCODER = {"hidden_size": 128, "intermediate_size": 128, "initializer_range": 0.1}
WIDE = {
    "unilm-bert": _ENCODER,
    "crf": _ENCODER,
    "multi-label-nezha": _ENCODER,
    "regression-electra": _ENCODER,
    "seq2seq-gpt2": {"n_embd": 128, "initializer_range": 0.1},
    "seq2seq-t5": {"d_model": 128, "d_ff": 128},
}


@pytest.fixture(autouse=True)
def _has_int8(machine):
    machine(cpu_int8=True, cpu_vnni=True)


def exact_linear(weight, bias, inputs=None):
    return lambda x: F.linear(x, weight, bias)


def error(found, expected):
    return float((found - expected).norm() / (expected - expected.mean(0)).norm())


@torch.no_grad()
def with_outliers(name):
    """One channel of each norm is amplified, and two weights of each linear layer."""
    task = fit(*variant(name, WIDE[name]), max_epochs=0).eval()
    for module in nn.ModuleList(task.backbone.layers).modules():
        if "Norm" in type(module).__name__:
            module.weight[5] *= 40
        elif isinstance(module, nn.Linear) or type(module).__name__ == "Conv1D":
            weight = module.weight if isinstance(module, nn.Linear) else module.weight.T
            weight[:, 5] /= 40
            weight[3, [7, 9]] = 100 * weight.std()
    return task


def ignore_outliers(monkeypatch):
    monkeypatch.setattr(outliers, "_OUTLIER_CHANNEL", inf)
    monkeypatch.setattr(outliers, "_OUTLIER_WEIGHT", inf)


@pytest.mark.parametrize("shape", [(0,), (9,), (2, 9)])
def test_without_int8_the_rewritten_layers_compute_the_same(shape):
    sample, x, weight, bias = (torch.randn(size).double() for size in ((30, 256), (*shape, 256), (40, 256), 40))
    sample += 3
    sample[:, 5] *= 64
    weight[[3, 3, 8], [5, 9, 9]] = 200.0
    before = weight.clone()
    split = OutlierSplit(exact_linear, weight, bias, sample)
    assert (split.rows.tolist(), split.columns.tolist()) == ([3, 3, 8], [5, 9, 9])
    assert split.factors.tolist() == [1 / 8 if channel == 5 else 1 for channel in range(256)]
    for layer in (split, Centred(exact_linear, weight, bias, sample)):
        assert_close(layer(x), F.linear(x, before, bias))
    assert torch.equal(weight, before)


@pytest.mark.parametrize("sample", [None, torch.zeros(30, 256), torch.ones(30, 256)])
def test_a_layer_without_outliers_gets_no_extra_work(sample):
    split = OutlierSplit(exact_linear, torch.randn(40, 256), None, sample)
    assert split.factors is None
    assert not len(split.values)


@needs_int8
@pytest.mark.parametrize("overwrite", [False, True])
def test_one_huge_weight_does_not_round_its_neighbours_to_zero(overwrite):
    x, weight = torch.randn(50, 256), torch.randn(4, 256)
    x[1:, 9], weight[3, 9] = 0, 300  # as in BERT, few tokens use it
    found, expected = OutlierSplit(Int8Linear, weight, None, None)(x.clone(), overwrite=overwrite), x @ weight.T
    assert (found - expected).abs().max() < 1
    assert (Int8Linear(weight, None)(x) - expected).abs().max() > 10


@needs_int8
@pytest.mark.parametrize("name", WIDE)
def test_each_backbone_loses_less_and_still_ignores_its_batch(tmp_path, monkeypatch, name):
    (task := with_outliers(name)).save(tmp_path)
    expected = torch.cat(task.embed(TEXTS, pooling=None))

    def hidden_states(batch_size):
        return torch.cat(
            lit_s2s.Predictor(tmp_path, precision="int8").embed(TEXTS, pooling=None, batch_size=batch_size)
        )

    assert torch.equal(found := hidden_states(7), hidden_states(1))
    ignore_outliers(monkeypatch)
    assert error(found, expected) < error(hidden_states(7), expected) / 2


@needs_int8
def test_an_output_layer_whose_input_is_mostly_constant_keeps_its_logits(tmp_path):
    """As in the published GPT-2."""
    task = fit(*variant("seq2seq-gpt2", WIDE["seq2seq-gpt2"]), max_epochs=0)
    task.backbone.model.transformer.ln_f.bias.data[:8] = 200
    task.save(tmp_path)

    def first_scores(precision):
        seen = []
        model = lit_s2s.Predictor(tmp_path, precision=precision)
        model.predict(TEXTS, beams=1, max_length=1, logits_processors=[lambda _, scores: seen.append(scores) or scores])
        return seen[0][:, seen[0].isfinite().all(0)]

    assert error(first_scores("int8"), first_scores("32-true")) < 0.1


@pytest.mark.parametrize("name", ["crf", "multi-label-nezha", "regression-electra"])
def test_an_int8_export_loses_less_and_leaves_the_model_as_it_was(tmp_path, monkeypatch, name):
    task, ids = with_outliers(name), torch.randint(5, 20, (12, 10)).numpy()
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    before = task.embed(TEXTS).tolist(), list(task.state_dict())

    def logits(folder, int8):
        export(task, tmp_path / folder, int8=int8)
        session = onnxruntime.InferenceSession(tmp_path / folder / "model.onnx")
        return torch.tensor(session.run(["logits"], {x.name: inputs[x.name] for x in session.get_inputs()})[0])

    expected, found = logits("float32", False), logits("int8", True)
    assert (task.embed(TEXTS).tolist(), list(task.state_dict())) == before
    nodes = onnx.load(tmp_path / "int8" / "model.onnx").graph.node
    operators = [x.op_type for x in [*nodes, *(inner for node in nodes for a in node.attribute for inner in a.g.node)]]
    assert operators.count("MatMulInteger") == sum(isinstance(x, nn.Linear) for x in task.backbone.modules())
    ignore_outliers(monkeypatch)
    assert error(found, expected) < error(logits("plain", True), expected) / 2
