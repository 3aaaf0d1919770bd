"""One run of paced workers on a shaped Ethernet, in Yoke or in DDP on Gloo."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tests.bench.testbed import (
    DEADLINE_S,
    JOB,
    PEER,
    PORT,
    YOKE,
    BenchmarkError,
    Step,
    Testbed,
    open_testbed,
)
from tests.support.lan import INTERFACE

ENDLESS = 1_000_000  # Steps. A run is killed once it has been timed.
PEER_WARM_UP = 3  # DDP only rebuilds its buckets, after the first step.


class Host(NamedTuple):
    speed: float | None  # Of its worker, in samples per second. None if it has none.
    mbit: float = 1000
    serves: bool = True


class Setup(NamedTuple):
    model: str
    batch: int
    hosts: tuple[Host, ...]  # The first is the lead's.
    settings: tuple[str, ...] = ()  # Of Yoke's job.
    has_key: bool = False

    @property
    def speeds(self) -> list[float]:
        return [host.speed for host in self.hosts if host.speed]

    @property
    def rates(self) -> list[str]:
        return [f"{host.mbit:g}mbit" for host in self.hosts]

    def with_settings(self, *settings: str) -> "Setup":
        return self._replace(settings=self.settings + settings)

    def halved(self) -> "Setup":
        hosts = (Host(h.speed and h.speed / 2, h.mbit / 2, h.serves) for h in self.hosts)
        return self._replace(hosts=tuple(hosts))


class PeerSetup(NamedTuple):
    """All that DDP's time depends on, so that equal ones need one run."""

    setup: Setup
    split: tuple[int, ...]
    has_fp16_hook: bool


class Window(NamedTuple):
    warm_up: int  # Steps that are not timed.
    steps: int


class Result(NamedTuple):
    timed: list[Step]  # The warm-up's last line, and then those that count.
    sent_bytes: float  # In a step, by the host that sends most.
    busy_cores: float  # Of the whole machine.
    peak_bytes: dict[str, int]  # Resident, by process.

    @property
    def step_s(self) -> float:
        return seconds_per_step(self.timed[0], self.timed[-1])

    @property
    def spread(self) -> str:
        seconds = list(itertools.starmap(seconds_per_step, itertools.pairwise(self.timed)))
        return f"{min(seconds):.3f} to {max(seconds):.3f}"


class Reading(NamedTuple):
    steps: list[Step]
    sent: list[int]
    busy_ticks: int
    all_ticks: int


def seconds_per_step(before: Step, after: Step) -> float:
    """A line may stand for a round of several steps."""
    return float((after["time"] - before["time"]) / (after["step"] - before["step"]))


def read_after(testbed: Testbed, hosts: int, log: str, step: int) -> Reading:
    testbed.wait_for(
        lambda: any(s["step"] >= step for s in testbed.steps(log)), f"step {step}", 0.03
    )
    steps = testbed.steps(log)
    ticks = [int(word) for word in Path("/proc/stat").read_text().split()[1:9]]
    idle, waiting, stolen = ticks[3], ticks[4], ticks[7]
    sent = [testbed.lan.traffic(host).sent for host in range(hosts)]
    return Reading(steps, sent, sum(ticks) - idle - waiting - stolen, sum(ticks))


def kernel_bytes(path: str, key: str) -> int:
    """A size from a table under /proc."""
    return int(Path(path).read_text().split(f"{key}:")[1].split()[0]) * 1024


def observe(testbed: Testbed, hosts: int, log: str, window: Window) -> Result:
    before = read_after(testbed, hosts, log, window.warm_up)
    after = read_after(testbed, hosts, log, before.steps[-1]["step"] + window.steps)
    timed = after.steps[len(before.steps) - 1 :]
    sent = max(end - start for start, end in zip(before.sent, after.sent, strict=True))
    busy = (after.busy_ticks - before.busy_ticks) / max(after.all_ticks - before.all_ticks, 1)
    peaks = {
        n: kernel_bytes(f"/proc/{p.pid}/status", "VmHWM") for n, p in testbed.processes.items()
    }
    steps = timed[-1]["step"] - timed[0]["step"]
    return Result(timed, sent / steps, busy * (os.cpu_count() or 1), peaks)


