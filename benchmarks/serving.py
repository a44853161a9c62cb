"""``lit-s2s serve`` under load, beside ``Predictor``: ``python -m benchmarks.serving MODEL FILE``. It needs Linux.

The clients run on the same machine. Each request has one text, and a tenth of the requests are bad.
"""

import argparse
import http.client
import json
import os
import random
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median, quantiles
from typing import Any

from lit_s2s import Predictor
from lit_s2s.data.reading import Reader

_CLIENTS, _TEXTS, _ROUNDS = 16, 400, 3
_SETTLING_SECONDS = 0.03  # until the other process's idle threads have stopped spinning
_BAD = [b"{", b'{"inputs": [3]}', b'{"inputs": ["a"], "options": {"beams": 99}}', b'{"text": "a"}']


class Client:
    def __init__(self, port: int) -> None:
        self.connection = http.client.HTTPConnection("127.0.0.1", port)

    def send(self, body: bytes) -> tuple[int, Any]:
        self.connection.request("POST", "/predict", body)
        response = self.connection.getresponse()
        return response.status, json.loads(response.read())

    def predict(self, text: str) -> Any:
        return self.send(json.dumps({"inputs": [text]}).encode())[1].get("results")


def difference(first: Any, second: Any) -> float:
    """The largest between two scores, or 1 if anything else differs."""
    if isinstance(first, dict) and isinstance(second, dict) and first.keys() == second.keys():
        first, second = list(first.values()), [second[key] for key in first]
    if isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        return max(map(difference, first, second), default=0)
    return abs(first - second) if isinstance(first, float) and isinstance(second, float) else float(first != second)


def load(port: int, alone: dict[str, Any], seconds: float, seed: int) -> list[tuple[str | None, float, float]]:
    """One client's requests: the text, or None for a bad one; the seconds; and how wrong the answer was."""
    client, rng, texts, done = Client(port), random.Random(seed), list(alone), []
    deadline = time.perf_counter() + seconds
    while (began := time.perf_counter()) < deadline:
        if rng.random() < 0.1:
            text, error = None, float(client.send(rng.choice(_BAD))[0] // 100 != 4)
        else:
            error = difference(client.predict(text := rng.choice(texts)), alone[text])
        done.append((text, time.perf_counter() - began, error))
    return done


def timed(function: Any, *arguments: Any) -> tuple[float, Any]:
    began = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - began, result


def latencies(seconds: list[float]) -> str:
    return f"median {1000 * median(seconds):.1f} ms, 99th percentile {1000 * quantiles(seconds, n=100)[-1]:.1f} ms"


def measure(model: Predictor, texts: list[str], port: int, pid: int) -> None:
    """The two sides take turns, because a machine's speed drifts."""
    alone, direct, served, client = {}, [], [], Client(port)
    for text in texts:
        time.sleep(_SETTLING_SECONDS)
        seconds, alone[text] = timed(model.predict, text)
        direct.append(seconds)
        time.sleep(_SETTLING_SECONDS)
        served.append(timed(client.predict, text)[0])
    print(f"Predictor, one text: {latencies(direct)}\nOne client: {latencies(served)}")

    requests, ratios, megabytes = [], [], []
    with ThreadPoolExecutor(_CLIENTS) as pool:
        for number in range(_ROUNDS):
            in_bulk = sum(map(len, texts)) / timed(model.predict, texts)[0]
            seeds = range(number * _CLIENTS, (number + 1) * _CLIENTS)
            clients = pool.map(lambda seed: load(port, alone, 60 / _ROUNDS, seed), seeds)
            seconds, done = timed(sum, clients, [])
            requests += done
            ratios.append(sum(len(text or "") for text, _, _ in done) / seconds / in_bulk)
            megabytes.append(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") >> 20)
    good, errors = [seconds for text, seconds, _ in requests if text], [error for _, _, error in requests]
    print(f"{_CLIENTS} clients: {len(good) / 60:.1f} answers/s, {latencies(good)}")
    print(f"Share of the characters/s of predict on all texts, by round: {', '.join(f'{x:.0%}' for x in ratios)}")
    print(f"The server's MiB after each round: {', '.join(map(str, megabytes))}")
    print(f"{len(requests):,} requests, {len(requests) - len(good):,} of them bad")
    print(f"Wrong answers: {sum(x > 1.5e-4 for x in errors)}")
    print(f"Answers with a score that differs in its last digit: {sum(0 < x <= 1.5e-4 for x in errors)}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.serving", description=__doc__)
    parser.add_argument("model")
    parser.add_argument("file", help=f"its first {_TEXTS} texts are used")
    parser.add_argument("--precision", default="32-true")
    options = parser.parse_args()
    model = Predictor(options.model, precision=options.precision)
    records = Reader(model.processor.record_type).read(options.file, labelled=False)
    texts = list(dict.fromkeys(record.inputs[0] for record in records))[:_TEXTS]
    command = [sys.executable, "-m", "lit_s2s", "serve", options.model, "--precision", options.precision, "--port", "0"]
    with subprocess.Popen([*command, "--accelerator", "cpu"], stderr=subprocess.PIPE, text=True) as server:
        try:
            port = next(int(found[1]) for line in server.stderr or () if (found := re.search(r":(\d+)/$", line)))
            measure(model, texts, port, server.pid)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
