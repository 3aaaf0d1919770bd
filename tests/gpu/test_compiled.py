"""This test reads nvcc's reports, to check our kernels' architectures and use of registers."""

import re

import pytest

from tests.support.project import ROOT

SOURCES = ROOT / "kernels/cuda"
ARCHITECTURES = {12: {60, 70, 80, 90}, 13: {75, 80, 90, 100, 120}}
KERNEL = re.compile(
    r"Compiling entry function '(\w+)' for 'sm_(\d+)'.*?"
    r"(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads.*?"
    r"Used (\d+) registers",
    re.DOTALL,
)


@pytest.mark.parametrize("cuda", ARCHITECTURES)
def test_no_kernel_spills(cuda):
    built = ROOT / "bazel-bin/kernels/cuda"
    if not (built / f"libyoke_cuda{cuda}.so").exists():
        pytest.skip(f"there is no toolkit for CUDA {cuda}")
    for source in SOURCES.rglob("*.cu"):
        name = source.relative_to(SOURCES).with_suffix(".ptxas")
        report = (built / f"cuda{cuda}" / name).read_text()
        kernels = KERNEL.findall(report)
        assert {int(kernel[1]) for kernel in kernels} == ARCHITECTURES[cuda]
        assert "warning" not in report
        for name, sm, *local_bytes, registers in kernels:
            assert local_bytes == ["0"] * 3, f"{name} on sm_{sm}"
            assert int(registers) <= 128, "two blocks of 256 threads must fit a multiprocessor"
