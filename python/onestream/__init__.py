"""One current stream for every library in the process, on every accelerator.

Importing this loads no driver and no framework.
"""

import os as _os
import typing as _typing

# The native module calls into several of these, and imports none itself.
from . import _awaiting, _callbacks, _foreign_events, _frameworks, _lifetime, _native, _overlap  # noqa: F401
from ._errors import (
    CaptureError,
    DriverError,
    Error,
    InvalidArgumentError,
    OutOfMemoryError,
    PluginError,
    ScopeWarning,
    StateError,
    UnavailableError,
    UnsupportedError,
)
from ._frameworks import attach, detach, register, unify
from ._isolation import carry
from ._native import (
    Event,
    Graph,
    Partition,
    Stream,
    StreamPool,
    clear_stream,
    current_stream,
    default_stream,
    device_count,
    get_device,
    load_plugin,
    mem_get_info,
    min_chunk_size,
    partition,
    priority_range,
    set_device,
    set_process_stream,
    set_stream,
    synchronize,
)
from ._scopes import device, stream
from ._status import Holding, Status, status

if _typing.TYPE_CHECKING:
    import asyncio

__version__: str = _native.__version__

__all__ = [
    "CaptureError",
    "DriverError",
    "Error",
    "Event",
    "Graph",
    "Holding",
    "InvalidArgumentError",
    "OutOfMemoryError",
    "Partition",
    "PluginError",
    "ScopeWarning",
    "StateError",
    "Status",
    "Stream",
    "StreamPool",
    "UnavailableError",
    "UnsupportedError",
    "attach",
    "carry",
    "clear_stream",
    "current_device",
    "current_stream",
    "default_stream",
    "detach",
    "device",
    "device_count",
    "devices",
    "get_device",
    "get_include",
    "get_library",
    "isolate_tasks",
    "load_plugin",
    "mem_get_info",
    "min_chunk_size",
    "partition",
    "priority_range",
    "register",
    "set_device",
    "set_process_stream",
    "set_stream",
    "status",
    "stream",
    "synchronize",
    "unify",
]


def devices() -> list[str]:
    """Every device of every available backend, such as ["cuda:0", "cpu:0"]."""
    return [name for _, _, listed, _ in _native.backends() for name, _ in listed]


def current_device(backend: str | None = None) -> int:
    """The index of this thread's current device in a backend, or in the default one."""
    return int(get_device(backend).partition(":")[2])


def isolate_tasks(loop: "asyncio.AbstractEventLoop | None" = None) -> None:
    """Gives every task of a loop its own scopes from now on, so that `with stream:` may span awaits.

    A new task, and `asyncio.to_thread`, start on the streams that are current where they are made.
    """
    from ._loops import isolate

    isolate(loop)


def get_include(*, c10: bool = False) -> str:
    """The folder of onestream.h, or with c10=True that of the c10 headers, which need both."""
    include = _os.path.join(_os.path.dirname(__file__), "include")
    return _os.path.join(include, "c10-compat") if c10 else include


def get_library() -> str:
    """The file that has the functions of onestream.h, for C and C++ that is loaded into Python."""
    return _native.__file__


_lifetime.watch()
_overlap.watch_schedulers()
_frameworks.attach_automatically()
