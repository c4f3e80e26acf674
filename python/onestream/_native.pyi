import ctypes
import os
from collections.abc import Callable, Coroutine, Generator, Iterator
from contextlib import AbstractContextManager
from typing import Any, NoReturn, TypeAlias, TypeVar, final, type_check_only

from ._hooks import Hooks
from ._libraries.library import Adapter

_T = TypeVar("_T")
# Also a torch.device, a Paddle place, or a CuPy or cuda.core device.
_Device: TypeAlias = int | str | Any
# Also a stream of PyTorch, CuPy or Paddle, or anything with __cuda_stream__.
_AnyStream: TypeAlias = Stream | Any
# Also an event of PyTorch, CuPy or cuda.core.
_AnyEvent: TypeAlias = Event | Any

__version__: str
_table: object

@final
class Stream:
    """A queue of work on one device. `with stream:` makes it current, for native code and attached frameworks too.

    `device` is None, an index, or a string such as "cuda:0". A lower `priority` runs first. A `blocking` stream keeps
    the program's order: with the default stream, and in a `with` block with the stream that it replaces. A `name` shows
    in its repr, in the race checker's reports and in Nsight.
    """
    def __new__(
        cls, device: _Device | None = None, priority: int = 0, *, blocking: bool = True, name: str | None = None
    ) -> Stream: ...
    @staticmethod
    def from_external(obj: _AnyStream | int, device: _Device | None = None) -> Stream:
        """Adopts a stream of PyTorch, CuPy or Paddle, anything with `__cuda_stream__`, or a raw handle, and keeps
        that object alive.
        """
    @property
    def device(self) -> str:
        """Its device, such as "cuda:0"."""
    @property
    def name(self) -> str | None:
        """The name that it was made with, or None."""
    @property
    def device_index(self) -> int:
        """Its device's index."""
    @property
    def priority(self) -> int:
        """Its real priority; lower runs first."""
    @property
    def raw_stream(self) -> int:
        """The vendor's handle, valid while this stream lives."""
    @property
    def cuda_stream(self) -> int:
        """The same as `raw_stream`."""
    @property
    def dlpack_stream(self) -> int | None:
        """The value for DLPack's `stream=`."""
    @property
    def _as_parameter_(self) -> ctypes.c_void_p: ...
    @property
    def __cuda_stream__(self) -> Callable[[], tuple[int, int]]: ...
    @property
    def stream_id(self) -> None:
        """It only raises an error. PyTorch asks for it when it is given this stream in place of one of its own."""

    def query(self) -> bool:
        """Whether all its work is done."""
    def synchronize(self, timeout: float | None = None) -> bool:
        """Waits for its work so far, for at most `timeout` seconds, and says whether that is done."""
    def wait_stream(self, stream: _AnyStream) -> None:
        """Makes its later work wait for the other stream's work so far. The host does not wait."""
    def wait_event(self, event: _AnyEvent) -> None:
        """Makes its later work wait for the latest record of an event, ours or another library's. The host does not
        wait.
        """
    def record_event(self, event: _AnyEvent | None = None) -> _AnyEvent:
        """Records `event`, which may be another library's, or a new one, and returns it."""
    def to_torch(self) -> Any:
        """The same queue as a `torch.cuda.Stream`, which keeps this one alive."""
    def to_cupy(self) -> Any:
        """The same queue as a `cupy.cuda.Stream`, which keeps this one alive."""
    def _owner(self) -> object: ...
    def _keep(self) -> None: ...
    def enqueue(self, fn: Callable[[], object]) -> None:
        """Runs `fn()` as the work of a cpu stream. Its exception comes back from the next synchronize."""
    def add_done_callback(self, fn: Callable[[], object]) -> None:
        """Runs `fn()` on a thread of onestream's once the work so far is done. The stream does not wait for it."""
    def hold(self, *objects: object) -> None:
        """Keeps `objects` alive until its work so far is over. It is `record_stream` for the memory of any library."""
    def is_capturing(self) -> bool:
        """Whether its work now goes into a graph instead of running."""
    def capture(self) -> AbstractContextManager[Graph]:
        """`with stream.capture() as graph:` makes it current and captures its work into `graph`."""
    def fork_join(self) -> AbstractContextManager[Stream]:
        """`with side.fork_join():` is `with side:`, and keeps the program's order on a non-blocking or foreign stream
        too.
        """
    def run(self, coro: Coroutine[Any, Any, _T]) -> Coroutine[Any, Any, _T]:
        """`await stream.run(coro)` has this stream current whenever `coro` runs, and at no other time. The tasks and
        `asyncio.to_thread` calls that it starts inherit its stream. Its work starts after the caller's, and
        the await ends when that work is over.
        """
    def __await__(self) -> Generator[Any]: ...
    def __enter__(self) -> Stream: ...
    def __exit__(self, _kind: object, _value: object, _traceback: object, /) -> None: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...
    def __reduce__(self) -> NoReturn: ...

