"""`yoke.lightning.Trainer` beside the library's own, on a small image model."""

import copy
import csv
import os
import signal
import time
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader

from tests.pytorch.models import Plain, drawn
from tests.trainers.running import (
    TOLERANCE,
    append_line,
    die_if_main,
    on_workers,
    read_lines,
    update_error,
)

lightning = pytest.importorskip("lightning")
torchmetrics = pytest.importorskip("torchmetrics")
callbacks = lightning.pytorch.callbacks


class Images(lightning.LightningDataModule):
    def prepare_data(self):
        self.is_prepared = True

    def train_dataloader(self):
        assert self.is_prepared
        return DataLoader(Plain.data(), 12, shuffle=True, **drawn(1))

    def val_dataloader(self):
        return DataLoader(Plain.data(30), 16)

    test_dataloader = val_dataloader


class Classifier(lightning.LightningModule):
    def __init__(self, has_batch_norm=False, follows_plateau=False):
        super().__init__()
        norm = nn.BatchNorm2d(4) if has_batch_norm else nn.GroupNorm(2, 4)
        self.net = nn.Sequential(
            nn.Conv2d(3, 4, 3), norm, nn.Tanh(), nn.Flatten(), nn.Linear(64, 3)
        )
        self.accuracy = torchmetrics.Accuracy("multiclass", num_classes=3)
        self.f1 = torchmetrics.F1Score("multiclass", num_classes=3, average="macro")
        self.follows_plateau, self.temperature = follows_plateau, 1.0

    def on_train_epoch_start(self):
        self.temperature *= 1.1

    def training_step(self, batch, index):
        x, y = batch
        logits = self.net(x) / self.temperature
        smoothing = 0.01 * (self.current_epoch + index) + 0.001 * self.global_step
        loss = functional.cross_entropy(logits, y, label_smoothing=smoothing)
        self.accuracy(logits, y)
        self.log("loss", loss, on_step=self.trainer.accumulate_grad_batches == 1, on_epoch=True)
        self.log("excess", loss + 0.1 * self.global_step, on_step=False, on_epoch=True)
        self.log("accuracy", self.accuracy, on_step=False, on_epoch=True, prog_bar=True)
        return loss

    def validation_step(self, batch):
        logits = self.net(batch[0])
        self.f1.update(logits, batch[1])
        self.log_dict({"f1": self.f1, "peak": -abs(self.global_step - 10.0)})

    def test_step(self, batch):
        self.log("test_loss", functional.cross_entropy(self.net(batch[0]), batch[1]))

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.1, momentum=0.9)
        if self.follows_plateau:
            scheduler = lr_scheduler.ReduceLROnPlateau(optimizer, "max", factor=0.5, patience=0)
            return [optimizer], [{"scheduler": scheduler, "monitor": "peak"}]
        scheduler = lr_scheduler.OneCycleLR(optimizer, 0.2, self.trainer.estimated_stepping_batches)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]


class Events(lightning.Callback):
    def __init__(self, name, dies_at):
        self.name, self.dies_at = name, dies_at

    def on_validation_start(self, trainer, module):
        if not trainer.sanity_checking:
            die_if_main(trainer.current_epoch, self.dies_at)
            append_line(self.name, [trainer.current_epoch, trainer.global_step])


def fit(on_yoke, dies_at=None, module=None, kind=Classifier, ckpt_path=None, **options):
    import yoke.lightning

    torch.manual_seed(0)
    model, folder = kind(**module or {}), "yoke" if on_yoke else "own"
    start = copy.deepcopy(model.state_dict())
    best = callbacks.ModelCheckpoint(f"{folder}/best", monitor="peak", mode="max")
    stopping = callbacks.EarlyStopping("peak", mode="max", patience=2)
    version = options.pop("version", None)
    trainer = (yoke.lightning if on_yoke else lightning).Trainer(
        callbacks=[best, stopping, Events(f"{folder}.events", dies_at)],
        logger=lightning.pytorch.loggers.CSVLogger(
            folder, version=version, flush_logs_every_n_steps=1
        ),
        default_root_dir=folder,
        **{"max_epochs": 6, "log_every_n_steps": 2, "gradient_clip_val": 1.0} | options,
    )
    trainer.fit(model, Images(), ckpt_path=ckpt_path)
    final = copy.deepcopy(model.state_dict())
    figures = {name: float(value) for name, value in trainer.callback_metrics.items()}
    figures |= {"epoch": trainer.current_epoch, "step": trainer.global_step}
    figures |= trainer.test(ckpt_path="best", datamodule=Images())[0]
    return start, final, figures, Path(best.best_model_path).name


def logged(folder):
    """A worker that starts late has a folder of its own. The step at which a main worker dies is
    logged again by the next."""
    paths = sorted(folder.glob("lightning_logs/version_*/metrics.csv"))
    rows = [row for path in paths for row in csv.DictReader(path.read_text().splitlines())]
    rows = [{name: float(value) for name, value in row.items() if value} for row in rows]
    return list({(row["step"], *sorted(row)): row for row in rows}.values())


def assert_agree(wanted, results):
    start, weights, figures, best = wanted
    for _, own_weights, own_figures, own_best in results:
        assert update_error(start, weights, own_weights) < TOLERANCE
        assert own_figures == pytest.approx(figures, rel=TOLERANCE)
        assert own_best == best


