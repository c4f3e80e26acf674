"""The race checker on the programs in tests/races."""

import ast
import functools
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from conftest import PREFIX, ROOT, needs_gpu

pytestmark = needs_gpu

RACES = ROOT / "tests/races"
COMMAND = [sys.executable, "-m", "onestream", "check"]
# The libraries of both halves, where they are not both PyTorch.
LIBRARIES = {
    "attention_output_read_too_early": ["cuDNN", "PyTorch"],
    "update_through_a_descriptor": ["Triton", "PyTorch"],
    "same_tiles_through_one_descriptor": ["Triton", "Triton"],
    "staging_buffer_refilled_too_early": ["PyTorch"],
    "small_download_read_too_early": ["PyTorch"],
    "cupy_stays_on_the_default_stream": ["PyTorch", "CuPy"],
    "torch_reads_after_cupy": ["CuPy", "PyTorch"],
    "triton_kernel": ["Triton", "PyTorch"],
    "numba_kernel": ["PyTorch", "Numba"],
    "raw_kernel_on_stream_0": ["PyTorch", "raw.so"],
    "fill_against_a_copy": ["CuPy", "PyTorch"],
    "freed_in_stream_order_too_early": ["CuPy", "CuPy"],
    "per_thread_default_streams": ["CuPy", "CuPy"],
    "matmul_reads_too_early": ["PyTorch", "cuBLAS"],
    "matmul_output_read_too_early": ["cuBLAS", "PyTorch"],
    "captured_matmul_output_read_too_early": ["cuBLAS", "PyTorch"],
    "convolution_output_read_too_early": ["cuDNN", "PyTorch"],
    "backward_reads_a_changed_input": ["CuPy", "PyTorch"],
}
BYTES = {
    "small_download_read_too_early": 4,
    "attention_output_read_too_early": 1 << 19,
    "captured_matmul_output_read_too_early": 2621440,
    "convolution_output_read_too_early": 25690112,
    "fill_against_a_copy": 64,
    "freed_in_stream_order_too_early": 4096,
    "matmul_output_read_too_early": 2621440,
    "matmul_reads_too_early": 1572864,
    "numba_kernel": 4,
    "raw_kernel_on_stream_0": 128,
    "slices_that_share_one_element": 4,
    "triton_kernel": 512,
}
IDS = {
    "staging_buffer_refilled_too_early": "host-access",
    "small_download_read_too_early": "host-access",
    "attention_output_read_too_early": "possible-race",
    "update_through_a_descriptor": "possible-race",
    "same_tiles_through_one_descriptor": "possible-race",
    "cupy_stays_on_the_default_stream": "wrong-stream",
    "numba_kernel": "wrong-stream",
    "raw_kernel_on_stream_0": "wrong-stream",
    "memory_reused_without_record_stream": "reused-memory",
}


def marked(file, mark, start=1, end=None):
    lines = file.read_text().splitlines()[start - 1 : end]
    return [number for number, line in enumerate(lines, start) if line.endswith(f" {mark}")]


def functions(name):
    return [node for node in ast.parse((RACES / name).read_text()).body if isinstance(node, ast.FunctionDef)]


def racy_cases():
    """The lines of each one's two halves, by its name."""
    spans = {function.name: (function.lineno, function.end_lineno) for function in functions("racy.py")}
    lines = {
        name: [marked(RACES / "racy.py", mark, *span) for mark in ("first", "second")] for name, span in spans.items()
    }
    return {name: first + second for name, (first, second) in lines.items() if first}


def check(command, *arguments, status, **variables):
    ran = subprocess.run(
        [*command, "--json", *arguments], env=os.environ | variables, capture_output=True, text=True, timeout=280
    )
    assert ran.returncode == status, ran.stderr[-1500:] + json.dumps(json.loads(ran.stdout or "{}"))[:4000]
    return json.loads(ran.stdout)


def halves(race, field):
    return [race[half][field] for half in ("first", "second")]


def libraries(race):
    return [half["library"] for half in (race["first"], race["second"]) if half["stream"]]


def recording(name):
    """Options that leave a trace in the results, from which check/tests/traces is made."""
    return ["--record", Path(results, f"{name}.trace")] if (results := os.environ.get("ONESTREAM_TEST_RESULTS")) else []


@functools.cache
def report_on_racy(mode):
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["nvcc", "-shared", "-Xcompiler=-fPIC", RACES / "raw.cu", "-o", f"{folder}/raw.so"], check=True)
        status = 0 if mode == "fixed" else 66
        return check(COMMAND, *recording(mode), RACES / "racy.py", mode, status=status, RAW_KERNEL=f"{folder}/raw.so")


@pytest.mark.parametrize("mode", ["plain", "slow", "late"])
def test_each_race_is_reported_once_at_its_lines(mode):
    report, names = report_on_racy(mode), {tuple(lines): name for name, lines in racy_cases().items()}
    assert report["program_failure"] is None
    found = [(tuple(line["number"] for line in halves(race, "line")), race) for race in report["races"]]
    summary = [(names.get(lines, lines), race["id"], libraries(race), race["bytes"]) for lines, race in found]
    expected = [
        (name, IDS.get(name, "missing-wait"), LIBRARIES.get(name, ["PyTorch"] * 2), BYTES.get(name, 1 << 18))
        for name in names.values()
    ]
    assert summary == expected, (
        [each for each in summary if each not in expected],
        [each for each in expected if each not in summary],
    )
    assert (report["estimated"] > 2000) == (mode == "late")


