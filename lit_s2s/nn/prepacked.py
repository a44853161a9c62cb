"""Linear layers for inference alone, whose weights are converted and packed once."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_s2s import compat, hardware
from lit_s2s.nn.backbones.encoder import ACTIVATIONS, Layer
from lit_s2s.nn.heads.language import BertLmHead, LanguageHead
from lit_s2s.nn.kernels import Linear, suits_onednn
from lit_s2s.nn.network import Backbone, Head, Network
from lit_s2s.nn.outliers import Centred, OutlierSplit, replace_linear_layers, sample_inputs
from lit_s2s.processing.base import Processor

# Without VNNI, two products of a uint8 and an int8 are added in 16 bits. Weights of 7 bits cannot overflow that, and
# having them on all processors gives all the same results.
_MAX_WEIGHT = 63
# A float32 of this size has no fraction. So adding it to a small number rounds that, and leaves it plus 128 in the
# lowest byte: one pass over the tensor in place of three.
_ROUNDING = 2.0**23 + 128
_TINY = 1e-30


class Int8Linear(nn.Module):
    """Each output has its own weight scale and each token its own input scale, so no token affects another."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        scales = weight.abs().amax(1).clamp(min=_TINY) / _MAX_WEIGHT
        integers = (weight / scales[:, None]).round_().to(torch.int8).contiguous()
        self.packed, self.scales = compat.onednn_prepack(integers), scales / 127
        self.zero_points = torch.zeros(len(weight), dtype=torch.long)
        self.offsets = -128 * self.scales * integers.sum(1)  # takes the 128 out again
        self.bias = torch.zeros(len(weight)) if bias is None else bias.detach()
        self.rounding = torch.full(weight.shape[1:], _ROUNDING)

    def forward(self, x: Tensor, *, overwrite: bool = False) -> Tensor:
        rows = x.flatten(0, -2)  # [tokens, inputs]
        peaks = _peaks(rows)
        rounded = torch.addcmul(self.rounding, rows, 127 / peaks, out=rows if overwrite else None)
        integers = rounded.view(torch.int32).to(torch.uint8)
        y = compat.onednn_int8_linear(integers, self.packed, self.scales, self.zero_points, self.offsets)
        return torch.addcmul(self.bias, y, peaks, out=y).unflatten(0, x.shape[:-1])


class Int8Layer(Layer):
    """An encoder layer that works in place. In int8, new tensors would take a large share of its time."""

    def after_attention(self, x: Tensor, context: Tensor) -> Tensor:
        name = self.config.hidden_act
        activate = torch.ops.aten.gelu_ if name == "gelu" else ACTIVATIONS[name]
        x = self.attention_norm(self.mix(context, overwrite=True).add_(x))
        return self.output_norm(self.down(activate(self.up(x)), overwrite=True).add_(x))


class HalfLinear(nn.Module):
    """Autocast would cast the weights in every call."""

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        super().__init__()
        self.dtype, self.bias = dtype, None if bias is None else bias.to(dtype)
        self.is_onednn = weight.is_cpu and dtype == torch.bfloat16 and hardware.HAS_ONEDNN and hardware.HAS_BF16
        self.packed = weight.to(dtype).contiguous()
        if self.is_onednn:
            self.packed = compat.onednn_prepack(self.packed)

    def forward(self, x: Tensor) -> Tensor:
        return (compat.onednn_linear if self.is_onednn else F.linear)(x.to(self.dtype), self.packed, self.bias)


class Float32Linear(nn.Module):
    """oneDNN would pack the weights in every call, which is a quarter of the time for a short text."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.packed, self.bias = compat.onednn_prepack(weight.detach()), bias.detach()
        self.unpacked = None if hardware.HAS_AVX512 else weight.detach()  # for MKL

    def forward(self, x: Tensor) -> Tensor:
        if self.unpacked is None or hardware.onednn_beats_mkl(len(x)):
            return compat.onednn_linear(x, self.packed, self.bias)
        return F.linear(x, self.unpacked, self.bias)


def prepack_float32(network: Network) -> None:
    """Replace our encoder's large linear layers. Those of transformers must keep their weights, so they are left."""
    for layer in network.backbone.layers:
        for name, child in layer.named_children():
            if type(child) is Linear and suits_onednn(child.weight):
                setattr(layer, name, Float32Linear(child.weight, child.bias))


@torch.no_grad()
def prepack(network: Network, processor: Processor[Any], precision: str) -> None:
    """Replace the linear layers of the backbone's layers, and those of a head over the vocabulary.

    The network must be on its device and in eval mode. It can no longer be trained, moved or saved.
    """
    if precision == "int8":
        _to_int8(network.backbone, network.head, processor)
    elif precision.endswith("mixed"):
        _to_half(network.backbone, network.head, hardware.PRECISIONS[precision])


def _to_half(backbone: Backbone, head: Head, dtype: torch.dtype) -> None:
    replace_linear_layers(backbone, lambda layer, weight: HalfLinear(weight, layer.bias, dtype))
    if isinstance(head, BertLmHead) and isinstance(head.transform, nn.Linear):
        head.transform = HalfLinear(head.transform.weight, head.transform.bias, dtype)
    if isinstance(head, LanguageHead):
        output = head.output_layer()
        head.prepacked_output = HalfLinear(output.weight, output.bias, dtype)


def _to_int8(backbone: Backbone, head: Head, processor: Processor[Any]) -> None:
    backbone.avoid_padding()
    inputs, hidden = sample_inputs(backbone, processor)
    replace_linear_layers(backbone, lambda layer, weight: _int8_linear(weight, layer.bias, inputs.get(layer)))
    for layer in backbone.layers:
        if type(layer) is Layer and type(layer.mix) is type(layer.down) is OutlierSplit:
            layer.__class__ = Int8Layer
    if isinstance(head, LanguageHead):
        output = head.output_layer()
        head.prepacked_output = Centred(_int8_linear, output.weight, output.bias, head(hidden))
    if isinstance(head, BertLmHead) and isinstance(head.transform, nn.Linear):
        head.transform = _int8_linear(head.transform.weight, head.transform.bias, hidden)


def _int8_linear(weight: Tensor, bias: Tensor | None, inputs: Tensor | None) -> nn.Module:
    """Each token has its own scale, so only the channels' sizes within a token matter."""
    return OutlierSplit(Int8Linear, weight, bias, None if inputs is None else inputs / _peaks(inputs))


def _peaks(rows: Tensor) -> Tensor:
    return torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True)).clamp_(min=_TINY)
