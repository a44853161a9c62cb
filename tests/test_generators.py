"""T5, mT5, BART and causal models, against transformers itself."""

import json

import pytest
import torch
import torch.nn.functional as F
import transformers
from helpers import PAIRS, TEXTS, TOKENS, fit, published, variant, write_jsonl, write_vocabulary
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from lit_s2s import ClmModule, InputError, MlmModule, Seq2SeqModule, SpanCorruptionModule, load
from lit_s2s.decoding.predict import generate
from lit_s2s.nn import lm_loss

CLS, SEP = 2, 3
LLAMA_LIKE = {"num_key_value_heads": 2, "head_dim": 8}


def ids(text):
    return [TOKENS.index(character) for character in text]


def untied_mt5(folder):
    published(folder, "MT5ForConditionalGeneration")
    tensors = load_file(folder / "model.safetensors")
    tensors["lm_head.weight"] = torch.randn_like(tensors["shared.weight"])
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)


def untied_t5(folder):
    """T5 1.1 does not scale its decoder's output, which its config says only by being untied."""
    published(folder, "T5ForConditionalGeneration")
    config = json.loads((folder / "config.json").read_text())
    config.pop("scale_decoder_outputs", None)
    (folder / "config.json").write_text(json.dumps(config | {"tie_word_embeddings": False}))
    tensors = load_file(folder / "model.safetensors")
    save_file(
        tensors | {"lm_head.weight": torch.randn(len(TOKENS), 16)}, folder / "model.safetensors", {"format": "pt"}
    )
    return transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)


def biased_bart(folder):
    model = published(folder, "BartForConditionalGeneration", pad_token_id=0)
    model.final_logits_bias.normal_()
    model.save_pretrained(folder)
    return model


MODELS = {
    "t5": lambda folder: published(folder, "T5ForConditionalGeneration"),
    "untied t5": untied_t5,
    "untied mt5": untied_mt5,
    "bart": biased_bart,
    "gpt2": lambda folder: published(folder, "GPT2LMHeadModel"),
}


def their_loss(model, source, target):
    """The summed loss of one add_special_tokens pair, from transformers' own ``labels``."""
    if not model.config.is_encoder_decoder:
        inputs = {"input_ids": source + target, "labels": [-100] * len(source) + target}
    else:
        opening = [SEP, CLS] if model.config.model_type == "bart" else [CLS]
        inputs = {
            "input_ids": source,
            "decoder_input_ids": opening + target[:-1],
            "labels": [-100] * len(opening[1:]) + target,
        }
    return model(**{name: torch.tensor([row]) for name, row in inputs.items()}).loss * len(target)


@pytest.fixture(params=[False, True], ids=["whole", "chunked"])
def _chunks(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(lm_loss, "_CHUNK_LOGITS", 1)
        monkeypatch.setattr(lm_loss, "_MIN_ROWS", 3)


@pytest.mark.usefixtures("_chunks")
@pytest.mark.parametrize("name", MODELS)
def test_seq2seq_loss_and_gradients_equal_transformers(tmp_path, name):
    reference = MODELS[name](tmp_path / "base")
    add_special_tokens = [([CLS, *ids(pair["source"]), SEP], [*ids(pair["target"]), SEP]) for pair in PAIRS]
    expected = sum(their_loss(reference, *pair) for pair in add_special_tokens) / sum(
        len(target) for _, target in add_special_tokens
    )
    Seq2SeqModule(tmp_path / "base").save(tmp_path / "ours")
    for task in (Seq2SeqModule(tmp_path / "base"), load(tmp_path / "ours"), Seq2SeqModule(tmp_path / "ours")):
        assert_close(task(PAIRS).loss, expected, atol=1e-4, rtol=0)
    task(PAIRS).loss.backward()
    expected.backward()
    for key, parameter in reference.named_parameters():
        if key != "model.shared.weight":  # they hold the row of their padding id still, and ours is another
            assert_close(task.backbone.model.get_parameter(key).grad, parameter.grad, atol=1e-4, rtol=1e-3)


@pytest.mark.usefixtures("_chunks")
@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("GPT2LMHeadModel", {}),
        ("LlamaForCausalLM", LLAMA_LIKE),
        ("Gemma2ForCausalLM", {**LLAMA_LIKE, "final_logit_softcapping": 1.5}),
        ("CohereForCausalLM", {**LLAMA_LIKE, "logit_scale": 0.3, "eos_token_id": SEP}),
    ],
)
def test_causal_loss_equals_transformers(tmp_path, kind, config):
    reference = published(tmp_path, kind, **config)
    rows = [torch.tensor([[CLS, *ids(record["text"]), SEP]]) for record in TEXTS]
    expected = sum(reference(row, labels=row).loss * (row.numel() - 1) for row in rows) / sum(
        r.numel() - 1 for r in rows
    )
    task = ClmModule(tmp_path)
    assert_close(task(TEXTS).loss, expected, atol=1e-4, rtol=0)
    prompts = ["我爱上海的夜景", "好"]
    assert task.predict(prompts, max_length=5, beams=2) == task.predict(prompts, max_length=5, beams=2, batch_size=1)


