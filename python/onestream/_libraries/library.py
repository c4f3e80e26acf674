"""What a library's module provides, and the helpers that they share."""

import importlib
import sys
from collections.abc import Callable
from typing import Any, Protocol

from .. import _native
from .._errors import from_native
from .._native import Event, Stream

Action = Callable[[], object] | None
Steps = tuple[tuple[Action, Action], ...]
"""How to enter a stream: pairs of an action and its undoing. Making them changes nothing. Native code runs them, and
repeats one that is interrupted, so each must be either repeatable or native code itself."""


class Adapter(Protocol):
    """Reads and sets the current stream of a library that is reached through Python."""

    rank: int
    """Reads follow the library of the lowest rank."""
    process_wide: bool
    holds_reference: bool
    """Whether it keeps a stream alive for as long as it uses the handle."""

    def owner(self, index: int) -> Any: ...
    def current(self, index: int) -> int: ...
    def set(self, stream: Stream) -> None: ...
    def steps(self, stream: Stream) -> Steps: ...


class Library:
    """The methods that take an object answer None or False for one that is not this library's."""

    name: str
    module_name: str

    @property
    def module(self) -> Any:
        """None until the program imports it."""
        return sys.modules.get(self.module_name)

    def made(self, obj: object) -> bool:
        package = self.module_name.partition(".")[0]
        return any(kind.__module__.partition(".")[0] == package for kind in type(obj).__mro__)

    def device_of(self, obj: Any) -> str | None:
        return None

    def describe_stream(self, obj: Any) -> tuple[Any, Any] | None:
        """A stream object's handle and device."""
        return None

    def current_stream(self, device: str) -> Any:
        """Its own stream object for a GPU, or None if it has no current stream apart from onestream's."""
        return None

    def note_adopted(self, obj: Any, stream: Stream) -> None:
        """For a stream that `describe_stream` knew."""

    def borrow_event(self, event: Any) -> Event | None:
        """A onestream event for the latest record of `event`, which the caller keeps alive while it uses the result."""
        return None

    def wait_for_event(self, stream: Stream, event: Any) -> bool:
        if (borrowed := self.borrow_event(event)) is not None:
            stream.wait_event(borrowed)
        return borrowed is not None

    def record_event(self, stream: Stream, event: Any) -> bool:
        """Records through the library itself, which keeps track of whether its events were recorded."""
        return False


class Followed(Library):
    """A library that can be kept on onestream's current stream. It is imported whenever these are called."""

    has_thread_stream = False
    """Whether it has a current stream for each thread, which a task's frame must keep."""

    def gpu_backend(self) -> str:
        """Whether its "cuda" is NVIDIA's or AMD's."""
        return "cuda"

    def has_streams(self) -> bool:
        """Whether this build of it runs on a device."""
        return True

    def attach(self) -> None:
        raise NotImplementedError

    def unify(self) -> None:
        """Starts to follow outside scopes too."""

    def prepare_for_frames(self) -> None:
        """Called once tasks are isolated, if it has a stream for each thread."""

    def detach(self) -> None:
        """Undoes any patch."""

    def held(self, device: str) -> int | None:
        """Its stream's handle, if it asks the engine for that, and so the engine does not read it."""
        return None

    def advice(self) -> str | None:
        """What to do, if it is attached and still does not follow in full."""
        return None

    def imported_for(self, stream: Stream) -> Any:
        module = self.module or importlib.import_module(self.module_name)
        if stream.device.partition(":")[0] != self.gpu_backend():
            raise from_native(
                "InvalidArgument", f"this {self.name} cannot use a stream of {stream.device}: pass one of its GPU's"
            )
        return module


def adopt(handle: object, device: Any, owner: object) -> Stream:
    if not isinstance(handle, int) or isinstance(handle, bool):
        raise TypeError(f"a stream's handle is an int, not {type(handle).__name__}")
    if not 0 <= handle < 1 << 64:
        raise from_native("InvalidArgument", f"{handle} is no handle: pass a stream's address, or 0")
    return _native.adopt(handle, device, owner)


def wrapped_by(obj: Any) -> Stream | None:
    """Our stream, if `obj` was made to stand for one."""
    return ours if isinstance(ours := getattr(getattr(obj, "stream_base", obj), "_onestream", None), Stream) else None
