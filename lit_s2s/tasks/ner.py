"""Named entities, in text of any length."""

from lit_s2s.evaluation.spans import NerEvaluator
from lit_s2s.processing.ner import NerProcessor
from lit_s2s.schema import Config, EntityHead, ModelName, NerSettings
from lit_s2s.tasks.base import TaskModule


class NerModule(TaskModule):
    """``TaskModule`` documents the shared arguments; ``max_length`` is a window's.

    Args:
        head: "global_pointer" also finds entities that overlap.
        labels: The entity types; by default, those in the training data.
        crf_lr: The learning rate of the CRF's transitions, which must move much further than any encoder weight.
        max_entity_length: The longest span that GlobalPointer scores, in tokens; by default, enough for the data.
        imported: The tags of a head that another tool trained. It is set when such a model is read.
    """

    processor_type = NerProcessor
    evaluator_type = NerEvaluator

    def __init__(
        self,
        pretrained: ModelName | None = "",
        *,
        head: EntityHead = NerSettings.head,
        labels: list[str | int] | None = None,
        crf_lr: float = NerSettings.crf_lr,
        max_entity_length: int | None = None,
        imported: Config | None = None,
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
