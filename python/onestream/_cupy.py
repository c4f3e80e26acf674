"""Patching CuPy so that it asks for the current stream. The slots themselves are in python/src/cupy_slots.rs."""

import contextlib
import ctypes
import sys
import warnings
from typing import Any

from . import _adapters, _cupy_blocks, _native
from ._errors import Error
from ._foreign import as_stream, gpu_backend

KNOWN_VERSIONS = {(13, minor) for minor in range(7)} | {(14, minor) for minor in range(3)}
"""Those whose source has been read, and has the layout that the slots expect."""
_LOW, _HIGH = "cupy_backends.cuda.stream", "cupy.cuda.stream"

was_refused = False


def is_patched() -> bool:
    return _cupy_blocks.cupy_asks


def attach(cupy: Any) -> None:
    _native.attach_follower("cupy", gpu_backend("cupy"), patch, _adapters.CuPy(cupy))


def _attach_plainly() -> None:
    """Has scopes set CuPy's stream, starting with those that this thread has open."""
    _native.attach_adapter("cupy", gpu_backend("cupy"), _adapters.CuPy(sys.modules["cupy"]))


def patch(*, test_late: bool = False) -> bool:
    """Says whether CuPy asks from now on."""
    # A module of that name without CuPy's inner ones is a stand-in, of which nobody expects more.
    if is_patched() or was_refused or _LOW not in sys.modules:
        return is_patched()
    cupy = sys.modules["cupy"]
    try:
        major, minor, rest = cupy.__version__.split(".", 2)
        if (int(major), int(minor)) not in KNOWN_VERSIONS or not rest.isdigit():
            raise LookupError("onestream does not know this version")
        low, high = (sys.modules[name]._ThreadLocal.__pyx_vtable__ for name in (_LOW, _HIGH))
        _native.patch_cupy(gpu_backend("cupy"), low, high, test_late)
        if not test_late:
            _test(cupy)
    except Exception as error:
        _give_up(error)
        return False
    _cupy_blocks.install(cupy.cuda)
    _cupy_blocks.cupy_asks = True
    return True


def _test(cupy: Any) -> None:
    """Sees that each of CuPy's three ways to its current stream arrives at the right slot."""
    first, second = (cupy.cuda.Stream(null=True) for _ in range(2))
    try:
        first.ptr = id(first)
        _native.probe_cupy(first)
        reads = cupy.cuda.get_current_stream() is first and _handle_for_launches() == first.ptr
        second.use()
    finally:
        # CuPy destroys a stream's handle with its object.
        first.ptr = 0
        was_set = _native.probe_cupy(None) is second
    if not (reads and was_set):
        raise LookupError("its tables are not as in the release of that number")


def _handle_for_launches() -> int:
    """What CuPy's kernels and library calls would get. Only Cython can import that function."""
    capsule, pointer = sys.modules[_LOW].__pyx_capi__["get_current_stream_ptr"], ctypes.c_void_p
    name = ctypes.PYFUNCTYPE(pointer, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    unwrap = ctypes.PYFUNCTYPE(pointer, ctypes.py_object, pointer)(("PyCapsule_GetPointer", ctypes.pythonapi))
    return int(ctypes.PYFUNCTYPE(ctypes.c_ssize_t)(unwrap(capsule, name))())


def test_late() -> bool:
    try:
        _test(sys.modules["cupy"])
    except Exception as error:
        _give_up(error)
        _attach_plainly()
    return is_patched()


def _give_up(reason: Exception) -> None:
    global was_refused
    _native.unpatch_cupy()
    _cupy_blocks.cupy_asks, was_refused = False, True
    warnings.warn(
        f"CuPy {getattr(sys.modules['cupy'], '__version__', '')} cannot be made to ask for the current stream "
        f"({reason}). onestream's scopes and setters still set it, but it stays behind when PyTorch switches by "
        "itself, as in a backward pass or a graph capture. Install CuPy 13.0 to 14.2, or put "
        "`with onestream.current_stream():` around CuPy's code in such places.",
        RuntimeWarning,
        stacklevel=3,
    )


def unify() -> None:
    cupy = sys.modules["cupy"]
    # Nothing here may start CUDA: the program may still fork, or set CUDA_VISIBLE_DEVICES.
    has_started = False
    with contextlib.suppress(Exception):
        has_started = cupy.cuda.driver.ctxGetCurrent() != 0
    own = as_stream(cupy.cuda.get_current_stream()) if has_started else None
    if not patch(test_late=not has_started):
        _attach_plainly()
    elif own is not None and own.raw_stream > 2:
        _merge_with_current(own)


def _merge_with_current(own: _native.Stream) -> None:
    """For a stream that this thread gave CuPy before `unify`. It becomes everyone's, unless another is."""
    current = _native.current_stream(own.device)
    kept, left = (own, current) if current.raw_stream == 0 else (current, own)
    kept.wait_stream(left)
    _native.set_stream(kept)


def unpatch() -> None:
    if is_patched():
        _cupy_blocks.cupy_asks = False
        _native.unpatch_cupy()
        _cupy_blocks.uninstall(sys.modules["cupy"].cuda)
        # Work that follows in an open scope must not jump to another stream.
        with contextlib.suppress(Error):
            _attach_plainly()


def held(device: str) -> int:
    return int(sys.modules["cupy"].cuda.get_current_stream(int(device.partition(":")[2])).ptr)
