"""The wheel and the archive of deploy/release.sh, on glibc 2.28. run.sh runs these tests."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.portable import machines
from tests.portable.machines import DEADLINE_S, OldHost, give_to_user, records
from tests.support.project import ROOT
from yoke import __version__

WHEEL = f"yoke-{__version__}-py3-none-manylinux_2_28_x86_64.whl"
ARCHIVE = f"yoke-{__version__}-linux-x86_64.tar.xz"
PYTHON = "/opt/python/bin/python"
OLD_RUNTIME_FIRST = {"LD_PRELOAD": "/lib64/libgcc_s.so.1:/lib64/libstdc++.so.6"}

# Trains as a notebook does, and prints the files that the process has loaded.
SCRIPT = """\
import os, torch, yoke

model = torch.nn.Linear(4, 1)
dataset = [(x, x.sum(0, keepdim=True)) for x in torch.randn(64, 4)]
job = yoke.join(model, torch.optim.SGD(model.parameters(), lr=0.1), batch=8, epochs=2)
for x, y in job.batches(dataset):
    job.backward(torch.nn.functional.mse_loss(model(x), y))
print(os.getuid(), os.confstr("CS_GNU_LIBC_VERSION"), "Yoke", yoke.__version__)
print(open("/proc/self/maps").read())
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    if "YOKE_RELEASE" in os.environ:
        return Path(os.environ["YOKE_RELEASE"])
    folder = tmp_path_factory.mktemp("release")
    subprocess.run([ROOT / "deploy/release.sh", folder], check=True, timeout=DEADLINE_S)
    return folder


class Installation:
    """Yoke on an old host. `tree` and `program` are paths inside that host."""

    def __init__(self, host, release, kind):
        self.host = host
        if kind == "wheel":
            shutil.copy(release / WHEEL, host.home)
            host.run(PYTHON, "-m", "venv", "--system-site-packages", "--without-pip", "venv")
            self.python, self.program = "/home/venv/bin/python", "/home/venv/bin/yoke"
            host.run(self.python, "-m", "pip", "install", "--no-index", WHEEL)
            self.tree = "/home/venv/lib/python3.11/site-packages/yoke/_native"
            self.variables = {}
        else:
            subprocess.run(["tar", "xf", release / ARCHIVE], cwd=host.home, check=True, timeout=600)
            give_to_user(host.home)
            self.tree, self.python, self.program = "/home/yoke", PYTHON, "/home/yoke/bin/yoke"
            self.variables = {"PYTHONPATH": "/home/yoke/share/yoke/python"}
        self.files = host.root / self.tree.lstrip("/")

    def run(self, *words, **variables):
        return self.host.run(*words, **self.variables, **variables)


@pytest.fixture(params=["wheel", "archive"])
def installed(request, release, tmp_path):
    yield Installation(OldHost(tmp_path), release, request.param)
    shutil.rmtree(tmp_path)


def test_it_has_both_cuda_builds_and_every_licence(installed):
    libraries = installed.files / "lib/yoke"
    loader = ["/lib64/ld-linux-x86-64.so.2", "--list"]
    for major in (12, 13):
        words = ["readelf", "--dynamic", "--version-info", libraries / f"libyoke_cuda{major}.so"]
        needs = subprocess.check_output(words, text=True, timeout=60)
        assert f"libcublas.so.{major}" in needs
        assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", needs))) <= 28
        assert not re.search(r"GLIBCXX|libstdc\+\+\.so", needs)
    licences = installed.files / "share/yoke/licences"
    rows = re.findall(
        r"^(lib\S+) +(\S+) of conda-forge: (.+)", (licences / "README").read_text(), re.M
    )
    assert {name for name, _, _ in rows} == {path.name for path in libraries.glob("*-yoke.so*")}
    assert any(name.startswith("libgomp") and "GCC" in licence for name, _, licence in rows)
    for name, package, licence in rows:
        assert any((licences / package).iterdir()), name
        assert not re.search(r"\bGPL", licence) or "GCC-exception" in licence, name
    for program in ["bin/yoke", "bin/yoke-gpu-check", "lib/libyoke.so"]:
        assert "not found" not in installed.run(*loader, f"{installed.tree}/{program}").stdout


def test_it_trains_the_quickstart_with_no_cxx_runtime(installed):
    assert installed.run(installed.program, "--version").stdout == f"yoke {__version__}\n"
    job = f"{installed.tree}/share/yoke/examples/fashion-mnist.yaml"
    installed.run(installed.program, "train", job, "--workers=2", *machines.QUICKSTART_SETTINGS)
    scores = records(installed.host.home / "runs/fashion-mnist", "valid")
    assert scores[-1]["accuracy"] >= machines.QUICKSTART_ACCURACY


def test_it_trains_a_pytorch_example_with_an_old_cxx_runtime(installed):
    installed.host.add_old_cxx_runtime()
    lines = "\n".join(f"w{n % 5} w{n % 3}" for n in range(256))
    (installed.host.home / "a").write_text(lines)
    (installed.host.home / "b").write_text(lines.upper())
    example = f"{installed.tree}/share/yoke/examples/pytorch/translation"
    settings = ["epochs=6", "batch=64", "optimizer.lr=0.01", "schedule.warmup=5", "output=out"]
    script = [installed.python, f"{example}.py", "a", "b", "--width=32", "--layers=1", "--heads=2"]
    words = ["train", f"{example}.yaml", *settings, "--workers=2", "--", *script]
    installed.run(installed.program, *words, **OLD_RUNTIME_FIRST)
    losses = [step["loss"] for step in records(installed.host.home / "out", "step")]
    assert len(losses) == 24
    assert losses[-1] < losses[0] / 2


def test_it_shares_a_python_process_with_an_old_cxx_runtime(installed):
    installed.host.add_old_cxx_runtime()
    assert b"GLIBCXX_3.4.26" not in (installed.host.root / "lib64/libstdc++.so.6").read_bytes()
    (installed.host.home / "train.py").write_text(SCRIPT)
    said = installed.run(installed.python, "train.py", **OLD_RUNTIME_FIRST).stdout
    assert f"65534 glibc 2.28 Yoke {__version__}\n" in said
    assert set(re.findall(r"/\S*libstdc\+\+\S*", said)) == {
        "/lib64/libstdc++.so.6",
        f"{installed.tree}/lib/yoke/libstdc++-yoke.so.6",
    }
    assert len(records(installed.host.home / "runs/train", "step")) == 16
