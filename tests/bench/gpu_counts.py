"""Counts what the host does in one training step of each native model on one GPU, in bf16: its
calls into CUDA, cuDNN and cuBLAS, the bytes that cross PCIe, and the bytes that are copied by the
thread that launches kernels.

The jobs are those of `yoke-gpu-check --long`, and a ResNet-34. They run on fake CUDA, which skips
every kernel, so no GPU is needed and nothing is timed. A step's counts are the difference between a
shorter and a longer job. Event queries are listed apart, because their number depends on how long
the host waits.
"""

import argparse
import json
import os
import subprocess
import tempfile
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from tests.bench.testbed import DEADLINE_S, ROOT, YOKE, BenchmarkError, choose, conclude

# mypy knows this script as `speed`, and refuses a second name for it.
speed = import_module("tests.gpu.check.speed")
ROWS = {name: row for name, row in speed.ROWS.items() if row.workers == 0}
ROWS["resnet34"] = replace(ROWS["resnet18"], model="resnet34")
MODELS = list(ROWS)
FAKE_CUDA = ROOT / "bazel-bin/tests/gpu/fake_cuda"
LIBRARIES = ["libcuda.so.1", "libyoke_cuda12.so", "libyoke_cuda13.so"]
LIBRARIES += ["libcublas.so.12", "libcublas.so.13", "libcudnn.so.9"]
SHORTER_STEPS, LONGER_STEPS = 2, 4
COLUMNS = {  # By the count's name: its heading, its unit and its decimal places.
    "calls": ("Calls", 1, 0),
    "event_queries": ("Event queries", 1, 0),
    "launches": ("Kernels", 1, 0),
    "bytes_up": ("MB up", 1e6, 2),
    "bytes_down": ("MB down", 1e6, 2),
    "host_copied_bytes": ("MB copied by the CPU", 1e6, 2),
}


def count_job(folder: Path, settings: list[str]) -> dict[str, int]:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for library in LIBRARIES:
            (scratch / library).symlink_to(FAKE_CUDA / "libfake_cuda.so")
        variables = {
            "LD_LIBRARY_PATH": name,
            "LD_PRELOAD": str(FAKE_CUDA / "libcopy_counter.so"),
            "YOKE_CUDA_PATH": name,
            "YOKE_TUNING_TIME": "0",
            "YOKE_CUDA_KERNELS": "optimized",
            "FAKE_CUDA_DEVICES": "90/80000",
            "FAKE_CUDA_DRY": "1",
            "FAKE_CUDA_REPORT": str(scratch / "report"),
        }
        result = subprocess.run(
            [YOKE, "train", "job.yaml", "--device=cuda", f"output={scratch}/out", *settings],
            cwd=folder,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=DEADLINE_S,
        )
        if result.returncode != 0 or "warning" in result.stderr:
            raise BenchmarkError(f"yoke exited with {result.returncode}: {result.stderr[-800:]}")
        processes = map(json.loads, (scratch / "report").read_text().splitlines())
        [counts] = [counts for counts in processes if any(counts["launches"])]
        return {**counts, "launches": counts["launches"][0]}


def count_step(model: str, settings: list[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        speed.write_job(replace(ROWS[model], data_batches=1), Path(name))
        shorter, longer = (
            count_job(Path(name), [*settings, f"steps={steps}"])
            for steps in (SHORTER_STEPS, LONGER_STEPS)
        )
    return {key: (longer[key] - shorter[key]) / (LONGER_STEPS - SHORTER_STEPS) for key in COLUMNS}


def measure(models: list[str], settings: list[str]) -> bool:
    if not (FAKE_CUDA / "libfake_cuda.so").exists():
        raise BenchmarkError("fake CUDA needs the headers of CUDA, cuBLAS, cuDNN and NCCL")
    print("| Model | Batch |", " | ".join(heading for heading, _, _ in COLUMNS.values()), "|")
    print("|---|--:|" + "--:|" * len(COLUMNS))
    for model in models:
        step = count_step(model, settings)
        cells = [f"{step[key] / unit:,.{places}f}" for key, (_, unit, places) in COLUMNS.items()]
        print(f"| `{model}` | {ROWS[model].batch:,} |", " | ".join(cells), "|", flush=True)
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", metavar="MODEL|KEY=VALUE", help=", ".join(MODELS))
    models, settings = choose(parser, parser.parse_args().words, MODELS)
    conclude(lambda: measure(models, list(settings)), needs_lan=False)


if __name__ == "__main__":
    main()
