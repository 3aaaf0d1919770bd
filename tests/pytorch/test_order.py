"""With a stream, a sampler or a batch sampler, each step has the samples of one DataLoader."""

import contextlib
import itertools
import os
import random
import signal
import time
from pathlib import Path

import pytest
import torch
from torch.nn import functional
from torch.utils.data import DataLoader, IterableDataset, WeightedRandomSampler, get_worker_info

import yoke
from tests.pytorch.models import Convolutional, Plain, build, drawn
from tests.support import oracle
from tests.support.project import wait_for
from tests.support.scripts import OPTIMIZER

BATCH, STEPS = 23, 12


class Stream(IterableDataset):
    """Each loader process has a shard, and each epoch an order."""

    def __init__(self):
        self.samples, self.epoch = list(Plain.data(93)), 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        info = get_worker_info()
        shard = self.samples[info.id :: info.num_workers] if info else list(self.samples)
        random.Random(self.epoch).shuffle(shard)
        return iter(shard)


class SizedStream(Stream):
    def __len__(self):
        return len(self.samples)


def hub_stream():
    datasets = pytest.importorskip("datasets")
    x, y = Plain.data(93).tensors
    table = datasets.Dataset.from_dict({"x": x, "y": y}).to_iterable_dataset(3)
    return table.shuffle(seed=1, buffer_size=10).with_format("torch")


UNEVEN = [list(range(start, start + size)) for start, size in ((0, 40), (40, 2), (42, 7), (49, 23))]
SOURCES = {
    "stream": lambda: {"dataset": Stream()},
    "sharded stream": lambda: {"dataset": Stream(), "num_workers": 2},
    "sized stream": lambda: {"dataset": SizedStream()},
    "hub stream": lambda: {"dataset": hub_stream()},
    "sampler": lambda: {
        "dataset": Plain.data(),
        "sampler": WeightedRandomSampler(range(103), 70, **drawn(5)),
        "num_workers": 1,
    },
    "batch sampler": lambda: {"dataset": Plain.data(), "batch_sampler": UNEVEN},
}


def loss_of(model, batch):
    return model.loss((batch["x"], batch["y"]) if isinstance(batch, dict) else batch)


def pairwise(logits, y):
    return functional.cross_entropy(logits - logits.mean(0), y)


def one_process(source, kind=Plain, loss_fn=loss_of):
    model, options, sizes = build(kind), SOURCES[source](), []
    optimizer = oracle.build_optimizer(model, **OPTIMIZER)
    loader = DataLoader(**options, **{} if "batch_sampler" in options else {"batch_size": BATCH})

    def batches():
        for epoch in itertools.count():
            getattr(loader.dataset, "set_epoch", int)(epoch)
            yield from loader

    for batch in itertools.islice(batches(), STEPS):
        optimizer.zero_grad()
        loss_fn(model, batch).backward()
        optimizer.step()
        sizes.append(len(batch["y"] if isinstance(batch, dict) else batch[1]))
    return dict(model.state_dict()), sizes


def on_yoke(source, kind=Plain, dies_at=None, max_samples=None):
    model = build(kind)
    job = yoke.join(model)
    for batch in job.batches(**SOURCES[source](), max_samples=max_samples):
        if job.step == dies_at:
            os.kill(os.getpid(), signal.SIGKILL)
        job.backward(loss_of(model, batch))


def assert_as_one_process(project, *arguments):
    weights, sizes = one_process(*arguments)
    assert [step["samples"] for step in project.metrics()] == sizes
    torch.testing.assert_close(project.weights(), weights, atol=2e-5, rtol=0)


@pytest.mark.parametrize("source", SOURCES)
def test_the_steps_are_one_loaders_through_a_kill_and_a_resume(scripts, source):
    SOURCES[source]()  # It skips the test if its library is missing.
    scripts.lead("steps=7", "cluster.min_workers=3")
    for name, options in (("w0", {"dies_at": 4}), ("w1", {"max_samples": 2}), ("w2", {})):
        scripts.work(name, on_yoke, source=source, **options)
    assert scripts.status("lead") == 0
    scripts.lead(f"steps={STEPS}", "cluster.min_workers=2", "--resume")
    for name in ("w3", "w4"):
        scripts.work(name, on_yoke, source=source)
    scripts.finish(STEPS)
    assert_as_one_process(scripts.project, source)


class SlowStream(Stream):
    def __iter__(self):
        Path(f"loader-{os.getpid()}").touch()
        time.sleep(600)


def on_slow_stream():
    next(iter(yoke.join(build(Plain)).batches(SlowStream(), num_workers=1)))


def test_a_streams_loader_process_ends_with_a_killed_worker(scripts):
    scripts.lead("steps=7")
    scripts.work("w0", on_slow_stream)
    [mark] = wait_for(lambda: list(scripts.project.folder.glob("loader-*")), "the loader")
    scripts.scripts["w0"].kill()
    command_line = Path("/proc", mark.name.removeprefix("loader-"), "cmdline")

    def has_ended():
        with contextlib.suppress(OSError):
            return not command_line.read_text()
        return True

    wait_for(has_ended, "the loader process to end")


def test_batch_norm_follows_batches_of_any_size(scripts):
    settings = [f"steps={STEPS}", "batch=40", "slice=40"]
    scripts.train(on_yoke, source="batch sampler", kind=Convolutional, settings=settings)
    assert_as_one_process(scripts.project, "batch sampler", Convolutional)


def with_batch_loss():
    model = build(Plain)
    job = yoke.join(model)
    embed = lambda batch: (model(batch[0]), batch[1])  # noqa: E731
    job.fit(model.data(), embed, batch_loss=pairwise, batch_sampler=UNEVEN)


def test_a_batch_loss_does_not_wait_for_a_worker_with_no_samples(scripts):
    scripts.train(with_batch_loss, {}, {}, {}, settings=[f"steps={STEPS}"])
    loss_fn = lambda model, batch: pairwise(model(batch[0]), batch[1])  # noqa: E731
    assert_as_one_process(scripts.project, "batch sampler", Plain, loss_fn)


class UnseededStream(Stream):
    def __iter__(self):
        return iter(random.SystemRandom().sample(self.samples, len(self.samples)))


class ShortStream(Stream):
    def __len__(self):
        return 500


def mistaken(make, **options):
    model = build(Plain)
    yoke.join(model).fit(make(), model.loss, **options)


@pytest.mark.parametrize(
    ("make", "length", "said"),
    [
        (Stream, "epochs=1", "give the length as `steps`"),
        (UnseededStream, "steps=9", "other samples each time"),
        (ShortStream, "steps=9", "fewer batches than the 22"),
    ],
)
def test_a_stream_that_cannot_be_followed_is_refused(scripts, make, length, said):
    scripts.lead(length)
    scripts.work("w0", mistaken, make=make)
    assert said in scripts.failure("w0")


def test_workers_whose_samplers_differ_do_not_train_together(scripts):
    scripts.lead("cluster.min_workers=2")
    for name, order in (("w0", range(103)), ("w1", range(102, -1, -1))):
        scripts.work(name, mistaken, make=Plain.data, sampler=order)
    assert sorted(map(scripts.exit_status, ("w0", "w1"))) == [0, 1]
    assert "sampler has another order in epoch 1" in scripts.log()
