"""Moving values between a model's tensors and libyoke, which sees only host memory."""

import math
from collections import deque
from typing import NamedTuple

import torch
from torch import Tensor

from yoke.client import Client
from yoke.library import Role
from yoke.state import Entry, State


class Transfer:
    """By way of the calling thread: directly on a CPU, and for what travels only once."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.pushed: set[Entry] = set()  # In the task in hand.
        self.has_overflowed = False

    def begin_task(self) -> None:
        self.pushed.clear()

    def begin_pulling(self) -> None:
        self.cancel()

    def pull(self, entry: Entry) -> None:
        target = entry.tensor.data
        entry.check_shape(target)
        if target.is_cpu and target.dtype == entry.dtype and target.is_contiguous():
            self._client.pull(entry.index, target.data_ptr())
            return
        values = torch.empty(entry.shape, dtype=entry.dtype, device="cpu")
        self._client.pull(entry.index, values.data_ptr())
        target.copy_(values)

    def push_now(self, entry: Entry, values: Tensor | None) -> None:
        if values is not None:
            entry.check_shape(values)
            values = values.detach().to("cpu", entry.dtype).contiguous()
        self._client.push(entry.index, None if values is None else values.data_ptr())
        self.pushed.add(entry)

    def push(self, entry: Entry, values: Tensor, must_be_finite: bool = False) -> None:
        """It has left by the end of `flush`, unless it sets `has_overflowed` instead."""
        self._deliver(entry, values, float(values.sum()) if must_be_finite else 0)

    def flush(self) -> None:
        pass

    def cancel(self) -> None:
        """Drops what has not left."""
        self.has_overflowed = False

    def _deliver(self, entry: Entry, values: Tensor, checksum: float) -> None:
        self.has_overflowed |= not math.isfinite(checksum)
        if not self.has_overflowed:
            self.push_now(entry, values)


class _Download(NamedTuple):
    entry: Entry
    event: torch.cuda.Event
    is_checked: bool
    sources: tuple[Tensor, ...]  # Kept from the allocator until the side stream has read them.


class CudaTransfer(Transfer):
    """By way of pinned memory and a side stream, so that copies run beside the layers.

    A tensor has one pinned buffer for both ways. The side stream keeps its own uses of that in
    order, and the host writes to it only once in a task, after `begin_pulling` has drained the
    stream.
    """

    def __init__(self, client: Client, state: State, device: torch.device) -> None:
        super().__init__(client)
        self._device = device
        self._side = torch.cuda.Stream(device)
        self._downloads: deque[_Download] = deque()
        entries = state.having(Role.TRAINED, Role.STATISTIC)
        self._pinned = {
            e: torch.empty(e.shape, dtype=e.dtype, device="cpu", pin_memory=True) for e in entries
        }
        self._checksums = torch.zeros(
            len(state.entries), dtype=torch.float32, device="cpu", pin_memory=True
        )

    def begin_pulling(self) -> None:
        super().begin_pulling()
        self._side.wait_stream(
            torch.cuda.current_stream(self._device)
        )  # It may yet read the old weights.

    def pull(self, entry: Entry) -> None:
        pinned = self._pinned.get(entry)
        if pinned is None:
            super().pull(entry)
            return
        entry.check_shape(entry.tensor)
        self._client.pull(entry.index, pinned.data_ptr())
        with torch.cuda.stream(self._side):
            entry.tensor.data.copy_(pinned, non_blocking=True)
        torch.cuda.current_stream(self._device).wait_stream(self._side)

    def push(self, entry: Entry, values: Tensor, must_be_finite: bool = False) -> None:
        entry.check_shape(values)
        sources = (values.contiguous(), *([values.sum()] if must_be_finite else []))
        self._side.wait_stream(torch.cuda.current_stream(self._device))
        with torch.cuda.stream(self._side):
            self._pinned[entry].copy_(sources[0], non_blocking=True)
            if must_be_finite:
                self._checksums[entry.index].copy_(sources[1], non_blocking=True)
        self._downloads.append(_Download(entry, self._side.record_event(), must_be_finite, sources))
        while self._downloads and self._downloads[0].event.query():
            self._deliver_first()

    def flush(self) -> None:
        while self._downloads:
            self._downloads[0].event.synchronize()
            self._deliver_first()

    def cancel(self) -> None:
        super().cancel()
        self._side.synchronize()
        self._downloads.clear()

    def _deliver_first(self) -> None:
        entry, _, is_checked, _ = self._downloads.popleft()
        checksum = float(self._checksums[entry.index]) if is_checked else 0
        self._deliver(entry, self._pinned[entry], checksum)


def transfer_for(client: Client, state: State, device: torch.device) -> Transfer:
    return CudaTransfer(client, state, device) if device.type == "cuda" else Transfer(client)
