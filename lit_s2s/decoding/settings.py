"""How text is generated. No torch, so that the command line can list these at once."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from lit_s2s.errors import InputError
from lit_s2s.settings import build, check_range

_SAMPLING = ("temperature", "top_k", "top_p")


def _setting(default: Any, description: str) -> Any:
    return field(default=default, metadata={"help": description})


@dataclass(frozen=True, kw_only=True)
class DecodeSettings:
    beams: int = _setting(1, "beam width; 1 is greedy")
    results: int = _setting(1, "how many texts to return for each input")
    max_length: int | None = _setting(None, "the most tokens to generate")
    min_length: int = _setting(0, "the fewest tokens to generate")
    length_penalty: float = _setting(1.0, "results rank by log-probability / length ** this")
    repetition_penalty: float = _setting(1.0, "above 1, tokens already generated are less likely")
    no_repeat_ngram: int = _setting(0, "never generate the same run of this many tokens twice")
    temperature: float | None = _setting(None, "sample, at this temperature")
    top_k: int | None = _setting(None, "sample among this many likeliest tokens")
    top_p: float | None = _setting(None, "sample among the likeliest tokens that hold this much probability")
    seed: int = _setting(0, "the same seed and input give the same samples")

    def __post_init__(self) -> None:
        for name in ("beams", "results", "max_length", "top_k"):
            check_range(f"decode.{name}", getattr(self, name), 1)
        for name in ("min_length", "no_repeat_ngram"):
            check_range(f"decode.{name}", getattr(self, name), 0)
        for name in ("temperature", "repetition_penalty"):
            check_range(f"decode.{name}", getattr(self, name), 0.001)
        check_range("decode.top_p", self.top_p, 0.001, 1)
        if self.samples and self.beams > 1:
            raise InputError("Beam search does not sample. Set either beams, or temperature, top_k and top_p.")
        if not self.samples and self.results > self.beams:
            raise InputError(f"{self.results} results need as many beams, or sampling. Raise beams, or set top_p.")

    @property
    def samples(self) -> bool:
        return any(getattr(self, name) is not None for name in _SAMPLING)

    def updated(self, changes: Mapping[str, Any]) -> "DecodeSettings":
        """Asking for beams sets saved sampling aside, and the other way round."""
        values = asdict(self)
        if "beams" in changes:
            values |= dict.fromkeys(_SAMPLING) | {"results": 1}
        if any(changes.get(name) is not None for name in _SAMPLING):
            values["beams"] = 1
        return build(DecodeSettings, values | dict(changes), "decode")
