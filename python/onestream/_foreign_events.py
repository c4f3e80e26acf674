"""Other libraries' events. They are known by their attributes, so none is imported."""

from typing import Any

from . import _native
from ._errors import from_native
from ._foreign import gpu_backend, library_of, paddle_streams, to_cupy, to_torch
from ._native import Event, Stream


def _not_an_event(event: object) -> TypeError:
    return TypeError(f"expected an event of onestream, PyTorch, CuPy or cuda.core, not {type(event).__name__}")


def borrow(event: Any) -> Event:
    """One of ours for the latest record of `event`, which the caller must keep alive while it uses the result."""
    libraries = library_of(event)
    if "torch" in libraries and hasattr(event, "event_id"):
        handle = getattr(event, "cuda_event", None)
        handle = event.event_id if handle is None else handle
        # PyTorch makes the driver's event at the first record.
        return _native.borrow_event(event.device, handle) if handle else Event(enable_timing=True)
    if "cupy" in libraries and hasattr(event, "ptr") and hasattr(event, "record") and not hasattr(event, "use"):
        return _native.borrow_event(gpu_backend("cupy"), event.ptr)
    if "cuda" in libraries and type(event).__name__ == "Event":
        return _native.borrow_event("cuda", int(event.handle))
    raise _not_an_event(event)


def _paddle_twin(stream: Stream) -> Any:
    if (twin := paddle_streams.get((stream.device, stream.raw_stream))) is None:
        raise from_native("Unsupported", "a Paddle event works only on a stream that Paddle has: use onestream.Event")
    return twin


def wait(stream: Stream, event: Any) -> None:
    if hasattr(event, "event_base"):
        _paddle_twin(stream).wait_event(event)
    else:
        stream.wait_event(borrow(event))


def record(stream: Stream, event: Any) -> None:
    """Through the event's own library, which keeps track of whether it was recorded."""
    libraries = library_of(event)
    if hasattr(event, "event_base"):
        _paddle_twin(stream).record_event(event)
    elif "torch" in libraries and hasattr(event, "event_id"):
        event.record(to_torch(stream))
    elif "cupy" in libraries and not hasattr(event, "use") and hasattr(event, "record"):
        event.record(to_cupy(stream))
    elif "cuda" in libraries and type(event).__name__ == "Event":
        event.device.create_stream(stream).record(event)
    else:
        raise _not_an_event(event)
