"""Telling the native module of the interpreter's main thread, and of its end."""

import atexit
import os
import threading

from . import _native


class _AfterLastHandler:
    """Any atexit handler may still enqueue work, also one that runs after ours. Python releases the handlers once
    all have run, and that is the last moment at which other threads may run Python code."""

    _is_exiting = False

    def __call__(self) -> None:
        self._is_exiting = True

    def __del__(self) -> None:
        # multiprocessing clears the handlers in a child without running them.
        if self._is_exiting:
            _native.close()


def watch() -> None:
    _native.set_main_thread(threading.main_thread().ident or 0)
    os.register_at_fork(after_in_child=lambda: _native.set_main_thread(threading.get_ident()))
    atexit.register(_AfterLastHandler())
