"""Tests the parts of `yoke launch` that need no other host: localhost, dry runs and bad input."""

import shlex

import pytest

from tests.support.project import wait_for

EXTERNAL = ["job.yaml", "model=external", "data.format=external"]


def with_hosts(project, text):
    (project.folder / "hosts").write_text(text)
    return ["--hosts", "hosts"]


def here(project):
    return with_hosts(project, f"localhost workdir='{project.folder}/.work'")


def test_a_host_that_shares_the_disk_copies_nothing(project):
    result = project.run("launch", "job.yaml", *here(project))
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"wrote {project.folder}/out/model.safetensors" in result.stdout
    assert [name.rpartition("/")[2] for name in project.contents(".work")] == ["lock"]


@pytest.mark.parametrize(
    ("command", "status", "expected"),
    [
        (["sh", "-c", "echo oh no; exit 3"], 1, "exited with 3; not restarting it"),
        (["no-such-python"], 2, "python=PATH"),
    ],
)
def test_a_command_that_cannot_train_ends_the_job(project, command, status, expected):
    result = project.run("launch", *EXTERNAL, *here(project), "--", *command)
    assert result.returncode == status
    assert expected in result.stderr
    assert ("[localhost] oh no\n" in result.stdout) == (status == 1)


@pytest.mark.parametrize("command", ["train", "launch"])
def test_one_worker_is_told_that_it_is_the_first(project, command):
    hosts = with_hosts(project, f"localhost workers=3 workdir='{project.folder}/.work'")
    flags = hosts if command == "launch" else ["--workers=3"]
    report = "echo $YOKE_START_ORDER >>orders; exec sleep 60"
    orders = project.folder / "orders"
    orders.touch()
    process = project.start(command, *EXTERNAL, *flags, "--", "sh", "-c", report)
    wait_for(lambda: len(orders.read_text().split()) == 3, "the workers to start")
    process.terminate()
    project.finish(process)
    assert sorted(orders.read_text().split()) == ["first", "later", "later"]


def test_a_launch_leaves_alone_the_port_of_a_server_that_does_not_listen_yet(project):
    """A server listens once its lead has the job's settings, which these commands never bring."""
    ports = []
    for name in ("a", "b"):
        words = [f"output={name}", *here(project), "--", "sh", "-c", "echo started; exec sleep 60"]
        lines = project.start("launch", *words).stdout
        ports.append(int(lines.readline().rpartition(":")[2]))
        assert any("started" in line for line in lines)
    for process in project.processes:
        process.terminate()
        project.finish(process)
    assert abs(ports[0] - ports[1]) >= 2


def test_a_dry_run_prints_the_commands(project):
    lines = "a workdir=\"/it's here\"\nme@b:22 role=worker devices=cuda:1 data.train.x='/x y'"
    result = project.run("launch", "job.yaml", *with_hosts(project, lines), "--dry-run", "--resume")
    assert result.returncode == 0, result.stderr
    ssh_a, lead, _, _, ssh_b, worker = filter(
        None, (shlex.split(line, comments=True) for line in result.stdout.splitlines())
    )
    assert (ssh_a[0], ssh_a[-2], ssh_b[-2]) == ("ssh", "a", "ssh://me@b:22")
    assert shlex.split(ssh_a[-1])[-2] == "/it's here"
    assert lead[-4:-1] == ["cluster.servers=1", "cluster.min_workers=2", "--resume"]
    assert worker[-3:] == ["--name=b", "data.train.x=/x y", "--device=cuda:1"]
    assert not (project.folder / "out").exists()


@pytest.mark.parametrize(
    ("line", "words", "expected"),
    [
        ("a", ["--ports=7700"], "two or more"),
        ("a", ["--ports=9-8"], "two or more"),
        ("a", ["--ssh-config=absent"], "cannot open absent"),
        ("a", ["--", "python"], "brings its own model"),
        ("a", EXTERNAL[1:], "-- python train.py"),
        ("a data.trian.x=x", [], "did you mean `data.train.x`"),
        ("a data.shuffle=false", [], "a: a host can only say where its data is"),
        ("a workdir=" + "x" * 3000, [], "is too long"),
        ("a workers=2", [], "a: `workers` is only for a command"),
        ("a workers=33", [], "from 1 to 32"),
    ],
    ids=range(10),
)
def test_mistakes(project, line, words, expected):
    flags = [*with_hosts(project, line), "--dry-run"]
    assert expected in project.refuses("launch", "job.yaml", *flags, *words)


def test_outside_slurm_it_needs_a_hosts_file(project):
    assert "--hosts FILE" in project.refuses("launch", "job.yaml", env={})
