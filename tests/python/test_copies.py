"""A copy of the crate that has joined another behaves as the one that runs the engine."""

import ctypes
import shutil
import threading

import onestream
import pytest
from conftest import EXAMPLE_PLUGIN, PATIENCE, PREFIX, needs_double, on_thread, run

CAPTURING, INVALID_STATE = 8, 10


@pytest.fixture(params=["the engine's copy", "a joined copy"])
def api(request):
    library = ctypes.CDLL(str(PREFIX / "lib/libonestream.so") if "joined" in request.param else onestream.get_library())
    library.cuda = ctypes.c_void_p()
    assert library.onestream_backend_open(b"cuda", ctypes.byref(library.cuda)) == 0
    return library


def new_stream(api):
    stream = ctypes.c_void_p()
    assert api.onestream_stream_create(api.cuda, 0, 0, 0, ctypes.byref(stream)) == 0
    return stream


def test_a_device_wait_is_refused_during_the_wheels_capture(api):
    stream = onestream.Stream("cuda")
    with stream.capture() as graph:
        assert on_thread(lambda: api.onestream_device_synchronize(api.cuda, 0)) == CAPTURING
    graph.launch(stream)


def test_the_driver_is_not_called_from_its_own_callback(api):
    wheel, other, statuses, called = ctypes.CDLL(onestream.get_library()), new_stream(api), [], threading.Event()
    wheel.cuda = ctypes.c_void_p()
    wheel.onestream_backend_open(b"cuda", ctypes.byref(wheel.cuda))

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    def work(_):
        statuses.append(api.onestream_stream_query(other, ctypes.byref(ctypes.c_bool())))
        called.set()

    assert wheel.onestream_stream_enqueue(stream := new_stream(wheel), work, None) == 0
    assert called.wait(PATIENCE) and wheel.onestream_stream_synchronize(stream) == 0
    assert statuses == [INVALID_STATE]


def test_an_extensions_buffers_belong_to_the_wheels_capture():
    import second_extension

    stream = onestream.Stream("cuda")
    with stream.capture() as graph:
        assert second_extension.round_trip("cuda", 5) == 0
    graph.launch(stream)
    assert stream.synchronize()


def test_reading_the_first_plugin_by_its_alias_leaks_nothing():
    run(
        """
        import second_extension as second
        resident = lambda: int(open("/proc/self/statm").read().split()[1]) * 4096
        second.read_many("custom:0", 10)
        before = resident()
        second.read_many("custom:0", 200_000)
        assert resident() - before < 1 << 20
        """,
        CUSTOM_DEVICE_ROOT=EXAMPLE_PLUGIN.parent,
    )


def test_copies_that_are_first_used_at_once_elect_one_engine(tmp_path):
    copies = [shutil.copy(PREFIX / "lib/libonestream.so", tmp_path / f"{name}.so") for name in "abc"]
    run(
        """
        import ctypes, os, sys, threading
        copies = [ctypes.CDLL(path) for path in sys.argv[1:]]
        def elect():
            start, tables = threading.Barrier(len(copies)), set()
            def use(copy):
                copy.onestream_table.restype = ctypes.c_size_t
                start.wait()
                tables.add(copy.onestream_table())
            threads = [threading.Thread(target=use, args=[copy]) for copy in copies]
            [thread.start() for thread in threads], [thread.join() for thread in threads]
            return len(tables) == 1 and 0 not in tables
        for _ in range(300):
            if (child := os.fork()) == 0:
                os._exit(not elect())
            assert os.waitpid(child, 0)[1] == 0
        """,
        *copies,
    )


@needs_double
@pytest.mark.parametrize("first", ["onestream", "second_extension"])
def test_swallowed_errors_reach_logging_whichever_copy_runs_the_engine(first):
    run(
        f"""
        import {first}, logging, time, second_extension
        second_extension.current("cpu", True)
        import onestream
        lines, handler = [], logging.Handler()
        handler.emit = lambda record: lines.append(record.getMessage())
        logging.getLogger("onestream").addHandler(handler)
        onestream.Stream("cpu").enqueue(lambda: 1 / 0)
        deadline = time.monotonic() + 30
        while not lines and time.monotonic() < deadline:
            time.sleep(0.001)
        assert "was dropped" in lines[0] and "ZeroDivisionError" in lines[0], lines
        """,
        NEVER_JOIN=1,
    )
