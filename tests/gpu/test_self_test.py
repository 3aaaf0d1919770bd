"""These tests check that a job survives optimized kernels that fail on its GPU."""

import re
from pathlib import Path

import numpy as np
import pytest

from tests.gpu.conftest import TESTED
from tests.support.comparison import OPTIMIZERS, SCHEDULES, Comparison

FALLBACK = re.compile(r"warning: cuda:0: using plain kernels for (\w+), which are slower: (.*)")


@pytest.fixture
def comparison(project):
    return Comparison(project, "cnn", OPTIMIZERS["sgd"], SCHEDULES["constant"])


def train_on_bytes(project, env):
    """The first operator is then scale_bytes, so the first launch is of an optimized kernel."""
    project.save(bytes=np.zeros_like(project.x, dtype="u1"))
    words = ["data.train.x=bytes.npy", "data.valid=null", "--overwrite"]
    return project.run("train", "job.yaml", *words, env=env)


@pytest.mark.parametrize(
    ("mutant", "operators", "cause"),
    [
        ("norm_ignores_activation", ["batch_norm", "batch_norm_fixed"], "output 0 has"),
        ("sum_is_refused", ["column_sum"], "launching a kernel"),
        ("workspace_too_small", ["column_sum"], "it wrote outside its outputs"),
    ],
)
def test_a_faulty_kernel_is_replaced_aloud(comparison, host, mutant, operators, cause):
    faulty = host.with_mutant(mutant)
    stderr = comparison.check("--device", "cuda", env=faulty.env("86", TESTED)).stderr
    assert [operator for operator, _ in FALLBACK.findall(stderr)] == operators
    for operator, why in FALLBACK.findall(stderr):
        assert re.match(f"testing the optimized kernel for {operator} of F32.*: .*{cause}", why)


def test_a_race_within_a_block_is_found(comparison, host):
    faulty = host.with_mutant("no_barrier")
    stderr = comparison.check("--device", "cuda", env=faulty.env("86", TESTED)).stderr
    assert "column_sum" in dict(FALLBACK.findall(stderr))


def test_after_a_kernel_has_broken_a_card_the_next_start_uses_plain_kernels(
    comparison, project, host
):
    result = train_on_bytes(project, host.env("86", TESTED, fault="sticky:1"))
    assert result.returncode == 1
    assert "start the worker again, and it will do without optimized kernels" in result.stderr

    stderr = comparison.check("--device", "cuda", "--overwrite", env=host.env("86", TESTED)).stderr
    [cache] = re.findall(
        r"plain kernels for every operator, .*; delete (\S+) to try them again", stderr
    )
    assert (
        "warning" not in project.train("--overwrite", "steps=1", env=host.env("90", TESTED)).stderr
    )
    Path(cache).unlink()
    assert (
        "warning" not in project.train("--overwrite", "steps=1", env=host.env("86", TESTED)).stderr
    )


def test_without_a_cache_the_remedy_is_the_setting(project, host):
    env = host.env("86", TESTED, fault="sticky:1") | {"XDG_CACHE_HOME": "/dev/null"}
    assert "set YOKE_CUDA_KERNELS=plain" in train_on_bytes(project, env).stderr
    result = train_on_bytes(project, env | {"YOKE_CUDA_KERNELS": "no"})
    assert "unset it, or set it to plain or optimized" in result.stderr


def test_a_card_on_which_the_plain_kernel_is_wrong_too_trains_nothing(project, host):
    result = train_on_bytes(project, host.env("86", TESTED, dry=1))
    assert result.returncode == 1
    assert "testing the plain kernel for scale_bytes" in result.stderr
    assert "leave the card out of --device" in result.stderr
    assert not (project.folder / "out/model.safetensors").exists()


def test_wrongly_packed_weights_train_nothing(project, host):
    env = host.with_mutant("convert_ignores_layout").env("86", TESTED)
    result = project.run("train", "job.yaml", env=env)
    assert result.returncode == 1
    assert "testing reorder of" in result.stderr
    assert not (project.folder / "out/model.safetensors").exists()


def test_a_reproducible_job_does_not_change_its_kernels_by_itself(project, host):
    faulty = host.with_mutant("norm_ignores_activation")
    result = project.run("train", "job.yaml", "reproducible=true", env=faulty.env("86", TESTED))
    assert result.returncode == 1
    assert "set YOKE_CUDA_KERNELS=plain for all of the job's workers" in result.stderr
    project.train("reproducible=true", "--overwrite", env=faulty.env("86", "plain"))


def test_eval_tests_its_kernels_too(project, host):
    project.train("--device", "cpu")
    words = ["eval", "job.yaml", "--weights", "out/model.safetensors"]
    faulty = host.with_mutant("norm_ignores_activation")
    on_gpu = project.run(*words, "--device", "cuda", env=faulty.env("86", TESTED))
    assert [operator for operator, _ in FALLBACK.findall(on_gpu.stderr)] == ["batch_norm_fixed"]
    assert on_gpu.stdout == project.run(*words, "--device", "cpu").stdout != ""
