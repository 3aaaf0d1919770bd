"""Tests which run a requeued job continues. Slurm's variables stand in for Slurm itself."""

import os
import signal

import pytest

from tests.launch.test_here import here
from tests.support.project import wait_for

JOB = ["job.yaml", "steps=3", "data.valid=none", "--threads=1"]


def slurm_job(number, restarts=0):
    return os.environ | {"SLURM_JOB_ID": str(number), "SLURM_RESTART_COUNT": str(restarts)}


def train(project, *words, env=None):
    """Returns whether the run was resumed."""
    result = project.train(*JOB[1:], *words, env=env)
    return "resuming after step 3" in result.stdout + result.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2])
def test_a_signal_to_every_process_saves_and_the_requeued_job_resumes(project, number):
    words = ["train", *JOB, "steps=1000000", "--workers=2", "--servers=2", "--overwrite"]
    saved = 0
    for restarts in range(2):
        process = project.start(*words, env=slurm_job(7, restarts))
        wait_for(lambda saved=saved: len(project.metrics()) > saved, "a new step")
        os.killpg(process.pid, number)
        result = project.finish(process)
        assert result.returncode == 128 + number, result.stderr
        assert (f"resuming after step {saved}\n" in result.stdout + result.stderr) == (restarts > 0)
        saved = len(project.metrics())
        assert max(int(path.name[5:]) for path in project.folder.glob("out/*/step-*")) == saved


def test_a_job_that_had_written_nothing_does_not_resume_an_earlier_run(project):
    train(project, env=slurm_job(6))
    assert "holds an earlier run" in project.refuses("train", *JOB, env=slurm_job(7, 1))
    assert not train(project, "--overwrite", env=slurm_job(7, 2))
    assert train(project, "--overwrite", env=slurm_job(7, 3))


@pytest.mark.parametrize("other", ["job", "train", "launch"])
def test_a_run_that_came_in_between_is_left_alone(project, other):
    train(project, env=slurm_job(7))
    if other == "launch":
        assert project.run("launch", *JOB, *here(project), "--overwrite").returncode == 0
    else:
        train(project, "--overwrite", env=slurm_job(8) if other == "job" else None)
    before = project.contents()
    for flags in ([], ["--overwrite"], ["--resume"]):
        assert "another run has" in project.refuses("train", *JOB, *flags, env=slurm_job(7, 1))
    assert project.contents() == before


def test_a_batch_script_that_trains_twice_in_one_folder_resumes_the_right_run(project):
    train(project, "seed=1", "--overwrite", env=slurm_job(7))
    assert not train(project, "seed=2", "--overwrite", env=slurm_job(7))
    first = ["train", *JOB, "seed=1", "--overwrite"]
    assert "other arguments" in project.refuses(*first, env=slurm_job(7, 1))
    assert train(project, "seed=2", "--overwrite", env=slurm_job(7, 1))
    assert not train(project, "seed=3", "--overwrite", env=slurm_job(7, 1))
