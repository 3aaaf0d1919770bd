"""Tests the wheel and the sdist, and Yoke as pip installs it."""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest
import torch

import yoke
from tests.gpu.conftest import BUILDS, FAKE_CUDA_LIBRARY, LIBRARIES, Host
from tests.support.project import ROOT
from tests.support.scripts import JOB
from yoke import __version__ as VERSION
from yoke._joining import place

PIP = [sys.executable, "-m", "pip"]
SEARCH_VARIABLES = {"PYTHONPATH", "VIRTUAL_ENV", "CONDA_PREFIX", "YOKE_CUDA_PATH"}

SCRIPT = """\
import pathlib, torch, yoke

torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
dataset = [(x, x.sum(0, keepdim=True)) for x in torch.randn(103, 4)]
job = yoke.join(model)
for x, y in job.batches(dataset):
    job.backward(torch.nn.functional.mse_loss(model(x), y))
pathlib.Path("used").write_text(yoke.__file__ + "\\n" + open("/proc/self/maps").read())
"""


def plain(env=os.environ):
    """An environment that points to no checkout and to no Python's folders."""
    return {name: value for name, value in env.items() if name not in SEARCH_VARIABLES}


def run(*words, check=True, **options):
    options = {"capture_output": True, "text": True, "timeout": 900} | options
    result = subprocess.run(words, **options)
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("some where")
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def hatchling(work):
    """An environment in which the tests' Python can import hatchling."""
    words = ["install", "--retries=1", "--timeout=15", "--target", work / "tools", "hatchling"]
    if run(*PIP, *words, check=False).returncode != 0:
        pytest.skip("pip has no index from which to get hatchling")
    return plain() | {"PYTHONPATH": str(work / "tools")}


@pytest.fixture(scope="module")
def wheel(work, hatchling):
    (work / "tmp").mkdir()
    run(*PIP, "wheel", "--wheel-dir", work, ROOT, env=os.environ | {"TMPDIR": str(work / "tmp")})
    assert not any(work.glob("tmp/yoke-*"))
    return work / f"yoke-{VERSION}-py3-none-linux_x86_64.whl"


@pytest.fixture(scope="module")
def venv(work, wheel):
    folder = work / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    run(*PIP, "--python", folder / "bin/python", "install", "--no-index", wheel, env=plain())
    return folder


@pytest.fixture(scope="module")
def package(venv):
    return next(venv.glob("lib/python3*/site-packages/yoke"))


@pytest.fixture(scope="module")
def sources(work, hatchling):
    """The sdist, unpacked."""
    run(sys.executable, "-m", "hatchling", "build", "-tsdist", "-d", work, cwd=ROOT, env=hatchling)
    with tarfile.open(work / f"yoke-{VERSION}.tar.gz") as sdist:
        assert all(member.isfile() for member in sdist)
    run("tar", "xf", f"yoke-{VERSION}.tar.gz", cwd=work)
    return work / f"yoke-{VERSION}"


def test_the_wheel_bundles_all_but_the_system_libraries(wheel, package):
    assert wheel.stat().st_size < 50e6
    with zipfile.ZipFile(wheel) as archive:
        tops = {name.split("/")[0] for name in archive.namelist()}
    assert tops == {"yoke", f"yoke-{VERSION}.dist-info"}
    native = package / "_native"
    assert (package / "py.typed").exists()
    assert (native / "include/yoke.h").exists()
    origins = (native / "share/yoke/licences/README").read_text()
    package_name = re.search(r"^libzmq-yoke\S+ +(\S+)", origins, re.MULTILINE)[1]
    assert (native / "share/yoke/licences" / package_name).exists()
    for example in ROOT.glob("examples/pytorch/*.*"):
        assert (native / "share/yoke" / example.relative_to(ROOT)).exists()
    for build in BUILDS:
        is_built = (ROOT / "bazel-bin/kernels/cuda" / build).exists()
        assert (native / "lib/yoke" / build).exists() == is_built
    listed = run("ldd", *native.glob("bin/*"), native / "lib/libyoke.so", env={}).stdout
    for name, path in re.findall(r"(\S+) => (.*)", listed):
        is_system_library = re.match(r"lib(c|m|dl|rt|pthread|resolv|util)\.", name)
        assert is_system_library or path.startswith(str(native)), name


