"""Tests `yoke launch` and deploy/yoke.sbatch under a real Slurm, whose nodes share a disk."""

import os
import re
from pathlib import Path

import pytest

from tests.launch.conftest import make_hosts
from tests.launch.hosts import Hosts, run
from tests.launch.watching import ENDLESS
from tests.support.project import ROOT, YOKE, wait_for

CONFIG = """\
ClusterName=test
SlurmctldHost=login
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
GresTypes=gpu
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=gpu1 CPUs=32 RealMemory=8000 Gres=gpu:old:2,gpu:new:{new[0]}
NodeName=gpu2 CPUs=32 RealMemory=8000 Gres=gpu:old:2,gpu:new:{new[1]}
PartitionName=low Nodes=ALL Default=YES PriorityTier=1 GraceTime={grace}
PartitionName=high Nodes=ALL PriorityTier=2
"""
GPUS = {"gpu1": 12, "gpu2": 8}


class SlurmHosts(Hosts):
    def start_slurm(self, grace):
        folder = self.folder
        new = [count - 2 for count in GPUS.values()]
        (folder / "slurm.conf").write_text(CONFIG.format(folder=folder, grace=grace, new=new))
        self.write_gpus()
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # Loaded, and never used.
        (folder / "munge.key").write_bytes(os.urandom(128))
        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        self.start_daemon(
            self.launcher, "/usr/sbin/munged", "-Ff", f"--socket={folder}/munge.socket", *files
        )
        wait_for((folder / "munge.socket").exists, "munged to listen")
        config = ["-D", "-f", folder / "slurm.conf"]
        log = self.start_daemon(self.launcher, "/usr/sbin/slurmctld", *config)
        wait_for(lambda: "Running as primary" in log.read_text(), "slurmctld to listen")
        for node in (0, 1):
            self.start_daemon(node, "/usr/sbin/slurmd", *config)

    def write_gpus(self):
        """Slurm needs only a device file for each GPU, and never opens it."""
        device = self.folder / "nvidia"
        for index in range(max(GPUS.values())):
            Path(f"{device}{index}").symlink_to("/dev/null")
        lines = [
            f"NodeName={node} Name=gpu Type={kind} File={device}[{indices}]\n"
            for node, count in GPUS.items()
            for kind, indices in (("old", "0-1"), ("new", f"2-{count - 1}"))
        ]
        (self.folder / "gres.conf").write_text("".join(lines))

    def run_command(self, *words):
        env = {"PATH": os.defpath, "HOME": "/home", "YOKE": str(YOKE)}
        env["SLURM_CONF"] = str(self.folder / "slurm.conf")
        return run(*self.command(self.launcher), *words, env=env, cwd=self.project.folder).strip()

    def submit(self, *words, flags="--nodes=2", script=ROOT / "deploy/yoke.sbatch"):
        common = ["--parsable", "--output=launch.log", "--open-mode=append"]
        return self.run_command("sbatch", *common, *flags.split(), script, *words)

    def allotted_gpus(self, job):
        """The indices of the job's GPUs, by node."""
        found = {}
        shown = self.run_command("scontrol", "--details", "show", "job", job)
        for nodes, resources in re.findall(r" Nodes=(\S+) .* GRES=(.*)", shown):
            listed = ",".join(re.findall(r"IDX:([-,\d]+)", resources))
            ranges = re.findall(r"(\d+)-?(\d*)", listed)
            indices = [i for low, high in ranges for i in range(int(low), int(high or low) + 1)]
            found |= dict.fromkeys(GPUS if "[" in nodes else [nodes], indices)
        return found

    def state(self, job):
        return self.run_command("squeue", "-h", "-t", "all", "-j", job, "-o", "%T")


@pytest.fixture
def slurm(project, tmp_path_factory):
    daemons = [f"/usr/sbin/{name}" for name in ("munged", "slurmctld", "slurmd")]
    with make_hosts(SlurmHosts, project, tmp_path_factory, "sbatch", *daemons) as made:
        yield made


