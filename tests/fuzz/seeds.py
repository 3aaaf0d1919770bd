"""Writes well-formed inputs for each fuzz target to start from: -m tests.fuzz.seeds FOLDER."""

import gzip
import io
import pickle
import re
import runpy
import struct
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from numpy.typing import NDArray
from PIL import Image

from tests.support import torch_files

ROOT = Path(__file__).resolve().parents[2]

CATALOG = """tensors {name: "w" dims: [3, 40]} tensors {name: "n" role: 2 dtype: 10}
    tensors {name: "tied" role: 4 dims: [3, 40]} train_samples: 9 data_digest: 7"""
PROTOCOL = 8
RELEASE = runpy.run_path(str(ROOT / "python/yoke/_version.py"))["__version__"]
STAGES = b"""{model: cnn, data.format: npy, freeze: "0.*, [45].*", stages: [
    {epochs: 4, freeze_bn: all},
    {freeze: none, optimizer.groups: [{match: ["a", "b*"], lr: 0, weight_decay: 1}]}]}"""
RECORDS = [
    b"""{"version": 1, "model.name": "cnn", "model.channels": [4], "model.hidden": [],
    "data.format": "npy", "data.layout": "auto", "data.size": null, "data.mean": [0.5, 1e-7],
    "data.std": [2], "images": {"shape": [2, 8, 8], "unit_range": true}}""",
    b'{"version": 1, "model.name": "lstm", "data.format": "text", "data.length": 9}',
]
MESSAGES = [
    *(f"{bare} {{}}" for bare in ["heartbeat", "retire", "standby", "open_lane", "filler"]),
    *(f"{bare} {{}}" for bare in ["fetch_snapshot", "status_query", "subscription", "step_record"]),
    *(f"{bare} {{}}" for bare in ["attach", "attached", "device_sums"]),
    "gateway_pull {versions: [1, 2] link_bytes_per_s: 1e8}",
    "gateway_push {number: 1 pushes {chunk: 1 step: 2 slice_count: 1} host_count: 2}",
    "overwrite {segment: 1}",
    *(f"{bare} {{}}" for bare in ["confirmation", "confirmed", "cannot_copy", "follow"]),
    'holdings {confirmation {lead_state: "\\n\\2\\10\\1" metrics: "{}"} chunks: 1'
    ' catalog {tensors {name: "w" dims: 4} train_samples: 9}}',
    "request {id: 1 kind: 1 key: 2 step: 3 first: 1 count: 2}",
    'reply {id: 1 has_data: true size_bytes: 2 piece: "ab"}',
    'hello {name: "a" data {host: "127.0.0.1" port: 1} resident: true}',
    'welcome {name: "a" job: "batch: 1"}',
    "task_report {round: 2 loss: 0.5 correct: 1 weight: 3 seconds: 0.1 requested_ordinal: 1}",
    'task_report {round: 2 scores {ordinal: 1 samples: 3 figures {name: "a" sum: 1 weight: 3}}}',
    "halt {step: 3}",
    'log_record {step: 3 json: "{}"}',
    "spans {now: 2 kinds: [1] steps: [3] begins: [0.5] ends: [1.5]}",
    'status_reply {json: "{}"}',
    "shard_progress {state: 1 sum_squares: 2 chunk_squares: [1, 1] hold: 3}",
    "assignment {kind: 1 step: 2 version: 2 first: 1 count: 3 is_probe: true}",
    "clip {scale: 0.5}",
    "hold_snapshot {id: 1}",
    "bandwidth_test {id: 1 servers: [0, 2]}",
    "bandwidth_result {id: 1 bytes_per_s: 1e8}",
    "credit {consumed: 4096}",
    "pull {version: 2 chunks: 1}",
    "weights {chunk: 1 version: 2}",
    "snapshot_part {chunk: 0 part: 0 updates: [3]}",
    'stop {status: 1 cause: "c" remedy: "r"}',
    "push {chunk: 1 step: 2 slice_count: 1 weight: 3 unused: [0, 2]}",
    f"catalog {{{CATALOG}}}",
    f"shard_map {{catalog {{{CATALOG}}} chunk_bytes: 256 codec: 2 stage: 1 servers {{port: 1}}"
    " owners: [0, 0, 0]}",
]


def npy(array: NDArray[Any]) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def archives() -> list[bytes]:
    found = []
    for save in (np.savez, np.savez_compressed):
        for x, y in (("x", "y"), ("X_train", "val_labels"), ("arr_0", "arr_1")):
            file = io.BytesIO()
            arrays: dict[str, Any] = {x: np.ones((2, 3), "f2"), y: np.arange(2)}
            save(file, **arrays)
            found.append(file.getvalue())
    return found


def photo(kind: str, mode: str, **options: Any) -> bytes:
    exif = Image.Exif()
    exif[0x112] = 6
    file = io.BytesIO()
    size = (45, 27) if kind in ("JPEG", "PNG") else (13, 9)
    image = Image.radial_gradient("L").resize(size).convert(mode)
    image.save(file, kind, exif=exif, append_images=[image.rotate(30)], **options)
    return file.getvalue()


def bmp(bits: int, compression: int, table: bytes, rows: bytes) -> bytes:
    """Makes the kinds of BMP that Pillow does not write."""
    header = struct.pack("<I2i2H6I", 40, 6, 3, 1, bits, compression, len(rows), 0, 0, 2, 0)
    return struct.pack("<2s8xI", b"BM", 54 + len(table)) + header + table + rows


def tiled_tiff() -> bytes:
    tags = {256: 9, 257: 9, 258: 8, 262: 1, 322: 16, 323: 16, 324: 8, 325: 256}
    entries = b"".join(struct.pack("<2H2I", tag, 4, 1, value) for tag, value in tags.items())
    start = b"II*\0" + struct.pack("<I", 264) + bytes(range(256))
    return start + struct.pack("<H", len(tags)) + entries + bytes(4)


