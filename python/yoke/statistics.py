"""BatchNorm over each slice of a pass, and the buffers that a forward pass moves.

Every slice starts from the step's buffers and moves a copy of its own, by whatever rule its module
has. The servers take the mean of the copies, weighted by samples.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn

from yoke.library import Role
from yoke.state import Entry, State
from yoke.transfer import Transfer

# A CPU computes on this many at full speed, so a pass of several such slices gains nothing, and
# pays for taking them apart and joining them around every BatchNorm.
AMPLE_SLICE_VALUES = 2_000_000


class Statistics:
    def __init__(self, state: State, transfer: Transfer) -> None:
        self._transfer = transfer
        self._entries = state.having(Role.STATISTIC, Role.COUNTER)
        self._of_norm: dict[nn.Module, list[Entry]] = {norm: [] for norm in state.norms}
        self._others: list[Entry] = []  # They have one copy for a whole pass: the buffer itself.
        for entry in self._entries:
            self._of_norm.get(entry.module, self._others).append(entry)
        self._starts: dict[Entry, Tensor] = {}  # Of the others.
        self._sizes: tuple[int, ...] = ()  # Of the slices of the pass in hand.
        self._copies: dict[Entry, Tensor] = {}  # A row for each.
        self._sums: dict[Entry, Tensor] = {}
        self._counted: set[Entry] = set()
        self.could_not_split = self.are_slices_ample = False

    @property
    def couple_samples(self) -> bool:
        return any(norm.training or norm.running_mean is None for norm in self._of_norm)

    @contextmanager
    def attached(self) -> Iterator[None]:
        def forward(norm: nn.Module, *arguments: Any, **options: Any) -> Any:
            """As a method by this name, it leaves a copy or a pickle of the model an ordinary
            one."""
            own = own_forwards.get(norm) or MethodType(type(norm).forward, norm)
            if (
                norm not in own_forwards
                or not self._sizes
                or not (norm.training or norm.running_mean is None)
            ):
                return own(*arguments, **options)
            whole = partial(own, *arguments, **options)
            if len(self._sizes) == 1:
                return self._on_copies(norm, 0, whole)
            # Its rows may be tokens, boxes or nodes, and a subclass may take more for each sample.
            if len(arguments) != 1 or options or len(arguments[0]) != sum(self._sizes):
                self.could_not_split = True
                return self._on_copies(norm, 0, whole)
            parts = arguments[0].split(list(self._sizes))
            if parts[0].is_cpu and parts[0].numel() >= AMPLE_SLICE_VALUES:
                self.are_slices_ample = True
            return torch.cat(
                [self._on_copies(norm, row, partial(own, x)) for row, x in enumerate(parts)]
            )

        own_forwards = {norm: vars(norm).get("forward") for norm in self._of_norm}
        for norm in own_forwards:
            vars(norm)["forward"] = MethodType(forward, norm)
        try:
            yield
        finally:
            self.end_pass()
            for norm, own in own_forwards.items():
                del vars(norm)["forward"]
                vars(norm).update({"forward": own} if own else {})

    def begin_task(self) -> None:
        self._starts = {entry: entry.tensor.detach().clone() for entry in self._others}

    def restart(self) -> None:
        self._sums.clear()
        self._counted.clear()

    def begin_pass(self, sizes: tuple[int, ...]) -> None:
        self._sizes, self.could_not_split = sizes, False
        for entry, start in self._starts.items():
            entry.tensor.data.copy_(start)

    def end_pass(self) -> None:
        self._sizes = ()
        self._copies.clear()

    @torch.no_grad()
    def collect(self) -> None:
        """After the forward pass. A recomputation in the backward pass is then not counted
        again."""
        samples, weights = sum(self._sizes), None
        for entry in self._entries:
            if entry.role == Role.COUNTER:
                continue
            copies = self._copies.get(entry)
            if copies is None and entry.module in self._of_norm and not entry.module.training:
                continue
            if copies is None or len(copies) == 1:
                total = (entry.tensor if copies is None else copies[0]).float() * samples
            else:
                weights = (
                    torch.tensor(self._sizes, dtype=torch.float32).to(
                        copies.device, non_blocking=True
                    )
                    if weights is None
                    else weights
                )
                total = (copies.float() * weights.view(-1, *[1] * len(entry.shape))).sum(0)
            self._sums[entry] = self._sums[entry].add_(total) if entry in self._sums else total
        self._counted.update(entry for entry in self._copies if entry.role == Role.COUNTER)

    def push(self) -> None:
        for entry in self._counted - self._transfer.pushed:
            self._transfer.push_now(entry, None)
        for entry, total in self._sums.items():
            if entry not in self._transfer.pushed:
                self._transfer.push(entry, total)

    def _on_copies(self, norm: nn.Module, row: int, forward: Callable[[], Any]) -> Any:
        buffers = {entry: entry.tensor for entry in self._of_norm[norm]}
        for entry, buffer in buffers.items():
            if entry not in self._copies:
                self._copies[entry] = buffer.expand(len(self._sizes), *entry.shape).clone()
            entry.home[entry.key] = self._copies[entry][row].data
        try:
            return forward()
        finally:
            for entry, buffer in buffers.items():
                entry.home[entry.key] = buffer
