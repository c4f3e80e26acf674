"""Runs every benchmark of a folder from scripts/pack, and writes speed-table.md and speed.svg."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
Figures = dict[str, dict[str, float]]


class Row(NamedTuple):
    operation: str
    peer: str
    ours: str = "onestream"


CHECKED = "driver, with the checks that protect captures"
ROWS = [
    Row("current stream, device named", "c10"),
    Row("current stream, current device", "c10"),
    Row("enter and leave a scope", "c10"),
    Row("current stream, 16 threads", "16 processes, which share nothing"),
    *(Row(name, peer) for name in ("query", "synchronize") for peer in (CHECKED, "driver")),
    Row("query of a blocking stream", "driver, through an event"),
    Row("record", "driver"),
    Row("wait_stream", "driver"),
    Row("new stream, dropped", "cudarc"),
    Row("memset, then await", "blocking synchronize"),
    Row("memset, then await", "cuLaunchHostFunc"),
    Row("current stream, device named", "c10", "C ABI"),
    Row("current stream, device named", "c10", "our c10 headers"),
    Row("extension: current stream", "c10"),
    Row("Python: current_stream()", "CuPy"),
    Row("Python: with s", "CuPy"),
    Row("Python: with s, in a task", "the same outside a task"),
    Row("Python: with s, beside 10,000 tasks", "the same outside a task"),
    Row("Python: wait_stream", "cuda.core"),
    Row("PyTorch attached: current_stream()", "PyTorch"),
    Row("PyTorch attached: with s", "PyTorch"),
    Row("PyTorch attached: with s, non-blocking", "PyTorch"),
    Row("PyTorch and CuPy attached: with s", "PyTorch"),
    Row("PyTorch and CuPy attached: with s, non-blocking", "PyTorch"),
    Row("PyTorch attached: a nested scope", "PyTorch"),
    Row("PyTorch attached: parallel, two branches", "PyTorch"),
    Row("PyTorch attached: a task's step", "a loop that is not isolated"),
    Row("a step that prefetches through parallel", "PyTorch"),
    Row("a small CuPy op in a scope", "CuPy alone"),
    Row("cpu: a million jobs", "crossbeam"),
]
"""The main table. Every other figure goes into the second."""


def output(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def measure(folder: Path) -> Figures:
    peers, prefix = folder / "peers.so", ROOT / "built/prefix"
    ours = [f"-I{prefix}/include", f"-L{prefix}/lib", "-lonestream", f"-Wl,-rpath,{prefix}/lib"]
    torch = output(ROOT / "scripts/gpu/libtorch-flags").split()
    compiler, our_c10 = ["c++", "-std=c++17", "-O2", "-fPIC"], folder / "our_c10.o"
    output(*compiler, "-c", ROOT / "benches/our_c10.cc", ours[0], f"{ours[0]}/c10-compat", "-o", our_c10)
    output(*compiler, "-shared", ROOT / "benches/peers.cc", our_c10, *ours, *torch, "-o", peers)
    our_c10.unlink()
    os.environ.update(ONESTREAM_BENCH_PEERS=str(peers), ONESTREAM_BENCH_CUDA_ASYNC=str(ROOT / "bin/cuda_async.so"))
    lines = output(ROOT / "bin/peers") + output(sys.executable, ROOT / "benches/python_peers.py")
    joined = output(
        "env", f"LD_LIBRARY_PATH={prefix}/lib:{os.getenv('LD_LIBRARY_PATH', '')}", ROOT / "bin/peers", "joined"
    )
    peers.unlink()
    figures: Figures = {}
    for row in map(json.loads, lines.splitlines()):
        figures.setdefault(row["operation"], {})[row["contender"]] = row["value"]
    for row in map(json.loads, joined.splitlines()):
        if row["contender"] == "onestream":
            figures[row["operation"]]["a copy that has joined libonestream"] = row["value"]
    return figures


def label(row: Row) -> str:
    return row.operation if row.ours == "onestream" else f"{row.ours}: {row.operation}"


def speed_up(row: Row, figures: Figures) -> float:
    return figures[row.operation][row.peer] / figures[row.operation][row.ours]


def ratio(speed_up: float) -> str:
    return f"{speed_up:.3g}x faster" if speed_up >= 1 else f"{1 / speed_up:.2f}x its time"


def tables(figures: Figures) -> str:
    lines = ["| Operation | onestream, ns | Peer | Peer, ns | Ratio |", "|" + " --- |" * 5]
    shown = set()
    for row in ROWS:
        times = figures[row.operation]
        shown |= {(row.operation, row.ours), (row.operation, row.peer)}
        cells = [
            label(row),
            f"{times[row.ours]:.1f}",
            row.peer,
            f"{times[row.peer]:.1f}",
            ratio(speed_up(row, figures)),
        ]
        lines.append(f"| {' | '.join(cells)} |")
    lines += ["", "| Operation | onestream | Beside | Its figure |", "|" + " --- |" * 4]
    for operation, times in figures.items():
        others = [name for name in times if name != "onestream" and (operation, name) not in shown]
        lines += [f"| {operation} | {times['onestream']:.1f} | {name} | {times[name]:.1f} |" for name in others]
        if len(times) == 1:
            lines.append(f"| {operation} | {times['onestream']:.1f} | | |")
    return "\n".join(lines) + "\n"


def chart(figures: Figures, path: Path) -> None:
    from matplotlib import pyplot, rcParams, ticker

    rcParams["svg.fonttype"] = "none"
    labels = [f"{label(row)} / {row.peer}" for row in ROWS]
    figure, axes = pyplot.subplots(figsize=(9, 6), layout="constrained")
    axes.barh(labels, [speed_up(row, figures) - 1 for row in ROWS], left=1)
    axes.set(xscale="log", xlabel="the peer's time divided by onestream's", xlim=(0.4, 100))
    axes.xaxis.set_major_formatter(ticker.FormatStrFormatter("%gx"))
    axes.invert_yaxis()
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    folder = Path(sys.argv[1]).resolve()
    figures = measure(folder)
    gpu = output("nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader").splitlines()[0]
    cpu = next(line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name"))
    text = (
        f"GPU and driver: {gpu}. Host:{cpu.partition(':')[2]}, {os.cpu_count()} hardware threads.\n\n{tables(figures)}"
    )
    (folder / "speed-table.md").write_text(text)
    print(text)
    chart(figures, folder / "speed.svg")


if __name__ == "__main__":
    main()
