"""An ONNX export: ``model.onnx``, and beside it what ``Predictor`` needs to run that without torch."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from lit_s2s import hub
from lit_s2s.errors import InputError
from lit_s2s.processing import PROCESSORS
from lit_s2s.processing.base import Processor
from lit_s2s.processing.spec import ModelSpec
from lit_s2s.schema import ModelName, task_settings
from lit_s2s.tokenization.tokenizer import Tokenizer
from lit_s2s.tokenization.words import Splitter, WordSplitter

GRAPH, HEAD_WEIGHTS, SETTINGS = "model.onnx", "head.npz", "lit_s2s.json"
SCALES_EACH_SEQUENCE = "scales_each_sequence"  # in the metadata of an int8 graph whose batches change no result
_VERSION = 1


def is_export(model: ModelName) -> bool:
    """Some published models have a ``model.onnx`` beside their ``config.json`` and weights."""
    folder = Path(model).expanduser()
    return (folder / SETTINGS).is_file() or ((folder / GRAPH).is_file() and not (folder / "config.json").exists())


@dataclass(frozen=True)
class ExportedModel:
    folder: Path
    spec: ModelSpec[Any]
    precision: str

    @classmethod
    def read(cls, model: ModelName, pre_tokenize: str | Splitter | None = None) -> Self:
        folder = Path(model).expanduser()
        if not (stored := hub.read_settings(folder / SETTINGS)):
            raise InputError(
                f"this export has no {SETTINGS}, so lit_s2s cannot run it. If the model finds entities, classes or "
                "relations, export it again; otherwise name the model itself.",
                folder,
            )
        try:
            if stored["export_version"] > _VERSION:
                raise KeyError("export_version")
            splitter = WordSplitter.name_of(pre_tokenize) if pre_tokenize else None
            tokenizer = Tokenizer.from_state(stored["tokenizer"], splitter)
            task, arguments = stored["task"], dict(stored["arguments"])
            backbone = arguments.pop("architecture"), arguments.pop("config")
            spec = ModelSpec(task, *backbone, tokenizer, task_settings(task, **arguments))
            return cls(folder, spec, stored["precision"])
        except (TypeError, KeyError) as error:
            remedy = "Upgrade lit_s2s, or export the model again."
            raise InputError(
                f"its settings are unknown to this lit_s2s ({error}). {remedy}", folder / SETTINGS
            ) from None

    def write(self) -> None:
        stored = {"export_version": _VERSION, "task": self.spec.task, "precision": self.precision}
        stored |= {"arguments": self.spec.arguments(), "tokenizer": self.spec.tokenizer.state()}
        (self.folder / SETTINGS).write_text(json.dumps(stored, ensure_ascii=False, indent=2) + "\n", encoding="utf-8")

    @property
    def processor_type(self) -> type[Processor[Any]]:
        return PROCESSORS[self.spec.task]

    @property
    def settings(self) -> Any:
        return self.spec.settings

    def with_decode(self, options: Mapping[str, Any]) -> Self:
        self.settings.with_decode(options)  # refuses any, because no export generates text
        return self
