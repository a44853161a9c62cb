"""What is compared with what."""

from typing import NamedTuple

LIMIT = "matrix products alone"
_ENGINES = ("onnxruntime int8", "CTranslate2 int8")
PEERS = ("transformers", "pytorch-crf", "transformers + pytorch-crf", "bert4torch", "bert-seq2seq", *_ENGINES)
_WITHOUT_KERNELS = {"torch's dropout": "kernels.torch_dropout", "torch's attention": "kernels.torch_attention"}


class Case(NamedTuple):
    title: str
    unit: str  # a rate, or "ms" for the time of one piece of work
    contenders: dict[str, str]  # name -> module.function
    targets: list[tuple[str, str, float]]  # ours, theirs, and the ratio below which ours is profiled
    recipes: tuple[str, ...] = ()  # the runs of scores.py whose models it needs
    turns: int = 1  # of each contender in a round; taking turns evens out a machine whose speed drifts
    measures_memory: bool = True  # a worker knows its own peak, and not that of a command that it starts


def _against_transformers(title: str, function: str) -> Case:
    contenders = {"lit_s2s": f"ours.{function}", "transformers": f"tuned.{function}"}
    return Case(title, "tokens/s", contenders, [("lit_s2s", "transformers", 1.4)])


def _against_pytorch_crf(title: str, function: str) -> Case:
    contenders = {"lit_s2s": f"parts.our_{function}", "pytorch-crf": f"parts.their_{function}"}
    return Case(title, "tokens/s", contenders, [("lit_s2s", "pytorch-crf", 3)], turns=4)


CASES = {
    "ner": Case(
        "NER training",
        "tokens/s",
        {
            "lit_s2s": "ours.ner",
            "lit_s2s, compiled": "ours.ner_compiled",
            LIMIT: "parts.matrix_products",
            "transformers + pytorch-crf": "tuned.ner",
        },
        [
            ("lit_s2s", "transformers + pytorch-crf", 1.25),
            ("lit_s2s", LIMIT, 0.8),
            ("lit_s2s, compiled", "lit_s2s", 1),
        ],
        turns=2,
    ),
    "ner_float32": Case(
        "NER training",
        "tokens/s",
        {"float32": "ours.ner_float32", LIMIT: "parts.matrix_products_float32"},
        [("float32", LIMIT, 0.8)],
    ),
    "bert4torch": Case(  # apart from the others, as it takes 14 GB
        "NER training",
        "tokens/s",
        {"lit_s2s": "ours.ner", "bert4torch": "as_written.ner"},
        [("lit_s2s", "bert4torch", 7)],
    ),
    "unilm": _against_transformers("UniLM training", "unilm"),
    "mlm": _against_transformers("MLM training", "mlm"),
    "clm": _against_transformers("CLM training", "clm"),
    "nezha": Case(
        "NEZHA training at 512",
        "tokens/s",
        {"lit_s2s": "ours.nezha", "bert-seq2seq": "as_written.nezha"},
        [("lit_s2s", "bert-seq2seq", 2)],
    ),
    "greedy": Case(
        "Titles, greedy",
        "titles/s",
        {"lit_s2s": "ours.greedy", "transformers": "tuned.greedy"},
        [("lit_s2s", "transformers", 2)],
        ("csl_title",),
    ),
    "beams": Case(
        "Titles, 3 beams",
        "titles/s",
        {"lit_s2s": "ours.beams", "int8": "ours.beams_int8", "bert-seq2seq": "as_written.beams"},
        [("lit_s2s", "bert-seq2seq", 30), ("int8", "bert-seq2seq", 100)],
        ("csl_title",),
    ),
    "drafting": Case(
        "One title, greedy",
        "ms",
        {"lit_s2s": "ours.drafted_title", "the same without drafting": "ours.undrafted_title"},
        [("lit_s2s", "the same without drafting", 1)],
        ("csl_title",),
    ),
    "entities": Case(
        "NER prediction",
        "tokens/s",
        {"lit_s2s": "ours.entities", "transformers + pytorch-crf": "tuned.entities"},
        [("lit_s2s", "transformers + pytorch-crf", 1.5)],
        ("resume",),
    ),
    "int8": Case(
        "NER prediction",
        "tokens/s",
        {
            "int8": "ours.entities_int8",
            "ONNX int8": "ours.entities_onnx",
            "onnxruntime int8": "engines.onnxruntime_entities",
            "CTranslate2 int8": "engines.ctranslate2_entities",
        },
        [(ours, peer, aim) for ours, aim in (("ONNX int8", 0), ("int8", 1.2)) for peer in _ENGINES],
        ("resume",),
        turns=4,
    ),
    "in_place": Case(
        "NER prediction",
        "tokens/s",
        {
            "int8": "ours.entities_int8",
            "the same in new tensors": "ours.entities_int8_in_new_tensors",
            "the same in float32": "ours.entities_float32",
        },
        [("int8", "the same in new tensors", 1), ("int8", "the same in float32", 1)],
        ("resume",),
        turns=2,
    ),
    "batches": Case(
        "NER prediction",
        "tokens/s",
        {"ONNX int8": "ours.entities_onnx", "the same, one text at a time": "ours.entities_onnx_unbatched"},
        [("ONNX int8", "the same, one text at a time", 0)],
        ("resume",),
        turns=2,
    ),
    "student": Case(
        "NER prediction",
        "tokens/s",
        {
            "4-layer student, ONNX int8": "ours.entities_onnx_student",
            "4-layer student, int8": "ours.entities_student",
            "its teacher, float32": "ours.entities_float32",
        },
        [
            ("4-layer student, ONNX int8", "its teacher, float32", 0),
            ("4-layer student, int8", "its teacher, float32", 7),
        ],
        ("resume", "student"),
        turns=2,
    ),
    "latency": Case(
        "One text of 30 characters",
        "ms",
        {
            "ONNX int8": "ours.one_text_onnx",
            "int8": "ours.one_text_int8",
            "the same in float32": "ours.one_text_float32",
            "onnxruntime int8": "engines.onnxruntime_one_text",
        },
        [
            ("ONNX int8", "onnxruntime int8", 0),
            ("int8", "onnxruntime int8", 1 / 1.15),
            ("int8", "the same in float32", 1),
        ],
        ("resume",),
        turns=4,
    ),
    "cold": Case(
        "From the command to its first answer",
        "ms",
        {"ONNX int8": "ours.cold_start_onnx", "the model in torch": "ours.cold_start_torch"},
        [("ONNX int8", "the model in torch", 0)],
        ("resume",),
        measures_memory=False,
    ),
    "kernels": Case(
        "Training one layer",
        "tokens/s",
        {"lit_s2s": "kernels.ours", **_WITHOUT_KERNELS},
        [("lit_s2s", name, 1) for name in _WITHOUT_KERNELS],
        turns=2,
    ),
    "linear": Case(
        "Training one layer",
        "tokens/s",
        {"float32": "kernels.ours_float32", "torch's linear layer": "kernels.torch_linear"},
        [("float32", "torch's linear layer", 1)],
    ),
    "crf_loss": _against_pytorch_crf("CRF loss and backward", "loss"),
    "crf_decode": _against_pytorch_crf("CRF decoding", "decoding"),
    "scaling": Case(
        "predict on ten times the records",
        "records/s",
        {"20,000 records": "ours.predict_many", "2,000 records": "ours.predict_few"},
        [("20,000 records", "2,000 records", 10 / 11)],
    ),
}
ON_CPU_ALONE = ("int8", "in_place", "batches", "student", "latency", "cold", "kernels", "linear", "scaling")
