import csv
import json
import os
import re
import shutil

import pytest
import torch
import yaml
from helpers import DOCUMENTS, PAIRS, ROOT, TINY_OVERRIDES, fit, published, python, variant, write_jsonl
from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser
from safetensors.torch import load_file
from torch.testing import assert_close

import lit_s2s
from lit_s2s.cli.job import build_task
from lit_s2s.cli.launch import resolve
from lit_s2s.cli.main import lightning
from lit_s2s.cli.overrides import rewrite
from lit_s2s.schema import TASK_SETTINGS
from lit_s2s.validation import flatten

DROPOUT = ["model.config.hidden_dropout_prob=0.2", "model.config.attention_probs_dropout_prob=0.2"]


@pytest.fixture
def train(cli, tmp_path):
    write_jsonl(tmp_path / "seq2seq.jsonl", PAIRS)
    write_jsonl(tmp_path / "ner.jsonl", DOCUMENTS)

    def run(*settings, task="seq2seq", status=0):
        data = [f"task={task}", f"data.train={task}.jsonl", f"data.val={task}.jsonl", "data.batch_size=2"]
        short = ["data.max_target_length=10", "output_dir=run"]
        done = cli("train", *TINY_OVERRIDES, *data, *short, *settings)
        assert done.status == status, done.err
        return done

    return run


def weights(checkpoint):
    return torch.load(checkpoint, weights_only=True)["state_dict"]


def test_what_reading_the_test_set_finds_is_reported_once(train, tmp_path):
    (tmp_path / "test.tsv").write_text("今天下雨\t下雨\n", encoding="utf-8")
    done = train("data.test=test.tsv", "trainer.max_steps=1")
    assert done.err.count("files with no header") == 1
    assert "test: count 1" in done.out


def test_resume_with_no_folder_named_says_that_it_starts_a_new_run(cli, tmp_path):
    write_jsonl(tmp_path / "a.jsonl", DOCUMENTS)
    settings = ["task=ner", "data.train=a.jsonl", "trainer.max_steps=1", "trainer.logger=false", "resume=true"]
    done = cli("train", *TINY_OVERRIDES, *settings)
    assert (done.status, "name its folder as output_dir" in done.err) == (0, True)


