"""`await stream` and `await event`, on asyncio and trio. Each is imported only by those who use it."""

import itertools
import sys
from typing import TYPE_CHECKING, Any

from .._errors import from_native
from .._native import Done, Notifier
from . import trio

if TYPE_CHECKING:
    import asyncio

_keys = itertools.count()


class _Waiters:
    """One event loop's tasks that wait for a device."""

    def __init__(self) -> None:
        self.notifier = Notifier()
        self.futures: dict[int, asyncio.Future[None]] = {}

    def wake(self) -> None:
        for key in self.notifier.drain():
            if (future := self.futures.get(key)) and not future.done():
                future.set_result(None)


class _TrioWaiters:
    """The same for one `trio.run`."""

    def __init__(self) -> None:
        self.notifier = Notifier()
        self.events: dict[int, Any] = {}
        trio.lowlevel().spawn_system_task(self._wake_forever)

    async def _wake_forever(self) -> None:
        while True:
            await trio.lowlevel().wait_readable(self.notifier.fileno())
            for key in self.notifier.drain():
                if key in self.events:
                    self.events[key].set()


async def _wait_on_trio(done: Done) -> None:
    waiters, key = trio.of_this_run(_TrioWaiters), next(_keys)
    await trio.lowlevel().checkpoint()
    try:
        while not done.poll(waiters.notifier, key):
            waiters.events[key] = sys.modules["trio"].Event()
            await waiters.events[key].wait()
    finally:
        waiters.events.pop(key, None)


async def wait(done: Done) -> None:
    if trio.current_task() is not None:
        await _wait_on_trio(done)
        return
    if (loop := sys.modules["asyncio"]._get_running_loop() if "asyncio" in sys.modules else None) is None:
        if done.is_over(0) and done.poll(Notifier(), 0):
            return
        raise from_native(
            "InvalidState", "awaiting a stream or an event needs asyncio or trio, and neither runs: use synchronize()"
        )
    # Kept on the loop, since the futures refer to it: in a global table they would keep it open forever.
    waiters: _Waiters = vars(loop).get("_onestream_waiters") or vars(loop).setdefault("_onestream_waiters", _Waiters())
    key = next(_keys)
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