@final
class StreamPool:
    """A fixed number of streams that a server's requests share.

    PyTorch keeps 33 MiB for each stream that has run a matmul, so a new stream for each request can fill a GPU.
    """
    def __new__(
        cls, size: int, device: _Device | None = None, priority: int = 0, *, blocking: bool = True
    ) -> StreamPool: ...
    def stream(self) -> AbstractContextManager[Stream]:
        """`with pool.stream() as stream:` is on the stream with the fewest users, and of those the first. It never
        waits.

        Its work comes after that of the earlier such blocks of this thread or task.
        """
    def run(self, coro: Coroutine[Any, Any, _T]) -> Coroutine[Any, Any, _T]:
        """`await pool.run(coro)` is `Stream.run` on the stream that `stream` would give."""
    def _lease(self, previous: int | None) -> Lease: ...
    @property
    def _device(self) -> str: ...
    def __iter__(self) -> Iterator[Stream]:
        """Its streams, to prepare something for each one, such as a graph."""

    def __len__(self) -> int: ...
    def __reduce__(self) -> NoReturn: ...

@final
class Partition:
    """A share of a GPU, from `partition`. The kernels of its streams run on its SMs only, whichever library launches
    them.
    """
    @property
    def device(self) -> str:
        """Its device, such as "cuda:0"."""
    @property
    def sms(self) -> int:
        """How many SMs it really has. NVIDIA's GPUs are split in steps, of 8 on an H100."""
    def stream(self, priority: int = 0, *, blocking: bool = True, name: str | None = None) -> Stream:
        """A new stream on it."""
    def __reduce__(self) -> NoReturn: ...

@final
class Fork:
    """Opens the branches of a `parallel` block."""

    def branch(self, priority: int = 0) -> AbstractContextManager[Stream]:
        """`with fork.branch() as stream:` runs on a stream of its own. A lower `priority` runs first."""
    def __reduce__(self) -> NoReturn: ...

def parallel(device: _Device | None = None) -> AbstractContextManager[Fork]:
    """`with parallel() as fork:` is a block whose branches overlap on the device. Its own work is a branch too.

    Each branch starts after the current stream's work so far. However the block ends, that stream then waits for them
    all. The host never waits. The objects that the calling function names at the start stay alive until the end.
    """

@final
class Lease:
    def __new__(cls, stream: Stream) -> Lease: ...
    @property
    def stream(self) -> Stream: ...
    def end(self) -> None: ...

@final
class Event:
    """A point in a stream's work. It takes its device from its first record, and is complete until then.

    In a capture, an `external` one becomes a node of the graph, so that work outside the graph can use it too.
    """
    def __new__(
        cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False, external: bool = False
    ) -> Event: ...
    def ipc_handle(self) -> bytes:
        """The 64 bytes by which another process opens this event, with onestream or with PyTorch. One that was never
        recorded becomes an event of the current device.
        """
    @staticmethod
    def from_ipc_handle(device: _Device | None, handle: bytes) -> Event:
        """Opens another process's event, from the bytes of its `ipc_handle`."""
    @property
    def device(self) -> str | None:
        """The device that it was recorded on, or None."""
    @property
    def raw_event(self) -> int:
        """The vendor's handle: 0 until the first record."""
    def record(self, stream: _AnyStream | None = None) -> None:
        """Marks the work so far of `stream`, or of the current stream."""
    def wait(self, stream: _AnyStream | None = None) -> None:
        """Makes the later work of `stream`, or of the current stream, wait for this event."""
    def query(self) -> bool:
        """Whether the work before its latest record is done."""
    def synchronize(self, timeout: float | None = None) -> bool:
        """Waits for at most `timeout` seconds, and says whether the event is complete."""
    def elapsed_time(self, end_event: _AnyEvent) -> float:
        """The milliseconds from this event to `end_event`. Both must keep time and be complete."""
    def __await__(self) -> Generator[Any]: ...
    def __reduce__(self) -> NoReturn: ...

@final
class Graph:
    """Captured work, from `with stream.capture() as graph:`. It keeps the memory that PyTorch and CuPy allocated
    during the capture. Keep alive what it uses from before.
    """
    @staticmethod
    def _begin(stream: Stream, by_library: bool) -> Graph: ...
    def _join(self, origin: Stream) -> None: ...
    def _end(self, finish: Callable[[bool], tuple[object, Callable[[Stream], Any] | None] | None]) -> None: ...
    def launch(self, stream: _AnyStream | None = None) -> None:
        """Runs the work in `stream`, or in the current stream of the graph's device."""
    def __reduce__(self) -> NoReturn: ...

def current_stream(device: _Device | None = None) -> Stream:
    """A device's current stream on this thread."""

def default_stream(device: _Device | None = None) -> Stream:
    """A device's own stream: the null stream on a GPU."""

def set_stream(stream: _AnyStream) -> Stream:
    """Makes a stream current for its device on this thread, and returns what was. Inside a `with`, this ends with
    that block.
    """

def set_process_stream(stream: _AnyStream) -> Stream:
    """Makes a stream current on every thread that has no setting of its own, and returns the previous one."""

def clear_stream(device: _Device | None = None) -> None:
    """Has this thread follow the process's stream again."""

