"""Subclasses as users write them: they train, save, load and predict with their own methods."""

import json
import shutil

import pytest
import torch
from helpers import (
    CLASSIFIED,
    DOCUMENTS,
    PAIRS,
    TINY,
    fit,
    published,
    variant,
)
from torch import nn
from torch.nn.utils import prune
from torch.testing import assert_close

import lit_s2s
from lit_s2s import InputError
from lit_s2s.interop.to_transformers import export
from lit_s2s.nn.heads.ner import TagHead


class Scaled(lit_s2s.ClassifyModule):
    """Layers beside the head, under names that published checkpoints have too; and an argument that it fixes."""

    def __init__(self, pretrained, size, **kwargs):
        super().__init__(pretrained, kind="single_label", **kwargs)
        self.model, self.gamma = nn.Linear(size, 1), nn.Parameter(torch.ones(()))

    def training_step(self, batch, batch_idx):
        return super().training_step(batch, batch_idx) * self.gamma + self.model.bias.sum()


def test_a_subclass_s_own_layers_are_trained_saved_and_never_dropped_in_silence(tmp_path, caplog):
    task = fit(Scaled(None, 3, config=TINY), CLASSIFIED)
    task.save(tmp_path)
    assert task.gamma != 1
    assert_close(lit_s2s.load(tmp_path, module=Scaled).state_dict(), task.state_dict(), atol=0, rtol=0)
    with pytest.raises(InputError, match="does not use, such as gamma"):
        lit_s2s.load(tmp_path, module=lit_s2s.ClassifyModule)
    with pytest.raises(InputError, match="classify model, which NerModule cannot run"):
        lit_s2s.load(tmp_path, module=lit_s2s.NerModule)

    config = json.loads((tmp_path / "config.json").read_text(encoding="utf-8"))
    del config["module"]  # as the first release saved a subclass
    (tmp_path / "config.json").write_text(json.dumps(config), encoding="utf-8")
    assert lit_s2s.load(tmp_path).predict("好") == task.predict("好")
    assert "does not use, such as gamma" in caplog.text


def test_save_refuses_what_load_could_not_open(tmp_path):
    class NeedsModule(lit_s2s.ClassifyModule):
        def __init__(self, extra, **kwargs):
            super().__init__(None, **kwargs)
            self.extra = extra

    edited = fit(*variant("crf"))
    edited.head.emit = nn.Sequential(edited.head.emit)
    for task, message in ((edited, "head.emit"), (fit(NeedsModule(nn.Tanh(), config=TINY), CLASSIFIED), "'extra'")):
        with pytest.raises(InputError, match=message):
            task.save(tmp_path / "model")
    assert not (tmp_path / "model").exists()


class FixedCheckpoint(lit_s2s.NerModule):
    """It chooses its own checkpoint, is built in its constructor, and has a parameter directly on its head."""

    def __init__(self, folder, **kwargs):
        super().__init__(folder, labels=["LOC", "ORG", "PER"], **kwargs)
        self.rows = len(self.tokenizer)
        self.configure_model()

    def build_head(self, spec, backbone):
        return TemperedHead(spec, backbone)

    def predict_step(self, batch):
        return [row | {"checked": True} for row in super().predict_step(batch)]


class TemperedHead(TagHead):
    def __init__(self, spec, backbone):
        super().__init__(spec, backbone)
        self.temperature = nn.Parameter(torch.ones(()))

    def forward(self, hidden, batch):
        return super().forward(hidden, batch) / self.temperature


def test_an_ordinary_subclass_is_trained_saved_and_run_with_its_own_methods(tmp_path, caplog):
    published(tmp_path / "bert")
    task = fit(FixedCheckpoint(tmp_path / "bert"), DOCUMENTS)
    task.save(tmp_path / "model")
    shutil.rmtree(tmp_path / "bert")
    assert task.head.temperature != 1
    expected = task.predict("张三在北京")
    assert expected[0]["checked"]
    for opener in (lit_s2s.load, lit_s2s.Predictor):
        assert opener(tmp_path / "model", module=FixedCheckpoint).predict("张三在北京") == expected
    export(task, tmp_path / "exported")
    assert "only the encoder" in caplog.text


def test_an_overridden_predict_step_gets_the_options_of_the_call_and_pruned_layers_predict():
    class Shouting(lit_s2s.Seq2SeqModule):
        def predict_step(self, batch):
            return [row["prediction"] + "!" for row in super().predict_step(batch)]

    plain = fit(*variant("unilm-bert", dropout=0.5))
    prune.l1_unstructured(plain.backbone.layers[0].up, "weight", 0.5)
    plain(PAIRS)
    expected = plain.train().predict("今天下雨", min_length=3, max_length=3)[0]["prediction"]
    plain.__class__ = Shouting
    assert plain.predict("今天下雨", min_length=3, max_length=3) == [expected + "!"]


class WholeClassifier(nn.Linear, lit_s2s.Head):
    def forward(self, hidden, batch):
        return super().forward(hidden)

    def targets(self, examples):
        return {"labels": (torch.tensor([(example.target or [0])[0] for example in examples]),)}

    def loss(self, scores, batch):
        return nn.functional.cross_entropy(scores, batch.targets["labels"][0], reduction="sum")

    def decode(self, scores, batch):
        return [{int(row.argmax()): float(row.max())} for row in scores.softmax(1)]


def test_a_head_written_whole_is_evaluated_and_its_targets_move():
    class Task(lit_s2s.ClassifyModule):
        def build_head(self, spec, backbone):
            return WholeClassifier(backbone.hidden_size, 2)

    task = fit(Task(None, config=TINY), CLASSIFIED)
    right = [row["label"] == gold["label"] for row, gold in zip(task.predict(CLASSIFIED), CLASSIFIED, strict=True)]
    assert task.scores["accuracy"] == pytest.approx(sum(right) / 7)
    assert task.collate(CLASSIFIED).to("meta").targets["labels"][0].is_meta

    class Generator(lit_s2s.Seq2SeqModule):
        build_head = Task.build_head

    with pytest.raises(InputError, match="must predict tokens"):
        fit(Generator(None, config=TINY), PAIRS)


def test_an_adjusted_language_head_keeps_its_pretrained_tensors(tmp_path, caplog):
    class Gated(lit_s2s.Seq2SeqModule):
        def build_head(self, spec, backbone):
            (head := super().build_head(spec, backbone)).gate = nn.Linear(16, 1)
            return head

    original = published(tmp_path)
    (task := Gated(tmp_path)).configure_model()
    assert_close(task.lm_head.transform.weight, original.cls.predictions.transform.dense.weight)
    assert "has no lm_head.gate.weight" in caplog.text


def test_a_subclass_s_own_plateau_scheduler_is_stepped_once_for_each_epoch():
    class Task(lit_s2s.ClassifyModule):
        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), 0.1)
            self.plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer)
            return {"optimizer": optimizer, "lr_scheduler": {"scheduler": self.plateau, "monitor": "val/loss"}}

    assert fit(Task(None, config=TINY), CLASSIFIED, max_epochs=3).plateau.last_epoch == 3
