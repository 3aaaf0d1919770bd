"""A job on two hosts, which are network namespaces that the test makes and removes."""

import os
import shutil
import subprocess

import pytest
import torch

from tests.support.project import YOKE

LEAD = "10.77.0.1:7700"


def ip(*words):
    return subprocess.run(["ip", *words], capture_output=True, timeout=60).returncode == 0


@pytest.fixture
def hosts():
    names = [f"yoke-{os.getpid()}-{index}" for index in (1, 2)]
    try:
        if not shutil.which("ip") or not all(ip("netns", "add", name) for name in names):
            pytest.skip("network namespaces need root and iproute2")
        assert ip(
            "-n", names[0], "link", "add", "eth0", "type", "veth", "peer", "eth0", "netns", names[1]
        )
        for index, name in enumerate(names, 1):
            assert ip("-n", name, "address", "add", f"10.77.0.{index}/24", "dev", "eth0")
            assert all(ip("-n", name, "link", "set", link, "up") for link in ("lo", "eth0"))
        yield names
    finally:
        for name in names if shutil.which("ip") else []:
            ip("netns", "delete", name)


def test_a_server_and_a_worker_on_each_host(project, hosts):
    def start(host, *words):
        return project.start("netns", "exec", hosts[host], YOKE, *words, program="ip")

    project.train("output=alone")
    assert "--insecure" in project.finish(start(1, "worker", "--join", LEAD)).stderr
    cluster = "cluster={servers: 2, min_workers: 2}"
    processes = [
        start(1, "server", "--join", LEAD, "--insecure"),
        start(1, "worker", "--join", LEAD, "--insecure"),
        start(0, "worker", "--join", "localhost:7700"),
        start(0, "server", "job.yaml", cluster, "--listen", "0.0.0.0:7700", "--insecure"),
    ]
    results = [project.finish(process) for process in processes]
    assert [result.returncode for result in results] == [0] * 4, results
    torch.testing.assert_close(project.weights(), project.weights("alone"), atol=1e-4, rtol=0)
