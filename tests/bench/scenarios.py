"""Seconds per step of paced workers on a shaped Ethernet, in Yoke and in DDP on Gloo, in turns.

Compute is paced on both sides: a timed wait. Yoke's servers run SGD with momentum, and DDP takes no
optimizer step. Exits with 1 if a target is missed.
"""

import argparse
import statistics
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from tests.bench.testbed import PEER, PORT, Step, Testbed, conclude, count, gaps, open_testbed
from tests.support.lan import INTERFACE

YOKE_ROW, PEER_ROW = "Yoke", "DDP, even split"


class Scenario(NamedTuple):
    """Every host runs a server, and the first ones a worker each."""

    model: str
    batch: int
    speeds: tuple[float, ...]  # Of the workers, in samples per second.
    rates: tuple[str, ...]  # Of the hosts' links.
    target: float  # Yoke's speed over that of DDP with an even split.
    settings: tuple[str, ...] = ()  # Of Yoke's job.


SCENARIOS = {
    "mixed": Scenario("resnet18", 1024, (100, 100, 200, 400), ("1gbit",) * 4, target=1.85),
}


class Result(NamedTuple):
    seconds: list[float]  # Of each step after the warm-up.
    sent_bytes: float  # In a step, by the host that sends most.
    split: list[int]  # The last step's samples, by worker.


def split(batch: int, weights: Sequence[float]) -> list[int]:
    edges = [round(batch * sum(weights[:end]) / sum(weights)) for end in range(len(weights) + 1)]
    return [edges[index + 1] - edges[index] for index in range(len(weights))]


def observe(
    testbed: Testbed, hosts: int, log: str, warm_up: int, steps: int
) -> tuple[list[Step], float]:
    """The steps from the warm-up's last on, and the most bytes that a host sent in each.

    The run must have one step more, which keeps its ending out of the figures.
    """

    def sent_after(step: int) -> list[int]:
        testbed.wait_for(lambda: len(testbed.steps(log)) >= step, f"step {step}", 0.05)
        return [testbed.lan.traffic(host).sent for host in range(hosts)]

    before, after = sent_after(warm_up), sent_after(warm_up + steps)
    testbed.finish()
    most = max(end - start for start, end in zip(before, after, strict=True))
    return testbed.steps(log)[warm_up - 1 : warm_up + steps], most / steps


def run_yoke(scenario: Scenario, warm_up: int, steps: int) -> Result:
    hosts, names = len(scenario.rates), [f"worker{i}" for i in range(len(scenario.speeds))]
    with open_testbed(scenario.rates) as testbed:
        size = [f"cluster.servers={hosts}", f"cluster.min_workers={len(names)}"]
        length = [f"batch={scenario.batch}", f"steps={warm_up + steps + 1}"]
        testbed.start_lead(*size, *length, *scenario.settings)
        for host in range(1, hosts):
            testbed.start_member(f"server{host}", host, "server")
        for host, speed in enumerate(scenario.speeds):
            pacing = [f"--model={scenario.model}", f"--speed={speed}"]
            testbed.start_member(names[host], host, "bench", *pacing)
        timed, sent = observe(testbed, hosts, "out/metrics.jsonl", warm_up, steps)
    shares = [timed[-1]["workers"].get(name, {}).get("samples", 0) for name in names]
    return Result(gaps(timed), sent, shares)


def run_ddp(scenario: Scenario, weights: Sequence[float], warm_up: int, steps: int) -> Result:
    shares = split(scenario.batch, weights)
    with open_testbed(scenario.rates) as testbed:
        world = {"MASTER_ADDR": testbed.lan.address(0), "MASTER_PORT": str(PORT)}
        world |= {"WORLD_SIZE": str(len(shares)), "GLOO_SOCKET_IFNAME": INTERFACE}
        peer = [sys.executable, PEER, f"--model={scenario.model}", f"--steps={warm_up + steps + 1}"]
        for rank, speed in enumerate(scenario.speeds):
            pacing = [f"--samples={shares[rank]}", f"--speed={speed}"]
            testbed.start(f"rank{rank}", rank, *peer, *pacing, RANK=str(rank), **world)
        timed, sent = observe(testbed, len(shares), "rank0.jsonl", warm_up, steps)
    return Result(gaps(timed), sent, shares)


def contenders(scenario: Scenario) -> dict[str, Callable[[int, int], Result]]:
    rows: dict[str, Callable[[int, int], Result]] = {}
    rows[PEER_ROW] = partial(run_ddp, scenario, [1] * len(scenario.speeds))
    if len(set(scenario.speeds)) > 1:
        rows["DDP, split by hand"] = partial(run_ddp, scenario, scenario.speeds)
    rows[YOKE_ROW] = partial(run_yoke, scenario)
    return rows


def report(name: str, results: dict[str, Result]) -> bool:
    """Prints a scenario's rows, and says whether its target is met."""
    means = {row: statistics.fmean(result.seconds) for row, result in results.items()}
    target = SCENARIOS[name].target
    is_met = means[PEER_ROW] / means[YOKE_ROW] >= target
    for row, result in results.items():
        spread = f"{min(result.seconds):.3f} to {max(result.seconds):.3f}"
        shares = "/".join(map(str, result.split))
        verdict = f"  {target}x {'met' if is_met else 'MISSED'}" if row == YOKE_ROW else ""
        print(
            f"{name:11} {row:19} {means[row]:6.3f} s {spread:>15} {result.sent_bytes / 1e6:5.0f} MB"
            f" {shares:>16} {means[PEER_ROW] / means[row]:5.2f}x{verdict}"
        )
    return is_met


def measure(names: Sequence[str], warm_up: int, steps: int) -> bool:
    results: dict[str, dict[str, Result]] = {name: {} for name in names}
    for name in results:
        for row, run in contenders(SCENARIOS[name]).items():
            print(f"{name}: {row}", file=sys.stderr)
            results[name][row] = run(warm_up, steps)
    print(f"{'':31} {'step':>8} {'range':>15} {'sent':>8} {'samples':>16} {'speed':>6}  target")
    verdicts = [report(name, rows) for name, rows in results.items()]
    return all(verdicts)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="+", choices=SCENARIOS)
    parser.add_argument("--warm-up", type=count, default=8, help="steps that are not timed")
    parser.add_argument("--steps", type=count, default=15, help="steps that are timed")
    arguments = parser.parse_args()
    conclude(partial(measure, arguments.scenarios, arguments.warm_up, arguments.steps))
