"""Right programs that stay right in scopes, behind slow kernels. usage: gpu_order.py [CASE...]"""

import asyncio
import gc
import itertools
import types
import warnings
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import cupy
import cupyx
import numpy
import onestream
import torch
from cases import run_all

SLOW_PUT = cupy.RawKernel(
    'extern "C" __global__ void put(float *x) { for (int i = 0; i < 100; i++) __nanosleep(1000000); x[0] = 7; }', "put"
)


def _slowly(value, size=1):
    x = torch.zeros(size, device="cuda")
    torch.cuda._sleep(200_000_000)
    return x.fill_(value)


def inputs_outputs_and_nested_scopes():
    for outer in None, onestream.Stream(), torch.cuda.Stream():
        with torch.cuda.stream(outer) if isinstance(outer, torch.cuda.Stream) else onestream.stream(outer):
            x = _slowly(3)
            with onestream.Stream():
                y = x + _slowly(4)
            assert y.item() == 7


def a_frameworks_wait_for_an_idle_scope_covers_the_default_stream():
    host = torch.zeros(1).pin_memory()
    for wait in torch.cuda.current_stream, cupy.cuda.get_current_stream, onestream.current_stream:
        host.zero_().copy_(_slowly(7), non_blocking=True)
        with onestream.Stream():
            wait().synchronize()
            assert host.item() == 7


def a_result_outlives_its_dropped_stream():
    for blocking in True, False:
        with (side := onestream.Stream(blocking=blocking)).fork_join():
            y = torch.ones(1 << 20, device="cuda")
        torch.cuda.synchronize(), torch.cuda._sleep(200_000_000)
        total = y.sum()
        del y, side
        with onestream.Stream(blocking=blocking):
            torch.zeros(1 << 20, device="cuda")
        assert total.item() == 1 << 20


def a_generator_is_a_loader():
    side = onestream.Stream()

    def batches():
        with side:
            yield from map(_slowly, (1, 2, 3))

    ahead = (x for x, _ in itertools.pairwise(itertools.chain(batches(), [None])))
    for loader in batches(), ahead, onestream.carry(batches)():
        assert torch.cat([x.clone() for x in loader]).tolist() == [1, 2, 3]


def threads_read_what_their_request_wrote():
    import anyio.to_thread

    executor, decorated = ThreadPoolExecutor(2), onestream.carry(torch.Tensor.item)

    async def request():
        assert await asyncio.get_running_loop().run_in_executor(executor, _slowly(7).item) == 7
        assert await anyio.to_thread.run_sync(_slowly(8).item) == 8
        assert await asyncio.to_thread(decorated, _slowly(9)) == 9

    asyncio.run(onestream.StreamPool(2).run(request()))


def batches_of_cupy_are_prefetched():
    def make(value):
        return torch.from_dlpack(cupy.full(1024, value, dtype="float32"))

    def step(batch):
        torch.cuda._sleep(100_000_000)
        return batch.mean()

    def in_scopes(side):
        main = onestream.current_stream()
        for value in range(4):
            with side:
                batch = make(value)
            main.wait_stream(side)
            yield step(batch)
            if side is free:
                main.hold(batch)

    def in_branches():
        batch = make(0)
        for value in range(1, 5):
            with onestream.parallel() as fork:
                with fork.branch():
                    following = make(value)
                seen = step(batch)
            batch = following
            yield seen

    free = onestream.Stream(blocking=False)
    for loop in in_scopes(onestream.Stream()), in_scopes(free), in_branches():
        assert torch.stack(list(loop)).tolist() == [0, 1, 2, 3]


def a_branch_reads_what_another_has_just_freed():
    x, hosts = torch.zeros(1 << 20, device="cuda"), torch.empty(4, 1 << 20).pin_memory()
    for host in hosts:
        with onestream.parallel() as fork:
            with fork.branch():
                torch.cuda._sleep(100_000_000)
                host.copy_(x, non_blocking=True)
            for _ in range(2):
                x = x + 1
    torch.cuda.synchronize()
    assert hosts[:, 0].tolist() == [0, 2, 4, 6]


def a_prefetcher_drops_its_batches_from_a_queue_or_an_attribute():
    hosts = [torch.full((1 << 20,), float(value)).pin_memory() for value in range(6)]

    def upload(value):
        return hosts[value].cuda(non_blocking=True)

    def step(batch):
        torch.cuda._sleep(100_000_000)
        return batch.mean()

    def from_a_queue():
        queue = deque([upload(0)])
        for value in range(1, 6):
            with onestream.parallel() as fork:
                seen = step(queue.popleft())
                with fork.branch():
                    queue.append(upload(value))
            yield seen

    def from_an_attribute():
        trainer = types.SimpleNamespace(images=upload(0), labels=upload(0))
        for value in range(1, 6):
            with onestream.parallel() as fork:
                seen = step(trainer.images)
                with fork.branch():
                    trainer.images = upload(value)
                    trainer.labels = upload(value)
            yield seen

    for loop in from_a_queue(), from_an_attribute():
        assert torch.stack(list(loop)).tolist() == [0, 1, 2, 3, 4]