def test_the_run_folder(train, cli, tmp_path):
    done = train("checkpoint.every_n_train_steps=3", "checkpoint.keep=3", "optim.lr=0.01", "decode.beams=2")
    run = tmp_path / "run"
    assert {path.name for path in run.iterdir()} == {
        "config.yaml",
        "metrics.json",
        "checkpoints",
        "model",
        "logs",
        "report.html",
    }
    kept = ["last.ckpt", "step-00000008.ckpt", "step-00000009.ckpt", "step-00000012.ckpt"]
    assert sorted(path.name for path in (run / "checkpoints").iterdir()) == kept
    assert "(unit: character)" in done.out

    metrics = json.loads((run / "metrics.json").read_text())
    with (run / "logs" / "metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert metrics["val/rougeL"] == max(float(row["val/rougeL"]) for row in rows if row["val/rougeL"])
    assert sum(bool(row["train/loss"]) for row in rows) == 1
    (scores,) = cli("evaluate", "run/model", "seq2seq.jsonl").records()
    assert scores == pytest.approx({name[4:]: value for name, value in metrics.items()} | {"unit": "character"})

    texts = ["你好,世界", "今天"]
    written = cli("predict", "run/model", "--text", *texts, "--top-k", 5, "--results", 2).records()
    assert written == lit_s2s.load(run / "model").predict(texts, top_k=5, results=2)
    assert len(cli("predict", "run/checkpoints/last.ckpt", "--input", "seq2seq.jsonl").records()) == 7

    assert cli("train", "run/config.yaml", "output_dir=again").status == 0
    assert_close(weights("again/checkpoints/last.ckpt"), weights("run/checkpoints/last.ckpt"), atol=0, rtol=0)
    assert "resume=true" in train(status=1).err


def test_a_run_cut_short_by_max_steps_validates_and_can_be_extended(train, tmp_path):
    settings = [*DROPOUT, "optim.schedule=constant", "optim.warmup=0", "optim.lr=0.01"]
    assert "Step 2: validation" in train(*settings, "trainer.max_steps=2").err
    train(*settings, "trainer.max_steps=14", "resume=true")
    finished = (tmp_path / "run" / "metrics.json").read_text()
    train(*settings, "trainer.max_steps=14", "resume=true")
    assert (tmp_path / "run" / "metrics.json").read_text() == finished
    train(*settings, "trainer.max_steps=14", "output_dir=whole")
    assert_close(weights("run/checkpoints/last.ckpt"), weights("whole/checkpoints/last.ckpt"), atol=0, rtol=0)


def test_the_best_model_has_the_averaged_weights_and_needs_no_other_file(train, cli, tmp_path):
    published(tmp_path / "base")
    done = train(
        "model.pretrained=base",
        "optim.ema=0.9",
        "optim.lr=0.01",
        "checkpoint.monitor=val/loss",
        "trainer.max_epochs=8",
        task="ner",
    )
    assert [line.split()[-1] for line in done.out.splitlines()[1:5]] == ["type", "LOC", "ORG", "PER"]
    assert_close(load_file("run/model/model.safetensors"), weights("run/checkpoints/last.ckpt"), atol=0, rtol=0)
    before = cli("predict", "run/model", "--text", "张三在北京工作").records()
    assert before[0]["entities"]
    for folder in ("base", "run/checkpoints"):
        shutil.rmtree(folder)
    (tmp_path / "ner.jsonl").unlink()
    (tmp_path / "run" / "model").rename("模型")
    assert cli("predict", "模型", "--text", "张三在北京工作").records() == before
    assert "generates no text" in cli("predict", "模型", "--text", "好", "--beams", 3).err


def test_patience_stops_early(train):
    done = train("optim.lr=0", "checkpoint.patience=2", "trainer.max_epochs=9")
    assert done.err.count("validation") == 3


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("data.batchsize=4", "Did you mean data.batch_size?"),
        ("+optim.lrr=1", "Did you mean optim.lr?"),
        ("trainer.max_epoch=1", "Did you mean trainer.max_epochs?"),
        ("+model.config.hiden_size=8", "Did you mean model.config.hidden_size?"),
        ("model.pretained=x", "Did you mean model.pretrained?"),
        ("task.label_smothing=0.1", "Did you mean task.label_smoothing?"),
        ("decode.beam=2", "Did you mean decode.beams?"),
        ("sed=1", "Did you mean seed=1?"),
        ("model=nezah", "Did you mean model=nezha?"),
        ("checkpoint.monitor=rouge-l", "Did you mean rouge"),
        ("data.batch_size=many", "must be a whole number"),
        ("data.batch_size=0", "must be at least 1"),
        ("optim.lr=1e-3,1e-4", "must be a number"),
        ("data=x.jsonl", "must be a group of settings"),
        ("trainer.devices=0", "Lightning refuses"),
        ("model.config.hidden_size=15", "multiple of 2"),
        ("model.pretrained=nobody/nothing", "HF_ENDPOINT"),
        ("data.val=没有.jsonl", "没有.jsonl: there is no such file"),
        ("data.val=ner.jsonl", "ner.jsonl:1: no target field"),
        ("data.train=2024", "2024: there is no such file"),
        ("trainer.accumulate_grad_batches=0", "must be at least 1"),
        ("trainer.strategy=ddp_fork", "is for notebooks"),
        ("model.architecture=gpt3", "no text model of the type"),
        ("data.train=null", "without data.train"),
    ],
)
def test_a_bad_setting_gets_one_message_and_leaves_no_folder(train, tmp_path, setting, message):
    done = train(setting, status=1)
    assert message in done.err
    assert len(done.err.splitlines()) == 1
    assert not (tmp_path / "run").exists()


def test_bad_data_is_reported_before_the_model_is_looked_for(train, tmp_path):
    (tmp_path / "bad.jsonl").write_text('{"source": "a", "target": "b"}\n{oops}\n')
    assert "bad.jsonl:2" in train("data.train=bad.jsonl", "model.pretrained=nobody/nothing", status=1).err


def test_a_diverged_run_fails(train, tmp_path):
    for validation in (1.0, 0):
        settings = ("optim.lr=1e30", f"trainer.limit_val_batches={validation}", "resume=true")
        assert "Lower optim.lr" in train(*settings, status=1).err
    assert not (tmp_path / "run" / "model").exists()


