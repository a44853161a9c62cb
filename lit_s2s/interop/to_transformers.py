"""A folder that plain transformers loads, for the models that come from it."""

import json
from pathlib import Path

import tokenizers

from lit_s2s.errors import InputError, log
from lit_s2s.nn.generators import Generator
from lit_s2s.storage.atomic import replacing
from lit_s2s.storage.backbones import decoder_opening
from lit_s2s.tasks.loading import Task
from lit_s2s.tokenization.tokenizer import THEIR_NAMES, Tokenizer


def export(task: Task, folder: Path) -> None:
    from transformers import GenerationConfig

    backbone = task.backbone
    if not isinstance(backbone, Generator):
        raise InputError("Only causal and encoder-decoder models can be exported. Use this one through lit_s2s.load.")
    model, tokenizer = backbone.model, task.tokenizer
    model.generation_config = GenerationConfig.from_model_config(model.config)
    if model.config.is_encoder_decoder and (forced := decoder_opening(tokenizer, backbone.architecture)[1:]):
        model.generation_config.forced_bos_token_id = forced[0]
    model.generation_config.forced_eos_token_id = None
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
