"""Sentence vectors."""

from collections.abc import Mapping, Sequence
from typing import Any

from lit_s2s.errors import InputError
from lit_s2s.evaluation.embed import EmbedEvaluator
from lit_s2s.inference.predictor import BATCH_SIZE, Pooling
from lit_s2s.objectives.base import Objective
from lit_s2s.objectives.contrastive import Contrastive
from lit_s2s.processing.embed import EmbedProcessor
from lit_s2s.schema import Config, ModelName, VectorPooling
from lit_s2s.tasks.base import TaskModule


class VectorModule(TaskModule):
    """What ``EmbedModule`` and ``SimbertModule`` share."""

    evaluator_type = EmbedEvaluator

    def __init__(self, arguments: Mapping[str, Any]) -> None:
        super().__init__(arguments)
        if self.optim.rdrop:
            raise InputError("`optim.rdrop` compares probabilities, and vectors are none. Leave it out.")

    def fit_to_data(self, train: Any = None, **data_settings: Any) -> None:
        if data_settings.get("batch_size") == 1:
            raise InputError("The loss compares the records of a batch. Set `data.batch_size` to at least 2.")
        super().fit_to_data(train, **data_settings)

    def build_objective(self) -> Objective:
        return Contrastive()

    def embed(self, texts: str | Sequence[str], *, pooling: Pooling = "auto", batch_size: int = BATCH_SIZE) -> Any:
        """By default, the vectors that it has learned."""
        return super().embed(texts, pooling=pooling, batch_size=batch_size)


class EmbedModule(VectorModule):
    """``TaskModule`` documents the shared arguments; ``max_length`` is that of each text.

    The records decide the loss: CoSENT for scored pairs, in-batch negatives for other pairs, and SimCSE for texts.

    Args:
        pooling: By default, that of the pretrained model if it has one, and otherwise the mean over the tokens.
        metric: What defines the best model. Training sets it from the validation data.
    """

    processor_type = EmbedProcessor

    def __init__(
        self,
        pretrained: ModelName | None = "",
        *,
        pooling: VectorPooling | None = None,
        metric: str | None = None,
        architecture: str | None = None,
        config: Config | None = None,
        tokenizer: Config | None = None,
        optim: Config | None = None,
        max_length: int | None = None,
        activation_checkpointing: bool = False,
        compile_layers: bool = False,
        lora: Config | None = None,
        layout: Config | None = None,
    ) -> None:
        super().__init__(locals())
