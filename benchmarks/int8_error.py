"""How far int8 moves the token probabilities of published models: ``python -m benchmarks.int8_error DIR``."""

import argparse
from pathlib import Path
from pydoc_data.topics import topics
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor

from benchmarks.inputs import BERT
from lit_s2s import ClmModule, MlmModule, Predictor, Seq2SeqModule
from lit_s2s.data.reading import Reader
from lit_s2s.data.records.seq2seq import Pair
from lit_s2s.processing.base import Tokens
from lit_s2s.processing.special_tokens import decoder_prefix

MODELS = {
    BERT: MlmModule,
    "google-t5/t5-small": Seq2SeqModule,
    "openai-community/gpt2": ClmModule,
    "HuggingFaceTB/SmolLM2-135M-Instruct": ClmModule,
}
TEXTS, LENGTH = 16, 96


def as_input(processor: Any, text: str) -> Tokens:
    """BERT fills in every fifth token, T5 writes its source again, and a causal model predicts each next token."""
    before, after = processor.special_tokens
    ids = [*before, *processor.tokenizer.encode(text).ids[:LENGTH], *after]
    if processor.spec.family == "bert":
        masked, mask = range(1, len(ids) - 1, 5), processor.tokenizer.find_id("mask")
        return Tokens([mask if n in masked else token for n, token in enumerate(ids)], masked)
    if processor.spec.family == "encoder_decoder":
        return Tokens([*ids, *decoder_prefix(processor.spec), *ids], range(len(ids), 2 * len(ids)), len(ids))
    return Tokens(ids, range(len(ids)))


@torch.no_grad()
def log_probabilities(model: Any, texts: list[str]) -> Tensor:
    backbone, head = model.engine.network.backbone, model.engine.network.head
    hidden = backbone.encode(backbone.pack([as_input(model.processor, text) for text in texts]))
    return head.vocabulary_logits(head(hidden)).log_softmax(1)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.int8_error", description=__doc__)
    parser.add_argument("data", type=Path, help="holds csl_title_3k")
    chinese = [pair.source for pair in Reader(Pair).read(parser.parse_args().data / "csl_title_3k")]
    english = [" ".join(text.split()[20:]) for text in topics.values() if len(text) > 2000]  # Python's own manual
    print("| Model | Tokens | KL divergence | The same first choice |\n| --- | --- | --- | --- |")
    for name, module in MODELS.items():
        texts = (chinese if name == BERT else english)[:TEXTS]
        with TemporaryDirectory() as folder:
            (task := module(name)).configure_model()
            task.save(folder)
            exact, fast = (log_probabilities(Predictor(folder, precision=x), texts) for x in ("32-true", "int8"))
        divergence = (exact.exp() * (exact - fast)).sum(1).mean()
        same = (exact.argmax(1) == fast.argmax(1)).float().mean()
        print(f"| {name} | {len(exact):,} | {divergence:.3f} | {same:.1%} |", flush=True)


if __name__ == "__main__":
    main()
