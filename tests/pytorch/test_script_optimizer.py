"""A script joins with its own optimizer and scheduler, and the job has no settings but those."""

import json
import os
import signal
import sys

import pytest
import torch
from safetensors.torch import load_file
from torch import nn, optim
from torch.optim import lr_scheduler
from torch.utils.data import default_collate

import yoke
from tests.pytorch.models import Plain, build
from tests.support import oracle
from yoke._optimizer import reading

BATCH, EPOCHS, STEPS = 23, 3, 15
SLICED = {"slice": 5}


def two_groups(model, **last):
    return [{"params": model.layers[1].parameters()}, {"params": [model.layers[4].weight], **last}]


def adamw_with_groups(model):
    last = {"lr": 0.02, "betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0}
    optimizer = optim.AdamW(two_groups(model, **last), 0.01, eps=1e-4, weight_decay=0.1)
    rates = [lambda done: done / 4 if done < 4 else 0.9**done, lambda done: 1 + done % 3]
    return optimizer, lr_scheduler.LambdaLR(optimizer, rates)


def sgd_with_one_cycle(model):
    optimizer = optim.SGD(two_groups(model, nesterov=True), 0.1, momentum=0.9, weight_decay=0.01)
    return optimizer, lr_scheduler.OneCycleLR(optimizer, [0.1, 0.3], total_steps=STEPS)


def adam_by_epoch(model):
    optimizer = optim.Adam(model.parameters(), 0.01, eps=1e-4, weight_decay=0.01)
    return optimizer, lr_scheduler.StepLR(optimizer, 1, 0.3)


def lion(model):
    optimizer = pytest.importorskip("lion_pytorch").Lion(model.parameters(), 1e-3, weight_decay=1)
    return optimizer, lr_scheduler.CosineAnnealingLR(optimizer, STEPS)


def sgd_on_plateau(model):
    optimizer = optim.SGD(model.parameters(), 0.2)
    return optimizer, lr_scheduler.ReduceLROnPlateau(optimizer, "max", factor=0.5, patience=0)


def between_epochs(recipe, scheduler, epoch):
    if recipe is sgd_on_plateau:
        scheduler.step(-epoch)
    if recipe is adam_by_epoch:
        scheduler.step()


def before_epoch(recipe, optimizer):
    if recipe is sgd_on_plateau:
        optimizer.param_groups[0]["lr"] *= 0.9


def one_process(recipe, scale=1):
    model = build(Plain)
    (optimizer, scheduler), data, rates = recipe(model), model.data(), []
    for epoch in range(1, EPOCHS + 1):
        before_epoch(recipe, optimizer)
        for step in oracle.sample_order(len(data), 0, epoch).split(BATCH):
            model.zero_grad()
            model.loss(default_collate([data[index] for index in step])).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.5)
            for group in optimizer.param_groups:
                group["lr"] *= scale
            rates.append(optimizer.param_groups[0]["lr"])
            optimizer.step()
            if recipe not in (sgd_on_plateau, adam_by_epoch):
                scheduler.step()
        between_epochs(recipe, scheduler, epoch)
    return dict(model.state_dict()), rates


def on_yoke(recipe, dies_at=None, epochs=EPOCHS, **options):
    model = build(Plain)
    optimizer, scheduler = recipe(model)
    interval = "epoch" if recipe is adam_by_epoch else "step"
    settings = {"batch": BATCH, "epochs": epochs, "clip_norm": 1.5, "settings": SLICED}
    job = yoke.join(model, optimizer, scheduler, scheduler_interval=interval, **settings, **options)
    for epoch in job.epochs():
        before_epoch(recipe, optimizer)
        for batch in job.batches(model.data()):
            if job.step == dies_at:
                os.kill(os.getpid(), signal.SIGKILL)
            job.backward(model.loss(batch))
            optimizer.step()
            if recipe is adamw_with_groups:
                scheduler.step()
        between_epochs(recipe, scheduler, epoch)
    assert optimizer.param_groups[0]["params"][0] is model.layers[1].weight
    return dict(model.state_dict())


def assert_as_one_process(project, recipe, output="out", scale=1):
    weights, rates = one_process(recipe, scale)
    torch.testing.assert_close(project.weights(output), weights, atol=2e-5, rtol=0)
    assert [step["lr"] for step in project.metrics(output=output)] == pytest.approx(rates)