def get_device(backend: str | None = None) -> str:
    """This thread's current device in a backend, or in the default one, such as "cuda:0"."""

def set_device(device: _Device) -> None:
    """Makes a device current, in its own backend, on this thread."""

def device_count(backend: str | None = None) -> int:
    """How many devices a backend has, or the default one."""

def synchronize(device: _Device | None = None) -> None:
    """Waits for every stream of a device."""

def mem_get_info(device: _Device | None = None) -> tuple[int, int]:
    """A device's free and total memory, in bytes."""

def min_chunk_size(device: _Device | None = None) -> int:
    """The granularity of a device's allocations, in bytes."""

def priority_range(device: _Device | None = None) -> tuple[int, int]:
    """The least and the most urgent priority of a device's streams. A lower number runs first."""

def load_plugin(path: str | os.PathLike[str]) -> str:
    """Loads a PaddlePaddle device plugin, and returns its device type."""

# The rest is for the package's own modules.

@final
class Block:
    def __enter__(self) -> Any: ...
    def __exit__(self, _kind: object, _value: object, _traceback: object, /) -> None: ...

@final
class Notifier:
    def fileno(self) -> int: ...
    def drain(self) -> list[int]: ...

@final
class Done:
    def poll(self, notifier: Notifier, key: int) -> bool: ...
    def is_over(self, timeout: float) -> bool: ...
    def observe(self, notifier: Notifier, key: int) -> None: ...

@final
class Frame:
    def __new__(cls, stream: Stream | None) -> Frame: ...
    @staticmethod
    def inheriting() -> Frame: ...
    @staticmethod
    def late() -> Frame: ...
    @property
    def is_running(self) -> bool: ...
    @property
    def has_streams(self) -> bool: ...
    def fork(self, always: bool = False) -> None: ...
    def join(self) -> None: ...
    @property
    def steps(self) -> int: ...
    def copy(self) -> Frame: ...
    def resume(self, task: int | None) -> None: ...
    def suspend(self) -> None: ...
    def call(self, function: Callable[..., _T], arguments: tuple[Any, ...]) -> _T: ...
    def call_for(self, task: int | None, function: Callable[..., _T], arguments: tuple[Any, ...]) -> _T: ...

@type_check_only
class _ExitMethod:
    def __get__(self, instance: object, owner: object = None, /) -> Callable[..., None]: ...

def adopt(handle: int, device: _Device | None, owner: object) -> Stream: ...
def attach_adapter(name: str, backend: str, adapter: Adapter) -> None: ...
def attach_follower(name: str, backend: str, patch: Callable[[], bool], own: Adapter | None) -> None: ...
def attach_tvm_ffi(get: int, set: int) -> None: ...
def borrow_event(device: _Device | None, handle: int) -> Event: ...
def note_pytorch_stream(stream: Stream, id: int) -> None: ...
def patch_cupy(backend: str, low: object, high: object, handle_for_launches: int, test_late: bool) -> None: ...
def probe_cupy(stream: object) -> object: ...
def unpatch_cupy() -> None: ...
def set_unified() -> None: ...
def set_unused(name: str, unused: bool) -> None: ...
def stream_to_follow(device: _Device | None) -> Stream | None: ...
def run_check(arguments: list[str], recorder: str, interpreter: str, site: str, packages: list[str]) -> int: ...
def watch_lines(others: list[str], users: list[str]) -> bool: ...
def checked_place() -> tuple[list[str], str | None]: ...
def note_cupys_block(start: int, size: int) -> None: ...
def new_races() -> str: ...
def partition(device: _Device | None = None, *, sms: int) -> Partition:
    """Takes at most `sms` of a device's SMs. Partitions overlap only once the whole device has been given out."""

def attach_paddle(backend: str, place: str, adapter: Adapter, can_take: Callable[[Stream], bool]) -> None: ...
def can_read_paddle(place: str) -> bool: ...
def choose_backend_again() -> None: ...
def attach_pytorch() -> None: ...
def backends() -> list[tuple[str, str | None, list[tuple[str, str]], str | None]]: ...
def close() -> None: ...
def detach(name: str) -> bool:
    """Stops following and setting a framework, even one that is imported later. Says whether it was attached."""

def enter_device(device: _Device, number: int) -> None: ...
def exit_method() -> _ExitMethod: ...
def holdings(device: _Device | None) -> list[tuple[str, int | None, bool]]: ...
def resolve_device(device: _Device | None) -> str: ...
def running_frame() -> int: ...
def set_main_thread(ident: int) -> None: ...
def set_hooks(hooks: Hooks) -> None: ...
def finish_cpu_work() -> None: ...
def isolate_running_task() -> None: ...
def watch_greenlets(trace: Callable[[], None]) -> None: ...
def watch_trio(current_task: Callable[[], object], isolate: Callable[[Any], None]) -> None: ...
def watch_asyncio(
    running_loop: Callable[[], object], current_task: Callable[[], object], isolate: Callable[[Any], None]
) -> None: ...
def order_after(later: Stream, earlier: Stream) -> None: ...
def cover_moved_work(stream: Stream) -> None: ...
