import json
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from helpers import PAIRS, VARIANTS, assert_same_predictions, finish
from serving import serve_command, serving

import lit_s2s
from lit_s2s.serving.requests import Limits

TEXTS = [pair["source"] for pair in PAIRS]


class Held(lit_s2s.Predictor):
    """Its batches wait for the test, so that requests pile up. It has a fault that one text brings out."""

    def __init__(self, folder):
        super().__init__(folder)
        self.entered, self.released, self.batches = threading.Event(), threading.Event(), []

    def predict_examples(self, examples, *arguments):
        self.entered.set()
        assert self.released.wait(60)
        self.batches.append(texts := [example.record.inputs[0] for example in examples])
        if "秘密" in texts:
            raise KeyError(texts)
        return super().predict_examples(examples, *arguments)


def piled_up(model, bodies):
    """The answers to requests that all wait behind the first."""
    with serving(model, limits=Limits(queue=len(bodies))) as server, ThreadPoolExecutor(len(bodies)) as clients:
        answers = [clients.submit(server.send, bodies[0])]
        assert model.entered.wait(60)
        answers += [clients.submit(server.send, body) for body in bodies[1:]]
        while server.send(None, "/health", "GET")[1]["queued"] < len(bodies):
            time.sleep(0.01)
        status, refusal = server.send(bodies[0])
        model.released.set()
        assert status == 503 and "queue is full" in refusal["error"]
        return [answer.result() for answer in answers]


def test_waiting_requests_are_batched_and_each_keeps_its_own_options_and_warnings(model_of):
    options = [{}, {"beams": 3, "results": 2}, {"top_k": 5, "temperature": 9, "seed": 4}]
    bodies = [{"inputs": [text, {"id": 7, "source": "好"}], "options": x} for text in [*TEXTS, "龘"] for x in options]
    model, alone = Held(model_of("unilm-bert")), lit_s2s.Predictor(model_of("unilm-bert"))
    for body, (status, answer) in zip(bodies, piled_up(model, bodies), strict=True):
        assert (status, answer["results"]) == (200, alone.predict(body["inputs"], **body["options"]))
        assert ["[UNK]" in x for x in answer["warnings"]] == ([True] if "龘" in body["inputs"] else [])
    assert max(map(len, model.batches)) >= 8 and len(model.batches) < len(bodies) / 2


def test_a_request_that_breaks_the_model_fails_alone_and_its_text_is_not_logged(model_of, caplog):
    answers = piled_up(Held(model_of("crf")), [{"inputs": [text]} for text in ["好", "秘密", *TEXTS]])
    assert [status for status, _ in answers] == [200, 500, *[200] * len(TEXTS)]
    assert "KeyError" in caplog.text and "秘密" not in caplog.text.replace('"秘密"', "")


@pytest.mark.parametrize("name", ["crf", "pointer", "relation", "regression-electra", "mlm", "clm", "spans-mt5"])
def test_every_task_gives_what_predict_gives(model_of, name):
    model = lit_s2s.Predictor(model_of(name))
    inputs = {"mlm": ["你[MASK]"], "spans-mt5": ["你<extra_id_0>"]}.get(name, VARIANTS[name][2])
    with serving(model, model) as server, ThreadPoolExecutor(8) as clients:
        answers = clients.map(lambda x: server.send({"inputs": [x]})[1]["results"], inputs)
        assert_same_predictions(list(answers), [model.predict([x]) for x in inputs])
        assert server.send({"inputs": []}) == (200, {"results": [], "warnings": []})


