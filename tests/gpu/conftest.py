"""The `host` fixture, with which a test runs Yoke on the fake CUDA's emulated GPUs."""

import json
import os

import pytest

from tests.support.project import ROOT

FAKE_CUDA_LIBRARY = ROOT / "bazel-bin/tests/gpu/fake_cuda/libfake_cuda.so"
TESTED = ""
BUILDS = ["libyoke_cuda12.so", "libyoke_cuda13.so"]
LIBRARIES = ["libcublas.so.12", "libcublas.so.13", "libcudnn.so.9", "libnccl.so.2"]


class Host:
    """A host with emulated GPUs: folders that hold the fake CUDA under every library's name."""

    def __init__(self, folder, library=FAKE_CUDA_LIBRARY):
        self.folder = folder
        self.library = library
        self.install("driver", "libcuda.so.1")
        self.install("cuda", *BUILDS, *LIBRARIES)

    def with_mutant(self, name):
        """Another host, whose backend has one of the faults that fake_cuda/BUILD plants."""
        return Host(self.folder / name, FAKE_CUDA_LIBRARY.with_name(f"lib{name}.so"))

    def install(self, folder, *names):
        (self.folder / folder).mkdir(parents=True, exist_ok=True)
        for name in names:
            (self.folder / folder / name).symlink_to(self.library.resolve(strict=True))

    def remove(self, *names):
        for name in names:
            (self.folder / "cuda" / name).unlink()

    def env(self, cards, kernels="optimized", **settings):
        """The environment for these GPUs. `settings` are emulator.h's, less their prefix.

        `kernels` is YOKE_CUDA_KERNELS, for which TESTED gives the product's default.
        """
        settings = {"cudnn_cuda": 12, "report": self.folder / "report"} | settings
        return os.environ | {
            "LD_LIBRARY_PATH": str(self.folder / "driver"),
            "YOKE_CUDA_PATH": str(self.folder / "cuda"),
            "XDG_CACHE_HOME": str(self.folder / "cache"),
            # Emulated trials and self-tests are slow, and would be in the counts.
            "YOKE_TUNING_TIME": "0",
            "YOKE_CUDA_KERNELS": kernels,
            "FAKE_CUDA_DEVICES": cards,
            **{f"FAKE_CUDA_{name.upper()}": str(value) for name, value in settings.items()},
        }

    def take_counts(self):
        """The fake CUDA's counters for each process that launched a kernel since the last call."""
        lines = (self.folder / "report").read_text().splitlines()
        (self.folder / "report").unlink()
        return [counts for counts in map(json.loads, lines) if any(counts["launches"])]


@pytest.fixture
def host(tmp_path):
    if not FAKE_CUDA_LIBRARY.exists():
        pytest.skip("the fake CUDA needs the headers of CUDA, cuBLAS, cuDNN and NCCL")
    return Host(tmp_path / "host")
