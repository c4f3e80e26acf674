"""Programs with one race each, between the lines marked `first` and `second`. None needs a sleep to be found.

usage: racy.py MODE [CASE...]
  plain   each runs once
  slow    each runs once, behind a slow kernel
  late    each is correct for 200 steps, and then races
  fixed   each follows the checker's advice
"""

import asyncio
import ctypes
import os
import sys
import threading
import time
import warnings

import cupy
import numpy
import onestream
import torch

MODE = sys.argv[1]
FIXED = MODE == "fixed"
x, y = torch.zeros(1 << 16, device="cuda"), torch.zeros(1 << 16, device="cuda")
a, b = torch.cuda.Stream(), torch.cuda.Stream()
main, view = torch.cuda.default_stream(), cupy.asarray(x)


def steps(plain=1, may_be_late=True):
    global FIXED
    is_late = MODE == "late" and may_be_late
    for step in range(250 if is_late else plain):
        FIXED = MODE == "fixed" or (is_late and step < 200)
        torch.cuda.synchronize()
        if MODE == "slow":
            with torch.cuda.stream(a):
                torch.cuda._sleep(50_000_000)
        yield
    torch.cuda.synchronize()


def order(waiter, other):
    if FIXED:
        waiter.wait_stream(other)


def follow_pytorch():
    """`unify` lasts, so the cases that need it come last, and those that are to race later make a wait instead."""
    onestream.unify() if MODE == "fixed" else order(main, a)


def torch_write_then_read():
    for _ in steps(3):
        with torch.cuda.stream(a):
            x.fill_(1)  # first
        order(b, a)
        with torch.cuda.stream(b):
            y.copy_(x * 2)  # second


def torch_read_then_write():
    for _ in steps():
        with torch.cuda.stream(a):
            x.sum()  # first
        order(b, a)
        with torch.cuda.stream(b):
            x.zero_()  # second


def slices_that_share_one_element():
    for _ in steps():
        with torch.cuda.stream(a):
            x[:101].fill_(1)  # first
        order(b, a)
        with torch.cuda.stream(b):
            x[100:].fill_(2)  # second


def event_recorded_too_early():
    for _ in steps():
        event = a.record_event()
        with torch.cuda.stream(a):
            x.fill_(1)  # first
        b.wait_event(event)
        order(b, a)
        with torch.cuda.stream(b):
            x.add_(1)  # second


def input_made_before_a_scope():
    side = onestream.Stream(blocking=False, name="decode")
    for _ in steps():
        x.fill_(1)  # first
        order(side, onestream.default_stream())
        with side:
            x.sum()  # second


def torch_reads_after_cupy():
    stream = cupy.cuda.Stream(non_blocking=True)
    for _ in steps():
        with stream:
            view.fill(1)  # first
        order(onestream.default_stream(), stream)
        x.sum()  # second


def triton_kernel():
    global tl
    import triton
    import triton.language as tl

    @triton.jit
    def store(pointer):
        tl.store(pointer + tl.arange(0, 128), 1.0)

    for _ in steps():
        with torch.cuda.stream(a):
            store[(1,)](x)  # first
        order(b, a)
        with torch.cuda.stream(b):
            x.sum()  # second


def raw_kernel_on_stream_0():
    library, blocking = ctypes.CDLL(os.environ["RAW_KERNEL"]), onestream.Stream().to_torch()
    library.add_one_on_stream_0(ctypes.c_void_p(y.data_ptr()))
    for _ in steps():
        with torch.cuda.stream(blocking if MODE == "fixed" else a):
            x.fill_(1)  # first
            order(main, a) if MODE == "late" else None
            library.add_one_on_stream_0(ctypes.c_void_p(x.data_ptr()))  # second


def prefetch_without_a_wait():
    batch = torch.ones(x.shape).pin_memory()
    for _ in steps():
        with torch.cuda.stream(a):
            x.copy_(batch, non_blocking=True)  # first
        order(b, a)
        with torch.cuda.stream(b):
            x.sum()  # second


def copy_to_host_too_early():
    for _ in steps():
        with torch.cuda.stream(a):
            x.fill_(1)  # first
        order(main, a)
        x.cpu()  # second


def fill_against_a_copy():
    for _ in steps():
        cupy.cuda.runtime.memsetAsync(x.data_ptr(), 0, 64, a.cuda_stream)  # first
        order(b, a)
        with torch.cuda.stream(b):
            y.copy_(x)  # second


