"""Lightning's `Trainer`, as a worker of a Yoke job.

from yoke.lightning import Trainer
"""

from functools import partial
from typing import Any

import lightning
import torch
from lightning.fabric.plugins.environments.cluster_environment import ClusterEnvironment
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from torch import nn

from yoke._adapters import lightning_arguments
from yoke._adapters.lightning_loops import FitLoop
from yoke._adapters.lightning_muting import MutingStrategy
from yoke._settings import choose_device
from yoke.errors import Error

__all__ = ["Trainer"]


class Trainer(lightning.Trainer):
    """Takes the same arguments as `lightning.Trainer`, and trains the same model on any number of
    workers."""

    fit_loop: FitLoop

    def __init__(self, **options: Any) -> None:
        lightning_arguments.check_options(options)
        on_cpu = options.get("accelerator") == "cpu"
        device = torch.device("cpu") if on_cpu else choose_device(nn.Module(), None)
        if options.get("accelerator") in ("gpu", "cuda") and device.type == "cpu":
            raise Error("`accelerator` asks for a GPU, and this worker has none", "leave it out")
        devices = 1 if device.type == "cpu" else [device.index]
        strategy = MutingStrategy(device)
        options.update(accelerator=device.type, devices=devices, strategy=strategy)
        options["plugins"] = _without_cluster(options.get("plugins"))
        super().__init__(**options)
        connector = self._data_connector
        vars(connector)["prepare_data"] = partial(strategy.prepare_data, connector.prepare_data)
        self.fit_loop = FitLoop.in_place_of(self.fit_loop)

    def fit(
        self,
        model: lightning.LightningModule,
        train_dataloaders: Any = None,
        val_dataloaders: Any = None,
        datamodule: Any = None,
        ckpt_path: Any = None,
        weights_only: bool | None = None,
    ) -> None:
        """`ckpt_path` continues the job from its own newest checkpoint."""
        if any(kind.__module__.startswith("pytorch_lightning.") for kind in type(model).__mro__):
            raise Error(
                f"{type(model).__name__} is built on `pytorch_lightning`, and not on `lightning`",
                "write `import lightning.pytorch as pl` for `import pytorch_lightning as pl`",
            )
        self.fit_loop.resumed_path = ckpt_path
        self.fit_loop.resumed_folder = lightning_arguments.resumed_folder_of(self, ckpt_path)
        super().fit(model, train_dataloaders, val_dataloaders, datamodule)

    @property
    def global_step(self) -> int:
        """Inside `training_step`, this and `current_epoch` are those of the batch."""
        place = getattr(self.fit_loop, "place", None)
        return super().global_step if place is None else int(place.step)

    @property
    def current_epoch(self) -> int:
        place = getattr(self.fit_loop, "place", None)
        return super().current_epoch if place is None else int(place.epoch)


def _without_cluster(plugins: Any) -> list[Any]:
    """Under Slurm, Lightning would otherwise save and requeue the job itself, on every worker."""
    given = plugins if isinstance(plugins, list) else [plugins] if plugins else []
    others = [one for one in given if not isinstance(one, ClusterEnvironment)]
    return [*others, LightningEnvironment()]
