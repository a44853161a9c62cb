import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from lit_s2s import hardware
from lit_s2s.nn.kernels import add_dropout, dropout, linear


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this build of torch has no oneDNN")
@pytest.mark.parametrize(
    ("has_onednn", "has_avx512", "rows", "uses_onednn"),
    [(False, False, 5, False), (True, False, 5, True), (True, False, 200, False), (True, True, 200, True)],
)
def test_a_large_linear_layer_equals_torchs(monkeypatch, has_onednn, has_avx512, rows, uses_onednn):
    monkeypatch.setattr(hardware, "HAS_ONEDNN", has_onednn)
    monkeypatch.setattr(hardware, "HAS_AVX512", has_avx512)
    x, weight, bias = (torch.randn(shape, requires_grad=True) for shape in ((rows, 1024), (600, 512), (600,)))
    ours, theirs = (function(x[:, ::2], weight, bias) for function in (linear, F.linear))
    assert ("OneDnn" in ours.grad_fn.name()) == uses_onednn
    assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    assert_close(*(torch.autograd.grad(y, (x, weight, bias), theirs.detach()) for y in (ours, theirs)))


def test_dropout_is_unbiased_independent_between_calls_and_follows_the_seed():
    ones = torch.ones(300, 1000)
    torch.manual_seed(1)
    first, second = dropout(ones, 0.25), dropout(ones, 0.25)
    assert first.unique().tolist() == pytest.approx([0, 4 / 3])
    assert first.mean().item() == pytest.approx(1, abs=0.01)
    assert ((first == 0) & (second == 0)).float().mean().item() == pytest.approx(1 / 16, abs=0.005)
    dropout(torch.ones(2_000_000), 0.25)  # which lengthens the row of draws
    torch.manual_seed(1)
    assert torch.equal(add_dropout(ones, ones, 0.25), 1 + first)


def test_dropout_under_inference_mode_does_not_spoil_later_training():
    x = torch.ones(50, requires_grad=True)
    with torch.inference_mode():
        dropout(x, 0.37)
    (dropped := dropout(x, 0.37)).sum().backward()
    assert torch.equal(x.grad, dropped)
