"""Encoders on their way out. Generators are in ``test_generators.py``."""

import json

import onnxruntime
import pytest
import torch
import transformers
from helpers import ROOT, TOKENS, fit, shaken, variant, write_vocabulary
from safetensors.torch import load_file
from torch.testing import assert_close

import lit_s2s

TEXTS = ["好", "张三在北京大学工作了", "去上海"]  # 3, 12 and 5 tokens


def exported(cli, to, name, **arguments):
    task = shaken(fit(*variant(name, **arguments), max_epochs=0))
    task.pairs = None  # a classifier then takes both single texts and pairs
    task.save("ours")
    done = cli("export", "ours", "--to", to, "--output", "theirs")
    assert done.status == 0, done.err
    return task, transformers.AutoTokenizer.from_pretrained("theirs")


@pytest.mark.parametrize(
    ("name", "arguments", "kind"),
    [
        ("mlm", {}, "ForMaskedLM"),
        ("mlm", {"config": {"tie_word_embeddings": False}}, "ForMaskedLM"),
        ("mlm", {"config": {"positions": "hierarchical", "max_position_embeddings": 4}}, "ForMaskedLM"),
        ("mlm", {"architecture": "roformer", "config": {"embedding_size": 8, "rotary_value": True}}, "ForMaskedLM"),
        ("crf", {}, "ForTokenClassification"),
        ("softmax-roformer", {}, "ForTokenClassification"),
        ("crf-electra", {}, "ForTokenClassification"),
        ("pointer", {}, ""),
        ("classify", {}, "ForSequenceClassification"),
        ("classify", {"architecture": "roformer"}, "ForSequenceClassification"),
        ("classify", {"architecture": "xlm-roberta"}, "ForSequenceClassification"),
        ("regression-electra", {}, "ForSequenceClassification"),
    ],
)
def test_transformers_loads_it_whole_and_gives_the_same_outputs(cli, name, arguments, kind):
    task, tokenizer = exported(cli, "transformers", name, **arguments)
    model, report = getattr(transformers, f"AutoModel{kind}").from_pretrained("theirs", output_loading_info=True)
    assert not any(report.values())
    text, pair = TEXTS[1:]
    assert len(tokenizer(text * 99, truncation=True)["input_ids"]) == task.processor.input_limit
    if kind == "ForSequenceClassification":
        theirs = model(**tokenizer(text, pair, return_tensors="pt")).logits
        ours = task([{"text": text, "text_pair": pair}], ["logits"]).logits
    elif kind == "ForMaskedLM":
        theirs = model(**tokenizer(text + "[MASK]", return_tensors="pt")).logits[:, -2:-1]
        ours = task([text + "[MASK]"], ["logits"]).logits
    else:
        theirs = model(**tokenizer(text, return_tensors="pt"))[0][:, 1:-1]
        ours = task([text], ["logits"]).logits if kind else task.embed(text, pooling=None)[0][None, 1:-1]
    assert_close(theirs, ours, atol=1e-4, rtol=1e-4)
    if name == "crf":
        assert model.config.id2label[2] == "I-LOC"
        assert model.config.crf["transitions"][1][2] == task.head.crf.transitions[1, 2].item()


def test_unilm_in_transformers_needs_only_its_mask(cli):
    task, tokenizer = exported(cli, "transformers", "unilm-bert")
    inputs = tokenizer("今天下雨", "下雨", return_tensors="pt")
    order = inputs["token_type_ids"].cumsum(1)
    inputs["attention_mask"] = torch.where(order[:, None, None, :] <= order[:, None, :, None], 0.0, -1e9)
    theirs = transformers.AutoModelForMaskedLM.from_pretrained("theirs")(**inputs).logits[:, 5:-1]
    assert_close(theirs, task([{"source": "今天下雨", "target": "下雨"}], ["logits"]).logits, atol=1e-4, rtol=1e-4)


def test_nezha_gets_the_files_that_transformers_4_wrote(cli, tmp_path):
    reference = ROOT / "tests" / "references" / "nezha"
    lit_s2s.MlmModule(reference, tokenizer={"path": str(write_vocabulary(tmp_path, TOKENS[:40]))}, max_length=256).save(
        "ours"
    )
    assert cli("export", "ours", "--to", "transformers", "--output", "theirs").status == 0
    ours, theirs = (load_file(folder / "model.safetensors") for folder in (tmp_path / "theirs", reference))
    assert_close({name: ours[name] for name in theirs}, theirs, atol=0, rtol=0)
    assert all(name.startswith("cls.predictions.decoder") for name in ours.keys() - theirs.keys())
    ours, theirs = (json.loads((folder / "config.json").read_text()) for folder in (tmp_path / "theirs", reference))
    assert {name for name in theirs if ours.get(name) != theirs[name]} <= {
        "transformers_version",
        "classifier_dropout",
        "bos_token_id",
        "eos_token_id",
        "dtype",
    }


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("crf", {"architecture": "nezha"}), ("regression-electra", {}), ("mlm", {"architecture": "roformer"})],
)
def test_onnxruntime_gives_the_same_outputs_at_any_batch_size_and_length(cli, name, arguments):
    task, tokenizer = exported(cli, "onnx", name, **arguments)
    session = onnxruntime.InferenceSession("theirs/model.onnx")
    for texts in (TEXTS, TEXTS[:1]):
        inputs = tokenizer(texts, padding=True, return_tensors="np")
        first, *_ = map(torch.from_numpy, session.run(None, {i.name: inputs[i.name] for i in session.get_inputs()}))
        for row, text in zip(first, texts, strict=True):
            if name == "crf":
                (path,) = task.head.crf.decode(task([text], ["logits"]).logits).tolist()
                assert row.tolist() == [-100, *path] + [-100] * (len(row) - len(path) - 1)
            elif name == "mlm":
                assert_close(row[: len(text) + 2], task.embed(text, pooling=None)[0], atol=1e-4, rtol=1e-4)
            else:
                assert_close(row, task([text], ["logits"]).logits[0], atol=1e-4, rtol=1e-4)
