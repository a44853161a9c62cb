"""What is compared with what."""

from typing import NamedTuple

LIMIT = "matrix products alone"


class Case(NamedTuple):
    title: str
    unit: str
    contenders: dict[str, str]  # name -> module.function
    targets: list[tuple[str, str, float]]  # ours, theirs, and the ratio below which ours is profiled
    recipe: str | None = None  # the experiment whose model it runs


def _against_transformers(title: str, function: str) -> Case:
    contenders = {"lit_s2s": f"ours.{function}", "transformers": f"tuned.{function}"}
    return Case(title, "tokens/s", contenders, [("lit_s2s", "transformers", 1.4)])


def _against_pytorch_crf(title: str, function: str) -> Case:
    contenders = {"lit_s2s": f"parts.our_{function}", "pytorch-crf": f"parts.their_{function}"}
    return Case(title, "tokens/s", contenders, [("lit_s2s", "pytorch-crf", 3)])


CASES = {
    "ner": Case(
        "NER training",
        "tokens/s",
        {
            "lit_s2s": "ours.ner",
            LIMIT: "parts.matrix_products",
            "transformers + pytorch-crf": "tuned.ner",
            "bert4torch": "as_written.ner",
        },
        [("lit_s2s", "transformers + pytorch-crf", 1.5), ("lit_s2s", "bert4torch", 7)],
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
        "csl_title",
    ),
    "beams": Case(
        "Titles, 3 beams",
        "titles/s",
        {"lit_s2s": "ours.beams", "bert-seq2seq": "as_written.beams"},
        [("lit_s2s", "bert-seq2seq", 100)],
        "csl_title",
    ),
    "entities": Case(
        "NER prediction",
        "tokens/s",
        {"lit_s2s": "ours.entities", "transformers + pytorch-crf": "tuned.entities"},
        [("lit_s2s", "transformers + pytorch-crf", 1.5)],
        "people_daily",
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