def test_nothing_of_the_users_is_overwritten(train, cli, tmp_path):
    train("trainer.max_steps=1")
    assert cli("predict", "run", "--input", "ner.jsonl", "--output", "ner.jsonl").status == 1
    with pytest.raises(lit_s2s.InputError, match="Choose a new folder"):
        lit_s2s.load("run").save(tmp_path / "run")
    assert (tmp_path / "run" / "config.yaml").exists()
    (tmp_path / "run" / "model" / "notes.txt").write_text("mine")
    lit_s2s.load("run").save(tmp_path / "run" / "model")
    assert (tmp_path / "run" / "model" / "notes.txt").read_text() == "mine"
    os.mkfifo("pipe")
    pipe = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    assert cli("predict", "run", "--text", "好", "--output", "pipe").status == 0
    assert json.loads(os.read(pipe, 9999))["source"] == "好"


def test_a_newer_format_is_refused(train, cli, tmp_path):
    train("trainer.max_steps=1")
    config = tmp_path / "run" / "model" / "config.json"
    config.write_text(config.read_text().replace('"format_version": 1', '"format_version": 99'))
    assert "Upgrade lit_s2s" in cli("predict", "run", "--text", "好").err


@pytest.mark.parametrize(
    "value",
    ["数据/训练.jsonl", "你好,世界", "epoch=1-step=9.ckpt", "~/a (1).txt", "it's", "a,b", "20250101_1200", "1.10"],
)
def test_values_are_taken_literally(value):
    assert OverridesParser.create().parse_override(rewrite([f"data.train={value}"])[-1]).value() == value


def test_lists_and_sweeps_of_chinese_values():
    parser = OverridesParser.create()
    assert parser.parse_override(rewrite(["data.train=[甲.txt, b.txt]"])[-1]).value() == ["甲.txt", "b.txt"]
    sweep = parser.parse_override(rewrite(["-m", "data.train=甲,乙"])[-2])
    assert list(sweep.sweep_string_iterator()) == ["'甲'", "'乙'"]


CHOICES = ["decode=greedy", *(f"{path.parent.name}={path.stem}" for path in sorted(ROOT.glob("conf/*/*.yaml")))]


@pytest.mark.parametrize("choice", CHOICES)
def test_every_config_composes_and_makes_its_task(choice):
    with initialize_config_dir(str(ROOT / "conf"), version_base="1.3"):
        config = resolve(compose("config", rewrite([choice])[-1:]), [choice])
    if choice == "model=auto":
        with pytest.raises(lit_s2s.InputError, match="Name a hub id or a folder"):
            build_task(config)
        config["model"]["pretrained"] = None
    task = build_task(config)
    assert task.processor_type.record_type.task == config["task"]["name"]
    if choice.startswith("model=") and choice != "model=auto":
        assert sum(parameter.numel() for parameter in fit(task, PAIRS, max_epochs=0).parameters()) < 1e6
    assert config["data"]["train"] or not config["model"]["pretrained"]


@pytest.mark.parametrize(("has_bf16", "precision"), [(False, "32-true"), (True, "bf16-mixed")])
@pytest.mark.parametrize("task", TASK_SETTINGS)
def test_the_demo_trains_at_the_defaults_and_says_what_comes_next(cli, tmp_path, machine, task, has_bf16, precision):
    machine(cpu_bf16=has_bf16)
    done = cli(
        "train",
        f"task={task}",
        "trainer.max_steps=2",
        "trainer.limit_val_batches=1",
        "optim.lr=1e-4",
        "output_dir=demo",
    )
    assert done.status == 0, done.err
    assert done.err.startswith("Demo: no data was named")
    assert f"1 x cpu, {precision}." in done.err
    assert done.out.count(" -> ") >= 5
    assert f"lit-s2s train task={task} data.train=FILE" in done.out
    config = yaml.safe_load((tmp_path / "demo" / "config.yaml").read_text(encoding="utf-8"))
    assert (config["optim"]["lr"], config["model"]["pretrained"]) == (1e-4, None)
    assert sum(parameter.numel() for parameter in lit_s2s.load("demo").parameters()) < 1e6


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"], ["predict", "--help"]])
def test_help_imports_no_torch(arguments):
    done = python("-X", "importtime", "-m", "lit_s2s", *arguments)
    assert "usage: lit-s2s" in done.out
    assert " torch" not in done.err


def test_every_export_resolves():
    assert all(getattr(lit_s2s, name).__name__ == name for name in lit_s2s.__all__)


