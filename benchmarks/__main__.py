"""Runs each case's contenders in turn, round after round, and prints medians, ratios and profiles."""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import harmonic_mean, median
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks import accuracy, scores
from benchmarks.cases import CASES, ON_CPU_ALONE, Case
from benchmarks.results import describe_machine, plot, table

ROOT = Path(__file__).parents[1]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("data", nargs="?", type=Path, help="holds the data sets that docs/performance.md names")
    source.add_argument("--generated", action="store_true", help="offline, on random weights and generated text")
    parser.add_argument("--only", nargs="+", choices=CASES, metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--work", type=int, default=1, help="times as much in each round; on a GPU, try 50")
    parser.add_argument("--output", type=Path, default=ROOT / "runs" / "benchmarks", help="its results add up")
    options = parser.parse_args()
    if options.generated:
        _run_generated(options)
        return

    output = options.output.resolve()
    output.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(output / "exports", ignore_errors=True)  # they may be from an older version of the exporter
    saved = output / "results.json"
    results = json.loads(saved.read_text(encoding="utf-8")) if saved.exists() else {}
    for name in options.only or CASES:
        case = CASES[name]
        for recipe in case.recipes:
            scores.train(recipe, options.data, output)
        results[name] = measure(case, options.data.resolve(), output, options.rounds, options.work, profiles=True)
        saved.write_text(json.dumps(results, indent=2), encoding="utf-8")
    print(f"{describe_machine()}\n\n{table(results)}")
    if not options.only:
        print(f"\n{accuracy.table(options.data, output)}")
    plot(results, output / "speed.svg")


def _run_generated(options: argparse.Namespace) -> None:
    os.environ["HF_HUB_OFFLINE"] = os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    names = options.only or [name for name in CASES if name not in ON_CPU_ALONE]
    with TemporaryDirectory() as scratch:
        # In a process of its own, because the workers would inherit this one's peak memory.
        subprocess.run([sys.executable, "-m", "benchmarks.generated", folder := Path(scratch)], check=True, cwd=ROOT)
        results = {
            name: measure(CASES[name], folder / "data", folder, options.rounds, options.work, profiles=False)
            for name in names
        }
    print(f"{describe_machine()}; random weights and generated text\n\n{table(results)}")


def measure(case: Case, data: Path, output: Path, rounds: int, work: int, *, profiles: bool) -> dict[str, Any]:
    """Each contender has its own process, for its own peak memory. Only one is ever awake."""
    workers: dict[str, subprocess.Popen[str]] = {}

    def reply(name: str, order: str | None = None) -> Any:
        if order:
            print(order, file=workers[name].stdin, flush=True)
        if not (line := workers[name].stdout.readline()):  # type: ignore[union-attr]
            sys.exit(f"{(output / 'log.txt').read_text(errors='replace')[-3000:]}\n{case.title}: {name} has failed.")
        return json.loads(line)

    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    with (output / "log.txt").open("a") as log, TemporaryDirectory(dir=output) as environment["TMPDIR"]:
        try:
            for name, function in case.contenders.items():
                command = [sys.executable, "-m", "benchmarks.worker", function, str(data), str(output), str(work)]
                pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
                workers[name] = subprocess.Popen(command, cwd=output, env=environment, text=True, **pipes)
                reply(name)  # it has loaded and warmed up
            found: dict[str, list[dict[str, Any]]] = {name: [] for name in workers}
            for number in range(rounds * case.turns):
                for name in list(workers)[:: -1 if number % 2 else 1]:
                    found[name].append(reply(name, "work"))
                    print(case.title, name, found[name][-1], file=sys.stderr)
            results = {name: _summary(rows, case.turns) for name, rows in found.items()}
            misses = {a for a, b, aim in case.targets if results[a]["rate"] < aim * results[b]["rate"]}
            for name in misses if profiles else ():
                results[name]["profile"] = reply(name, "profile")
        finally:
            for worker in workers.values():
                worker.kill()
                worker.wait()
    return results


def _summary(rows: list[dict[str, Any]], turns: int) -> dict[str, Any]:
    """Each ``turns`` rows make a round."""
    rates = [harmonic_mean(row["rate"] for row in rows[start : start + turns]) for start in range(0, len(rows), turns)]
    return {"rate": median(rates), "rates": rates, "gib": rows[-1]["gib"]}


if __name__ == "__main__":
    main()
