"""Exceptions and warnings."""

import functools
from collections.abc import Callable


class Error(Exception):
    """The base of onestream's exceptions. Each is also the built-in that one would catch."""

    kind: str = ""
    backend: str | None = None
    operation: str | None = None
    code: int | None = None
    """The vendor's status."""
    code_name: str | None = None


class InvalidArgumentError(Error, ValueError):
    """An argument is malformed, out of range, or belongs to another backend or device."""


class UnavailableError(Error, RuntimeError):
    """A backend's library, symbols or devices are missing."""


class UnsupportedError(Error, NotImplementedError):
    """The backend or framework cannot do this."""


class DriverError(Error, RuntimeError):
    """A vendor's driver reported a failure."""


class OutOfMemoryError(DriverError, MemoryError):
    """The device or the host has too little memory."""


class PluginError(Error, OSError):
    """A device plugin returned a failing status."""


class CaptureError(Error, RuntimeError):
    """The call would have invalidated a graph capture, or the capture is invalid already."""


class StateError(Error, RuntimeError):
    """The call cannot succeed now, here or in this process. `kind` says why."""


class ScopeWarning(RuntimeWarning):
    """`with` blocks overlap in a way that can put work on the wrong stream."""


_CLASSES: dict[str, type[Error]] = {
    "InvalidArgument": InvalidArgumentError,
    "Unavailable": UnavailableError,
    "Unsupported": UnsupportedError,
    "Driver": DriverError,
    "OutOfMemory": OutOfMemoryError,
    "Plugin": PluginError,
    "Capturing": CaptureError,
}


def from_native(
    kind: str,
    message: str,
    backend: str | None = None,
    operation: str | None = None,
    code: int | None = None,
    code_name: str | None = None,
) -> Error:
    error = _CLASSES.get(kind, StateError)(message)
    error.kind, error.backend, error.operation = kind, backend, operation
    error.code, error.code_name = code, code_name
    return error


def log(message: str) -> None:
    """Reports an error that had nobody to be raised to."""
    import logging

    logging.getLogger("onestream").warning("%s", message)


_ATOMS = (str, bytes, int, float, bool, type(None))


def describe(error: BaseException) -> tuple[str, Callable[[], BaseException]]:
    """An exception's text, and a way to make another of its class that holds none of the objects that it holds."""
    try:
        text = str(error)
    except Exception:
        text = "its text cannot be shown"
    arguments = error.args if all(type(argument) in _ATOMS for argument in error.args) else (text,)
    return f"{type(error).__name__}: {text}", functools.partial(_remake, type(error), arguments)


def _remake(kind: type[BaseException], arguments: tuple[object, ...]) -> BaseException:
    # Its own `__init__` may want other arguments than those that it passed on.
    return kind.__new__(kind, *arguments)
