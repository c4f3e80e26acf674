"""Times the Python package beside PyTorch, CuPy and cuda.core, and prints JSON lines. run.py starts it."""

import asyncio  # noqa: F401  With asyncio imported, `with` also looks for a running task.
import ctypes
import importlib
import json
import os
import statistics
import timeit

import cupy
import onestream
import torch
from cuda.core import Device

ROUNDS = 21


def report(operation: str, contender: str, nanoseconds: float) -> None:
    print(json.dumps({"operation": operation, "contender": contender, "value": round(nanoseconds, 2)}))


def race(
    operation: str, names: dict[str, object], contenders: dict[str, str], count: int = 20_000, calls: int = 1
) -> None:
    timers = {name: timeit.Timer(statement, globals=names) for name, statement in contenders.items()}
    rounds = [{name: timer.timeit(count) for name, timer in timers.items()} for _ in range(ROUNDS)]
    for name in timers:
        report(operation, name, statistics.median(times[name] for times in rounds) / count / calls * 1e9)


def small_cupy_op() -> None:
    """The same op on the same stream, with CuPy asking onestream and with CuPy on its own, in turns."""
    values, stream = cupy.zeros(4, "f"), onestream.Stream()
    timer = timeit.Timer(lambda: cupy.add(values, values, out=values))
    times: dict[str, list[float]] = {"onestream": [], "CuPy alone": []}
    for _ in range(2 * ROUNDS):
        onestream.attach("cupy")
        with stream:
            times["onestream"].append(timer.timeit(2000))
        onestream.detach("cupy")
        with stream.to_cupy():
            times["CuPy alone"].append(timer.timeit(2000))
    for name, seconds in times.items():
        report("a small CuPy op in a scope", name, statistics.median(seconds) / 2000 * 1e9)


def main() -> None:
    torch.zeros(1, device="cuda")
    core = Device()
    core.set_current()
    names: dict[str, object] = {
        "ours": onestream.current_stream,
        "cupys": cupy.cuda.get_current_stream,
        "torchs": torch.cuda.current_stream,
        "a": onestream.Stream(),
        "b": onestream.Stream(),
        "cupy_stream": cupy.cuda.Stream(non_blocking=True),
        "torch_stream": torch.cuda.Stream(),
        "core_a": core.create_stream(),
        "core_b": core.create_stream(),
        "extension": importlib.import_module("second_extension"),
        "cpp": ctypes.CDLL(os.environ["ONESTREAM_BENCH_PEERS"]),
    }
    onestream.detach("torch")
    onestream.detach("cupy")
    race("Python: current_stream()", names, {"onestream": "ours()", "CuPy": "cupys()"})
    race("Python: with s", names, {"onestream": "with a: pass", "CuPy": "with cupy_stream: pass"})
    race(
        "Python: wait_stream",
        names,
        {"onestream": "b.wait_stream(a)", "cuda.core": "core_b.wait(core_a)"},
        5000,
    )
    reads = {"onestream": "extension.read_many('cuda:0', 100000)", "c10": "cpp.c10_named(100000)"}
    race("extension: current stream", names, reads, 1, 100_000)
    onestream.attach("torch")
    race("PyTorch attached: current_stream()", names, {"onestream": "ours()", "PyTorch": "torchs()"}, 5000)
    race(
        "PyTorch attached: with s",
        names,
        {"onestream": "with a: pass", "PyTorch": "with torch_stream: pass"},
        5000,
    )
    onestream.attach("cupy")
    both = {"onestream": "with a: pass", "PyTorch": "with torch_stream: pass"}
    race("PyTorch and CuPy attached: with s", names, both, 5000)
    small_cupy_op()


if __name__ == "__main__":
    main()
