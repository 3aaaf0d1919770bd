"""These tests check how the driver, GPUs and libraries are found or reported missing."""

import os
import re
import shutil
import subprocess

import pytest

from tests.gpu.conftest import BUILDS, LIBRARIES
from tests.support.project import ROOT, YOKE

TRAIN = ["train", "job.yaml", "steps=1", "model=mlp"]


@pytest.mark.parametrize(
    ("gpus", "settings", "missing", "words"),
    [
        ("", {}, [], ["sees no GPU", "CUDA_VISIBLE_DEVICES"]),
        ("86", {"fault": "driver_mismatch"}, [], ["does not start", "restart the host"]),
        ("86", {"driver": 11040}, [], ["supports CUDA 11.4", "525"]),
        ("37", {}, [], ["Emulated 37 (sm_37) is too old"]),
        ("86", {}, ["libcudnn.so.9"], ["no libcudnn.so.9", "pip install 'nvidia-cudnn-cu13"]),
        ("86", {}, LIBRARIES[:2], ["no libcublas.so.13", "conda install"]),
        ("61", {"cudnn": 91900}, [], ["needs cuDNN 9.0 to 9.10", "is 9.19 for CUDA 12"]),
    ],
    ids=["no_gpu", "bad_driver", "old_driver", "k80", "no_cudnn", "no_cublas", "cudnn_too_new"],
)
def test_a_named_gpu_is_never_replaced_by_the_cpu(project, host, gpus, settings, missing, words):
    host.remove(*missing)
    env = host.env(gpus, **settings)
    for command in (TRAIN, ["worker", "--join", "127.0.0.1:1"], ["eval", "job.yaml"]):
        message = project.refuses(*command, "--device", "cuda:0", env=env)
        assert all(word in message for word in ["--device cuda:0", *words]), message

    warning = project.train(*TRAIN[2:], env=env).stderr
    assert (words[0] in warning) == (gpus != "")
    assert host.take_counts() == []


def test_a_gpu_that_is_not_there(project, host):
    message = project.refuses(*TRAIN, "--device", "cuda:0,2", env=host.env("86,75"))
    assert "there is no cuda:2" in message
    assert "cuda:0 (Emulated 86), cuda:1 (Emulated 75)" in message


def test_by_default_every_gpu_that_can_be_used_is(project, host):
    stderr = project.train(*TRAIN[2:], env=host.env("37,86,61")).stderr
    assert "not using cuda:0" in stderr
    assert "cuda:1 (Emulated 86" in stderr
    assert "cuda:2 (Emulated 61" in stderr


@pytest.mark.parametrize(
    ("gpus", "cuda", "refused"),
    [("120", 12, "0"), ("120", 13, ""), ("86,100", 12, "1"), ("61,120,86", 12, "1")],
)
def test_the_doctor_and_the_worker_refuse_the_same_cards(project, host, gpus, cuda, refused):
    """The host has one build, with its libraries."""
    host.remove(*(build for build in BUILDS if str(cuda) not in build))
    program = shutil.copy(YOKE, host.folder)  # Away from the builds that lie beside it.
    env = host.env(gpus, cudnn_cuda=cuda)
    report = project.run("doctor", env=env, program=program, stderr=subprocess.STDOUT).stdout
    log = project.train(*TRAIN[2:], env=env, program=program).stderr
    reasons = re.findall(r"cannot use cuda:(\d): (.*)", report)
    assert reasons == re.findall(r"not using cuda:(\d): (.*?);", log)
    assert "".join(card for card, _ in reasons) == refused
    assert all("CUDA 13 build" in reason for _, reason in reasons)


def test_the_toolkits_stub_is_not_taken_for_a_driver(project, tmp_path):
    stub = os.path.join(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "lib64/stubs/libcuda.so")
    if not os.path.exists(stub):
        pytest.skip("there is no toolkit with a stub of the driver")
    (tmp_path / "libcuda.so.1").symlink_to(stub)
    env = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
    assert "stub" in project.refuses(*TRAIN, "--device", "cuda:0", env=env)
    assert project.train(*TRAIN[2:], env=env).stderr == ""


