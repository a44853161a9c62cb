"""A folder that plain transformers loads."""

import json
from pathlib import Path
from typing import Any

from lit_s2s.interop.encoders import save_encoder
from lit_s2s.interop.tokenizer_files import write_tokenizer
from lit_s2s.nn.generators import Generator
from lit_s2s.storage.atomic import replacing
from lit_s2s.storage.special_ids import decoder_opening, special_ids
from lit_s2s.tasks.generation import GeneratingModule
from lit_s2s.tasks.loading import Task


def export(task: Task, folder: Path) -> None:
    with replacing(folder) as draft:
        draft.mkdir()
        if isinstance(task.backbone, Generator) and isinstance(task, GeneratingModule):
            _save_generator(task, task.backbone, draft)
        else:
            save_encoder(task, draft)
        write_tokenizer(task, draft)


def _save_generator(task: GeneratingModule[Any], backbone: Generator, folder: Path) -> None:
    from transformers import GenerationConfig

    model, tokenizer = backbone.model, task.tokenizer
    opening = decoder_opening(tokenizer, backbone) if model.config.is_encoder_decoder else []
    allowed = {tokenizer.end, *opening[1:], *(tokenizer.sentinels if task.generates_sentinels else ())}
    decode = task.decode
    settings: dict[str, Any] = {
        **special_ids(tokenizer, backbone.architecture, *opening[:1]),
        "forced_bos_token_id": opening[1] if opening[1:] else None,
        "suppress_tokens": [token for token in task.not_text().nonzero()[:, 0].tolist() if token not in allowed],
        "max_new_tokens": task.longest_output() + len(opening[1:]),
        "min_new_tokens": decode.min_length + len(opening[1:]) if decode.min_length else None,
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
    model.save_pretrained(folder)
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    config["tie_word_embeddings"] = backbone.settings()["tie_word_embeddings"]
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
