"""Masked language modelling."""

from lit_s2s.evaluation.language import PretrainingEvaluator
from lit_s2s.processing.mlm import MlmProcessor
from lit_s2s.schema import Config, DocumentUnit, MlmSettings, ModelName
from lit_s2s.tasks.base import TaskModule


class MlmModule(TaskModule):
    """``TaskModule`` documents the shared arguments; ``max_length`` is a block's.

    Args:
        mask_rate: The share of tokens to predict. Of those words, 80% become the mask, 10% random tokens, 10% stay.
        whole_words: Mask all tokens of a word together. Chinese words are jieba's.
        document: What one document of plain text is, in training and by default in scoring.
    """

    processor_type = MlmProcessor
    evaluator_type = PretrainingEvaluator

    def __init__(
        self,
        pretrained: ModelName | None = "",
        *,
        mask_rate: float = MlmSettings.mask_rate,
        whole_words: bool = MlmSettings.whole_words,
        document: DocumentUnit = MlmSettings.document,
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
