"""``model.onnx``: an encoder with its head and, for a CRF, its decoding. Batch size and length are free."""

import importlib.metadata
import importlib.util
import json
import logging
import re
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lit_s2s.errors import InputError, log
from lit_s2s.inference.onnx_session import onnxruntime_errors, open_session
from lit_s2s.interop.onnx_int8 import quantize, with_outliers_split
from lit_s2s.interop.to_transformers import export_head, vector_head
from lit_s2s.interop.tokenizer_files import write_tokenizer
from lit_s2s.nn.crf import IGNORE
from lit_s2s.nn.network import Backbone, ExportHead
from lit_s2s.processing.spec import ModelSpec
from lit_s2s.schema import EmbedSettings
from lit_s2s.storage.atomic import filling
from lit_s2s.storage.exported import GRAPH, HEAD_WEIGHTS, ExportedModel
from lit_s2s.tasks.base import TaskModule
from lit_s2s.tasks.saving import subclass_name

_OPSET, _INT8_OPSET = 18, 20  # the later one has GELU as one operator, and fewer runtimes read it
_ONE_FILE_BYTES = 1_800_000_000  # a protobuf ends at 2 GiB
_RUNTIME_PACKAGES = ("chardet", "filelock", "jinja2", "numpy", "onnxruntime", "tokenizers", "tqdm", "xopen")

# The chain has one more state, the edge of the sequence, which it starts in. Untagged positions change nothing.
_VITERBI = """
viterbi (float[batch, length, count] logits, int64[batch, length] input_ids, int64[batch, length] attention_mask)
    => (int64[batch, length] tags) {
    crf_real = Cast <to = 9> (attention_mask)
    crf_known = Gather (crf_is_tagged, input_ids)
    crf_tagged = And (crf_real, crf_known)
    crf_tagged_3d = Unsqueeze (crf_tagged, crf_last_axis)
    crf_scores = Pad (logits, crf_one_more, crf_never)
    crf_batch = Shape <end = 1> (input_ids)
    crf_shape = Concat <axis = 0> (crf_batch, crf_one)
    crf_first = Expand (crf_edge, crf_shape)
    crf_best, crf_pointers = Scan <num_scan_inputs = 2, scan_input_axes = [1, 1], body = forward (best, scores, on)
        => (next, pointer) {
        from = Unsqueeze (best, crf_last_axis)
        moves = Add (from, crf_transitions)
        top = ReduceMax <keepdims = 0> (moves, crf_one)
        origin = ArgMax <axis = 1, keepdims = 0> (moves)
        arrived = Add (top, scores)
        highest = ReduceMax (arrived, crf_one)
        shifted = Sub (arrived, highest)
        next = Where (on, shifted, best)
        pointer = Where (on, origin, crf_states)
    }> (crf_first, crf_scores, crf_tagged_3d)
    crf_ended = Add (crf_best, crf_end)
    crf_last = ArgMax <axis = 1> (crf_ended)
    crf_unused, crf_path_3d = Scan <num_scan_inputs = 1, scan_input_directions = [1], scan_output_directions = [1],
        scan_output_axes = [1], body = backward (tag, origins) => (earlier, here) {
        earlier = GatherElements <axis = 1> (origins, tag)
        here = Identity (tag)
    }> (crf_last, crf_pointers)
    crf_path = Squeeze (crf_path_3d, crf_last_axis)
    tags = Where (crf_tagged, crf_path, crf_ignore)
}
"""


class _Padded(nn.Module):
    def __init__(self, task: TaskModule, backbone: Backbone, head: ExportHead | None) -> None:
        super().__init__()
        self.encoder = backbone.base_model()
        self.head, self.pools = head and head.layers, head and head.kind == "SequenceClassification"
        self.vector_head = vector_head(task)

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None) -> Tensor:
        segments = {} if token_type_ids is None else {"token_type_ids": token_type_ids}
        hidden = self.encoder(input_ids=input_ids, attention_mask=attention_mask, **segments).last_hidden_state
        if self.vector_head is not None:
            is_mean = self.vector_head.pooling == "mean"  # the sum will do, because the vector is normalised
            return self.vector_head.project((hidden * attention_mask[..., None]).sum(1) if is_mean else hidden[:, 0])
        return hidden if self.head is None else self.head(hidden[:, 0] if self.pools else hidden)


def export(task: TaskModule, folder: Path, *, int8: bool = False) -> None:
    if task.processor.spec.family not in ("bert", "encoder"):
        raise InputError("ONNX export covers encoders and their heads, not generation. Export --to transformers.")
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise InputError("ONNX export needs more packages. Install lit-s2s with its extra [onnx].")
    head = export_head(task)
    if not (can_run := is_runnable(task)):
        log.warning(
            "model.onnx is only this model's encoder%s, and lit-s2s predict cannot run it. To predict fast, give the "
            "model itself --precision int8.",
            " and head" if head else "",
        )
    with filling(folder) as draft, warnings.catch_warnings(action="ignore"), torch.no_grad():
        _write_graph(draft / GRAPH, task, head, int8)
        if int8:
            quantize(draft / GRAPH, is_own_encoder=task.processor.spec.family == "bert")
            _check_int8(draft / GRAPH, _sample(task, 3, 7))
        if head and head.crf:
            _add_decoding(draft / GRAPH, task, head)
        write_tokenizer(task, draft, warns=not can_run)
        if head:
            (draft / "labels.json").write_text(json.dumps(head.labels, ensure_ascii=False) + "\n", encoding="utf-8")
        if can_run:
            ExportedModel(draft, _runnable_spec(task), "int8" if int8 else "32-true").write()
            np.savez(draft / HEAD_WEIGHTS, **_head_weights(task, head))
            (draft / "requirements.txt").write_text("".join(f"{x}\n" for x in _requirements(task)), encoding="utf-8")


