"""Gives each step the samples that a DataLoader would, from a sampler or from a stream.

Every worker runs the whole sampler or stream, with the global generators seeded alike, and keeps
its own share of each batch. The lead knows only batches of the job's size, so a batch of another
size is spread over the slices that such a batch would have.
"""

import copy
import hashlib
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from yoke._binding.c_api import Task
from yoke._data.loader_processes import end_with_parent
from yoke._data.passes import Pass, divide
from yoke._data.seeds import kept_generators, reseed
from yoke._settings import Settings
from yoke.errors import Error

CPU = torch.device("cpu")
MOST_SAMPLES = 1 << 40  # The lead's limit, which stands for a stream of unknown length.
CACHED_STEPS_OF_INDICES = 32

Batches = list[list[Any]]  # One step's: of indices, or of a stream's samples.


@dataclass(frozen=True, eq=False)
class Sampling:
    """The arguments of a DataLoader that decide what is in its batches."""

    dataset: Any
    batch_sampler: Iterable[Any] | None  # None for a stream.
    batch_size: int | None = None  # These four are for a stream.
    drop_last: bool = False
    num_workers: int = 0
    worker_init_fn: Callable[[int], None] | None = None
    generator: torch.Generator | None = None
    most_batches: int | None = None  # In an epoch.
    accumulation: int = 1  # The batches in a step.
    sets_epoch: bool = True  # Whether to call `set_epoch` on whatever has it.

    @property
    def is_stream(self) -> bool:
        return isinstance(self.dataset, IterableDataset)

    def count_batches(self) -> int | None:
        try:
            count = len(self._loader())
        except (TypeError, NotImplementedError):
            return self.most_batches
        return min(count, self.most_batches or count)

    def iterate(self, epoch: int, seed: int) -> Iterator[list[Any]]:
        """`epoch` counts from 1."""
        sampler = getattr(self.batch_sampler, "sampler", None)
        for owner in [self.dataset] if self.is_stream else [self.batch_sampler, sampler]:
            if self.sets_epoch and (set_epoch := getattr(owner, "set_epoch", None)):
                set_epoch(epoch - 1)
        reseed(CPU, "order", seed, epoch)
        batches = itertools.islice(self._loader(), self.most_batches)
        for index in itertools.count():
            reseed(CPU, "order", seed, epoch, index)
            if (batch := next(batches, None)) is None:
                return
            yield batch

    def copied(self) -> "Sampling":
        """With a sampler and a generator of its own, in their present state."""
        pair = copy.deepcopy((self.batch_sampler, self.generator), {id(self.dataset): self.dataset})
        return replace(self, batch_sampler=pair[0], generator=pair[1])

    def _loader(self) -> DataLoader[Any]:
        if not self.is_stream:
            indices: Any = _Unchanged()
            return DataLoader(
                indices, batch_sampler=self.batch_sampler, collate_fn=list, generator=self.generator
            )
        return DataLoader(
            self.dataset,
            self.batch_size,
            num_workers=self.num_workers,
            collate_fn=list,
            drop_last=self.drop_last,
            worker_init_fn=partial(self._prepare_process, os.getpid()),
            multiprocessing_context="fork" if self.num_workers > 0 else None,
            generator=self.generator,
        )

    def _prepare_process(self, parent: int, index: int) -> None:
        end_with_parent(parent)
        if self.worker_init_fn is not None:
            self.worker_init_fn(index)


class _Unchanged:
    def __getitem__(self, index: Any) -> Any:
        return index


