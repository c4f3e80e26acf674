"""Keeping the memory that PyTorch and CuPy allocate during a capture, for as long as the graph can be launched.

A captured kernel has the address of its temporaries built in. Their library would reuse that memory as soon as the
Python objects go, and each launch of the graph would then overwrite the next owner. So during a capture both
libraries allocate from pools of their own, which the graph holds.
"""

import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from . import _native
from ._errors import Error, from_native
from ._foreign import gpu_backend
from ._native import Event, Stream


class _Pools:
    """The pools of one device. Captures that overlap share them, since neither library can tell those apart."""

    def __init__(self, device: str) -> None:
        self.captures, self._device, self._index = 0, device, int(device.partition(":")[2])
        self._undo = contextlib.ExitStack()
        self._release: Callable[[], object] = lambda: None
        self._cupy_pool: Any = None

    def begin(self) -> None:
        backend = self._device.partition(":")[0]
        torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
        with self._undo:
            if torch and hasattr(getattr(torch, "cuda", None), "_lazy_call") and gpu_backend("torch") == backend:
                # At once, or else when PyTorch first uses the GPU, which may be inside this capture.
                waiting = [self]
                self._undo.callback(waiting.clear)
                torch.cuda._lazy_call(lambda: waiting[0]._divert_torch(torch) if waiting else None)
            if cupy and hasattr(cupy.cuda, "set_allocator") and gpu_backend("cupy") == backend:
                self._divert_cupy(cupy.cuda)
            undo = self._undo.pop_all()
        self._undo = undo

    def end(self) -> None:
        self._undo.close()

    def _divert_torch(self, torch: Any) -> None:
        native, pool = torch._C, torch.cuda.graph_pool_handle()
        if torch.cuda.get_allocator_backend() != "native":
            # cudaMallocAsync puts allocations into the graph itself.
            return
        # The first covers every stream and thread, as side streams and a backward pass need. It is new in 2.5.
        begin = getattr(native, "_cuda_beginAllocateToPool", None) or native._cuda_beginAllocateCurrentStreamToPool
        end = getattr(native, "_cuda_endAllocateToPool", None) or native._cuda_endAllocateCurrentStreamToPool
        begin(self._index, pool)
        self._undo.callback(end, self._index, pool)
        self._release = functools.partial(native._cuda_releasePool, self._index, pool)

    def _divert_cupy(self, cuda: Any) -> None:
        usual, device = cuda.get_allocator(), self._device
        # Drawing on the usual pool spares a cudaFree, which waits for the device, when the graph goes.
        has_pool = isinstance(getattr(usual, "__self__", None), cuda.MemoryPool)
        pools = [cuda.MemoryPool(usual if has_pool else None)]
        self._cupy_pool = pools[0]

        def allocate(size: int) -> Any:
            current = _native.Stream.from_external(cuda.get_current_stream())
            is_ours = pools and current.raw_stream > 2 and current.device == device and current.is_capturing()
            return pools[0].malloc(size) if is_ours else usual(size)

        def restore() -> None:
            # If another has been set on top of it meanwhile, it stays there and only forwards.
            pools.clear()
            if cuda.get_allocator() is allocate:
                cuda.set_allocator(usual)

        try:
            cuda.set_allocator(allocate)
        except ValueError:
            # Inside `using_allocator`, only this thread's can be changed.
            self._undo.enter_context(cuda.using_allocator(allocate))
        else:
            self._undo.callback(restore)

    def __del__(self) -> None:
        self._release()


class Kept:
    """What a graph holds: the pools, until its last launch is done."""

    def __init__(self, pools: _Pools) -> None:
        self._pools, self._launched = pools, Event()

    def note_launch(self, stream: Stream) -> None:
        # The driver runs the launches of one graph in turn, so the last one is all that counts.
        self._launched.record(stream)

    def __del__(self, _is_finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        try:
            if not (_is_finalizing() or self._launched.query()):
                # The launch's own stream may be capturing by now.
                (side := Stream(self._launched.device)).wait_event(self._launched)
                side.add_done_callback(functools.partial(id, self._pools))
        except Error:
            _kept_for_good.append(self._pools)


_open: dict[str, _Pools] = {}
_kept_for_good: list[_Pools] = []
"""Those of which nobody can tell when they are free, as after a fork or a device's failure."""
_lock = threading.RLock()


@contextlib.contextmanager
def diverted(device: str) -> Iterator[Kept | None]:
    """Diverts both libraries' allocations on a device during the block."""
    if sys.modules.get("torch") is None and sys.modules.get("cupy") is None:
        yield None
        return
    with _lock:
        if (pools := _open.get(device)) is None:
            try:
                (pools := _Pools(device)).begin()
            except AttributeError as error:
                raise from_native(
                    "Unsupported",
                    f"this PyTorch or CuPy cannot keep a graph's temporaries ({error}): use its own capture",
                ) from error
            _open[device] = pools
        pools.captures += 1
    try:
        yield Kept(pools)
    finally:
        with _lock:
            pools.captures -= 1
            if pools.captures == 0:
                _open.pop(device).end()
