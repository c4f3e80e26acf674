"""CuPy's own `with stream:` inside a frame.

CuPy keeps one stack of blocks for each thread, which cannot be read or put aside. If the blocks of several tasks
span awaits, each ends on another's stream. So inside a frame, a block sets the stream and later sets the earlier
one again, as PyTorch's does. The frame then keeps that across awaits. Elsewhere CuPy's own code runs.
"""

import functools
import threading
from typing import Any, NamedTuple

from ._native import running_frame


class _Block(NamedTuple):
    owner: int
    """The frame that entered it, or else the thread."""
    before: Any
    """The stream to go back to, or None if the block is on CuPy's stack."""
    device: int


def install(cuda: Any) -> None:
    base: Any = next(kind for kind in cuda.Stream.__mro__ if "__enter__" in vars(kind))
    if hasattr(base.__enter__, "__wrapped__"):
        return
    push, pop = base.__enter__, base.__exit__

    @functools.wraps(push)
    def enter(stream: Any) -> Any:
        if frame := running_frame():
            block = _Block(frame, cuda.get_current_stream(), cuda.runtime.getDevice())
            stream.use()
        else:
            block = _Block(threading.get_ident(), None, 0)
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
        if block.before is None:
            pop(stream, *exception)
        elif block.owner == owner and block.device == cuda.runtime.getDevice():
            block.before.use()
        elif block.owner == owner:
            with cuda.Device(block.device):
                block.before.use()

    base.__enter__, base.__exit__ = enter, leave
