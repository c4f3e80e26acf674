"""Where tasks are not isolated there is one warning, whose advice works. Any other is an error in these tests."""

import asyncio
import sys

import onestream
import pytest
from conftest import DEFAULT, cpu_streams, now, run
from onestream import ScopeWarning


async def enters(stream, sleep=asyncio.sleep):
    with stream:
        await sleep(0.001)
        return now()


def only_warning(function, match):
    with pytest.warns(ScopeWarning, match=match) as caught:
        function()
    assert [warning.filename for warning in caught] == [__file__]


def test_many_interleaved_tasks_give_one_warning():
    async def main():
        await asyncio.gather(*map(enters, cpu_streams(50)))

    only_warning(lambda: asyncio.run(main()), "isolate_tasks")


def test_a_task_without_any_with_that_runs_on_anothers_stream_gives_a_warning():
    async def bystander():
        return now()

    async def main(isolate):
        if isolate:
            onestream.isolate_tasks()
        other = asyncio.create_task(bystander())
        with onestream.Stream("cpu"):
            return await other

    only_warning(lambda: asyncio.run(main(False)), "other tasks see its stream")
    assert asyncio.run(main(True)) == DEFAULT


def test_to_thread_on_another_stream_gives_a_warning():
    async def main():
        with onestream.Stream("cpu"):
            await asyncio.sleep(0)
            await asyncio.to_thread(now)

    only_warning(lambda: asyncio.run(main()), "to_thread runs on another stream")


def test_right_programs_give_none():
    a, b = cpu_streams(2)

    async def reads():
        await asyncio.sleep(0)
        return now()

    async def never_awaits_inside():
        for _ in range(3):
            with b:
                pass
            await asyncio.sleep(0)

    async def main():
        with a:
            assert await asyncio.gather(reads(), reads()) == [a, a]
        assert await asyncio.create_task(enters(a)) == a
        await asyncio.gather(never_awaits_inside(), never_awaits_inside())

    asyncio.run(main())


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs Python 3.12")
def test_an_eager_task_that_gets_past_the_hooks_gives_a_warning():
    (a,) = cpu_streams(1)

    async def main(coro):
        onestream.isolate_tasks()
        return await asyncio.tasks.Task(coro, loop=asyncio.get_running_loop(), eager_start=True)

    async def as_advised():
        return await a.run(enters(a))

    only_warning(lambda: asyncio.run(main(enters(a))), "before onestream could isolate it")
    assert asyncio.run(main(as_advised())) == a and now() == DEFAULT


def test_trio_gets_a_warning_and_an_error_that_name_it():
    trio, streams, seen = pytest.importorskip("trio"), cpu_streams(2), {}

    async def note(stream, isolate):
        coro = enters(stream, trio.sleep)
        seen[stream] = await (stream.run(coro) if isolate else coro)

    async def main(isolate):
        async with trio.open_nursery() as nursery:
            for stream in streams:
                nursery.start_soon(note, stream, isolate)
        with pytest.raises(onestream.StateError, match="trio.to_thread"):
            await streams[0]

    with pytest.warns(ScopeWarning) as caught:
        trio.run(main, False)
    assert "trio task" in str(caught[0].message)
    trio.run(main, True)
    assert seen == {stream: stream for stream in streams}


def test_gevent_gets_a_warning_that_names_it():
    pytest.importorskip("gevent")
    run("""
        import gevent, onestream, warnings
        def work():
            with onestream.Stream("cpu"):
                gevent.sleep(0)
        # On free-threaded Python, catch_warnings does not reach other greenlets.
        caught = []
        warnings.showwarning = lambda message, *_: caught.append(str(message))
        gevent.joinall([gevent.spawn(work) for _ in range(20)], raise_error=True)
        assert len(caught) == 1 and "gevent" in caught[0], caught
        assert onestream.current_stream("cpu") == onestream.default_stream("cpu")
    """)
