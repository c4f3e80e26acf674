"""Many threads at once. On free-threaded Python they truly run together."""

import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import DEFAULT, cpu_streams, now, onestream, run

THREADS = 8


def together(function):
    start = threading.Barrier(THREADS)

    def begin(index):
        start.wait()
        return function(index)

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(begin, range(THREADS)))


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs free-threaded Python")
def test_the_gil_stays_off():
    assert run("import sys, onestream; print(sys._is_gil_enabled())", PYTHON_GIL="") == "False\n"
    assert not sys._is_gil_enabled()


def test_each_thread_sees_only_its_own_scopes(library):
    shared = cpu_streams(3)

    def nest(index):
        own = onestream.Stream("cpu")
        for turn in range(1500):
            with shared[(index + turn) % 3] as outer:
                with own:
                    assert now() == own == library.get()
                assert now() == outer == library.get()
            assert now() == DEFAULT

    together(nest)


def test_work_from_many_threads_runs_once_and_a_device_wait_covers_it():
    stream, ran = onestream.Stream("cpu"), [[] for _ in range(THREADS)]

    def submit(index):
        for turn in range(200):
            stream.enqueue(lambda turn=turn: ran[index].append(turn))
            if turn % 20 == 19:
                onestream.synchronize("cpu")
                assert ran[index] == list(range(turn + 1))

    together(submit)


def test_a_pool_and_a_carried_function_are_shared_safely():
    pool = onestream.StreamPool(2, "cpu")
    with onestream.Stream("cpu") as home:
        carried = onestream.carry(now)

    def lease(_):
        seen = set()
        for _ in range(300):
            with pool.stream() as stream:
                assert (now(), carried()) == (stream, home)
                seen.add(stream)
        return seen

    assert len(set().union(*together(lease))) <= 2
