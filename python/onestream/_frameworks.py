"""Attaching frameworks, and showing what each holds."""

import contextlib
import functools
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from . import _adapters, _cupy_blocks, _imports, _native
from ._errors import Error, UnavailableError, from_native
from ._foreign import gpu_backend

_VARIABLE = "ONESTREAM_FRAMEWORKS"
_uses_frames = False
_unprepared: dict[str, Any] = {}
"""The attached modules with a stream per thread that `prepare_for_frames` has yet to see."""


def _attach_torch(_: Any) -> None:
    _native.attach_pytorch()


def _attach_cupy(cupy: Any) -> None:
    _native.attach_adapter("cupy", gpu_backend("cupy"), _adapters.CuPy(cupy))


def _attach_paddle(paddle: Any) -> None:
    places = {name: name for name in paddle.device.get_all_custom_device_type() or []}
    if paddle.is_compiled_with_cuda():
        places[gpu_backend("paddle")] = "gpu"
    if paddle.is_compiled_with_xpu():
        places["xpu"] = "xpu"
    if not places:
        raise from_native("Unavailable", "this Paddle has no device with streams: install a GPU build or a plugin")
    for backend, place in places.items():
        _native.attach_adapter("paddle", backend, _adapters.Paddle(paddle, place))


_KNOWN: dict[str, Callable[[Any], None]] = {
    "torch": _attach_torch,
    "cupy": _attach_cupy,
    "paddle": _attach_paddle,
}


def attach(name: str) -> None:
    """Keeps the current stream of "torch", "cupy" or "paddle" in step with onestream's. It must be imported."""
    if name not in _KNOWN:
        raise from_native("InvalidArgument", f"{name!r} is not one of {', '.join(_KNOWN)}: use onestream.register")
    if (module := sys.modules.get(name)) is None:
        raise from_native("Unavailable", f"{name} is not imported: import it first")
    _KNOWN[name](module)
    if name != "paddle":
        _unprepared[name] = module
    if _uses_frames:
        prepare_for_frames()


def detach(name: str) -> bool:
    """Stops following and setting a framework, even one that is imported later. Says whether it was attached."""
    if name in _KNOWN:
        _imports.cancel(name)
        _unprepared.pop(name, None)
    return _native.detach(name)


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
        # A module of that name need not be PyTorch: it can be a stub, or an empty folder.
        version = getattr(sys.modules["torch"], "version", None) if name == "torch" else None
        if isinstance(getattr(version, "cuda", None) or getattr(version, "hip", None), str):
            warnings.warn(f"onestream cannot follow torch: {error}", RuntimeWarning, stacklevel=2)
    except Exception as error:
        # This runs inside someone else's import, which must not fail.
        message = f"onestream cannot follow {name} ({error!r}): call onestream.attach({name!r}) later"
        warnings.warn(message, RuntimeWarning, stacklevel=2)


def prepare_for_frames() -> None:
    """Lets frames keep the stream that a task chooses through PyTorch's or CuPy's own `with`."""
    global _uses_frames
    _uses_frames = True
    while _unprepared:
        name, module = _unprepared.popitem()
        # A frame looks only at the backends that are open. Without a GPU there is nothing to look at.
        with contextlib.suppress(Error):
            _native.device_count(gpu_backend(name))
        if name == "cupy":
            _cupy_blocks.install(module.cuda)


def attach_automatically() -> None:
    setting = os.environ.get(_VARIABLE, "").strip().lower() or ",".join(_KNOWN)
    names = [name.strip() for name in setting.split(",") if name.strip() not in ("", "none")]
    if any(name not in _KNOWN for name in names):
        raise from_native(
            "InvalidArgument", f"{_VARIABLE} is {setting!r}: set it to none, or to some of {','.join(_KNOWN)}"
        )
    for name in names:
        _imports.when_imported(name, functools.partial(_attach_if_it_has_streams, name))


class Holding(NamedTuple):
    """What one library holds as current."""

    name: str
    raw_stream: int | None
    agrees: bool


class Status(tuple[Holding, ...]):
    """What onestream, then each attached framework, holds as current on this thread."""

    @property
    def agrees(self) -> bool:
        """Whether all hold the same stream."""
        return all(holding.agrees for holding in self)

    def __repr__(self) -> str:
        return "\n".join(
            f"{name:<10} {'out of reach' if raw is None else hex(raw)}{'' if agrees else '  <- disagrees'}"
            for name, raw, agrees in self
        )


def status(device: Any = None) -> Status:
    """Shows what each library holds as a device's current stream on this thread, and marks any that disagree."""
    return Status(Holding(*row) for row in _native.holdings(device))
