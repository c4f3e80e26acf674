"""How to read and set the current stream of each framework that is reached through Python."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ._errors import from_native
from ._foreign import as_stream, paddle_streams, to_cupy
from ._native import Stream

Action = Callable[[], object] | None
Steps = tuple[tuple[Action, Action], ...]
"""How to enter a stream: pairs of an action and its undoing. Making them changes nothing. Native code runs them, and
repeats one that is interrupted, so each must be either repeatable or native code itself."""


class CuPy:
    rank, process_wide, holds_reference = 20, False, True

    def __init__(self, cupy: Any) -> None:
        self._cuda = cupy.cuda
        # CuPy's own, also once `_cupy_blocks` has wrapped them.
        methods = cupy.cuda.Stream.__enter__, cupy.cuda.Stream.__exit__
        self._push, self._pop = (getattr(method, "__wrapped__", method) for method in methods)

    def owner(self, index: int) -> Any:
        return self._cuda.get_current_stream(index)

    def current(self, index: int) -> int:
        return int(self.owner(index).ptr)

    def set(self, stream: Stream) -> None:
        to_cupy(stream).use()

    def steps(self, stream: Stream) -> Steps:
        # CuPy's own `with` returns to the top of its stack, not to what `use` set, so both are kept right.
        before, wrapper = self.owner(stream.device_index), to_cupy(stream)
        return (None, before.use), (partial(self._push, wrapper), partial(self._pop, wrapper, None, None, None))


class Paddle:
    rank, process_wide, holds_reference = 10, True, False

    def __init__(self, paddle: Any, place: str) -> None:
        self._device, self._place = paddle.device, place

    def owner(self, index: int) -> Any:
        stream = self._device.current_stream(f"{self._place}:{index}")
        # The one that the user holds comes first: it may own the handle, which this one only borrows.
        return paddle_streams.setdefault((f"{self._place}:{index}", _paddle_handle(stream)), stream)

    def current(self, index: int) -> int:
        return _paddle_handle(self._device.current_stream(f"{self._place}:{index}"))

    def _wrap(self, stream: Stream) -> Any:
        theirs = paddle_streams.get((stream.device, stream.raw_stream))
        if theirs is None and self._place == "gpu":
            theirs = self._device.get_stream_from_external(stream.raw_stream, f"gpu:{stream.device_index}")
        if theirs is None:
            raise from_native(
                "Unsupported",
                f"Paddle is attached and cannot adopt a stream of {stream.device}: make it with "
                "onestream.Stream.from_external(paddle.device.Stream()), or call onestream.detach('paddle')",
            )
        return theirs

    def set(self, stream: Stream) -> None:
        self._device.set_stream(self._wrap(stream))

    def steps(self, stream: Stream) -> Steps:
        before, theirs = self._device.current_stream(f"{self._place}:{stream.device_index}"), self._wrap(stream)
        return (None, partial(self._device.set_stream, before)), (partial(self._device.set_stream, theirs), None)


def _paddle_handle(stream: Any) -> int:
    base = stream.stream_base
    return int(base.raw_stream if hasattr(base, "raw_stream") else base.xpu_stream)


class Registered:
    rank, process_wide, holds_reference = 100, False, False

    def __init__(self, backend: str, getter: Callable[[str], Any], setter: Callable[[Any], object]) -> None:
        self._backend, self._getter, self._setter = backend, getter, setter

    def owner(self, index: int | None) -> Any:
        return self._getter(f"{self._backend}:{index}")

    def current(self, index: int) -> int:
        held = self.owner(index)
        return held or 0 if held is None or isinstance(held, int) else as_stream(held, index).raw_stream

    def set(self, stream: Stream) -> None:
        self._setter(stream)

    def steps(self, stream: Stream) -> Steps:
        before = Stream.from_external(self.owner(stream.device_index) or 0, stream.device)
        return (None, partial(self._setter, before)), (partial(self._setter, stream), None)