@pytest.mark.parametrize(
    "recipe", [adamw_with_groups, sgd_with_one_cycle, adam_by_epoch, lion, sgd_on_plateau]
)
def test_the_steps_are_pytorchs_through_two_servers_and_a_killed_worker(scripts, recipe):
    recipe(build(Plain))  # It skips the test if its library is missing.
    scripts.take_settings_from_scripts()
    scripts.lead("cluster.min_workers=3", "cluster.servers=2", "cluster.replicas=2")
    scripts.join("server", "server")
    for name, dies_at in (("w0", 7), ("w1", None), ("w2", None)):
        scripts.work(name, on_yoke, recipe=recipe, dies_at=dies_at)
    scripts.result("w1")
    scripts.finish(STEPS)
    assert_as_one_process(scripts.project, recipe)


def test_a_script_run_by_itself_trains_and_resumes_and_replaces_nothing(scripts):
    project = scripts.project
    scripts.alone(on_yoke, recipe=sgd_on_plateau, epochs=2, output="own")
    weights = scripts.alone(on_yoke, recipe=sgd_on_plateau, output="own", resume=True)
    assert_as_one_process(project, sgd_on_plateau, "own")
    torch.testing.assert_close(weights, project.weights("own"), atol=0, rtol=0)
    scripts.work("again", on_yoke, recipe=sgd_on_plateau, output="own")
    assert "holds an earlier run" in scripts.failure("again")
    for _ in range(2):
        scripts.alone(on_yoke, recipe=sgd_on_plateau, epochs=1)
    assert len(list(project.folder.glob("runs/*/model.safetensors"))) == 2


def test_the_jobs_own_rate_scales_the_scripts_aloud(scripts):
    scripts.take_settings_from_scripts()
    scripts.train(
        on_yoke, recipe=adamw_with_groups, epochs=9, settings=["optimizer.lr=0.02", "epochs=3"]
    )
    assert "epochs=3 takes the place of the script's epochs=9" in scripts.log("w0")
    assert "optimizer.lr=0.02 takes the place" in scripts.log("w0")
    assert_as_one_process(scripts.project, adamw_with_groups, scale=2)


def test_in_local_mode_the_workers_take_the_scripts_steps(scripts):
    scripts.take_settings_from_scripts()
    local = "sync={mode: local, steps: 5, outer_lr: 1, outer_momentum: 0}"
    scripts.train(on_yoke, recipe=adamw_with_groups, settings=[local])
    wanted, _ = one_process(adamw_with_groups)
    torch.testing.assert_close(scripts.project.weights(), wanted, atol=2e-5, rtol=0)


def test_yoke_train_needs_no_job_file(project):
    (project.folder / "tune.py").write_text(
        "import torch, yoke\n"
        "model = torch.nn.Linear(2, 1)\n"
        "job = yoke.join(model, torch.optim.SGD(model.parameters(), 0.25), batch=4, epochs=2)\n"
        "job.fit(torch.ones(8, 2), lambda x: model(x).square().mean())\n"
    )
    result = project.run("train", "seed=3", "--", sys.executable, "tune.py")
    assert result.returncode == 0, result.stderr
    assert [step["lr"] for step in project.metrics(output="runs/tune")] == [0.25] * 4
    assert "batch: 4\n" in (project.folder / "runs/tune/job.yaml").read_text()
    assert load_file(project.folder / "runs/tune/model.safetensors").keys() == {"weight", "bias"}


def test_a_job_that_has_no_settings_from_anywhere_is_refused(project):
    (project.folder / "tune.py").write_text("import torch, yoke\nyoke.join(torch.nn.Linear(2, 1))")
    result = project.run("train", "--", sys.executable, "tune.py")
    assert result.returncode != 0
    assert "neither the script nor the job has any settings" in result.stderr


def mistaken(mistake, rate=0.1):
    model = build(Plain)
    optimizer = optim.SGD(model.parameters(), 0.1)
    scheduler = lr_scheduler.LambdaLR(optimizer, lambda done: rate**done)
    joined = None if mistake == "unjoined" else scheduler
    job = yoke.join(model, optimizer, joined, batch=BATCH, epochs=2, settings=SLICED)
    for _ in job.epochs():
        for batch in job.batches(model.data()):
            if mistake == "in the loop":
                optimizer.param_groups[0]["lr"] *= 0.5
            job.backward(model.loss(batch))
        if mistake == "by epoch":
            scheduler.step()


