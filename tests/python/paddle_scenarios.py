"""Runs the same scenarios through "paddle" or "compat", and prints each one's result as JSON."""

import json
import os
import sys
import threading

if sys.argv[1] == "paddle":
    from paddle import device as api
    from paddle.base import libpaddle as core
else:
    import onestream.compat.paddle as api

    core = api


def raw(stream):
    return getattr(stream, "stream_base", stream).raw_stream


def is_current(stream):
    return raw(api.current_stream(str(stream.device)[6:-1])) == raw(stream)


def on_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


def set_returns_the_previous_and_is_process_wide():
    first, second = api.Stream(), api.Stream(priority=1)
    original = api.set_stream(first)
    results = raw(api.set_stream(second)) == raw(first), on_thread(lambda: is_current(second))
    api.set_stream(original)
    return results


def guards_nest_and_unwind():
    a, b, far, before = api.Stream(), api.Stream(), api.Stream("example:1"), api.current_stream()
    try:
        with api.stream_guard(a), api.stream_guard(None), api.stream_guard(b), api.stream_guard(far):
            inside = is_current(b), is_current(far), api.get_device()
            raise KeyError
    except KeyError:
        return inside, is_current(before), is_current(far)


def devices_are_process_wide():
    with api.device_guard("example:1"):
        inside = api.get_device(), on_thread(api.get_device), str(api.Stream().device)
    return inside, api.get_device(), str(api.set_device(0)), api.set_device("example").get_device_type()


def events_order_streams():
    a, b, event = api.Stream(), api.Stream(), api.Event(enable_timing=True)
    event.record(a)
    results = [
        a.record_event(event) is event,
        b.wait_event(event),
        b.wait_stream(a),
        b.synchronize(),
        event.synchronize(),
    ]
    return [*results, api.synchronize(), b.query(), event.query(), str(event.device)]


def private_setters_return_the_previous_or_the_new():
    stream, before = core.CustomDeviceStream("example", 0), core._get_current_custom_device_stream("example")
    new = core._set_current_custom_device_stream("example", 0, stream)
    results = [
        raw(new) == raw(stream),
        raw(core._get_current_stream(-1)) == raw(stream),
        raw(core._set_current_stream(before)) == raw(stream),
    ]
    return [*results, type(new).__name__, str(stream.place), stream.cuda_stream == stream.raw_stream]


def guard_entered_twice_restores():
    earlier = api.Stream()
    api.set_stream(earlier)
    guard = api.stream_guard(api.Stream())
    with guard, guard:
        pass
    return raw(api.current_stream()) == raw(earlier)


SCENARIOS = {
    "set": set_returns_the_previous_and_is_process_wide,
    "guards": guards_nest_and_unwind,
    "devices": devices_are_process_wide,
    "events": events_order_streams,
    "memory_figures": lambda: (
        core._get_device_total_memory("example", -1),
        core._get_device_min_chunk_size("example"),
    ),
    "unknown_device": lambda: api.set_device("nonesuch"),
    "absent_backend": lambda: api.set_device("xpu"),
    "unknown_type": lambda: core._get_device_total_memory("nonesuch"),
    "bad_index": lambda: api.Stream("example:9"),
    "memory_of_a_bad_index": lambda: core._get_device_total_memory("example", 9) > 0,
    "stream_of_a_bad_index": lambda: core._get_current_stream(9),
    "guard_of_an_index": lambda: api.device_guard(0),
    "equal_streams": lambda: api.current_stream() == api.current_stream(),
    "none_to_a_setter": lambda: api.set_stream(None),
    "external_on_a_plugin": lambda: is_current(api.get_stream_from_external(raw(api.current_stream()))),
    "cpu_stream": lambda: str(api.Stream("cpu").device),
    "a_guard_is_entered_again": guard_entered_twice_restores,
    # Last, and followed by a bare exit: after _set_current_stream, Paddle's streams dangle.
    "private_setters": private_setters_return_the_previous_or_the_new,
}


def outcome(scenario):
    try:
        return scenario()
    except Exception as error:
        return next(
            kind.__name__
            for kind in (ValueError, TypeError, AttributeError, OSError, RuntimeError)
            if isinstance(error, kind)
        )


api.set_device("example:0")
print(json.dumps({name: outcome(scenario) for name, scenario in SCENARIOS.items()}), flush=True)
os._exit(0)
