"""Makes Hugging Face's `Trainer` follow a job, as run.py describes. It replaces the parts of
`_inner_training_loop` that compute, and keeps the library's own logging, evaluating and saving."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState
from torch import Tensor, nn
from transformers import DefaultFlowCallback, EarlyStoppingCallback

from yoke._adapters import hugging_face_arguments as arguments
from yoke._adapters.passes import Place
from yoke._adapters.run import Run, number_in
from yoke._adapters.start import Plan, refusal, sampling_of, start
from yoke._checks.graph import nodes_below
from yoke._data.order import Sampling
from yoke._data.seeds import kept_generators
from yoke._history import Record
from yoke._plain_values import plain
from yoke._settings import choose_device
from yoke.errors import Error
from yoke.job import Job

FLOS, TOKENS = "flos", "input_tokens"
PLATEAU_SCHEDULERS = ("ReduceLROnPlateau", "GreedyLR")


class _Muting:
    """A muted trainer looks like one of a rank other than 0, which writes nothing. It keeps only
    the callbacks that decide when to log, evaluate, save and stop."""

    def __init__(self, trainer: Any) -> None:
        self._trainer, self._own_class = trainer, type(trainer.args)
        self._callbacks = trainer.callback_handler.callbacks
        ranks = dict.fromkeys(("process_index", "local_process_index"), 1)
        self._muted_class = type(self._own_class.__name__, (self._own_class,), ranks)

    def mute(self) -> None:
        deciding = (DefaultFlowCallback, EarlyStoppingCallback)
        self._set(self._muted_class, [one for one in self._callbacks if type(one) in deciding])

    def go_live(self, is_in_epoch: bool) -> None:
        trainer, handler = self._trainer, self._trainer.callback_handler
        muted = [one for one in self._callbacks if one not in handler.callbacks]
        self._set(self._own_class, muted)
        if trainer.has_begun_events:
            for event in ["on_train_begin"] + ["on_epoch_begin", "on_step_begin"] * is_in_epoch:
                handler.call_event(event, trainer.args, trainer.state, trainer.control)
        self._set(self._own_class, self._callbacks)

    def restore(self) -> None:
        self._set(self._own_class, self._callbacks)

    def _set(self, arguments_class: type, callbacks: list[Any]) -> None:
        trainer, is_main = self._trainer, arguments_class is self._own_class
        trainer.args.__class__, trainer.callback_handler.callbacks = arguments_class, callbacks
        trainer.state.is_world_process_zero = trainer.state.is_local_process_zero = is_main


class OnYoke:
    """A mixin, to come before the library's class."""

    _run: Run
    _job: Job
    _muting: _Muting | None = None

    def __init__(
        self: Any, model: Any = None, args: Any = None, *more: Any, **options: Any
    ) -> None:
        if args is not None and not args.use_cpu and torch.cuda.is_available():
            # A worker drives one GPU. Else the library would multiply the batch by their number.
            device = choose_device(nn.Module(), None)
            vars(args).update(_setup_devices=device, _n_gpu=int(device.type == "cuda"))
            PartialState._shared_state["device"] = device
        super().__init__(model, args, *more, **options)  # type: ignore[call-arg]

    def train(
        self: Any, resume_from_checkpoint: Any = None, trial: Any = None, *more: Any, **options: Any
    ) -> Any:
        if self._muting is not None:
            self._muting.restore()
        arguments.check(self, trial)
        arguments.check_resumed_folder(self, resume_from_checkpoint)
        self._resumes, self.has_begun_events = bool(resume_from_checkpoint), False
        return super().train(None, None, *more, **options)  # type: ignore[misc]

    def _prepare_for_training(self: Any, max_steps: int, loader: Any, resumed: None) -> Any:
        if self._created_lr_scheduler:
            self.lr_scheduler, self._created_lr_scheduler = None, False
        self.create_optimizer()
        self.create_scheduler(num_training_steps=max_steps)
        self.accelerator.scaler = None  # Yoke scales an fp16 loss itself.
        self.model_wrapped = self.accelerator.prepare_model(self.model, evaluation_mode=True)
        for name in ("model", "optimizer", "lr_scheduler"):
            setattr(self.callback_handler, name, getattr(self, name))
        self.callback_handler.train_dataloader = loader
        plan = self._plan(max_steps, loader)
        self._muting = _Muting(self)
        self._job, self._run = start(plan, self._muting, self)
        self._check_resumed()
        self._muting.mute()
        self._run.begin()
        self.has_begun_events, self._moment = True, "start"
        return self.model_wrapped, loader

    def _plan(self: Any, max_steps: int, loader: Any) -> Plan:
        args = self.args
        sampling = sampling_of(loader, args.gradient_accumulation_steps)
        self._divides_by_count = self._loss_divides_by_count(sampling, loader)
        self.model.train()
        return Plan(
            self.model,
            self.optimizer,
            None if self._follows_scores else self.lr_scheduler,
            loader,
            sampling,
            max_steps,
            arguments.interval_of(self),
            self._compute_pass,
            needs_whole_batches=not self._divides_by_count,
            keeps_best=args.load_best_model_at_end,
            settings={
                "seed": args.seed,
                "optimizer.clip_norm": max(args.max_grad_norm or 0, 0),
                **({"precision": "tf32"} if args.tf32 else {}),
            },
            device=args.device,
            output=Path(args.output_dir, "_yoke"),  # `push_to_hub` leaves out such names.
            resumes=self._resumes,
            unshared_attributes=("training",),  # `training_step` sets it in every pass.
        )

    def _check_resumed(self: Any) -> None:
        if self._resumes and self._job.step == 0:
            error = refusal(
                "`resume_from_checkpoint`, since the job has no checkpoint of its own",
                "under `yoke train` or `yoke launch`, add --resume; to start from the weights of a"
                " run without Yoke, load them with from_pretrained",
            )
            self._job.close()
            raise error

    @property
    def _follows_scores(self: Any) -> bool:
        return any(kind.__name__ in PLATEAU_SCHEDULERS for kind in type(self.lr_scheduler).__mro__)

    def _loss_divides_by_count(self: Any, sampling: Sampling, loader: Any) -> bool:
        """Whether the loss uses `num_items_in_batch`. Many that are given it ignore it."""
        with kept_generators():
            source = sampling if sampling.is_stream else sampling.copied()
            items = next(source.iterate(1, self.args.seed), [])[:2]
            if not items:
                raise Error("the training set has no batch", "check its filters and drop_last")
            samples = items if sampling.is_stream else [loader.dataset[item] for item in items]
            inputs = self._prepare_inputs(loader.collate_fn(samples))
            if self._get_num_items_in_batch([inputs], self.args.device) is None:
                return False
            count = torch.ones((), device=self.args.device, requires_grad=True)
            self.model.eval()
            loss = self.compute_loss(self.model, inputs, num_items_in_batch=count)
        return any(getattr(node, "variable", None) is count for node in nodes_below(loss))

    def _compute_pass(self: Any, inputs: Any, place: Place) -> tuple[Tensor, float | None]:
        count = self._get_num_items_in_batch([inputs], self.args.device)
        self._run.passes.add_figure(FLOS, float(self.floating_point_ops(inputs)), place.is_first)
        self.current_gradient_accumulation_steps = 1
        with self._at(place) as losses:
            if self.args.include_num_input_tokens_seen != "no":
                self._track_num_input_tokens(inputs)
                self._run.passes.add_figure(
                    TOKENS, self.state.num_input_tokens_seen, place.is_first
                )
            self.training_step(self.model_wrapped, inputs, count)
        (loss,) = losses
        if self._divides_by_count:
            return loss, float(count)
        is_summed = getattr(self, "loss_is_scaled_for_ga", None)
        if is_summed is None:
            is_counted = self.model_accepts_loss_kwargs and count is not None
            is_summed = is_counted or self.compute_loss_func is not None
        if is_summed and place.batch_count > 1:  # The library adds such losses up.
            loss = loss * place.batch_count
        return loss, 1 if place.is_whole_batch else None

    @contextmanager
    def _at(self: Any, place: Place) -> Iterator[list[Tensor]]:
        """Shows the pass its own step, and collects the loss that it would run backward."""
        losses: list[Tensor] = []
        state = self.state
        own = state.global_step, state.epoch, state.num_input_tokens_seen
        batches = place.batch_index - place.batch_index % self.args.gradient_accumulation_steps
        state.global_step, state.num_input_tokens_seen = place.step, 0
        state.epoch = place.epoch + batches / self._batches_in_epoch
        self.accelerator.backward = losses.append
        try:
            yield losses
        finally:
            del self.accelerator.backward
            state.global_step, state.epoch, state.num_input_tokens_seen = own

    def _run_epoch(self: Any, **loop: Any) -> None:
        args, state, handler, epoch = self.args, self.state, self.callback_handler, loop["epoch"]
        self._batches_in_epoch, dataset = loop["steps_in_epoch"], loop["train_dataloader"].dataset
        if hasattr(dataset, "set_epoch") and not isinstance(
            dataset, torch.utils.data.IterableDataset
        ):
            dataset.set_epoch(epoch)
        logged: dict[str, Any] = {"grad_norm": None, "learning_rate": None}

        def log_save_evaluate(moment: str) -> None:
            self._moment = moment
            if not self._run.is_live:
                self.control.should_evaluate = f"evaluation/{moment}" in self._run.note
                self.control.should_save = False
            self._maybe_log_save_evaluate(
                self._tr_loss,
                logged["grad_norm"],
                loop["model"],
                None,
                epoch,
                loop["ignore_keys_for_eval"],
                loop["start_time"],
                learning_rate=logged["learning_rate"],
            )
            self._share_best()

        for index in range(loop["num_update_steps_per_epoch"]):
            self.control = handler.on_step_begin(args, state, self.control)
            if (record := self._run.next_record()) is None:
                self.control.should_training_stop = True
                if index == 0:
                    return
                break
            self._count_step(record)
            logged.update(grad_norm=number_in(record, "grad_norm"))
            logged.update(learning_rate=record.get("lr", self._get_learning_rate()))
            if not self._follows_scores:
                self.lr_scheduler.step()
            batches = min((index + 1) * args.gradient_accumulation_steps, self._batches_in_epoch)
            state.global_step, state.epoch = (
                record["step"],
                epoch + batches / self._batches_in_epoch,
            )
            self.control = handler.on_step_end(args, state, self.control)
            log_save_evaluate("step")
            if self.control.should_epoch_stop and not self.control.should_training_stop:
                raise refusal(
                    "`should_epoch_stop`", "set `should_training_stop`, or shorten the epoch"
                )
            if self.control.should_training_stop:
                break
        self.control = handler.on_epoch_end(args, state, self.control)
        log_save_evaluate("epoch")

    def _count_step(self: Any, record: Record) -> None:
        loss, figures = number_in(record, "loss"), record.get("figures", {})
        if self.args.logging_nan_inf_filter and not math.isfinite(loss):
            loss = self._tr_loss / (1 + self.state.global_step - self._globalstep_last_logged)
        self._tr_loss += loss
        self.current_flos += figures.get(FLOS) or 0
        self.state.num_input_tokens_seen += round(figures.get(TOKENS) or 0)

    def _evaluate(self: Any, *given: Any, **options: Any) -> Any:
        key, run = f"evaluation/{self._moment}", self._run
        if run.is_live:
            first = len(self.state.log_history)
            metrics = super()._evaluate(*given, **options)  # type: ignore[misc]
            logs = [_numbers_in(entry) for entry in self.state.log_history[first:]]
            run.note[key] = [entry for entry in logs if entry.keys() & metrics.keys() - {"epoch"}]
            return metrics
        if key not in run.note:
            return {}
        self.evaluate = lambda **_: self._replay_evaluation(run.note[key])
        try:
            return super()._evaluate(*given, **options)  # type: ignore[misc]
        finally:
            del self.evaluate

    def _replay_evaluation(self: Any, entries: list[dict[str, Any]]) -> dict[str, Any]:
        """There is an entry for each dataset."""
        for entry in entries:
            self.log(dict(entry))
            handler = self.callback_handler
            self.control = handler.on_evaluate(self.args, self.state, self.control, entry)
        return {name: value for entry in entries for name, value in entry.items()}

    def _share_best(self: Any) -> None:
        run, state = self._run, self.state
        if not run.is_live:
            state.best_model_checkpoint = run.note.get("best", state.best_model_checkpoint)
            return
        best_step = int((state.best_model_checkpoint or "-0").rpartition("-")[2])
        entries = run.note.get(f"evaluation/{self._moment}", [])
        if best_step == state.global_step:
            run.note["best"] = state.best_model_checkpoint
        if entries or "best" in run.note:
            scores = {
                name.removeprefix("eval_"): value
                for entry in entries
                for name, value in entry.items()
                if not name.endswith(("_runtime", "_per_second"))
            }
            run.note_scores(scores, best_step if self.args.load_best_model_at_end else None)

    def _finalize_training(self: Any, *given: Any) -> Any:
        self._run.finish()
        return super()._finalize_training(*given)  # type: ignore[misc]

    def _load_best_model(self: Any) -> None:
        """The best checkpoint may be on another host, so the weights come from the lead."""
        self._job.load_best()
        if not os.path.isdir(self.state.best_model_checkpoint):
            self.save_model(self.state.best_model_checkpoint, _internal_call=True)

    def save_model(self: Any, *given: Any, **options: Any) -> None:
        if self.args.should_save:
            super().save_model(*given, **options)  # type: ignore[misc]

    def _save_checkpoint(self: Any, *given: Any, **options: Any) -> None:
        if self.args.should_save:  # Else the library would make a folder with no weights.
            super()._save_checkpoint(*given, **options)  # type: ignore[misc]

    def _save_optimizer_and_scheduler(self, folder: str) -> None:
        """The optimizer's state is on the servers, and in the job's own checkpoints."""


def _numbers_in(entry: dict[str, Any]) -> dict[str, Any]:
    values = {name: plain(value) for name, value in entry.items()}
    return {
        name: value
        for name, value in values.items()
        if isinstance(value, int | float) and name != "step"
    }
