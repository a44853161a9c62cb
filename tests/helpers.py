"""Tiny models and data that the tests share."""

import csv
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import lightning
import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

import lit_s2s
from lit_s2s.distributed import unsharded
from lit_s2s.errors import Stopped
from lit_s2s.training.run import Run

ROOT = Path(__file__).parents[1]
SCORE = re.compile(r'"(?:score|label|embedding)": (\[[-\d., e]+\]|-?\d+\.[\de-]+)')
TINY = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 24,
    "hidden_dropout_prob": 0.0,
    "attention_probs_dropout_prob": 0.0,
    "initializer_range": 0.3,
}
TINY_OVERRIDES = ["model.pretrained=null", "trainer.precision=32", *(f"model.config.{k}={v}" for k, v in TINY.items())]
TOKENS = [
    *("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"),
    *"你好再见今天下雨雪我爱的夜景北京上海大学在去买量子退火张三工作了，。",
    *("##景", "new", "york", "iphone", "##12", "the", "cat", "量子退火", "北京", "-", ",", ".", "ls", "svm"),
]
PAIRS = [
    {"source": "今天下雨我在北京大学", "target": "下雨"},
    {"source": "你好", "target": "再见再见再见再见"},
    {"source": "我爱上海的夜景" * 6, "target": "夜景"},
    {"source": "张三去买", "target": "买"},
    {"source": "北京今天下雪", "target": "北京下雪了"},
    {"source": "我在上海工作", "target": "上海"},
    {"source": "好", "target": "你好"},
]


def document(text, *entities):
    return {"text": text, "entities": [dict(zip(("start", "end", "label"), e, strict=True)) for e in entities]}


DOCUMENTS = [
    document("张三在北京工作", (0, 2, "PER"), (3, 5, "LOC")),
    document("今天下雨"),
    document("我爱上海的夜景" * 6, *((2 + 7 * n, 4 + 7 * n, "LOC") for n in range(6))),
    document("北京大学在北京", (0, 4, "ORG"), (5, 7, "LOC")),
    document("张三去上海", (0, 2, "PER"), (3, 5, "LOC")),
    document("好"),
    document("上海大学的张三", (0, 4, "ORG"), (5, 7, "PER")),
]

TEXTS = [{"text": pair["source"] + "，" + pair["target"] + "。"} for pair in PAIRS]
CLASSIFIED = [{"text": pair["source"], "label": "短" if len(pair["source"]) < 5 else "长"} for pair in PAIRS]
TAGGED = [{"text": d["text"], "label": sorted({e["label"] for e in d["entities"]})} for d in DOCUMENTS]
GRADED = [{"text": pair["source"], "text_pair": pair["target"], "label": n / 2} for n, pair in enumerate(PAIRS)]
MATCHED = [{"text": pair["source"], "text_pair": pair["target"]} for pair in PAIRS]


def related(text, *triples):
    return {"text": text, "triples": [dict(zip(("subject", "predicate", "object"), t, strict=True)) for t in triples]}


RELATED = [
    related("张三在北京工作", ("张三", "在", "北京"), ("张三", "工作", "北京")),
    related("今天下雨"),
    related("我爱上海的夜景" + "，今天下雪" * 5, ("我", "爱", "夜景"), ("夜景", "在", "上海")),
    related("北京大学在北京", ("北京大学", "在", "北京")),
    related("张三去上海", ("张三", "在", "上海")),
    related("好"),
    related("上海大学的张三", ("张三", "工作", "上海大学"), ("上海大学", "在", "上海")),
]

_T5 = {
    "d_model": 16,
    "d_kv": 8,
    "d_ff": 24,
    "num_layers": 2,
    "num_decoder_layers": 2,
    "num_heads": 2,
    "dropout_rate": 0.0,
}
_BART_SIDE = {"layers": 2, "attention_heads": 2, "ffn_dim": 24}
TINY_OF = {
    "t5": _T5,
    "mt5": _T5,
    "bart": {"d_model": 16, "dropout": 0.0, "init_std": 0.3}
    | {f"{side}_{name}": value for side in ("encoder", "decoder") for name, value in _BART_SIDE.items()},
    "gpt2": {"n_embd": 16, "n_layer": 2, "n_head": 2, "initializer_range": 0.3}
    | {f"{name}_pdrop": 0.0 for name in ("resid", "embd", "attn")},
}
_SHORT = {"max_length": 6, "decode": {"max_length": 4}}

