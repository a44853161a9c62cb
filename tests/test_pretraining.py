from collections import Counter

import numpy as np
import pytest
import tokenizers
import torch
from helpers import DOCUMENTS, PAIRS, TEXTS, TINY, TINY_OF, TOKENS, fit, published, trainer, variant
from torch.testing import assert_close

from lit_s2s import ClmModule, MlmModule, NerModule, Seq2SeqModule, SpanCorruptionModule, TextDataModule, load
from lit_s2s.tokenization.revision import extend
from lit_s2s.tokenization.stream import Stream
from lit_s2s.tokenization.subwords import byte_level
from lit_s2s.tokenization.tokenizer import Tokenizer

MASK = TOKENS.index("[MASK]")
PROSE = [{"text": f"第{n}回　话说天下大势，分久必合。\n  The quick brown fox jumps {n} times."} for n in range(30)]


def blocks(task, records, epoch=0, **arguments):
    data = TextDataModule(records, records, **arguments)
    data.prepare(task, ["train", "val"])
    return data.splits["train"].examples(epoch)


@pytest.fixture
def bert(tmp_path):
    published(tmp_path, "BertForMaskedLM")
    return tmp_path


def test_one_character_is_always_learned_and_special_tokens_never(bert):
    task = MlmModule(bert)
    for seed in range(200):
        (example,) = blocks(task, [{"text": "好"}, {"text": ""}], seed=seed)
        (tokens,) = example.inputs
        assert (tokens.ids[0], tokens.ids[2:], tokens.output_positions, example.target) == (
            2,
            [3],
            [1],
            [TOKENS.index("好")],
        )
        assert task(task.collate_examples([example])).loss.isfinite()


def test_whole_words_are_masked_together_at_the_stated_rates(bert):
    words = ["今天", "我", "在", "北京大学", "工作", "，", "iphone12", "夜景"]
    text, task = "".join(words) * 30, MlmModule(bert)
    word_of = [n for n, word in enumerate(words * 30) for _ in task.tokenizer.encode(word).ids]
    original, fates, shares, seen = task.tokenizer.encode(text).ids, Counter(), [], set()
    for epoch in range(60):
        (example,) = blocks(task, [{"text": text}], epoch)
        ids, positions, *_ = example.inputs[0]
        chosen = {word_of[position - 1] for position in positions}
        assert [position - 1 for position in positions] == [i for i, word in enumerate(word_of) if word in chosen]
        assert example.target == [original[position - 1] for position in positions]
        assert all(ids[i + 1] == token for i, token in enumerate(original) if word_of[i] not in chosen)
        fates.update("mask" if ids[p] == MASK else "same" if ids[p] == original[p - 1] else "other" for p in positions)
        shares.append(len(positions) / len(original))
        seen.add(tuple(positions))
    assert len(seen) == 60
    assert np.mean(shares) == pytest.approx(0.15, abs=0.005)
    assert [fates[fate] / fates.total() for fate in ("mask", "same", "other")] == pytest.approx(
        [0.8, 0.1, 0.1], abs=0.03
    )
    (by_token,) = blocks(MlmModule(bert, whole_words=False), [{"text": text}])
    assert any(
        word_of[p - 1] == word_of[p] and p + 1 not in by_token.inputs[0].output_positions
        for p in by_token.inputs[0].output_positions[:-1]
    )


def test_filling_keeps_the_rest_of_a_long_text(bert):
    task = MlmModule(bert, max_length=8)
    task.configure_model()
    task.lm_head.bias.data[[MASK, TOKENS.index("雨")]] += torch.tensor([200, 100])
    text = "New  York 下[MASK]" + "，你好" * 9 + "[MASK]😀"
    assert task.predict([text, "好"]) == [
        {"text": text, "prediction": text.replace("[MASK]", "雨")},
        {"text": "好", "prediction": "好"},
    ]


def test_every_token_is_predicted_once_and_so_is_an_end_that_is_also_padding():
    backend = byte_level(tokenizers.models.BPE({"x": 0, "y": 1, "<e>": 2, "z": 3, "w": 4, "a": 5, "b": 6, "c": 7}, []))
    state = Tokenizer(backend, specials={"sep": "<e>", "pad": "<e>", "cls": "<e>"}).state()
    config = TINY_OF["gpt2"] | {"initializer_range": 0.1}
    task = ClmModule(None, config=config, tokenizer={"state": state}, optim={"lr": 2e-2}, max_length=3)
    records = [{"text": "ab"}, {"text": "c"}]
    assert task.collate(records).targets.tolist() == [5, 6, 2, 7, 2]
    assert [(e.inputs[0].ids, e.target) for e in blocks(task, records)] == [([2, 5, 6], [5, 6, 2]), ([2, 7], [7, 2])]
    fit(task, records, max_epochs=40, limit_val_batches=0)
    assert [row["prediction"] for row in task.predict(["a", "c"], max_length=9)] == ["ab", "c"]


