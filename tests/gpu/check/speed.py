"""This script is `yoke-gpu-check --long`. It times whole models in bf16 on one GPU, in Yoke and in
plain PyTorch.

Every measurement has a process of its own, so a crash or a hang costs one cell of the table.
This process never imports PyTorch; workloads.py has that side.
"""

import argparse
import json
import multiprocessing
import os
import random
import re
import signal
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from importlib import import_module
from importlib.util import find_spec
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

RUN_S, MEASUREMENT_S = 580, 150
MIN_S = 30  # With less time left, a measurement is not begun.
CHARACTERS, CNN_CHANNELS = bytes(range(32, 127)), [128, 256, 512]
SGD = {"name": "sgd", "lr": 1e-3, "momentum": 0.9}
ADAMW = {"name": "adamw", "lr": 1e-5}
LIBRARIES = {"cnn": "torch", "lstm": "torch", "gpt2": "transformers", "bert": "transformers"}
FORKS = multiprocessing.get_context("forkserver")


@dataclass(frozen=True)
class Row:
    model: str
    target: float | None  # The least speed that is aimed at, as a multiple of eager PyTorch's.
    workers: int = 0  # The number of PyTorch workers. 0 means one native worker.
    batch: int = 256
    data_batches: int = 8  # The size of a native job's data set.
    length: int = 224  # An image's side, or a sample's tokens.
    classes: int = 1000
    slice: int | None = None
    optimizer: dict[str, Any] = field(default_factory=SGD.copy)
    warm_up_steps: int = 10
    timed_steps: int = 20
    has_compiled_baseline: bool = False
    is_tiny: bool = False

    @property
    def steps(self) -> int:
        return self.warm_up_steps + self.timed_steps

    @property
    def library(self) -> str:
        return LIBRARIES.get(self.model, "torchvision")

    def tiny(self) -> "Row":
        """Two slices, so that BatchNorm takes the path of a real run and two workers have work."""
        return replace(
            self,
            batch=8,
            slice=4,
            length=8,
            classes=10,
            warm_up_steps=1,
            timed_steps=1,
            is_tiny=True,
            optimizer=self.optimizer
            | {"lr": 1e-12},  # BatchNorm over four values has huge gradients.
        )


ROWS = {
    "resnet50": Row("resnet50", 1.15, has_compiled_baseline=True),
    "resnet18": Row("resnet18", 1.15, has_compiled_baseline=True),
    "mobilenet_v2": Row("mobilenet_v2", 1.3, has_compiled_baseline=True),
    "efficientnet_b0": Row("efficientnet_b0", 1.3, has_compiled_baseline=True),
    "lstm": Row("lstm", 1.0, length=64, optimizer=ADAMW, timed_steps=200),
    "cnn": Row("cnn", 1.0, batch=1024, slice=1024, length=32, classes=10, timed_steps=100),
    "package-resnet50": Row("resnet50", 0.9, workers=1),
    "package-gpt2-lora": Row("gpt2", 0.95, workers=1, batch=8, length=1024, optimizer=ADAMW),
    "package-bert": Row("bert", 0.75, workers=1, length=128, optimizer=ADAMW | {"clip_norm": 1.0}),
    "package-two-workers": Row("resnet50", None, workers=2),
}


class MeasurementError(Exception):
    pass


@dataclass
class Result:
    """Speeds are in samples a second."""

    yoke: float | None = None
    eager: float | None = None
    compiled: float | None = None
    yoke_bytes: int = 0
    eager_bytes: int = 0
    problem: str = ""  # Why Yoke has no speed.


def call_in_child(connection: Connection, function: str, *arguments: object) -> None:
    try:
        connection.send((getattr(import_module("workloads"), function)(*arguments), None))
    except Exception as error:
        connection.send((None, f"{type(error).__name__}: {error}"))


