import json
import shutil

import pytest
import torch
from helpers import ROOT, TOKENS, published, variant, write_vocabulary
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

import lit_s2s
from lit_s2s import InputError, load_encoder
from lit_s2s.nn.packing import pack
from lit_s2s.processing.base import Tokens

REFERENCES = ROOT / "tests" / "references"
CLOSE = {"atol": 1e-4, "rtol": 0}


@pytest.fixture(scope="module")
def inputs():
    return load_file(REFERENCES / "nezha_outputs.safetensors")


def packed(inputs, unilm=False):
    rows = zip(inputs["ids"].tolist(), inputs["mask"].sum(1).tolist(), (inputs["segments"] == 0).sum(1), strict=True)
    return pack([Tokens(ids[:length], range(length), int(prefix) if unilm else None) for ids, length, prefix in rows])


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("BertModel", {}),
        ("BertModel", {"hidden_act": "gelu_new", "layer_norm_eps": 1e-3}),
        ("RoFormerModel", {}),
        ("RoFormerModel", {"rotary_value": True, "embedding_size": 8}),
    ],
)
def test_equals_transformers_padded_and_packed(tmp_path, inputs, kind, config):
    reference, encoder = published(tmp_path, kind, **config), load_encoder(tmp_path)
    ids, mask, segments = inputs["ids"], inputs["mask"], inputs["segments"]
    arguments = {"attention_mask": mask, "token_type_ids": segments, "output_hidden_states": True}
    for ours, theirs in zip(
        encoder(ids, **arguments).hidden_states, reference(ids, **arguments).hidden_states, strict=True
    ):
        assert_close(ours[mask.bool()], theirs[mask.bool()], **CLOSE)
    assert_close(encoder.encode(packed(inputs)), reference(ids, mask).last_hidden_state[mask.bool()], **CLOSE)


def test_nezha_equals_transformers_4(tmp_path, inputs):
    real = inputs["mask"].bool()
    hidden = load_encoder(REFERENCES / "nezha")(inputs["ids"], inputs["mask"], inputs["segments"]).last_hidden_state
    assert_close(hidden[real], inputs["hidden"][real], **CLOSE)

    task = lit_s2s.Seq2SeqModule(REFERENCES / "nezha", tokenizer={"path": str(write_vocabulary(tmp_path, TOKENS[:40]))})
    task.eval().configure_model()
    logits = task.lm_head.output_layer().logits(task.lm_head(task.backbone.encode(packed(inputs, unilm=True))))
    assert_close(logits, inputs["unilm_logits"][real], **CLOSE)


def test_huawei_layout_with_stored_tables(tmp_path, inputs):
    config = json.loads((REFERENCES / "nezha" / "config.json").read_text())
    del config["model_type"], config["layer_norm_eps"]
    (tmp_path / "bert_config.json").write_text(json.dumps(config | {"use_relative_position": True}))
    tensors = load_file(REFERENCES / "nezha" / "model.safetensors")
    tensors["nezha.encoder.layer.0.attention.self.relative_positions_encoding.positions_encoding"] = torch.ones(9, 9, 8)
    torch.save({name.replace("nezha.", "bert."): x for name, x in tensors.items()}, tmp_path / "pytorch_model.bin")
    hidden = load_encoder(tmp_path)(inputs["ids"][:1], token_type_ids=inputs["segments"][:1]).last_hidden_state
    assert_close(hidden, inputs["hidden"][:1], **CLOSE)


def test_nezha_has_no_length_limit_and_no_table_to_save():
    short, long = (load_encoder(REFERENCES / "nezha", max_position_embeddings=n) for n in (512, 4096))
    assert [x.shape for x in short.state_dict().values()] == [x.shape for x in long.state_dict().values()]
    assert not list(short.buffers())
    assert short(torch.randint(40, (1, 1500))).last_hidden_state.isfinite().all()


@pytest.mark.parametrize(
    "rename",
    [
        lambda name: name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta"),
        lambda name: name.removeprefix("bert."),
        lambda name: "module." + name,
    ],
)
def test_key_layouts(tmp_path, inputs, rename):
    expected = published(tmp_path).bert(inputs["ids"]).last_hidden_state
    file = tmp_path / "model.safetensors"
    torch.save({rename(name): tensor for name, tensor in load_file(file).items()}, tmp_path / "pytorch_model.bin")
    file.unlink()
    assert_close(load_encoder(tmp_path)(inputs["ids"]).last_hidden_state, expected, **CLOSE)


@pytest.mark.parametrize("kind", ["BertModel", "ElectraModel"])
def test_a_missing_tensor_is_named(tmp_path, kind):
    published(tmp_path / "whole", kind)
    tensors = load_file(tmp_path / "whole" / "model.safetensors")
    del tensors["encoder.layer.1.attention.self.key.bias"]
    save_file(tensors, tmp_path / "model.safetensors")
    shutil.copy(tmp_path / "whole" / "config.json", tmp_path)
    with pytest.raises(InputError, match=r"encoder.layer.1.attention.self.key.bias is missing"):
        load_encoder(tmp_path)


def test_pickled_objects_are_refused(tmp_path):
    model = published(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    torch.save(model, tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match="never unpickle"):
        load_encoder(tmp_path)


def test_overrides_keep_learned_rows(tmp_path, inputs):
    reference = published(tmp_path, "BertModel", max_position_embeddings=16)
    short = inputs["ids"][:, :16]
    larger = load_encoder(tmp_path, max_position_embeddings=200, vocab_size=500)
    hierarchical = load_encoder(tmp_path, positions="hierarchical")
    for encoder in (larger, hierarchical):
        assert_close(encoder(short).last_hidden_state, reference(short).last_hidden_state, **CLOSE)
    assert_close(larger(inputs["ids"]).last_hidden_state, hierarchical(inputs["ids"]).last_hidden_state, **CLOSE)
    rows = reference.embeddings.position_embeddings.weight
    basis = (rows - 0.4 * rows[0]) / 0.6
    assert_close(larger.embeddings.positions.weight[16 * 3 + 5], 0.4 * basis[3] + 0.6 * basis[5])

    with pytest.raises(InputError, match="16 positions"):
        load_encoder(tmp_path)(inputs["ids"])
    with pytest.raises(InputError, match=r"Did you mean config\['max_position_embeddings"):
        load_encoder(tmp_path, max_positon_embeddings=32)
    with pytest.raises(InputError, match="gives shape"):
        load_encoder(tmp_path, intermediate_size=48)


def test_weights_that_cannot_be_had_name_the_ways_out():
    with pytest.raises(InputError, match=r"folder.*HF_ENDPOINT.*pretrained=None"):
        load_encoder("nobody/no-such-model")


def test_attention_with_dropout_is_the_same_attention(tmp_path, inputs):
    published(tmp_path, "BertModel")
    almost_none = load_encoder(tmp_path, attention_probs_dropout_prob=1e-9)
    batch = packed(inputs, unilm=True)
    assert_close(almost_none.train().encode(batch), almost_none.eval().encode(batch), **CLOSE)


def test_blocks_hold_little_padding():
    lengths = [500, *range(5, 120, 3)]
    batch = pack([Tokens([1] * length, []) for length in lengths])
    assert len(batch.blocks) <= 6
    assert len(batch.ids) == sum(lengths) > len(batch.to_blocks) / 1.4


def test_from_scratch_needs_data_for_its_vocabulary():
    with pytest.raises(InputError, match="vocabulary from its training data"):
        variant("unilm-bert")[0].predict(["好"])
