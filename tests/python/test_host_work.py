"""Python as a stream's work or callback: its failures are heard, and nothing is kept alive for them."""

import asyncio
import contextlib
import gc
import os
import threading
import weakref

import onestream
import pytest
from conftest import DEFAULT, PATIENCE, Gate, cpu_streams, now, run
from onestream import Stream


class Payload:
    pass


def fail():
    raise ValueError("bad input")


def test_a_caught_failure_keeps_nothing_alive():
    def request(stream, payload):
        stream.enqueue(fail)
        with contextlib.suppress(ValueError):
            stream.synchronize()
        return weakref.ref(stream), weakref.ref(payload)

    long_lived = Stream("cpu")
    refs = [*request(Stream("cpu"), Payload()), request(long_lived, Payload())[1]]
    gc.collect()
    assert [ref() for ref in refs] == [None] * 3


def test_a_failure_that_nobody_asks_for_does_not_hide_a_cycle():
    class Job:
        def run(self):
            raise KeyError(self)

    job = Job()
    job.stream = Stream("cpu")
    job.stream.enqueue(job.run)
    over = threading.Event()
    job.stream.add_done_callback(over.set)
    assert over.wait(PATIENCE)
    # Callbacks run in order, so the first one's hold on the stream is over by the second.
    over.clear()
    Stream("cpu").add_done_callback(over.set)
    assert over.wait(PATIENCE)
    job = weakref.ref(job)
    gc.collect()
    assert job() is None


def test_an_owner_that_holds_its_own_adoption_is_collected_unless_it_is_in_use():
    class Wrapper:
        __cuda_stream__ = (0, 0)

    wrapper = Wrapper()
    wrapper.ours = Stream.from_external(wrapper)
    with contextlib.ExitStack() as stack:
        wrapper.ours.__enter__()
        wrapper = weakref.ref(wrapper)
        gc.collect()
        stack.push(wrapper().ours)
    gc.collect()
    assert wrapper() is None


def test_the_first_waiter_gets_the_exception_and_later_ones_its_class():
    class Odd(Exception):
        def __init__(self, *, size):
            super().__init__(f"{size} is odd")

    def work():
        raise original

    stream, original = Stream("cpu"), Odd(size=3)
    stream.enqueue(work)
    with pytest.raises(Odd) as first:
        stream.record_event().synchronize()
    with pytest.raises(Odd, match="3 is odd"):
        stream.synchronize()
    assert first.value is original and first.traceback[-1].name == "work" and stream.synchronize()


def test_synchronize_waits_for_the_rest_before_it_raises():
    stream, failed, done = Stream("cpu"), threading.Event(), []
    stream.enqueue(fail)
    stream.enqueue(failed.set)
    gate = Gate(stream).__enter__()
    stream.enqueue(lambda: done.append(True))
    assert failed.wait(PATIENCE)
    threading.Timer(0.05, gate.__exit__).start()
    with pytest.raises(ValueError):
        stream.synchronize()
    assert done


def test_a_device_wait_loses_no_streams_failure():
    for stream in (streams := cpu_streams(2)):
        stream.enqueue(fail)
    for _ in streams:
        with pytest.raises(ValueError):
            onestream.synchronize("cpu")
    onestream.synchronize("cpu")


def test_ctrl_c_in_a_device_wait_loses_no_failure():
    run("""
        import os, signal, threading, onestream, pytest
        stream, gate, over = onestream.Stream("cpu"), threading.Event(), threading.Event()
        stream.enqueue(gate.wait), stream.enqueue(lambda: 1 / 0)
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
            onestream.synchronize("cpu")
        stream.add_done_callback(over.set), gate.set(), over.wait()
        with pytest.raises(ZeroDivisionError):
            stream.synchronize()
    """)


@pytest.mark.parametrize("submit", ["enqueue", "add_done_callback"])
def test_a_stream_that_work_sets_ends_with_that_work(submit):
    (a,), seen, over = cpu_streams(1), [], threading.Event()
    for work in lambda: onestream.set_stream(a), lambda: seen.append(now()), over.set:
        getattr(a, submit)(work)
    assert over.wait(PATIENCE) and seen == [DEFAULT]


def test_work_that_awaits_its_own_stream_gets_an_error():
    async def wait():
        await stream

    stream = Stream("cpu")
    stream.enqueue(lambda: asyncio.run(wait()))
    with pytest.raises(onestream.StateError, match="its own stream"):
        stream.synchronize(PATIENCE)


@pytest.mark.parametrize("threshold", [1, 4, 12, 30])
def test_the_collector_may_add_a_callback_during_the_first(threshold):
    run(f"""
        import gc, threading, onestream
        stream, ran = onestream.Stream("cpu"), threading.Semaphore(0)
        class Buffer:
            def __init__(self): self.cycle = self
            def __del__(self): stream.add_done_callback(ran.release)
        gc.collect(), Buffer(), gc.set_threshold({threshold})
        stream.add_done_callback(ran.release), gc.collect()
        assert ran.acquire(timeout=30) and ran.acquire(timeout=30)
    """)


def test_callbacks_outlive_a_failing_excepthook(monkeypatch, capsys):
    monkeypatch.setattr(threading, "excepthook", lambda _: 1 / 0)
    stream, ran = Stream("cpu"), threading.Event()
    stream.add_done_callback(fail)
    stream.add_done_callback(ran.set)
    assert ran.wait(PATIENCE) and "bad input" in capsys.readouterr().err


def test_loops_that_are_closed_while_a_task_waits_leave_no_files_open():
    async def wait():
        await stream

    stream, before = Stream("cpu"), len(os.listdir("/proc/self/fd"))
    with Gate(stream):
        for _ in range(50):
            (loop := asyncio.new_event_loop()).set_exception_handler(lambda *_: None)
            loop.create_task(wait())
            loop.run_until_complete(asyncio.sleep(0))
            loop.close()
        gc.collect()
        assert len(os.listdir("/proc/self/fd")) < before + 10
