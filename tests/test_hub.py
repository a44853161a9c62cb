"""The hub, as a server of our own on 127.0.0.1 that serves files and no API, as some mirrors do."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from helpers import published
from huggingface_hub import constants, hf_hub_download
from safetensors.torch import load_file
from torch.testing import assert_close

import lit_s2s
from lit_s2s import InputError, hub

IDS = torch.tensor([[2, 5, 6, 3]])


class Handler(BaseHTTPRequestHandler):
    """Serves ``OWNER/NAME/REVISION/FILE`` from the server's folder."""

    def do_HEAD(self):
        server = self.server
        server.requests.append(self.path)
        owner, name, _, revision, file = self.path.lstrip("/").split("/", 4)
        repository = server.folder / owner / name
        commits = {hashlib.sha1(folder.name.encode()).hexdigest(): folder.name for folder in repository.glob("*")}
        folder = repository / commits.get(revision, revision)
        commit = {"X-Repo-Commit": hashlib.sha1(folder.name.encode()).hexdigest()}
        if server.fault == "silent":
            server.closing.wait()
        elif server.fault == "web page":
            self.answer(200, {}, b"<html>")
        elif server.fault == "overloaded":
            self.answer(503, {})
        elif name == "gated":
            self.answer(401, {"X-Error-Code": "GatedRepo"})
        elif not repository.is_dir():
            self.answer(401, {"X-Error-Code": "RepoNotFound"})
        elif not folder.is_dir():
            self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        elif not (folder / file).is_file():
            self.answer(404, {} if server.fault == "plain 404" else {"X-Error-Code": "EntryNotFound", **commit})
        else:
            content = (folder / file).read_bytes()
            self.answer(200, {"ETag": f'"{hashlib.sha1(content).hexdigest()}"', **commit}, content)

    do_GET = do_HEAD

    def answer(self, status, headers, content=b""):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.folder, server.fault, server.requests, server.closing = tmp_path / "hub", None, [], threading.Event()
    server.model = published(server.folder / "we" / "bert" / "main", "BertModel")
    endpoint = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    hub._snapshot.cache_clear()
    yield server
    hub._snapshot.cache_clear()
    server.closing.set()
    server.shutdown()
    server.server_close()


def assert_loads(name, reference):
    """As a new process would."""
    hub._snapshot.cache_clear()
    task = lit_s2s.NerModule(name, labels=["LOC"]).eval()
    assert_close(task.embed("你好", pooling=None)[0], reference(IDS).last_hidden_state[0], atol=1e-4, rtol=0)


@pytest.mark.parametrize("fault", [None, "plain 404"])
def test_a_model_is_downloaded_from_one_commit_in_one_kind_of_file(server, fault):
    server.fault, folder = fault, server.folder / "we" / "bert" / "main"
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    assert_loads("we/bert", server.model)
    assert {path.rpartition("/")[2] for path in server.requests if "/main/" in path} == {"config.json"}
    assert not any("pytorch_model" in path for path in server.requests)


def test_sharded_weights_and_a_revision(server):
    older = published(server.folder / "we" / "bert" / "v1.0", "BertModel")
    (server.folder / "we" / "bert" / "v1.0" / "model.safetensors").unlink()
    older.save_pretrained(server.folder / "we" / "bert" / "v1.0", max_shard_size="20KB")
    assert_loads("we/bert@v1.0", older)
    assert_loads("we/bert", server.model)
    assert len({path.rpartition("/")[2] for path in server.requests if "-of-" in path}) > 1


@pytest.mark.parametrize(
    ("fault", "cause"), [("silent", "no answer within"), ("web page", "not a model hub"), ("overloaded", "status 503")]
)
def test_a_hub_that_fails_is_asked_once_and_the_cache_is_used(server, monkeypatch, caplog, fault, cause):
    assert_loads("we/bert", server.model)
    server.fault, server.requests = fault, []
    if fault == "silent":
        monkeypatch.setattr(hub, "_TIMEOUT_WITH_CACHE", 1)
        monkeypatch.setattr(hub, "_TIMEOUT_WITHOUT_CACHE", 1)
    assert_loads("we/bert", server.model)
    assert len(server.requests) == caplog.text.count("Using the cached copy of we/bert") == 1
    assert cause in caplog.text
    with pytest.raises(InputError, match=rf"{cause}.*HF_ENDPOINT.*HF_HUB_DISABLE_XET=1"):
        lit_s2s.load_encoder("we/other")


def test_offline_whatever_kind_of_weights_is_cached_is_enough(server, monkeypatch, caplog):
    folder = server.folder / "we" / "bert" / "main"
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    for file in ("config.json", "vocab.txt"):
        hf_hub_download("we/bert", file)
    with monkeypatch.context() as offline:
        offline.setattr(constants, "HF_HUB_OFFLINE", True)
        with pytest.raises(InputError, match=r"weights of we/bert are not in the cache.*HF_HUB_OFFLINE is set"):
            lit_s2s.load_encoder("we/bert")
    hf_hub_download("we/bert", "pytorch_model.bin")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert_loads("we/bert", server.model)
    assert "cached copy" not in caplog.text


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("we/gated", "is gated. Accept its terms on the hub and set HF_TOKEN"),
        ("we/bret", "no public repository of that name. Check the name"),
        ("we/bert@v9", "no such revision"),
        ("my model", "not a hub id either"),
    ],
)
def test_each_refusal_has_its_own_remedy(server, name, message):
    with pytest.raises(InputError, match=message) as caught:
        lit_s2s.load_encoder(name)
    assert "HF_ENDPOINT" not in str(caught.value)


@pytest.mark.parametrize("file", ["model.safetensors", "pytorch_model.bin", "tokenizer.json"])
@pytest.mark.parametrize("kind", ["BertForMaskedLM", "BartForConditionalGeneration"])
def test_a_clone_without_git_lfs(tmp_path, kind, file):
    published(tmp_path, kind)
    (tmp_path / "model.safetensors").unlink()
    (tmp_path / file).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 411553788\n")
    with pytest.raises(InputError, match=rf"{file}: this is a git-lfs pointer.*git lfs pull"):
        lit_s2s.Seq2SeqModule(tmp_path).configure_model()
