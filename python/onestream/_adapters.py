"""How to read and set the current stream of each framework that is reached through Python."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

from ._errors import from_native
from ._foreign import as_stream, gpu_backend, paddle_handle, paddle_streams, to_cupy
from ._native import Stream, holdings

Action = Callable[[], object] | None
Steps = tuple[tuple[Action, Action], ...]
"""How to enter a stream: pairs of an action and its undoing. Making them changes nothing. Native code runs them, and
repeats one that is interrupted, so each must be either repeatable or native code itself."""


class CuPy:
    rank, process_wide, holds_reference = 20, False, True

    def __init__(self, cupy: Any) -> None:
        self._cuda = cupy.cuda
        self._takes_a_device = not str(getattr(cupy, "__version__", "")).startswith(("10.", "11.", "12."))
        # CuPy's own, also once `_cupy_blocks` has wrapped them.
        methods = cupy.cuda.Stream.__enter__, cupy.cuda.Stream.__exit__
        self._push, self._pop = (getattr(method, "__wrapped__", method) for method in methods)

    def owner(self, index: int) -> Any:
        if self._takes_a_device:
            return self._cuda.get_current_stream(index)
        # Switching to another device would start it.
        return self._cuda.get_current_stream() if self._cuda.runtime.getDevice() == index else self._cuda.Stream.null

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

    _given: ClassVar[dict[tuple[str, int], Any]] = {}
    """Paddle keeps only a raw pointer to the object that it is given, so each is kept here for good."""

    def __init__(self, paddle: Any, place: str) -> None:
        self._paddle, self._device, self._place = paddle, paddle.device, place
        self.can_adopt = place == "gpu" and hasattr(paddle.device, "get_stream_from_external")

    def _theirs(self, index: int) -> Any:
        return self._device.current_stream(f"{self._place}:{index}")

    def owner(self, index: int) -> Any:
        if self._place == "xpu":
            # Its streams last for good, and its getter waits for the device.
            return None
        stream, backend = self._theirs(index), gpu_backend("paddle") if self._place == "gpu" else self._place
        # The one that the user holds comes first: it may own the handle, which this one only borrows.
        return paddle_streams.setdefault((f"{backend}:{index}", paddle_handle(stream)), stream)

    def current(self, index: int) -> int:
        return paddle_handle(self._theirs(index))

    def can_take(self, stream: Stream) -> bool:
        """False if a scope of it is to leave Paddle behind, of which there was a warning at attaching."""
        return self._place != "gpu" or self.can_adopt or (stream.device, stream.raw_stream) in paddle_streams

    def _wrap(self, stream: Stream) -> Any:
        key = stream.device, stream.raw_stream
        theirs = paddle_streams.get(key) or self._given.get(key)
        if theirs is None and self.can_adopt:
            theirs = self._device.get_stream_from_external(stream.raw_stream, f"gpu:{stream.device_index}")
        if theirs is None and self._place == "xpu" and stream.raw_stream == self._xpu_handle(stream.device):
            theirs = self._theirs(stream.device_index)
        if theirs is None:
            raise from_native(
                "Unsupported",
                f"Paddle is attached and cannot adopt a stream of {stream.device}: make it with "
                "onestream.Stream.from_external(paddle.device.Stream()), or call onestream.detach('paddle')",
            )
        self._given[key] = theirs
        return theirs

    def _xpu_handle(self, device: str) -> int | None:
        return next(raw for name, raw, _ in holdings(device) if name == "paddle")

    def _setter(self, theirs: Any) -> Callable[[], object]:
        if self._place == "xpu":
            # `set_stream` would first call the getter.
            return partial(self._paddle.base.core._xpu_set_current_stream, theirs.stream_base.idx)
        return partial(self._device.set_stream, theirs)

    def set(self, stream: Stream) -> None:
        self._setter(self._wrap(stream))()

    def steps(self, stream: Stream) -> Steps:
        theirs = self._wrap(stream)
        if self._place == "xpu":
            # So its getter is called once for each of its streams, and not for each scope.
            before = self._wrap(Stream.from_external(self._xpu_handle(stream.device) or 0, stream.device))
        else:
            before = self._theirs(stream.device_index)
        return (None, self._setter(before)), (self._setter(theirs), None)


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
