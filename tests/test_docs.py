import re
import shlex
from itertools import pairwise

import openpyxl
import pytest
from helpers import PAIRS, ROOT, TEXTS, published, python, write_jsonl
from serving import serve_command

import lit_s2s
from lit_s2s.cli.main import _parser
from lit_s2s.data.records.seq2seq import Pair

PAGES = [*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md")]
TUTORIALS = [ROOT / "docs" / "tutorial.md", ROOT / "docs" / "tutorial.zh.md"]


def test_the_python_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for snippet in re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(encoding="utf-8"), re.S):
        exec(snippet, names)
    assert names["tokenizer"].decode(names["ids"]) == "今天下雨"


@pytest.fixture
def users_files(tmp_path):
    """The files that the manual's commands name, and a tiny model under the name of the default one."""
    published(tmp_path / "google-bert" / "bert-base-chinese", num_hidden_layers=5)
    for name in ("titles.jsonl", "标题.jsonl"):
        write_jsonl(tmp_path / name, [pair | {"target": "好"} for pair in PAIRS])
    for name in ("train.bio", "dev.bio", "test.bio"):
        (tmp_path / name).write_text("在 O\n北 B-LOC\n京 I-LOC\n\n好 O\n", encoding="utf-8")
    for name in ("reviews.csv", "dev.csv"):
        (tmp_path / name).write_text("内容,标签\n你好,好评\n再见,差评\n好,好评\n下雨,差评\n", encoding="utf-8")
    for name in ("pairs.tsv", "dev_pairs.tsv"):
        (tmp_path / name).write_text("你好\t好\t1\n你好\t下雨\t0\n", encoding="utf-8")
    (tmp_path / "verse.tsv").write_text("北京\t上海\n今天\t明天\n下雨\t夜景\n", encoding="utf-8")
    for name in ("novels", "小说"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.txt").write_text("\n".join(text["text"] for text in TEXTS * 20), encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.S)


@pytest.mark.parametrize(
    "page",
    [page for page in sorted(PAGES) if "lit-s2s" in "".join(blocks(page, "sh")) and page not in TUTORIALS],
    ids=lambda page: page.name,
)
def test_the_commands_run(cli, users_files, tmp_path, monkeypatch, page):
    """Blocks marked ``sh`` run as typed. Those marked ``bash`` need a download, a cluster or a peer's file."""
    monkeypatch.syspath_prepend(ROOT)
    lines = [shlex.split(line, comments=True) for block in blocks(page, "sh") for line in block.splitlines()]
    for command in (line[1:] for line in lines if line[:1] == ["lit-s2s"]):
        starts_ranks = any("devices" in word for word in command)
        done = python("-m", "lit_s2s", *command, cwd=tmp_path) if starts_ranks else cli(*command)
        assert done.status == 0, (command, done.err)
        outputs = [word.partition("=")[2] for word in command if word.startswith("output_dir=")]
        outputs += [word for before, word in pairwise(command) if before == "--output"]
        assert all((tmp_path / output).exists() for output in outputs)
        assert done.out or outputs, command


def test_the_tutorials_have_the_same_commands_and_they_run(cli, tmp_path):
    (script,) = {"".join(blocks(page, "sh")) for page in TUTORIALS}
    published(tmp_path / "google-bert" / "bert-base-chinese", num_hidden_layers=5)
    rows = [("文本", "标签"), *[("你好", "好评"), ("再见", "差评"), ("好", "好评"), ("下雨", "差评")] * 3]
    for name, width in (("reviews.xlsx", 2), ("dev.xlsx", 2), ("new.xlsx", 1)):
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row[:width])
        book.save(tmp_path / name)
    *commands, (_, _, *served), (_, url, _, body) = map(shlex.split, script.splitlines())
    for _, *command in commands:
        if "checked.xlsx]" in " ".join(command):  # the reader fills the labels in
            book = openpyxl.load_workbook("checked.xlsx")
            for row, (_, label) in enumerate(rows[1:], 2):
                book.active.cell(row, 2, label)
            book.save("checked.xlsx")
        done = cli(*command)
        assert done.status == 0, (command, done.err)
    assert len(lit_s2s.load("runs/small").backbone.layers) == 4
    with serve_command(*served, cwd=tmp_path) as (server, _):
        status, answer = server.send(body.encode(), url.removeprefix("http://127.0.0.1:8000"))
    assert status == 200 and answer["results"][0]["label"] in ("好评", "差评")


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_the_commands_that_cannot_run_here_have_real_flags_and_keys(cli, page):
    text = "".join(blocks(page, "bash")).replace("\\\n", " ")
    for command in (shlex.split(line, comments=True)[1:] for line in text.splitlines() if line.startswith("lit-s2s ")):
        if command[0] == "train":
            done = cli(*(word for word in command if word != "-m" and "(" not in word), "--cfg", "job")
            assert "output_dir:" in done.out, (command, done.err)
        else:
            assert callable(_parser().parse_args(command).run)


def test_the_page_on_extending_runs(users_files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (snippet,) = blocks(ROOT / "docs" / "extending.md", "python")
    exec(snippet, {"__name__": "script"})
    assert lit_s2s.load("tagger", module=lit_s2s.NerModule).labels == ["LOC"]


def test_the_readmes_python_runs(users_files, tmp_path):
    (snippet,) = {block for page in ROOT.glob("README*.md") for block in blocks(page, "python")}
    (tmp_path / "script.py").write_text(snippet, encoding="utf-8")
    done = python("script.py", cwd=tmp_path)
    assert done.status == 0, done.err
    assert (tmp_path / "ner-model" / "model.safetensors").exists()


def test_the_listed_field_names_are_the_real_ones():
    page = (ROOT / "docs/data.md").read_text(encoding="utf-8")
    assert all(f"| `{role}` | {', '.join(names)} |" in page for role, names in Pair.roles.items())
