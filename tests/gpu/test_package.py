"""Tests the archive from deploy/package.sh, and its yoke-gpu-check on the fake CUDA."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.gpu.conftest import BUILDS, FAKE_CUDA_LIBRARY, TESTED
from tests.support.project import ROOT


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("some where")
    env = os.environ | {"XZ_OPT": "-1"}  # Much quicker, and only larger.
    subprocess.run([ROOT / "deploy/package.sh"], cwd=folder, env=env, check=True, timeout=900)
    assert (folder / "yoke.tar.xz").stat().st_size < 30e6
    subprocess.run(["tar", "xf", "yoke.tar.xz"], cwd=folder, check=True, timeout=120)
    return (folder / "yoke").rename(folder / "moved")


def test_the_archive_bundles_all_but_the_system_libraries(project, unpacked):
    for program in [*unpacked.glob("bin/*"), unpacked / "lib/libyoke.so"]:
        listed = subprocess.check_output(["ldd", program], text=True, timeout=60)
        for name, path in re.findall(r"(\S+) => (.*) \(0x", listed):
            is_system_library = re.match(r"lib(c|m|dl|rt|pthread|resolv|stdc\+\+|gcc_s)\.", name)
            assert is_system_library or path.startswith(str(unpacked)), name
    assert any(unpacked.glob("lib/yoke/libzmq*.so.5"))
    assert any(unpacked.glob("share/yoke/licences/libzmq*"))
    for build in BUILDS:
        is_built = (ROOT / "bazel-bin/kernels/cuda" / build).exists()
        assert (unpacked / "lib/yoke" / build).exists() == is_built
    assert not any(path.name == FAKE_CUDA_LIBRARY.name for path in unpacked.rglob("*"))
    project.train(program=unpacked / "bin/yoke", env={})


def test_the_archive_has_every_module_of_the_pytorch_package(unpacked):
    def modules(folder):
        return {path.relative_to(folder) for path in folder.glob("yoke/**/*.py")}

    assert modules(unpacked / "share/yoke/python") == modules(ROOT / "python")


def run_check(project, unpacked, env, *words):
    env = env | {"TMPDIR": str(project.folder)}
    result = project.run("--tiny", *words, program=unpacked / "bin/yoke-gpu-check", env=env)
    assert not any(project.folder.glob("yoke-gpu-check-*"))
    rows = re.findall(r"^(\w\w\d\d)  +(.*)$", result.stdout, re.MULTILINE)
    return result, {precision: re.split("  +", cells) for precision, cells in rows}


def test_the_check_fills_its_table(project, host, unpacked):
    result, rows = run_check(
        project, unpacked, host.env("86,70") | {"PYTHONPATH": ""}, "--python", sys.executable
    )
    assert result.returncode == 0, result.stdout
    assert [row[0] for row in rows.values()] == [
        "ok, 2 GPUs",
        "ok, 1 GPU",
        "ok, 1 GPU",
        "ok, 2 GPUs",
    ]
    for row in rows.values():
        assert re.fullmatch(r"ok, within \S+ NCCL [\d,]+ [\d,]+ [\d.]+x", " ".join(row[1:6]))
    assert [cell.startswith("ok, within ") for cell in rows["fp32"][6:]] == [True, True]
    assert "Emulated 70" in result.stdout


def test_the_check_says_what_it_could_not_run(project, host, unpacked):
    result, rows = run_check(project, unpacked, host.env("61"), "--python", "nonesuch")
    assert result.returncode == 0, result.stdout
    assert rows["tf32"] == rows["bf16"] == ["-"] * 8
    assert rows["fp32"][4:] == ["-"] * 4
    assert "PyTorch was not timed" in result.stdout


def test_the_check_fails_on_a_wrong_backend(project, host, unpacked):
    env = host.with_mutant("no_weight_transpose").env("61")
    result, rows = run_check(project, unpacked, env, "--python", "nonesuch")
    assert result.returncode == 1
    assert rows["fp32"][:2] == rows["fp16"][:2] == ["FAILED", "FAILED"]
    assert "conv/colour in fp32" in result.stdout


def test_the_check_fails_on_a_wrong_kernel_that_training_does_without(project, host, unpacked):
    env = host.with_mutant("norm_ignores_activation").env("61", TESTED)
    result, rows = run_check(project, unpacked, env, "--python", "nonesuch")
    assert result.returncode == 1
    assert rows["fp32"][0] == "FAILED"
    assert rows["fp32"][1].startswith("ok, within")
    assert "batch_norm/relu in fp32" in result.stdout
    assert "using plain kernels for batch_norm," in result.stdout


def test_the_check_without_a_gpu(project, unpacked):
    result, rows = run_check(project, unpacked, dict(os.environ))
    assert (result.returncode, rows) == (2, {})
    assert "NVIDIA" in result.stderr


def run_long(project, unpacked, *words, **variables):
    """Runs the check on the CPU. Returns the result, and the cells of each row."""
    env = os.environ | {"TMPDIR": str(project.folder), "PYTHONPATH": ""} | variables
    result, _ = run_check(
        project, unpacked, env, "--device=cpu", "--python", sys.executable, *words
    )
    table = result.stdout.partition("samples/s")[2].partition("\n\n")[0].splitlines()[1:]
    return result, {name: cells for name, *cells in map(str.split, table)}


def test_the_long_run_times_every_row_beside_pytorch(project, unpacked):
    if not (find_spec("torchvision") and find_spec("transformers")):
        pytest.skip("torchvision or transformers is not installed")
    result, rows = run_long(project, unpacked, "--long")
    assert result.returncode == 0, result.stdout + result.stderr
    usage = project.run("--help", program=unpacked / "bin/yoke-gpu-check").stdout
    assert list(rows) == re.split(r",\s+", usage.partition("rows alone: ")[2].strip())
    for name, cells in rows.items():
        assert re.fullmatch(r"[\d,]+ [\d,]+ [\d.]+x", " ".join(cells[:3])), result.stdout
        assert (cells[5] != "-") == name.startswith(("resnet", "mobilenet", "efficientnet"))
    assert result.stdout.endswith("10 timed, 0 skipped\n")


def test_the_long_run_skips_a_row_without_its_library_and_fails_with_yoke(project, unpacked):
    (project.folder / "sitecustomize.py").write_text(
        "import subprocess, sys\n"
        "sys.modules.update(transformers=None, torchvision=None)\n"
        "start = subprocess.Popen.__init__\n"
        "subprocess.Popen.__init__ = lambda self, words, **options: start(\n"
        "    self, [*words, 'batch=0'] if 'job.yaml' in words else words, **options)\n"
    )
    result, rows = run_long(
        project, unpacked, "--rows=package-bert,lstm", PYTHONPATH=str(project.folder)
    )
    assert result.returncode == 1
    assert {name: cells[0] for name, cells in rows.items()} == {
        "package-bert": "skipped",
        "lstm": "FAILED",
    }
    assert "has no transformers" in result.stdout
    assert "batch" in result.stdout.partition("yoke had said")[2]


@pytest.mark.parametrize(
    ("words", "message"),
    [(["--rows=vgg"], "choose from resnet50"), (["--long", "--python=nonesuch"], "--python")],
)
def test_the_long_run_refuses_bad_flags(project, unpacked, words, message):
    result, rows = run_long(project, unpacked, *words)
    assert (result.returncode, rows) == (2, {})
    assert message in result.stderr