def start_yoke(testbed: Testbed, setup: Setup, script: Sequence[str] | None = None) -> None:
    """The processes are `lead`, and `serverN` and `workerN` on host N. With `script`, the workers
    are PyTorch's, with those further arguments."""
    if setup.has_key:
        testbed.use_key()
    servers = sum(host.serves for host in setup.hosts)
    size = [f"cluster.servers={servers}", f"cluster.min_workers={len(setup.speeds)}"]
    testbed.start_lead(*size, f"batch={setup.batch}", f"steps={ENDLESS}", *setup.settings)
    for index, host in enumerate(setup.hosts):
        pacing = [f"--model={setup.model}", f"--speed={host.speed}"]
        if host.serves and index > 0:
            testbed.start_member(f"server{index}", index, "server")
        if host.speed and script is not None:
            testbed.start_script(f"worker{index}", index, PEER, *pacing, *script)
        elif host.speed:
            testbed.start_member(f"worker{index}", index, "bench", *pacing)


def run_yoke(setup: Setup, window: Window, from_pytorch: bool = False) -> Result:
    with open_testbed(setup.rates) as testbed:
        start_yoke(testbed, setup, [] if from_pytorch else None)
        return observe(testbed, len(setup.hosts), "out/metrics.jsonl", window)


def peer_of(setup: Setup, weights: Sequence[float] = (), has_fp16_hook: bool = False) -> PeerSetup:
    """DDP on the same workers, with the batch split evenly or by `weights`."""
    hosts = tuple(host for host in setup.hosts if host.speed)
    weights = weights or [1] * len(hosts)
    edges = [round(setup.batch * sum(weights[:n]) / sum(weights)) for n in range(len(hosts) + 1)]
    split = tuple(end - start for start, end in itertools.pairwise(edges))
    return PeerSetup(Setup(setup.model, setup.batch, hosts), split, has_fp16_hook)


def run_ddp(peer: PeerSetup, window: Window) -> Result:
    setup = peer.setup
    with open_testbed(setup.rates) as testbed:
        world = {"MASTER_ADDR": testbed.lan.address(0), "MASTER_PORT": str(PORT)}
        world |= {"WORLD_SIZE": str(len(setup.hosts)), "GLOO_SOCKET_IFNAME": INTERFACE}
        command = [sys.executable, str(PEER), f"--model={setup.model}", f"--steps={ENDLESS}"]
        command += ["--fp16-hook"] * peer.has_fp16_hook
        for rank, speed in enumerate(setup.speeds):
            pacing = [f"--samples={peer.split[rank]}", f"--speed={speed}"]
            testbed.start(f"rank{rank}", rank, *command, *pacing, RANK=str(rank), **world)
        window = window._replace(warm_up=min(window.warm_up, PEER_WARM_UP))
        return observe(testbed, len(setup.hosts), "rank0.jsonl", window)


def predict(setup: Setup) -> float:
    """The seconds per step that `yoke plan` gives, from a hosts file."""
    with tempfile.NamedTemporaryFile("w") as file:
        for index, (host, rate) in enumerate(zip(setup.hosts, setup.rates, strict=True)):
            work = f"speed={host.speed}" if host.speed else "role=server"
            print(
                f"host{index} link={rate} {work}", "" if host.serves else "role=worker", file=file
            )
        file.flush()
        job = [str(JOB), f"batch={setup.batch}", *setup.settings, f"--model={setup.model}"]
        command = [str(YOKE), "plan", *job, f"--hosts={file.name}", "--json"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE_S)
    if done.returncode != 0:
        raise BenchmarkError(f"`yoke plan` exited with {done.returncode}:\n{done.stderr}")
    return float(json.loads(done.stdout)["step_s"])
