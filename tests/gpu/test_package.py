"""The archive, and the check in it. Here the check meets only emulated cards."""

import os
import re
import subprocess
import sys

import pytest

from tests.gpu.conftest import BUILDS, DOUBLE
from tests.support.project import ROOT


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("some where")
    env = os.environ | {"XZ_OPT": "-1"}  # Much quicker, and only larger.
    subprocess.run([ROOT / "deploy/package.sh"], cwd=folder, env=env, check=True, timeout=900)
    assert (folder / "yoke.tar.xz").stat().st_size < 30e6
    subprocess.run(["tar", "xf", "yoke.tar.xz"], cwd=folder, check=True, timeout=120)
    return (folder / "yoke").rename(folder / "moved")


def test_the_archive_brings_all_but_the_hosts_own_libraries(project, unpacked):
    for program in [*unpacked.glob("bin/*"), unpacked / "lib/libyoke.so"]:
        listed = subprocess.check_output(["ldd", program], text=True, timeout=60)
        for name, path in re.findall(r"(\S+) => (.*) \(0x", listed):
            is_the_hosts = re.match(r"lib(c|m|dl|rt|pthread|resolv|stdc\+\+|gcc_s)\.", name)
            assert is_the_hosts or path.startswith(str(unpacked)), name
    assert (unpacked / "lib/yoke/libzmq.so.5").exists()
    assert any(unpacked.glob("share/yoke/licences/libzmq*"))
    for build in BUILDS:
        is_built = (ROOT / "bazel-bin/kernels/cuda" / build).exists()
        assert (unpacked / "lib/yoke" / build).exists() == is_built
    assert not any("double" in path.name for path in unpacked.rglob("*"))
    project.train(program=unpacked / "bin/yoke", env={})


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
    assert rows["fp32"][6].startswith("ok, within ")
    assert "Emulated 70" in result.stdout


def test_the_check_says_what_it_could_not_run(project, host, unpacked):
    result, rows = run_check(project, unpacked, host.env("61"), "--python", "nonesuch")
    assert result.returncode == 0, result.stdout
    assert rows["tf32"] == rows["bf16"] == ["-"] * 7
    assert rows["fp32"][4:] == ["-"] * 3
    assert "PyTorch was not timed" in result.stdout


def test_the_check_fails_on_a_wrong_backend(project, host, unpacked):
    for link in [*host.folder.glob("driver/*"), *host.folder.glob("cuda/*")]:
        link.unlink()
        link.symlink_to(DOUBLE.with_name("libno_weight_transpose.so").resolve())
    result, rows = run_check(project, unpacked, host.env("61"), "--python", "nonesuch")
    assert result.returncode == 1
    assert rows["fp32"][:2] == rows["fp16"][:2] == ["FAILED", "FAILED"]
    assert "conv/colour in fp32" in result.stdout


def test_the_check_without_a_gpu(project, unpacked):
    result, rows = run_check(project, unpacked, dict(os.environ))
    assert (result.returncode, rows) == (2, {})
    assert "NVIDIA" in result.stderr
