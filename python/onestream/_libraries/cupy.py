"""CuPy. It is patched to ask for the current stream, through the slots in python/src/libraries/cupy.rs.

Its own `with stream:` is wrapped too, where its stack of blocks will not do:
- Where CuPy follows, the block is a scope of onestream's, and so moves every library.
- Inside a frame, blocks of several tasks that span awaits would each end on another's stream, since the stack is one
  for each thread, and cannot be read or put aside. There a block sets the stream and later sets the earlier one again,
  as PyTorch's does, and the frame keeps that across awaits.

Its waits are wrapped to cover the work that has moved to another stream. And its new streams get their queues from
onestream, which reuses them, since PyTorch keeps 32 MiB for each queue that it has followed CuPy to.

Python looks `__exit__` up before it enters a block, so one that is open while the wrappers come or go ends as it began.
"""

import contextlib
import ctypes
import functools
import gc
import sys
import threading
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from .. import _native
from .._errors import CaptureError, Error
from .._native import Event, Stream
from .library import Followed, Steps, adopt, wrapped_by
from .torch import PYTORCH

KNOWN_VERSIONS = {(13, minor) for minor in range(7)} | {(14, minor) for minor in range(3)}
"""Those whose source has been read, and has the layout that the slots expect."""
_LOW, _HIGH = "cupy_backends.cuda.stream", "cupy.cuda.stream"
LAST_DEFAULT = 2
"""Handles up to this one are the default streams."""


class CuPy(Followed):
    name = module_name = "cupy"
    has_thread_stream = True
    is_patched = was_refused = False

    def gpu_backend(self) -> str:
        return "hip" if self.module.cuda.runtime.is_hip else "cuda"

    def device_of(self, obj: Any) -> str | None:
        return f"{self.gpu_backend()}:{obj.id}" if self.made(obj) and hasattr(obj, "id") else None

    def describe_stream(self, obj: Any) -> tuple[Any, Any] | None:
        if not (self.made(obj) and hasattr(obj, "ptr") and hasattr(obj, "wait_event")):
            return None
        return obj.ptr, self.gpu_backend() + ("" if obj.device_id < 0 else f":{obj.device_id}")

    def current_stream(self, device: str) -> Any:
        return _current_stream(self.module, int(device.partition(":")[2]))

    def unwrap(self, theirs: Any) -> Stream:
        handle, device = self.describe_stream(theirs) or (None, None)
        return wrapped_by(theirs) or adopt(handle, device, theirs)

    def wrap(self, stream: Stream) -> Any:
        cuda, owner = self.imported_for(stream).cuda, stream._owner()
        if stream.raw_stream == 0:
            return cuda.Stream.null
        if self.made(owner):
            return owner
        if hasattr(cuda.Stream, "from_external"):
            theirs = cuda.Stream.from_external(stream)
            theirs.device_id = stream.device_index
        else:
            theirs = cuda.ExternalStream(stream.raw_stream, stream.device_index)
        theirs._onestream = stream
        return theirs

    def _is_event(self, event: Any) -> bool:
        return self.made(event) and hasattr(event, "ptr") and hasattr(event, "record") and not hasattr(event, "use")

    def borrow_event(self, event: Any) -> Event | None:
        return _native.borrow_event(self.gpu_backend(), event.ptr) if self._is_event(event) else None

    def record_event(self, stream: Stream, event: Any) -> bool:
        if is_event := self._is_event(event):
            event.record(self.wrap(stream))
        return is_event

    def attach(self) -> None:
        _native.attach_follower(self.name, self.gpu_backend(), self.patch, _Adapter(self.module))

    def _attach_plainly(self) -> None:
        """Has scopes set CuPy's stream, starting with those that this thread has open."""
        _native.attach_adapter(self.name, self.gpu_backend(), _Adapter(self.module))

    def patch(self, *, test_late: bool = False) -> bool:
        """Says whether CuPy asks from now on."""
        # A module of that name without CuPy's inner ones is a stand-in, of which nobody expects more.
        if self.is_patched or self.was_refused or _LOW not in sys.modules:
            return self.is_patched
        try:
            major, minor, rest = self.module.__version__.split(".", 2)
            if (int(major), int(minor)) not in KNOWN_VERSIONS or not rest.isdigit():
                raise LookupError("onestream does not know this version")
            low, high = (sys.modules[name]._ThreadLocal.__pyx_vtable__ for name in (_LOW, _HIGH))
            _native.patch_cupy(self.gpu_backend(), low, high, _address_of_getter(), test_late)
            if not test_late:
                _test_slots(self.module.cuda)
        except Exception as error:
            self._give_up(error)
            return False
        _wrap_blocks(self.module.cuda)
        _wrap_streams(self.module.cuda)
        self.is_patched = True
        return True

    def test_late(self) -> bool:
        try:
            _test_slots(self.module.cuda)
        except Exception as error:
            self._give_up(error)
            self._attach_plainly()
        return self.is_patched

    def needs_waits(self, theirs: Any) -> bool:
        """For a switch to this stream, which takes PyTorch along: whether it takes waits to keep PyTorch's order."""
        if not PYTORCH.is_in_use:
            return False
        current = _native.current_stream(self.gpu_backend())
        # Asking for its flags would ruin a capture.
        if current.raw_stream != 0 or self.unwrap(theirs).is_capturing() or theirs.is_non_blocking:
            return True
        # The driver orders it with the default stream, but not with the blocking one that PyTorch was last taken to.
        # Any call on the default stream does that. It is refused while a blocking stream captures.
        with contextlib.suppress(CaptureError):
            current.record_event()
        return False

    def switch(self, theirs: Any) -> None:
        """`theirs.use()`, where CuPy follows."""
        ours = self.unwrap(theirs)
        if self.needs_waits(theirs):
            _native.order_after(ours, _native.current_stream(ours.device))
        _native.set_stream(ours)

    def _give_up(self, reason: Exception) -> None:
        _native.unpatch_cupy()
        self.is_patched, self.was_refused = False, True
        warnings.warn(
            f"CuPy {getattr(self.module, '__version__', '')} cannot be made to ask for the current stream "
            f"({reason}). onestream's scopes and setters still set it, but it stays behind when PyTorch switches by "
            "itself, as in a backward pass or a graph capture. Install CuPy 13.0 to 14.2, or put "
            "`with onestream.current_stream():` around CuPy's code in such places.",
            RuntimeWarning,
            stacklevel=3,
        )

    def _has_started(self) -> bool:
        """Whether asking CuPy for its stream would start no driver."""
        with contextlib.suppress(Exception):
            if self.gpu_backend() == "cuda":
                return bool(self.module.cuda.driver.ctxGetCurrent())
            # CuPy's ROCm build cannot ask for a context. It has started if the program has made a stream.
            kinds = self.module.cuda.Stream, self.module.cuda.ExternalStream
            return any(isinstance(each, kinds) and each.ptr > LAST_DEFAULT for each in gc.get_referrers(*kinds))
        return False

    def unify(self) -> None:
        # Nothing here may start CUDA: the program may still fork, or set CUDA_VISIBLE_DEVICES.
        has_started = self._has_started()

        own = self.unwrap(self.module.cuda.get_current_stream()) if has_started else None
        if not self.patch(test_late=not has_started):
            self._attach_plainly()
        elif own is not None and own.raw_stream > LAST_DEFAULT:
            # This thread gave CuPy that stream earlier. It becomes everyone's, unless another is.
            current = _native.current_stream(own.device)
            kept, left = (own, current) if current.raw_stream == 0 else (current, own)
            kept.wait_stream(left)
            _native.set_stream(kept)

    def prepare_for_frames(self) -> None:
        _wrap_blocks(self.module.cuda)

    def detach(self) -> None:
        if self.is_patched:
            self.is_patched = False
            _native.unpatch_cupy()
            _unwrap_blocks(self.module.cuda)
            # Work that follows in an open scope must not jump to another stream.
            with contextlib.suppress(Error):
                self._attach_plainly()

    def held(self, device: str) -> int | None:
        return int(self.module.cuda.get_current_stream(int(device.partition(":")[2])).ptr) if self.is_patched else None

    def advice(self) -> str | None:
        misses = "It misses PyTorch's own switches: put `with onestream.current_stream():` inside those"
        return misses if self.was_refused else None


