"""Mutes a Lightning trainer, which then looks like one of a rank other than 0: its loggers and its
checkpoints write nothing. It keeps only the callbacks that decide what is best and when to stop."""

import csv
import os
import tempfile
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from lightning.pytorch.callbacks import Checkpoint, EarlyStopping, ProgressBar
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.loggers.utilities import _log_hyperparams
from lightning.pytorch.strategies import SingleDeviceStrategy
from lightning.pytorch.trainer.call import _call_callback_hooks
from lightning.pytorch.utilities import rank_zero_only

from yoke import _start_order
from yoke._joining import is_run_by_itself

PREPARE_TIMEOUT_S = 24 * 3600


class MutingStrategy(SingleDeviceStrategy):
    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self.callbacks: list[Any] = []  # All of them, while the trainer has only some.

    @property
    def is_global_zero(self) -> bool:
        return bool(self.global_rank == 0)

    def setup_environment(self) -> None:
        """This comes before any logger or callback is set up, and before the job is joined."""
        super().setup_environment()
        if self._trainer.state.fn == "fit" and self.is_global_zero:
            self.callbacks = self._trainer.callbacks
            self.mute()
            if _start_order.is_first():  # The module's own first hooks then run as rank 0.
                self._set_rank(0)
                for logger in self._csv_loggers:
                    _set_csv_aside(logger)

    def settle_earlier_logs(self, is_resumed: bool) -> None:
        """Whether a CSV file is to be continued is known only once the job is joined."""
        for logger in self._csv_loggers if _start_order.is_first() else []:
            path, kept = _paths_of(logger)
            if is_resumed and kept.is_file():
                kept.replace(path)
            kept.unlink(missing_ok=True)

    def prepare_data(self, prepare: Callable[[], None]) -> None:
        """Every worker needs the data, so those of one host prepare it in turn."""
        rank, self.local_rank = self.local_rank, 0
        lock = Path(tempfile.gettempdir(), f"yoke-prepare-data-{os.getuid()}.lock")
        try:
            with nullcontext() if is_run_by_itself() else FileLock(lock, PREPARE_TIMEOUT_S):
                prepare()
        finally:
            self.local_rank = rank

    def mute(self) -> None:
        trainer = self._trainer
        for bar in trainer.callbacks:
            if isinstance(bar, ProgressBar):  # Its thread would go on looking for it.
                bar.teardown(trainer, trainer.lightning_module, trainer.state.fn)
        self._set_rank(1)
        deciding = (EarlyStopping, Checkpoint)
        trainer.callbacks = [one for one in self.callbacks if isinstance(one, deciding)]

    def go_live(self, is_in_epoch: bool) -> None:
        trainer = self._trainer
        self._set_rank(0)
        for logger in self._csv_loggers if trainer.global_step > 0 else []:
            _continue_csv(logger)
        trainer.callbacks = [one for one in self.callbacks if one not in trainer.callbacks]
        _call_callback_hooks(trainer, "setup", stage=trainer.state.fn)
        if trainer.enable_autolog_hparams:
            _log_hyperparams(trainer)
        for hook in ["on_fit_start", "on_train_start"] + ["on_train_epoch_start"] * is_in_epoch:
            _call_callback_hooks(trainer, hook)
        trainer.callbacks = self.callbacks

    @property
    def _trainer(self) -> Any:
        assert self.lightning_module is not None
        return self.lightning_module.trainer

    @property
    def _csv_loggers(self) -> list[CSVLogger]:
        return [logger for logger in self._trainer.loggers if isinstance(logger, CSVLogger)]

    def _set_rank(self, rank: int) -> None:
        self.global_rank = self.local_rank = vars(rank_zero_only)["rank"] = rank


def _paths_of(logger: CSVLogger) -> tuple[Path, Path]:
    """The logger's file, and where that is kept while the logger opens, which would delete it."""
    return Path(logger.log_dir, "metrics.csv"), Path(logger.log_dir, "metrics.kept")


def _set_csv_aside(logger: CSVLogger) -> None:
    """A file that is aside already is from a start that failed, and has the run's rows."""
    path, kept = _paths_of(logger)
    if path.is_file() and not kept.exists():
        path.rename(kept)


def _continue_csv(logger: CSVLogger) -> None:
    """Makes the logger append to the rows of an earlier main worker."""
    path, kept = _paths_of(logger)
    if not path.is_file():
        return
    path.rename(kept)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Experiment logs directory")
        writer = logger.experiment
    kept.rename(path)
    with path.open(newline="") as file:
        writer.metrics_keys = next(csv.reader(file), [])