# Every task passes the same checks, in each of these forms: module, its arguments, records.
VARIANTS = {
    "unilm-bert": (lit_s2s.Seq2SeqModule, {"max_target_length": 10}, PAIRS),
    "unilm-nezha": (lit_s2s.Seq2SeqModule, {"architecture": "nezha", "max_target_length": 10}, PAIRS),
    "seq2seq-t5": (lit_s2s.Seq2SeqModule, {"architecture": "t5", "max_target_length": 5}, PAIRS),
    "seq2seq-bart": (lit_s2s.Seq2SeqModule, {"architecture": "bart", "max_target_length": 5}, PAIRS),
    "seq2seq-gpt2": (lit_s2s.Seq2SeqModule, {"architecture": "gpt2", "max_target_length": 5}, PAIRS),
    "crf": (lit_s2s.NerModule, {"max_length": 20}, DOCUMENTS),
    "softmax-roformer": (lit_s2s.NerModule, {"head": "softmax", "architecture": "roformer"}, DOCUMENTS),
    "pointer": (lit_s2s.NerModule, {"head": "global_pointer"}, DOCUMENTS),
    "crf-electra": (lit_s2s.NerModule, {"architecture": "electra"}, DOCUMENTS),
    "mlm": (lit_s2s.MlmModule, {"max_length": 16}, TEXTS),
    "clm": (lit_s2s.ClmModule, {"architecture": "gpt2", **_SHORT}, TEXTS),
    "spans-mt5": (lit_s2s.SpanCorruptionModule, {"architecture": "mt5", **_SHORT}, TEXTS),
    "classify": (lit_s2s.ClassifyModule, {}, CLASSIFIED),
    "multi-label-nezha": (lit_s2s.ClassifyModule, {"architecture": "nezha"}, TAGGED),
    "regression-electra": (lit_s2s.ClassifyModule, {"architecture": "electra", "max_length": 20}, GRADED),
    "relation": (lit_s2s.RelationModule, {"max_length": 20}, RELATED),
    "gplinker": (lit_s2s.RelationModule, {"head": "gplinker", "max_length": 20}, RELATED),
    "cosent": (lit_s2s.EmbedModule, {}, GRADED),
    "in-batch-electra": (lit_s2s.EmbedModule, {"architecture": "electra", "pooling": "cls"}, MATCHED),
    "simbert": (lit_s2s.SimbertModule, {"decode": {"max_length": 4}}, MATCHED),
}
CONTRASTIVE = ("cosent", "in-batch-electra", "simbert")


def variant(name, config=None, dropout=0.0, **arguments):
    """A task that is not built yet, and its records."""
    module, own, records = VARIANTS[name]
    tiny = TINY_OF.get(own.get("architecture"), TINY)
    tiny = {key: dropout if "drop" in key else value for key, value in tiny.items()}
    torch.manual_seed(0)
    return module(None, config=tiny | (config or {}), **(own | arguments)), records


def trainer(**arguments):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    short = {"enable_model_summary": False, "num_sanity_val_steps": 0, "max_epochs": 1, "accelerator": "cpu"}
    return lightning.Trainer(**(quiet | short | arguments))


def fit(task, records, batch_size=4, **arguments):
    trainer(**arguments).fit(task, lit_s2s.TextDataModule(records, records, batch_size=batch_size))
    return task


def new_run(
    name, folder, *, batch_size=2, dropout=0.2, optim=None, checkpoint=None, callbacks=(), arguments=None, **settings
):
    """A whole run as the command makes it, which resumes if the folder holds one. Keywords are the Trainer's."""
    optim = {"lr": 0.01, **(optim or {})}
    task, records = variant(name, dropout=dropout, optim=optim, **(arguments or {}))
    own = {"accelerator": "cpu", "max_epochs": 2, "log_every_n_steps": 2, "gradient_clip_val": 1.0}
    config = {"output_dir": str(folder), "resume": True, "seed": 0, "optim": optim, "checkpoint": checkpoint or {}}
    config["trainer"] = own | {"num_sanity_val_steps": 0} | settings
    data = lit_s2s.TextDataModule(records, records[:3], batch_size=batch_size, eval_batch_size=2, seed=0)
    return Run(task, data, config, json.dumps(config), callbacks)


