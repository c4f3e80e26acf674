"""Showing what each library holds, and which ones onestream does not follow."""

import sys
from typing import Any, NamedTuple

from . import _cupy, _native, _numba
from ._frameworks import KNOWN, OLD_PADDLE, attached

_ORDER_IT = "It keeps streams of its own: hand arrays over through DLPack, and wait for it before sharing memory"
_ADVICE = {
    "cuda.core": "Pass it `Device().create_stream(onestream.current_stream())`, not its default stream",
    "cudf": "It runs on the default stream: call it inside `with onestream.default_stream().fork_join():`",
    "jax": _ORDER_IT,
    "nvidia.dali": "Pass `cuda_stream=onestream.current_stream().raw_stream` when copying its outputs",
    "onnxruntime": "Give its CUDA provider `user_compute_stream=str(stream.raw_stream)`, and run inside that stream",
    "pycuda.driver": "It cannot adopt a stream: synchronize between its work and that of other libraries",
    "rmm": "Pass `stream=rmm.pylibrmm.stream.Stream(onestream.current_stream())`",
    "taichi": _ORDER_IT,
    "tensorflow": _ORDER_IT,
    "tensorrt": "Pass `onestream.current_stream().raw_stream` to `execute_async_v3`",
    "warp": "Use `warp.ScopedStream(warp.Stream(cuda_stream=onestream.current_stream().raw_stream))`",
}
"""By module. These have no current stream that could be set for one thread."""


class Holding(NamedTuple):
    """What one library holds as current."""

    name: str
    raw_stream: int | None
    agrees: bool


class Status(tuple[Holding, ...]):
    """What onestream, then each attached framework, holds as current on this thread."""

    advice: dict[str, str] = {}
    """What to do about each library in `unfollowed`."""

    @property
    def agrees(self) -> bool:
        """Whether all hold the same stream. It says nothing of the libraries in `unfollowed`."""
        return all(holding.agrees for holding in self)

    @property
    def unfollowed(self) -> tuple[str, ...]:
        """The loaded GPU libraries that keep a stream of their own, so that their work can race with the rest."""
        return tuple(self.advice)

    def __repr__(self) -> str:
        held = [
            f"{name:<10} {'out of reach' if raw is None else hex(raw)}{'' if agrees else '  <- disagrees'}"
            for name, raw, agrees in self
        ]
        return "\n".join([*held, *(f"{name:<10} is not followed. {advice}." for name, advice in self.advice.items())])


def _unfollowed() -> dict[str, str]:
    advice = {module: text for module, text in _ADVICE.items() if sys.modules.get(module) is not None}
    for name, framework in KNOWN.items():
        if (module := sys.modules.get(framework.module)) is not None and name not in attached:
            advice |= {name: f"Call `onestream.attach({name!r})`"} if framework.has_streams(module) else {}
    if "cupy" in attached and _cupy.was_refused:
        advice["cupy"] = "It misses PyTorch's own switches: put `with onestream.current_stream():` inside those"
    if "numba" in attached and _numba.was_refused:
        advice["numba"] = "Pass it `numba.cuda.external_stream(onestream.current_stream().raw_stream)`"
    if "paddle" in attached and (paddle := sys.modules["paddle"]).is_compiled_with_cuda():
        advice |= {} if hasattr(paddle.device, "get_stream_from_external") else {"paddle": OLD_PADDLE}
    return advice


def status(device: Any = None) -> Status:
    """Shows what each library holds as a device's current stream on this thread, and marks any that disagree."""
    device = _native.resolve_device(device)
    holdings = [Holding(*row) for row in _native.holdings(device)]
    # The engine does not read these two while they ask it, so they are asked here.
    readers = {"cupy": _cupy.held} if _cupy.is_patched() else {}
    readers |= {"numba": _numba.held} if "numba" in attached else {}
    for position, holding in enumerate(holdings):
        if holding.name in readers:
            raw = readers[holding.name](device)
            holdings[position] = Holding(holding.name, raw, raw == holdings[0].raw_stream)
    result = Status(holdings)
    result.advice = _unfollowed()
    return result