def call(deadline: float, count: int, function: str, *arguments: object) -> list[Any]:
    """Runs a function of workloads.py in `count` new processes at once, and returns the results."""
    with ExitStack() as stack:
        pending, results = [], []
        for _ in range(count):
            ours, theirs = FORKS.Pipe(duplex=False)
            process = FORKS.Process(target=call_in_child, args=(theirs, function, *arguments))
            process.start()
            theirs.close()
            stack.callback(process.join, MIN_S)  # Until then, it holds the GPU's memory.
            stack.callback(process.kill)
            pending.append(stack.enter_context(ours))
        while pending:
            ready: Any = wait(pending, max(deadline - time.monotonic(), 0))
            if not ready:
                raise MeasurementError("it did not end in time")
            try:
                result, failure = ready[0].recv()
            except EOFError:
                raise MeasurementError("its process ended without a result") from None
            if failure:
                raise MeasurementError(failure)
            pending.remove(ready[0])
            results.append(result)
        return results


def write_idx(path: Path, shape: list[int], samples: Iterator[bytes]) -> None:
    with path.open("wb") as file:
        file.write(struct.pack(f">{1 + len(shape)}I", 0x800 | len(shape), *shape))
        file.writelines(samples)


def write_native_data(row: Row, folder: Path) -> dict[str, Any]:
    """Returns the job's `model` and `data`."""
    generator, count = random.Random(0), row.data_batches * row.batch
    if row.model == "lstm":
        text = bytes(generator.choices(CHARACTERS, k=count * row.length + 1))
        (folder / "text.txt").write_bytes(text)
        return {
            "model": "lstm",
            "data": {"format": "text", "train": "text.txt", "length": row.length},
        }
    images = (generator.randbytes(row.length**2 * 3) for _ in range(count))
    write_idx(folder / "x", [count, row.length, row.length, 3], images)
    write_idx(folder / "y", [count], (bytes([sample % 10]) for sample in range(count)))
    model: dict[str, Any] = {"name": row.model, "classes": row.classes}
    if row.model == "cnn":
        model |= {"channels": CNN_CHANNELS, "hidden": [128]}
    files = {"format": "idx", "layout": "nhwc", "train": {"x": "x", "y": "y"}}
    return {"model": model, "data": files | {"mean": 0.5, "std": 0.25}}


def write_job(row: Row, folder: Path) -> None:
    job: dict[str, Any] = {"batch": row.batch, "slice": row.slice, "steps": row.steps}
    job |= {"optimizer": row.optimizer, "precision": "bf16", "output": "out"}
    if row.workers:
        job |= {"model": "external", "data": {"format": "external"}}
        job["cluster"] = {"min_workers": row.workers}
    else:
        job |= write_native_data(row, folder)
    if row.workers > 1:
        job["cluster"]["balance"] = False  # Or one of them might be benched.
    (folder / "job.yaml").write_text(json.dumps(job))


@contextmanager
def running(command: list[str], folder: Path, deadline: float) -> Iterator[subprocess.Popen[bytes]]:
    """Waits at the end for the command to succeed."""
    log = folder / "log"
    with log.open("wb") as output:
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
    try:
        yield process
        if process.wait(max(deadline - time.monotonic(), 0)) != 0:
            raise MeasurementError(f"yoke exited with {process.returncode}")
    except (MeasurementError, subprocess.TimeoutExpired) as error:
        tail = log.read_text(errors="replace")[-800:]
        raise MeasurementError(f"{error}; yoke had said: {tail}") from None
    finally:
        process.kill()
        process.wait(MIN_S)


def await_address(lead: subprocess.Popen[bytes], path: Path, deadline: float) -> str:
    while not (path.exists() and (address := path.read_text().strip())):
        if lead.poll() is not None or time.monotonic() > deadline:
            raise MeasurementError("the lead did not start")
        time.sleep(0.01)
    return address


def read_speed(row: Row, metrics: Path) -> float:
    records = map(json.loads, metrics.read_text().splitlines())
    steps = [record for record in records if record["event"] == "step"]
    finite = [step for step in steps if isinstance(step.get("loss"), int | float)]
    if len(finite) != row.steps:
        raise MeasurementError(f"only {len(finite)} of {row.steps} steps were finite")
    if len(steps[-1]["workers"]) < row.workers:
        raise MeasurementError("a worker took no part in the last step")
    seconds: float = steps[-1]["time"] - steps[row.warm_up_steps - 1]["time"]
    return row.batch * row.timed_steps / seconds


