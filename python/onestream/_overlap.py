"""Warnings for `with` blocks that overlap where onestream cannot keep them apart."""

import contextvars
import sys
import time
import warnings
import weakref
from collections.abc import Callable
from typing import Any

from . import _imports, _native
from ._errors import ScopeWarning

_CAN_SUSPEND = 0x20 | 0x80 | 0x200
"""The flags of the code of a generator, a coroutine and an async generator."""
_SAMPLE = 16
"""How many other tasks are watched. A loop with more has its tasks listed at most once a second."""


def _warn(message: str) -> None:
    warnings.warn(message, ScopeWarning, stacklevel=3)


def _asyncio_loop() -> Any:
    return (asyncio := sys.modules.get("asyncio")) and asyncio._get_running_loop()


def _trio_task() -> object:
    try:
        lowlevel = sys.modules["trio"].lowlevel
        # Before trio 0.29, only an exception says that no task is running.
        return lowlevel.current_task() if getattr(lowlevel, "in_trio_task", lambda: True)() else None
    except (RuntimeError, AttributeError):
        return None


class _LoopState:
    """What is known of the tasks of one asyncio loop."""

    def __init__(self) -> None:
        self.has_warned, self.sampled_at = False, 0.0
        self.open_blocks = weakref.WeakSet[_Watch]()
        self.sample: list[weakref.ref[Any]] = []

    @staticmethod
    def of(loop: Any) -> "_LoopState":
        state: _LoopState | None = vars(loop).get("_onestream_overlap")
        if state is None:
            state = loop._onestream_overlap = _LoopState()
            loop.run_in_executor = state._noting_to_thread(loop.run_in_executor)
        return state

    def _noting_to_thread(self, run_in_executor: Callable[..., object]) -> Callable[..., object]:
        def noting(executor: object, func: object, *arguments: object) -> object:
            # to_thread passes a partial of `Context.run`. asyncio's own uses, such as getaddrinfo, do not.
            is_to_thread = isinstance(getattr(getattr(func, "func", None), "__self__", None), contextvars.Context)
            if is_to_thread and self.open_blocks and not _native.running_frame() and self.is_first_warning():
                warnings.warn(_OF_TO_THREAD, ScopeWarning, stacklevel=3)
            return run_in_executor(executor, func, *arguments)

        return noting

    def is_first_warning(self) -> bool:
        first, self.has_warned = not self.has_warned, True
        return first

    def other_tasks(self, own: object) -> list[Any]:
        """Some of the tasks that share the thread's scopes."""
        from ._isolation import Isolated

        if len(self.sample) < _SAMPLE or time.monotonic() > self.sampled_at + 1:
            tasks = (task for task in sys.modules["asyncio"].all_tasks() if not hasattr(task, "_onestream_frame"))
            sharing = [task for task in tasks if type(task.get_coro()) is not Isolated]
            self.sample, self.sampled_at = list(map(weakref.ref, sharing[:_SAMPLE])), time.monotonic()
        return [task for ref in self.sample if (task := ref()) is not None and task is not own and not task.done()]


_OF_ASYNCIO = (
    "this `with` spans an await in an asyncio task that is not isolated, so {}: "
    "call onestream.isolate_tasks() when the loop starts, or use `await stream.run(coro)`"
)
_OF_TASKS = _OF_ASYNCIO.format("other tasks see its stream, and it sees theirs")
_OF_TO_THREAD = _OF_ASYNCIO.format("asyncio.to_thread runs on another stream")
_OF_MISSED_TASK = (
    "this `with` spans an await in a task that began before onestream could isolate it, so its stream is lost: "
    "call onestream.isolate_tasks() before the task is made, and make it with asyncio.create_task, "
    "or use `await stream.run(coro)` in place of the `with`"
)


def warn_of_tasks() -> None:
    """For a `with` that begins while another task's is open."""
    if loop := _asyncio_loop():
        if _LoopState.of(loop).is_first_warning():
            _warn(_OF_TASKS)
    elif "trio" in sys.modules and _trio_task():
        _warn(
            "this `with` interleaves with that of another trio task, so each sees the other's stream: "
            "use `await stream.run(coro)`"
        )
    else:
        _warn(
            "this `with` interleaves with that of another greenlet, as under gevent, so each sees the other's stream: "
            "keep calls that can switch greenlets out of the block"
        )


def warn_of_generators() -> None:
    """For a `with` that ends while a later one is open."""
    _warn(
        "this `with` ends while a later one is open, as in a suspended generator, so it has run on that one's stream: "
        "close the generator first, or make it with `onestream.carry(function)(...)`"
    )


def warn_of_threads() -> None:
    """For a `with` that ends on another thread. An `ExitStack` that is closed there has run nothing."""
    if sys._getframe(1).f_code.co_flags & _CAN_SUSPEND:
        _warn(
            "this `with` began on another thread, so its stream was not current on this one: "
            "make the generator with `onestream.carry(function)(...)`"
        )


def warn_not_entered() -> None:
    _warn("this scope is not open on this thread: call __exit__ on the thread, and in the task, that called __enter__")


def _awaited_by(task: Any) -> Callable[[], object]:
    """A weak reference to the future that a task is blocked on. Without one, the task is about to run."""
    return weakref.ref(waiter) if (waiter := getattr(task, "_fut_waiter", None)) is not None else lambda: None


class _Watch:
    """Follows one `with` block of a task that is not isolated, and is called when that ends.

    Tasks that are made inside the block are meant to see its stream, and one that stays blocked sees nothing.
    So it warns only if a task that was there before has run meanwhile. It holds no task or loop alive, since
    native code holds it.
    """

    def __init__(self, loop: Any, state: _LoopState) -> None:
        task, hooks = sys.modules["asyncio"].current_task(), getattr(loop, "_onestream_hooks", None)
        self._state, self._has_awaited = state, False
        self._is_missed = bool(hooks and hooks.applies())
        self._others = [(weakref.ref(other), _awaited_by(other)) for other in state.other_tasks(task)]
        state.open_blocks.add(self)
        loop.call_soon(setattr, self, "_has_awaited", True)

    def _has_other_run(self) -> bool:
        return any(
            (task := other()) is None or (before := waiter()) is None or _awaited_by(task)() is not before
            for other, waiter in self._others
        )

    def __call__(self) -> None:
        self._state.open_blocks.discard(self)
        if self._has_awaited and (self._is_missed or self._has_other_run()) and self._state.is_first_warning():
            _warn(_OF_MISSED_TASK if self._is_missed else _OF_TASKS)


def watch() -> _Watch | None:
    """For a `with` that begins in an asyncio task that is not isolated."""
    caller = sys._getframe(1).f_code
    if not (caller.co_flags & _CAN_SUSPEND or caller.co_name.endswith("enter_context")):
        return None
    state = _LoopState.of(loop := _asyncio_loop())
    return None if state.has_warned else _Watch(loop, state)


def watch_schedulers() -> None:
    """Tells the native module how to find the running task, as each scheduler is imported."""

    def on_asyncio() -> None:
        import asyncio

        _native.watch_asyncio(asyncio._get_running_loop, asyncio.current_task)

    def on_greenlet() -> None:
        if current := getattr(sys.modules["greenlet"], "getcurrent", None):
            _native.watch_scheduler(current, first=False)

    _imports.when_imported("asyncio", on_asyncio)
    _imports.when_imported("trio", lambda: _native.watch_scheduler(_trio_task, first=True))
    _imports.when_imported("greenlet", on_greenlet)