@pytest.mark.parametrize(
    ("mistake", "workers", "said"),
    [
        ("unjoined", [{}], "a scheduler that was not joined"),
        ("in the loop", [{}], "changed inside the loop"),
        ("by epoch", [{}], "scheduler_interval"),
        ("unlike", [{}, {"rate": 0.2}], "different learning rates"),
    ],
)
def test_a_schedule_that_would_differ_stops_the_job(scripts, mistake, workers, said):
    scripts.take_settings_from_scripts()
    assert said in scripts.refusal(mistaken, *workers, mistake=mistake)


def test_a_job_with_settings_of_its_own_does_not_ignore_the_scripts(scripts):
    scripts.lead()
    scripts.work("w0", on_yoke, recipe=sgd_with_one_cycle)
    assert "`optimizer.clip_norm` is 1.5 in this script" in scripts.failure("w0")


@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda parameters: optim.RMSprop(parameters), "optimizer torch.optim.rmsprop.RMSprop"),
        (lambda parameters: optim.Adam(parameters, amsgrad=True), "`amsgrad`"),
        (lambda _: optim.SGD(nn.Linear(2, 7).parameters()), "not in the model"),
    ],
)
def test_an_optimizer_that_the_servers_lack_is_refused_by_name(make, said):
    model = build(Plain)
    with pytest.raises(yoke.Error, match=said):
        yoke.join(model, make(model.parameters()))


@pytest.mark.parametrize("shape", [(), (1,), (1, 1)], ids=str)
def test_hyperparameters_that_are_tensors_are_read_as_numbers(shape):
    rate, *betas = (torch.full(shape, value) for value in (0.25, 0.5, 0.75))
    optimizer = optim.Adam(nn.Linear(2, 7).parameters(), rate, tuple(betas))
    groups, settings = reading.groups_of(optimizer), reading.job_settings_of(optimizer)
    rate.zero_()  # A scheduler changes a tensor in place, which must not change the copies.
    assert json.dumps([groups[0]["lr"], groups[0]["betas"]]) == "[0.25, [0.5, 0.75]]"
    assert json.dumps(settings["optimizer.lr"]) == "0.25"


def with_the_jobs_plateau(scores):
    model = build(Plain)
    job = yoke.join(model)
    for epoch in job.epochs():
        job.fit(model.data(), model.loss)
        job.evaluate([0], lambda _, epoch=epoch: {"f1": scores[epoch - 1]})


def test_the_jobs_plateau_and_groups_are_pytorchs_through_a_resume(scripts):
    scores = [0.5, 0.4, 0.5, 0.6, 0.6, 0.6, 0.1]
    group = "{match: layers.4.*, lr: 0.02, betas: [0.5, 0.9], eps: 0.01}"
    settings = [f"optimizer={{name: adam, lr: 0.01, eps: 1e-4, groups: [{group}]}}"]
    settings += ["schedule={name: plateau, metric: f1, mode: max, patience: 1, gamma: 0.5}"]
    for words in (["epochs=5"], ["epochs=7", "--resume"]):
        scripts.lead(*settings, *words)
        scripts.work("w0", with_the_jobs_plateau, scores=scores)
        assert scripts.status("lead") == 0
    model = build(Plain)
    last = {"params": model.layers[4].parameters(), "lr": 0.02, "betas": (0.5, 0.9), "eps": 0.01}
    groups = [{"params": model.layers[1].parameters()}, last]
    optimizer, data = optim.Adam(groups, 0.01, eps=1e-4, weight_decay=0.01), model.data()
    scheduler = lr_scheduler.ReduceLROnPlateau(optimizer, "max", factor=0.5, patience=1)
    for epoch, score in enumerate(scores, 1):
        for step in oracle.sample_order(len(data), 0, epoch).split(BATCH):
            optimizer.zero_grad()
            model.loss(default_collate([data[index] for index in step])).backward()
            optimizer.step()
        scheduler.step(score)
    assert scripts.project.metrics()[-1]["lr"] == 0.0025
    torch.testing.assert_close(
        scripts.project.weights(), dict(model.state_dict()), atol=2e-5, rtol=0
    )
