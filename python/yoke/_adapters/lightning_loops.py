"""Makes Lightning's fit loop follow a job, as run.py describes. The loop iterates over placeholders
for the batches, and gets each step's loss and logged figures from the job."""

import itertools
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

import torch
from lightning.pytorch.loops.evaluation_loop import _EvaluationLoop
from lightning.pytorch.loops.fit_loop import _FitLoop
from lightning.pytorch.loops.optimization.automatic import _AutomaticOptimization
from lightning.pytorch.trainer.call import _call_callback_hooks, _call_strategy_hook
from torch import Tensor

from yoke import _start_order
from yoke._adapters import lightning_arguments as arguments
from yoke._adapters.lightning_logging import StepLogging
from yoke._adapters.passes import Place
from yoke._adapters.run import NOTE, Run, number_in
from yoke._adapters.start import Plan, refusal, sampling_of, start
from yoke._joining import is_run_by_itself
from yoke._optimizer.reading import groups_of
from yoke.job import Job


class _Placeholder:
    """What the hooks for a training batch get in place of the batch."""

    def __getitem__(self, key: object) -> NoReturn:
        raise refusal(
            "a hook that reads the training batch, of which each worker has a part",
            "read the batch in training_step",
        )


class _Placeholders:
    """Stands for the training DataLoader, and has its length and its attributes."""

    def __init__(self, loader: Any) -> None:
        self.loader = loader

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[_Placeholder]:
        return itertools.repeat(_Placeholder())

    def __getattr__(self, name: str) -> Any:
        if name in ("loader", "state_dict", "load_state_dict"):
            raise AttributeError(name)
        return getattr(self.loader, name)


class _Optimization(_AutomaticOptimization):
    def run(self, optimizer: Any, batch_idx: int, kwargs: Any) -> dict[str, Any]:
        loop: Any = self.trainer.fit_loop
        if loop._should_accumulate():
            return {}
        if (record := loop.follower.next_record()) is None:
            self.trainer.should_stop = True
            raise StopIteration
        self.optim_progress.optimizer.step.increment_ready()
        self.optim_progress.optimizer.step.increment_completed()
        accumulation = self.trainer.accumulate_grad_batches
        loss = number_in(record, "loss") * accumulation / (batch_idx % accumulation + 1)
        loop.logging.log_step(record, loss)
        return {"loss": torch.tensor(loss / accumulation)}


class _Validation(_EvaluationLoop):
    """The main worker validates, and the others take its results."""

    def run(self) -> list[Any]:
        trainer: Any = self.trainer
        if trainer.sanity_checking:
            return super().run()  # type: ignore[no-any-return]
        run: Run = trainer.fit_loop.follower
        if run.is_live:
            results: list[Any] = super().run()
            run.note["validation"] = _floats(trainer.callback_metrics)
            run.note_scores({k: v for one in results for k, v in _floats(one).items()}, None)
            return results
        if "validation" in run.note:
            metrics = {name: torch.tensor(value) for name, value in run.note["validation"].items()}
            trainer._logger_connector._callback_metrics.update(metrics)
            _call_callback_hooks(trainer, "on_validation_end")
        return []


