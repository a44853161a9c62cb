"""Models that were fine-tuned with transformers, against transformers itself."""

import json
from pathlib import Path

import pytest
import torch
import transformers
from helpers import (
    CLASSIFIED,
    DOCUMENTS,
    GRADED,
    PAIRS,
    TINY,
    TOKENS,
    assert_same_predictions,
    fit,
    published,
    shaken,
    trainer,
    variant,
    write_jsonl,
    write_vocabulary,
)
from torch.testing import assert_close

import lit_s2s
from lit_s2s import InputError
from lit_s2s.storage.finetuned import CLASSIFIER_LAYERS
from lit_s2s.tokenization.subwords import train_bpe

TAGS = ["B-PER", "I-PER", "O", "B-LOC", "I-LOC", "B-ORG", "I-ORG", "I-MISC"]
TEXTS = ["张三在北京大学工作了", "我爱new york的夜景，今天下雪", "买iphone12去上海，iphone12"]


def finetuned(folder, kind, labels, architecture="bert", **config):
    sizes = TINY | {"vocab_size": len(TOKENS), "hidden_dim": 8, "embedding_size": 16, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(architecture, **sizes, id2label=dict(enumerate(labels)), **config)
    model = shaken(getattr(transformers, f"AutoModelFor{kind}Classification").from_config(config))
    model.save_pretrained(folder)
    write_vocabulary(Path(folder))
    return model


def add_special_tokens(text):
    return torch.tensor([[2, *map(TOKENS.index, text), 3]])


def spans(predictions):
    return [[(e["start"], e["end"], e["label"]) for e in row["entities"]] for row in predictions]


def test_a_tagger_finds_the_entities_that_the_pipeline_finds(cli):
    model = finetuned("theirs", "Token", TAGS)
    tokenizer = transformers.BertTokenizer(vocab={token: number for number, token in enumerate(TOKENS)})
    pipeline = transformers.pipeline("ner", model, tokenizer=tokenizer, aggregation_strategy="first", device="cpu")
    expected = [[(e["start"], e["end"], e["entity_group"]) for e in row] for row in pipeline(TEXTS)]
    assert sum(map(len, expected)) > 5
    assert spans(cli("predict", "theirs", "--text", *TEXTS).records()) == expected
    lit_s2s.load("theirs").save("ours")
    assert spans(lit_s2s.load("ours").predict(TEXTS)) == expected
    gold = [{"text": text, "entities": found} for text, found in zip(TEXTS, expected, strict=True)]
    assert cli("evaluate", "theirs", write_jsonl(Path("gold.jsonl"), gold)).records()[0]["f1"] == 1


@pytest.mark.parametrize("architecture", sorted(set(CLASSIFIER_LAYERS) - {"nezha"}))  # which has BERT's heads
def test_each_architectures_heads_give_its_logits(tmp_path, architecture):
    for kind, labels, positions in (("Token", TAGS, slice(1, -1)), ("Sequence", ["好", "中", "差"], slice(None))):
        model = finetuned(tmp_path / kind, kind, labels, architecture)
        logits = lit_s2s.load(tmp_path / kind)([TEXTS[0]], ["logits"]).logits
        assert_close(logits, model(add_special_tokens(TEXTS[0])).logits[:, positions], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("labels", "config", "answer"),
    [
        (["好", "差"], {}, lambda logits: ["好", "差"][logits.argmax()]),
        (["LABEL_0", "LABEL_1"], {}, lambda logits: logits.argmax().item()),
        (["LABEL_0"], {}, lambda logits: pytest.approx(logits.item(), abs=1e-3)),
        (
            list("abcd"),
            {"problem_type": "multi_label_classification"},
            lambda logits: [name for name, logit in zip("abcd", logits, strict=True) if logit > 0],
        ),
    ],
)
def test_each_kind_of_classifier(cli, labels, config, answer):
    model = finetuned("theirs", "Sequence", labels, **config)
    (prediction,) = cli("predict", "theirs", "--text", TEXTS[0]).records()
    assert prediction["label"] == answer(model(add_special_tokens(TEXTS[0])).logits[0])


def test_a_baseline_keeps_the_case_that_it_was_trained_with(tmp_path):
    finetuned(tmp_path, "Sequence", ["好", "差"])
    (tmp_path / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    assert lit_s2s.load(tmp_path).tokenizer.tokenize("New") == ["[UNK]"]


@pytest.mark.parametrize(
    ("module", "arguments", "kind", "labels", "records"),
    [
        (lit_s2s.NerModule, {}, "Token", TAGS, DOCUMENTS),
        (lit_s2s.NerModule, {"head": "softmax"}, "Token", TAGS, DOCUMENTS),
        (lit_s2s.ClassifyModule, {}, "Sequence", ["长", "短"], CLASSIFIED),
        (lit_s2s.ClassifyModule, {}, "Sequence", ["LABEL_0"], GRADED),
    ],
)
def test_training_continues_with_the_head(tmp_path, caplog, module, arguments, kind, labels, records):
    finetuned(tmp_path, kind, labels)
    task = fit(module(tmp_path, optim={"lr": 0.003}, **arguments), records, max_epochs=0)
    assert_same_predictions(task.predict(records), lit_s2s.load(tmp_path).predict(records))
    before = task.eval()(records).loss
    assert fit(task, records, max_epochs=5).scores["loss"] < before
    assert "new head" not in caplog.text


@pytest.mark.parametrize(
    ("module", "arguments", "records"),
    [
        (lit_s2s.NerModule, {}, [{"text": "北京大学", "entities": [[0, 4, "ORG"]]}]),
        (lit_s2s.NerModule, {"head": "global_pointer"}, DOCUMENTS[4:6]),
        (lit_s2s.ClassifyModule, {}, CLASSIFIED),
    ],
)
def test_a_head_that_does_not_fit_is_not_dropped_in_silence(tmp_path, caplog, module, arguments, records):
    finetuned(tmp_path, "Token", TAGS[:5])  # it has no ORG
    fit(module(tmp_path, **arguments), records, max_epochs=0)
    assert "a new head starts from scratch" in caplog.text


def test_a_run_that_began_with_a_new_head_resumes_with_it(cli):
    """As one that began before published heads were kept."""
    finetuned("base", "Token", TAGS)
    config = Path("base/config.json").read_text()
    Path("base/config.json").write_text(config.replace("BertForTokenClassification", "BertModel"))
    train = ["train", "task=ner", "model.pretrained=base", f"data.train={write_jsonl(Path('a.jsonl'), DOCUMENTS)}"]
    train += ["optim.schedule=constant", "optim.warmup=0", "optim.ema=0.9", "data.val=a.jsonl", "resume=true"]
    assert cli(*train, "trainer.max_epochs=2", "output_dir=whole").status == 0
    assert cli(*train, "trainer.max_epochs=1", "output_dir=run").status == 0
    Path("base/config.json").write_text(config)
    data = lit_s2s.TextDataModule(test=DOCUMENTS)
    trainer().test(task := lit_s2s.NerModule("base"), data, "run/checkpoints/last.ckpt", verbose=False)
    assert task.scores["loss"] == pytest.approx(json.loads(Path("run/metrics.json").read_text())["val/loss"])
    done = cli(*train, "trainer.max_epochs=2", "output_dir=run")
    assert done.status == 0, done.err
    resumed, whole = (lit_s2s.load(f"{name}/checkpoints/last.ckpt").state_dict() for name in ("run", "whole"))
    assert_close(resumed, whole, atol=0, rtol=0)


@pytest.mark.parametrize("name", ["crf", "classify", "regression-electra", "seq2seq-t5", "seq2seq-bart", "clm"])
def test_our_own_export_comes_back_with_the_same_predictions(cli, name):
    task, records = variant(name, **({"max_length": 512} if name != "clm" else {}))
    shaken(fit(task, records)).save("ours")
    assert cli("export", "ours", "--to", "transformers", "--output", "theirs").status == 0
    inputs = records[:2] + records[3:] if name != "clm" else ["你好", "好"]
    assert_same_predictions(lit_s2s.load("theirs").predict(inputs), task.predict(inputs))


@pytest.mark.parametrize("kind", ["T5ForConditionalGeneration", "BartForConditionalGeneration"])
def test_an_encoder_decoder_generates_with_its_own_settings(cli, kind):
    model = published(Path("theirs"), kind, decoder_start_token_id=0, eos_token_id=3, pad_token_id=0)
    settings = {"max_length": 7, "min_length": 4, "no_repeat_ngram_size": 1, "suppress_tokens": [0, 1, 2, 4]}
    model.generation_config = transformers.GenerationConfig(decoder_start_token_id=0, eos_token_id=3, **settings)
    model.save_pretrained("theirs")
    tokenizer, source = lit_s2s.load_tokenizer("theirs"), PAIRS[0]["source"]
    expected = tokenizer.decode(model.generate(add_special_tokens(source))[0].tolist(), source)
    assert cli("predict", "theirs", "--text", source).records()[0]["prediction"] == expected
    assert cli("evaluate", "theirs", write_jsonl(Path("a.jsonl"), PAIRS)).records()[0]["count"] == 7


def test_a_causal_model_continues_a_text_as_transformers_does(cli):
    backend = train_bpe(["the cat in new york"] * 9, 280)
    model = published(Path("theirs"), "GPT2LMHeadModel", vocab_size=backend.get_vocab_size(), eos_token_id=2)
    backend.save("theirs/tokenizer.json")
    ids = torch.tensor([backend.encode("the cat").ids])
    expected = backend.decode(model.generate(ids, max_new_tokens=6, suppress_tokens=[0, 1, 3])[0].tolist())
    lit_s2s.load("theirs").save("ours")
    for folder in ("theirs", "ours"):
        found, _ = cli("predict", folder, "--text", "the cat", "", "--max-length", 6).records()
        assert found["prediction"] == expected


def test_what_cannot_be_run_says_why(tmp_path):
    published(tmp_path / "base")
    finetuned(tmp_path / "unnamed", "Token", ["LABEL_0", "LABEL_1"])
    published(tmp_path / "causal", "GPT2ForSequenceClassification")
    messages = {"base": "not been trained for a task", "unnamed": "as id2label", "causal": "cannot run the head"}
    for name, message in messages.items():
        with pytest.raises(InputError, match=message):
            lit_s2s.load(tmp_path / name)


def test_a_tagger_that_is_continued_with_a_new_type_keeps_its_rows(tmp_path):
    finetuned(tmp_path, "Token", TAGS)
    old, dated = lit_s2s.load(tmp_path), {"text": "今天下雨", "entities": [[0, 2, "DATE"]]}
    new = fit(lit_s2s.NerModule(tmp_path, head="softmax"), [*DOCUMENTS, dated], max_epochs=0).eval()
    assert "DATE" in new.labels
    before, after = (task(TEXTS[:1], ["logits"]).logits for task in (old, new))
    kept = [tag for tag in old.head.tag_names if not tag.endswith("MISC")]  # the new data has no MISC
    new_rows, old_rows = ([task.head.tag_names.index(tag) for tag in kept] for task in (new, old))
    assert_close(after[..., new_rows], before[..., old_rows])
