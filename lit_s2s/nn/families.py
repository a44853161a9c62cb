"""What kind of network a model type is, known without building or downloading it."""

from typing import Literal

from lit_s2s.errors import InputError
from lit_s2s.nn.config import POSITIONS_OF

Family = Literal["bert", "encoder", "causal", "encoder_decoder"]  # "bert" is our own encoder

T5_TYPES = ("t5", "mt5", "umt5", "longt5")
DESCRIPTIONS: dict[Family, str] = {
    "bert": "a BERT-family encoder",
    "encoder": "an encoder",
    "causal": "a causal language model",
    "encoder_decoder": "an encoder-decoder",
}


def family_of(architecture: str) -> Family:
    if architecture in POSITIONS_OF:
        return "bert"
    from transformers.models.auto import modeling_auto as auto

    if architecture in auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES:
        return "encoder_decoder"
    if architecture in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES:
        return "encoder"
    if architecture in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        return "causal"
    raise InputError(f"transformers has no text model of the type {architecture!r}. Choose another checkpoint.")


def usual_tokenizer(architecture: str) -> Literal["sentencepiece", "bpe", "auto"]:
    """The kind to train for a model from scratch; "auto" is BERT's WordPiece."""
    return "sentencepiece" if architecture in T5_TYPES else "bpe" if family_of(architecture) == "causal" else "auto"
