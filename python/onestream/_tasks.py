"""Awaiting work, callbacks, and a stream per task. asyncio is imported only by those who use it."""

import itertools
import select
import sys
import threading
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Generator
from typing import TYPE_CHECKING, Any, TypeVar

from . import _native
from ._errors import from_native
from ._native import Done, Frame, Notifier, Stream

if TYPE_CHECKING:
    import asyncio

T = TypeVar("T")
_keys = itertools.count()


def on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


class _Waiters:
    """One event loop's tasks that wait for a device."""

    def __init__(self) -> None:
        self.notifier = Notifier()
        self.futures: dict[int, asyncio.Future[None]] = {}

    def wake(self) -> None:
        for key in self.notifier.drain():
            if (future := self.futures.get(key)) and not future.done():
                future.set_result(None)


_waiters: "weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, _Waiters]" = weakref.WeakKeyDictionary()


async def wait(done: Done) -> None:
    import asyncio

    loop, key = asyncio.get_running_loop(), next(_keys)
    waiters = _waiters.get(loop) or _waiters.setdefault(loop, _Waiters())
    while not done.poll(waiters.notifier, key):
        if not waiters.futures:
            loop.add_reader(waiters.notifier.fileno(), waiters.wake)
        waiters.futures[key] = loop.create_future()
        try:
            await waiters.futures[key]
        finally:
            del waiters.futures[key]
            if not waiters.futures:
                loop.remove_reader(waiters.notifier.fileno())


class _Callbacks:
    """The one thread that runs done-callbacks, each stream's in order."""

    def __init__(self) -> None:
        self.notifier = Notifier()
        self.pending: dict[int, tuple[Done, Callable[[], object]]] = {}
        threading.Thread(target=self.serve, name="onestream-callbacks", daemon=True).start()

    def serve(self) -> None:
        readable = select.poll()
        readable.register(self.notifier.fileno(), select.POLLIN)
        while readable.poll():
            for key in self.notifier.drain():
                try:
                    self.pending.pop(key)[1]()
                except BaseException as error:
                    details = (type(error), error, error.__traceback__, threading.current_thread())
                    threading.excepthook(threading.ExceptHookArgs(details))


_callbacks: _Callbacks | None = None
_starting = threading.Lock()


def call_when_done(done: Done, function: Callable[[], object]) -> None:
    global _callbacks
    if not callable(function):
        raise TypeError(f"add_done_callback takes a function, not {type(function).__name__}")
    with _starting:
        callbacks = _callbacks = _callbacks or _Callbacks()
    key = next(_keys)
    callbacks.pending[key] = done, function
    try:
        done.observe(callbacks.notifier, key)
    except Exception:
        del callbacks.pending[key]
        raise


class Isolated(Coroutine[Any, Any, T]):
    """A coroutine whose scopes are on the thread only during its steps."""

    _started = _running = False

    def __init__(self, awaitable: Awaitable[T], stream: Stream | None) -> None:
        if not isinstance(awaitable, Awaitable):
            raise TypeError(f"run takes a coroutine, such as work() and not work, but got {type(awaitable).__name__}")
        self._inner: Any = awaitable if isinstance(awaitable, Coroutine) else awaitable.__await__()
        self._frame: Frame | None = Frame(stream)

    def _step(self, step: Callable[..., Any], *arguments: Any) -> Any:
        if (frame := self._frame) is None or self._running:
            return step(*arguments)
        frame.resume()
        self._started = self._running = True
        try:
            return step(*arguments)
        except BaseException:
            self._frame = None
            raise
        finally:
            self._running = False
            frame.suspend()

    def send(self, value: Any) -> Any:
        return self._step(self._inner.send, value)

    def throw(self, *exception: Any) -> Any:
        return self._step(self._inner.throw, *exception)

    def close(self) -> None:
        self._step(self._inner.close)
        self._frame = None

    def __next__(self) -> Any:
        return self.send(None)

    def __iter__(self) -> Any:
        return self

    def __await__(self) -> Generator[Any, Any, T]:
        return self

    def __getattr__(self, name: str) -> Any:
        """Gives asyncio the name and frame that it shows for a task."""
        if name.startswith("cr_") or name in ("__name__", "__qualname__"):
            return getattr(self._inner, name)
        raise AttributeError(name)

    def __del__(self) -> None:
        if self._started and not sys.is_finalizing():
            self.close()


def isolate_tasks(loop: "asyncio.AbstractEventLoop | None" = None) -> None:
    """Gives every task that a loop creates from now on its own scopes, so that `with stream:` may span awaits.

    A task starts on the stream of the innermost `with` around its creation. An earlier task factory is kept.
    """
    import asyncio

    if (loop := loop or asyncio._get_running_loop()) is None:
        raise from_native(
            "InvalidState", "no event loop is running: call isolate_tasks in a coroutine, or pass the loop"
        )
    earlier: Any = loop.get_task_factory()
    if getattr(earlier, "isolates_streams", False):
        return

    def create(loop: asyncio.AbstractEventLoop, coro: Any, **options: Any) -> Any:
        isolated: Isolated[Any] = Isolated(coro, _native.innermost_stream())
        return earlier(loop, isolated, **options) if earlier else asyncio.Task(isolated, loop=loop, **options)

    create.isolates_streams = True  # type: ignore[attr-defined]
    loop.set_task_factory(create)