def assert_workers_see_the_allotted_gpus(slurm, watch, requests):
    """Runs a job for each request at the same time, so that they share the nodes."""
    report = "echo job $SLURM_JOB_ID sees ${CUDA_VISIBLE_DEVICES-all}. cpus $SLURM_CPUS_PER_TASK."
    jobs = {}
    for flags in requests:
        words = [f"output=out{len(jobs)}", "--", "sh", "-c", f"{report}; sleep 60"]
        jobs[slurm.submit(*words, flags=flags)] = flags
    for job, flags in jobs.items():
        seen = {}
        for node in GPUS:
            found = watch.until_logged(rf"\[{node}\] job {job} sees (.*)\. cpus (.*)\.")
            seen[node] = sorted(map(int, filter(None, found[1].split(","))))
            assert found[2] == ("2" if "--cpus-per-task=2" in flags else ""), flags
        assert seen == slurm.allotted_gpus(job), flags
        assert sum(map(len, seen.values())) == requests[flags], flags
    slurm.run_command("scancel", *jobs)


def test_the_workers_see_the_gpus_that_the_job_has_on_their_node(slurm, watch):
    slurm.start_slurm(grace=0)
    sharing = {
        "--nodes=2 --gres=gpu:old:1,gpu:new:1": 4,
        "--nodes=2 --gpus-per-node=new:1": 2,
        "--nodes=2 --ntasks-per-node=2 --gpus-per-task=new:1 --cpus-per-task=2": 4,
        "--nodes=2 --gpus=3 --cpus-per-gpu=2 --mem-per-gpu=100": 3,
        "--nodes=2": 0,
    }
    assert_workers_see_the_allotted_gpus(slurm, watch, sharing)


def await_requeue(slurm, watch, job):
    """Returns the checkpoint's step, once the job is back in the queue and free to start."""
    watch.until(lambda: slurm.state(job) == "PENDING", "the job to be requeued")
    saved = len(watch.steps())
    assert watch.checkpoints()[-1] == saved
    # A node refuses a job that starts again within the second in which it was ended.
    slurm.run_command("scontrol", "update", f"JobId={job}", "StartTime=now+1")
    return saved


# With no grace time Slurm requeues the job itself, and with one it signals only the job's steps.
@pytest.mark.parametrize("grace", [0, 60])
def test_a_job_that_is_preempted_is_requeued_and_resumes(slurm, watch, grace):
    slurm.start_slurm(grace)
    job = slurm.submit(*ENDLESS, "checkpoint.every=1h", "--overwrite")
    watch.until_logged("2 servers and 2 workers on 2 hosts")
    watch.until_step()

    slurm.run_command(
        "sbatch",
        "--partition=high",
        "--nodes=2",
        "--exclusive",
        "--output=/dev/null",
        "--wrap=true",
    )
    watch.until_logged(f"resuming after step {await_requeue(slurm, watch, job)}\n")
    watch.until_step()

    slurm.run_command("scancel", job)
    watch.until(lambda: slurm.state(job) == "CANCELLED", "the job to be cancelled")
    assert watch.has_every_step_once()
    helper = "slurmscriptd"
    watch.until(
        lambda: all(helper in line for line in slurm.leftovers()), "the last process to end"
    )


def test_a_job_that_nears_its_time_limit_goes_on_to_its_end(slurm, watch):
    slurm.start_slurm(grace=0)
    # Slows the job down. The copy of Yoke comes the other way, at full speed.
    slurm.lan.limit_sending(1, "10mbit")
    job = slurm.submit("job.yaml", "steps=300", "cluster.balance=false", "--threads=1")
    watch.until_step()
    slurm.run_command("scancel", "--batch", "--signal=USR1", job)  # As --signal=B:USR1@120 does.
    saved = await_requeue(slurm, watch, job)
    slurm.lan.limit_sending(1, "10gbit")
    watch.until(lambda: slurm.state(job) == "COMPLETED", "the job to end")
    assert f"resuming after step {saved}\n" in watch.log()
    assert "fetching" not in watch.log()
    assert watch.has_every_step_once()
    assert len(watch.steps()) == 300
    assert (watch.output / "model.safetensors").exists()


@pytest.mark.parametrize("command", ["launch", "train"])
def test_a_users_own_batch_script_saves(slurm, watch, command):
    slurm.start_slurm(grace=0)
    script = slurm.project.folder / "own.sh"
    script.write_text(f'#!/bin/bash\nexec "$YOKE" {command} "$@"\n')
    job = slurm.submit(*ENDLESS, "checkpoint.every=1h", flags="--nodes=1", script=script)
    watch.until(lambda: len(watch.steps()) > 3, "a few steps")
    slurm.run_command("scancel", job)
    watch.until(lambda: slurm.state(job) == "CANCELLED", "the job to be cancelled")
    assert watch.checkpoints()[-1] == len(watch.steps())