def graph_against_a_kernel():
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y.add_(1)
        x.add_(1)  # first
        y.add_(1)
    for _ in steps():
        with torch.cuda.stream(a):
            graph.replay()
        order(b, a)
        with torch.cuda.stream(b):
            x.sum()  # second


def two_branches_of_a_graph():
    for _ in steps(may_be_late=False):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=a):
            b.wait_stream(a)
            x.add_(1)  # first
            order(b, a)
            with torch.cuda.stream(b):
                torch.mul(x, 2, out=y)  # second
            a.wait_stream(b)
        graph.replay()


def memory_reused_without_record_stream():
    for _ in steps():
        with torch.cuda.stream(a):
            temporary = torch.ones(1 << 16, device="cuda")
        b.wait_stream(a)
        with torch.cuda.stream(b):
            torch.mul(temporary, 2, out=y)  # first
        if FIXED:
            temporary.record_stream(b)
        del temporary
        with torch.cuda.stream(a):
            torch.ones(1 << 16, device="cuda")  # second


def freed_in_stream_order_too_early():
    for _ in steps():
        runtime = cupy.cuda.runtime
        address = runtime.mallocAsync(4096, a.cuda_stream)
        b.wait_stream(a)
        runtime.memsetAsync(address, 0, 4096, b.cuda_stream)  # first
        order(a, b)
        runtime.freeAsync(address, a.cuda_stream)  # second


def per_thread_default_streams():
    def work(action):
        with cupy.cuda.Stream.ptds as stream:
            action()
            if FIXED:
                stream.synchronize()

    def write():
        view.fill(1)  # first

    def read():
        view.sum()  # second

    # The thread stays, since its stream would be waited for as it ends.
    barrier = threading.Barrier(2)
    for _ in steps():
        threading.Thread(target=lambda: (work(write), barrier.wait(), barrier.wait())).start()
        barrier.wait(), work(read), barrier.wait()


def matrices():
    shapes = (1024, 768), (768, 1280), (1024, 1280)
    left, right, product = (torch.ones(shape, device="cuda", dtype=torch.half) for shape in shapes)
    # cuBLAS waits for the device as it starts, which would order the first matmul after everything.
    torch.mm(left, right, out=product)
    torch.cuda.synchronize()
    return left, right, product


def matmul_reads_too_early():
    left, right, product = matrices()
    for _ in steps():
        with torch.cuda.stream(a):
            left.fill_(2)  # first
        order(b, a)
        with torch.cuda.stream(b):
            torch.mm(left, right, out=product)  # second


def matmul_output_read_too_early():
    left, right, product = matrices()
    for _ in steps():
        with torch.cuda.stream(a):
            torch.mm(left, right, out=product)  # first
        order(b, a)
        with torch.cuda.stream(b):
            product.sum()  # second


def captured_matmul_output_read_too_early():
    left, right, product = matrices()
    graph = torch.cuda.CUDAGraph()
    torch.mm(left, right, out=product), torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        torch.mm(left, right, out=product)  # first
    for _ in steps():
        with torch.cuda.stream(a):
            graph.replay()
        order(b, a)
        with torch.cuda.stream(b):
            product.sum()  # second


def convolution_output_read_too_early():
    shapes = (32, 64, 56, 56), (128, 64, 3, 3)
    image, weight = (torch.ones(shape, device="cuda").half().to(memory_format=torch.channels_last) for shape in shapes)
    torch.cuda.synchronize()
    for _ in steps():
        with torch.cuda.stream(a):
            result = torch.conv2d(image, weight, padding=1)  # first
        order(b, a)
        with torch.cuda.stream(b):
            result.sum()  # second


def backward_reads_a_changed_input():
    weight, stream = torch.ones_like(x, requires_grad=True), cupy.cuda.Stream(non_blocking=True)
    loss = (weight * x).sum()
    for _ in steps():
        with stream:
            view.fill(3)  # first
        order(onestream.default_stream(), stream)
        loss.backward(retain_graph=True)  # second


def query_whose_answer_is_only_logged():
    for _ in steps():
        with torch.cuda.stream(a):
            x.fill_(1)  # first
        a.query(), a.record_event().query()
        order(b, a)
        with torch.cuda.stream(b):
            x.sum()  # second


def host_function_that_only_logs():
    log, stream = [], cupy.cuda.Stream.from_external(a)
    for _ in steps(may_be_late=False):
        with torch.cuda.stream(a):
            x.fill_(1)  # first
        stream.launch_host_func(log.append, "filled")
        order(b, a)
        with torch.cuda.stream(b):
            x.sum()  # second


