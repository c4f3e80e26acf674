"""Times the Python package beside PyTorch, CuPy and cuda.core, and prints JSON lines. run.py starts it."""

import asyncio
import ctypes
import importlib
import json
import os
import statistics
import time
import timeit
from collections.abc import Callable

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


def in_tasks(names: dict[str, object]) -> None:
    timer = timeit.Timer("with a: pass", globals=names)

    def median() -> float:
        return statistics.median(timer.repeat(ROUNDS, 5000)) / 5000 * 1e9

    async def beside(tasks: int) -> float:
        stop = asyncio.Event()

        async def bystander() -> None:
            with onestream.current_stream():
                await stop.wait()

        others = asyncio.gather(*(bystander() for _ in range(tasks)))
        await asyncio.sleep(0)
        nanoseconds = median()
        stop.set()
        await others
        return nanoseconds

    for tasks, operation in (0, "Python: with s, in a task"), (10_000, "Python: with s, beside 10,000 tasks"):
        report(operation, "onestream", asyncio.run(beside(tasks)))
        report(operation, "the same outside a task", median())


def task_steps() -> None:
    async def steps(is_isolated: bool) -> float:
        async def task() -> None:
            for _ in range(5000):
                await asyncio.sleep(0)

        if is_isolated:
            onestream.isolate_tasks()
        start = time.perf_counter()
        await asyncio.create_task(task())
        return (time.perf_counter() - start) / 5000 * 1e9

    for name, is_isolated in ("onestream", True), ("a loop that is not isolated", False):
        report(
            "PyTorch attached: a task's step",
            name,
            statistics.median(asyncio.run(steps(is_isolated)) for _ in range(7)),
        )


NESTED_BY_HAND = """
outer = torchs()
torch_stream.wait_stream(outer)
with torch_stream: pass
outer.wait_stream(torch_stream)
"""
PARALLEL = """
with parallel() as fork:
    with fork.branch(): pass
"""
PARALLEL_BY_HAND = """
outer = torchs()
torch_stream.wait_stream(outer), torch_side.wait_stream(outer)
with torch_stream: pass
with torch_side: pass
outer.wait_stream(torch_stream), outer.wait_stream(torch_side)
"""


def order(names: dict[str, object]) -> None:
    with onestream.Stream():
        race("PyTorch attached: a nested scope", names, {"onestream": "with a: pass", "PyTorch": NESTED_BY_HAND}, 1000)
    race("PyTorch attached: parallel, two branches", names, {"onestream": PARALLEL, "PyTorch": PARALLEL_BY_HAND}, 1000)
    holds = {"onestream": "a.hold(tensor)", "PyTorch": "tensor.record_stream(torch_stream)"}
    race("hold, beside record_stream", names, holds, 1000)


def scopes(attached: str, names: dict[str, object]) -> None:
    for kind, stream in ("", "a"), (", non-blocking", "non_blocking"):
        contenders = {"onestream": f"with {stream}: pass", "PyTorch": "with torch_stream: pass"}
        race(f"{attached} attached: with s{kind}", names, contenders, 5000)


def prefetching() -> None:
    """A step of four matmuls, and the upload of the next batch of 32 MiB."""
    host, weight = torch.ones(4096, 4096).half().pin_memory(), torch.zeros(4096, 4096).half().cuda()
    side, steps = torch.cuda.Stream(), 50

    def step(batch: torch.Tensor) -> None:
        batch @ weight @ weight @ weight @ weight

    def with_parallel(batch: torch.Tensor) -> torch.Tensor:
        with onestream.parallel() as fork:
            with fork.branch():
                following = host.cuda(non_blocking=True)
            step(batch)
        return following

    def by_hand(batch: torch.Tensor) -> torch.Tensor:
        (main := torch.cuda.current_stream()).wait_stream(side)
        batch.record_stream(main)
        with torch.cuda.stream(side):
            following = host.cuda(non_blocking=True)
        step(batch)
        return following

    def in_turn(batch: torch.Tensor) -> torch.Tensor:
        step(batch)
        return host.cuda(non_blocking=True)

    def loop(iteration: Callable[[torch.Tensor], torch.Tensor]) -> None:
        batch = host.cuda()
        for _ in range(steps):
            batch = iteration(batch)
        torch.cuda.synchronize()

    names: dict[str, object] = {"loop": loop, "ours": with_parallel, "by_hand": by_hand, "in_turn": in_turn}
    ways = {"onestream": "loop(ours)", "PyTorch": "loop(by_hand)", "no prefetching": "loop(in_turn)"}
    race("a step that prefetches through parallel", names, ways, 1, steps)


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
        "non_blocking": onestream.Stream(blocking=False),
        "cupy_stream": cupy.cuda.Stream(non_blocking=True),
        "torch_stream": torch.cuda.Stream(),
        "torch_side": torch.cuda.Stream(),
        "parallel": onestream.parallel,
        "tensor": torch.zeros(1, device="cuda"),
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
    in_tasks(names)
    onestream.attach("torch")
    order(names)
    prefetching()
    task_steps()
    race("PyTorch attached: current_stream()", names, {"onestream": "ours()", "PyTorch": "torchs()"}, 5000)
    scopes("PyTorch", names)
    onestream.attach("cupy")
    scopes("PyTorch and CuPy", names)
    small_cupy_op()


if __name__ == "__main__":
    main()
