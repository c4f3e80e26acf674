"""The package's functions that native code calls. python/src/interpreter/hooks.rs has the same list."""

import gc
from collections.abc import Callable
from typing import Any, NamedTuple

from . import _callbacks, _captures, _errors, _native, _scopes, _variables
from ._libraries import table
from ._libraries.cupy import CUPY
from ._libraries.torch import PYTORCH
from ._native import Done, Event, Graph, Lease, Stream, StreamPool
from ._tasks import awaiting, requests, warnings


class Hooks(NamedTuple):
    make_exception: Callable[[str, str, str | None, str | None, int | None, str | None], Exception]
    describe_exception: Callable[[BaseException], tuple[str, Callable[[], BaseException]]]
    log: Callable[[str], None]
    device_of: Callable[[Any], str | int]
    as_stream: Callable[[Any], Stream]
    from_external: Callable[[Any, Any], Stream]
    to_torch: Callable[[Stream], Any]
    to_cupy: Callable[[Stream], Any]
    borrow_event: Callable[[Any], Event]
    wait_for_event: Callable[[Stream, Any], None]
    record_event: Callable[[Stream, Any], None]
    test_cupy: Callable[[], bool]
    switch_with_cupy: Callable[[Any], None]
    await_done: Callable[[Done], object]
    call_when_done: Callable[[Done, Callable[[], object]], None]
    run_request: Callable[[Stream | StreamPool, Any], object]
    lease_in_order: Callable[[StreamPool], Lease]
    note_pool_block: Callable[[Stream], None]
    begin_capture: Callable[[Stream], tuple[Graph, Callable[[BaseException | None], None]]]
    is_about_to_enter: Callable[[], bool]
    describe_caller: Callable[[], tuple[list[object], dict[str, object], set[str]]]
    kind_of_class: Callable[[type], str]
    get_referents: Callable[..., list[object]]
    warn_of_generators: Callable[[], None]
    warn_of_threads: Callable[[], None]
    warn_not_entered: Callable[[], None]


def hand_over() -> None:
    _native.set_hooks(
        Hooks(
            make_exception=_errors.from_native,
            describe_exception=_errors.describe,
            log=_errors.log,
            device_of=table.device_of,
            as_stream=table.as_stream,
            from_external=table.from_external,
            to_torch=PYTORCH.wrap,
            to_cupy=CUPY.wrap,
            borrow_event=table.borrow_event,
            wait_for_event=table.wait_for_event,
            record_event=table.record_event,
            test_cupy=CUPY.test_late,
            switch_with_cupy=CUPY.switch,
            await_done=awaiting.wait,
            call_when_done=_callbacks.call_when_done,
            run_request=requests.run,
            lease_in_order=requests.lease_in_order,
            note_pool_block=requests.note_pool_block,
            begin_capture=_captures.begin_capture,
            is_about_to_enter=_scopes.is_about_to_enter,
            describe_caller=_variables.describe_caller,
            kind_of_class=_variables.kind_of_class,
            get_referents=gc.get_referents,
            warn_of_generators=warnings.warn_of_generators,
            warn_of_threads=warnings.warn_of_threads,
            warn_not_entered=warnings.warn_not_entered,
        )
    )
