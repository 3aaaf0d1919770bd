"""Times Yoke's loader and PyTorch's DataLoader on the same JPEGs and arrays, in turns on one core.

Speeds are in samples per second of processor time, for the loop over the batches alone. Pixels stay
bytes in both, to be normalised on the device. PyTorch is timed in two ways, and the faster is the
baseline. `PIL` is torchvision's data sets as they come. `tensors` has torchvision's own decoder and
its transforms of tensors, with arrays held whole in memory. Yoke reads every sample from its file.
Exits with 1 if the target is missed.
"""

import argparse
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


def time_yoke(folder: Path, case: Case) -> float:
    command = [ROOT / "bazel-bin/tests/bench/load_samples", folder / "job.yaml"]
    return float(subprocess.check_output(command, timeout=DEADLINE_S))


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


def measure(case: Case, rounds: int) -> float:
    """Prints a row of the table, and returns its ratio."""
    timers = (
        [time_tensors, time_yoke]
        if case.dtype == "float32"
        else [time_pil, time_tensors, time_yoke]
    )
    with tempfile.TemporaryDirectory() as name:
        write_job(Path(name), case)
        times = [[timer(Path(name), case) for timer in timers] for _ in range(rounds)]
    speeds = [case.samples / statistics.median(t) for t in zip(*times, strict=True)]
    ratio: float = speeds[-1] / max(speeds[:-1])
    columns = "".join(f"{speed:12,.{int(speed < 100)}f}" for speed in speeds)
    print(f"{case.name:40}{columns:>36} {ratio:6.2f}x", flush=True)
    return ratio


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
    print(f"{'':40}{'PIL':>12}{'tensors':>12}{'Yoke':>12} {'speed':>7}")
    is_met = min(measure(case, arguments.rounds) for case in cases) >= TARGET_RATIO
    print(f"target of {TARGET_RATIO}x: {'met' if is_met else 'MISSED'}")
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