BAD = [
    (b"inputs=a", 400, "not JSON"),
    ('{"inputs": ["好"]}'.encode("gbk"), 400, "UTF-8"),
    (b'{"inputs": ["\\ud800"]}', 400, "not JSON"),
    (b'{"inputs": [{"source": "a", "id": 1e999}]}', 400, "not JSON"),
    (b"[" * 100_000, 400, "not JSON"),
    (b'["a"]', 422, 'no list of "inputs"'),
    ({"inputs": ["a"], "beams": 3}, 422, "unknown key 'beams'"),
    ({"inputs": ["a"], "options": [1]}, 422, "not an object"),
    ({"inputs": ["a", 3]}, 422, "record 2: 3 is neither text nor a dict"),
    ({"inputs": [{"x": "a"}]}, 422, "no source field"),
    ({"inputs": ["a"], "options": {"beam": 3}}, 422, "Did you mean beams?"),
    ({"inputs": ["a"], "options": {"beams": "3"}}, 422, "options.beams is '3'"),
    ({"inputs": ["a"], "options": {"beams": 17}}, 422, "limit is 16"),
    ({"inputs": ["a"], "options": {"min_length": 10**9}}, 422, "limit is 512"),
    ({"inputs": ["a"], "options": {"max_length": 510}}, 422, "positions"),
    ({"inputs": ["a"], "options": {"top_labels": 1}}, 422, "Leave out options.top_labels"),
    ({"inputs": ["a"], "options": {"logits_processors": []}}, 422, "no setting"),
    ({"inputs": ["a"] * 257}, 413, "limit is 256"),
    (b" " * (2**20 + 1), 413, "1,048,576 bytes"),
    (iter([b" " * 2**19] * 2 + [b" "]), 413, "1,048,576 bytes"),  # with no stated length
]


def test_each_bad_request_is_told_its_cause(model_of):
    with serving(lit_s2s.Predictor(model_of("unilm-bert"))) as server:
        for body, expected, cause in BAD:
            status, answer = server.send(body)
            assert status == expected and cause in answer["error"], answer
        assert server.send({"inputs": "你好"})[0] == 200


def test_the_command_serves_an_export_with_a_key_and_finishes_what_is_in_flight(cli, model_of):
    assert cli("export", model_of("classify"), "--to", "onnx", "--output", "onnx").status == 0
    body = json.dumps({"inputs": TEXTS, "options": {"top_labels": 2}}).encode()
    expected = lit_s2s.Predictor("onnx").predict(TEXTS, top_labels=2)
    with serve_command("onnx", LIT_S2S_API_KEY="sesame") as (server, process):
        assert server.send(None, "/health", "GET")[1]["limits"]["inputs"] == 256
        assert server.send(body)[0] == server.send(body, Authorization="Bearer sesam")[0] == 401
        assert server.send(body, Authorization="Bearer sesame")[1]["results"] == expected
        assert "libtorch" not in Path(f"/proc/{process.pid}/maps").read_text()
        with socket.create_connection(("127.0.0.1", server.port)) as client, client.makefile("rb") as reply:
            head = f"POST /predict HTTP/1.1\r\nHost: a\r\nX-API-Key: sesame\r\nContent-Length: {len(body)}\r\n"
            client.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
            assert b"100" in reply.readline()  # the request has begun
            process.send_signal(signal.SIGTERM)
            with pytest.raises(ConnectionError):
                while True:
                    server.send(None, "/health", "GET")
            client.sendall(body)
            assert json.loads(reply.read().rpartition(b"\r\n\r\n")[2])["results"] == expected
        done = finish(process)
    assert done.status == 0 and "Traceback" not in done.err
    assert not any(text in done.err + done.out for text in TEXTS)


def test_two_devices_serve_with_the_commands_decoding_flags(model_of):
    with serve_command(model_of("unilm-bert"), "--devices", 2, "--max-length", 1) as (server, _):
        results = server.send({"inputs": TEXTS})[1]["results"]
    assert results == lit_s2s.Predictor(model_of("unilm-bert")).predict(TEXTS, max_length=1)


def test_a_port_that_is_taken_and_an_empty_key_are_refused(cli, model_of, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as other:
        assert "Set another --port" in cli("serve", model_of("crf"), "--port", other.getsockname()[1]).err
    monkeypatch.setenv("LIT_S2S_API_KEY", " ")
    assert "is empty" in cli("serve", model_of("crf")).err
