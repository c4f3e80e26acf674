"""Numba has no current stream. Its launches and copies that name no stream are given the shared one."""

import functools
import inspect
import sys
import warnings
from collections.abc import Callable
from typing import Any

from . import _native

_COPIES = {"host_to_device": True, "device_to_host": True, "device_to_device": False, "device_memset": False}
"""The driver module's functions, and whether the host may use its memory as soon as one returns."""

_originals: list[tuple[object, str, object]] = []
was_refused = False


def attach(_: Any) -> None:
    _native.attach_follower("numba", "cuda", patch, None)


def is_patched() -> bool:
    return bool(_originals)


def _instead_of(stream: Any) -> tuple[_native.Stream, Any] | None:
    """The shared stream and Numba's object for it, if the caller named none."""
    if stream and int(getattr(handle := stream.handle, "value", handle) or 0):
        return None
    shared = _native.shared_stream("cuda")
    if shared is None or shared.raw_stream == 0:
        return None
    return shared, sys.modules["numba.cuda"].external_stream(shared.raw_stream)


def _is_on_host(argument: object) -> bool:
    """Whether Numba copies a kernel's argument to the device for the launch."""
    if isinstance(argument, tuple):
        return any(map(_is_on_host, argument))
    if isinstance(argument, sys.modules["numpy"].ndarray | sys.modules["numpy"].void):
        return not hasattr(argument, "__cuda_array_interface__")
    return type(argument).__name__ in ("In", "Out", "InOut")


def _launching(launch: Callable[..., object], convert: Callable[[Any], Any]) -> Callable[..., object]:
    @functools.wraps(launch)
    def on_shared(kernel: Any, args: Any, griddim: Any, blockdim: Any, stream: Any = 0, sharedmem: int = 0) -> object:
        if (instead := _instead_of(stream)) is None:
            return launch(kernel, args, griddim, blockdim, stream, sharedmem)
        if not _is_on_host(tuple(args)):
            return launch(kernel, args, griddim, blockdim, convert(instead[1]), sharedmem)
        # Numba waits for such a launch only on the default stream, and some versions refuse it on any other.
        with _native.default_stream(instead[0].device).fork_join():
            return launch(kernel, args, griddim, blockdim, stream, sharedmem)

    return on_shared


def _copying(copy: Callable[..., object], waits: bool) -> Callable[..., object]:
    @functools.wraps(copy)
    def on_shared(*arguments: Any, **named: Any) -> object:
        if (instead := _instead_of(arguments[3] if len(arguments) > 3 else named.get("stream", 0))) is None:
            return copy(*arguments, **named)
        result = copy(*arguments[:3], **named | {"stream": instead[1]})
        if waits:
            instead[0].synchronize()
        return result

    return on_shared


def patch() -> bool:
    """Says whether Numba asks from now on."""
    global was_refused
    if _originals or was_refused:
        return is_patched()
    try:
        kernel, driver = sys.modules["numba.cuda.dispatcher"]._Kernel, sys.modules["numba.cuda.cudadrv.driver"]
        launch, copies = kernel.launch, {name: getattr(driver, name) for name in _COPIES}
        takes = [list(inspect.signature(function).parameters) for function in (launch, *copies.values())]
        if takes[0][1:] != ["args", "griddim", "blockdim", "stream", "sharedmem"] or any(
            names[3:] != ["stream"] for names in takes[1:]
        ):
            raise LookupError("its functions take other arguments")
    except (LookupError, AttributeError, TypeError, ValueError) as error:
        was_refused = True
        advice = "pass `numba.cuda.external_stream(onestream.current_stream().raw_stream)` to its launches and copies"
        warnings.warn(f"onestream cannot follow this Numba ({error!r}): {advice}", RuntimeWarning, stacklevel=2)
        return False
    _originals.extend([(kernel, "launch", launch), *((driver, name, copy) for name, copy in copies.items())])
    kernel.launch = _launching(launch, getattr(driver, "_to_core_stream", lambda stream: stream))
    for name, copy in copies.items():
        setattr(driver, name, _copying(copy, _COPIES[name]))
    return True


def unpatch() -> None:
    while _originals:
        setattr(*_originals.pop())


def held(device: str) -> int:
    shared = _native.shared_stream(device) if is_patched() else None
    return 0 if shared is None else shared.raw_stream