class Run:
    def __init__(self, yoke: str, check: str, device: str, is_tiny: bool) -> None:
        self.yoke, self.check, self.device = yoke, check, device
        self.torch_device = "cpu" if is_tiny else device  # A tiny run's GPU may be emulated.
        self.end = time.monotonic() + RUN_S
        self.notes: list[str] = []
        self.eager: dict[str, tuple[float | None, int]] = {}  # The baseline, by model.

    def next_deadline(self) -> float:
        return min(self.end, time.monotonic() + MEASUREMENT_S)

    def has_time(self) -> bool:
        return time.monotonic() + MIN_S < self.end

    def time_yoke(self, row_name: str, row: Row) -> tuple[float, int]:
        """Returns the speed, and the most GPU memory that the PyTorch workers held together.

        Yoke's warnings become notes, since each slower path that it falls back to has one.
        """
        with tempfile.TemporaryDirectory(prefix="yoke-gpu-check-") as name:
            folder, deadline, peaks = Path(name), self.next_deadline(), []
            write_job(row, folder)
            arguments = ["server"] if row.workers else ["train", "--device", self.device]
            arguments += ["--threads=1"] if row.is_tiny and not row.workers else []
            with running([self.yoke, *arguments, "job.yaml"], folder, deadline) as lead:
                if row.workers:
                    address = await_address(lead, folder / "out/address", deadline)
                    peaks = call(
                        deadline, row.workers, "train_as_worker", row, self.torch_device, address
                    )
            log = (folder / "log").read_text(errors="replace")
            self.notes += [f"{row_name}: {line}" for line in re.findall("warning: .*", log)]
            return read_speed(row, folder / "out/metrics.jsonl"), sum(peaks)

    def print_kernel_times(self, name: str, row: Row, speed: float) -> None:
        """The check does not fail if this does."""
        if not self.has_time():
            self.notes.append(f"{name}: no time was left for its kernels; name it with --rows")
            return
        print(f"timing the kernels of {name}", file=sys.stderr)
        with tempfile.TemporaryDirectory(prefix="yoke-gpu-check-") as folder:
            write_job(row, Path(folder))
            command = [self.check, "--kernels", f"{folder}/job.yaml", "--device", self.device]
            try:
                report = subprocess.run(
                    command,
                    stdout=subprocess.PIPE,
                    text=True,
                    check=True,
                    timeout=self.next_deadline() - time.monotonic(),
                ).stdout
            except (OSError, subprocess.SubprocessError) as error:
                self.notes.append(f"{name}: its kernels were not timed: {error}")
                return
        print(f"\n{name}: a step took {1000 * row.batch / speed:,.3f} ms in training")
        print(report, end="", flush=True)

    def time_baseline(self, name: str, row: Row, compiles: bool) -> tuple[float | None, int]:
        """The check does not fail if plain PyTorch does."""
        baseline = "compiled PyTorch" if compiles else "eager PyTorch"
        print(f"timing {name} in {baseline}", file=sys.stderr)
        try:
            if not self.has_time():
                raise MeasurementError("no time was left; name the row with --rows")
            ((seconds, peak),) = call(
                self.next_deadline(), 1, "train_alone", row, self.torch_device, compiles
            )
        except MeasurementError as error:
            self.notes.append(f"{name}: {baseline} was not timed: {error}")
            return None, 0
        return row.batch / seconds, peak

    def measure(self, name: str, row: Row) -> Result:
        if not find_spec(row.library):
            self.notes.append(f"{name}: skipped, since {sys.executable} has no {row.library}")
            return Result(problem="skipped")
        if not self.has_time():
            self.notes.append(f"{name}: skipped, since no time was left; name it with --rows")
            return Result(problem="skipped")
        result = Result()
        print(f"timing {name} in Yoke", file=sys.stderr)
        try:
            result.yoke, result.yoke_bytes = self.time_yoke(name, row)
        except (MeasurementError, OSError) as error:
            result.problem = "FAILED"
            self.notes.append(f"{name}: {error}")
        if row.model not in self.eager:
            self.eager[row.model] = self.time_baseline(name, row, compiles=False)
        result.eager, result.eager_bytes = self.eager[row.model]
        return result


