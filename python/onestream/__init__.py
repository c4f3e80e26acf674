"""One current stream for every library in the process, on every accelerator.

Importing this loads no driver and no framework.
"""

# Each module stands only on those above it, and on the native one. tests/layers.rs checks that.
# 1. `_errors`: exceptions and warnings
# 2. `_imports`: noticing that a module is imported
# 3. `_libraries`: all that is known of other GPU libraries
# 4. `_foreign`: the names that extensions import
# 5. `_tasks`: a frame for each task, awaiting, and requests
# 6. `_scopes`: `stream` and `device`
# 7. `_captures`: captures in which other libraries take part
# 8. `_callbacks`: the thread that runs done-callbacks
# 9. `_lifetime`: the interpreter's main thread, and its exit
# 10. `_variables`: what `parallel` asks about its caller
# 11. `_hooks`: the functions that native code calls

import os as _os
import typing as _typing

from . import _hooks, _lifetime, _native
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
from ._libraries import attaching as _attaching
from ._libraries.attaching import attach, detach, register, unify
from ._libraries.status import Holding, Status, status
from ._libraries.table import stream_for
from ._native import (
    Event,
    Fork,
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
    parallel,
    partition,
    priority_range,
    set_device,
    set_process_stream,
    set_stream,
    synchronize,
)
from ._scopes import device, stream
from ._tasks import schedulers as _schedulers
from ._tasks.frames import carry

if _typing.TYPE_CHECKING:
    import asyncio

__version__: str = _native.__version__

__all__ = [
    "CaptureError",
    "DriverError",
    "Error",
    "Event",
    "Fork",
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
    "parallel",
    "partition",
    "priority_range",
    "register",
    "set_device",
    "set_process_stream",
    "set_stream",
    "status",
    "stream",
    "stream_for",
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
    """Gives every task of an asyncio loop its own streams from now on, as the first scope in a task does by itself.

    Call it in a program whose tasks await inside PyTorch's or CuPy's own `with`, and have no scope of onestream's.
    """
    from ._tasks.loops import isolate_loop

    isolate_loop(loop)


def get_include(*, c10: bool = False) -> str:
    """The folder of onestream.h, or with c10=True that of the c10 headers, which need both."""
    include = _os.path.join(_os.path.dirname(__file__), "include")
    return _os.path.join(include, "c10-compat") if c10 else include


def get_library() -> str:
    """The file that has the functions of onestream.h, for C and C++ that is loaded into Python."""
    return _native.__file__


_hooks.hand_over()
_lifetime.watch()
_schedulers.watch()
_attaching.attach_automatically()
