import json

import pytest
import torch
import torch.nn.functional as F
from helpers import DOCUMENTS, Gradients, fit, outcome, python, shaken, variant, write_jsonl
from safetensors.torch import load_file
from torch.testing import assert_close

import lit_s2s


@pytest.mark.parametrize("name", ["crf", "classify", "unilm-bert"])
def test_the_gradient_is_that_of_the_loss_written_by_hand(tmp_path, name):
    teacher, records = variant(name)
    shaken(fit(teacher, records, max_epochs=0)).save(tmp_path)
    records = [record for record in records if len(next(iter(record.values()))) < 15]  # with no windows
    student = type(teacher)(tmp_path, config={"num_hidden_layers": 1}, distill_from=tmp_path)
    fit(student, records, max_epochs=0)
    assert_close(student.backbone.layers[0].state_dict(), teacher.backbone.layers[0].state_dict())
    shaken(student)

    total = count = 0
    for record in records:
        batch = student.collate([record])
        own, theirs = (x([record], ["logits"]).logits.log_softmax(-1) for x in (student, teacher))
        both_ways = [F.kl_div(*pair, reduction="sum", log_target=True) for pair in ((own, theirs), (theirs, own))]
        states = [x.backbone.encode(batch.inputs[0]) for x in (student, teacher)]
        total += student([record]).loss * batch.count + sum(both_ways) / 2 + F.mse_loss(*states) * batch.count
        count += batch.count
    expected = torch.autograd.grad(total / count, student.parameters())
    fit(student, records, batch_size=len(records), accumulate_grad_batches=3, callbacks=[kept := Gradients()])
    assert_close(tuple(kept.steps[0].values()), expected, atol=1e-4, rtol=1e-4)


@pytest.fixture
def folder(tmp_path):
    task, records = variant("pointer", optim={"lr": 0.02, "head_lr": 0.02}, max_length=20)
    fit(task, records, batch_size=7, max_epochs=60, limit_val_batches=0).save(tmp_path / "teacher")
    write_jsonl(tmp_path / "gold.jsonl", DOCUMENTS)
    (tmp_path / "texts.txt").write_text("张三在北京工作\n今天\n上海大学的张三\n", encoding="utf-8")
    return tmp_path


STUDENT = ["train", "distill.teacher=teacher", "model.config.num_hidden_layers=1", "distill.data=texts.txt"]
STUDENT += [*(f"data.{split}=gold.jsonl" for split in ("train", "val", "test")), "data.batch_size=4"]
STUDENT += ["trainer.precision=32", "trainer.max_epochs=2", "optim.schedule=constant", "optim.warmup=0"]


def test_the_command_takes_the_rest_from_the_teacher_and_compares_the_two(cli, folder):
    done = cli(*STUDENT, "output_dir=run")
    assert done.status == 0, done.err
    assert "10 train, 7 val" in done.err
    labelled = [json.loads(x) for x in (folder / "run/logs/teacher_labels.jsonl").read_text("utf-8").splitlines()]
    predicted = cli("predict", "teacher", "--input", "texts.txt").records()
    assert [len(row["entities"]) for row in labelled] == [len(row["entities"]) for row in predicted] != [0, 0, 0]

    rows = {line[:16].strip(): line[16:].split() for line in done.out.splitlines()}
    scores = [cli("evaluate", name, "gold.jsonl").records()[0]["f1"] for name in ("teacher", "run")]
    assert rows["val f1"] == rows["test f1"] == [f"{score:.4f}" for score in scores]
    assert min(map(float, rows["records/s"])) > 0

    last = torch.load(folder / "run/checkpoints/last.ckpt", weights_only=True)["state_dict"]
    assert last.keys() == {x for x in load_file(folder / "teacher/model.safetensors") if "layers.1." not in x}
    (folder / "teacher").rename(folder / "gone")
    assert lit_s2s.load(folder / "run").max_length == 20