def is_runnable(task: TaskModule) -> bool:
    """Whether ``Predictor`` can run the export. It has none of a user's code, and it does not generate."""
    return task.builder.task in ("ner", "classify", "relation", "embed", "simbert") and not subclass_name(
        task.task_class
    )


def _runnable_spec(task: TaskModule) -> ModelSpec[Any]:
    if (spec := task.processor.spec).task != "simbert":
        return spec
    log.warning("The export gives this model's vectors, and no paraphrases.")
    settings = EmbedSettings(pooling="cls", max_length=task.processor.input_limit, layout=spec.settings.layout)
    return replace(spec, task="embed", settings=settings)


def _write_graph(path: Path, task: TaskModule, head: ExportHead | None, int8: bool) -> None:
    network = _Padded(task, with_outliers_split(task) if int8 else task.backbone, head).eval()
    names = ["input_ids", "attention_mask"]
    if task.processor.spec.has_segments and not (head and head.crf):
        names.append("token_type_ids")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        torch.onnx.export(
            network,
            tuple(_sample(task, 2, 5)[name] for name in names),
            path,
            input_names=names,
            output_names=["logits" if head else "sentence_embedding" if vector_head(task) else "last_hidden_state"],
            dynamic_shapes=[{0: "batch", 1: "length"}] * len(names),
            opset_version=_INT8_OPSET if int8 else _OPSET,
            external_data=4 * sum(parameter.numel() for parameter in network.parameters()) > _ONE_FILE_BYTES,
            dynamo=True,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:200]
        raise InputError(f"torch cannot write this model as ONNX ({cause}). Export --to transformers.") from None
    _check(path, network, {name: _sample(task, 3, 7)[name] for name in names})


def _head_weights(task: TaskModule, head: ExportHead | None) -> dict[str, Any]:
    """Those that are needed after the graph."""
    if vector_head(task):
        return {}
    if head is None:
        tensors = task.head.state_dict()
    else:
        tensors = dict(zip(("start", "transitions", "end"), head.crf.legal_scores(), strict=True)) if head.crf else {}
    return {name: tensor.numpy(force=True) for name, tensor in tensors.items()}


def _requirements(task: TaskModule) -> list[str]:
    """What running the export needs besides lit-s2s itself, in the versions that lit-s2s asks for."""
    splitter = task.tokenizer.splitter
    needed = (*_RUNTIME_PACKAGES, *(["jieba"] if splitter and splitter.name == "jieba" else []))
    declared = (line.partition(";")[0].strip() for line in importlib.metadata.requires("lit-s2s") or ())
    return sorted({line for line in declared if re.split("[<>=]", line)[0] in needed})


def _sample(task: TaskModule, batch: int, length: int) -> dict[str, Tensor]:
    ids = torch.randint(len(task.tokenizer), (batch, length), generator=torch.Generator().manual_seed(0))
    mask = (torch.arange(length) < length - torch.arange(batch)[:, None]).long()
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}


def _add_decoding(path: Path, task: TaskModule, head: ExportHead) -> None:
    import onnx

    assert head.crf is not None
    start, transitions, end = head.crf.legal_scores()
    count, tokenizer, never = len(start), task.tokenizer, -1e9
    moves = torch.full((count + 1, count + 1), never)
    moves[:-1, :-1], moves[-1, :-1] = transitions, start
    is_tagged = np.ones(len(task.backbone.word_embeddings), dtype=bool)
    if not tokenizer.is_lossy_wordpiece:  # white space takes no tag
        is_tagged[: len(tokenizer)] = [bool(tokenizer.decode([token]).strip()) for token in range(len(tokenizer))]
    is_tagged[[*tokenizer.bos_ids, tokenizer.eos_id]] = head.tags_cls_and_sep
    if tokenizer.is_byte_level:
        log.warning("Tokens that share a character each get a tag in ONNX, so tags there can differ from ours.")
    constants = {
        "is_tagged": is_tagged,
        "transitions": moves.numpy(),
        "end": np.append(end.numpy(), np.float32(0)),
        "edge": np.array([[never] * count + [0]], dtype=np.float32),
        "states": np.arange(count + 1),
        "never": np.float32(never),
        "one_more": np.array([0, 0, 0, 0, 0, 1]),
        "one": np.array([1]),
        "last_axis": np.array([2]),
        "ignore": np.int64(IGNORE),
    }
    model, decoding = onnx.load(path, load_external_data=False), onnx.parser.parse_graph(_VITERBI)
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(x), f"crf_{n}") for n, x in constants.items()
    )
    model.graph.node.extend(decoding.node)
    model.graph.output.insert(0, decoding.output[0])
    onnx.save(model, path)


def _check(path: Path, network: nn.Module, inputs: dict[str, Tensor]) -> None:
    """Run the file, on another shape than the one that was traced."""
    if not np.allclose(_run(path, inputs), network(**inputs), atol=1e-3, rtol=1e-3):
        raise InputError("In onnxruntime this model gives other outputs. Export --to transformers.")


def _check_int8(path: Path, inputs: dict[str, Tensor]) -> None:
    """We rewrite the quantizer's graph, whose layout may change with its version."""
    with onnxruntime_errors("run this model in int8", "Export it without --int8."):
        _run(path, inputs)


def _run(path: Path, inputs: dict[str, Tensor]) -> np.ndarray:
    session = open_session(path)
    return session.run(None, {x.name: inputs[x.name].numpy() for x in session.get_inputs()})[-1]
