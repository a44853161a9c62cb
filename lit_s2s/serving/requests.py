"""From a request's body to examples, within the server's limits."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

from lit_s2s.errors import InputError
from lit_s2s.inference.predictor import parse_inputs
from lit_s2s.processing.base import Example, Processor

_FORM = 'Send {"inputs": ["a text", ...], "options": {...}}, where the options may be left out.'


@dataclass(frozen=True)
class Limits:
    body_bytes: int = 1 << 20
    inputs: int = 256
    beams: int = 16  # and results
    max_length: int = 512  # generated tokens
    queue: int = 256  # requests that are waiting or running


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Request(NamedTuple):
    processor: Processor[Any]  # with the request's options
    examples: list[Example]
    warnings: list[str]


def parse_request(body: bytes, processor: Processor[Any], limits: Limits) -> Request:
    try:
        request = json.loads(body)
        json.dumps(request, ensure_ascii=False, allow_nan=False).encode()  # NaN and half a surrogate pair are not JSON
    except (ValueError, RecursionError) as error:
        raise Refusal(400, f"The body is not JSON in UTF-8 ({error}). {_FORM}") from None
    if not isinstance(request, dict) or not isinstance(inputs := request.get("inputs"), list | str | dict):
        raise InputError(f'The body has no list of "inputs". {_FORM}')
    if unknown := min(request.keys() - {"inputs", "options"}, default=None):
        raise InputError(f"The body has the unknown key {unknown[:40]!r}. {_FORM}")
    if not isinstance(options := {} if request.get("options") is None else request["options"], dict):
        raise InputError(f'"options" is not an object. {_FORM}')
    if isinstance(inputs, list) and len(inputs) > limits.inputs:
        raise Refusal(413, f"There are {len(inputs):,} inputs, and the limit is {limits.inputs}. Send fewer at a time.")
    most = dict.fromkeys(("beams", "results"), limits.beams) | dict.fromkeys(
        ("min_length", "max_length"), limits.max_length
    )
    for name, limit in most.items():
        if isinstance(value := options.get(name), int) and value > limit:
            raise InputError(f"`decode.{name}` is {value}, and this server's limit is {limit}. Lower it.")
    if not isinstance(options.get("choices"), list | None):  # a string would name a file of the server's
        raise InputError("`decode.choices` must be a list of texts.")
    processor = processor.with_options(options)
    generation = processor.generation()
    if generation and (options.get("template") or options.get("choices")) and generation.max_length > limits.max_length:
        raise InputError(f"The output could be over this server's limit of {limits.max_length} tokens. Shorten it.")
    records, notices = parse_inputs(processor, inputs)
    examples = processor.examples(records, notices)
    return Request(processor, examples, list(notices.messages()))