def test_validation_falls_on_the_same_steps_however_they_are_split(train):
    def steps(*settings):
        return [int(step) for step in re.findall(r"Step (\d+)", train(*settings).err)]

    for parts in (1, 2):
        settings = (f"output_dir={parts}", f"trainer.accumulate_grad_batches={parts}", "trainer.max_epochs=1")
        assert steps(*settings, "trainer.val_check_interval=3") == [3, 4]
    assert steps("output_dir=a", "trainer.val_check_interval=5") == [5, 10, 12]
    assert steps("output_dir=b", "trainer.check_val_every_n_epoch=2") == [8, 12]


def test_resuming_as_another_model_is_refused_and_changes_nothing(train, tmp_path):
    train("trainer.max_steps=1")
    before = (tmp_path / "run" / "config.yaml").read_text()
    assert (
        "model.config.hidden_size was 16 and is now 32"
        in train("resume=true", "model.config.hidden_size=32", status=1).err
    )
    assert (tmp_path / "run" / "config.yaml").read_text() == before


@pytest.mark.parametrize("typed", ["speed=fast", "+speed=fast"])
def test_a_config_group_of_the_user(train, tmp_path, typed):
    (tmp_path / "mine" / "speed").mkdir(parents=True)
    (tmp_path / "mine" / "speed" / "fast.yaml").write_text("# @package _global_\ntrainer: {max_epochs: 1}\n")
    assert train(typed, "decode=greedy", "-cd", "mine").err.count("validation") == 1


def test_each_front_end_spells_a_setting_as_its_user_types_it(train, cli, tmp_path):
    with pytest.raises(lit_s2s.InputError, match=r"^optim\['lr'\] is -1"):
        lit_s2s.NerModule(None, optim={"lr": -1})
    with pytest.raises(lit_s2s.InputError, match="as pretrained, or set pretrained=None"):
        lit_s2s.NerModule()
    assert "Error: optim.lr is -1" in train("optim.lr=-1", status=1).err
    done = cli("fit", "--model", "NerModule", "--model.pretrained", "null", "--model.crf_lr", -1, entry=lightning)
    assert "--model.crf_lr is -1" in done.err
    fit(*variant("unilm-bert")).save("model")
    assert "--top-p is 2.0" in cli("predict", "model", "--text", "好", "--top-p", 2).err
    assert "--field source=NAME" in cli("evaluate", "model", write_jsonl(tmp_path / "b.jsonl", [{"a": 1}])).err


def test_a_file_s_name_is_never_an_interpolation(cli, tmp_path):
    write_jsonl(tmp_path / "p0.jsonl", PAIRS[:3])
    for number, name in enumerate(["p${seed}.jsonl", "a${b}.jsonl", "a${.jsonl"]):
        write_jsonl(tmp_path / name, PAIRS)
        settings = [f"data.train={name}", f"data.val=[{name}]", f"output_dir=run${{seed}}{number}"]
        assert "7 train, 7 val" in cli("train", *TINY_OVERRIDES, "trainer.max_steps=1", *settings).err
        assert (tmp_path / f"run0{number}" / "model").is_dir()
    assert "write \\${ for the characters" in cli("train", "output_dir=a${b}").err


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("--task ner", "task=ner"),
        ("ner", "task=ner"),
        ("--batch-size=8", "data.batch_size=8"),
        ("batch_size=8", "data.batch_size=8"),
        ("--resume seed=1", "resume=true"),
        ("epochs=2", "trainer.max_epochs=2"),
        ("learning_rate=0.1", "optim.lr=0.1"),
        ("model=bert-base-chinese", "model.pretrained=google-bert/bert-base-chinese"),
        ("--model bert-base-chinese", "model.pretrained=google-bert/bert-base-chinese"),
        ("model=hfl/chinese-macbert-base", "model.pretrained=hfl/chinese-macbert-base"),
        ("model=nezah", "model=nezha"),
    ],
)
def test_a_newcomers_spelling_gets_the_right_one(cli, typed, meant):
    done = cli("train", *typed.split())
    assert done.status == 1 and f"Did you mean {meant}?" in done.err


def test_the_help_of_train_is_short_and_its_defaults_are_the_real_ones(cli):
    text, config = cli("train", "--help").out, flatten(yaml.safe_load(cli("train", "--cfg", "job").out))
    stated = dict(re.findall(r"^  ([\w.]+)=(\S+)", text, re.M))
    assert len(text.splitlines()) < 40 and len(stated) == 20
    numbers = {key: float(value) for key, value in stated.items() if value[0].isdigit()}
    assert numbers and numbers == {key: float(config[key]) for key in numbers}