@pytest.mark.parametrize(
    ("workers", "options"),
    [
        (1, {"module": {"has_batch_norm": True}}),
        (3, {}),
        (3, {"module": {"follows_plateau": True}, "accumulate_grad_batches": 2}),
        (2, {"val_check_interval": 4, "max_steps": 16}),
    ],
)
def test_it_trains_and_logs_as_the_library_though_the_main_worker_dies(scripts, workers, options):
    folder, wanted = scripts.project.folder, scripts.alone(fit, on_yoke=False, **options)
    if workers == 1:
        results = [scripts.alone(fit, on_yoke=True, **options)]
    else:
        results = on_workers(scripts, fit, workers, dies_at=1, **options)
        assert len(results) == workers - 1
    assert_agree(wanted, results)
    assert read_lines(folder / "yoke.events") == read_lines(folder / "own.events")
    for own, row in zip(logged(folder / "yoke"), logged(folder / "own"), strict=True):
        assert own == pytest.approx(row, rel=TOLERANCE)


def test_a_finished_job_is_continued_for_more_epochs(scripts):
    options = {"module": {"follows_plateau": True}, "accumulate_grad_batches": 2}
    wanted = scripts.alone(fit, on_yoke=False, **options)
    scripts.alone(fit, on_yoke=True, max_epochs=3, **options)
    assert_agree(wanted, [scripts.alone(fit, on_yoke=True, ckpt_path="last", **options)])


def test_the_checkpoint_of_another_run_is_refused(scripts):
    scripts.alone(fit, on_yoke=True, max_epochs=1)
    scripts.work("other", fit, on_yoke=True, ckpt_path="other/last.ckpt")
    assert "other is not a folder of the newest run" in scripts.failure("other")


class LogsEarly(Classifier):
    def setup(self, stage):
        if stage != "fit":
            return
        if os.environ["YOKE_START_ORDER"] == "first":
            time.sleep(0.5)  # Lets the other worker reach the job first.
        self.log_once("setup")

    def on_fit_start(self):
        self.log_once("on_fit_start")

    def on_train_start(self):
        self.log_once("on_train_start")

    def log_once(self, hook):
        self.logger.log_metrics({hook: 1}, step=0)
        if self.trainer.is_global_zero:
            append_line("hooks", hook)


def fit_in_order(order, **options):
    os.environ["YOKE_START_ORDER"] = order
    fit(on_yoke=True, kind=LogsEarly, max_epochs=1, **options)


def test_the_modules_first_hooks_log_once_and_with_the_steps(scripts):
    scripts.take_settings_from_scripts()
    scripts.train(fit_in_order, {"order": "later"}, {"order": "first"})
    folder, hooks = scripts.project.folder, ["setup", "on_fit_start", "on_train_start"]
    assert read_lines(folder / "hooks") == hooks
    [version] = folder.glob("yoke/lightning_logs/version_*")
    rows = list(csv.DictReader((version / "metrics.csv").read_text().splitlines()))
    assert [hook for row in rows for hook in hooks if row[hook]] == hooks
    assert any(row["loss_step"] for row in rows)


def test_a_loggers_fixed_folder_keeps_its_rows_only_for_a_resumed_job(scripts):
    def epochs_after(**options):
        scripts.alone(fit, on_yoke=True, version=0, module={"follows_plateau": True}, **options)
        return {row["epoch"] for row in logged(scripts.project.folder / "yoke") if "f1" in row}

    assert epochs_after(max_epochs=1) == {0}
    assert epochs_after(max_epochs=2, ckpt_path="last") == {0, 1}
    assert epochs_after(max_epochs=1) == {0}


def handles_slurms_signal():
    import yoke.lightning

    os.environ.update(SLURM_NTASKS="1", SLURM_JOB_NAME="yoke")
    yoke.lightning.Trainer()._signal_connector.register_signal_handlers()
    return signal.getsignal(signal.SIGUSR1) != signal.SIG_DFL


def test_lightning_leaves_slurms_signal_to_yoke(scripts):
    assert not scripts.alone(handles_slurms_signal)


class Collects(Classifier):
    def on_train_start(self):
        self.losses = []

    def training_step(self, batch, index):
        self.losses.append(super().training_step(batch, index))
        return self.losses[-1]


class Computes(Classifier):
    def on_train_epoch_end(self):
        self.accuracy.compute()


class SetsRate(Classifier):
    def training_step(self, batch, index):
        self.trainer.optimizers[0].param_groups[0]["lr"] = 0.5
        return super().training_step(batch, index)


class TrainsHead(Classifier):
    def configure_optimizers(self):
        return torch.optim.SGD(self.net[-1].parameters(), 0.1)


class ReadsGradients(Classifier):
    def on_after_backward(self):
        pass


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"strategy": "ddp"}, "`strategy='ddp'`"),
        ({"gradient_clip_algorithm": "value"}, "`gradient_clip_algorithm='value'`"),
        ({"kind": SetsRate}, "a training_step that changes the optimizer"),
        ({"kind": TrainsHead}, "`gradient_clip_val` with parameters"),
        ({"kind": Collects}, "`self.losses`"),
        ({"kind": Computes}, "MulticlassAccuracy.compute()"),
        ({"kind": ReadsGradients}, "ReadsGradients.on_after_backward"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(scripts, options, said):
    scripts.address = ""
    scripts.work("w0", fit, on_yoke=True, **options)
    assert said in scripts.failure("w0")