CUPY = CuPy()


def _current_stream(cupy: Any, index: int) -> Any:
    if not str(getattr(cupy, "__version__", "")).startswith(("10.", "11.", "12.")):
        return cupy.cuda.get_current_stream(index)
    # These take no device, and switching to another would start it.
    return cupy.cuda.get_current_stream() if cupy.cuda.runtime.getDevice() == index else cupy.cuda.Stream.null


class _Adapter:
    """For the stream that CuPy has where it does not follow."""

    rank, process_wide, holds_reference = 20, False, True

    def __init__(self, cupy: Any) -> None:
        self._cupy = cupy
        # CuPy's own, also once `_wrap_blocks` has wrapped them.
        methods = cupy.cuda.Stream.__enter__, cupy.cuda.Stream.__exit__
        self._push, self._pop = (getattr(method, "__wrapped__", method) for method in methods)

    def owner(self, index: int) -> Any:
        return _current_stream(self._cupy, index)

    def current(self, index: int) -> int:
        return int(self.owner(index).ptr)

    def set(self, stream: Stream) -> None:
        CUPY.wrap(stream).use()

    def steps(self, stream: Stream) -> Steps:
        # CuPy's own `with` returns to the top of its stack, not to what `use` set, so both are kept right.
        before, wrapper = self.owner(stream.device_index), CUPY.wrap(stream)
        return (None, before.use), (
            functools.partial(self._push, wrapper),
            functools.partial(self._pop, wrapper, None, None, None),
        )


def _test_slots(cuda: Any) -> None:
    """Sees that each of CuPy's three ways to its current stream arrives at the right slot."""
    first, second = (cuda.Stream(null=True) for _ in range(2))
    try:
        first.ptr = id(first)
        _native.probe_cupy(first)
        reads = cuda.get_current_stream() is first and _handle_for_launches() == first.ptr
        second.use()
    finally:
        # CuPy destroys a stream's handle with its object.
        first.ptr = 0
        was_set = _native.probe_cupy(None) is second
    if not (reads and was_set):
        raise LookupError("its tables are not as in the release of that number")


