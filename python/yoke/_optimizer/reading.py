"""Translates an optimizer's class and parameter groups into the servers' terms."""

from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from yoke._binding.c_api import MAX_OPTIMIZER_GROUPS, Hyperparameters
from yoke.errors import Error

Group = dict[str, Any]  # A parameter group, without its parameters.

TORCH_NAMES = {torch.optim.SGD: "sgd", torch.optim.Adam: "adam", torch.optim.AdamW: "adamw"}
LION_PACKAGES = ("lion_pytorch", "timm")
# Each of these changes the update unless it is zero or false. `decoupled_wd` is lion_pytorch's, and
# the two after it are timm's.
UNSUPPORTED_OPTIONS = (
    *("amsgrad", "maximize", "dampening", "differentiable"),
    *("decoupled_wd", "caution", "corrected_weight_decay"),
)


def name_of(optimizer: object) -> str:
    """The job's `optimizer.name`. A subclass is refused too, since it may take other steps."""
    kind = type(optimizer)
    if kind.__name__ == "Lion" and kind.__module__.partition(".")[0] in LION_PACKAGES:
        return "lion"
    if not isinstance(optimizer, Optimizer) or kind not in TORCH_NAMES:
        raise Error(
            f"the servers do not have the optimizer {kind.__module__}.{kind.__name__}",
            "use torch.optim's SGD, Adam or AdamW, or the Lion of lion_pytorch or timm",
        )
    if kind is not torch.optim.Adam:
        return TORCH_NAMES[kind]
    decoupled = {bool(group.get("decoupled_weight_decay")) for group in optimizer.param_groups}
    if len(decoupled) > 1:
        raise Error("only some groups have decoupled_weight_decay", "set it for all, or for none")
    return "adamw" if True in decoupled else "adam"


def check(optimizer: Optimizer, model: nn.Module) -> None:
    kind, ours = type(optimizer).__name__, {id(parameter) for parameter in model.parameters()}
    if len(optimizer.param_groups) >= MAX_OPTIMIZER_GROUPS:
        raise Error(
            f"the optimizer has {len(optimizer.param_groups)} groups",
            f"merge those with equal settings, to leave fewer than {MAX_OPTIMIZER_GROUPS}",
        )
    if any(optimizer.state.values()):
        raise Error(
            f"this {kind} has taken steps or loaded a state, and the servers start from none",
            "join with a new optimizer; to continue a Yoke job, resume it",
        )
    for group in optimizer.param_groups:
        for option in UNSUPPORTED_OPTIONS:
            if group.get(option) or vars(optimizer).get(option):
                raise Error(f"the servers' {kind} does not have `{option}`", "leave it out")
        for parameter in group["params"]:
            if id(parameter) not in ours:
                raise Error(
                    f"the optimizer has a parameter of shape {tuple(parameter.shape)} that is not"
                    " in the model",
                    "join with each module that it trains, as in nn.ModuleList([model, criterion])",
                )


def groups_of(optimizer: Optimizer) -> list[Group]:
    """A copy, in the types that JSON has."""
    return [
        {
            key: _numbers(value)
            for key, value in group.items()
            if key not in ("params", "param_names")
        }
        for group in optimizer.param_groups
    ]


def _numbers(value: Any) -> Any:
    """A hyperparameter may be a tensor of any shape that has one element."""
    if isinstance(value, list | tuple):
        return list(map(_numbers, value))
    return value.item() if hasattr(value, "item") else value


def hyperparameters_of(group: Group) -> Hyperparameters:
    first, second = group.get("betas") or (group["momentum"], 0)
    eps, nesterov = group.get("eps", 0), group.get("nesterov", False)
    return Hyperparameters(group["lr"], first, second, eps, group["weight_decay"], nesterov)


def job_settings_of(optimizer: Optimizer) -> dict[str, object]:
    """The job's keys for the first group. They tell the servers what state to keep."""
    name, groups = name_of(optimizer), groups_of(optimizer)
    first = groups[0]
    own = {"lr": first.get("initial_lr", first["lr"]), "weight_decay": first["weight_decay"]}
    if name == "sgd":
        own |= {"momentum": max(group["momentum"] for group in groups)}
        own |= {"nesterov": first["nesterov"]}
    else:
        own |= {key: first[key] for key in ("betas", "eps") if first.get(key)}
    return {f"optimizer.{key}": value for key, value in {"name": name, **own}.items()}
