"""The race checker beside PyTorch's sanitizer: the races that each finds, and a training step's time under each."""

import ast
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

RACES = Path(__file__).resolve().parents[1] / "tests/races"
TOOLS = {
    "nothing": [sys.executable],
    "onestream check": [sys.executable, "-m", "onestream", "check"],
    "PyTorch's sanitizer": ["env", "TORCH_CUDA_SANITIZER=1", sys.executable],
}


def time_steps() -> None:
    """ResNet-18 on 32 images of 224 x 224, in float32, with SGD."""
    import torch
    import torchvision

    model, images = torchvision.models.resnet18().cuda(), torch.randn(32, 3, 224, 224, device="cuda")
    optimizer, seconds = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9), []
    for _ in range(10):
        start = time.perf_counter()
        optimizer.zero_grad()
        model(images).square().mean().backward()
        optimizer.step()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
    print(statistics.median(seconds[3:]) * 1e3)


def finds(tool: str, case: str) -> bool:
    ran = subprocess.run([*TOOLS[tool], RACES / "racy.py", case], capture_output=True, text=True)
    found = ran.returncode == 66 or "CSAN detected a possible data race" in ran.stderr
    if ran.returncode != 0 and not found:
        print(f"{case} failed under {tool}:\n{ran.stderr[-600:]}", file=sys.stderr)
    elif not found:
        print(f"{tool} missed {case}", file=sys.stderr)
    return found


def main() -> None:
    source = (RACES / "racy.py").read_text()
    functions = [node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)]
    cases = [
        node.name for node in functions if "# second" in "".join(source.splitlines()[node.lineno : node.end_lineno])
    ]
    print(f"| Under | Races found, of {len(cases)} | A training step, ms |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(12) as pool:
        os.environ["RAW_KERNEL"] = library = f"{folder}/raw.so"
        subprocess.run(["nvcc", "-shared", "-Xcompiler=-fPIC", RACES / "raw.cu", "-o", library], check=True)
        for tool, command in TOOLS.items():
            found = "" if tool == "nothing" else sum(pool.map(finds, [tool] * len(cases), cases))
            step = float(subprocess.check_output([*command, __file__, "steps"], stderr=subprocess.DEVNULL))
            print(f"| {tool} | {found} | {step:.1f} |", flush=True)


if __name__ == "__main__":
    time_steps() if sys.argv[1:] == ["steps"] else main()
