"""A tiny replica of each preset's checkpoint, with its publisher's config keys, file names and tensor names.

Those of bert, t5 and gpt2 follow the published files, and nezha a public transcription. The others follow their
publishers' descriptions and code.
"""

import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers
import yaml
from helpers import PAIRS, ROOT, TINY, TINY_OF, TOKENS, shaken, write_jsonl, write_vocabulary
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

import lit_s2s
from lit_s2s.tokenization.subwords import train_bpe, train_sentencepiece

TEXTS = [text for pair in PAIRS for text in pair.values()]
CHARACTERS = [token for token in TOKENS if token not in ("量子退火", "北京")]
WORDS = [*CHARACTERS, "今天", "下雨", "下雪", "北京", "上海", "夜景", "工作", "再见", "你好"]

_GOOGLE = {
    "architectures": ["BertForMaskedLM"],
    "model_type": "bert",
    "directionality": "bidi",
    "hidden_act": "gelu",
    "layer_norm_eps": 1e-12,
    "max_position_embeddings": 512,
    "pad_token_id": 0,
    "pooler_fc_size": 16,
    "pooler_num_attention_heads": 2,
    "pooler_num_fc_layers": 3,
    "pooler_size_per_head": 128,
    "pooler_type": "first_token_transform",
    "type_vocab_size": 2,
    **TINY,
}
_T5 = {"decoder_start_token_id": 0, "eos_token_id": 1, "pad_token_id": 0, "is_encoder_decoder": True, **TINY_OF["t5"]}
_T5 |= {
    "initializer_factor": 1.0,
    "layer_norm_epsilon": 1e-6,
    "relative_attention_num_buckets": 32,
    "output_past": True,
}
_MT5 = _T5 | {"architectures": ["MT5ForConditionalGeneration"], "model_type": "mt5", "use_cache": True}
_MT5 |= {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "tokenizer_class": "T5Tokenizer"}
CONFIGS = {
    "bert": _GOOGLE,
    "roberta": _GOOGLE | {"bos_token_id": 0, "eos_token_id": 2, "output_past": True},
    "wobert": _GOOGLE | {"gradient_checkpointing": False, "position_embedding_type": "absolute", "use_cache": True},
    "roformer": TINY
    | {"architectures": ["RoFormerForMaskedLM"], "model_type": "roformer", "embedding_size": 16, "hidden_act": "gelu"}
    | {"max_position_embeddings": 1536, "rotary_value": False, "pad_token_id": 0, "type_vocab_size": 2},
    "t5": _T5
    | {"architectures": ["T5ForConditionalGeneration"], "model_type": "t5", "n_positions": 512}
    | {"task_specific_params": {"summarization": {"num_beams": 4, "prefix": "summarize: "}}},
    "mt5": _MT5,
    "t5_pegasus": _MT5,
    "bart": TINY_OF["bart"]
    | {"architectures": ["BartForConditionalGeneration"], "model_type": "bart", "tokenizer_class": "BertTokenizer"}
    | {"bos_token_id": 2, "eos_token_id": 3, "decoder_start_token_id": 3, "forced_eos_token_id": 3, "pad_token_id": 0}
    | {"add_bias_logits": False, "add_final_layer_norm": False, "normalize_before": False, "normalize_embedding": True}
    | {"early_stopping": True, "num_beams": 4, "no_repeat_ngram_size": 3, "max_position_embeddings": 1024}
    | {"id2label": {"0": "LABEL_0", "1": "LABEL_1", "2": "LABEL_2"}, "is_encoder_decoder": True},
    "gpt2": TINY_OF["gpt2"]
    | {"architectures": ["GPT2LMHeadModel"], "model_type": "gpt2", "activation_function": "gelu_new"}
    | {"n_ctx": 1024, "n_positions": 1024, "summary_type": "cls_index", "summary_activation": None}
    | {"task_specific_params": {"text-generation": {"do_sample": True, "max_length": 50}}},
}
NEZHA_KEYS = {"architectures": ["NeZhaForMaskedLM"], "embedding_size": 128, "inner_group_num": 1}
NEZHA_KEYS |= {"num_hidden_groups": 1, "use_relative_position": True, "classifier_dropout": 0.1}
NEZHA_KEYS |= {"bos_token_id": 2, "eos_token_id": 3, "pad_token_id": 0, "transformers_version": "4.20.0.dev0"}


def write_tokenizer(preset, folder):
    """Gives the config's keys that follow from it."""
    if preset in ("t5", "mt5"):
        backend, content = train_sentencepiece(TEXTS, 320)
        (folder / "spiece.model").write_bytes(content)
        (folder / "tokenizer_config.json").write_text(json.dumps({"extra_ids": 100 if preset == "t5" else 0}))
        return {"vocab_size": backend.get_vocab_size() + 128}
    if preset == "gpt2":
        train_bpe(TEXTS, 300).model.save(str(folder))
        vocabulary = json.loads((folder / "vocab.json").read_text(encoding="utf-8"))
        tokens = [*sorted(vocabulary, key=vocabulary.get)[4:], "<|endoftext|>"]
        (folder / "vocab.json").write_text(json.dumps({token: number for number, token in enumerate(tokens)}))
        return {"vocab_size": len(tokens), "bos_token_id": len(tokens) - 1, "eos_token_id": len(tokens) - 1}
    tokens = WORDS if preset in ("wobert", "roformer", "t5_pegasus") else CHARACTERS
    write_vocabulary(folder, tokens)
    if preset == "bert":
        (folder / "tokenizer_config.json").write_text('{"do_lower_case": false, "model_max_length": 512}')
    return {"vocab_size": len(tokens)}