def _address_of_getter() -> int:
    """The function that gives CuPy's kernels and library calls their stream. Only Cython can import it."""
    capsule, pointer = sys.modules[_LOW].__pyx_capi__["get_current_stream_ptr"], ctypes.c_void_p
    name = ctypes.PYFUNCTYPE(pointer, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    unwrap = ctypes.PYFUNCTYPE(pointer, ctypes.py_object, pointer)(("PyCapsule_GetPointer", ctypes.pythonapi))
    return int(unwrap(capsule, name))


def _handle_for_launches() -> int:
    return int(ctypes.PYFUNCTYPE(ctypes.c_ssize_t)(_address_of_getter())())


class _Block(NamedTuple):
    owner: int
    """The frame that entered it, or else the thread."""
    end: Callable[..., object]
    is_frames_own: bool = False
    """It only set a stream in its frame, which nobody else can undo."""


def _base(cuda: Any) -> Any:
    return next(kind for kind in cuda.Stream.__mro__ if "__enter__" in vars(kind))


def _follows(cuda: Any, stream: Any) -> bool:
    if not CUPY.is_patched:
        return False
    # CuPy has its own error for a stream of another device.
    return (
        stream.device_id in (-1, cuda.runtime.getDevice()) and _native.stream_to_follow(CUPY.gpu_backend()) is not None
    )


def _use_again(cuda: Any, before: Any, device: int, *_: object) -> None:
    with contextlib.nullcontext() if device == cuda.runtime.getDevice() else cuda.Device(device):
        before.use()


def _wrap_blocks(cuda: Any) -> None:
    base = _base(cuda)
    if hasattr(base.__enter__, "__wrapped__"):
        return
    push, pop = base.__enter__, base.__exit__

    @functools.wraps(push)
    def enter(stream: Any) -> Any:
        owner = _native.running_frame() or threading.get_ident()
        if _follows(cuda, stream):
            ours, scope = CUPY.unwrap(stream), contextlib.ExitStack()
            scope.enter_context(ours.fork_join() if CUPY.needs_waits(stream) else ours)
            block = _Block(owner, lambda _, *exception: scope.__exit__(*exception))
        elif _native.running_frame():
            before = functools.partial(_use_again, cuda, cuda.get_current_stream(), cuda.runtime.getDevice())
            block = _Block(owner, before, is_frames_own=True)
            stream.use()
        else:
            block = _Block(owner, pop)
            push(stream)
        vars(stream).setdefault("_onestream_blocks", []).append(block)
        return stream

    @functools.wraps(pop)
    def leave(stream: Any, *exception: object) -> None:
        owner, blocks = _native.running_frame() or threading.get_ident(), vars(stream).get("_onestream_blocks")
        if not blocks:
            pop(stream, *exception)
            return
        # One that is closed from another task, as an abandoned generator is, has no block of that task's.
        block = blocks.pop(next((index for index in reversed(range(len(blocks))) if blocks[index].owner == owner), -1))
        if block.owner == owner or not block.is_frames_own:
            block.end(stream, *(*exception, None, None, None)[:3])

    base.__enter__, base.__exit__ = enter, leave


def _unwrap_blocks(cuda: Any) -> None:
    base = _base(cuda)
    if hasattr(base.__enter__, "__wrapped__"):
        base.__enter__, base.__exit__ = base.__enter__.__wrapped__, base.__exit__.__wrapped__


def _covering_moved_work(wait: Callable[..., object]) -> Callable[..., object]:
    @functools.wraps(wait)
    def covering(stream: Any, *arguments: object, **options: object) -> object:
        if CUPY.is_patched:
            _native.cover_moved_work(CUPY.unwrap(stream))
        return wait(stream, *arguments, **options)

    return covering


@functools.cache
def _wrap_streams(cuda: Any) -> None:
    """These wrappers stay, since streams outlive the patch. Without it they only forward."""
    base, create, destroy = _base(cuda), cuda.Stream.__init__, cuda.Stream.__del__
    base.synchronize, base.record = map(_covering_moved_work, (base.synchronize, base.record))
    base.done = property(_covering_moved_work(base.done.fget), doc=base.done.__doc__)

    @functools.wraps(create)
    def create_on_our_queue(stream: Any, *arguments: Any, **options: Any) -> None:
        create(stream, *arguments, **options)
        if CUPY.is_patched and stream.ptr > LAST_DEFAULT:
            device = f"{CUPY.gpu_backend()}:{stream.device_id}"
            queue = Stream(device, stream.priority, blocking=not stream.is_non_blocking)
            unused, stream.ptr, stream._onestream_queue = stream.ptr, queue.raw_stream, queue
            cuda.runtime.streamDestroy(unused)

    @functools.wraps(destroy)
    def destroy_unless_ours(stream: Any) -> None:
        if not hasattr(stream, "_onestream_queue"):
            destroy(stream)

    cuda.Stream.__init__, cuda.Stream.__del__ = create_on_our_queue, destroy_unless_ours
