"""Checkpoints as other tools leave them: their tokenizers, special ids and folders."""

import json
import logging
import re
from pathlib import Path

import openpyxl
import pytest
import torch
import transformers
from helpers import PAIRS, ROOT, TOKENS, fit, published, python, trainer, write_jsonl, write_vocabulary
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

import lit_s2s
from lit_s2s import InputError, Seq2SeqModule, load_encoder, load_tokenizer
from lit_s2s.tokenization.subwords import from_sentencepiece
from lit_s2s.tokenization.tokenizer import Tokenizer
from lit_s2s.tokenization.wordpiece import wordpiece

CLS, SEP = 2, 3
WORDS = [*(token for token in TOKENS if token != "##景"), "今天", "下雨", "上海", "夜景", "工作"]


def edit_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))


@pytest.mark.parametrize("settings", [{"tokenizer_class": "RoFormerTokenizer"}, {}])
def test_a_roformer_tokenizer_that_transformers_saved_reads_as_its_vocabulary(tmp_path, settings):
    backend = wordpiece(WORDS, lowercase=True)
    backend.normalizer.handle_chinese_chars = False
    backend.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    assert load_tokenizer(tmp_path).tokenize("今天下雪，我在北京大学") == ["今天", *"下雪，我在北京大学"]
    assert load_tokenizer(tmp_path, pre_tokenize=False).tokenize("今天下雪") == list("今天下雪")


def test_a_tokenizer_that_keeps_chinese_words_whole_by_design_is_left_alone(tmp_path):
    backend = wordpiece([*WORDS, "##景"])
    backend.normalizer.handle_chinese_chars = False
    backend.save(str(tmp_path / "tokenizer.json"))
    assert load_tokenizer(tmp_path).tokenize("上海景") == ["上海", "##景"]


def test_a_stray_capital_does_not_make_a_vocabulary_cased(tmp_path):
    vocabulary = write_vocabulary(tmp_path, [*TOKENS, *"abcdefghijklmnopqrstuvwxyz", "NBA"])
    assert load_tokenizer(vocabulary).tokenize("New买iPhone") == ["new", "买", "iphone"]


@pytest.fixture(scope="module")
def nfkc(tmp_path_factory):
    """A SentencePiece model with the library's default normalisation, as mT5 and XLM-R have."""
    import sentencepiece

    prefix = tmp_path_factory.mktemp("spiece") / "spiece"
    texts = iter([pair["source"] for pair in PAIRS])
    options = {"vocab_size": 300, "hard_vocab_limit": False, "byte_fallback": True, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=texts, model_prefix=prefix, **options)
    return Tokenizer(from_sentencepiece(prefix.with_suffix(".model").read_bytes()))


@pytest.mark.parametrize(
    ("text", "source"),
    [
        ("突发：北京下雨，交通拥堵（图）！", ""),
        ("北京（Beijing）3:1获胜；奖金1,000元？", "比分3:1"),
        ("“好”，NBA：再见", ""),
        ("Hello, world (again)!", ""),
        ("北京下雨,交通拥堵(图)", "今天,北京下雨(视频)"),
    ],
)
def test_sentencepiece_gives_chinese_its_punctuation_back(nfkc, text, source):
    assert nfkc.encode("，").ids == nfkc.encode(",").ids
    assert nfkc.decode(nfkc.encode(text).ids, source) == text