def prefetch_beside_a_thread_that_pins():
    batches = iter(torch.utils.data.DataLoader(torch.ones(8, *x.shape), None, num_workers=1, pin_memory=True))
    for _ in steps(4, may_be_late=False):
        with torch.cuda.stream(a):
            x.copy_(next(batches), non_blocking=True)  # first
        time.sleep(0.01)
        order(b, a)
        with torch.cuda.stream(b):
            x.sum()  # second


def new_thread_makes_a_cublas_handle():
    (left, right, product), side = matrices(), torch.cuda.Stream()

    def multiply():
        with torch.cuda.stream(side):
            torch.mm(left, right, out=product)

    for _ in steps(may_be_late=False):
        with torch.cuda.stream(a):
            x.fill_(1)  # first
        (thread := threading.Thread(target=multiply)).start(), thread.join()
        order(b, a)
        with torch.cuda.stream(b):
            x.sum()  # second


def requests_share_a_buffer():
    async def writes():
        x.fill_(1)  # first

    async def reads():
        until = time.thread_time() + 0.1
        while time.thread_time() < until:  # as a tokenizer would
            pass
        x.sum()  # second

    async def serve(pool):
        await asyncio.gather(pool.run(writes()), pool.run(reads()))

    for _ in steps(may_be_late=False):
        asyncio.run(serve(onestream.StreamPool(1 if FIXED else 2)))


def offload_through_pinned_memory():
    pinned = torch.zeros(x.shape).pin_memory()
    for _ in steps():
        with torch.cuda.stream(a):
            pinned.copy_(x, non_blocking=True)  # first
        order(b, a)
        with torch.cuda.stream(b):
            y.copy_(pinned, non_blocking=True)  # second


def staging_buffer_refilled_too_early():
    staging = torch.ones(x.shape).pin_memory()
    for _ in steps():
        x.copy_(staging, non_blocking=True)  # first
        FIXED and main.synchronize()
        staging.fill_(2)  # second


def small_download_read_too_early():
    for _ in steps():
        downloaded = x[:1].to("cpu", non_blocking=True)  # first
        FIXED and main.synchronize()
        downloaded.item()  # second


def attention_output_read_too_early():
    query = torch.ones(2, 8, 256, 64, device="cuda", dtype=torch.half)
    for _ in steps():
        with torch.cuda.stream(a), torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.CUDNN_ATTENTION):
            result = torch.nn.functional.scaled_dot_product_attention(query, query, query)  # first
        order(b, a)
        with torch.cuda.stream(b):
            result.sum()  # second


def update_through_a_descriptor():
    import triton
    from triton.tools.tensor_descriptor import TensorDescriptor

    @triton.jit
    def double(whole):
        whole.store([0, 0], whole.load([0, 0]) * 2)

    descriptor = TensorDescriptor.from_tensor(x.view(-1, 64), [64, 64])
    for _ in steps():
        with torch.cuda.stream(a):
            double[(1,)](descriptor)  # first
        order(b, a)
        with torch.cuda.stream(b):
            x.sum()  # second


def same_tiles_through_one_descriptor():
    import triton
    from triton.tools.tensor_descriptor import TensorDescriptor

    @triton.jit
    def scale(source, target, factor):
        target.store([0, 0], source.load([0, 0]) * factor)

    descriptors = [TensorDescriptor.from_tensor(tensor.view(-1, 64), [64, 64]) for tensor in (x, y)]
    for _ in steps():
        with torch.cuda.stream(a):
            scale[(1,)](*descriptors, 2.0)  # first
        order(b, a)
        with torch.cuda.stream(b):
            scale[(1,)](*descriptors, 3.0)  # second


def cupy_stays_on_the_default_stream():
    for _ in steps():
        with torch.cuda.stream(a):
            x.fill_(1)  # first
            follow_pytorch()
            view.sum()  # second


def numba_kernel():
    numpy.row_stack = numpy.vstack
    warnings.simplefilter("ignore")
    from numba import cuda

    @cuda.jit
    def copy(source, target):
        target[0] = source[0]

    source, target = cuda.as_cuda_array(x), cuda.as_cuda_array(y)
    copy[1, 1](source, target), torch.cuda.synchronize()
    for _ in steps():
        with torch.cuda.stream(a):
            x.fill_(1)  # first
            follow_pytorch()
            copy[1, 1](source, target)  # second


NOT_CASES = steps, order, follow_pytorch, matrices
for name, case in list(globals().items()):
    is_case = getattr(case, "__module__", None) == "__main__" and case not in NOT_CASES
    if is_case and name in (sys.argv[2:] or [name]):
        case()
