"""Runs every benchmark of a folder from scripts/pack, and writes speed-table.md and speed.svg."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
Figures = dict[str, dict[str, float]]


class Target(NamedTuple):
    operation: str
    peer: str
    speed_up: float
    """The least that the peer's time divided by ours may be."""
    ours: str = "onestream"


TARGETS = [
    Target("current stream, device named", "c10", 5),
    Target("current stream, current device", "c10", 5),
    Target("enter and leave a scope", "c10", 5),
    Target("current stream, 16 threads", "one thread", 1 / 1.2),
    *(Target(name, "driver", 1 / 1.2) for name in ("query", "synchronize", "record", "wait_stream")),
    Target("new stream, dropped", "cudarc", 5),
    Target("memset, then await", "blocking synchronize", 1 / 2),
    Target("memset, then await", "cuLaunchHostFunc", 3),
    Target("current stream, device named", "c10", 1, "C ABI"),
    Target("current stream, device named", "c10", 1, "our c10 headers"),
    Target("extension: current stream", "c10", 2),
    Target("Python: current_stream()", "CuPy", 1.5),
    Target("Python: with s", "CuPy", 2),
    Target("Python: wait_stream", "cuda.core", 1.5),
    Target("PyTorch attached: current_stream()", "PyTorch", 25),
    Target("PyTorch attached: with s", "PyTorch", 1),
    Target("PyTorch and CuPy attached: with s", "PyTorch", 1),
    Target("a small CuPy op in a scope", "CuPy alone", 1 / 1.03),
    Target("cpu: a million jobs", "crossbeam", 1 / 1.5),
]


def output(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


def measure(folder: Path) -> Figures:
    peers, prefix = folder / "peers.so", ROOT / "built/prefix"
    ours = [f"-I{prefix}/include", f"-L{prefix}/lib", "-lonestream", f"-Wl,-rpath,{prefix}/lib"]
    torch = output(ROOT / "scripts/libtorch-flags").split()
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


def label(target: Target) -> str:
    return target.operation if target.ours == "onestream" else f"{target.ours}: {target.operation}"


def speed_up(target: Target, figures: Figures) -> float:
    return figures[target.operation][target.peer] / figures[target.operation][target.ours]


def ratio(value: float, like: float) -> str:
    """Words a ratio the way its target is worded."""
    return f"{value:.3g}x faster" if like >= 1 else f"{1 / value:.3g}x its time"


def tables(figures: Figures) -> str:
    lines = ["| Operation | onestream, ns | Peer | Peer, ns | Ratio | Target | Met |", "|" + " --- |" * 7]
    shown = set()
    for target in TARGETS:
        times, reached = figures[target.operation], speed_up(target, figures)
        shown |= {(target.operation, target.ours), (target.operation, target.peer)}
        cells = [label(target), f"{times[target.ours]:.1f}", target.peer, f"{times[target.peer]:.1f}"]
        cells += [ratio(reached, target.speed_up), ratio(target.speed_up, target.speed_up)]
        lines.append(f"| {' | '.join(cells)} | {'yes' if reached >= target.speed_up else '**no**'} |")
    lines += ["", "| Without a target | onestream | Beside | Its figure |", "|" + " --- |" * 4]
    for operation, times in figures.items():
        others = [name for name in times if name != "onestream" and (operation, name) not in shown]
        lines += [f"| {operation} | {times['onestream']:.1f} | {name} | {times[name]:.1f} |" for name in others]
        if len(times) == 1:
            lines.append(f"| {operation} | {times['onestream']:.1f} | | |")
    return "\n".join(lines) + "\n"


def chart(figures: Figures, path: Path) -> None:
    from matplotlib import pyplot, rcParams, ticker

    rcParams["svg.fonttype"] = "none"
    labels = [f"{label(target)} / {target.peer}" for target in TARGETS]
    figure, axes = pyplot.subplots(figsize=(9, 6), layout="constrained")
    axes.barh(labels, [speed_up(target, figures) - 1 for target in TARGETS], left=1, label="measured")
    axes.plot([target.speed_up for target in TARGETS], labels, "k|", markersize=14, label="target")
    axes.set(xscale="log", xlabel="the peer's time divided by onestream's", xlim=(0.4, 100))
    axes.xaxis.set_major_formatter(ticker.FormatStrFormatter("%gx"))
    axes.invert_yaxis()
    axes.legend()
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