def photos() -> list[bytes]:
    modes = {
        "JPEG": ["RGB", "L", "CMYK"],
        "PNG": ["RGBA", "LA", "P", "1"],
        "WEBP": ["RGB", "RGBA"],
        "GIF": ["P"],
        "BMP": ["1", "P", "RGB", "RGBA"],
        "TIFF": ["1", "LA", "I;16", "RGBA", "CMYK"],
        "PPM": ["1", "L", "I;16", "RGB"],
    }
    codecs = {"tiff_lzw": "RGB", "packbits": "L", "jpeg": "YCbCr", "group4": "1"}
    runs = bytes([2, 1, 0, 3, 1, 0, 1, 0, 0, 0, 0, 2, 1, 1, 3, 1, 0, 1])
    return [
        *(
            photo(kind, mode, progressive=mode != "RGB", optimize=True)
            for kind in modes
            for mode in modes[kind]
        ),
        *(photo("TIFF", mode, compression=codec) for codec, mode in codecs.items()),
        tiled_tiff(),
        photo("WEBP", "RGBA", lossless=True, save_all=True),
        photo("GIF", "P", transparency=1, save_all=True),
        bmp(8, 1, bytes(range(8)), runs),
        bmp(4, 2, bytes(range(8)), runs),
        bmp(16, 3, struct.pack("<3I", 0xF800, 0x7E0, 0x1F), bytes(range(36))),
        b"P1 2 2 0110",
        b"P3 # A comment\n1 2 999 0 1 2 3 4 999",
    ]


def pickles() -> list[bytes]:
    batch = {b"data": np.ones((2, 3), "u1"), b"labels": [1, 2**40, np.int32(3)], "names": ["a"]}
    return [pickle.dumps(batch, protocol) for protocol in range(2, 6)]


def torch_saves() -> list[bytes]:
    state = torch.nn.Sequential(torch.nn.Linear(3, 2), torch.nn.BatchNorm1d(2)).state_dict()
    view = torch.nn.Parameter(torch.ones(4, 3, dtype=torch.float16)[1:].t())
    found = [torch_files.python2_stream(state), torch_files.tar_archive({"0.weight": view.data})]
    for saved in (state, {"model": {"0.weight": view}, "ema": state, "loss": torch.nn.MSELoss()}):
        for is_zip, protocol in [(True, 2), (False, 2), (False, 4)]:
            file = io.BytesIO()
            torch.save(saved, file, pickle_protocol=protocol, _use_new_zipfile_serialization=is_zip)
            found.append(file.getvalue())
    return found


def message(body: str) -> bytes:
    command = ["protoc-c", "--encode=yk.Message", "proto/yoke.proto"]
    text = f"protocol: {PROTOCOL} job: 5 attempt: 1 version: 2 release: '{RELEASE}' {body}"
    return subprocess.check_output(command, input=text.encode(), cwd=ROOT)


def check_messages() -> None:
    """Seeds of an old protocol would all be refused, and the fuzzer would test almost nothing."""
    bodies = (ROOT / "proto/yoke.proto").read_text().partition("oneof body")[2].partition("}")[0]
    assert set(re.findall(r"(\w+) = \d+;", bodies)) == {body.split()[0] for body in MESSAGES}
    assert f"YK_PROTOCOL_VERSION = {PROTOCOL} " in (ROOT / "proto/header_codec.h").read_text()


def seeds() -> dict[str, list[bytes]]:
    check_messages()
    jobs = [path.read_bytes() for path in sorted(ROOT.glob("examples/*.yaml"))]
    key = f"yoke-key-1:{bytes(range(32)).hex()}\n"
    idx = bytes([0, 0, 8, 2, 0, 0, 0, 2, 0, 0, 0, 1, 5, 6])
    tensors: dict[str, NDArray[Any]] = {
        "w": np.ones((2, 3), np.float32),
        "n": np.zeros((), np.int64),
    }
    return {
        "array": [idx, npy(np.ones((2, 3), ">f2", order="F")), npy(np.arange(3))],
        "flags": [b"job.yaml\0a.b=1\0--workers\x002\0--memory=1.5GiB\0--wait\x005m\0-h"],
        "gzip": [gzip.compress(idx * 50, mtime=0) * 2],
        "hosts": [(ROOT / "examples/hosts.txt").read_bytes()],
        "job": [
            *jobs,
            jobs[0] + b"\0optimizer={betas: [0.8, 0.9]}",
            jobs[0] + b"\0output=~/a",
            STAGES,
            STAGES + b"\0stages.2.steps=3",
        ],
        "message": [message(body) for body in MESSAGES],
        "npz": archives(),
        "model_record": RECORDS,
        "photo": photos(),
        "pickle": pickles(),
        "state_json": [path.read_bytes() for path in ROOT.glob("tests/cli/format-*/**/state.json")],
        "safetensors": [safetensors.numpy.save(tensors, {"format": "pt", "classes": '["a", "b"]'})],
        "job_key": [key.encode(), key.encode("utf-16")],
        "utf8": ["aé猫🐈".encode()],
        "weights_file": [*torch_saves(), safetensors.numpy.save(tensors)],
        "weights_index": [b'{"metadata": {}, "weight_map": {"a.b": "m-1.bin", "c": "m-2.bin"}}'],
    }


if __name__ == "__main__":
    for target, inputs in seeds().items():
        folder = Path(sys.argv[1], target)
        folder.mkdir()
        for number, contents in enumerate(inputs):
            (folder / str(number)).write_bytes(contents)
