"""``--output`` on devices, pipes, links and mount points; full disks; and too little memory."""

import gzip
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, TEXTS, TINY_OVERRIDES, finish, fit, python, start, variant, write_jsonl

from lit_s2s.errors import InputError
from lit_s2s.storage.atomic import filling

COMMAND = f"{shlex.quote(sys.executable)} -m lit_s2s"
PREDICT = ["predict", "model", "--text", "好", "--output"]


@pytest.fixture
def model(tmp_path):
    fit(*variant("crf")).save(tmp_path / "model")


def shell(script, folder, *before):
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    command = [*before, "bash", "-c", script]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, encoding="utf-8", timeout=400)


def with_own_mounts(script, folder):
    """The mounts are seen by this script alone."""
    if shell("unshare -rm mount -t tmpfs none .", folder).returncode:
        pytest.skip("this system gives a process no mounts of its own")
    return shell(script, folder, "unshare", "-rm")


def texts(path):
    return [json.loads(line)["text"] for line in Path(path).read_text(encoding="utf-8").splitlines()]


def test_dev_stdout_is_the_shell_s_own_stream(model, tmp_path):
    write_jsonl(tmp_path / "all.jsonl", [{"text": "before"}])
    script = f"""{{ {COMMAND} {" ".join(PREDICT)} /dev/stdout; echo '{{"text": "after"}}'; }} >> all.jsonl"""
    assert shell(script, tmp_path).returncode == 0
    assert texts(tmp_path / "all.jsonl") == ["before", "好", "after"]


def test_modes_and_links_are_kept(cli, model):
    Path("private").write_text("old")
    Path("private").chmod(0o600)
    Path("dangling").symlink_to("new/target")
    Path("linked").write_text("much longer than the prediction\n" * 9)
    Path("short").write_text("a")
    for name in ("linked", "short"):
        os.link(name, f"{name}-too")
    for name in ("private", "dangling", "linked", "short", "model/found.jsonl", "model/found.jsonl", "名" * 85):
        assert cli(*PREDICT, name).status == 0
    assert [texts(name) for name in ("private", "new/target", "linked-too", "short-too")] == [["好"]] * 4
    assert (Path("private").stat().st_mode & 0o777, Path("dangling").is_symlink()) == (0o600, True)
    Path("loop").symlink_to("loop")
    for command in (PREDICT, ["export", "model", "--to", "transformers", "--output"]):
        assert "loop: Too many levels of symbolic links" in cli(*command, "loop").err
    assert not list(Path().rglob("*.draft"))


def test_the_model_and_the_input_are_not_overwritten_under_any_name(cli, model):
    for name in ("in.txt", "out.txt"):
        Path(name).write_text("好\n")
    Path("soft").symlink_to("model/config.json")
    os.link("in.txt", "hard")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    for path in before:
        assert "Name another file" in cli("predict", "model", "--input", "in.txt", "--output", path).err
    assert {path: path.read_bytes() for path in before} == before


def test_two_writers_of_one_file_leave_the_whole_output_of_one(tmp_path):
    script = """
import sys; from pathlib import Path; from lit_s2s.cli.output import open_output
with open_output(Path("out")) as file:
    file.write(sys.argv[1] * 99999); file.flush(); Path(sys.argv[1]).touch()
    while not (Path("a").exists() and Path("b").exists()): pass
    file.write(sys.argv[1])
"""
    writers = [start("-c", script, name, cwd=tmp_path) for name in "ab"]
    assert [finish(writer).status for writer in writers] == [0, 0]
    assert (tmp_path / "out").read_text() in ("a" * 100_000, "b" * 100_000)


@pytest.mark.parametrize("exists", [False, True])
def test_of_two_writers_of_one_new_folder_the_second_is_refused(tmp_path, exists):
    if exists:
        (tmp_path / "out").mkdir()
    with pytest.raises(InputError, match="in the meantime"), filling(tmp_path / "out") as slow:
        (slow / "a").touch()
        with filling(tmp_path / "out") as fast:
            (fast / "b").touch()
    assert [path.name for path in tmp_path.rglob("*")] == ["out", "b"]


