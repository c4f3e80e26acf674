"""Attaching frameworks, and `unify`."""

import contextlib
import ctypes
import functools
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from . import _adapters, _cupy, _cupy_blocks, _imports, _native, _numba
from ._errors import Error, UnavailableError, from_native
from ._foreign import gpu_backend

_VARIABLE = "ONESTREAM_FRAMEWORKS"
OLD_PADDLE = "Install 3.3, or make each stream with `onestream.Stream.from_external(paddle.device.Stream())`"
attached: set[str] = set()
"""Those of `KNOWN` that were attached from here."""
_is_unified = False
_uses_frames = False
_unprepared: dict[str, Callable[[], None]] = {}
"""What `prepare_for_frames` has yet to do, for each attached framework."""


def _attach_torch(torch: Any) -> None:
    _native.attach_pytorch()
    # A program whose dependency merely imports PyTorch must not be led to PyTorch's default stream.
    if hasattr(cuda := getattr(torch, "cuda", None), "_lazy_call"):
        _native.set_unused("torch", True)
        cuda._lazy_call(functools.partial(_native.set_unused, "torch", False))  # type: ignore[union-attr]


def _is_gpu_torch(torch: Any) -> bool:
    # A module of that name need not be PyTorch: it can be a stub, or an empty folder.
    version = getattr(torch, "version", None)
    return isinstance(getattr(version, "cuda", None) or getattr(version, "hip", None), str)


def _attach_tvm_ffi(tvm_ffi: Any) -> None:
    functions = tvm_ffi.LIB.TVMFFIEnvGetStream, tvm_ffi.LIB.TVMFFIEnvSetStream
    _native.attach_tvm_ffi(*(ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions))


def _paddle_places(paddle: Any) -> dict[str, str]:
    """Paddle's name for each backend that it has."""
    places = {name: name for name in paddle.device.get_all_custom_device_type() or []}
    if paddle.is_compiled_with_cuda():
        places[gpu_backend("paddle")] = "gpu"
    if paddle.is_compiled_with_xpu():
        places["xpu"] = "xpu"
    return places


def _attach_paddle(paddle: Any) -> None:
    if not (places := _paddle_places(paddle)):
        raise from_native("Unavailable", "this Paddle has no device with streams: install a GPU build or a plugin")
    if not all(hasattr(paddle.device, name) for name in ("current_stream", "set_stream")):
        raise from_native("Unsupported", "this Paddle has no paddle.device.current_stream: install 2.6 or later")
    if "xpu" in places and not _native.can_read_paddle("xpu"):
        raise from_native("Unsupported", "this Paddle gives its XPU stream only after a wait: install 3.3 or later")
    for backend, place in places.items():
        _native.attach_paddle(backend, place, adapter := _adapters.Paddle(paddle, place))
        if place == "gpu" and not adapter.can_adopt:
            warnings.warn(
                f"onestream cannot give Paddle its streams before 3.3. {OLD_PADDLE}.", RuntimeWarning, stacklevel=2
            )


class _Framework(NamedTuple):
    module: str
    attach: Callable[[Any], None]
    has_streams: Callable[[Any], object] = bool
    """Whether this build of it runs on a device."""
    unify: Callable[[], object] = lambda: None
    unpatch: Callable[[], None] = lambda: None
    prepare: Callable[[Any], None] | None = None
    """Set if it has a stream for each thread. It is called once tasks are isolated, after its backend is opened."""


KNOWN = {
    "torch": _Framework("torch", _attach_torch, _is_gpu_torch, prepare=lambda torch: None),
    "cupy": _Framework(
        "cupy",
        _cupy.attach,
        unify=_cupy.unify,
        unpatch=_cupy.unpatch,
        prepare=lambda cupy: _cupy_blocks.install(cupy.cuda),
    ),
    "paddle": _Framework("paddle", _attach_paddle, lambda paddle: hasattr(paddle, "device") and _paddle_places(paddle)),
    "numba": _Framework("numba.cuda", _numba.attach, unify=_numba.patch, unpatch=_numba.unpatch),
    "tvm_ffi": _Framework("tvm_ffi", _attach_tvm_ffi),
}


