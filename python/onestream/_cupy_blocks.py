"""CuPy's own `with stream:`, where CuPy's stack of blocks will not do.

Where CuPy follows, the block is a scope of onestream's, and so moves every library.

Inside a frame it must not use the stack either. That is one for each thread, and cannot be read or put aside, so
blocks of several tasks that span awaits would each end on another's stream. There, a block sets the stream and later
sets the earlier one again, as PyTorch's does, and the frame keeps that across awaits.

Elsewhere CuPy's own code runs. Python looks `__exit__` up before it enters a block, so one that is open while these
wrappers come or go still ends as it began.
"""

import contextlib
import functools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from ._foreign import as_stream, gpu_backend
from ._native import running_frame, shared_stream

cupy_asks = False
"""Whether CuPy is patched, so that it can follow."""


class _Block(NamedTuple):
    owner: int
    """The frame that entered it, or else the thread."""
    end: Callable[..., object]
    is_frames_own: bool = False
    """It only set a stream in its frame, which nobody else can undo."""


def _base(cuda: Any) -> Any:
    return next(kind for kind in cuda.Stream.__mro__ if "__enter__" in vars(kind))


def _follows(cuda: Any, stream: Any) -> bool:
    if not cupy_asks:
        return False
    # CuPy has its own error for a stream of another device.
    return stream.device_id in (-1, cuda.runtime.getDevice()) and shared_stream(gpu_backend("cupy")) is not None


def _use_again(cuda: Any, before: Any, device: int, *_: object) -> None:
    with contextlib.nullcontext() if device == cuda.runtime.getDevice() else cuda.Device(device):
        before.use()


def install(cuda: Any) -> None:
    base = _base(cuda)
    if hasattr(base.__enter__, "__wrapped__"):
        return
    push, pop = base.__enter__, base.__exit__

    @functools.wraps(push)
    def enter(stream: Any) -> Any:
        owner = running_frame() or threading.get_ident()
        if _follows(cuda, stream):
            (scope := contextlib.ExitStack()).enter_context(as_stream(stream))
            block = _Block(owner, lambda _, *exception: scope.__exit__(*exception))
        elif running_frame():
            before = functools.partial(_use_again, cuda, cuda.get_current_stream(), cuda.runtime.getDevice())
            block = _Block(owner, before, is_frames_own=True)
            stream.use()
        else:
            block = _Block(owner, pop)
            push(stream)
        vars(stream).setdefault("_onestream_blocks", []).append(block)
        return stream

    @functools.wraps(pop)
    def leave(stream: Any, *exception: object) -> None:
        owner, blocks = running_frame() or threading.get_ident(), vars(stream).get("_onestream_blocks")
        if not blocks:
            pop(stream, *exception)
            return
        # One that is closed from another task, as an abandoned generator is, has no block of that task's.
        block = blocks.pop(next((index for index in reversed(range(len(blocks))) if blocks[index].owner == owner), -1))
        if block.owner == owner or not block.is_frames_own:
            block.end(stream, *(*exception, None, None, None)[:3])

    base.__enter__, base.__exit__ = enter, leave


def uninstall(cuda: Any) -> None:
    base = _base(cuda)
    if hasattr(base.__enter__, "__wrapped__"):
        base.__enter__, base.__exit__ = base.__enter__.__wrapped__, base.__exit__.__wrapped__