def test_masked_and_span_losses_equal_transformers(tmp_path):
    reference = published(tmp_path / "bert", "BertForMaskedLM")
    task = MlmModule(tmp_path / "bert")
    batch = task.collate(TEXTS[2:3])
    inputs = batch.inputs[0]
    labels = torch.full_like(inputs.ids, -100).index_copy(0, inputs.output_positions, batch.targets)
    assert_close(task(batch).loss, reference(inputs.ids[None], labels=labels[None]).loss, atol=1e-4, rtol=0)

    sentinels = [f"<extra_id_{number}>" for number in range(30)]
    reference = published(tmp_path / "t5", "T5ForConditionalGeneration", vocab_size=len(TOKENS) + 30)
    write_vocabulary(tmp_path / "t5", TOKENS + sentinels[::-1])
    task = SpanCorruptionModule(tmp_path / "t5")
    batch = task.collate(TEXTS[2:3])
    expected = their_loss(reference, batch.inputs[0].ids.tolist(), batch.targets.tolist())
    assert_close(task(batch).loss * batch.count, expected, atol=1e-4, rtol=1e-5)


def test_chunked_loss_with_smoothing_keeps_no_logits(monkeypatch):
    monkeypatch.setattr(lm_loss, "_CHUNK_LOGITS", 1)
    inputs = [torch.randn(*shape, requires_grad=True) for shape in ((300, 4), (50, 4), (50,))]
    labels, kept = torch.randint(50, (300,)), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x.numel()) or x, lambda x: x):
        ours = lm_loss.OutputLayer(*inputs[1:]).loss_sum(inputs[0], labels, 0.1)
    expected = F.cross_entropy(F.linear(*inputs), labels, reduction="sum", label_smoothing=0.1)
    assert_close(ours, expected)
    assert_close(torch.autograd.grad(ours / 7, inputs), torch.autograd.grad(expected / 7, inputs))
    assert max(kept) <= 128 * 50
    with torch.autocast("cpu", torch.bfloat16):
        mixed = lm_loss.OutputLayer(*inputs[1:]).loss_sum(inputs[0], labels, 0.1)
    assert torch.autograd.grad(mixed, inputs[1])[0].dtype == torch.float32
    assert_close(mixed, expected, rtol=0.01, atol=0)


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("name", MODELS)
def test_exported_models_load_whole_and_generate_the_same(cli, tmp_path, name, beams):
    MODELS[name](tmp_path / "base")
    Seq2SeqModule(tmp_path / "base", max_target_length=6, decode={"beams": beams}).save(tmp_path / "ours")
    assert cli("export", "ours", "--to", "transformers", "--output", "theirs").status == 0
    auto = transformers.AutoModelForCausalLM if name == "gpt2" else transformers.AutoModelForSeq2SeqLM
    model, report = auto.from_pretrained("theirs", output_loading_info=True)
    assert not any(report.values())
    tokenizer, task = transformers.AutoTokenizer.from_pretrained("theirs"), load("ours")
    assert_close(model.state_dict(), task.backbone.model.state_dict())
    sources, options = [pair["source"] for pair in PAIRS], {}
    if name == "bart" and beams > 1:  # they count its forced first token in a length, and so rank otherwise
        options = {
            "decoder_input_ids": torch.tensor([[SEP, CLS]]),
            "max_new_tokens": 6,
            "forced_bos_token_id": None,
            "suppress_tokens": [0, 1, CLS, 4],
        }
    with torch.no_grad():
        results = generate(task.lm_head, task.processor, task.collate(sources))
    for source, (ours,) in zip(sources, results, strict=True):
        prompt = torch.tensor([tokenizer(source)["input_ids"]])
        theirs = model.generate(prompt, **options)[0, {"gpt2": prompt.shape[1], "bart": 2}.get(name, 1) :]
        assert ours == [token for token in theirs.tolist() if token not in (SEP, 0)]


def test_an_untied_head_survives_loading_resizing_and_saving(tmp_path):
    untied_mt5(tmp_path / "base")
    stored = load_file(tmp_path / "base" / "model.safetensors")
    SpanCorruptionModule(tmp_path / "base").save(tmp_path / "ours")  # which adds 100 sentinels
    model = load(tmp_path / "ours").backbone.model
    for key in ("shared.weight", "lm_head.weight"):
        assert len(model.get_parameter(key)) == model.config.vocab_size == len(TOKENS) + 100
        assert torch.equal(model.get_parameter(key)[: len(TOKENS)], stored[key])
    assert model.decoder.embed_tokens.weight is model.shared.weight


