"""A job whose workers are Python functions, each in a process of its own, beside one plain PyTorch
process. The processes come from a fork server, so PyTorch is imported only once for them all."""

import math
import multiprocessing
import os
import sys

import torch
from torch.utils.data import default_collate

from tests.support import oracle
from tests.support.cluster import DEADLINE_S, Cluster

JOB = """\
model: {name: external}
data: {format: external}
batch: 23
slice: 5
epochs: 2
optimizer: {name: sgd, lr: 0.05, momentum: 0.9, weight_decay: 0.01}
cluster: {chunk: 1KiB, balance: false}
output: out
"""
OPTIMIZER = {"name": "sgd", "lr": 0.05, "momentum": 0.9, "weight_decay": 0.01}

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    ["tests.support.preloading", "torch", "yoke.job", "pytest", "tests.support.preloaded"]
)


def run_script(folder, name, address, script, options):
    os.chdir(folder)
    os.dup2(os.open(f"{name}.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    os.environ.update(YOKE_JOIN=address, YOKE_NAME=name)  # With no address, it is run by itself.
    torch.set_num_threads(1)
    try:
        torch.save(script(**options), f"{name}.pt")
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
        os._exit(1)


class Scripts(Cluster):
    def __init__(self, project):
        (project.folder / "job.yaml").write_text(JOB)
        super().__init__(project, "job.yaml")
        self.scripts = {}

    def __exit__(self, *details):
        for process in self.scripts.values():
            process.kill()
            process.join(DEADLINE_S)

    def print_logs(self):
        super().print_logs()
        for name, process in self.scripts.items():
            print(f"--- {name}, status {process.exitcode}\n{self.log(name)[-20000:]}")

    def work(self, name, script, **options):
        (self.project.folder / f"{name}.log").touch()
        arguments = self.project.folder, name, self.address, script, options
        self.scripts[name] = FORKS.Process(target=run_script, args=arguments)
        self.scripts[name].start()

    def alone(self, script, name="alone", **options):
        """Runs a script with no job to join, and returns its result."""
        self.address = ""
        self.work(name, script, **options)
        return self.result(name)

    def take_settings_from_scripts(self):
        text = "model: script\ncluster: {chunk: 1KiB, balance: false}\noutput: out\n"
        (self.project.folder / "job.yaml").write_text(text)

    def exit_status(self, name):
        self.scripts[name].join(DEADLINE_S)
        return self.scripts[name].exitcode

    def result(self, name):
        """What its function returned."""
        assert self.exit_status(name) == 0
        return torch.load(self.project.folder / f"{name}.pt", weights_only=False)

    def failure(self, name):
        assert self.exit_status(name) == 1
        return self.log(name)

    def train(self, script, *workers, settings=(), **options):
        """A whole job. Each worker is a dict of options of its own. Returns their results."""
        results = [self.result(name) for name in self._start(script, workers, settings, options)]
        assert self.status("lead") == 0
        return results

    def refusal(self, script, *workers, settings=(), **options):
        """As `train`, for a job that must fail. Returns the lead's log."""
        names = self._start(script, workers, settings, options)
        assert self.status("lead") != 0
        assert all(self.exit_status(name) == 1 for name in names)
        return self.log("lead")

    def _start(self, script, workers, settings, options):
        workers = workers or [{}]
        self.lead(f"cluster.min_workers={len(workers)}", "--overwrite", *settings)
        for index, own in enumerate(workers):
            self.work(f"w{index}", script, **options | own)
        return [f"w{index}" for index in range(len(workers))]


def backward_by_slice(model, samples, loss_fn, collate, slices):
    """Returns the mean loss. Each slice moves the buffers from the same start, and they end as the
    mean."""
    before = {name: buffer.clone() for name, buffer in model.named_buffers()}
    moved = {name: [] for name in before}
    total = weights = 0
    for part in torch.arange(len(samples)).tensor_split(slices):
        result = loss_fn(model, collate([samples[index] for index in part]))
        loss, weight = result if isinstance(result, tuple) else (result, len(part))
        if weight > 0:
            (loss * weight).backward()
            total, weights = total + loss.item() * float(weight), weights + float(weight)
        for name, buffer in model.named_buffers():
            moved[name].append((buffer.clone(), len(part) / len(samples)))
            buffer.data.copy_(before[name])
    for name, buffer in model.named_buffers():
        if any(not torch.equal(copy, buffer) for copy, _ in moved[name]):
            mean = sum(copy.double() * share for copy, share in moved[name])
            buffer.copy_(mean if buffer.is_floating_point() else mean.round())
    for parameter in model.parameters():
        if parameter.grad is not None:
            parameter.grad = parameter.grad.to_dense() / weights
    return total / weights if weights else 0


def train_alone(
    model,
    dataset,
    loss_fn,
    collate=default_collate,
    *,
    batch=23,
    slice_size=5,
    epochs=2,
    optimizer=OPTIMIZER,
    schedule=None,
):
    """Trains `model` in place, by JOB unless told otherwise, and returns each step's loss. Only a
    model with BatchNorm is given its batch in slices."""
    steps, settings = list(oracle.batches(len(dataset), batch, epochs)), dict(optimizer)
    clip_norm = settings.pop("clip_norm", math.inf)
    stepper = oracle.build_optimizer(model, **settings)
    rates = oracle.build_schedule(stepper, len(steps), **schedule or {"name": "constant"})
    has_norms = any(isinstance(m, torch.nn.modules.batchnorm._BatchNorm) for m in model.modules())
    losses = []
    for step in steps:
        slices = min(math.ceil(len(step) / slice_size), len(step) // 2) if has_norms else 1
        stepper.zero_grad()
        samples = [dataset[index] for index in step.tolist()]
        losses.append(backward_by_slice(model, samples, loss_fn, collate, slices))
        torch.nn.utils.clip_grad_norm_(model.parameters(), clip_norm)
        stepper.step()
        rates.step()
    return losses