class Order:
    """With `keeps_batches`, each of a step's accumulated batches is one slice. `first_epoch` is the
    one at whose start the sampler has its present state."""

    def __init__(
        self,
        sampling: Sampling,
        settings: Settings,
        couples_samples: bool,
        keeps_batches: bool = False,
        first_epoch: int = 1,
    ) -> None:
        self.sampling, self._settings = sampling, settings
        self._couples_samples, self.keeps_batches = couples_samples, keeps_batches
        self._first_epoch = first_epoch
        _check_repeatable(sampling)
        self._batch_count = count = sampling.count_batches()
        if count == 0:
            raise Error("the dataset has no batch", "check its path, its filters and drop_last")
        self.steps_per_epoch = None if count is None else -(-count // sampling.accumulation)
        self._unused = sampling if sampling.is_stream else sampling.copied()
        self._can_skip_epochs = count is not None and (sampling.is_stream or self._is_stateless())
        self._steps: Iterator[Batches] | None = None
        self._next_step = 1
        self._cache: dict[int, Batches] = {}
        self.first_batches: dict[int, str] = {}  # A sampler's digests, by epoch.

    @property
    def declared_samples(self) -> int:
        return self._settings.batch * (self.steps_per_epoch or MOST_SAMPLES // self._settings.batch)

    @property
    def latest_step(self) -> int | None:
        """One whose samples are at hand."""
        return max(self._cache, default=None)

    def batches_of(self, step: int) -> Batches:
        if step not in self._cache:
            self._advance_to(step)
        return self._cache[step]

    def items_of(self, one: Pass) -> list[Any]:
        items = itertools.chain.from_iterable(self.batches_of(one.step))
        return list(itertools.islice(items, one.first, one.first + one.samples))

    def share_of(self, task: Task) -> Pass:
        """The task's part of its step's samples, which may be empty. Its positions count from the
        start of the step."""
        batch = self._settings.batch
        nominal = self._cut(batch)
        sizes = list(map(len, self.batches_of(task.step)))
        if not self.keeps_batches:
            sizes = divide(sum(sizes), min(len(nominal), len(self._cut(sum(sizes)))))
        first = list(itertools.accumulate(nominal, initial=0)).index(task.first % batch)
        start, end = (-(-at * len(sizes) // len(nominal)) for at in (first, first + task.slices))
        return Pass(task.kind, task.step, task.epoch, sum(sizes[:start]), tuple(sizes[start:end]))

    def preview(self, count: int) -> list[Any]:
        """The first samples of the first epoch, or their indices, without any effect on it."""
        sampling = self._unused if self.sampling.is_stream else self._unused.copied()
        with kept_generators():
            batches = sampling.iterate(1, self._settings.seed)
            return list(itertools.islice(itertools.chain.from_iterable(batches), count))

    def _cut(self, samples: int) -> list[int]:
        slices = -(-samples // self._settings.slice)
        return divide(
            samples, max(min(slices, samples // 2), 1) if self._couples_samples else slices
        )

    def _is_stateless(self) -> bool:
        """Whether an epoch's order is the same when other epochs have not gone before it."""
        sampling = self._unused.copied()
        with kept_generators():
            first, again = (sampling.iterate(1, 0) for _ in range(2))
            return list(first)[:1] == list(itertools.islice(again, 1))

    def _advance_to(self, step: int) -> None:
        length = self.steps_per_epoch or MOST_SAMPLES
        epoch = (step - 1) // length + 1
        is_far = self._can_skip_epochs and (epoch - 1) * length >= self._next_step
        if self._steps is None or step < self._next_step or is_far:
            self._reopen(epoch if self._can_skip_epochs else min(self._first_epoch, epoch), length)
        assert self._steps is not None
        most = 2 + self._settings.staleness if self.sampling.is_stream else CACHED_STEPS_OF_INDICES
        while self._next_step <= step:
            self._cache[self._next_step] = next(self._steps)
            self._next_step += 1
            if len(self._cache) > most:
                del self._cache[next(iter(self._cache))]

    def _reopen(self, epoch: int, length: int) -> None:
        is_used = self._steps is not None and not (self._can_skip_epochs or self.sampling.is_stream)
        sampling = self._unused.copied() if is_used else self.sampling
        epochs = (self._steps_of(sampling, number) for number in itertools.count(epoch))
        self._steps, self._next_step = (
            itertools.chain.from_iterable(epochs),
            (epoch - 1) * length + 1,
        )
        self._cache.clear()

    def _steps_of(self, sampling: Sampling, epoch: int) -> Iterator[Batches]:
        batches, count = sampling.iterate(epoch, self._settings.seed), 0
        while step := list(itertools.islice(batches, sampling.accumulation)):
            if count == 0 and not sampling.is_stream:
                indices = repr([one.item() if hasattr(one, "item") else one for one in step[0]])
                self.first_batches[epoch] = hashlib.sha256(indices.encode()).hexdigest()
            count += len(step)
            if self._batch_count is not None and count >= self._batch_count:
                count += next(batches, None) is not None
                self._check_count(count, epoch)
            if not all(step):
                raise Error("the sampler has given an empty batch", "leave such batches out")
            yield step
        self._check_count(count, epoch)

    def _check_count(self, count: int, epoch: int) -> None:
        if count == 0:
            raise Error(f"epoch {epoch} of the dataset has no batch", "check its path and filters")
        if self._batch_count is not None and count != self._batch_count:
            raise Error(
                f"epoch {epoch} has {'more' if count > self._batch_count else 'fewer'} batches than"
                f" the {self._batch_count} that the length of the sampler or the stream gives",
                "correct its __len__; or remove that, and give the job's length in steps",
            )


def _check_repeatable(sampling: Sampling) -> None:
    for source in (sampling.batch_sampler, getattr(sampling.batch_sampler, "sampler", None)):
        if isinstance(source, Iterator):
            raise Error(
                f"a {type(source).__name__} can be read only once, and a step may be done again",
                "pass a list, or an object whose __iter__ starts from the beginning",
            )
        if getattr(source, "num_replicas", 1) > 1:
            raise Error(
                f"this {type(source).__name__} has only one replica's samples, and it is Yoke that"
                " divides them",
                "pass the sampler that one process would use",
            )
