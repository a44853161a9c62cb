import bz2
import gzip
import lzma
import os
import re

import pytest
from helpers import finish, python, start, write_jsonl, write_vocabulary
from hypothesis import given
from hypothesis import strategies as st

from lit_s2s import InputError, load_tokenizer
from lit_s2s.data import documents
from lit_s2s.data.corpus import Corpus
from lit_s2s.data.reading import Reader
from lit_s2s.data.records.text import ContinuedText
from lit_s2s.errors import SPELLED_OUT, Notices
from lit_s2s.tokenization.stream import StreamFormat
from lit_s2s.training.data import token_cache

TEXT = "　　你好，\t再见\n  今天,下雨 \n \n\n北京\n"
EXPECTED = {
    "line": ["　　你好，\t再见", "  今天,下雨 ", "北京"],
    "paragraph": ["　　你好，\t再见\n  今天,下雨 ", "北京"],
    "file": [TEXT],
}


def corpus(data, unit="line"):
    return Corpus(data, Reader(ContinuedText, document=unit))


def joined(pieces):
    texts = [""]
    for piece in pieces:
        texts[-1] += piece.text
        texts += [""] * piece.is_last
    return texts[:-1]


@pytest.mark.parametrize("unit", EXPECTED)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "gbk", "utf-16"])
def test_documents_keep_their_white_space(tmp_path, unit, encoding):
    content = TEXT.replace("\n", "\r\n").encode(encoding)
    (tmp_path / "a.txt").write_bytes(content)
    (tmp_path / "b.txt.gz").write_bytes(gzip.compress(content))
    (tmp_path / "c.txt.xz").write_bytes(lzma.compress(content))
    (tmp_path / "d.txt.bz2").write_bytes(bz2.compress(content))
    assert joined(corpus(tmp_path, unit)) == EXPECTED[unit] * 4
    assert [record.text for record in Reader(ContinuedText, document=unit).read(tmp_path)] == EXPECTED[unit] * 4


@given(text=st.text("a好 \n", max_size=40), size=st.integers(1, 6))
def test_pieces_add_up_to_their_documents(text, size):
    parts = re.findall(rf"[^\n]{{1,{size}}}\n?|\n", text)
    expected = {
        "line": [line for line in text.split("\n") if line.strip()],
        "file": [text] if text.strip() else [],
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(documents, "PIECE_CHARACTERS", size)
        for unit, whole in expected.items():
            assert joined(documents.split_documents(parts, "a", unit)) == whole


def test_json_lines_and_a_fault_far_into_a_file(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"id": 1, "content": TEXT}, {"content": " "}])
    assert joined(corpus(path)) == [TEXT]
    (tmp_path / "b.txt").write_bytes("你好再见\n".encode() * 100_000 + b"\xff\n")
    with pytest.raises(InputError, match=r"b.txt:100001: byte 0xff"):
        list(corpus(tmp_path / "b.txt"))


def test_the_cache_is_reused_until_text_or_tokenizer_changes(tmp_path, caplog):
    path, vocabulary = tmp_path / "a.txt", write_vocabulary(tmp_path)
    caplog.set_level("INFO", "lit_s2s")

    def tokenized(tokenizer):
        caplog.clear()
        stream, _ = token_cache.token_stream(
            corpus(path), tokenizer, StreamFormat(3, causal=True), notices := Notices()
        )
        return tokenizer.decode(stream.ids.tolist()), "Tokenizing" in caplog.text, notices.entries()

    path.write_text("你好\nNew\n", encoding="utf-8")
    assert tokenized(load_tokenizer(vocabulary)) == ("你好new", True, [])
    assert tokenized(load_tokenizer(vocabulary)) == ("你好new", False, [])
    unknown = [("[UNK] tokens", (str(path), 2), 1)]
    assert tokenized(load_tokenizer(vocabulary, lowercase=False)) == ("你好[UNK]", True, unknown)
    assert tokenized(load_tokenizer(vocabulary, lowercase=False)) == ("你好[UNK]", False, unknown)
    path.write_text("再见\nNew\n", encoding="utf-8")
    os.utime(path, (1, 1))
    assert tokenized(load_tokenizer(vocabulary)) == ("再见new", True, [])


