"""Tests each of CIFAR's downloads, and the resizing and augmentation of stored images."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

pytest.importorskip("torchvision")

from torchvision.transforms import functional

from tests.support.datasets import cifar, cifar_data, load, put, python2_pickle, write_job
from tests.support.project import DEADLINE_S, YOKE

IMAGES, LABELS = cifar_data(36)
PIXELS = torch.tensor(IMAGES) / 255


def python3(protocol, images=np.asarray, labels=np.ndarray.tolist, key=str.encode):
    return lambda x, y: pickle.dumps({key("labels"): labels(y), key("data"): images(x)}, protocol)


DOWNLOADS = {
    "binary": None,
    "python": python2_pickle,
    **{f"saved again in protocol {protocol}": python3(protocol) for protocol in range(2, 6)},
    "with an array of labels": python3(4, labels=np.asarray, key=str),
    "with numpy's integers": python3(2, labels=list),
    "in fortran order": python3(5, images=np.asfortranarray),
}


@pytest.fixture(autouse=True)
def _job(project):
    write_job(project, "format: cifar, train: ., valid: .")


@pytest.mark.parametrize("download", DOWNLOADS)
def test_every_download_gives_the_same_samples(project, download):
    folder = cifar(project.folder, IMAGES, LABELS, DOWNLOADS[download])
    for split, part in [("train", slice(30)), ("valid", slice(30, 36))]:
        for words in [[], [f"data.{split}={folder}/"]]:
            x, y = load(project, split, *words)
            torch.testing.assert_close(x, PIXELS[part])
            assert y.tolist() == LABELS[part].tolist()


def test_python_reads_the_same_from_our_python_2_pickle():
    batch = pickle.loads(python2_pickle(IMAGES.reshape(36, -1), LABELS), encoding="bytes")
    assert batch[b"data"].tobytes() == IMAGES.tobytes()
    assert batch[b"labels"] == LABELS.tolist()


def test_cifar_100_has_its_fine_labels(project):
    fine, rows = np.arange(36) + 64, IMAGES.reshape(36, -1)
    records = np.c_[LABELS.astype("u1"), fine.astype("u1"), rows].tobytes()
    batch = {b"coarse_labels": LABELS.tolist(), b"fine_labels": fine.tolist(), b"data": rows}
    put(project.folder, {"a/train.bin": records, "b/cifar-100-python/train": pickle.dumps(batch)})
    for path in ["a", "b", "a/train.bin"]:
        x, y = load(project, "train", f"data.train={path}", "data.valid=null")
        torch.testing.assert_close(x, PIXELS)
        assert y.tolist() == fine.tolist()


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_bad_downloads_are_named_and_no_pickle_is_run(project):
    assert "holds no unpacked CIFAR" in project.refuses("train", "job.yaml")
    put(project.folder, {"cifar-10-python.tar.gz": b"\x1f\x8b"})
    assert "tar xf" in project.refuses("train", "job.yaml", "data.train=cifar-10-python.tar.gz")
    folder = cifar(project.folder, IMAGES, LABELS, python2_pickle)
    rows = IMAGES.reshape(36, -1)
    for contents, cause in [
        (pickle.dumps(Payload()), "not a dictionary"),
        (pickle.dumps({"labels": [1], "data": Payload()}), "not an array"),
        (python2_pickle(rows, LABELS)[:5000], "truncated"),
        (python2_pickle(rows, LABELS[1:]), "for each of 35 labels"),
        (python2_pickle(rows, LABELS + 4), "image 1 has the label 11"),
        (b"<html>", "not a pickle"),
    ]:
        put(folder, {"data_batch_3": contents})
        said = project.refuses("train", "job.yaml")
        assert "data_batch_3: " in said
        assert cause in said
    assert not (project.folder / "ran").exists()
    put(cifar(project.folder, IMAGES, LABELS), {"test_batch.bin": bytes(5000)})
    assert "test_batch.bin: it is truncated" in project.refuses("train", "job.yaml")


@pytest.mark.parametrize(("download", "ending"), [("binary", ".bin"), ("python", "")])
def test_a_download_that_lacks_a_training_batch_stops_the_job(project, download, ending):
    folder = cifar(project.folder, IMAGES, LABELS, DOWNLOADS[download])
    for name in [f"data_batch_5{ending}", f"data_batch_1{ending}"]:
        (folder / name).unlink()
        said = project.refuses("train", "job.yaml")
        assert f"{folder.name} is incomplete: it has no {name}\n" in said
        assert "unpack the download again" in said
    _, y = load(project, "train", f"data.train={folder}/data_batch_2{ending}")
    assert y.tolist() == LABELS[6:12].tolist()


@pytest.mark.parametrize("size", [224, 45, 9])
def test_resizing_is_torchvisions_rounded_to_bytes(project, size):
    cifar(project.folder, IMAGES, LABELS)
    x, _ = load(project, "valid", f"data.size={size}", "data.mean=0.5,0.4,0.3", "data.std=0.5")
    wanted = functional.normalize(functional.resize(PIXELS[30:], size), [0.5, 0.4, 0.3], [0.5])
    half_a_byte = 0.501 / 255 / 0.5
    torch.testing.assert_close(x, wanted, atol=half_a_byte, rtol=0)
    pixels = (x * 0.5 + torch.tensor([0.5, 0.4, 0.3])[:, None, None]) * 255
    torch.testing.assert_close(pixels, pixels.round(), atol=1e-3, rtol=0)


def test_a_crop_is_of_the_image_padded_with_four_black_pixels(project):
    cifar(project.folder, IMAGES, LABELS)
    x, _ = load(project, "train", "data.augment=flip,crop", "data.mean=0.5")
    found = []
    for sample, padded in zip(x + 0.5, functional.pad(PIXELS[:30], 4), strict=True):
        [way] = (
            (top, left, flips)
            for top, left, flips in np.ndindex(9, 9, 2)
            if (padded[:, top : top + 32, left : left + 32].flip([2] * flips) - sample).abs().max()
            < 1e-6
        )
        found.append(way)
    assert np.min(found, axis=0).tolist() == [0, 0, 0]
    assert np.max(found, axis=0).tolist() == [8, 8, 1]


@pytest.mark.parametrize("channels", [1, 6])
def test_arrays_are_resized_too(project, channels):
    x = np.random.default_rng(0).normal(size=(4, channels, 12, 18)).astype("f4")
    project.save(x=x, y=np.arange(4), flat=x.reshape(4, -1))
    write_job(project, "format: npy, train: {x: x.npy, y: y.npy}, size: 8", model="mlp")
    wanted = functional.center_crop(functional.resize(torch.tensor(x), 8), 8)
    torch.testing.assert_close(load(project, "train")[0], wanted)
    said = project.refuses("train", "job.yaml", "data.train.x=flat.npy")
    assert "`data.size` is for images" in said


def peak_mib(project, *words):
    """Of the largest process that the command starts."""
    command = [sys.executable, "-c", MEASURE, YOKE, *words]
    return int(subprocess.check_output(command, cwd=project.folder, timeout=DEADLINE_S)) / 1024


MEASURE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def test_data_larger_than_the_budget_does_not_become_resident(project):
    count = 60000  # 176 MiB of holes, in either format.
    with (project.folder / "data_batch_1.bin").open("wb") as file:
        file.truncate(count * 3073)
    np.lib.format.open_memmap(project.folder / "x.npy", "w+", "f4", (count, 3, 16, 16))
    project.save(y=np.zeros(count, "u1"))
    arrays = ["data.format=npy", "data.train=null", "data.train={x: x.npy, y: y.npy}"]
    for words in [["data.train=data_batch_1.bin"], arrays]:
        job = ["model=mlp", "data.valid=null", "batch=2000", "--memory=100MiB", "--overwrite"]
        assert peak_mib(project, "train", "job.yaml", *job, *words) < 100
        assert sum(step["samples"] for step in project.metrics()) == count
