"""These tests run whole jobs on the emulated GPUs of fake CUDA."""

import re

import numpy as np
import pytest
import torch

from tests.gpu.conftest import TESTED
from tests.support.comparison import CHANNELS, OPTIMIZERS, SCHEDULES, TOLERANCE, Comparison
from tests.support.project import wait_for


def compare(project, model="cnn", optimizer="adamw"):
    return Comparison(project, model, OPTIMIZERS[optimizer], SCHEDULES["one_cycle"])


@pytest.mark.parametrize("order", ["forward", "reverse"])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("model", CHANNELS)
def test_fp32_gives_pytorchs_result(project, host, model, optimizer, order):
    comparison = compare(project, model, optimizer)
    for seed, gpus in enumerate(["90", "61,86"]):
        comparison.check("--device", "cuda", env=host.env(gpus, order=order, seed=seed))
        [counts] = host.take_counts()
        assert (counts["reductions"] > 0) == (counts["launches"][1] > 0) == ("," in gpus)
        # The smaller model has two buckets, each of which is uploaded and downloaded in a step.
        assert counts["registered_copies"] >= 2 * 2 * len(project.metrics())
        assert counts["registered_bytes"] == 0


def test_a_gpu_that_misreads_registered_memory_is_staged_with_a_warning(project, host):
    result = compare(project).check("--device", "cuda", env=host.env("86", fault="register_stale"))
    assert result.stderr.count("staging memory, which is slower: cuda:0: known numbers") == 1
    assert host.take_counts()[0]["registered_copies"] == 2


@pytest.mark.parametrize(
    ("precision", "gpus", "used"),
    [
        ("tf32", "86", ["tf32"]),
        ("bf16", "90", ["bf16"]),
        ("fp16", "70", ["fp16"]),
        ("auto", "61,75,80", ["fp32", "fp16", "bf16"]),
        ("bf16", "70,80", ["fp32 instead of unsupported bf16", "bf16"]),
    ],
)
@pytest.mark.parametrize("model", CHANNELS)
def test_lower_precisions_come_close(project, host, model, precision, gpus, used):
    """Their rounding flips a ReLU or a pool now and then, which costs more than the rounding."""
    comparison = Comparison(project, model, OPTIMIZERS["sgd"], SCHEDULES["constant"])
    env = host.env(gpus, TESTED)
    result = project.train(*comparison.words, f"precision={precision}", env=env)
    assert "plain kernels" not in result.stderr
    comparison.compare(tolerance=0.01, norm_tolerance=0.1)
    assert re.findall(r"cuda:\d \(.*\): (.*?),", result.stderr) == used
    assert f"precision {precision}: the result will depend" in result.stdout
    first_error = abs(project.metrics()[0]["loss"] - comparison.steps[0]["loss"])
    assert 1e-6 < first_error < 2**-8 * comparison.steps[0]["loss"]


def run_with_a_cpu_worker(project, env, *words):
    cluster = ["cluster.min_workers=2", "cluster.balance=false"]
    lead = project.start("server", "job.yaml", *cluster, *words)
    join = ["worker", "--join", project.address(), "--name"]
    gpus = project.start(*join, "gpus", "--device", "cuda:0,1", env=env)
    cpu = project.start(*join, "cpu", "--device", "cpu")
    return [project.finish(process) for process in (lead, gpus, cpu)]


@pytest.mark.parametrize("has_nccl", [True, False], ids=["nccl", "host_memory"])
def test_two_gpus_and_a_cpu_give_the_cpu_only_result(project, host, has_nccl):
    words = ["model.dropout=0.2", "slice=3"]
    project.train(*words, "--device", "cpu", "output=alone")
    if not has_nccl:
        host.remove("libnccl.so.2")
    results = run_with_a_cpu_worker(project, host.env("61/2048/1,90/8192/2"), *words)
    assert [result.returncode for result in results] == [0] * 3, results
    assert ("summing with NCCL" if has_nccl else "there is no libnccl.so.2") in results[1].stderr

    [counts] = host.take_counts()
    assert all(counts["launches"])
    assert (counts["reductions"] > 0) == has_nccl
    for ours, alone in zip(project.metrics(), project.metrics(output="alone"), strict=True):
        assert set(ours["workers"]) == {"gpus", "cpu"}
        assert ours["loss"] == pytest.approx(alone["loss"], abs=TOLERANCE)
    torch.testing.assert_close(project.weights(), project.weights("alone"), atol=TOLERANCE, rtol=0)


