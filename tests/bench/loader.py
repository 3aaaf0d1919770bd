"""Times Yoke's loader and PyTorch's DataLoader on the same JPEGs and arrays, in turns on one core.

Speeds are in samples per second of processor time, for the loop over the batches alone. Pixels stay
bytes in both, to be normalised on the device. PyTorch is timed in two ways, and the faster is the
baseline. `PIL` is torchvision's data sets as they come. `tensors` has torchvision's own decoder and
its transforms of tensors. Both hold arrays whole in memory.

Yoke is timed in two ways too. `file` reads every sample from its file. `preloaded` first reads the
arrays into memory, as a GPU worker does if they are small enough. That takes the time in the last
column, which is left out of the speed, as numpy.load's is left out of PyTorch's. For arrays that
need no transform, `copy` is a bare memcpy of each sample from memory into a batch.

Exits with 1 if a GPU worker's way misses the target.
"""

import argparse
import ctypes
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import datasets, io, transforms
from torchvision.transforms import v2

ROOT = Path(__file__).resolve().parents[2]
TARGET_RATIO = 1.5
BATCH = 64
DEADLINE_S = 900
WAYS = ("PIL", "tensors", "copy", "file", "preloaded")


class Case(NamedTuple):
    name: str
    shape: tuple[int, ...]  # Of one sample, as it is stored.
    samples: int
    dtype: str = "jpeg"
    augment: str = ""  # `crop` or `resized_crop`, which come with `flip`.
    size: int = 0


CASES = [
    Case("JPEG 500 x 375, resized crop, flip", (375, 500), 512, augment="resized_crop", size=224),
    Case("JPEG 500 x 375, centre crop", (375, 500), 512, size=224),
    Case("JPEG 4000 x 3000, resized crop, flip", (3000, 4000), 16, "jpeg", "resized_crop", 224),
    Case("uint8 28 x 28", (28, 28), 32768, "uint8"),
    Case("uint8 32 x 32 x 3, crop, flip", (32, 32, 3), 8192, "uint8", "crop"),
    Case("uint8 32 x 32 x 3, resized to 224", (32, 32, 3), 1024, "uint8", size=224),
    Case("uint8 224 x 224 x 3", (224, 224, 3), 1024, "uint8"),
    Case(
        "uint8 256 x 256 x 3, resized crop, flip", (256, 256, 3), 768, "uint8", "resized_crop", 224
    ),
    Case("float32 table of 100 columns", (100,), 32768, "float32"),
    Case("float32 3 x 64 x 64", (3, 64, 64), 2048, "float32"),
]


def photo(width: int, height: int, seed: int) -> Image.Image:
    """Noise with a photograph's spectrum, which takes about as many bits as one."""
    random = np.random.default_rng(seed)
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width)) + 1 / width
    waves = random.normal(size=(3, *frequency.shape, 2)).view(complex)[..., 0]
    planes = np.fft.irfft2(waves / frequency ** np.array([1, 1.5, 1.5])[:, None, None])
    planes = 128 + planes / planes.std(axis=(1, 2), keepdims=True) * [[[45]], [[15]], [[15]]]
    return Image.merge("YCbCr", [Image.fromarray(p.clip(0, 255).astype("u1")) for p in planes])


