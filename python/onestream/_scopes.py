"""`with onestream.stream(s):` and `with onestream.device(d):`, and whether a native block is being entered."""

import contextlib
import opcode
import sys
from typing import Any

from . import _native
from ._libraries.table import as_stream
from ._native import Stream


def is_about_to_enter() -> bool:
    """Whether the caller looks `__exit__` up for a scope that it enters next, and not for one that is open."""
    caller = sys._getframe().f_back
    if caller is None or caller.f_code.co_name.endswith("enter_context"):
        return True
    return opcode.opname[caller.f_code.co_code[caller.f_lasti]] in ("SETUP_WITH", "BEFORE_WITH", "LOAD_SPECIAL")


def stream(stream: Any) -> contextlib.AbstractContextManager[Stream | None]:
    """`with stream(s):` is `with s:` for any library's stream, and does nothing for None."""
    return contextlib.nullcontext() if stream is None else as_stream(stream)


class device:
    """`with device(d):` makes a device current, and does nothing for None. It can be entered again."""

    def __init__(self, device: Any) -> None:
        self._device = None if device is None else _native.resolve_device(device)
        self._label = 0 if device is None else id(self)

    def __enter__(self) -> None:
        if self._device is not None:
            _native.enter_device(self._device, self._label)

    __exit__ = _native.exit_method()