def test_the_documented_recipe_gives_an_export_the_ids_of_jieba(cli):
    published(Path("base"), vocab_size=len(WORDS))
    write_vocabulary(Path("base"), WORDS)
    Path("words.txt").write_text("量子退火\n", encoding="utf-8")
    (task := lit_s2s.NerModule("base", labels=["LOC"], tokenizer={"user_dict": "words.txt"})).save("ours")
    assert "docs/moving.md" in cli("export", "ours", "--to", "transformers", "--output", "exported").err
    (recipe,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/moving.md").read_text(encoding="utf-8"), re.S)
    text = "今天下雪，我在北京大学买iPhone12 量子退火"
    done = python("-c", f"text = {text!r}\n{recipe}\nprint(input_ids)")
    assert json.loads(done.out or "null") == [CLS, *task.tokenizer.encode(text).ids, SEP], done.err


def test_a_start_id_of_the_publishers_is_named_and_can_be_kept(cli, tmp_path, caplog):
    published(tmp_path / "base", "BartForConditionalGeneration", decoder_start_token_id=CLS, eos_token_id=SEP)
    pair = [{"source": "你", "target": "好"}]
    assert Seq2SeqModule("base").collate(pair).inputs[0].targets[0].tolist() == [[SEP, CLS, 6]]
    assert "set model.config.decoder_start_token_id=2" in caplog.text

    caplog.clear()
    Seq2SeqModule("base", config={"decoder_start_token_id": CLS}).save("ours")
    write_jsonl(tmp_path / "a.jsonl", pair)
    for task in (lit_s2s.load("base"), lit_s2s.load("ours"), Seq2SeqModule("ours")):
        assert task.collate(pair).inputs[0].targets[0].tolist() == [[CLS, 6]]
    assert caplog.text == ""
    assert cli("tokenizer", "trim", "ours", "a.jsonl", "--output", "trimmed").status == 0
    assert lit_s2s.load("trimmed").collate(pair).inputs[0].targets[0].tolist() == [[CLS, 6]]
    with pytest.raises(InputError, match="must be a token's id"):
        Seq2SeqModule("base", config={"decoder_start_token_id": 999}).configure_model()


def test_a_frame_with_no_cls_and_an_end_token_of_its_own(tmp_path):
    """As Randeng-Pegasus has."""
    published(tmp_path / "base", "BartForConditionalGeneration", vocab_size=len(TOKENS) + 1)
    write_vocabulary(tmp_path / "base", [*TOKENS, "[unused1]"])
    ids = {"bos_token_id": None, "eos_token_id": (end := len(TOKENS)), "decoder_start_token_id": 0}
    Seq2SeqModule(tmp_path / "base", config=ids).save(tmp_path / "ours")
    for task in (lit_s2s.load(tmp_path / "ours"), Seq2SeqModule(tmp_path / "ours")):
        batch = task.collate([{"source": "你", "target": "好"}])
        (packed,) = batch.inputs
        assert [x.tolist() for x in (packed.ids, packed.targets[0], batch.targets)] == [[5, end], [[0, 6]], [6, end]]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["roberta_wwm_vocab.txt", "roberta_wwm_pytorch_model.bin"], "name its vocabulary vocab.txt.*model=roberta"),
        (["bert4torch_config.json", "vocab.txt"], "bert4torch_config.json does not replace it"),
        (["bert_config.json", "vocab.txt", "bert_model.ckpt.index"], "TensorFlow checkpoints cannot be read.*wobert"),
    ],
)
def test_a_folder_of_the_peers_is_told_what_it_lacks(tmp_path, files, message):
    for name in files:
        (tmp_path / name).write_text('{"hidden_size": 768}')
    with pytest.raises(InputError, match=message):
        load_encoder(tmp_path)


def test_unused_encoder_tensors_get_a_warning(tmp_path, caplog):
    published(tmp_path, "BertModel")
    extra = {"embeddings.task_type_embeddings.weight": torch.ones(3, 16)}
    save_file(load_file(tmp_path / "model.safetensors") | extra, tmp_path / "model.safetensors")
    load_encoder(tmp_path, num_hidden_layers=1)
    assert "such as embeddings.task_type_embeddings.weight" in caplog.text
    edit_config(tmp_path, model_type="roformer", use_bias=False, norm_type="rms_norm")
    with pytest.raises(InputError, match="RoFormer v2"):
        load_encoder(tmp_path)


def test_transformers_reports_nothing_of_what_we_drop_or_untie(tmp_path):
    published(tmp_path / "electra", "ElectraForPreTraining")
    published(tmp_path / "mt5", "MT5ForConditionalGeneration")
    tensors = load_file(tmp_path / "mt5" / "model.safetensors") | {"lm_head.weight": torch.randn(len(TOKENS), 16)}
    save_file(tensors, tmp_path / "mt5" / "model.safetensors", {"format": "pt"})
    records, handler = [], logging.Handler()
    handler.emit = records.append
    transformers.logging.set_verbosity_warning()
    transformers.logging.add_handler(handler)
    try:
        load_encoder(tmp_path / "electra")
        Seq2SeqModule(tmp_path / "mt5").configure_model()
    finally:
        transformers.logging.remove_handler(handler)
    assert [record.getMessage() for record in records] == []


def test_a_formula_with_no_saved_value_is_named(cli):
    book = openpyxl.Workbook()
    for row in (["source", "target"], ["今天下雨", "下雨"], ["明天下雪", "=RIGHT(A3,2)"], ["你好", None]):
        book.active.append(row)
    book.save("a.xlsx")
    done = cli("inspect", "a.xlsx", "--records")
    assert len(done.records()) == 1
    assert re.search(r"formulas with no saved value.*: 1 \(first at a.xlsx:3\)", done.err)


def test_a_run_that_read_words_by_character_resumes_that_way(tmp_path):
    """As one that began before jieba was chosen from the vocabulary."""
    published(tmp_path, vocab_size=len(WORDS))
    write_vocabulary(tmp_path, WORDS)
    settings = {"optim": {"lr": 0.01, "schedule": "constant", "warmup": 0}, "max_target_length": 4}
    whole, first = (
        fit(Seq2SeqModule(tmp_path, tokenizer={"pre_tokenize": False}, **settings), PAIRS, max_epochs=epochs)
        for epochs in (2, 1)
    )
    first.trainer.save_checkpoint(tmp_path / "a.ckpt")
    data = lit_s2s.TextDataModule(PAIRS, PAIRS, batch_size=4)
    trainer(max_epochs=2).fit(resumed := Seq2SeqModule(tmp_path, **settings), data, ckpt_path=tmp_path / "a.ckpt")
    assert_close(resumed.state_dict(), whole.state_dict(), atol=0, rtol=0)