class FitLoop(_FitLoop):
    follower: Run
    logging: StepLogging
    _job: Job
    place: Place | None = None  # Set during a pass.
    resumed_path: Any = None
    resumed_folder: str | None = None

    @classmethod
    def in_place_of(cls, loop: Any) -> "FitLoop":
        """The trainer has set its loops up already, so only their classes change."""
        loop.epoch_loop.automatic_optimization.__class__ = _Optimization
        loop.epoch_loop.val_loop.__class__ = _Validation
        loop.__class__ = cls
        return loop  # type: ignore[no-any-return]

    def setup_data(self) -> None:
        source: Any = self._data_source
        own = source.dataloader
        source.dataloader = lambda: _Placeholders(own())
        try:
            super().setup_data()
        finally:
            del source.dataloader

    def on_run_start(self) -> None:
        trainer: Any = self.trainer
        module, strategy = trainer.lightning_module, trainer.strategy
        if trainer.global_step > 0:
            raise refusal("a second `fit` by one Trainer", "make a new Trainer")
        arguments.check_module(trainer, strategy.callbacks)
        super().on_run_start()
        plan = self._plan()
        _start_order.await_first()
        self._job, self.follower = start(plan, strategy, trainer)
        strategy.settle_earlier_logs(is_resumed=self._job.step > 0)
        self._check_resumed()
        self.logging = StepLogging(module, self.follower)
        self._best_path, self._best_step = "", 0
        vars(module)["_on_before_batch_transfer"] = self._skip_placeholder(
            module._on_before_batch_transfer
        )
        strategy.batch_to_device = self._skip_placeholder(strategy.batch_to_device)
        self.follower.before_note = self._share_checkpoints
        strategy.mute()
        self.follower.begin()

    def on_run_end(self) -> None:
        trainer: Any = self.trainer
        self.follower.finish()
        self.logging.close()
        del vars(trainer.lightning_module)["_on_before_batch_transfer"]
        del trainer.strategy.batch_to_device
        super().on_run_end()
        self._write_missing_best()

    def _check_resumed(self) -> None:
        arguments.check_resumed(self.resumed_path, self._job.step)
        if self.resumed_folder and self._job.step > 0 and is_run_by_itself():
            self.follower.history.refresh()
            start_note = self.follower.history.note_of(0, NOTE) or {}
            arguments.check_resumed_folder(self.resumed_folder, start_note.get("folders", []))

    def _plan(self) -> Plan:
        trainer: Any = self.trainer
        loader, batches = trainer.train_dataloader.loader, trainer.num_training_batches
        accumulation, checkpoint = trainer.accumulate_grad_batches, trainer.checkpoint_callback
        lengths = [trainer.max_steps] if trainer.max_steps != -1 else []
        if batches != math.inf and trainer.max_epochs != -1:
            lengths.append(math.ceil(batches / accumulation) * trainer.max_epochs)
        if not lengths:
            raise refusal(
                "a training whose length is not known", "set `max_steps`, or give the data a length"
            )
        validates_by_epoch = trainer.enable_validation and trainer.val_check_batch == math.inf
        if batches == math.inf and (trainer.max_epochs != -1 or validates_by_epoch):
            raise refusal(
                "`max_epochs`, or validating after each epoch, on a stream with no length",
                "set `limit_train_batches`; or only `max_steps`, and `val_check_interval` in steps",
            )
        is_stream = isinstance(getattr(loader, "dataset", None), torch.utils.data.IterableDataset)
        most_batches = None if batches == math.inf else batches
        if hasattr(trainer.precision_plugin, "scaler"):
            trainer.precision_plugin.scaler = None  # Yoke scales an fp16 loss itself.
        is_tf32 = torch.cuda.is_available() and torch.get_float32_matmul_precision() != "highest"
        return Plan(
            trainer.lightning_module,
            trainer.optimizers[0],
            arguments.step_scheduler_of(trainer),
            loader,
            sampling_of(loader, accumulation, most_batches=most_batches, sets_epoch=not is_stream),
            min(lengths),
            arguments.interval_of(trainer, trainer.strategy.callbacks),
            self._compute_pass,
            needs_whole_batches=True,
            keeps_best=checkpoint is not None,
            settings={
                "seed": int(os.environ.get("PL_GLOBAL_SEED", 0)),
                "optimizer.clip_norm": max(trainer.gradient_clip_val or 0, 0),
                **({"precision": "tf32"} if is_tf32 else {}),
            },
            device=trainer.strategy.root_device,
            output=Path(trainer.default_root_dir, "lightning_logs", "yoke"),
            resumes=self.resumed_path is not None,
        )

    @staticmethod
    def _skip_placeholder(transfer: Any) -> Any:
        def run(batch: Any, *given: Any, **options: Any) -> Any:
            return batch if isinstance(batch, _Placeholder) else transfer(batch, *given, **options)

        return run

    def _compute_pass(self, batch: Any, place: Place) -> tuple[Tensor, float | None]:
        trainer: Any = self.trainer
        self.place, groups = place, groups_of(trainer.optimizers[0])
        try:
            batch = trainer.precision_plugin.convert_input(batch)
            batch = trainer.lightning_module._on_before_batch_transfer(batch, dataloader_idx=0)
            batch = _call_strategy_hook(trainer, "batch_to_device", batch, dataloader_idx=0)
            given = self.epoch_loop._build_kwargs({}, batch, place.batch_index).values()  # type: ignore[arg-type]
            with self.logging.collecting(place):
                output = _call_strategy_hook(trainer, "training_step", *given)
        finally:
            self.place = None
        if groups_of(trainer.optimizers[0]) != groups:
            raise refusal(
                "a training_step that changes the optimizer or steps a scheduler",
                "return the scheduler from configure_optimizers, or use on_train_batch_end",
            )
        loss = output["loss"] if isinstance(output, dict) else output
        self.logging.report(place, loss)
        if loss is None:
            return torch.zeros(()), 0
        # Lightning divides by the whole accumulation, even in an epoch's short last step.
        if place.batch_count < trainer.accumulate_grad_batches:
            loss = loss * (place.batch_count / trainer.accumulate_grad_batches)
        return loss, 1 if place.is_whole_batch and trainer.accumulate_grad_batches > 1 else None

    def _share_checkpoints(self) -> None:
        """Gives every worker the main one's folders, and has the lead keep the best weights."""
        run, callbacks = self.follower, self.trainer.checkpoint_callbacks
        if run.step == 0 and run.is_live:
            run.note["folders"] = [os.fspath(getattr(one, "dirpath", "")) for one in callbacks]
        elif run.step == 0:
            for callback, folder in zip(callbacks, run.note.get("folders", []), strict=False):
                vars(callback)["dirpath"] = folder
        best = getattr(callbacks[0], "best_model_path", "") if callbacks else ""
        has_changed, self._best_path = best != self._best_path, best
        self._best_step = run.step if has_changed else self._best_step
        if run.is_live and callbacks and (has_changed or "scores" in run.note):
            run.note_scores({}, self._best_step)

    def _write_missing_best(self) -> None:
        """A script may go on to load the best checkpoint, which may be on another host."""
        trainer: Any = self.trainer
        if not self._best_path or os.path.exists(self._best_path):
            return
        module = trainer.lightning_module
        final = {name: value.to("cpu", copy=True) for name, value in module.state_dict().items()}
        self._job.load_best()
        checkpoint = trainer._checkpoint_connector.dump_checkpoint(weights_only=True)
        trainer.strategy.checkpoint_io.save_checkpoint(checkpoint, self._best_path)
        module.load_state_dict(final)


def _floats(metrics: dict[str, Any]) -> dict[str, float]:
    return {
        name: float(value) for name, value in metrics.items() if torch.as_tensor(value).numel() == 1
    }
