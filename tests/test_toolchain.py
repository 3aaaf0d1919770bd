"""How the scripts choose a toolchain, get the quickstart's data and check licences."""

import gzip
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.project import ROOT

ORDINARY_PROGRAMS = """basename cat cp curl dirname env flock grep gzip head mkdir mktemp mv
    realpath rm sed sha256sum xargs"""
FASHION_MNIST = Path(os.environ.get("YOKE_FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
FETCH = "source deploy/fashion_mnist.sh; echo $YOKE_FASHION_MNIST"


class Machine:
    """Runs scripts with a PATH that has no package manager, other than those that a test adds."""

    def __init__(self, folder):
        self.folder = folder
        for name in ORDINARY_PROGRAMS.split():
            (folder / name).symlink_to(shutil.which(name) or name)

    def add(self, name, script):
        (self.folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / name).chmod(0o755)

    def run(self, script, **variables):
        command = [
            shutil.which("bash"),
            "-c",
            f"set -euo pipefail; source deploy/common.sh; {script}",
        ]
        env = {"HOME": str(self.folder), "PATH": str(self.folder)} | variables
        return subprocess.run(
            command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=60
        )

    def fetch(self, mirror):
        """As on a machine where Debian's package is not installed."""
        hidden = "source <(sed s,/usr/share/datasets,/nonesuch, deploy/fashion_mnist.sh)"
        return self.run(
            f"{hidden}; echo $YOKE_FASHION_MNIST", YOKE_FASHION_MNIST_URL=mirror.as_uri()
        )


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_conda_is_chosen_unless_the_machine_has_a_toolchain(machine):
    assert machine.run("echo $YOKE_TOOLCHAIN").stdout == "conda\n"
    assert machine.run("echo $YOKE_TOOLCHAIN", YOKE_BAZEL="bazel").stdout == "system\n"
    machine.add("dpkg-query", "printf installed")
    assert machine.run("echo $YOKE_TOOLCHAIN").stdout == "system\n"
    assert "set it to system or conda" in machine.run("", YOKE_TOOLCHAIN="gcc").stderr


def test_a_missing_conda_is_named_with_a_remedy(machine):
    result = machine.run("need_build_packages")
    assert result.returncode == 1
    assert "needs micromamba, mamba or conda on PATH; load your cluster's module" in result.stderr


def test_an_environment_is_made_again_only_if_it_failed_or_its_packages_changed(machine):
    machine.add("chmod", "")
    machine.add("shell-function", 'echo "$@" >>"$HOME/calls"; mkdir "$5"; [ -z "$FAIL" ]')
    variables = {"CONDA_EXE": str(machine.folder / "shell-function")}
    assert machine.run("need_environment ~/e true a", FAIL="1", **variables).returncode == 1
    for packages in ["a", "a", "a b"]:
        assert machine.run(f"need_environment ~/e true {packages}", **variables).returncode == 0
    calls = (machine.folder / "calls").read_text()
    assert re.findall(r"--override-channels -c conda-forge (.*)", calls) == ["a", "a", "a b"]


@pytest.mark.skipif(not shutil.which("curl"), reason="there is no curl")
def test_a_wrong_or_missing_download_is_not_kept(machine):
    mirror = machine.folder / "mirror"
    mirror.mkdir()
    for _ in range(2):
        result = machine.fetch(mirror)
        assert result.returncode == 1
        assert "and set YOKE_FASHION_MNIST to that folder" in result.stderr
        assert not any((machine.folder / ".cache/yoke/fashion-mnist").iterdir())
        (mirror / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(b"other"))


@pytest.mark.skipif(not shutil.which("curl"), reason="there is no curl")
def test_fashion_mnist_is_downloaded_once(machine):
    folder = machine.folder / ".cache/yoke/fashion-mnist"
    assert machine.fetch(FASHION_MNIST).stdout == f"{folder}\n"
    assert machine.fetch(machine.folder / "gone").stdout == f"{folder}\n"
    assert machine.run(FETCH, YOKE_FASHION_MNIST=str(folder)).stdout == f"{folder}\n"
    assert "lacks some" in machine.run(FETCH, YOKE_FASHION_MNIST=str(machine.folder)).stderr


@pytest.mark.parametrize(
    ("licence", "status"), [("LGPL-2.1-or-later", 0), ("GPL-2.0-only", 1), ("MIT AND GPL-3.0", 1)]
)
def test_a_library_under_the_gpl_is_not_bundled(machine, licence, status):
    toolchain = machine.folder / ".cache/yoke/toolchain"
    for folder in ["conda-meta", "lib", "licences/a-1"]:
        (toolchain / folder).mkdir(parents=True)
    (toolchain / "licences/a-1/COPYING").touch()
    record = {"files": ["lib/liba.so.1"], "license": licence}
    (toolchain / "conda-meta/a-1.json").write_text(json.dumps(record, indent=2))
    result = machine.run("source deploy/bundle.sh; ship_conda_licence liba.so.1 ~/shipped")
    assert result.returncode == status, result.stderr
    assert (machine.folder / "shipped/a-1/COPYING").exists() == (status == 0)
    assert ("must not be bundled" in result.stderr) == (status == 1)