class At(lightning.Callback):
    """Does something in the middle of a step, or of the validation after it."""

    def __init__(self, step, action, *, validating=False):
        self.step, self.action, self.validating = step, action, validating

    def on_before_backward(self, trainer, task, loss):
        if trainer.global_step + 1 == self.step and not self.validating:
            self.action()

    def on_validation_batch_start(self, trainer, *_):
        if trainer.global_step == self.step and self.validating:
            self.action()


def terminate():
    os.kill(os.getpid(), signal.SIGTERM)


def stopped(run, step, action=terminate, *, validating=False, by=Stopped):
    run.trainer.callbacks.append(At(step, action, validating=validating))
    with pytest.raises(by) as caught:
        run.fit()
    return caught.value


def outcome(folder):
    """All that a run leaves, less its speed."""
    folder = Path(folder)
    with (folder / "logs" / "metrics.csv").open(encoding="utf-8-sig") as file:
        rows = [{k: float(v) for k, v in row.items() if v and "second" not in k} for row in csv.DictReader(file)]
    return {
        "last": torch.load(folder / "checkpoints" / "last.ckpt", weights_only=True)["state_dict"],
        "best": load_file(folder / "model" / "model.safetensors"),
        "metrics": json.loads((folder / "metrics.json").read_text(encoding="utf-8")),
        "log": rows,
    }


class Gradients(lightning.Callback):
    """Keeps the gradients of each optimizer step."""

    def __init__(self):
        self.steps = []

    def on_before_optimizer_step(self, trainer, task, optimizer):
        self.steps.append({name: unsharded(p.grad).clone() for name, p in task.named_parameters() if p.requires_grad})


def write_vocabulary(folder, tokens=TOKENS):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "vocab.txt").write_text("\n".join(tokens) + "\n", encoding="utf-8")
    return folder / "vocab.txt"


def shaken(model):
    """With no bias at zero and no norm at the identity, a tensor that is loaded wrongly shows."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * 0.1 * parameter.requires_grad)
    return model.eval()


def published(folder, kind="BertForPreTraining", **config):
    """A tiny random checkpoint as transformers writes it; gives the transformers model."""
    import transformers

    model_class = getattr(transformers, kind)
    tiny = TINY_OF.get(model_class.config_class.model_type, TINY)
    model = shaken(model_class(model_class.config_class(**({"vocab_size": len(TOKENS)} | tiny | config))))
    model.save_pretrained(folder)
    write_vocabulary(folder)
    return model


def trained(name, folder):
    """Saves a model that gets most of its records right, and gives those."""
    rate = 0.004 if name == "classify" else 0.02  # at the higher one its tanh saturates
    task, records = variant(name, optim={"lr": rate, "head_lr": rate})
    fit(task, records, batch_size=7, max_epochs=50, limit_val_batches=0).save(folder)
    return records


def write_jsonl(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records), encoding="utf-8")
    return path


class Finished(NamedTuple):
    status: int
    out: str
    err: str

    def records(self):
        assert self.status == 0, self.err
        return [json.loads(line) for line in self.out.splitlines()]


def start(*arguments, cwd=None, **environment):
    """A real process, in a group of its own."""
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")]), **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        start_new_session=True,
    )


def finish(process):
    """It must end by itself. The pipes close only once every process that it started has ended too."""
    try:
        out, err = process.communicate(timeout=400)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        raise
    return Finished(process.returncode, out, err)


def python(*arguments, cwd=None, **environment):
    return finish(start(*arguments, cwd=cwd, **environment))


def assert_same_predictions(first, second):
    """Equal, but for the last digit of a score."""
    texts = [json.dumps(predictions) for predictions in (first, second)]
    assert SCORE.sub("", texts[0]) == SCORE.sub("", texts[1]), (first, second)
    assert_close(*([json.loads(score) for score in SCORE.findall(text)] for text in texts), atol=1.5e-4, rtol=0)
