import re

import pytest
from helpers import ROOT

from lit_s2s.data.seq2seq import Pair

PAGES = [*ROOT.glob("README*.md"), *ROOT.glob("docs/*.md")]


def test_the_python_page_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for snippet in re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(encoding="utf-8"), re.S):
        exec(snippet, names)
    assert names["tokenizer"].decode(names["ids"]) == "今天下雨"


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_listed_field_names_are_the_real_ones():
    page = (ROOT / "docs/data.md").read_text(encoding="utf-8")
    assert all(f"| `{role}` | {', '.join(names)} |" in page for role, names in Pair.roles.items())
