"""Generators, tasks, threads, collections and a framework, interleaved at random and held against a model.

The model: each thread and task has a list of open blocks, and is on the stream of the last that has not ended.
"""

import asyncio
import gc
from concurrent.futures import ThreadPoolExecutor

import onestream
import pytest
from conftest import DEFAULT, cpu_streams, now

hypothesis = pytest.importorskip("hypothesis")
st = hypothesis.strategies
ACTIONS = ["open", "open", "open", "close", "finish", "abandon", "collect", "collect_in_setter", "spawn", "carry"]
STEPS = st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(0, 11), st.integers(0, 11)), min_size=10, max_size=60)


class Block:
    def __init__(self, stream):
        self.stream, self.is_open = stream, True

    def generator(self):
        try:
            with self.stream:
                yield
        finally:
            self.is_open = False


class Place:
    def __init__(self, base):
        self.base, self.blocks = base, []

    def expected(self):
        return next((block.stream for block in reversed(self.blocks) if block.is_open), self.base)


class OnThread(Place):
    def __init__(self):
        super().__init__(DEFAULT)
        self.pool = ThreadPoolExecutor(1)

    async def do(self, function):
        return self.pool.submit(function).result()


class InTask(Place):
    def __init__(self, base):
        super().__init__(base)
        self.orders = asyncio.Queue()

    async def serve(self):
        while True:
            function, answer = await self.orders.get()
            try:
                answer.set_result(function())
            except Exception as error:
                answer.set_exception(error)

    async def do(self, function):
        self.orders.put_nowait((function, answer := asyncio.get_running_loop().create_future()))
        return await answer


class World:
    def __init__(self, library):
        self.library, self.streams = library, cpu_streams(3)
        self.places, self.generators, self.tasks = [OnThread(), OnThread()], [], []
        self.spawn(Place(DEFAULT), 0)

    def open(self, place, pick):
        place.blocks.append(block := Block(self.streams[pick % 3]))
        self.generators.append(generator := block.generator())
        next(generator)

    def take(self, pick):
        return self.generators.pop(pick % len(self.generators)) if self.generators else (_ for _ in ())

    def close(self, _, pick):
        self.take(pick).close()

    def finish(self, _, pick):
        next(self.take(pick), None)

    def abandon(self, _, pick):
        cycle = [self.take(pick)]
        cycle.append(cycle)

    def collect(self, *_):
        gc.collect()

    def collect_in_setter(self, _, pick):
        calls = iter(range(pick + 1))
        self.library.on_set = lambda: next(calls, None) == pick and gc.collect()

    def spawn(self, place, _):
        if not isinstance(place, OnThread):
            self.tasks.append(asyncio.create_task((child := InTask(place.expected())).serve()))
            self.places.append(child)

    def carry(self, place, _):
        expected, carried = place.expected(), onestream.carry(self.library.get)
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(carried).result() == expected

    def check(self, place):
        assert (now(), self.library.get()) == (place.expected(),) * 2

    async def play(self, steps):
        try:
            for action, where, pick in steps:
                place = self.places[where % len(self.places)]
                await place.do(lambda: getattr(self, action)(place, pick))  # noqa: B023
                # The checks themselves must not set off the collection.
                armed, self.library.on_set = self.library.on_set, lambda: None
                for each in self.places:
                    await each.do(lambda: self.check(each))  # noqa: B023
                self.library.on_set = armed
        finally:
            self.library.on_set = lambda: None
            self.generators.clear()
            for place in self.places[:2]:
                place.pool.shutdown()


@pytest.mark.filterwarnings("ignore::onestream.ScopeWarning")
def test_every_thread_and_task_is_on_the_stream_that_the_model_says(library):
    async def main(steps):
        onestream.isolate_tasks()
        await World(library).play(steps)

    @hypothesis.settings(max_examples=150, derandomize=True, deadline=None, database=None)
    @hypothesis.given(STEPS)
    def holds(steps):
        # Frozen, the objects that exist already cost a collection nothing.
        gc.freeze()
        gc.disable()
        try:
            asyncio.run(main(steps))
        finally:
            gc.collect()
            gc.enable()
            gc.unfreeze()
        assert now() == library.get() == DEFAULT

    holds()
