"""Other libraries' streams and devices. They are known by their attributes, so none is imported."""

import importlib
import operator
import sys
import types
import weakref
from typing import Any

from . import _native
from ._errors import from_native
from ._native import Stream

paddle_streams: weakref.WeakValueDictionary[tuple[str, int], Any] = weakref.WeakValueDictionary()
"""The Paddle object of each adopted stream, since Paddle takes no other on a plugin's device."""
_PADDLE_HANDLES = "raw_stream", "xpu_stream", "cuda_stream"
"""Up to Paddle 3.0 a GPU's stream has only the last."""
_NOT_INTELS = "PyTorch's xpu is Intel's, for which onestream has no backend. onestream's xpu is Kunlunxin's"


def paddle_handle(stream: Any) -> int:
    base = getattr(stream, "stream_base", stream)
    return next(int(getattr(base, name)) for name in _PADDLE_HANDLES if hasattr(base, name))


def library_of(obj: object) -> set[str]:
    return {kind.__module__.partition(".")[0] for kind in type(obj).__mro__}


def gpu_backend(library: str) -> str:
    """Whether a framework's "cuda" is NVIDIA's or AMD's."""
    module: Any = sys.modules.get(library)
    if library == "torch":
        return "hip" if module.version.hip else "cuda"
    if library == "cupy":
        return "hip" if module.cuda.runtime.is_hip else "cuda"
    return "hip" if module is not None and module.is_compiled_with_rocm() else "cuda"


def device_of(obj: Any) -> str | int:
    """Reads a torch.device, a Paddle place, a CuPy or cuda.core device, or a NumPy integer."""
    libraries = library_of(obj)
    if hasattr(obj, "__index__") and "cupy" not in libraries and not isinstance(obj, bool):
        return operator.index(obj)
    if "torch" in libraries and isinstance(getattr(obj, "type", None), str):
        if obj.type == "xpu":
            raise from_native("InvalidArgument", _NOT_INTELS)
        return str(obj).replace("cuda", gpu_backend("torch"))
    if "cupy" in libraries and hasattr(obj, "id"):
        return f"{gpu_backend('cupy')}:{obj.id}"
    if "cuda" in libraries and hasattr(obj, "device_id"):
        return f"cuda:{obj.device_id}"
    if (text := str(obj)).startswith("Place(") and not isinstance(obj, str):
        backend, colon, index = text[len("Place(") : -1].partition(":")
        return (gpu_backend("paddle") if backend == "gpu" else backend) + colon + index
    raise TypeError(f"a device is an index or a string such as 'cuda:0', not {type(obj).__name__}")


def _describe(obj: Any) -> tuple[Any, Any]:
    """A stream object's handle and device."""
    libraries = library_of(obj)
    # Paddle has __cuda_stream__ on every device.
    base = getattr(obj, "stream_base", obj)
    if ("paddle" in libraries or base is not obj) and any(hasattr(base, name) for name in _PADDLE_HANDLES):
        return paddle_handle(base), base.place
    if "torch" in libraries and hasattr(obj, "sycl_queue"):
        raise from_native("InvalidArgument", _NOT_INTELS)
    if "torch" in libraries and hasattr(obj, "cuda_stream"):
        return obj.cuda_stream, obj.device
    if "torch" in libraries and hasattr(obj, "native_handle"):
        return obj.native_handle, obj.device
    if "cupy" in libraries and hasattr(obj, "ptr") and hasattr(obj, "wait_event"):
        backend = gpu_backend("cupy")
        return obj.ptr, backend if obj.device_id < 0 else f"{backend}:{obj.device_id}"
    if not hasattr(obj, "__cuda_stream__"):
        hint = ": adopt a raw handle with Stream.from_external" if isinstance(obj, int) else ""
        raise TypeError(f"expected a stream, or an object with __cuda_stream__, not {type(obj).__name__}{hint}")
    described = obj.__cuda_stream__() if callable(obj.__cuda_stream__) else obj.__cuda_stream__
    if not isinstance(described, tuple) or len(described) != 2:
        raise TypeError(f"__cuda_stream__ must give (0, handle), not {described!r}")
    if described[0] != 0:
        raise from_native("InvalidArgument", f"__cuda_stream__ has version {described[0]}, not 0: upgrade onestream")
    return described[1], "cuda"