def test_t5_pegasus_reads_words_and_starts_at_cls(tmp_path):
    untied_mt5(tmp_path)
    task = Seq2SeqModule(tmp_path, tokenizer={"pre_tokenize": "jieba"})
    (packed,) = task.collate([{"source": "在北京", "target": "北京"}]).inputs
    word = TOKENS.index("北京")
    assert (packed.ids.tolist(), packed.targets[0].tolist()) == ([CLS, *ids("在"), word, SEP], [[CLS, word]])
    assert task.backbone.model.config.decoder_start_token_id == CLS


def test_a_sentinel_stays_out_of_summaries_and_in_infilling(tmp_path):
    model = published(tmp_path, "BartForConditionalGeneration", vocab_size=len(TOKENS) + 30)
    write_vocabulary(tmp_path, TOKENS + [f"<extra_id_{number}>" for number in range(30)])  # as ordinary pieces
    model.final_logits_bias[0, len(TOKENS)] = 100
    model.final_logits_bias[0, TOKENS.index("好")] = 50
    model.save_pretrained(tmp_path)
    assert Seq2SeqModule(tmp_path).predict("你", max_length=2)[0]["prediction"] == "好好"
    infiller = SpanCorruptionModule(tmp_path, decode={"max_length": 2}).eval()
    batch = infiller.collate(["你[MASK]"])
    assert generate(infiller.lm_head, infiller.processor, batch) == [[[len(TOKENS)] * 2]]
    assert infiller.predict("你<extra_id_0>", max_length=2)[0]["prediction"] == "你<extra_id_0>"
    assert infiller.predict("你<extra_id_0>了", max_length=2, no_repeat_ngram=1)[0]["prediction"] == "你好了"


@pytest.mark.parametrize("options", [{}, {"beams": 2}, {"top_k": 3}])
@pytest.mark.parametrize("name", ["unilm-bert", "seq2seq-t5", "seq2seq-bart", "seq2seq-gpt2"])
def test_under_a_strong_copy_bias_each_family_writes_a_part_of_its_source(name, options):
    task, sources = fit(*variant(name), max_epochs=0), ["张三在北京", "你好"]

    def copies(**bias):
        found = task.predict(sources, **options, **bias)
        return [bool(x["prediction"]) and x["prediction"].replace(" ", "") in x["source"] for x in found]

    assert not all(copies())
    assert all(copies(copy_bias=50))


@pytest.mark.parametrize("name", ["seq2seq-t5", "seq2seq-bart", "seq2seq-gpt2"])
def test_each_family_learns_its_targets(name):
    wider = {"seq2seq-bart": {"init_std": 0.1}, "seq2seq-gpt2": {"initializer_range": 0.1}}.get(name, {})
    task, _ = variant(name, wider, optim={"lr": 2e-2}, max_target_length=20)
    assert fit(task, PAIRS[:2] + PAIRS[3:], 6, max_epochs=160, check_val_every_n_epoch=160).scores["exact_match"] == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["task=mlm", "model=gpt2"], "one of task=seq2seq, task=clm;"),
        (["task=clm", "model=nezha"], "task=mlm"),
        (["task=span_corruption", "model=bert"], "set model=mt5"),
        (["task=ner", "model=t5"], "task=seq2seq, task=span_corruption"),
        (["model=mt5", "model.pretrained=null", "trainer.precision=16-mixed"], "bf16"),
        (["model=gpt2", "model.pretrained=null", "model.config.eos_token_id=5"], "comes from the tokenizer"),
        (["model=gpt2", "model.pretrained=null", "model.config.n_layers=5"], "Did you mean model.config.n_layer?"),
    ],
)
def test_what_cannot_work_is_refused_with_no_download(cli, tmp_path, settings, message):
    done = cli("train", *settings, f"data.train={write_jsonl(tmp_path / 'a.jsonl', PAIRS)}")
    assert done.status == 1
    assert message in done.err


def test_a_checkpoint_of_the_wrong_kind_is_refused_by_its_config(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    with pytest.raises(InputError, match="task=clm"):
        MlmModule(tmp_path).configure_model()


@pytest.mark.parametrize("name", ["t5", "bart", "gpt2"])
def test_each_step_reads_one_new_token(tmp_path, name):
    MODELS[name](tmp_path)
    task, widths = Seq2SeqModule(tmp_path), []
    task.configure_model()
    task.backbone.model.get_output_embeddings().register_forward_pre_hook(
        lambda _, x: widths.append(x[0].shape[1]), prepend=True
    )
    task.predict(["今天下雨", "好"], beams=2, min_length=4, max_length=4)
    assert widths[1:] == [1, 1, 1]


def test_an_export_to_transformers_names_the_settings_that_it_drops(cli, tmp_path):
    fit(*variant("seq2seq-t5", decode={"copy_bias": 1.0, "template": "__"}), max_epochs=0).save(tmp_path / "model")
    done = cli("export", str(tmp_path / "model"), "--to", "transformers", "--output", str(tmp_path / "out"))
    assert done.status == 0, done.err
    assert "decode.copy_bias" in done.err
    assert "decode.template" in done.err
