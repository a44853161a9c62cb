"""SimBERT: one model that retrieves and paraphrases."""

from lit_s2s.processing.simbert import SimbertProcessor
from lit_s2s.schema import Config, ModelName
from lit_s2s.tasks.embed import VectorModule


class SimbertModule(VectorModule):
    """``TaskModule`` documents the shared arguments; ``max_length`` is that of each text.

    Args:
        decode: The keys of the ``decode`` config group; they become the saved model's defaults.
    """

    processor_type = SimbertProcessor

    def __init__(
        self,
        pretrained: ModelName | None = "",
        *,
        decode: Config | None = None,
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