def attach(name: str) -> None:
    """Keeps "torch", "cupy", "paddle", "numba" or "tvm_ffi" on onestream's current stream. It must be imported."""
    if name not in KNOWN:
        raise from_native("InvalidArgument", f"{name!r} is not one of {', '.join(KNOWN)}: use onestream.register")
    if (module := sys.modules.get(KNOWN[name].module)) is None:
        raise from_native("Unavailable", f"{KNOWN[name].module} is not imported: import it first")
    # It may have brought a runtime, whether or not it can be followed.
    _native.choose_backend_again()
    KNOWN[name].attach(module)
    attached.add(name)
    if _is_unified:
        KNOWN[name].unify()
    if prepare := KNOWN[name].prepare:
        _unprepared[name] = functools.partial(prepare, module)
    if _uses_frames:
        prepare_for_frames()


def detach(name: str) -> bool:
    """Stops following and setting a framework, even one that is imported later. Says whether it was attached."""
    if name in KNOWN:
        _imports.cancel(KNOWN[name].module)
        _unprepared.pop(name, None)
        KNOWN[name].unpatch()
        attached.discard(name)
    return _native.detach(name)


def unify() -> None:
    """From here on every followed library has one current stream on each thread, whichever of them sets it.

    Without this, that holds only inside onestream's scopes and after its setters. Libraries may be imported before
    or after the call, and it starts no driver. `ONESTREAM_UNIFY=1` makes the call when onestream is imported.
    """
    global _is_unified
    if not _is_unified:
        _is_unified = True
        for name in sorted(attached):
            KNOWN[name].unify()
        _native.set_unified()


def register(name: str, backend: str, getter: Callable[[str], Any], setter: Callable[[_native.Stream], object]) -> None:
    """Attaches another library that has a per-thread current stream on a backend.

    `getter(device)` returns its stream, as an object or a handle, and `setter(stream)` sets it.
    """
    if not (callable(getter) and callable(setter)):
        raise TypeError("register takes a getter and a setter that can be called")
    backend = _native.get_device(backend).partition(":")[0]
    _native.attach_adapter(name, backend, _adapters.Registered(backend, getter, setter))


def _attach_if_it_has_streams(name: str) -> None:
    try:
        attach(name)
    except UnavailableError as error:
        if name == "torch" and _is_gpu_torch(sys.modules["torch"]):
            warnings.warn(f"onestream cannot follow torch: {error}", RuntimeWarning, stacklevel=2)
    except Error as error:
        warnings.warn(f"onestream cannot follow {name}: {error}", RuntimeWarning, stacklevel=2)
    except Exception as error:
        # This runs inside someone else's import, which must not fail.
        message = f"onestream cannot follow {name} ({error!r}): call onestream.attach({name!r}) later"
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def prepare_for_frames() -> None:
    """Lets frames keep the stream that a task chooses through PyTorch's or CuPy's own `with`."""
    global _uses_frames
    _uses_frames = True
    for name in list(_unprepared):
        if (prepare := _unprepared.pop(name, None)) is None:
            continue
        # A frame looks only at the backends that are open. Without a GPU there is nothing to look at.
        with contextlib.suppress(Error):
            _native.device_count(gpu_backend(name))
        prepare()


def attach_automatically() -> None:
    setting = os.environ.get(_VARIABLE, "").strip().lower() or ",".join(KNOWN)
    names = [name.strip() for name in setting.split(",") if name.strip() not in ("", "none")]
    if any(name not in KNOWN for name in names):
        raise from_native(
            "InvalidArgument", f"{_VARIABLE} is {setting!r}: set it to none, or to some of {','.join(KNOWN)}"
        )
    if (unified := os.environ.get("ONESTREAM_UNIFY", "").strip()) not in ("", "0", "1"):
        raise from_native("InvalidArgument", f"ONESTREAM_UNIFY is {unified!r}: set it to 1 or 0")
    for name in names:
        _imports.when_imported(KNOWN[name].module, functools.partial(_attach_if_it_has_streams, name))
    if unified == "1":
        unify()
