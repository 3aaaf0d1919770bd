"""Each model's example job runs as it is written, on little data and at a small size."""

import json

import pytest
from safetensors.torch import save_file

pytest.importorskip("torchvision")

from tests.support.datasets import cifar, cifar_data, pets
from tests.support.models import CharacterModel, build_image_model
from tests.support.project import ROOT


def train(project, example, *words):
    result = project.run("train", ROOT / "examples" / f"{example}.yaml", "output=out", *words)
    assert result.returncode == 0, result.stderr
    assert "warning" not in result.stderr
    assert project.metrics("valid")[-1]["step"] == len(project.metrics())


def predict(project, *words):
    result = project.run("predict", "out/job.yaml", "--weights=out/model.safetensors", *words)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("name", ["resnet18", "resnet34", "resnet50", "mobilenet_v2"])
def test_the_examples_on_photos(project, name):
    pets(project.folder / "pets")
    words = ["data.train=pets", "data.valid=pets", "data.size=32"]
    if name == "mobilenet_v2":
        words += ["epochs=2", "schedule.warmup=1"]
    else:
        save_file(build_image_model(name, 1000).state_dict(), project.folder / "start.safetensors")
        words.append("model.weights=start.safetensors")
    train(project, f"{name.removesuffix('_v2')}-photos", *words)
    build_image_model(name, 2).load_state_dict(project.weights(), strict=True)
    top = json.loads(predict(project, "--json", "pets/cat/0.jpg"))["top"]
    assert {entry["class"] for entry in top} == {"cat", "dog"}


def test_the_example_on_cifar(project):
    folder = cifar(project.folder, *cifar_data(36))
    words = [f"data.train={folder}", f"data.valid={folder}", "data.size=32", "epochs=2"]
    train(project, "efficientnet-cifar", *words, "--memory=1GiB")
    build_image_model("efficientnet_b0", 10).load_state_dict(project.weights(), strict=True)


def test_the_example_on_text(project):
    (project.folder / "text").write_text("abc déf\n" * 4000)
    train(project, "lstm-text", "data.train=text", "data.valid=text", "model.hidden=64")
    CharacterModel(8, hidden=64).load_state_dict(project.weights(), strict=True)
    assert predict(project, "--temperature=0", "--length=11", "abc d").startswith(
        "abc déf\nabc déf"
    )
