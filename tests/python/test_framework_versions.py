"""Releases of frameworks that CI cannot install, as stand-ins with the habits that their source shows."""

import pytest
from conftest import DOUBLES, needs_double, run

pytestmark = needs_double

# Paddle's GPU build. Its context has only a raw pointer to the stream object that Python owns.
PADDLE = """
import types, weakref, onestream
class Place:
    __module__ = "paddle.base.libpaddle"
    def __repr__(self): return "Place(gpu:0)"
class Base:
    def __init__(self, handle):
        self.cuda_stream, self.place = handle, Place()
        if VERSION > (3, 0): self.raw_stream = handle
class Stream:
    def __init__(self, base=None): self.stream_base = base or Base(queues.pop().raw_stream)
    device = "gpu:0"
Stream.__module__ = "paddle.device"
queues = list(kept := [onestream.Stream("cuda") for _ in range(2)])
pointer = weakref.ref((first := Stream()).stream_base)
def held():
    assert pointer(), "Paddle's pointer dangles"
    return pointer().cuda_stream
def set_stream(stream):
    global pointer
    held()
    pointer = weakref.ref(stream.stream_base)
device = types.SimpleNamespace(Stream=Stream, set_stream=set_stream, current_stream=lambda _=None: held() and Stream(pointer()))
device.get_all_custom_device_type = lambda: []
if VERSION >= (3, 3): device.get_stream_from_external = lambda handle, _: Stream(Base(handle))
is_compiled_with_cuda, is_compiled_with_rocm, is_compiled_with_xpu = lambda: not XPU, lambda: False, lambda: XPU
"""


def with_module(folder, name, text, source):
    (folder / f"{name}.py").write_text(text)
    prologue = f"import gc, sys, warnings, onestream; sys.path.insert(0, {str(folder)!r})"
    importing = (
        f"with warnings.catch_warnings(record=True) as said:\n    warnings.simplefilter('always'); import {name}"
    )
    return run(f"{prologue}\n{importing}\nsaid = [str(each.message) for each in said]\nif True:{source}")


@pytest.mark.parametrize("version", [(2, 6), (3, 2), (3, 3)])
def test_paddles_gpu_build_never_holds_a_dropped_stream(tmp_path, version):
    source = """
        can_adopt, first = paddle.VERSION >= (3, 3), paddle.held()
        assert ["before 3.3" in text for text in said] == [True] * (not can_adopt)
        assert ("paddle" in onestream.status().unfollowed) != can_adopt
        assert onestream.current_stream().raw_stream == first
        with onestream.Stream() as ours:
            gc.collect()
            assert onestream.current_stream() == ours and paddle.held() == (ours.raw_stream if can_adopt else first)
        with onestream.Stream.from_external(paddle.device.Stream()) as theirs:
            gc.collect()
            assert paddle.held() == theirs.raw_stream != first
        assert paddle.held() == first
        onestream.set_stream(theirs)
        del theirs
        gc.collect()
        assert paddle.held() == onestream.current_stream().raw_stream != first
    """
    with_module(tmp_path, "paddle", f"VERSION, XPU = {version}, False\n{PADDLE}", source)


def test_paddles_xpu_build_is_refused_if_only_its_waiting_getter_is_there(tmp_path):
    source = """
        assert len(said) == 1 and "only after a wait" in said[0]
        paddle.device.current_stream = None
        with onestream.Stream():
            assert [holding.name for holding in onestream.status()] == ["onestream"]
    """
    with_module(tmp_path, "paddle", f"VERSION, XPU = (3, 0), True\n{PADDLE}", source)


def test_a_stub_named_torch_does_no_harm(tmp_path):
    source = """
        assert len(said) <= 1
        with onestream.Stream() as stream:
            assert onestream.current_stream() == stream and onestream.status().agrees
    """
    with_module(tmp_path, "torch", "", source)


def test_cupy_12_has_no_device_argument_and_no_from_external(tmp_path):
    cupy = """
import types
__version__ = "12.3.0"
class Stream:
    def __init__(self, ptr, device_id=-1): self.ptr = ptr
    def use(self): stack[-1] = self
    def __enter__(self): stack.append(self)
    def __exit__(self, *_): stack.pop()
stack = [Stream(0)]
Stream.null, runtime = stack[0], types.SimpleNamespace(is_hip=False, getDevice=lambda: 0)
cuda = types.SimpleNamespace(Stream=Stream, ExternalStream=Stream, runtime=runtime, get_current_stream=lambda: stack[-1])
"""
    source = """
        with onestream.Stream() as stream:
            assert cupy.cuda.get_current_stream().ptr == stream.raw_stream and onestream.current_stream() == stream
        assert cupy.cuda.get_current_stream().ptr == 0 and not said
    """
    with_module(tmp_path, "cupy", cupy, source)


def test_the_default_backend_is_chosen_again_when_a_framework_brings_a_runtime(tmp_path):
    (tmp_path / "torch.py").write_text(
        f"import ctypes, types; ctypes.CDLL({str(DOUBLES / 'cuda/libcuda.so')!r}); ctypes.CDLL({str(DOUBLES / 'torch/libtorch_cuda.so')!r})\n"
        "version = types.SimpleNamespace(cuda='13.0', hip=None)"
    )
    source = "import onestream; print(onestream.Stream().device); import torch; print(onestream.Stream().device)"
    assert run(f"import sys; sys.path.insert(0, {str(tmp_path)!r}); {source}", LD_LIBRARY_PATH="") == "cpu:0\ncuda:0\n"