def test_a_killed_writer_leaves_no_cache_entry():
    setup = "import os; from lit_s2s.disk_cache import cached; "
    killed = python("-c", setup + "cached('t', 'k', lambda d: ((d / 'a').write_text('half'), os.kill(os.getpid(), 9)))")
    assert killed.status == -9
    again = python("-c", setup + "print(*os.listdir(cached('t', 'k', lambda d: (d / 'b').write_text('whole'))))")
    assert again.out == "b\n"


def test_worker_processes_give_the_same_stream(tmp_path, monkeypatch):
    tokenizer, style = load_tokenizer(write_vocabulary(tmp_path)), StreamFormat(3, whole_words=True)
    monkeypatch.setattr(token_cache, "_CHUNK_CHARACTERS", 20)
    streams = []
    for name, threshold in (("a.txt", 10**9), ("b.txt", 0)):
        (tmp_path / name).write_text("".join(f"今天在北京{'好' * n}\n" for n in range(40)), encoding="utf-8")
        monkeypatch.setattr(token_cache, "_WORTH_PROCESSES", threshold)
        streams.append(token_cache.token_stream(corpus(tmp_path / name), tokenizer, style, Notices())[0])
    assert streams[0].codes.tolist() == streams[1].codes.tolist()
    assert streams[0].words[:6].tolist() == [1, 1, 2, 3, 3, 4]


def test_special_tokens_in_the_text_are_counted(tmp_path):
    tokenizer, notices = load_tokenizer(write_vocabulary(tmp_path)), Notices()
    records = [{"text": "你好"}, {"text": "[CLS]好[SEP]"}]
    token_cache.token_stream(corpus(records), tokenizer, StreamFormat(3, (2,), causal=True), notices)
    assert notices.entries() == [(SPELLED_OUT, ("record 2", None), 2)]


def test_what_cannot_be_a_corpus(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="cannot be a pipe"):
        corpus(tmp_path / "pipe")
    with pytest.raises(InputError, match="Give texts as dicts"):
        corpus(["今天下雨" * 100])


@pytest.mark.parametrize("name", ["tokens", "summary.json"])
@pytest.mark.parametrize("damage", [os.remove, lambda path: os.truncate(path, 7), lambda path: os.truncate(path, 0)])
def test_a_damaged_cache_entry_is_made_again(tmp_path, monkeypatch, caplog, name, damage):
    monkeypatch.setenv("LIT_S2S_CACHE", str(tmp_path / "cache"))
    tokenizer = load_tokenizer(write_vocabulary(tmp_path))

    def read():
        stream, digest = token_cache.token_stream(corpus([{"text": "你好" * 9}]), tokenizer, StreamFormat(3), Notices())
        return stream.codes.tolist(), digest

    whole = read()
    damage(*(tmp_path / "cache").glob(f"tokens/*/{name}"))
    assert (read(), "made again" in caplog.text) == (whole, True)


def test_a_full_cache_drops_the_least_recently_used_entry_that_no_process_holds(tmp_path):
    bound = {"LIT_S2S_CACHE": str(tmp_path), "LIT_S2S_CACHE_GB": "3.5e-6"}
    use = "import sys, time; from lit_s2s.disk_cache import cached; "
    use += "cached('t', sys.argv[1], lambda d: (d / 'a').write_text('a' * 1000)); print(flush=True); "
    holder = start("-c", use + "time.sleep(400)", "held", **bound)
    try:
        holder.stdout.readline()
        for key in ("a", "b", "a", "c"):
            assert python("-c", use, key, **bound).status == 0
        assert sorted(path.name for path in tmp_path.glob("t/*/")) == ["a", "c", "held"]
    finally:
        holder.kill()
        finish(holder)
    python("-c", use, "d", **bound)
    assert sorted(path.name for path in tmp_path.glob("t/*/")) == ["a", "c", "d"]
