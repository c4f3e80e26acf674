"""Context managers beside `with stream:` itself."""

import contextlib
import opcode
import sys
from collections.abc import Awaitable, Iterator
from typing import Any

from . import _isolation, _native, _temporaries
from ._foreign import as_stream
from ._native import Graph, Stream, StreamPool


def is_about_to_enter() -> bool:
    """Whether the caller looks `__exit__` up for a scope that it enters next, and not for one that is open."""
    caller = sys._getframe().f_back
    if caller is None or caller.f_code.co_name.endswith("enter_context"):
        return True
    return opcode.opname[caller.f_code.co_code[caller.f_lasti]] in ("SETUP_WITH", "BEFORE_WITH", "LOAD_SPECIAL")


def stream(stream: Any) -> contextlib.AbstractContextManager[Stream | None]:
    """`with stream(s):` is `with s:` for any library's stream, and does nothing for None."""
    return contextlib.nullcontext() if stream is None else as_stream(stream)


class device:
    """`with device(d):` makes a device current, and does nothing for None. It can be entered again."""

    def __init__(self, device: Any) -> None:
        self._device = None if device is None else _native.resolve_device(device)
        self._label = 0 if device is None else id(self)

    def __enter__(self) -> None:
        if self._device is not None:
            _native.enter_device(self._device, self._label)

    __exit__ = _native.exit_method()


@contextlib.contextmanager
def fork_join(side: Stream) -> Iterator[Stream]:
    main = _native.current_stream(side.device)
    side.wait_stream(main)
    try:
        with side:
            yield side
    finally:
        main.wait_stream(side)


@contextlib.contextmanager
def pooled(pool: StreamPool) -> Iterator[Stream]:
    stream, lease = pool._lease()
    try:
        with stream:
            yield stream
    finally:
        lease.end()


async def run_pooled(pool: StreamPool, coro: Awaitable[Any]) -> Any:
    stream, lease = pool._lease()
    try:
        return await _isolation.run_on(coro, stream)
    finally:
        lease.end()


@contextlib.contextmanager
def capture(stream: Stream) -> Iterator[Graph]:
    with stream, _temporaries.diverted(stream.device) as kept:
        graph, finished = Graph._begin(stream, kept), False
        try:
            yield graph
            finished = True
        finally:
            graph._end(finished)
