"""The tokenizer of an exported model."""

import json
from pathlib import Path
from typing import Any

import tokenizers

from lit_s2s.errors import log
from lit_s2s.tasks.base import TaskModule
from lit_s2s.tokenization.tokenizer import THEIR_NAMES


def write_tokenizer(task: TaskModule, folder: Path, *, warns: bool = True) -> None:
    """With the tokens that the task puts around an input, so that the tokenizers library gives the same ids."""
    tokenizer, segment = task.tokenizer, int(task.processor.spec.has_segments)
    before, after, between = (
        [tokenizer.names[i] for i in ids] for ids in (*task.processor.special_tokens, tokenizer.separator_ids)
    )
    backend = tokenizers.Tokenizer.from_str(tokenizer.backend.to_str())
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        single=[*before, "$A", *after],
        pair=[*before, "$A", *between, *(f"{name}:{segment}" for name in ("$B", *after))],
        special_tokens=[(name, tokenizer.vocab[name]) for name in {*before, *after, *between}],
    )
    backend.save(str(folder / "tokenizer.json"))
    settings: dict[str, Any] = {
        key: name for role, name in tokenizer.specials.items() for key in (THEIR_NAMES[role], f"{role}_token")
    }
    settings["tokenizer_class"] = "PreTrainedTokenizerFast"
    settings["model_max_length"] = task.processor.spec.max_length
    settings["model_input_names"] = ["input_ids", *(["token_type_ids"] if segment else []), "attention_mask"]
    if tokenizer.chat_template:
        settings["chat_template"] = tokenizer.chat_template
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2) + "\n", encoding="utf-8")
    if tokenizer.splitter and warns:
        log.warning(
            "The exported tokenizer does not split words with %s, so alone it gives other ids than the model was "
            "trained on. Split the text first; look each word up in the vocabulary, and tokenize only those that it "
            "lacks. docs/moving.md has the code.",
            tokenizer.splitter.name,
        )
    if tokenizer.splitter and (words := tokenizer.splitter.user_words):
        (folder / "user_dict.txt").write_text("\n".join(words) + "\n", encoding="utf-8")
