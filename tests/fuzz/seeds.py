"""Writes well-formed inputs for each fuzz target to start from: seeds.py FOLDER."""

import gzip
import io
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

ROOT = Path(__file__).resolve().parents[2]

CATALOG = """tensors {name: "w" dims: [3, 40]} tensors {name: "n" role: 2 dtype: 10}
    tensors {name: "tied" role: 4 dims: [3, 40]} train_samples: 9"""
MESSAGES = [
    'stop {status: 1 cause: "c" remedy: "r"}',
    "push {chunk: 1 step: 2 slice_count: 1 weight: 3 unused: [0, 2]}",
    f"catalog {{{CATALOG}}}",
    f"roster {{catalog {{{CATALOG}}} chunk_bytes: 256 servers {{port: 1}} owners: [0, 0, 0]}}",
]


def npy(array: NDArray[Any]) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def message(body: str) -> bytes:
    command = ["protoc-c", "--encode=yk.Message", "proto/yoke.proto"]
    return subprocess.check_output(command, input=f"protocol: 1 {body}".encode(), cwd=ROOT)


def seeds() -> dict[str, list[bytes]]:
    jobs = [path.read_bytes() for path in sorted(ROOT.glob("examples/*.yaml"))]
    idx = bytes([0, 0, 8, 2, 0, 0, 0, 2, 0, 0, 0, 1, 5, 6])
    tensors: dict[str, NDArray[Any]] = {
        "w": np.ones((2, 3), np.float32),
        "n": np.zeros((), np.int64),
    }
    return {
        "array": [idx, npy(np.ones((2, 3), ">f2", order="F")), npy(np.arange(3))],
        "flags": [b"job.yaml\0a.b=1\0--workers\x002\0--memory=1.5GiB\0--wait\x005m\0-h"],
        "gzip": [gzip.compress(idx * 50, mtime=0) * 2],
        "job": [*jobs, jobs[0] + b"\0optimizer={betas: [0.8, 0.9]}", jobs[0] + b"\0output=~/a"],
        "message": [message(body) for body in MESSAGES],
        "safetensors": [safetensors.numpy.save(tensors, {"format": "pt"})],
    }


if __name__ == "__main__":
    for target, inputs in seeds().items():
        folder = Path(sys.argv[1], target)
        folder.mkdir()
        for number, contents in enumerate(inputs):
            (folder / str(number)).write_bytes(contents)