@pytest.mark.parametrize("sync", ["{}", "{mode: local, steps: 2}"], ids=["exact", "local"])
def test_lent_memory_that_changes_with_the_stage_is_registered_again(project, host, sync):
    """Frozen tensors lie outside the registered memory, so those are staged."""
    stages = "stages=[{steps: 2, freeze: '0.*'}, {steps: 2}, {steps: 2, freeze: '1.*'}]"
    job = ["epochs=null", "data.valid=null", stages, f"sync={sync}", "optimizer.name=sgd"]
    job += ["optimizer.lr=0.05", "batch=4", "slice=2"]
    project.train(*job, "--device", "cpu", "output=alone")
    assert "staging" not in project.train(*job, env=host.env("86,75")).stderr
    [counts] = host.take_counts()
    assert (counts["registered_copies"] > 6 * 4, counts["registered_bytes"]) == (True, 0)
    torch.testing.assert_close(project.weights(), project.weights("alone"), atol=TOLERANCE, rtol=0)


@pytest.mark.parametrize("model", ["{name: cnn, channels: [4], hidden: []}", "{name: mlp}"])
def test_gpus_and_a_cpu_get_the_same_samples_from_bytes_as_from_floats(project, host, model):
    pixels = np.random.default_rng(0).integers(256, size=(len(project.x), 3, 8, 8), dtype="u1")
    project.save(bytes=pixels, floats=(pixels / 255).astype("f4"))
    job = [f"model={model}", "data.valid=null", "steps=3", "data.augment=crop,flip"]
    job += ["data.mean=0.5,0.4,0.3", "data.std=0.2,0.3,0.4", "optimizer.name=sgd"]
    project.train(*job, "data.train.x=floats.npy", "--device", "cpu", "output=alone")
    results = run_with_a_cpu_worker(project, host.env("61,90"), *job, "data.train.x=bytes.npy")
    assert [result.returncode for result in results] == [0] * 3, results
    assert "to read samples ahead" in results[1].stderr
    assert ["preloaded `data.train`" in result.stderr for result in results] == [False, True, False]
    assert all(set(step["workers"]) == {"gpus", "cpu"} for step in project.metrics())
    torch.testing.assert_close(project.weights(), project.weights("alone"), atol=TOLERANCE, rtol=0)


def test_a_cpu_shares_a_job_with_gpus_of_two_precisions(project, host):
    project.train("--device", "cpu", "output=alone")
    results = run_with_a_cpu_worker(project, host.env("70,90"), "precision=auto")
    assert [result.returncode for result in results] == [0] * 3, results
    used = re.findall(r"\): (\w+), passes", results[1].stderr + results[2].stderr)
    assert used == ["fp16", "bf16", "fp32"]
    losses = [[step["loss"] for step in project.metrics(output=run)] for run in ("out", "alone")]
    assert losses[0] == pytest.approx(losses[1], abs=0.02)


def test_a_worker_exits_after_a_sticky_error_and_the_job_loses_nothing(project, host):
    comparison = compare(project)
    run_with_a_cpu_worker(project, host.env("86,86"), *comparison.words)
    (project.folder / "out").rename(project.folder / "counted")
    late = host.take_counts()[0]["launches"][1] - 100

    lead, gpus, cpu = run_with_a_cpu_worker(
        project, host.env("86,86", fault=f"sticky:{late}"), *comparison.words
    )
    assert (lead.returncode, gpus.returncode, cpu.returncode) == (0, 1, 0)
    for stderr in (gpus.stderr, lead.stderr):
        assert re.search(r"cuda:1: .*(illegal memory access|emulated failure)", stderr), stderr
    assert "gpus" in project.metrics()[0]["workers"]
    assert "gpus" not in project.metrics("valid")[-1]["workers"]
    comparison.compare()


