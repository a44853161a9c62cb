"""Rewrites linear layers so that they compute the same and lose less to int8.

In a pretrained transformer, a few input channels and a few weights are tens of times as large as the others. They
would set the scale of int8, and leave the others a bit or two.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_s2s.nn.kernels import Linear
from lit_s2s.nn.network import Backbone
from lit_s2s.processing.base import Processor, Tokens

MakeLinear = Callable[[Tensor, Tensor | None], nn.Module]  # from a weight and a bias

# The outliers belong to the model, so any text shows them.
_SAMPLE = "今年3月，他们在北京发布了新的研究结果。“效果如何？”我问。 The results, published in March, were good."
_OUTLIER_CHANNEL = 4  # times the size of the channel at the 98th percentile
_OUTLIER_WEIGHT = 24  # times the mean size of its output's weights


class OutlierSplit(nn.Module):
    """Moves half of the channels' differences in size into the weights (SmoothQuant; Xiao et al., 2023), and keeps the
    largest weights in float32 (SqueezeLLM; Kim et al., 2024).
    """

    def __init__(self, make_linear: MakeLinear, weight: Tensor, bias: Tensor | None, inputs: Tensor | None) -> None:
        super().__init__()
        self.factors = None if inputs is None else _smoothing_factors(inputs)
        rest = weight.clone() if self.factors is None else weight / self.factors
        sizes = weight.abs()
        self.rows, self.columns = (sizes > _OUTLIER_WEIGHT * sizes.mean(1, keepdim=True)).nonzero().T.contiguous()
        self.values = weight[self.rows, self.columns]
        rest[self.rows, self.columns] = 0
        self.linear = make_linear(rest, bias)

    def forward(self, x: Tensor, **options: Any) -> Tensor:
        terms = x.index_select(-1, self.columns) * self.values if len(self.values) else None
        y = self.linear(x if self.factors is None else x * self.factors, **options)
        return y if terms is None else y.scatter_add_(-1, self.rows.expand_as(terms), terms)


class Centred(nn.Module):
    """An output layer whose bias takes the constant part of its input. In GPT-2, that is most of the input's size."""

    def __init__(
        self,
        make_linear: Callable[[Tensor, Tensor, Tensor], nn.Module],  # from a weight, a bias and inputs
        weight: Tensor,
        bias: Tensor | None,
        inputs: Tensor,
    ) -> None:
        super().__init__()
        self.centre = inputs.median(0).values.round()  # rounded for the same reason as the smoothing factors
        self.linear = make_linear(weight, F.linear(self.centre, weight, bias), inputs - self.centre)

    def forward(self, x: Tensor) -> Tensor:
        return self.linear(x - self.centre)


def _smoothing_factors(inputs: Tensor) -> Tensor | None:
    """Powers of two: they round nothing, and do not change with the last bits of ``inputs``, as a core count may."""
    sizes = inputs.norm(dim=0)
    if sizes.max() <= _OUTLIER_CHANNEL * sizes.quantile(0.98):
        return None
    ratios = (sizes / sizes[sizes > 0].median()).clamp(min=1)
    return 0.5 ** ratios.sqrt().log2().round()


@torch.no_grad()
def sample_inputs(backbone: Backbone, processor: Processor[Any]) -> tuple[dict[nn.Module, Tensor], Tensor]:
    """What each linear layer reads for a short text, ``[tokens, inputs]``, and the final hidden states."""
    before, after = processor.special_tokens
    room = processor.spec.max_length - len(before) - len(after)
    ids = [*before, *processor.tokenizer.encode(_SAMPLE).ids[:room], *after]
    if processor.spec.family == "encoder_decoder":
        tokens = Tokens(ids + ids, range(len(ids), 2 * len(ids)), source_length=len(ids))
    else:
        tokens = Tokens(ids, range(len(ids)))
    seen: dict[nn.Module, list[Tensor]] = defaultdict(list)
    hooks = [
        layer.register_forward_pre_hook(lambda layer, arguments: seen[layer].append(arguments[0].flatten(0, -2)))
        for _, _, layer in _linear_layers(backbone)
    ]
    hidden = backbone.encode(backbone.pack([tokens]))
    for hook in hooks:
        hook.remove()
    return {layer: torch.cat(parts) for layer, parts in seen.items()}, hidden


def replace_linear_layers(backbone: Backbone, convert: Callable[[Any, Tensor], nn.Module]) -> None:
    """``convert`` takes a layer and its weight, ``[outputs, inputs]``."""
    for parent, name, layer in _linear_layers(backbone):
        setattr(parent, name, new := convert(layer, layer.weight if isinstance(layer, nn.Linear) else layer.weight.T))
        if type(layer) is not Linear:  # the code of some transformers models reads it
            new.weight = layer.weight


def _linear_layers(backbone: Backbone) -> list[tuple[nn.Module, str, Any]]:
    return [
        (parent, name, child)
        for layer in backbone.layers
        for parent in layer.modules()
        for name, child in parent.named_children()
        if type(child) in (Linear, nn.Linear) or type(child).__name__ == "Conv1D"  # GPT-2's, which is transposed
    ]
