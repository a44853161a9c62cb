"""A folder that plain transformers loads, for the models that come from it."""

import json
from pathlib import Path
from typing import Any

import tokenizers

from lit_s2s.errors import InputError, log
from lit_s2s.nn.generators import Generator
from lit_s2s.storage.atomic import replacing
from lit_s2s.storage.backbones import decoder_opening, token_settings
from lit_s2s.tasks.generation import GeneratingModule
from lit_s2s.tasks.loading import Task
from lit_s2s.tokenization.tokenizer import THEIR_NAMES, Tokenizer


def export(task: Task, folder: Path) -> None:
    from transformers import GenerationConfig

    backbone = task.backbone
    if not (isinstance(backbone, Generator) and isinstance(task, GeneratingModule)):
        raise InputError("Only causal and encoder-decoder models can be exported. Use this one through lit_s2s.load.")
    model, tokenizer = backbone.model, task.tokenizer
    opening = decoder_opening(tokenizer, backbone.architecture) if model.config.is_encoder_decoder else []
    allowed = {tokenizer.end, *opening[1:], *(tokenizer.sentinels if task.generates_sentinels else ())}
    decode = task.decode
    settings: dict[str, Any] = {
        **token_settings(tokenizer, backbone.architecture),
        "forced_bos_token_id": opening[1] if opening[1:] else None,
        "suppress_tokens": [token for token in task.not_text().nonzero()[:, 0].tolist() if token not in allowed],
        "max_new_tokens": task.longest_output() + len(opening[1:]),
        "min_new_tokens": decode.min_length or None,
        "repetition_penalty": decode.repetition_penalty,
        "no_repeat_ngram_size": decode.no_repeat_ngram,
    }
    if decode.samples:
        settings |= {
            "do_sample": True,
            "temperature": decode.temperature,
            "top_k": decode.top_k or 0,
            "top_p": decode.top_p,
        }
    elif decode.beams > 1:
        settings |= {"num_beams": decode.beams, "length_penalty": decode.length_penalty, "renormalize_logits": True}
    model.generation_config = GenerationConfig(**settings)
    with replacing(folder) as draft:
        model.save_pretrained(draft)
        config = json.loads((draft / "config.json").read_text(encoding="utf-8"))
        config["tie_word_embeddings"] = backbone.settings()["tie_word_embeddings"]
        (draft / "config.json").write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
        _write_tokenizer(tokenizer, task.prompt_frame(), draft)
    if tokenizer.splitter:
        log.warning("transformers does not split words with %s. Do that before its tokenizer.", tokenizer.splitter.name)


def _write_tokenizer(tokenizer: Tokenizer, frame: tuple[list[int], list[int]], folder: Path) -> None:
    """With the tokens that the task puts around a prompt, so that their tokenizer gives the same ids."""
    backend = tokenizers.Tokenizer.from_str(tokenizer.backend.to_str())
    before, after = ([tokenizer.names[token] for token in side] for side in frame)
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        single=[*before, "$A", *after], special_tokens=[(name, tokenizer.vocab[name]) for name in {*before, *after}]
    )
    backend.save(str(folder / "tokenizer.json"))
    settings = {THEIR_NAMES[role]: name for role, name in tokenizer.specials.items()}
    settings["tokenizer_class"] = "PreTrainedTokenizerFast"
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2) + "\n", encoding="utf-8")
