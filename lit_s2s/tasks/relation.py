"""Subject, predicate, object triples, in text of any length."""

from lit_s2s.evaluation.spans import RelationEvaluator
from lit_s2s.processing.relation import RelationProcessor
from lit_s2s.schema import Config, ModelName, RelationHead
from lit_s2s.tasks.base import TaskModule


class RelationModule(TaskModule):
    """``TaskModule`` documents the shared arguments; ``max_length`` is a window's.

    Args:
        head: By default that of a pretrained relation model, or else "pairs".
        threshold: The probability above which a triple is predicted; by default 0.2. Lower finds more.
        labels: The predicates; by default, those in the training data.
        max_entity_length: The longest subject or object, in tokens; by default, enough for the training data.
        max_distance: How far apart the two may be, in tokens; by default, enough for the training data, up to 256.
    """

    processor_type = RelationProcessor
    evaluator_type = RelationEvaluator

    def __init__(
        self,
        pretrained: ModelName | None = "",
        *,
        head: RelationHead | None = None,
        threshold: float | None = None,
        labels: list[str | int] | None = None,
        max_entity_length: int | None = None,
        max_distance: int | None = None,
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