def test_a_folder_is_filled_and_not_replaced(cli, model, tmp_path, monkeypatch):
    words = write_jsonl(tmp_path / "a.jsonl", TEXTS)
    commands = {
        "exported": ["export", "../model", "--to", "transformers"],
        "trained": ["tokenizer", "train", words, "--kind", "wordpiece"],
        "trimmed": ["tokenizer", "trim", "../model", words],
    }
    for name, command in commands.items():
        (tmp_path / name).mkdir(0o700)
        monkeypatch.chdir(tmp_path / name)
        assert cli(*command, "--output", ".").status == 0
        assert (Path("tokenizer.json").exists(), Path().stat().st_mode & 0o777) == (True, 0o700)


def test_mount_points_and_a_disk_that_fills(model, tmp_path):
    write_jsonl(tmp_path / "a.jsonl", TEXTS * 3000)
    script = f"""
mkdir volume small; mount -t tmpfs none volume; mount -t tmpfs -o size=16k none small
touch host guest; mount --bind host guest; echo old > small/out
{COMMAND} tokenizer train a.jsonl --kind wordpiece --output volume && ls volume
{COMMAND} {" ".join(PREDICT)} guest
{COMMAND} predict model --input a.jsonl --output small/out; ls -A small; cat small/out
LIT_S2S_CACHE=small {COMMAND} train task=mlm data.train=a.jsonl tokenizer.path=model {" ".join(TINY_OVERRIDES)}
{COMMAND} inspect a.jsonl --records > /dev/full; echo $?
{COMMAND} inspect a.jsonl > /dev/full; echo $?
"""
    done = with_own_mounts(script, tmp_path)
    assert done.stdout.split()[-6:] == ["lit_s2s_tokenizer.json", "tokenizer.json", "out", "old", "1", "1"], done.stderr
    assert texts(tmp_path / "host") == ["好"]
    errors = [line for line in done.stderr.splitlines() if "rror" in line or "Exception" in line]
    remedies = ["small/out: there is no room", "set LIT_S2S_CACHE", "no room to write the output", "no room to write"]
    assert [words in error for words, error in zip(remedies, errors, strict=True)] == [True] * 4, done.stderr


def under_a_cap(megabytes, folder, *arguments):
    """The command may take this much address space beyond what its imports have taken, and a minute of CPU time."""
    script = f"""
import resource, lit_s2s.cli.main as cli
{"import lit_s2s.cli.launch, lit_s2s.training.run" if arguments[0] == "train" else ""}
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() + {megabytes} * 2**20
resource.setrlimit(resource.RLIMIT_AS, (size, size)); resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
cli.main()
"""
    done = python("-c", script, *arguments, cwd=folder, TOKENIZERS_PARALLELISM="false")
    assert (done.status, "Traceback" in done.err) == (1, False), done.err
    return done.err


@pytest.mark.parametrize(
    ("name", "opening", "repeated", "words"),
    [
        ("a.json.gz", '[{"source": "a", "target": "b"}', ',\n{"source": "a", "target": "b"}', "more than 2 GiB"),
        ("a.jsonl.gz", '{"source": "', "a", "more than 10,000,000 characters"),
        ("a.bio.gz", "", "北 B-LOC\n京 I-LOC\n\n", "more than 2 GiB"),
    ],
)
def test_a_file_past_a_limit_is_refused_before_it_is_in_memory(tmp_path, name, opening, repeated, words):
    block = gzip.compress(repeated.encode() * (2**24 // len(repeated.encode())))
    (tmp_path / name).write_bytes(gzip.compress(opening.encode()) + block * 140)
    assert words in under_a_cap(400, tmp_path, "inspect", name, "--task", "ner" if "bio" in name else "seq2seq")


def test_each_stage_that_runs_out_of_memory_has_its_own_advice(tmp_path):
    (tmp_path / "a.tsv").write_text("source\ttarget\n" + f"{'好' * 9999}\t好\n" * 7_000, encoding="utf-8")
    assert "use fewer of them" in under_a_cap(100, tmp_path, "train", *TINY_OVERRIDES, "data.train=a.tsv")
    (tmp_path / "a.tsv").write_text("source\ttarget\n" + "你好\t好\n" * 20, encoding="utf-8")
    large = ["data.train=a.tsv", "model.config.intermediate_size=99999999"]
    assert "a smaller model" in under_a_cap(900, tmp_path, "train", *TINY_OVERRIDES, *large)
