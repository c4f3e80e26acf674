"""The race checker on the programs in tests/races."""

import ast
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import PREFIX, ROOT, needs_gpu

pytestmark = needs_gpu

RACES = ROOT / "tests/races"
COMMAND = [sys.executable, "-m", "onestream", "check"]
# The libraries of both halves, where they are not both PyTorch.
LIBRARIES = {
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


def marked(file, mark, start=1, end=None):
    lines = file.read_text().splitlines()[start - 1 : end]
    return [number for number, line in enumerate(lines, start) if line.endswith(f" {mark}")]


def functions(name):
    return [node for node in ast.parse((RACES / name).read_text()).body if isinstance(node, ast.FunctionDef)]


def racy_cases():
    for function in functions("racy.py"):
        lines = [marked(RACES / "racy.py", mark, function.lineno, function.end_lineno) for mark in ("first", "second")]
        if lines[0]:
            yield pytest.param(function.name, lines[0] + lines[1], id=function.name)


def check(command, *arguments, status, **variables):
    ran = subprocess.run(
        [*command, "--json", *arguments], env=os.environ | variables, capture_output=True, text=True, timeout=150
    )
    assert ran.returncode == status, ran.stderr[-1500:] + json.dumps(json.loads(ran.stdout or "{}"))[:4000]
    return json.loads(ran.stdout)


def halves(race, field):
    return [race[half][field] for half in ("first", "second")]


def save(name, trace):
    """Leaves a trace with its report in the results, in the form that check/tests/traces has."""
    if results := os.environ.get("ONESTREAM_TEST_RESULTS"):
        (folder := Path(results, "traces")).mkdir(exist_ok=True)
        (saved := folder / f"{name}.trace").write_text(trace.read_text().replace(f"{RACES}/", ""))
        subprocess.run([*COMMAND, "--replay", saved, "--output", saved.with_suffix(".txt")], cwd=folder)


@pytest.mark.parametrize(("name", "lines"), list(racy_cases()))
def test_a_race_is_reported_at_its_lines_and_is_gone_once_mended(name, lines, tmp_path):
    library, trace = str(tmp_path / "raw.so"), tmp_path / "trace"
    if name.startswith("raw"):
        subprocess.run(["nvcc", "-shared", "-Xcompiler=-fPIC", RACES / "raw.cu", "-o", library], check=True)
    report = check(COMMAND, "--record", trace, RACES / "racy.py", name, status=66, RAW_KERNEL=library)
    save(name, trace)
    assert report["program_failure"] is None
    [race] = report["races"]
    assert [line["number"] for line in halves(race, "line")] == lines, race
    assert halves(race, "library") == LIBRARIES.get(name, ["PyTorch"] * 2), race
    assert f"racy.py:{lines[1]}" in race["help"] and race["count"] == (3 if name == "torch_write_then_read" else 1)
    on_default = name in ("cupy_stays_on_the_default_stream", "numba_kernel", "raw_kernel_on_stream_0")
    assert any("was current" in note for note in race["notes"]) == on_default, race
    assert ('"decode"' in race["help"]) == (name == "input_made_before_a_scope"), race
    assert check(COMMAND, RACES / "racy.py", name, "fixed", status=0, RAW_KERNEL=library)["operations"] > 3


@pytest.mark.parametrize("name", [function.name for function in functions("right.py")])
def test_a_right_program_has_no_report(name):
    report = check(COMMAND, RACES / "right.py", name, status=0)
    print(report["operations"], [(each["kernel"][:60], each["reason"]) for each in report["unseen"]])
    assert report["operations"] > 15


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
    assert [each["reason"] for each in check(COMMAND, "--table-mib", "1", script, status=0)["unseen"]] == ["table_full"]
    script.write_text("import torch; x = torch.ones(1, device='cuda'); print(x[torch.tensor([5], device='cuda')])")
    assert "fault" in check(COMMAND, script, status=125)["failures"][0]