@pytest.mark.parametrize("file", ["table.csv", "lines.txt"])
def test_unlabelled_text_is_read_with_the_runs_fields_and_encoding(cli, folder, file):
    rows = [{"甲": row["text"], "乙": row["entities"]} for row in DOCUMENTS]
    (folder / "gold.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="ascii")
    (folder / "table.csv").write_text("編號,甲,備註\n1,張三在北京,無\n2,今天,無\n", encoding="big5")
    (folder / "lines.txt").write_text("張三在北京\n今天\n", encoding="big5")
    reading = "data.fields.text=甲", "data.fields.entities=乙", "data.encoding=big5", "data.format=jsonl"
    done = cli(*STUDENT, *reading, f"distill.data={file}", "output_dir=run")
    assert done.status == 0, done.err
    labelled = (folder / "run/logs/teacher_labels.jsonl").read_text("utf-8").splitlines()
    assert [json.loads(line)["text"] for line in labelled] == ["張三在北京", "今天"]


def test_a_limit_on_validation_holds_for_the_teacher_too(cli, folder):
    wrong = [{"text": "上海大学的张三", "entities": [[1, 3, "PER"]]}] * 8
    write_jsonl(folder / "val.jsonl", [*DOCUMENTS, *wrong])
    copy = "model.config.num_hidden_layers=2", "optim.lr=1e-12", "optim.head_lr=1e-12"  # so it scores as its teacher
    scores = []
    for limit in ("1", "1.0"):
        done = cli(
            *STUDENT,
            *copy,
            "data.val=val.jsonl",
            "data.eval_batch_size=4",
            f"trainer.limit_val_batches={limit}",
            f"output_dir=run{limit}",
        )
        scores += [line[16:].split() for line in done.out.splitlines() if line.startswith("val f1")][-1]
    assert scores[0] == scores[1] != scores[2] == scores[3]


@pytest.mark.parametrize(
    "decode", [{"template": "___，__。"}, {"choices": ["你好", "it's", 'a "b", c\\', "${x}", "007"]}]
)
def test_a_student_keeps_its_teachers_decode_settings(cli, tmp_path, decode):
    task, records = variant("unilm-bert", decode=decode)
    fit(task, records, max_epochs=0).save("teacher")
    write_jsonl(tmp_path / "gold.jsonl", records)
    done = cli(*STUDENT[:3], *STUDENT[4:6], "trainer.max_epochs=1", "output_dir=run")
    assert done.status == 0, done.err
    assert lit_s2s.load("run").settings.decode == lit_s2s.load("teacher").settings.decode


def test_two_devices_and_a_resumed_run_give_the_same_student(cli, folder):
    assert cli(*STUDENT, "output_dir=one").status == 0
    done = python("-m", "lit_s2s", *STUDENT, "output_dir=two", "trainer.devices=2", cwd=folder)
    assert done.status == 0, done.err
    assert_close(outcome(folder / "two")["last"], outcome(folder / "one")["last"], atol=2e-4, rtol=0)

    assert cli(*STUDENT[:-3], "trainer.max_epochs=1", *STUDENT[-2:], "output_dir=resumed").status == 0
    assert cli(*STUDENT, "output_dir=resumed", "resume=true").status == 0
    assert_close(outcome(folder / "resumed")["last"], outcome(folder / "one")["last"], atol=0, rtol=0)


@pytest.mark.parametrize(
    ("name", "settings"), [("unilm-nezha", []), ("multi-label-nezha", []), ("classify", ["optim.fgm=0.1"])]
)
def test_other_tasks_learn_from_unlabelled_text_in_bf16(cli, tmp_path, machine, name, settings):
    task, records = variant(name, optim={"lr": 0.02})
    fit(task, records, max_epochs=10, limit_val_batches=0).save("teacher")
    write_jsonl(tmp_path / "gold.jsonl", records)
    (tmp_path / "texts.txt").write_text("你好\n我在上海工作\n", encoding="utf-8")
    machine(cpu_bf16=True)
    done = cli(*STUDENT[:7], *settings, "trainer.max_epochs=1", "output_dir=run")
    assert done.status == 0, done.err
    assert "9 train" in done.err
    assert "bf16-mixed" in done.err


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("task=classify", "this is a ner model"),
        ("task.head=crf", "differ in their head"),
        ("task.labels=[LOC,ORG,PER,NEW]", "differ in their labels"),
        ("distill.teacher=null", "Name one with distill.teacher"),
        ("distill.teacher=nowhere", "there is no such model"),
        ("distill.data=nothing.txt", "nothing.txt"),
    ],
)
def test_a_teacher_that_does_not_fit_is_refused(cli, folder, setting, message):
    done = cli(*STUDENT, setting, "output_dir=run")
    assert done.status == 1
    assert message in done.err
