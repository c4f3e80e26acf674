"""PaddlePaddle. It has one stream for all threads, which python/src/libraries/paddle.rs reads without the GIL."""

import warnings
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

from .. import _native
from .._errors import from_native
from .._native import Stream, holdings
from .library import Followed, Steps

_HANDLES = "raw_stream", "xpu_stream", "cuda_stream"
"""Up to Paddle 3.0 a GPU's stream has only the last."""
_CANNOT_ADOPT = "Install 3.3, or make each stream with `onestream.Stream.from_external(paddle.device.Stream())`"
_twins: weakref.WeakValueDictionary[tuple[str, int], Any] = weakref.WeakValueDictionary()
"""The Paddle object of each adopted stream, since Paddle takes no other on a plugin's device."""


def _handle(stream: Any) -> int:
    base = getattr(stream, "stream_base", stream)
    return next(int(getattr(base, name)) for name in _HANDLES if hasattr(base, name))


def _twin(stream: Stream) -> Any:
    if (twin := _twins.get((stream.device, stream.raw_stream))) is None:
        raise from_native("Unsupported", "a Paddle event works only on a stream that Paddle has: use onestream.Event")
    return twin


class Paddle(Followed):
    name = module_name = "paddle"

    def gpu_backend(self) -> str:
        return "hip" if self.module is not None and self.module.is_compiled_with_rocm() else "cuda"

    def _places(self) -> dict[str, str]:
        """Paddle's name for each backend that it has."""
        places = {name: name for name in self.module.device.get_all_custom_device_type() or []}
        if self.module.is_compiled_with_cuda():
            places[self.gpu_backend()] = "gpu"
        if self.module.is_compiled_with_xpu():
            places["xpu"] = "xpu"
        return places

    def has_streams(self) -> bool:
        return hasattr(self.module, "device") and bool(self._places())

    def attach(self) -> None:
        if not (places := self._places()):
            raise from_native("Unavailable", "this Paddle has no device with streams: install a GPU build or a plugin")
        if not all(hasattr(self.module.device, name) for name in ("current_stream", "set_stream")):
            raise from_native("Unsupported", "this Paddle has no paddle.device.current_stream: install 2.6 or later")
        if "xpu" in places and not _native.can_read_paddle("xpu"):
            raise from_native("Unsupported", "this Paddle gives its XPU stream only after a wait: install 3.3 or later")
        for backend, place in places.items():
            _native.attach_paddle(backend, place, adapter := _Adapter(self.module, place), adapter.can_take)
        if advice := self.advice():
            warnings.warn(
                f"onestream cannot give Paddle its streams before 3.3. {advice}.", RuntimeWarning, stacklevel=2
            )

    def advice(self) -> str | None:
        is_stuck = self.module.is_compiled_with_cuda() and not _Adapter(self.module, "gpu").can_adopt
        return _CANNOT_ADOPT if is_stuck else None

    def device_of(self, obj: Any) -> str | None:
        if not (text := str(obj)).startswith("Place(") or isinstance(obj, str):
            return None
        backend, colon, index = text[len("Place(") : -1].partition(":")
        return (self.gpu_backend() if backend == "gpu" else backend) + colon + index

    def describe_stream(self, obj: Any) -> tuple[Any, Any] | None:
        # It has __cuda_stream__ on every device, which therefore says nothing.
        base = getattr(obj, "stream_base", obj)
        is_stream = (self.made(obj) or base is not obj) and any(hasattr(base, name) for name in _HANDLES)
        return (_handle(base), base.place) if is_stream else None

    def current_stream(self, device: str) -> Any:
        return self.module.device.current_stream(f"gpu:{device.partition(':')[2]}")

    def note_adopted(self, obj: Any, stream: Stream) -> None:
        if hasattr(obj, "stream_base"):
            _twins[stream.device, stream.raw_stream] = obj

    def wait_for_event(self, stream: Stream, event: Any) -> bool:
        if is_event := hasattr(event, "event_base"):
            _twin(stream).wait_event(event)
        return is_event

    def record_event(self, stream: Stream, event: Any) -> bool:
        if is_event := hasattr(event, "event_base"):
            _twin(stream).record_event(event)
        return is_event


PADDLE = Paddle()


class _Adapter:
    rank, process_wide, holds_reference = 10, True, False

    _given: ClassVar[dict[tuple[str, int], Any]] = {}
    """Paddle keeps only a raw pointer to the object that it is given, so each is kept here forever."""

    def __init__(self, paddle: Any, place: str) -> None:
        self._paddle, self._device, self._place = paddle, paddle.device, place
        self.can_adopt = place == "gpu" and hasattr(paddle.device, "get_stream_from_external")

    def _theirs(self, index: int) -> Any:
        return self._device.current_stream(f"{self._place}:{index}")

    def owner(self, index: int) -> Any:
        if self._place == "xpu":
            # Its streams last forever, and its getter waits for the device.
            return None
        stream, backend = self._theirs(index), PADDLE.gpu_backend() if self._place == "gpu" else self._place
        # The one that the user holds comes first: it may own the handle, which this one only borrows.
        return _twins.setdefault((f"{backend}:{index}", _handle(stream)), stream)

    def current(self, index: int) -> int:
        return _handle(self._theirs(index))

    def can_take(self, stream: Stream) -> bool:
        """False if a scope of it is to leave Paddle behind, of which there was a warning at attaching."""
        return self._place != "gpu" or self.can_adopt or (stream.device, stream.raw_stream) in _twins

    def _wrap(self, stream: Stream) -> Any:
        key = stream.device, stream.raw_stream
        theirs = _twins.get(key) or self._given.get(key)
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
