"""A frame for each asyncio task.

A task factory would miss the tasks that servers make themselves, and the task that is running already. But every
step of every task passes through its loop's `call_soon`. So that is replaced, on the one loop, by a version that
runs the step inside the task's frame. Only an eager task's first step does not pass there: it runs inside the
task's constructor, which is therefore wrapped too.
"""

import abc
import asyncio
import collections
import functools
import sys
from collections.abc import Callable
from typing import Any

from . import _frameworks
from ._errors import from_native
from ._isolation import carry
from ._native import Frame, running_frame

_FRAME = "_onestream_frame"
"""The attribute of a task that holds its frame."""
_Task: Any = asyncio.Task
_TASKS = (_Task, getattr(asyncio.tasks, "_PyTask", _Task))


class Hooks:
    """Isolates the tasks of one loop: all of them, or else those that are made inside a frame."""

    def __init__(self, loop: Any) -> None:
        self.isolates_all = False
        self._loop, self._left_open = loop, list[Frame]()
        self._call_soon, self._create_task = loop.call_soon, loop.create_task
        self._run_in_executor = loop.run_in_executor
        loop.call_soon, loop.create_task, loop.run_in_executor = self.call_soon, self.create_task, self.run_in_executor

    def applies(self) -> bool:
        return self.isolates_all or running_frame() != 0

    def call_soon(self, callback: Any, *arguments: Any, context: Any = None) -> Any:
        if isinstance(task := getattr(callback, "__self__", None), _TASKS):
            if not (has_frame := hasattr(task, _FRAME)) and not self.applies():
                return self._call_soon(callback, *arguments, context=context)
            # A step without arguments is scheduled either by the task's constructor or by the task itself.
            if not (has_frame or arguments) and _is_step(callback) and task is not asyncio.current_task(self._loop):
                setattr(task, _FRAME, Frame.inheriting())
            return self._call_soon(self._step, task, callback, arguments, context=context)
        return self._call_soon(callback, *arguments, context=context)

    def _step(self, task: Any, callback: Callable[..., object], arguments: tuple[Any, ...]) -> None:
        if self._left_open:
            self._end_running_step()
        if (frame := getattr(task, _FRAME, None)) is None:
            if not self.isolates_all:
                callback(*arguments)
                return
            setattr(task, _FRAME, frame := Frame(None))
        steps = frame.steps
        try:
            frame.call_for(id(task), callback, arguments)
        except Exception:
            if frame.steps == steps:
                # It can neither run on a wrong stream nor be left hanging. The loop logs the cause.
                task.cancel("onestream could not make this task's stream current")
                callback(*arguments)
            raise
        finally:
            if task.done():
                delattr(task, _FRAME)

    def create_task(self, coro: Any, **options: Any) -> Any:
        if self.applies() and (options.get("eager_start") or self._loop.get_task_factory()):
            return _create_in_frame(functools.partial(self._create_task, coro, **options))
        return self._create_task(coro, **options)

    def run_in_executor(self, executor: Any, func: Any, *arguments: Any) -> Any:
        # Another executor may be a pool of processes, or have threads with streams of their own.
        inherits = executor is None and self.applies() and callable(func) and not _is_async(func)
        return self._run_in_executor(executor, carry(func) if inherits else func, *arguments)

    def isolate_all(self) -> None:
        self.isolates_all = True
        # The steps that are scheduled already. Only asyncio's own loops show them.
        ready = getattr(self._loop, "_ready", None)
        for handle in list(ready) if isinstance(ready, collections.deque) else ():
            if isinstance(task := getattr(handle._callback, "__self__", None), _TASKS):
                handle._callback, handle._args = self._step, (task, handle._callback, handle._args)
        if asyncio._get_running_loop() is self._loop and not running_frame() and (task := asyncio.current_task()):
            # The caller is in the middle of a step, whose frame begins here and ends before anything else runs.
            setattr(task, _FRAME, frame := getattr(task, _FRAME, None) or Frame(None))
            self._left_open.append(frame)
            self._call_soon(self._end_running_step)
            if isinstance(ready, collections.deque):
                ready.rotate(1)
            frame.resume(id(task))

    def _end_running_step(self) -> None:
        while self._left_open:
            self._left_open.pop().suspend()


def _is_step(callback: object) -> bool:
    """Tells a task's step, which has no name in C, from a method such as its `cancel`."""
    return getattr(callback, "__name__", "step").endswith("step")


def _is_async(function: object) -> bool:
    """asyncio refuses these for an executor, and must still get to see them."""
    import inspect

    return inspect.iscoroutinefunction(function)


def _create_in_frame(create: Callable[[], Any]) -> Any:
    """Makes a task that may take its first step at once."""
    task = (frame := Frame.inheriting()).call_for(None, create, ())
    if isinstance(task, _TASKS) and not task.done() and not hasattr(task, _FRAME):
        setattr(task, _FRAME, frame)
    return task


class _StandsInForTask(abc.ABCMeta):
    def __call__(cls, *arguments: Any, **options: Any) -> Any:
        create = functools.partial(_Task if cls is Task else super().__call__, *arguments, **options)
        hooks = options.get("eager_start") and existing_hooks(options.get("loop") or asyncio._get_running_loop())
        return _create_in_frame(create) if hooks and hooks.applies() else create()

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _Task) if cls is Task else super().__instancecheck__(instance)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return issubclass(subclass, _Task) if cls is Task else super().__subclasscheck__(subclass)


class Task(_Task, metaclass=_StandsInForTask):  # type: ignore[misc]
    """Takes the name `asyncio.Task` from Python 3.12. It makes, and recognizes, asyncio's own tasks."""


def existing_hooks(loop: object) -> Hooks | None:
    return getattr(loop, "_onestream_hooks", None)


def hooks_of(loop: Any) -> Hooks:
    if (hooks := existing_hooks(loop)) is None:
        hooks = loop._onestream_hooks = Hooks(loop)
        if sys.version_info >= (3, 12) and asyncio.Task is _Task:
            asyncio.Task = Task
    return hooks


def isolate(loop: asyncio.AbstractEventLoop | None) -> None:
    if (loop := loop or asyncio._get_running_loop()) is None:
        raise from_native(
            "InvalidState", "no event loop is running: call isolate_tasks in a coroutine, or pass the loop"
        )
    if not isinstance(loop, asyncio.AbstractEventLoop):
        raise TypeError(f"isolate_tasks takes an asyncio event loop, not {type(loop).__name__}")
    _frameworks.prepare_for_frames()
    hooks_of(loop).isolate_all()
