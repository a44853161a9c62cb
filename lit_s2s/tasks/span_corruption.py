"""T5's pretraining objective."""

from lit_s2s.evaluation.language import PretrainingEvaluator
from lit_s2s.processing.span_corruption import SpanCorruptionProcessor
from lit_s2s.schema import Config, DocumentUnit, ModelName, SpanCorruptionSettings
from lit_s2s.tasks.base import TaskModule


class SpanCorruptionModule(TaskModule):
    """``TaskModule`` documents the shared arguments; ``max_length`` is that of the corrupted input.

    Args:
        mask_rate: The share of tokens that are in spans.
        mean_span: The mean length of a span.
        document: What one document of plain text is, in training and by default in scoring.
    """

    processor_type = SpanCorruptionProcessor
    evaluator_type = PretrainingEvaluator

    def __init__(
        self,
        pretrained: ModelName | None = "",
        *,
        mask_rate: float = SpanCorruptionSettings.mask_rate,
        mean_span: float = SpanCorruptionSettings.mean_span,
        decode: Config | None = None,
        document: DocumentUnit = SpanCorruptionSettings.document,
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