def test_config_ids_come_from_the_tokenizer_and_the_embedding_covers_it():
    first = fit(variant("clm", tokenizer={"vocab_size": 300})[0], PROSE, max_epochs=0)
    assert (first.tokenizer.kind, len(first.tokenizer)) == ("bpe", 300)
    task, _ = variant("clm", tokenizer={"state": extend(first.tokenizer, ["新词"]).tokenizer.state()})
    task.configure_model()
    config, vocab = task.backbone.model.config, task.tokenizer.vocab
    assert (config.bos_token_id, config.eos_token_id, config.pad_token_id) == (
        vocab["<s>"],
        vocab["</s>"],
        vocab["<pad>"],
    )
    assert config.vocab_size == len(task.backbone.word_embeddings) == vocab["新词"] + 1 == 301


def with_sentinels(tokenizer, style):
    if style == "T5":  # added after the pieces, counting down
        return tokenizer.with_special_tokens([f"<extra_id_{n}>" for n in reversed(range(100))])
    if style == "mT5":  # ordinary pieces, with a space mark
        pieces = ",".join(f'["▁<extra_id_{n}>",0.0]' for n in reversed(range(100)))
        head, _, tail = tokenizer.backend.to_str().rpartition("]]")
        return Tokenizer(tokenizers.Tokenizer.from_str(f"{head}],{pieces}]{tail}"))
    return tokenizer


@pytest.mark.parametrize(
    ("kind", "style"),
    [("sentencepiece", "T5"), ("sentencepiece", "mT5"), *((k, None) for k in ("sentencepiece", "wordpiece", "bpe"))],
)
def test_input_and_target_rebuild_the_text(kind, style):
    trained = fit(variant("clm", tokenizer={"kind": kind, "vocab_size": 400})[0], PROSE, max_epochs=0).tokenizer
    given = extend(with_sentinels(trained, style), ["甲乙", "丙丁"]).tokenizer
    task, _ = variant("spans-mt5", tokenizer={"state": given.state()}, max_length=40)
    tokenizer = task.tokenizer
    assert tokenizer.sentinels[0] == tokenizer.vocab["▁<extra_id_0>" if style == "mT5" else "<extra_id_0>"]
    assert len(tokenizer) == len(given) + (0 if style else 100)
    assert kind != "sentencepiece" or not {"cls", "mask"} & set(tokenizer.specials)
    rebuilt = []
    for example in blocks(task, PROSE):
        ids, _, prefix, _ = example.inputs[0]
        source, target = ids[len(tokenizer.bos_ids) : prefix - 1], example.target[:-1]
        assert prefix <= 40
        assert ids[prefix - 1] == example.target[-1] == tokenizer.eos_id
        marks = [token for token in source if token in tokenizer.sentinels]
        assert marks == tokenizer.sentinels[: len(marks)]
        assert source[-1] == marks[-1]
        edges = [*map(target.index, marks), len(target)]
        for token in source:
            n = marks.index(token) if token in marks else None
            rebuilt += [token] if n is None else target[edges[n] + 1 : edges[n + 1]]
    assert tokenizer.decode(rebuilt) == tokenizer.specials["sep"].join(record["text"] for record in PROSE)


def test_an_input_of_512_takes_568_tokens_and_gives_a_target_of_114():
    task = fit(variant("spans-mt5", max_length=512)[0], TEXTS, max_epochs=0)
    assert task.processor.block_size().length == 568
    example = task.processor.block_example(Stream.of([300] * 568), np.random.default_rng(0))
    assert (example.inputs[0].source_length, len(example.target)) == (512, 114)


def test_validation_masks_are_fixed_and_training_masks_are_not():
    task, data = variant("mlm")[0], TextDataModule(PROSE, val_size=5)
    data.prepare(task, ["train", "val"])
    train = data.splits["train"].examples
    assert [e.inputs for e in train(1)] == [e.inputs for e in train(1)] != [e.inputs for e in train(2)]
    assert trainer().validate(task, data, verbose=False) == trainer().validate(task, data, verbose=False)
    assert task.scores["count"] == 5
    assert task.scores["perplexity"] == pytest.approx(np.exp(task.scores["loss"]))


@pytest.mark.parametrize(
    ("name", "module", "records"),
    [
        ("mlm", NerModule, DOCUMENTS),
        ("mlm", Seq2SeqModule, PAIRS),
        ("spans-mt5", Seq2SeqModule, PAIRS),
        ("clm", ClmModule, TEXTS),
        ("seq2seq-bart", SpanCorruptionModule, TEXTS),
    ],
)
def test_any_model_can_be_the_pretrained_model_of_the_next_run(tmp_path, name, module, records):
    first = fit(*variant(name))
    first.save(tmp_path / "first")
    second = fit(module(tmp_path / "first", max_length=16), records, max_epochs=0)
    for key, tensor in first.state_dict().items():
        if key in second.state_dict():
            assert_close(second.state_dict()[key][tuple(map(slice, tensor.shape))], tensor)
        else:
            assert key.startswith("lm_head")
    fit(second, records).save(tmp_path / "second")
    assert load(tmp_path / "second").predict(["你[MASK]"]) == second.predict(["你[MASK]"])


@pytest.mark.parametrize("kind", ["sentencepiece", "bpe"])
def test_our_encoder_takes_any_tokenizer(kind):
    for module, records in ((MlmModule, TEXTS), (NerModule, DOCUMENTS), (Seq2SeqModule, PAIRS)):
        task = fit(module(None, config=TINY, tokenizer={"kind": kind}, max_length=16), records)
        assert task.tokenizer.kind == kind
        assert np.isfinite(task.scores["loss"])
