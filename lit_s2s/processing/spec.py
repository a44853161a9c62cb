"""``ModelSpec``: everything about a model except its weights; and the families of architectures."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Generic, Literal, TypeVar

from lit_s2s.errors import InputError
from lit_s2s.schema import MAX_LENGTH, TaskSettings
from lit_s2s.tokenization.tokenizer import Tokenizer

S = TypeVar("S", bound=TaskSettings, covariant=True)

# These number their positions from after the padding id.
_LIKE_ROBERTA = {"roberta", "roberta-prelayernorm", "xlm-roberta", "xlm-roberta-xl", "xmod", "camembert", "mpnet"}
_LIKE_ROBERTA |= {"longformer", "luke", "data2vec-text", "esm"}
_POSITION_KEYS = ("max_position_embeddings", "n_positions", "context_length", "max_seq_len")


Family = Literal["bert", "encoder", "causal", "encoder_decoder"]  # "bert" is our own encoder

POSITIONS_OF = {"bert": "absolute", "nezha": "relative", "roformer": "rotary"}  # the models of our own encoder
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


@dataclass(frozen=True)
class ModelSpec(Generic[S]):
    """Resolved once from the arguments, the checkpoint and the training records. The parts of a task read it."""

    task: str
    architecture: str
    config: Mapping[str, Any]  # the backbone's, under the names that transformers uses
    tokenizer: Tokenizer
    settings: S

    def arguments(self) -> dict[str, Any]:
        """What ``config.json`` stores: the constructor arguments that rebuild this model, given its tokenizer."""
        settings = asdict(self.settings)
        if settings.get("start_token"):  # left out at its default, so that older releases can open the model
            del settings["start_token"]
        if settings["layout"] is None:
            del settings["layout"]
        return {"architecture": self.architecture, "config": dict(self.config), **settings}

    @property
    def family(self) -> Family:
        return family_of(self.architecture)

    @property
    def is_encoder_decoder(self) -> bool:
        return self.architecture in T5_TYPES or bool(self.config.get("is_encoder_decoder"))

    @property
    def has_segments(self) -> bool:
        return self.config.get("type_vocab_size", 0) > 1

    @property
    def max_positions(self) -> int | None:
        """The longest sequence that the backbone can read. Relative and rotary positions have no limit."""
        count = next(filter(None, map(self.config.get, _POSITION_KEYS)), None)
        if count is None or self.architecture in ("nezha", "roformer", *T5_TYPES):
            return None
        if self.architecture in _LIKE_ROBERTA:
            return count - self.config.get("pad_token_id", 1) - 1
        return count**2 if self.config.get("positions") == "hierarchical" else count

    @property
    def position_limit(self) -> int:
        """``max_positions`` as a number to compute with: if there is no limit, one that no sequence reaches."""
        return self.max_positions or 10**9

    @property
    def max_length(self) -> int:
        """The most tokens in one input, special tokens included."""
        return min(self.settings.max_length or MAX_LENGTH, self.position_limit)


def architecture_and_config(stored: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """From a ``config.json``, ours or a published one."""
    if "format_version" in stored:
        return stored["architecture"], stored["config"]
    is_nezha = stored.get("use_relative_position")  # Huawei's own files name no model type
    return "nezha" if is_nezha else stored.get("model_type", "bert"), dict(stored)
