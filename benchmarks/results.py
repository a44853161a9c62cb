"""The table and the plot."""

import os
import platform
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.cases import CASES, LIMIT, PEERS, Case

_FEATURES = ("avx2", "avx512_f", "avx512_vnni", "avx_vnni", "avx512_bf16", "amx_int8", "amx_bf16", "neon", "i8mm")


def _pairs(results: dict[str, Any]) -> Iterator[tuple[Case, str, Any, Any, float]]:
    for name, case in CASES.items():
        for ours, theirs, target in case.targets if name in results else ():
            title = (
                case.title
                if ours in ("lit_s2s", "20,000 records")
                else f"{case.title}, {ours.removeprefix('lit_s2s, ')}"
            )
            yield case._replace(title=title), theirs, results[name][ours], results[name][theirs], target


def _rate(result: dict[str, Any], unit: str = "") -> str:
    value = 1000 / result["rate"] if unit == "ms" else result["rate"]
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _largest(shares: dict[str, float]) -> str:
    return ", ".join(f"{what} {share:.0%}" for what, share in list(shares.items())[:5])


def describe_machine() -> str:
    import torch

    from lit_s2s import hardware

    machine = hardware.this_machine()
    device = torch.cuda.get_device_name() if machine.gpu == "cuda" else machine.gpu or "no GPU"
    precision = hardware.choose_precision(machine, machine.gpu or "cpu", "auto", lambda: False, training=True)
    about = torch.cpu.get_capabilities()
    features = ", ".join(name for name in _FEATURES if about.get(name))
    cpu = f"{os.cpu_count()} cores of {about.get('cpu_name')} ({features})"
    return f"{platform.platform()}, {cpu}, {device}, torch {torch.__version__}, {precision}"


def table(results: dict[str, Any]) -> str:
    lines = [
        "| Work | Against | Ours | Theirs | Ratio (range of rounds) | Peak GiB, ours / theirs |",
        "| --- " * 6 + "|",
    ]
    for case, peer, ours, theirs, _ in _pairs(results):
        ratios = [a / b for a, b in zip(ours["rates"], theirs["rates"], strict=True)]
        ratio = f"{ours['rate'] / theirs['rate']:.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        cells = case.title, peer, f"{_rate(ours, case.unit)} {case.unit}", _rate(theirs, case.unit), ratio
        peaks = f"{ours['gib']:.2f} / {theirs['gib']:.2f}" if case.measures_memory and peer != LIMIT else ""
        lines.append(f"| {' | '.join(cells)} | {peaks} |")
    profiles = [
        f"| {CASES[name].title}, {contender} | {_largest(result['profile'])} |"
        for name, contenders in results.items()
        for contender, result in contenders.items()
        if "profile" in result
    ]
    if profiles:
        lines += ["", "| Work | Share of our time |", "| --- | --- |", *profiles]
    return "\n".join(lines)


def plot(results: dict[str, Any], path: Path) -> None:
    import matplotlib.pyplot as plt

    rows = [row for row in _pairs(results) if row[1] in PEERS][::-1]
    names = [f"{case.title}\nagainst {peer}" for case, peer, *_ in rows]
    ratios = [ours["rate"] / theirs["rate"] for _, _, ours, theirs, _ in rows]
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(7.5, 1 + 0.45 * len(rows)), layout="constrained")
    axes.barh(names, [ratio - 1 for ratio in ratios], 0.6, left=1, color="#2f7ed8")
    for name, ratio in zip(names, ratios, strict=True):
        axes.annotate(f"{ratio:.1f}x", (max(ratio, 1), name), (6, 0), textcoords="offset points", va="center")
    axes.set(
        xscale="log",
        xlabel="lit_s2s is this many times as fast",
        xlim=(0.9 * min([1, *ratios]), 2 * max([100, *ratios])),
    )
    axes.set_xticks([1, 2, 5, 10, 20, 50, 100], ["1", "2", "5", "10", "20", "50", "100"])
    axes.tick_params("y", labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})