def test_a_worker_with_a_hung_gpu_leaves_with_its_lead(project, host):
    project.train("steps=1", "output=counted", "data.valid=null", env=host.env("86"))
    env = host.env("86", fault=f"hang:{host.take_counts()[0]['launches'][0] + 1}")
    lead = project.start("server", "job.yaml", "data.valid=null")
    worker = project.start("worker", "--join", project.address(), env=env)
    wait_for(project.metrics, "the first step")
    lead.terminate()
    assert project.finish(worker).returncode == 1
    assert len(project.metrics()) == 1


def test_the_batch_does_not_decide_what_a_refusing_gpu_can_do(project, host):
    """The weights' gradients take most of the memory here, so smaller passes save little."""
    job = ["model={name: mlp, hidden: [256, 256]}", "data.valid=null", "steps=1", "batch=16"]
    stderr = project.train(*job, env=host.env("86", fault="memory:1380000")).stderr
    assert "out of memory (CUDA error 2); continuing with passes of up to" in stderr


def test_activations_beyond_fp16_are_explained(project, host):
    project.save(x=project.x * 1e6)
    result = project.run("train", "job.yaml", "precision=auto", env=host.env("75"))
    assert result.returncode == 1
    assert result.stderr.count("set `precision` to bf16 or fp32") == 1


def test_workers_on_one_host_share_out_its_gpus(project, host):
    result = compare(project).check("--workers", 2, env=host.env("86,75"))
    assert re.search(r"worker-1: cuda:0 .*", result.stderr)
    assert re.search(r"worker-2: cuda:1 .*", result.stderr)
    reports = host.take_counts()
    assert sorted(counts["launches"].index(0) for counts in reports) == [0, 1]
    assert sorted(counts["contexts"] for counts in reports) == [0b01, 0b10]


def test_the_budget_is_what_the_gpu_has_free_less_headroom(project, host):
    def largest_pass(gpus, *words):
        job = ["model.channels=[40]", "batch=100", "steps=1", "--overwrite"]
        result = project.train(*job, *words, env=host.env(gpus))
        assert host.take_counts()[0]["refusals"] == 0
        return int(re.search(r"passes of up to (\d+) samples", result.stderr)[1])

    assert largest_pass("86/8192") == 100
    assert largest_pass("86/385") == largest_pass("86/8192", "--memory", "1MiB") < 100
    assert largest_pass("86/385", "--memory", "1GiB") < 100
    result = project.run("train", "job.yaml", "--overwrite", env=host.env("86/300"))
    assert result.returncode == 1
    assert "cuda:0" in result.stderr
    assert "free memory" in result.stderr


def test_a_small_gpu_takes_smaller_passes_and_limits_no_other(project, host):
    job = ["model.channels=[40]", "batch=100", "steps=2"]
    project.train(*job, "--device", "cpu", "output=alone")
    stderr = project.train(*job, env=host.env("86/385,86/8192")).stderr
    small, large = (tuple(map(int, m)) for m in re.findall(r"up to (\d+) .* taking (\d+)", stderr))
    assert small[0] < large[0] == 100
    assert 0 < small[1] <= large[1]
    torch.testing.assert_close(project.weights(), project.weights("alone"), atol=TOLERANCE, rtol=0)


def test_eval_on_two_gpus(project, host):
    project.train("--device", "cpu")
    words = ["eval", "job.yaml", "--weights", "out/model.safetensors"]
    on_gpus = project.run(*words, "--device", "cuda:1,0", env=host.env("86,61"))
    assert on_gpus.stdout == project.run(*words, "--device", "cpu").stdout != ""
    assert all(host.take_counts()[0]["launches"])