def test_the_advice_removes_each_race():
    assert report_on_racy("fixed")["operations"] > 80


RIGHT = [function.name for function in functions("right.py")]
# A GPU context takes seconds to make, so the short ones share a process.
LONG = ["resnet_with_prefetch_and_ddp", "compiled", "jax_loop", "models_with_modules_in_scopes_and_branches"]


@pytest.mark.parametrize(
    "names", [*([name] for name in LONG), [name for name in RIGHT if name not in LONG]], ids=lambda names: names[0]
)
def test_right_programs_have_no_report(names):
    report = check(COMMAND, *recording(names[0]), RACES / "right.py", *names, status=0)
    print(
        report["operations"], report["estimated"], [(each["kernel"][:60], each["reason"]) for each in report["unseen"]]
    )
    print([(each["id"], each["suppression"]) for each in report["warnings"]])
    assert report["operations"] > 15


def test_the_readmes_example_is_reported():
    [race] = check(COMMAND, *recording("missing_wait"), ROOT / "examples/missing_wait.py", status=66)["races"]
    assert [line["number"] for line in halves(race, "line")] == [7, 8]


def test_other_reports_are_at_their_lines():
    report = check(COMMAND, *recording("warned"), RACES / "warned.py", status=66)
    found = {
        each["id"]: [(each["second"] or each["first"])["line"]["number"]]
        for each in report["races"] + report["warnings"]
    }
    assert found == {
        id: marked(RACES / "warned.py", id)
        for id in ("escaped-capture", "stale-graph-input", "chance-order", "default-stream-barrier")
    }
    assert len(report["races"]) == 2


def test_cudas_ordering_rules(tmp_path):
    subprocess.run(["nvcc", "-g", "-arch=native", RACES / "rules.cu", "-lcuda", "-o", tmp_path / "rules"], check=True)
    options = ["--json", "--output", tmp_path / "report", *recording("rules")]
    ran = subprocess.run(
        [PREFIX / "bin/onestream-check", *options, tmp_path / "rules"], capture_output=True, text=True, timeout=120
    )
    report, claims = (
        json.loads((tmp_path / "report").read_text()),
        [line.rsplit(" ", 2) for line in ran.stdout.splitlines()],
    )
    assert report["program_failure"] is None and report["failures"] == [], ran.stdout[-300:] + ran.stderr
    addresses = [race["address"] for race in report["races"] if race["id"] != "possible-race"]
    reported = {name for name, start, size in claims if any(0 <= at - int(start) < int(size) for at in addresses)}
    assert reported == {name for name, _, _ in claims if name.startswith("racy")} and len(reported) == len(
        report["races"]
    )
    assert report["not_covered"] == ["textures", "constant_memory"]


def test_native_programs_are_checked(tmp_path):
    command, program = [PREFIX / "bin/onestream-check"], tmp_path / "raw"
    subprocess.run(["nvcc", "-g", RACES / "raw.cu", "-o", program], check=True)
    [race] = check(command, program, status=66)["races"]
    expected = marked(RACES / "raw.cu", "first") + marked(RACES / "raw.cu", "second")
    assert [line["number"] for line in halves(race, "line")] == expected, race
    assert halves(race, "operation") == ["add_one", "fill of memory"]
    assert check(command, program, "fixed", status=0)["operations"] == 2


@pytest.mark.skipif(not (ROOT / "bin/pipeline").exists(), reason="needs the pipeline of scripts/pack")
def test_our_pipeline_has_no_report():
    assert check([PREFIX / "bin/onestream-check"], ROOT / "bin/pipeline", status=0)["operations"] > 20


def test_a_full_table_and_a_faulting_kernel_are_reported(tmp_path):
    (script := tmp_path / "big.py").write_text("import torch; torch.ones(1 << 24, device='cuda')")
    assert [each["reason"] for each in check(COMMAND, "--table-mib", "1", script, status=125)["unseen"]] == [
        "table_full"
    ]
    script.write_text("import torch; x = torch.ones(1, device='cuda'); print(x[torch.tensor([5], device='cuda')])")
    assert "fault" in check(COMMAND, script, status=125)["failures"][0]


def test_pytest_fails_the_test_that_races_also_under_xdist_and_coverage(tmp_path):
    pytest.importorskip("xdist"), pytest.importorskip("pytest_cov")
    options = ["--onestream-check", "-n2", f"--cov={RACES}", "-q", "-rf", "-p", "no:cacheprovider", "-c", os.devnull]
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    command = [sys.executable, "-m", "pytest", *options, RACES / "under_pytest.py"]
    ran = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=200)
    failed = sorted(re.findall(r"^FAILED .*::(\w+)", ran.stdout, re.M))
    assert failed == ["test_fails_for_its_race", "test_fails_without_its_expected_race"], ran.stdout + ran.stderr
    assert ran.returncode == 1 and "| x.sum()" in ran.stdout and "3 passed" in ran.stdout and "TOTAL" in ran.stdout


def test_a_collective_without_its_wait_is_reported_and_fsdp_is_not():
    [race] = check(COMMAND, RACES / "ranks.py", "all_reduce", status=66)["races"]
    lines = marked(RACES / "ranks.py", "first") + marked(RACES / "ranks.py", "second")
    assert [line["number"] for line in halves(race, "line")] == lines and libraries(race) == ["NCCL", "PyTorch"]
    assert check(COMMAND, RACES / "ranks.py", "fsdp", status=0)["processes"] == 2
