"""Programs without a race. usage: right.py CASE..."""

import sys
import tempfile


def resnet_with_prefetch_and_ddp():
    import torch
    import torchvision

    torch.distributed.init_process_group("nccl", init_method="file://" + tempfile.mktemp(), rank=0, world_size=1)
    model = torch.nn.parallel.DistributedDataParallel(torchvision.models.resnet18().cuda())
    optimizer, copier = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9), torch.cuda.Stream()

    def prefetch():
        with torch.cuda.stream(copier):
            return torch.randn(16, 3, 224, 224).pin_memory().cuda(non_blocking=True)

    batch = prefetch()
    for step in range(4):
        torch.cuda.current_stream().wait_stream(copier)
        batch.record_stream(torch.cuda.current_stream())
        batch, images = prefetch(), batch
        with torch.autocast("cuda", enabled=step > 1):
            loss = model(images).float().square().mean()
        optimizer.zero_grad(), loss.backward(), optimizer.step()
    assert loss.isfinite().item()
    torch.distributed.destroy_process_group()


def transformer_on_two_streams():
    from concurrent.futures import ThreadPoolExecutor

    import onestream
    import torch

    layer = torch.nn.TransformerEncoderLayer(512, 8, batch_first=True)
    model, pool = torch.nn.TransformerEncoder(layer, 3).cuda().half().eval(), onestream.StreamPool(2)
    torch.cuda.synchronize()

    def serve(_):
        with pool.stream(), torch.no_grad():
            return model(torch.randn(4, 256, 512, device="cuda").half()).float().mean().item()

    with ThreadPoolExecutor(2) as threads:
        assert len(list(threads.map(serve, range(8)))) == 8


def compiled():
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.GELU(), torch.nn.Linear(512, 256)).cuda()
    for mode in "default", "reduce-overhead":
        forward = torch.compile(model, mode=mode)
        for _ in range(4):
            model.zero_grad()
            forward(torch.randn(64, 256, device="cuda")).square().mean().backward()
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > 0


def jax_loop():
    import os

    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax
    import numpy

    step = jax.jit(
        lambda weights, batch: weights - 0.01 * jax.grad(lambda w: jax.numpy.tanh(batch @ w).mean())(weights)
    )
    weights = jax.numpy.ones((256, 256))
    for _ in range(20):
        weights = step(weights, numpy.random.rand(64, 256).astype("f"))
    assert numpy.isfinite(numpy.asarray(weights)).all() and weights.device.platform == "gpu"


def disjoint_slices_shared_reads_and_atomics():
    import torch

    x, a, b = torch.zeros(1000, 101, device="cuda", dtype=torch.half), torch.cuda.Stream(), torch.cuda.Stream()
    left, product = torch.ones(1024, 1024, device="cuda").half(), torch.ones(1024, 1024, device="cuda").half()
    total, index, ones = torch.zeros(4, device="cuda"), torch.arange(4, device="cuda"), torch.ones(4, device="cuda")
    for split in (
        (lambda: x.view(-1).tensor_split([101])),
        (lambda: x.tensor_split([33], 1)),
        (lambda: (x[::2], x[1::2])),
    ):
        torch.cuda.synchronize()
        for stream, part, rows in zip((a, b), split(), (slice(512), slice(512, None)), strict=True):
            with torch.cuda.stream(stream):
                part.add_(1), total.index_add_(0, index, ones), torch.mm(left[rows], left, out=product[rows])


def ordered_in_each_way():
    import cupy
    import onestream
    import torch

    sys.path.insert(0, sys.path[0] + "/../python")
    from conftest import Gate

    x, a, b = torch.zeros(1024, device="cuda"), *(onestream.Stream(blocking=False) for _ in range(2))
    blocking, default = onestream.Stream(), onestream.default_stream()

    def polled(ask):
        while not ask():
            pass

    def through_a_host_function():
        done = __import__("threading").Event()
        a.to_cupy().launch_host_func(lambda _: done.set(), None), done.wait()

    for first, wait, second in [
        (a, a.to_torch().synchronize, b),
        (a, lambda: polled(a.query), b),
        (a, lambda: polled(a.record_event().query), b),
        (a, lambda: a.to_torch().record_event().synchronize(), b),
        (a, torch.cuda.synchronize, b),
        (a, lambda: cupy.asarray(x).get(stream=a.to_cupy(), blocking=False), b),
        (a, through_a_host_function, b),
        (blocking, lambda: None, default),
        (default, lambda: None, blocking),
    ]:
        torch.cuda.synchronize()
        with first:
            x.add_(1)
        wait()
        with second:
            x.add_(1)
    torch.cuda.synchronize()
    with Gate(a), a:
        x.add_(1)


def models_with_modules_in_scopes_and_branches():
    sys.path.insert(0, sys.path[0] + "/../python/programs")
    import scoped_models

    for model in scoped_models.MODELS:
        scoped_models.train(model, seed=1, steps=4)


def pinned_buffers_beside_system_calls_and_handlers():
    import faulthandler
    import os

    import torch

    x, (reader, writer) = torch.ones(16, device="cuda"), os.pipe()
    small, large = [torch.zeros(16).pin_memory() for _ in range(4)], torch.zeros(1 << 14).pin_memory()
    for _ in range(4):
        faulthandler.enable()
        small[0].copy_(x, non_blocking=True), x.copy_(small[1], non_blocking=True)
        large[:16].copy_(x, non_blocking=True), large[4096:].to("cuda", non_blocking=True)
        for free in small[2], large[16:32]:
            assert os.write(writer, small[1].numpy()) == os.readv(reader, [free.numpy()]) == 64
        torch.cuda.synchronize()
        small[1].add_(small[0]), large.add_(1), faulthandler.disable()


def timers_and_polls_end():
    import time

    import torch

    x, (start, end) = torch.zeros(1, device="cuda"), (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record(), x.add_(1), end.record(), torch.cuda.synchronize()
    assert end.query() and start.elapsed_time(end) >= 0
    x.add_(1), end.record(), time.sleep(1.1)
    assert end.query()
    x.add_(1), end.record()
    while not end.query():
        time.sleep(0.005)


def slices_stay_disjoint_for_many_steps():
    import torch

    x, streams = torch.zeros(2, 1024, device="cuda"), [torch.cuda.Stream() for _ in range(2)]
    for step in range(150):
        torch.cuda.synchronize()
        for stream, half in zip(streams, x, strict=True):
            # They run in turn at first, so that both are estimated when they begin to overlap.
            step < 50 and stream.wait_stream(streams[0])
            with torch.cuda.stream(stream):
                half.add_(1)


def halves_through_one_descriptor():
    import torch
    import triton
    from triton.tools.tensor_descriptor import TensorDescriptor

    @triton.jit
    def double(source, target, row):
        target.store([row, 0], source.load([row, 0]) * 2)

    tensors = torch.ones(128, 64, device="cuda"), torch.zeros(128, 64, device="cuda")
    descriptors = [TensorDescriptor.from_tensor(tensor, [64, 64]) for tensor in tensors]
    streams = torch.cuda.Stream(), torch.cuda.Stream()
    for _ in range(20):
        torch.cuda.synchronize()
        for stream, row in zip(streams, (0, 64), strict=True):
            with torch.cuda.stream(stream):
                double[(1,)](*descriptors, row)


for name in sys.argv[1:]:
    globals()[name]()
    if torch := sys.modules.get("torch"):
        torch.cuda.synchronize()