def test_the_library_binds_to_no_cxx_runtime_but_its_own(package):
    """The loader reports each symbol that it binds, with the host's runtime loaded first."""
    native = package / "_native"
    env = {"LD_PRELOAD": "libstdc++.so.6:libyoke.so", "LD_LIBRARY_PATH": native / "lib"}
    said = run("/bin/true", env=env | {"LD_BIND_NOW": "1", "LD_DEBUG": "bindings"}).stderr
    bindings = re.findall(r"binding file (.+) \[0\] to (.+) \[0\]: ", said)
    runtimes = {pair for pair in bindings if re.search(r"/lib(stdc\+\+|gcc_s)", pair[1])}
    assert any("/libzmq" in user for user, _ in runtimes)
    for user, runtime in runtimes:
        assert user.startswith(str(native)) == runtime.startswith(str(native)), (user, runtime)


def test_the_commands_need_no_pytorch(project, venv):
    assert project.run("--version", program=venv / "bin/yoke", env={}).stdout == f"yoke {VERSION}\n"
    script = "import importlib.metadata as m, yoke; print(m.version('yoke'), yoke.__version__)"
    assert (
        project.run("-c", script, program=venv / "bin/python", env={}).stdout.split()
        == [VERSION] * 2
    )
    project.train(program=venv / "bin/yoke", env={})
    assert len(project.metrics()) == 10
    project.refuses("train", "nonesuch.yaml", program=venv / "bin/yoke", env={})
    result = project.run("--help", program=venv / "bin/yoke-gpu-check", env={})
    assert "Usage: yoke-gpu-check" in result.stdout
    result = project.run("-c", "import yoke; yoke.join", program=venv / "bin/python", env={})
    assert "PyTorch is not installed\n  remedy: run `pip install torch`" in result.stderr


def test_the_installed_package_trains_a_script(project, venv, package):
    (project.folder / "job.yaml").write_text(JOB)
    (project.folder / "train.py").write_text(SCRIPT)
    env = plain() | {"PYTHONPATH": str(package.parent)}
    project.train("--", sys.executable, "train.py", program=venv / "bin/yoke", env=env)
    losses = [step["loss"] for step in project.metrics()]
    assert len(losses) == 10
    assert losses[-1] < losses[0]
    module, maps = (project.folder / "used").read_text().split("\n", 1)
    assert module == str(package / "__init__.py")
    assert str(package / "_native/lib/libyoke.so") in maps


@pytest.mark.skipif(
    not FAKE_CUDA_LIBRARY.exists(), reason="the fake CUDA needs a CUDA toolkit's headers"
)
@pytest.mark.parametrize(
    ("packages", "libraries"),
    [("target", "target/nvidia/cudnn/lib"), ("conda/lib/python3.12/site-packages", "conda/lib")],
)
def test_nvidias_libraries_are_found_without_activation(project, package, packages, libraries):
    host = Host(project.folder / "host")
    native = f"{packages}/yoke/_native"
    shutil.copytree(package / "_native", host.folder / native, ignore=lambda *_: BUILDS)
    host.install(f"{native}/lib/yoke", BUILDS[0])
    host.install(libraries, *LIBRARIES)
    options = {"program": host.folder / native / "bin/yoke", "env": plain(host.env("86,86"))}
    result = project.train("steps=1", "model=mlp", "--device", "cuda", **options)
    assert "summing with NCCL" in result.stderr


def test_the_sdist_has_the_sources_and_nothing_else(sources):
    def listed(*flags):
        return set(run("git", "ls-files", *flags, cwd=ROOT).stdout.splitlines())

    shipped = {str(path.relative_to(sources)) for path in sources.rglob("*") if path.is_file()}
    needed = {name for name in listed() - listed("-d") if not name.startswith((".ci", ".clang"))}
    assert needed <= shipped
    assert shipped - {"PKG-INFO"} <= listed("--cached", "--others", "--exclude-standard")
    assert os.access(sources / "deploy/wheel.sh", os.X_OK)


def test_a_missing_bazel_is_named_with_a_remedy(sources, hatchling, tmp_path):
    env = hatchling | {"YOKE_BAZEL": str(tmp_path / "nonesuch"), "TMPDIR": str(tmp_path)}
    env["YOKE_TOOLCHAIN"] = "system"
    words = [sys.executable, "-m", "hatchling", "build", "-twheel", "-d", tmp_path]
    result = run(*words, cwd=sources, env=env, check=False)
    assert result.returncode == 1
    assert "nonesuch; install Bazel 4 or 9, and set YOKE_BAZEL" in result.stderr
    assert "Traceback" not in result.stderr
    assert not any(tmp_path.iterdir())


def test_an_old_pytorch_is_named_with_a_remedy(monkeypatch):
    model = torch.nn.Linear(1, 1)
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.4.1+cu121"))
    with pytest.raises(yoke.Error, match=r"PyTorch 2\.4\.1\+cu121 is too old"):
        yoke.join(model)
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.10.0"))
    assert place(model, "cpu", None)[0].type == "cpu"
