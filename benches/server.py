"""An asyncio server with 256 requests in flight: throughput and GPU memory for each way to give them streams.

Each way runs in a process of its own, since PyTorch never frees what it keeps for a stream.
"""

import asyncio
import contextlib
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

CONCURRENT, EACH, ROUNDS = 256, 3, 3
WAYS = ["one stream", "PyTorch's pool", "StreamPool(4)", "StreamPool(8)", "StreamPool(32)"]


def measure(way: str) -> None:
    import onestream
    import torch

    layer = torch.nn.Linear(1024, 1024).cuda().half().requires_grad_(False)
    inputs = torch.ones(64, 1024, device="cuda").half()
    torch.cuda.synchronize()
    scope: Callable[[], Any] = contextlib.nullcontext
    if way == "PyTorch's pool":
        scope = torch.cuda.Stream
    elif way != "one stream":
        scope = onestream.StreamPool(int(way[len("StreamPool(") : -1])).stream

    async def client() -> None:
        for _ in range(EACH):
            with scope():
                # A kernel of about 2 ms on one SM stands for a small model, which cannot fill the GPU.
                torch.cuda._sleep(4_000_000)
                answer = layer(inputs) @ layer.weight
                # The same wait in every way, so that only the choice of stream differs.
                await onestream.current_stream().record_event()
                del answer

    async def serve() -> float:
        onestream.isolate_tasks()
        start = time.perf_counter()
        await asyncio.gather(*(client() for _ in range(CONCURRENT)))
        return CONCURRENT * EACH / (time.perf_counter() - start)

    rate = statistics.median([asyncio.run(serve()) for _ in range(ROUNDS + 1)][1:])
    print(f"| {way} | {rate:,.0f} | {torch.cuda.max_memory_reserved() >> 20:,} |")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        measure(sys.argv[1])
    else:
        print("| Streams | Requests a second | Most MiB that PyTorch reserved |\n| --- | --- | --- |", flush=True)
        for name in WAYS:
            subprocess.run([sys.executable, __file__, name], check=True)
