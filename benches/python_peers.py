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


def race(
    operation: str, names: dict[str, object], contenders: dict[str, str], count: int = 20_000, calls: int = 1
) -> None:
    timers = {name: timeit.Timer(statement, globals=names) for name, statement in contenders.items()}
    rounds = [{name: timer.timeit(count) for name, timer in timers.items()} for _ in range(ROUNDS)]
    for name in timers:
        value = statistics.median(times[name] for times in rounds) / count / calls * 1e9
        print(json.dumps({"operation": operation, "contender": name, "value": round(value, 2)}))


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
    race("PyTorch and CuPy attached: with s", names, {"onestream": "with a: pass"}, 2000)


if __name__ == "__main__":
    main()
