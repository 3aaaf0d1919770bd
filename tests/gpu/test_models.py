"""These tests compare a step of each larger model on emulated GPUs with the CPU backend's."""

import re

import numpy as np
import pytest

from tests.gpu.conftest import TESTED
from tests.support.project import CLASSES

ONE_STEP = ["steps=1", "optimizer={name: sgd, lr: 0.01}", "data.valid=null", "label_smoothing=0.1"]


def assert_the_cpus_step(project, env, words, tolerance):
    """The tolerance is a fraction of the update."""
    project.train(*words, "--device=cpu", "output=cpu")
    assert "worker-1: warning" not in project.train(*words, "--device=cuda", env=env).stderr
    [first_checkpoint] = project.folder.glob("cpu/checkpoints/step-*0")
    start, cpu, ours = map(project.weights, [first_checkpoint, "cpu", "out"])

    def distance(other, names):
        return sum((other[name] - cpu[name]).square().sum() for name in names) ** 0.5

    trained = [name for name in cpu if not re.search("running_|num_batches", name)]
    assert distance(ours, cpu) <= tolerance * distance(start, trained)
    loss = project.metrics(output="cpu")[0]["loss"]
    assert project.metrics()[0]["loss"] == pytest.approx(loss, rel=tolerance / 10)


@pytest.mark.parametrize(
    ("name", "seed", "kernels"),
    [
        ("resnet18", 15, TESTED),
        ("mobilenet_v2", 96, "plain"),
        ("efficientnet_b0", 0, TESTED),
    ],
)
def test_a_step_of_an_image_model(project, host, name, seed, kernels):
    """In so small a batch, one late ReLU that rounds the other way moves the update by over 1%, in
    PyTorch too. With these seeds no ReLU's input is within 5e-6 of zero, in fp64.
    """
    random = np.random.default_rng(seed)
    project.save(x=random.normal(size=(6, 3, 33, 33)).astype("f4"), y=np.arange(6) % CLASSES)
    words = [f"model={name}", "batch=6", "slice=6", *ONE_STEP]
    # Checking graphs takes five more passes, so only the model with the most operators does it.
    graphs = {"YOKE_CUDA_GRAPHS": "1" if name == "efficientnet_b0" else "0"}
    assert_the_cpus_step(project, host.env("86", kernels) | graphs, words, 5e-3)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 0.01)])
def test_a_step_of_the_lstm(project, host, precision, tolerance):
    (project.folder / "text").write_text("the quick brown fox, " * 10)
    (project.folder / "job.yaml").write_text(
        "model: {name: lstm, embedding: 12, hidden: 40, dropout: 0.1}\n"
        "data: {format: text, train: text, length: 10}\nbatch: 7\nslice: 2\noutput: out\n"
    )
    words = [f"precision={precision}", *ONE_STEP]
    assert_the_cpus_step(project, host.env("70,86", TESTED), words, tolerance)