def _adopt(handle: object, device: Any, owner: object) -> Stream:
    if not isinstance(handle, int) or isinstance(handle, bool):
        raise TypeError(f"a stream's handle is an int, not {type(handle).__name__}")
    if not 0 <= handle < 1 << 64:
        raise from_native("InvalidArgument", f"{handle} is no handle: pass a stream's address, or 0")
    return _native.adopt(handle, device, owner)


def as_stream(obj: Any, index: int | None = None) -> Stream:
    """Our stream, or a foreign stream object adopted. `index` is for one that names no device."""
    if isinstance(obj, Stream):
        return obj
    if isinstance(ours := getattr(getattr(obj, "stream_base", obj), "_onestream", None), Stream):
        return ours
    handle, device = _describe(obj)
    if index is not None and isinstance(device, str) and ":" not in device:
        device = f"{device}:{index}"
    stream = _adopt(handle, device, obj)
    if hasattr(obj, "stream_base"):
        paddle_streams[stream.device, stream.raw_stream] = obj
    elif "torch" in library_of(obj) and hasattr(obj, "stream_id"):
        _native.note_pytorch_stream(stream, obj.stream_id)
    return stream


def from_external(obj: Any, device: Any = None) -> Stream:
    if isinstance(obj, int):
        return _adopt(obj, device, None)
    if device is None:
        return as_stream(obj)
    wanted = _native.resolve_device(device)
    stream = as_stream(obj, int(wanted.partition(":")[2]))
    if stream.device != wanted:
        raise from_native("InvalidArgument", f"the stream is on {stream.device}, not on {wanted}: leave the device out")
    return stream


def _imported_for(library: str, stream: Stream) -> Any:
    module = sys.modules.get(library) or importlib.import_module(library)
    if stream.device.partition(":")[0] != gpu_backend(library):
        raise from_native(
            "InvalidArgument", f"this {library} cannot use a stream of {stream.device}: pass one of its GPU's"
        )
    return module


def to_torch(stream: Stream) -> Any:
    cuda, owner = _imported_for("torch", stream).cuda, stream._owner()
    if stream.raw_stream == 0:
        return cuda.default_stream(stream.device_index)
    if isinstance(owner, cuda.Stream):
        return owner
    if (current := cuda.current_stream(stream.device_index)).cuda_stream == stream.raw_stream:
        # It keeps its id, by which PyTorch compares streams.
        theirs = cuda.Stream(
            stream_id=current.stream_id, device_index=current.device_index, device_type=current.device_type
        )
    else:
        theirs = cuda.ExternalStream(stream.raw_stream, stream.device_index)
    stream._keep()
    # Otherwise the queue could be reused for a new stream while PyTorch's object is still in use.
    theirs._onestream = stream
    return theirs


def to_cupy(stream: Stream) -> Any:
    cuda, owner = _imported_for("cupy", stream).cuda, stream._owner()
    if stream.raw_stream == 0:
        return cuda.Stream.null
    if "cupy" in library_of(owner):
        return owner
    if hasattr(cuda.Stream, "from_external"):
        # A hip stream lacks the protocol, and this is all that CuPy wants of it.
        theirs = cuda.Stream.from_external(
            types.SimpleNamespace(__cuda_stream__=lambda raw=stream.raw_stream: (0, raw))
        )
        theirs.device_id = stream.device_index
    else:
        theirs = cuda.ExternalStream(stream.raw_stream, stream.device_index)
    theirs._onestream = stream
    return theirs
