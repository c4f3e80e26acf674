"""StreamPool, the libraries that are not followed, and an extension's use of the pyo3 feature."""

import asyncio
import contextlib
import sys
import types

import onestream
import onestream_example
import pytest
from conftest import DEFAULT, Gate, now
from onestream import Stream, StreamPool


def test_a_pool_gives_its_least_used_stream_and_the_lowest_first():
    pool = StreamPool(3, "cpu")
    with contextlib.ExitStack() as blocks:
        first = blocks.enter_context(pool.stream())
        with pool.stream() as second, pool.stream() as third:
            assert len({first, second, third}) == len(pool) == 3 and now() == third
            with pool.stream() as shared:
                assert shared == first
        with pytest.raises(KeyError) as _traceback, pool.stream():
            raise KeyError
        assert blocks.enter_context(pool.stream()) == second
    assert now() == DEFAULT


@pytest.mark.parametrize("size", [0, -1, 1025, 1 << 40])
def test_a_pool_refuses_a_bad_size(size):
    with pytest.raises(onestream.InvalidArgumentError, match="from 1 to 1024"):
        StreamPool(size, "cpu")


def test_requests_share_a_pool_evenly_across_awaits():
    pool = StreamPool(4, "cpu")

    async def request():
        stream = now()
        await asyncio.sleep(0)
        assert now() == stream
        return stream

    async def in_a_block():
        with pool.stream():
            return await request()

    async def serve():
        by_run = await asyncio.gather(*(pool.run(request()) for _ in range(64)))
        onestream.isolate_tasks()
        return by_run, await asyncio.gather(*(in_a_block() for _ in range(64)))

    by_run, by_block = asyncio.run(serve())
    assert by_run == by_block == by_run[:4] * 16 and len(set(by_run)) == 4


def test_status_names_a_library_that_is_not_followed(monkeypatch):
    assert "jax" not in onestream.status("cpu").unfollowed
    monkeypatch.setitem(sys.modules, "jax", types.ModuleType("jax"))
    status = onestream.status("cpu")
    assert "jax" in status.unfollowed and status.advice["jax"] in repr(status)


def test_an_extension_takes_and_returns_streams(device):
    stream = Stream(device)
    with Gate(stream):
        side = onestream_example.fork(stream)
        assert type(side) is Stream and side.device == device and side != stream and not side.query()
    assert side.synchronize() and side.raw_stream != Stream(device).raw_stream


def test_an_extension_takes_a_foreign_stream_and_raises_our_exceptions():
    class Foreign:
        stream = Stream("cuda")

        def __cuda_stream__(self):
            return 0, self.stream.raw_stream

    assert onestream_example.as_cuda_stream(Foreign()) == Foreign.stream
    with pytest.raises(onestream.InvalidArgumentError, match="cuda module") as raised:
        onestream_example.as_cuda_stream(Stream("cpu"))
    assert raised.value.kind == "InvalidArgument"
    pytest.raises(TypeError, onestream_example.fork, "a string")
