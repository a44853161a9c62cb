"""Inference changes nothing on a shared model, and needs no Lightning."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import transformers
from helpers import PAIRS, fit, python, variant
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import lit_s2s
from lit_s2s import hardware
from lit_s2s.data.batching import MAX_BATCH_TOKENS, InInputOrder, sorted_batches

SOURCES = [pair["source"] for pair in PAIRS]
OPTIONS = [{}, {"beams": 3, "results": 2}, {"top_k": 5, "seed": 7}, {"max_length": 2, "min_length": 2}]


@pytest.fixture
def frequent_thread_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


@pytest.mark.parametrize("name", ["unilm-nezha", "seq2seq-t5", "seq2seq-gpt2"])
def test_four_threads_with_their_own_options_get_what_they_get_alone(tmp_path, frequent_thread_switches, name):
    task = fit(*variant(name, dropout=0.5))
    task.save(tmp_path)
    alone = [lit_s2s.load(tmp_path).predict(SOURCES, **options) for options in OPTIONS]
    assert len({json.dumps(result) for result in alone}) == 4
    for model in (lit_s2s.Predictor(tmp_path), task.train()):
        with ThreadPoolExecutor(4) as pool:
            futures = [pool.submit(model.predict, SOURCES, **options) for options in OPTIONS * 3]
        assert [future.result() for future in futures] == alone * 3
    assert task.decode.beams == 1
    assert all(module.training for module in task.modules())


@pytest.mark.parametrize("options", OPTIONS[:3])
def test_logits_processors_of_transformers_apply_to_one_call(options):
    task = fit(*variant("unilm-bert"))
    before = task.predict(SOURCES, **options)
    processors = [transformers.NoRepeatNGramLogitsProcessor(1)]
    processed = task.predict(SOURCES, logits_processors=processors, **options)
    assert before != processed == task.predict(SOURCES, no_repeat_ngram=1, **options)
    assert task.predict(SOURCES, **options) == before
    with pytest.raises(lit_s2s.InputError, match="generates no text"):
        fit(*variant("crf")).predict("好", logits_processors=processors)


def test_the_command_on_one_device_imports_no_lightning(tmp_path):
    (task := fit(*variant("crf"))).save(tmp_path)
    done = python("-X", "importtime", "-m", "lit_s2s", "predict", tmp_path, "--text", "张三在北京")
    assert done.records() == task.predict("张三在北京")
    imported = {line.split("|")[-1].strip().partition(".")[0] for line in done.err.splitlines()}
    assert imported & {"torch", "lightning", "torchmetrics", "transformers"} == {"torch"}


@pytest.mark.parametrize("name", ["clm", "seq2seq-gpt2"])
def test_cls_pooling_of_a_causal_model_takes_the_token_that_has_read_the_text(name):
    task = fit(*variant(name, max_length=20))
    vectors = task.embed(["你好", "今天下雨"], pooling="cls")
    assert not torch.allclose(*vectors)
    assert_close(vectors[1], task.embed("今天下雨", pooling=None)[0][-1])


@given(st.lists(st.integers(1, 20_000), max_size=200), st.integers(1, 5))
def test_sorted_batches_cover_each_input_once_and_come_back_in_order(lengths, size):
    batches, written = list(sorted_batches(lengths, size)), []
    collect = InInputOrder(batches, written.extend)
    for batch in batches:
        own = [lengths[index] for index in batch]
        assert own == sorted(own, reverse=True) and len(own) <= size
        assert len(own) == 1 or sum(own) <= MAX_BATCH_TOKENS
        collect(batch)
    assert written == list(range(len(lengths)))


@pytest.mark.parametrize("name", ["unilm-nezha", "crf-electra", "seq2seq-bart"])
def test_the_fewer_blocks_of_a_gpu_give_the_same_loss(name, monkeypatch):
    task, records = variant(name, max_length=64)
    on_cpu = fit(task, records, max_epochs=0).collate(records)
    monkeypatch.setattr(hardware, "is_bound_by_launches", lambda device_type: True)
    on_gpu = task.collate(records)
    assert len(on_gpu.inputs[0].blocks) < len(on_cpu.inputs[0].blocks)
    assert_close(task(on_gpu).loss, task(on_cpu).loss)