PIP = "lib/python3.12/site-packages/nvidia"
LAYOUTS = {
    "pip_cuda12": ("VIRTUAL_ENV", [f"{PIP}/cublas/lib", f"{PIP}/cudnn/lib", f"{PIP}/nccl/lib"]),
    "pip_cuda13": ("CONDA_PREFIX", [f"{PIP}/cu13/lib", f"{PIP}/cudnn/lib", f"{PIP}/nccl/lib"]),
    "conda": ("CONDA_PREFIX", ["lib"] * 3),
    "toolkit": ("CUDA_HOME", ["lib64"] * 3),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_libraries_are_found_where_pip_and_conda_put_them(project, host, layout):
    """The program is copied, since its builds are looked for beside it."""
    variable, folders = LAYOUTS[layout]
    cuda = 13 if layout == "pip_cuda13" else 12
    prefix = "my env [2]"
    for folder, name in zip(folders, [f"libcublas.so.{cuda}", *LIBRARIES[2:]], strict=True):
        host.install(f"{prefix}/{folder}", name)
    host.install("yoke/lib/yoke", f"libyoke_cuda{cuda}.so")
    (host.folder / "yoke/bin").mkdir()
    program = shutil.copy(YOKE, host.folder / "yoke/bin")

    env = host.env("86,86", cudnn_cuda=cuda) | {variable: str(host.folder / prefix)}
    for name in {"YOKE_CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"} - {variable}:
        env.pop(name, None)
    result = project.train(*TRAIN[2:], "--device", "cuda", env=env, program=program)
    assert "summing with NCCL" in result.stderr


@pytest.mark.parametrize(("gpu", "build"), [("61", BUILDS[0]), ("90", BUILDS[1])])
def test_the_real_builds_load_with_the_real_libraries(project, host, gpu, build):
    """Only the driver is emulated, so NVIDIA's own runtime is the first thing to refuse."""
    if not (ROOT / "bazel-bin/kernels/cuda" / build).exists():
        pytest.skip(f"there is no toolkit for {build}")
    env = host.env(gpu) | {"LD_DEBUG": "files"}
    del env["YOKE_CUDA_PATH"]
    project.train("steps=1", "--device", "cpu")
    words = ["eval", "job.yaml", "--weights", "out/model.safetensors", "--device", "cuda:0"]
    result = project.run(*words, env=env)
    if "needs cuDNN" in result.stderr or "needs cuBLAS" in result.stderr:
        pytest.skip("the toolkit's libraries are not where Yoke looks at run time")
    assert result.returncode == 1
    assert "cuda:0: cudaSetDevice" in result.stderr
    assert f"/{build}" in result.stderr


def test_the_program_itself_needs_nothing_of_nvidias():
    needed = subprocess.check_output(["ldd", YOKE], text=True, timeout=60)
    assert "libzmq" in needed
    assert not any(name in needed for name in ("libcu", "nccl"))


def test_an_lstm_trains_without_the_library_of_cudnns_rnn(project, host):
    """The choice that was cached without the library does not hold once it is installed."""
    (project.folder / "text").write_text("to be, or not to be " * 10)
    (project.folder / "job.yaml").write_text(
        "model: {name: lstm, embedding: 8, hidden: 24, layers: 1}\n"
        "data: {format: text, train: text, length: 6}\nbatch: 2\nsteps: 1\n"
    )
    for fault in ["no_rnn_library", ""]:
        env = host.env("86", cudnn_speed=20, fault=fault) | {"YOKE_TUNING_TIME": "10m"}
        log = project.train("--device=cuda", f"output=out_{fault}", env=env).stderr
        (cache,) = host.folder.glob("cache/yoke/algorithms/*")
        assert bool(re.search(r"warning: .* needs libcudnn_adv\.so\.9", log)) == bool(fault)
        assert ("cuDNN's RNN" in cache.read_text()) != bool(fault)
