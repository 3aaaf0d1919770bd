"""Connects a script to its job, and starts that job if the script was run by itself."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import torch
from torch import nn

from yoke import _local_lead
from yoke._binding.client import Client
from yoke._local_lead import LocalLead
from yoke._memory import Budget
from yoke._plain_values import plain
from yoke._settings import choose_device, choose_memory, seconds
from yoke.errors import Error, Status, say

_local_clients: list[Client] = []


class Credentials(NamedTuple):
    """A value of None is taken from the environment."""

    address: str | None = None
    name: str | None = None
    key_file: str | os.PathLike[str] | None = None
    insecure: bool | None = None


class LocalJob(NamedTuple):
    """Where a script that was run by itself writes its output."""

    output: Path
    is_numbered: bool
    resumes: bool
    shows_progress: bool = True


def is_run_by_itself() -> bool:
    return not os.environ.get("YOKE_JOIN")


def place(
    model: nn.Module, device: torch.device | str | None, memory: int | None
) -> tuple[torch.device, Budget]:
    """Moves the model to this worker's device. A quantised model may refuse to be moved at all."""
    if torch.__version__ < "2.5.0.dev0":  # PyTorch's type compares as a version, not as text.
        raise Error(f"PyTorch {torch.__version__} is too old", "run `pip install 'torch>=2.5'`")
    chosen, memory = choose_device(model, device), choose_memory(memory)
    if chosen.type == "cuda":
        torch.cuda.set_device(chosen)
    if any(tensor.device != chosen for tensor in (*model.parameters(), *model.buffers())):
        model.to(chosen)
    return chosen, Budget(chosen, memory)


def connect(credentials: Credentials, settings: Mapping[str, object], local: LocalJob) -> Client:
    """`settings` has keys of the job file."""
    address = credentials.address or os.environ.get("YOKE_JOIN")
    if address:
        client = _open(credentials._replace(address=address), settings)
    elif settings:
        client = _start_alone(credentials, settings, local)
    else:
        raise Error(
            "there is no job to join",
            "join with an optimizer, as in yoke.join(model, optimizer, batch=256, epochs=10); or"
            " run `yoke train job.yaml -- python train.py`; or set YOKE_JOIN to a lead's HOST:PORT",
        )
    if client.standing.is_main:
        _say_what_is_overruled(client, settings)
    return client


def _text_of(key: str, value: object) -> str:
    value = plain(value)
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    if "\n" in f"{key}{text}":
        raise Error(f"the setting {key!r} has a line break", "write it on one line")
    return text


def _open(credentials: Credentials, settings: Mapping[str, object], patience_s: int = 0) -> Client:
    address, name, key_file, insecure = credentials
    assert address is not None
    return Client(
        address.strip(),
        name or os.environ.get("YOKE_NAME"),
        None if key_file is None else os.fspath(key_file),
        os.environ.get("YOKE_INSECURE") == "1" if insecure is None else insecure,
        "".join(f"{key}={_text_of(key, value)}\n" for key, value in settings.items()),
        patience_s,
    )


def _start_alone(
    credentials: Credentials, settings: Mapping[str, object], local: LocalJob
) -> Client:
    while _local_clients:  # A notebook's earlier cell may have been interrupted.
        _local_clients.pop().close(Error("another job has begun", status=Status.INTERRUPTED))
    output = local.output
    if local.is_numbered:
        output = _local_lead.choose_folder(output, local.resumes)
    lead = LocalLead(output, local.resumes, local.shows_progress)
    try:
        client = _open(
            Credentials(lead.address, credentials.name), settings, _local_lead.START_TIMEOUT_S
        )
    except BaseException:
        lead.stop()
        raise
    timeout_s = seconds(client.setting("cluster.step_timeout")) + _local_lead.START_TIMEOUT_S
    client.on_close(lambda why: lead.wait(timeout_s, expects_success=why is None))
    _local_clients.append(client)
    return client


def _say_what_is_overruled(client: Client, settings: Mapping[str, object]) -> None:
    lengths = [key for key in ("epochs", "steps", "stages") if client.is_overruled(key)]
    for key, value in settings.items():
        winners = lengths if key in ("epochs", "steps") else [key] * client.is_overruled(key)
        for winner in winners:
            jobs, own = client.setting(winner), _text_of(key, value)
            if jobs not in ("", "null") and (winner != key or not _are_equal(jobs, own)):
                say(f"the job's {winner}={jobs} takes the place of the script's {key}={own}")


def _are_equal(first: str, second: str) -> bool:
    try:
        return bool(json.loads(first) == json.loads(second))
    except ValueError:
        return first == second
