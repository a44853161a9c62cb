"""Turns the linear layers of an exported encoder into int8."""

import copy
import logging
import re
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from lit_s2s.nn.network import Backbone
from lit_s2s.nn.outliers import OutlierSplit, replace_linear_layers, sample_inputs
from lit_s2s.storage.exported import SCALES_EACH_SEQUENCE
from lit_s2s.tasks.base import TaskModule

_HEAD_SCOPE = re.compile(r"^\['', '(vector_)?head\b")  # torch notes in each node the modules that it came from


def with_outliers_split(task: TaskModule) -> Backbone:
    """A copy of the backbone, still in float32."""

    def plain_linear(weight: Tensor, bias: Tensor | None) -> nn.Module:
        layer = nn.Linear(weight.shape[1], weight.shape[0], device="meta")
        layer.weight, layer.bias = nn.Parameter(weight), bias  # type: ignore[assignment]
        return layer

    backbone = copy.deepcopy(task.network.for_inference().backbone)
    inputs, _ = sample_inputs(backbone, task.processor)
    replace_linear_layers(backbone, lambda x, weight: OutlierSplit(plain_linear, weight, x.bias, inputs.get(x)))
    return backbone


def quantize(path: Path, *, is_own_encoder: bool) -> None:
    """Weights of 7 bits, so that the file is as right on a processor without VNNI as on one with it.

    The head is small, and stays in float32.
    """
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    model = onnx.load(path)
    del model.graph.value_info[:]  # the quantizer transposes weights, and would leave their old shapes here
    in_head = [node.name for node in model.graph.node if any(_HEAD_SCOPE.search(x.value) for x in node.metadata_props)]
    kept = [*in_head, *(f"{name}_MatMul" for name in in_head)]  # the quantizer's name for a Gemm
    if is_own_encoder:  # its linear layers are all Gemm nodes, and NEZHA's relative positions are not
        kept += [node.name for node in model.graph.node if node.op_type == "MatMul"]
    path.with_name(f"{path.name}.data").unlink(missing_ok=True)
    logging.disable(logging.WARNING)  # it advises, through the root logger
    try:
        quantize_dynamic(model, path, ["MatMul"], per_channel=True, reduce_range=True, nodes_to_exclude=kept)
    finally:
        logging.disable(logging.NOTSET)
    if is_own_encoder:  # in another, we cannot tell which rows of a tensor belong to which sequence
        _scale_each_sequence(path)


def _scale_each_sequence(path: Path) -> None:
    """Puts each quantized layer in a loop over the sequences of the batch.

    The quantizer takes one scale from a whole batch, so that texts would affect each other. With the loop they do not,
    and a batch still reads each layer's weights from memory only once.
    """
    import onnx

    model = onnx.load(path)
    graph = model.graph
    weights = {weight.name: weight for weight in graph.initializer}
    writers = {name: node for node in graph.node for name in node.output}
    readers = {name: node for node in graph.node for name in node.input}
    replacements: dict[str, list[Any]] = {}  # by a node's first output
    for product in (node for node in graph.node if node.op_type == "MatMulInteger"):
        to_int8, to_float = writers[product.input[0]], readers[product.output[0]]
        rescale = readers[to_float.output[0]]
        layer = [to_int8, product, to_float, writers[rescale.input[1]], rescale]
        if (add := readers[rescale.output[0]]).op_type == "Add" and add.input[1] in weights:  # the bias
            layer.append(add)
        replacements |= {node.output[0]: [] for node in layer}
        replacements[product.output[0]] = _in_a_loop(layer, in_features=weights[product.input[1]].dims[0])
    nodes = [new for node in graph.node for new in replacements.get(node.output[0], [node])]
    del graph.node[:], graph.value_info[:]
    graph.node.extend([onnx.helper.make_node("Shape", ["input_ids"], ["batch_size"], end=1), *nodes])
    model.metadata_props.add(key=SCALES_EACH_SEQUENCE, value="true")
    onnx.save(model, path)


def _in_a_loop(layer: list[Any], in_features: int) -> list[Any]:
    """``layer`` is the nodes that turn ``[batch * length, in_features]`` into ``[batch * length, out_features]``."""
    from onnx import TensorProto
    from onnx.helper import make_graph, make_node, make_tensor_value_info

    layer = copy.deepcopy(layer)
    x, y = layer[0].input[0], layer[-1].output[0]
    layer[0].input[0], layer[-1].output[0] = ends = f"{y}_sequence_in", f"{y}_sequence_out"
    body = make_graph(layer, y, *([make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in ends))
    return [
        make_node("Constant", [], [f"{y}_sequence_shape"], value_ints=[-1, in_features]),
        make_node("Concat", ["batch_size", f"{y}_sequence_shape"], [f"{y}_batch_shape"], axis=0),
        make_node("Reshape", [x, f"{y}_batch_shape"], [f"{y}_batch_in"]),
        make_node("Scan", [f"{y}_batch_in"], [f"{y}_batch_out"], body=body, num_scan_inputs=1),
        make_node("Flatten", [f"{y}_batch_out"], [y], axis=2),
    ]