def cells_of(row: Row, result: Result) -> list[str]:
    def speed(value: float | None) -> str:
        return f"{value:,.0f}" if value else "-"

    def ratio(baseline: float | None) -> str:
        return f"{result.yoke / baseline:.2f}x" if result.yoke and baseline else "-"

    target = f"{row.target:.2f}x" if row.target else "-"
    if row.target and result.yoke and result.eager and not row.is_tiny:
        target += " met" if result.yoke >= row.target * result.eager else " missed"
    peaks = (
        f"{peak / 2**30:.1f}" if peak else "-" for peak in (result.yoke_bytes, result.eager_bytes)
    )
    eager = [speed(result.eager), ratio(result.eager), target]
    compiled = [speed(result.compiled), ratio(result.compiled)]
    return [result.problem or speed(result.yoke), *eager, *compiled, *peaks]


def print_table(rows: dict[str, Row], results: dict[str, Result]) -> None:
    headings = ["Yoke", "eager", "ratio", "target", "compiled", "ratio", "Yoke, GiB", "eager, GiB"]
    lines = [["samples/s", *headings]]
    lines += [[name, *cells_of(row, results[name])] for name, row in rows.items()]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for name, *cells in lines:
        print(name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="  ")


def choose_rows(text: str, is_tiny: bool) -> dict[str, Row]:
    names = [name.strip() for name in text.split(",")] if text else list(ROWS)
    for name in names:
        if name not in ROWS:
            raise MeasurementError(f"there is no row {name!r}; choose from {', '.join(ROWS)}")
    return {name: ROWS[name].tiny() if is_tiny else ROWS[name] for name in names}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--yoke", required=True)
    parser.add_argument("--check", required=True)
    parser.add_argument("--device", required=True)
    parser.add_argument("--rows", default="")
    parser.add_argument("--tiny", action="store_true")
    arguments = parser.parse_args()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda caught, _: sys.exit(128 + caught))  # Unwinds, and cleans up.
    if arguments.tiny:
        os.environ["OMP_NUM_THREADS"] = "1"  # More would only wait for each other.
    run = Run(arguments.yoke, arguments.check, arguments.device, arguments.tiny)
    # The model libraries may call CUDA as they load, and a fork could not then use it.
    models = ["transformers.models.bert.modeling_bert", "transformers.models.gpt2.modeling_gpt2"]
    FORKS.set_forkserver_preload(
        ["torch", *(["torchvision", *models] if run.device == "cpu" else [])]
    )
    try:
        rows = choose_rows(arguments.rows, arguments.tiny)
        if not find_spec("torch"):
            raise MeasurementError(f"{sys.executable} has no PyTorch; name another with --python")
        run.notes += call(run.next_deadline(), 1, "describe", run.torch_device)
    except MeasurementError as error:
        print(f"yoke-gpu-check: error: {error}", file=sys.stderr)
        return 2
    results = {name: run.measure(name, row) for name, row in rows.items()}
    for name, row in rows.items():
        if (speed := results[name].yoke) and not row.workers and run.device != "cpu":
            run.print_kernel_times(name, row, speed)
    for name, row in rows.items():  # These come last, because compiling takes most of the time.
        if row.has_compiled_baseline and results[name].eager:
            results[name].compiled, _ = run.time_baseline(name, row, compiles=True)
    if arguments.tiny:
        run.notes.append("--tiny: the speeds mean nothing, and PyTorch ran on the CPU, uncompiled")
    problems = [result.problem for result in results.values()]
    print()
    print_table(rows, results)
    verdict = f"{problems.count('')} timed, {problems.count('skipped')} skipped"
    print("", *run.notes, "", "FAILED" if "FAILED" in problems else verdict, sep="\n")
    return int("FAILED" in problems)


if __name__ == "__main__":
    sys.exit(main())
