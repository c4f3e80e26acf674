"""Runs every Python, C and C++ example in the docs. Rust's are doctests."""

import re
import subprocess

import pytest
from conftest import C_FLAGS, ROOT, needs_gpu, run


def examples(*languages):
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
        for number, (language, source) in enumerate(re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.S | re.M)):
            if language in languages:
                marks = [needs_gpu] if re.search(r"import .*(torch|cupy)|\.capture\(", source) else []
                yield pytest.param(source, id=f"{page.name}-{number}", marks=marks)


@pytest.mark.parametrize("source", list(examples("python")))
def test_python_example(source):
    run(source)


@pytest.mark.parametrize("source", list(examples("c", "cpp")))
def test_c_example(source, tmp_path):
    subprocess.run(
        ["c++", "-std=c++17", "-xc++", "-", *C_FLAGS, "-o", tmp_path / "example"],
        input=source,
        text=True,
        check=True,
    )
    subprocess.run([tmp_path / "example"], check=True)


@pytest.mark.skipif(not (ROOT / "check").exists(), reason="needs a checkout")
def test_the_checkers_report_is_a_real_one():
    report = (ROOT / "check/tests/traces/cupy_stays_on_the_default_stream.txt").read_text()
    assert report in (ROOT / "docs/checking.md").read_text()