def branches_work_under_autograd_and_in_a_capture():
    warnings.filterwarnings("ignore", "The AccumulateGrad node")
    experts, x = [torch.nn.Linear(64, 64).cuda() for _ in range(4)], torch.randn(8, 64, device="cuda")

    def mixed():
        with onestream.parallel() as fork:
            outputs = []
            for expert in experts:
                with fork.branch():
                    torch.cuda._sleep(10_000_000)
                    outputs.append(expert(x))
        return sum(outputs)

    weights, plain = [expert.weight for expert in experts], sum(expert(x) for expert in experts)
    expected = torch.autograd.grad(plain.square().sum(), weights)
    assert all(map(torch.equal, torch.autograd.grad(mixed().square().sum(), weights), expected))
    with torch.no_grad(), onestream.Stream().capture() as graph:
        replayed = mixed()
    graph.launch()
    assert torch.equal(replayed, plain)


def backward_reads_a_saved_tensor_before_its_memory_is_reused():
    ones = torch.ones(1 << 20, device="cuda")

    class Allocating(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.clone())
        backward = staticmethod(lambda _, grad: [grad * 7 for _ in range(32)][0])

    def gradient(scope):
        first, second = ones.clone().requires_grad_(), ones.clone().requires_grad_()
        # Its backward comes last, on the stream where the saved tensor was made, and needs no gradient of the scope's.
        sibling = Allocating.apply(second)
        saved = ones * 3
        with scope:
            scaled = first * saved
        del saved
        scaled.register_hook(lambda _: torch.cuda._sleep(100_000_000))
        (scaled + sibling).sum().backward()
        return first.grad.unique().tolist()

    with onestream.Stream():
        assert [gradient(onestream.Stream()), gradient(onestream.parallel())] == [[3], [3]]


def numbas_waits_cover_its_moved_launches():
    numpy.row_stack = numpy.vstack
    warnings.simplefilter("ignore")
    from numba import cuda

    @cuda.jit
    def put(x, value):
        for _ in range(100):
            cuda.nanosleep(1_000_000)
        x[0] = value

    def through_an_event():
        (event := cuda.event()).record()
        event.synchronize()

    mapped = cuda.mapped_array(1, "f4")
    for value, wait in enumerate([through_an_event, lambda: cuda.default_stream().synchronize()], 1):
        with onestream.Stream(blocking=False):
            put[1, 1](mapped, value), wait()
            assert mapped[0] == value


# `unify` lasts, so the cases that call it come last.
def cupys_work_keeps_its_order_as_it_follows():
    onestream.unify()
    side, host = torch.cuda.Stream(), cupyx.zeros_pinned(1, "f")
    SLOW_PUT((1,), (1,), (a := cupy.zeros(1, "f"),))
    with torch.cuda.stream(side):
        b = a + 1
        SLOW_PUT((1,), (1,), (c := cupy.zeros(1, "f"),))
    assert (b + c).item() == 15
    with torch.cuda.stream(side):
        SLOW_PUT((1,), (1,), (x := cupy.zeros(1, "f"),))
        x.get(out=host, blocking=False)
        cupy.cuda.Stream.null.synchronize()
        assert host[0] == 7


def pytorchs_work_keeps_its_order_as_it_follows():
    onestream.unify()
    x = _slowly(3)
    with cupy.cuda.Stream(non_blocking=True):
        y = x + _slowly(4)
    assert y.item() == 7
    first, second = cupy.cuda.Stream(), cupy.cuda.Stream()
    for value in range(3):
        with first:
            x = _slowly(value)
        with second:
            assert x.item() == value


def a_cupy_stream_for_each_request_takes_bounded_memory():
    onestream.unify()
    weights, before = torch.ones(256, 256, device="cuda"), torch.cuda.memory_allocated()
    cupy.get_default_memory_pool().free_all_blocks()
    for _ in range(50):
        with cupy.cuda.Stream():
            (torch.from_dlpack(cupy.ones((4096, 256), dtype="float32")) @ weights).sum().item()
    gc.collect()
    assert torch.cuda.memory_allocated() - before + cupy.get_default_memory_pool().total_bytes() < 300 << 20


run_all(globals())