def replica(preset, folder):
    """Gives the model that the files hold."""
    folder.mkdir(parents=True)
    config = CONFIGS[preset] | write_tokenizer(preset, folder)
    (folder / "config.json").write_text(json.dumps(config))
    model = shaken(getattr(transformers, config["architectures"][0])(transformers.AutoConfig.from_pretrained(folder)))
    if config.get("tie_word_embeddings") is False:
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight))
    tensors = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    if preset == "bert":
        tensors = {
            name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): x
            for name, x in tensors.items()
        }
        tensors = {name: x for name, x in tensors.items() if ".decoder." not in name}
    elif preset == "gpt2":
        tensors = {name.removeprefix("transformer."): x for name, x in tensors.items() if name != "lm_head.weight"}
        tensors |= {f"h.{layer}.attn.bias": torch.ones(1, 1, 8, 8).tril() for layer in range(2)}
    elif preset == "t5":
        tensors = {name: x for name, x in tensors.items() if "embed_tokens" not in name and "lm_head" not in name}
    elif preset == "wobert":
        tensors["bert.embeddings.position_ids"] = torch.arange(512)[None]
    if preset in ("bert", "t5", "gpt2"):
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    else:
        torch.save(tensors, folder / "pytorch_model.bin")
    return model


def hub_id(preset):
    """A folder of this name stands in for the hub."""
    return Path(yaml.safe_load((ROOT / "conf" / "model" / f"{preset}.yaml").read_text())["model"]["pretrained"])


def untrained(cli, *settings):
    """The model as the command read it. Reading a preset's checkpoint must cause no warning."""
    data = [f"data.{split}={write_jsonl(Path('a.jsonl'), PAIRS)}" for split in ("train", "val")]
    done = cli("train", *settings, *data, "optim.lr=0", "trainer.max_steps=1", "decode.max_length=2", "output_dir=run")
    assert done.status == 0, done.err
    assert [line for line in done.err.splitlines() if "Warning" in line and "targets cut" not in line] == []
    return lit_s2s.load("run")


def test_every_preset_has_a_replica():
    assert {path.stem for path in ROOT.glob("conf/model/*.yaml")} == {*CONFIGS, "nezha", "auto"}


@pytest.mark.parametrize("preset", CONFIGS)
def test_a_preset_trains_from_its_checkpoint_as_published(cli, preset):
    reference = replica(preset, hub_id(preset))
    task = untrained(cli, f"model={preset}")
    assert bool(task.tokenizer.splitter) == (preset in ("wobert", "roformer", "t5_pegasus"))

    ((ids, _, prefix, _),) = task.collate(PAIRS[:1]).examples[0].inputs
    ids = torch.tensor([ids])
    if reference.config.is_encoder_decoder:
        start = {"t5": [0], "mt5": [0], "t5_pegasus": [2], "bart": [3, 2]}[preset]
        assert ids[0, prefix:][: len(start)].tolist() == start
        expected = reference(ids[:, :prefix], decoder_input_ids=ids[:, prefix:]).logits[:, len(start) - 1 :]
    elif preset == "gpt2":
        expected = reference(ids).logits[:, prefix - 1 :]
    else:  # the first token of the target needs no UniLM mask
        expected = reference(ids[:, :prefix]).logits[:, -1:]
    assert_close(task(PAIRS[:1], ["logits"]).logits[:, : expected.shape[1]], expected, atol=1e-4, rtol=1e-4)


def test_nezha_trains_from_its_checkpoint_as_published(cli):
    folder = shutil.copytree(ROOT / "tests" / "references" / "nezha", hub_id("nezha"))
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | NEZHA_KEYS))
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    write_vocabulary(folder, TOKENS[:40])
    saved = load_file(ROOT / "tests" / "references" / "nezha_outputs.safetensors")
    hidden = untrained(cli, "model=nezha").backbone(saved["ids"], saved["mask"], saved["segments"]).last_hidden_state
    assert_close(hidden[saved["mask"].bool()], saved["hidden"][saved["mask"].bool()], atol=1e-4, rtol=0)


@pytest.mark.parametrize("preset", ["wobert", "roformer", "t5_pegasus"])
def test_a_vocabulary_of_words_is_read_with_jieba_outside_its_preset(cli, preset):
    replica(preset, Path("mine"))
    assert untrained(cli, "model.pretrained=mine").tokenizer.tokenize("今天下雨") == ["今天", "下雨"]
    by_character = lit_s2s.Seq2SeqModule("mine", tokenizer={"pre_tokenize": False})
    by_character.save("saved")
    assert lit_s2s.load("saved").tokenizer.tokenize("今天下雨") == list("今天下雨")
