"""onestream beside the real PaddlePaddle wheel, on the example plugin."""

import importlib.util
import json
from pathlib import Path

import pytest
from conftest import DOUBLES, EXAMPLE_PLUGIN, run

needs_paddle = pytest.mark.skipif(
    not importlib.util.find_spec("paddle"), reason="needs paddlepaddle, which .ci/run installs"
)


def on_plugin(source, *arguments):
    return run(source, *arguments, quiet=False, CUSTOM_DEVICE_ROOT=EXAMPLE_PLUGIN.parent)


@needs_paddle
def test_compat_agrees_with_paddle_but_for_the_listed_differences():
    source = Path(__file__).with_name("paddle_scenarios.py").read_text()
    theirs, ours = (json.loads(on_plugin(source, side).splitlines()[-1]) for side in ("paddle", "compat"))
    assert len(theirs) == 18 and theirs["set"] == [True, True]
    assert {name: (theirs[name], ours[name]) for name in theirs if theirs[name] != ours[name]} == {
        "a_guard_is_entered_again": (False, True),
        "memory_of_a_bad_index": (True, "ValueError"),
        "stream_of_a_bad_index": ("RuntimeError", "ValueError"),
        "equal_streams": (False, True),
        "none_to_a_setter": ("AttributeError", "TypeError"),
        "external_on_a_plugin": ("RuntimeError", True),
        "cpu_stream": ("TypeError", "Place(cpu)"),
    }


@needs_paddle
@pytest.mark.parametrize("imports", ["paddle, onestream", "onestream, paddle"])
def test_paddle_and_onestream_agree_on_the_current_stream(imports):
    on_plugin(f"""
        import {imports}, pytest, second_extension
        theirs = lambda: paddle.device.current_stream("example:0").stream_base.raw_stream
        ours = lambda: onestream.current_stream("example:0").raw_stream
        original, stream = theirs(), paddle.device.Stream("example:0")
        assert ours() == original != 0
        with paddle.device.stream_guard(stream):
            assert ours() == second_extension.current("example:0", True) == stream.stream_base.raw_stream
            assert second_extension.current("example:0", False) == ours(), "it is not seen without the GIL"
            assert second_extension.round_trip("example:0", 3) == 3
        with onestream.Stream.from_external(stream):
            assert theirs() == ours() == stream.stream_base.raw_stream
        with pytest.raises(onestream.UnsupportedError, match="cannot adopt"), onestream.Stream("example:0"):
            pass
        with onestream.current_stream("example:0"):
            assert theirs() == ours() == original and onestream.status("example:0").agrees
    """)


def test_compat_streams_of_each_class():
    run(
        """
        import onestream, pytest
        from onestream.compat import paddle
        high, xpu = paddle.CUDAStream(0, 1), paddle.XPUCUDAStream(1, priority=2)
        assert (str(high.place), str(xpu.place)) == ("Place(gpu:0)", "Place(xpu:1)")
        assert onestream.Stream.from_external(high).priority == onestream.priority_range("cuda")[1] < 0
        assert paddle._set_current_stream(high).cuda_stream == 0
        assert onestream.current_stream().raw_stream == paddle._get_current_stream(-1).raw_stream == high.cuda_stream
        for bad in lambda: paddle.CUDAStream(0, 3), lambda: paddle.XPUCUDAStream(0, 0), lambda: paddle.CUDAStream(9):
            pytest.raises(ValueError, bad)
        pytest.raises(TypeError, paddle._set_current_stream, None)
        """,
        ONESTREAM_XPU_LIBRARY=DOUBLES / "xpu/libcudart.so",
    )
