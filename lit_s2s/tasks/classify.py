"""Classification and regression, of a text or a pair of texts."""

from lit_s2s.evaluation.classify import ClassifyEvaluator
from lit_s2s.processing.classify import ClassifyProcessor
from lit_s2s.schema import ClassifySettings, ClassWeights, Config, LabelKind, ModelName
from lit_s2s.tasks.base import TaskModule


class ClassifyModule(TaskModule):
    """``TaskModule`` documents the shared arguments; ``max_length`` is that of both texts together.

    Args:
        kind: By default, what the training labels show.
        labels: The classes; by default, those in the training data.
        class_weights: "balanced", or a weight for each class that should not have 1. Applied in training only.
        label_smoothing: Applied in training only.
        threshold: With several labels, the probability above which one is predicted; by default, a half.
        scale: In regression, the mean and the standard deviation of the values; by default, the training data's.
        pairs: Whether every input has two texts, or every input one; by default, as in the training data.
    """

    processor_type = ClassifyProcessor
    evaluator_type = ClassifyEvaluator

    def __init__(
        self,
        pretrained: ModelName | None = "",
        *,
        kind: LabelKind | None = None,
        labels: list[str | int] | None = None,
        class_weights: ClassWeights = None,
        label_smoothing: float = ClassifySettings.label_smoothing,
        threshold: float | None = None,
        scale: list[float] | None = None,
        pairs: bool | None = None,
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