def write_photos(folder: Path, case: Case) -> str:
    for label in range(2):
        (folder / str(label)).mkdir()
        first = folder / f"{label}/0.jpg"
        photo(case.shape[1], case.shape[0], label).save(first, quality=90)
        for i in range(1, case.samples // 2):
            first.with_stem(str(i)).hardlink_to(first)
    return "format: folder, train: ."


def write_arrays(folder: Path, case: Case) -> str:
    values = np.random.default_rng(0).integers(256, size=(case.samples, *case.shape), dtype="u1")
    np.save(folder / "x.npy", values.astype(case.dtype))
    np.save(folder / "y.npy", np.arange(case.samples) % 2)
    return "format: npy, train: {x: x.npy, y: y.npy}"


def write_job(folder: Path, case: Case) -> None:
    data = (write_photos if case.dtype == "jpeg" else write_arrays)(folder, case)
    data += f", size: {case.size}" if case.size else ""
    data += f", augment: [{case.augment}, flip]" if case.augment else ""
    model = "mlp" if len(case.shape) == 1 else "resnet18"
    (folder / "job.yaml").write_text(f"model: {model}\nbatch: {BATCH}\ndata: {{{data}}}")


def time_yoke(folder: Path, way: str) -> list[float]:
    """The times of an epoch and of preloading."""
    command = [str(ROOT / "bazel-bin/tests/bench/load_samples"), str(folder / "job.yaml"), way]
    return list(map(float, subprocess.check_output(command, timeout=DEADLINE_S).split()))


def time_copy(folder: Path) -> float:
    samples = np.load(folder / "x.npy")
    ring = np.ones((2, BATCH, *samples.shape[1:]), samples.dtype)
    batches = np.random.default_rng(0).permutation(len(samples)).reshape(-1, BATCH)
    start = time.process_time()
    for number, batch in enumerate(batches):
        samples.take(batch, 0, ring[number % 2], "clip")  # The default mode copies twice.
    return time.process_time() - start


def crop_transforms(library: Any, case: Case) -> list[Any]:
    if case.augment == "resized_crop":
        return [library.RandomResizedCrop(case.size), library.RandomHorizontalFlip()]
    if case.augment == "crop":
        return [library.RandomCrop(case.shape[0], padding=4), library.RandomHorizontalFlip()]
    if case.dtype == "jpeg":
        return [library.Resize(case.size * 8 // 7), library.CenterCrop(case.size)]
    return [library.Resize(case.size)] if case.size else []


class Arrays(Dataset[Any]):
    """Samples in memory, with a transform for each, as in torchvision's CIFAR10."""

    def __init__(self, samples: Any, labels: list[int], steps: list[Any]) -> None:
        self.samples, self.labels, self.transform = samples, labels, transforms.Compose(steps)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.transform(self.samples[index]), self.labels[index]


def time_dataset(dataset: Any) -> float:
    start = time.process_time()
    for _ in DataLoader(dataset, batch_size=BATCH, shuffle=True):
        pass
    return time.process_time() - start


def time_pil(folder: Path, case: Case) -> float:
    steps = [*crop_transforms(transforms, case), transforms.PILToTensor()]
    if case.dtype == "jpeg":
        return time_dataset(datasets.ImageFolder(folder, transforms.Compose(steps)))
    labels = np.load(folder / "y.npy").tolist()
    return time_dataset(Arrays(np.load(folder / "x.npy"), labels, [Image.fromarray, *steps]))


def time_tensors(folder: Path, case: Case) -> float:
    steps = crop_transforms(v2, case)
    if case.dtype == "jpeg":
        return time_dataset(datasets.ImageFolder(folder, v2.Compose(steps), loader=io.decode_image))
    samples = torch.from_numpy(np.load(folder / "x.npy"))
    if case.dtype == "uint8" and len(case.shape) == 3 and steps:
        samples = samples.permute(0, 3, 1, 2)
    return time_dataset(Arrays(samples, np.load(folder / "y.npy").tolist(), steps))


def time_round(folder: Path, case: Case) -> dict[str, float]:
    times = {"PIL": time_pil(folder, case)} if case.dtype != "float32" else {}
    times["tensors"] = time_tensors(folder, case)
    times["file"], _ = time_yoke(folder, "file")
    if case.dtype != "jpeg":
        times["preloaded"], times["preloading"] = time_yoke(folder, "preloaded")
        if not crop_transforms(v2, case):
            times["copy"] = time_copy(folder)
    return times


def measure(case: Case, rounds: int) -> float:
    """Prints a row of the table, and returns the ratio for a GPU worker."""
    with tempfile.TemporaryDirectory() as name:
        write_job(Path(name), case)
        times = [time_round(Path(name), case) for _ in range(rounds)]
    medians = {way: statistics.median(each[way] for each in times) for way in times[0]}
    baseline = min(medians[way] for way in ("PIL", "tensors") if way in medians)
    ratios = [baseline / medians[way] for way in ("file", "preloaded") if way in medians]
    speeds = [case.samples / medians[way] if way in medians else 0 for way in WAYS]
    cells = [f"{speed:,.{int(speed < 100)}f}" if speed else "" for speed in speeds]
    cells += [f"{ratio:.2f}x" for ratio in ratios]
    cells += [f"{medians['preloading'] * 1000:.0f} ms"] if "preloading" in medians else []
    print_row(case.name, cells)
    return ratios[-1]


def print_row(name: str, cells: list[str]) -> None:
    print(f"{name:40}" + "".join(f"{cell:>11}" for cell in cells), flush=True)


def keep_freed_memory() -> None:
    """Lets PyTorch reuse its batches' pages, as Yoke reuses its ring's. By default, malloc may
    return them to the system after each batch, which halves PyTorch's speed on large samples."""
    trim_threshold, mmap_threshold = -1, -3  # From <malloc.h>.
    libc = ctypes.CDLL(None)
    if not (libc.mallopt(trim_threshold, 1 << 30) and libc.mallopt(mmap_threshold, 32 << 20)):
        raise OSError("mallopt refused a threshold")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", help="run the cases whose names have this text")
    arguments = parser.parse_args()
    cases = [case for case in CASES if arguments.only in case.name]
    if not cases:
        parser.error(f"no case has {arguments.only!r} in its name")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
    torch.set_num_threads(1)
    keep_freed_memory()
    print_row("", [*WAYS, "file", "preloaded", "preloading"])
    # Each case has a new process, since PyTorch's speed depends on what the heap held before.
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        ratios = [pool.apply(measure, (case, arguments.rounds)) for case in cases]
    is_met = min(ratios) >= TARGET_RATIO
    print(f"target of {TARGET_RATIO}x: {'met' if is_met else 'MISSED'}")
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
