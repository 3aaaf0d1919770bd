"""Compares training in exact mode with PyTorch, from the same initial weights."""

import gzip
import os
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.support import oracle
from tests.support.comparison import CHANNELS, OPTIMIZERS, SCHEDULES, TOLERANCE, Comparison
from tests.support.project import CLASSES, ROOT

CLUSTERS = [(1, 1), (3, 1), (1, 2), (3, 2)]


@pytest.mark.parametrize("clips", [False, True], ids=["unclipped", "clipped"])
@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("model", CHANNELS)
def test_every_cluster_gives_pytorchs_result(project, model, optimizer, schedule, clips):
    """Each case runs on one cluster. The clusters rotate so that every pair of an optimizer and a
    schedule meets all four, as does each optimizer or schedule with each model, clipped and not."""
    settings = OPTIMIZERS[optimizer] | ({"clip_norm": 0.8} if clips else {})
    comparison = Comparison(project, model, settings, SCHEDULES[schedule])
    assert max(step["grad_norm"] for step in comparison.steps) > 1, "clipping would do nothing"
    turn = list(CHANNELS).index(model) + 2 * clips
    turn += list(OPTIMIZERS).index(optimizer) + list(SCHEDULES).index(schedule)
    workers, servers = CLUSTERS[turn % len(CLUSTERS)]
    comparison.check("--workers", workers, "--servers", servers)
    assert len(project.metrics()[0]["workers"]) == workers


@pytest.mark.parametrize(
    ("batch", "slice_size"),
    [(34, 34), (51, 2), (500, 16), (5, 1)],
    ids=["lone_last_sample", "odd_batch_in_pairs", "batch_over_data", "slices_of_one"],
)
@pytest.mark.parametrize("model", CHANNELS)
def test_awkward_sizes(project, model, batch, slice_size):
    sgd, constant = OPTIMIZERS["sgd"] | {"lr": 0.01}, SCHEDULES["constant"]
    Comparison(project, model, sgd, constant, batch, slice_size).check("--workers", 3)


@pytest.mark.parametrize("model", CHANNELS)
def test_the_reference_backend(project, model):
    comparison = Comparison(project, model, OPTIMIZERS["adamw"], SCHEDULES["one_cycle"])
    comparison.check("--device", "reference", "--workers", 2)


@pytest.mark.parametrize(("ours", "onednn"), [("sse2", "SSE41"), ("avx2", "AVX2")])
def test_older_processors(project, ours, onednn):
    if ours not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip(f"this processor has no {ours}")
    comparison = Comparison(project, "cnn", OPTIMIZERS["adamw"], SCHEDULES["one_cycle"])
    comparison.check(env=os.environ | {"YOKE_SIMD": ours, "ONEDNN_MAX_CPU_ISA": onednn})


def test_dropout_does_not_depend_on_the_cluster(project):
    project.train("output=none")
    project.train("model.dropout=0.5", "output=one")
    project.train("model.dropout=0.5", "output=three", "--workers", 3, "--servers", 2)
    torch.testing.assert_close(
        project.weights("one"), project.weights("three"), atol=TOLERANCE, rtol=0
    )
    assert project.metrics(output="one")[0]["loss"] != project.metrics(output="none")[0]["loss"]


def test_initial_weights_are_drawn_as_pytorch_draws_them(project):
    project.train("optimizer.lr=0", "steps=1", "model.hidden=[300]")
    theirs = oracle.build_model((3, 9, 10), CLASSES, [300], (16, 32))
    for name, expected in theirs.named_parameters():
        if expected.numel() > 200:
            ours = project.weights()[name]
            assert ours.abs().max().item() == pytest.approx(expected.abs().max().item(), rel=0.05)
            assert ours.std().item() == pytest.approx(expected.std().item(), rel=0.15)


def read_fashion(name, offset):
    folder = os.environ.get("YOKE_FASHION_MNIST", "/usr/share/datasets/fashion-mnist")
    contents = gzip.decompress(Path(folder, name).read_bytes())
    return np.frombuffer(bytearray(contents), np.uint8, offset=offset)


def test_the_quickstart_reaches_its_accuracy_and_pytorch_loads_its_model(project):
    result = project.run("--workers", 2, program=ROOT / "deploy/quickstart.sh")
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith("batch 128 = 4 slices of 32 over 2 workers\n")

    model = oracle.build_model((1, 28, 28), 10, [128], (16, 32))
    model.load_state_dict(project.weights("runs/fashion-mnist"), strict=True)
    images = read_fashion("t10k-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28).astype("f4")
    labels = read_fashion("t10k-labels-idx1-ubyte.gz", 8)
    theirs = oracle.score(model, (images / 255 - 0.286) / 0.353, labels)
    ours = project.metrics("valid", "runs/fashion-mnist")[-1]
    assert theirs["accuracy"] >= 0.905
    assert ours["loss"] == pytest.approx(theirs["loss"], abs=TOLERANCE)
