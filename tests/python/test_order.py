"""Scopes keep the program's order, `parallel` overlaps, and `hold` keeps objects."""

import gc
import sys
import time
import weakref
from collections import deque
from dataclasses import dataclass

import onestream
import pytest
from conftest import DEFAULT, PATIENCE, Gate, now
from onestream import Stream


def is_held(stream):
    return not stream.synchronize(timeout=0.01)


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


class Value:
    pass


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_scope_is_ordered_both_ways_unless_it_is_non_blocking(device, is_nested):
    with Stream(device) if is_nested else onestream.default_stream(device) as outer:
        with Gate(outer):
            with Stream(device, blocking=False) as free:
                assert free.synchronize(PATIENCE)
            with Stream(device) as inner:
                assert is_held(inner)
        with inner:
            gate = Gate(inner).__enter__()
        assert is_held(outer)
        gate.__exit__()


def test_branches_overlap_nest_and_are_joined_after_an_exception(device):
    outer = onestream.current_stream(device)
    with pytest.raises(KeyError), onestream.parallel(device) as fork:
        with fork.branch() as first:
            gate = Gate(first).__enter__()
        with fork.branch() as second, onestream.parallel(device) as inner, inner.branch() as third:
            assert third.synchronize(PATIENCE) and len({outer, first, second, third}) == 4
        assert onestream.current_stream(device).synchronize(PATIENCE)
        raise KeyError
    assert onestream.current_stream(device) == outer and is_held(outer)
    gate.__exit__()
    with pytest.raises(onestream.StateError, match="has ended"), fork.branch():
        pass


def test_parallel_keeps_the_values_of_variables_until_its_end_and_no_longer():
    reference = weakref.ref(batch := Value())
    with onestream.parallel("cpu") as fork, fork.branch():
        del batch
        assert reference() is not None
    assert reference() is None


@dataclass(slots=True)
class Slotted:
    batch: object


def waiting_with(batch):
    yield batch


GLOBALS_QUEUE = []


def test_parallel_keeps_what_its_function_names_until_its_end_and_no_longer():
    values = [Value() for _ in range(7)]
    references = list(map(weakref.ref, values))
    dataset = [[number] for number in range(10**4)]
    trainer, slotted, generator = Value(), Slotted(values.pop()), waiting_with(values.pop())
    trainer.batch, trainer.queue = values.pop(), deque([(values.pop(), dataset)])
    trainer.cache, trainer.loader = [{"keys": values.pop()}], Value()
    trainer.loader.following = values.pop()
    GLOBALS_QUEUE.append(values.pop())
    with onestream.parallel("cpu") as fork, fork.branch():
        trainer.batch = trainer.cache[0]["keys"] = trainer.loader.following = slotted.batch = None
        trainer.queue.popleft(), GLOBALS_QUEUE.pop(), list(generator)
        assert [reference() is None for reference in references] == [False] * 7
    assert [reference() for reference in references] == [None] * 7


def test_parallel_calls_none_of_the_programs_code_and_keeps_no_class():
    calls = []

    class Proxy(list):
        def __len__(self):
            return calls.append("len")

        def __getattribute__(self, name):
            calls.append(name)

        __dict__ = property(lambda _: calls.append("__dict__"))

    proxies, reference = [Proxy([1])], weakref.ref(Proxy)
    proxies.append(proxies)
    with onestream.parallel("cpu") as fork, fork.branch():
        pass
    del Proxy, proxies
    gc.collect()
    assert calls == [] and reference() is None


def test_parallel_leaves_the_callers_variables_whole_also_under_a_debugger():
    def step(size, saves_locals):
        options = locals() if saves_locals else {"size": size}
        with onestream.parallel("cpu"):
            return size, options["size"]

    def trace(*_):
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        assert step(3, True) == step(3, False) == (3, 3)
    finally:
        sys.settrace(earlier)


def test_a_generator_in_a_cycle_is_collected_inside_parallel():
    def steps(owner):
        with onestream.parallel("cpu") as fork:
            yield fork

    owner = Value()
    owner.steps = steps(owner)
    next(owner.steps)
    del owner
    gc.collect()
    assert now() == DEFAULT


def test_each_step_of_a_carried_generator_is_ordered_with_its_caller():
    def steps():
        with Stream("cpu"):
            yield
            yield is_held(now())
            yield Gate(now()).__enter__()

    with Stream("cpu") as caller:
        next(generator := onestream.carry(steps)())
        with Gate(caller):
            assert next(generator)
        gate = next(generator)
        assert is_held(caller)
        gate.__exit__()


def test_a_decorated_function_runs_on_its_callers_stream():
    decorated = onestream.carry(now)
    with Stream("cpu") as stream:
        assert decorated() == stream
    assert decorated() == DEFAULT


def test_hold_keeps_objects_until_the_work_is_over(device):
    stream, reference = Stream(device), weakref.ref(value := Value())
    with Gate(stream):
        stream.hold(value, "another")
        del value
        stream.hold(), gc.collect()
        assert reference() is not None
    eventually(lambda: reference() is None)
