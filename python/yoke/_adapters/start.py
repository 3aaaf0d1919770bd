"""Joins a job for another library's trainer, with the settings that its arguments give."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import IterableDataset

from yoke import _exit_hooks
from yoke._adapters.model_state import ModelState
from yoke._adapters.passes import LossFn, Passes
from yoke._adapters.run import BEST_SCORE, Library, Run
from yoke._binding.client import Client
from yoke._checks import ddp
from yoke._data.loading import Source
from yoke._data.order import Order, Sampling
from yoke._joining import Credentials, LocalJob, connect, place
from yoke._loop.driver import Driver, Options
from yoke._optimizer import reading
from yoke._settings import Settings
from yoke.errors import Error, say
from yoke.job import Job

MOST_SLICES = 64

_finished_addresses: set[str] = set()


class Plan(NamedTuple):
    model: nn.Module
    optimizer: Optimizer
    scheduler: LRScheduler | None  # Only one that the library steps after every step.
    loader: Any  # The library's DataLoader.
    sampling: Sampling
    steps: int
    interval: int  # The loop needs the weights after each multiple of it, unless it is 0.
    loss_fn: LossFn
    needs_whole_batches: bool  # Whether the loss depends on how a step's batches are cut.
    keeps_best: bool
    settings: Mapping[str, object]  # Other keys of the job file.
    device: torch.device
    output: Path  # The job's folder, if the script is run by itself.
    resumes: bool
    unshared_attributes: tuple[str, ...] = ()


def refusal(name: str, remedy: str) -> Error:
    return Error(f"Yoke cannot honour {name}", remedy)


def sampling_of(loader: Any, accumulation: int, **options: Any) -> Sampling:
    """Reads a DataLoader, or accelerate's wrapper of one."""
    is_stream = isinstance(getattr(loader, "dataset", None), IterableDataset)
    if not hasattr(loader, "batch_sampler"):
        raise refusal(f"a {type(loader).__name__} of training batches", "return one DataLoader")
    if loader.batch_sampler is None or (is_stream and loader.batch_size is None):
        raise refusal(
            "`batch_size=None`", "have the dataset give samples, and the loader batch them"
        )
    return Sampling(
        loader.dataset,
        None if is_stream else loader.batch_sampler,
        loader.batch_size or getattr(loader.batch_sampler, "batch_size", None),
        loader.drop_last,
        loader.num_workers,
        loader.worker_init_fn,
        loader.generator,
        accumulation=accumulation,
        **options,
    )


def pause_interval(*periods: float | None) -> int:
    return math.gcd(*(int(period) for period in periods if period))


def start(plan: Plan, library: Library, trainer: object) -> tuple[Job, Run]:
    model = plan.model
    ddp.check_model(model)
    own = reading.job_settings_of(plan.optimizer)
    reading.check(plan.optimizer, model)
    batches = _Batches.of(plan)
    own |= _settings_of(plan, batches)
    device, budget = place(model, plan.device, None)
    client = _connect(own, plan)
    try:
        driver = Driver(model, client, Settings.of(client, device), budget, Options())
        job = Job(driver)
        _check_job(client, own, plan.resumes)
        source, order = _data_of(plan, batches, driver)
        passes = Passes(
            driver, source, order, plan.loss_fn, model, plan.optimizer, plan.scheduler, (trainer,)
        )
        client.subscribe(1)
        driver.declare(source, order, plan.interval)
        state = ModelState(model, plan.optimizer, plan.unshared_attributes)
        run = Run(driver, passes, library, state, plan.interval, order.steps_per_epoch, plan.steps)
    except Exception as error:
        client.close(_exit_hooks.reason_for(error))
        raise
    return job, run


class _Batches(NamedTuple):
    """The library's batches, of which a step has one or more."""

    size: int
    has_norms: bool
    need_to_stay_whole: bool

    @classmethod
    def of(cls, plan: Plan) -> "_Batches":
        sampling, modules = plan.sampling, plan.model.modules()
        size = sampling.batch_size or len(next(sampling.copied().iterate(1, 0)))
        has_norms = any(isinstance(one, _BatchNorm) and one.training for one in modules)
        loss_needs_them_whole = plan.needs_whole_batches and sampling.accumulation > 1
        return cls(size, has_norms, has_norms or loss_needs_them_whole)


def _settings_of(plan: Plan, batches: _Batches) -> dict[str, object]:
    batch = batches.size * plan.sampling.accumulation
    slice_size = batches.size if batches.need_to_stay_whole else math.ceil(batch / MOST_SLICES)
    settings = {"batch": batch, "slice": slice_size, "steps": plan.steps, **plan.settings}
    if plan.keeps_best:
        settings |= {"checkpoint.best": BEST_SCORE, "checkpoint.mode": "max"}
    return settings


def _data_of(plan: Plan, batches: _Batches, driver: Driver) -> tuple[Source, Order]:
    loader, settings = plan.loader, driver.settings
    keeps_batches = batches.need_to_stay_whole and settings.slice == batches.size
    if keeps_batches and driver.client.standing.is_main:
        _say_limit(batches.has_norms, plan.sampling.accumulation)
    order = Order(plan.sampling, settings, bool(driver.worker.catalog.norms), keeps_batches)
    # A batch sampler's batches may have any size, and one that BatchNorm needs is not cut.
    is_unlimited = batches.has_norms or keeps_batches or loader.batch_size is None
    most = None if is_unlimited else max(batches.size, settings.slice)
    loading = loader.collate_fn, loader.num_workers, None, most, loader.worker_init_fn
    return Source(loader.dataset, *loading), order


def _connect(settings: Mapping[str, object], plan: Plan) -> Client:
    address = os.environ.get("YOKE_JOIN", "")
    if address in _finished_addresses:
        raise Error(
            "this script trains twice, and `yoke train` or `yoke launch` runs one job",
            "give each training a script of its own",
        )
    if os.environ.get("YOKE_SUPERVISED"):
        _finished_addresses.add(address)
    local = LocalJob(plan.output, True, plan.resumes, shows_progress=False)
    return connect(Credentials(), settings, local)


def _check_job(client: Client, own: Mapping[str, object], resumes: bool) -> None:
    """The library's loop and its scheduler are made for the script's own batch and length."""
    for key, wanted in (("batch", own["batch"]), ("steps", own["steps"]), ("stages", 0)):
        if client.setting(key) != str(wanted):
            raise refusal(
                f"the job's own {'`batch`' if key == 'batch' else 'length'} under a Trainer",
                "remove it from the job, and change the Trainer's arguments instead",
            )
    if client.setting("sync.mode") == "local":
        raise refusal("`sync.mode: local` under a Trainer", "use `exact` or `async`")
    if resumes and client.standing.step == 0 and os.environ.get("YOKE_SUPERVISED"):
        say("the job starts from its first step; `--resume` continues an earlier run")


def _say_limit(has_norms: bool, accumulation: int) -> None:
    say(
        f"{'BatchNorm' if has_norms else 'the loss'} needs each batch whole, so at most"
        f" {accumulation} worker{'s' * (accumulation > 1)} can share a step; for more, accumulate"
        " more and smaller batches, or give the job a smaller `slice`"
    )
