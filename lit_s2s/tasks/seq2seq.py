"""Text to text."""

from lit_s2s.evaluation.language import Seq2SeqEvaluator
from lit_s2s.processing.seq2seq import Seq2SeqProcessor
from lit_s2s.schema import Config, ModelName, Seq2SeqSettings
from lit_s2s.tasks.base import TaskModule


class Seq2SeqModule(TaskModule):
    """``TaskModule`` documents the shared arguments; ``max_length`` is the source's.

    Args:
        max_target_length: The most tokens in a target, the end token included.
        label_smoothing: Applied in training only, so validation losses stay comparable.
        decode: The keys of the ``decode`` config group; they become the saved model's defaults.
    """

    processor_type = Seq2SeqProcessor
    evaluator_type = Seq2SeqEvaluator

    def __init__(
        self,
        pretrained: ModelName | None = "",
        *,
        max_target_length: int = Seq2SeqSettings.max_target_length,
        label_smoothing: float = Seq2SeqSettings.label_smoothing,
        decode: Config | None = None,
        architecture: str | None = None,
        config: Config | None = None,
        tokenizer: Config | None = None,
        optim: Config | None = None,
        distill_from: ModelName | None = None,
        max_length: int | None = None,
        activation_checkpointing: bool = False,
        compile_layers: bool = False,
        lora: Config | None = None,
        layout: Config | None = None,
    ) -> None:
        super().__init__(locals())

    def use_csl_scores(self) -> None:
        """Count ROUGE and BLEU as the published CSL tables do."""
        self.evaluator = Seq2SeqEvaluator(self.processor.spec, csl=True)
