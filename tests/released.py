"""Records what a release offers and writes, for later releases to be tested against.

Run it once, with that release on the path: ``PYTHONPATH=RELEASE python tests/released.py tests/formats/VERSION``.
"""

import contextlib
import inspect
import io
import json
import os
import re
import shutil
import signal
import sys
from itertools import count
from pathlib import Path

import yaml
from helpers import CLASSIFIED, DOCUMENTS, PAIRS, RELATED, TEXTS, write_jsonl
from torch.optim.optimizer import register_optimizer_step_post_hook

import lit_s2s
from lit_s2s.cli.main import main

METHODS = ("save", "predict", "embed", "collate", "forward", "load_from_checkpoint", "decode", "marginals", "update")
COMMANDS = (
    "predict",
    "evaluate",
    "inspect",
    "export",
    "import",
    *(f"tokenizer {x}" for x in ("train", "trim", "extend")),
)
RECORDS = {"seq2seq": PAIRS, "ner": DOCUMENTS, "classify": CLASSIFIED, "relation": RELATED}
RECORDS |= dict.fromkeys(("mlm", "clm", "span_corruption"), TEXTS)

_BERT = "{hidden_size:8,num_hidden_layers:1,num_attention_heads:2,intermediate_size:8,max_position_embeddings:64}"
_T5 = "{d_model:8,d_kv:4,d_ff:8,num_layers:1,num_decoder_layers:1,num_heads:2}"
_RUNS = {
    "seq2seq": [f"model.config={_BERT}", "model=nezha", "data.max_target_length=8", "task.label_smoothing=0.1"],
    "ner": [f"model.config={_BERT}", "optim.ema=0.9", "optim.fgm=0.3"],
    "classify": [f"model.config={_BERT}", "checkpoint.patience=2", "trainer.max_epochs=9"],
    "relation": [f"model.config={_BERT}", "trainer.accumulate_grad_batches=2"],
    "mlm": [f"model.config={_BERT}", "data.max_length=12"],
    "clm": ["model.config={n_embd:8,n_layer:1,n_head:2,n_positions:64}", "data.max_length=6"],
    "span_corruption": [f"model.config={_T5}", "data.max_length=8"],
}


def output(*arguments):
    """What ``lit-s2s`` prints."""
    typed, sys.argv = sys.argv, ["lit-s2s", *arguments]
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.suppress(SystemExit):
        main()
    sys.argv = typed
    return out.getvalue()


def parameters(*functions):
    """Each parameter's position, if it has one, and its default. A ``**keywords`` goes on to the next function."""
    found = {}
    for function in functions:
        own = list(inspect.signature(function).parameters.values())
        for position, parameter in enumerate(own):
            if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                is_keyword = parameter.kind is parameter.KEYWORD_ONLY or function is not functions[0]
                default = "required" if parameter.default is parameter.empty else repr(parameter.default)
                found.setdefault(parameter.name, f"{'keyword' if is_keyword else position} = {default}")
        if own[-1].kind is not own[-1].VAR_KEYWORD:
            break
    return found


def interface():
    """The Python names with their signatures, each command's flags, and each task's config keys."""
    python = {}
    for name in lit_s2s.__all__:
        value = getattr(lit_s2s, name)
        if not inspect.isclass(value):
            python[name] = parameters(value)
            continue
        ours = [base for base in value.__mro__ if base.__module__.startswith("lit_s2s") and "__init__" in vars(base)]
        python[name] = parameters(*(base.__init__ for base in ours or [value]))
        for method in METHODS:
            if getattr(getattr(value, method, None), "__module__", "").startswith("lit_s2s"):
                python[f"{name}.{method}"] = parameters(getattr(value, method))
    flags = {name: sorted(set(re.findall(r"--[a-z-]+", output(*name.split(), "--help")))) for name in COMMANDS}
    configs = {task: yaml.safe_load(output("train", f"task={task}", "--cfg", "job")) for task in RECORDS}
    return {"python": python, "flags": flags, "configs": configs}


def write_runs(task):
    """A run that SIGTERM stops in its second epoch, and what the same command gives when nothing stops it."""
    write_jsonl(Path("data.jsonl"), RECORDS[task])
    command = ["train", f"task={task}", "model.pretrained=null", "data.train=data.jsonl", "data.val=data.jsonl"]
    command += ["data.batch_size=2", "optim.lr=0.01", "trainer.precision=32", "trainer.log_every_n_steps=2"]
    command += ["resume=true", *_RUNS[task]]
    output(*command, "output_dir=unbroken")
    rows = Path("unbroken/logs/metrics.csv").read_text(encoding="utf-8-sig").splitlines()
    stop = next(int(row.split(",")[0]) for row in rows[1:] if not row.split(",")[1]) + 1
    steps = count(1)
    with register_optimizer_step_post_hook(lambda *_: next(steps) == stop and os.kill(os.getpid(), signal.SIGTERM)):
        output(*command, "output_dir=run")
    model, inputs = lit_s2s.load("run"), ["张三在[MASK]京工作", "今天下雨"]
    expected = {"command": command, "inputs": inputs, "predictions": model.predict(inputs)}
    expected |= {"metrics": json.loads(Path("unbroken/metrics.json").read_text(encoding="utf-8"))}
    expected |= {"last_step": int(rows[-1].split(",")[0])}
    expected |= {"last_vector": lit_s2s.load("unbroken/checkpoints/last.ckpt").embed("北京")[0].tolist()}
    Path("expected.json").write_text(json.dumps(expected, ensure_ascii=False) + "\n", encoding="utf-8")
    shutil.rmtree("unbroken")


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    (folder / "interface.json").write_text(json.dumps(interface(), indent=1) + "\n", encoding="utf-8")
    for name in RECORDS:
        (folder / "stopped" / name).mkdir(parents=True)
        os.chdir(folder / "stopped" / name)
        write_runs(name)
