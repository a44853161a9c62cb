"""Causal language modelling."""

from lit_s2s.evaluation.language import PretrainingEvaluator
from lit_s2s.processing.clm import ClmProcessor
from lit_s2s.schema import ClmSettings, Config, DocumentUnit, ModelName
from lit_s2s.tasks.base import TaskModule


class ClmModule(TaskModule):
    """``TaskModule`` documents the shared arguments; ``max_length`` is a block's.

    Args:
        start_token: Whether a prompt begins with the token that precedes each document in training.
        document: What one document of plain text is, in training and by default in scoring.
    """

    processor_type = ClmProcessor
    evaluator_type = PretrainingEvaluator

    def __init__(
        self,
        pretrained: ModelName | None = "",
        *,
        decode: Config | None = None,
        start_token: bool = ClmSettings.start_token,
        document: DocumentUnit = ClmSettings.document,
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
