"""Adding up a task's gradients over its passes, and pushing each one as the last pass yields it.

They are taken out of `.grad` as they come, so a leftover zero_grad() or step() does no harm.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor

from yoke.errors import Error
from yoke.state import Entry, State
from yoke.transfer import Transfer


class Gradients:
    def __init__(self, state: State, transfer: Transfer, check_memory: Callable[[], None]) -> None:
        self._trained, self._transfer, self._check_memory = state.trained, transfer, check_memory
        self._sums: dict[Entry, Tensor] = {}
        # Sums that may be added to in place. A first gradient may not: autograd can give two
        # parameters theirs in the same memory.
        self._owned: set[Entry] = set()
        self._arrivals: Counter[Entry] | None = None  # In the backward pass that is under way.
        self._sent: set[Entry] = set()  # In that pass.
        # Those that come several times in a pass, as under reentrant checkpointing. None until a
        # pass has shown which they are.
        self._recurring: set[Entry] | None = None
        self._factor: float | None = None
        self._is_last = self._must_be_finite = False

    @contextmanager
    def attached(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(self.restart)
            for entry in self._trained:
                parameter, was_trained = entry.tensor, entry.tensor.requires_grad
                parameter.grad = None
                hook = partial(self._arrive, entry)
                stack.enter_context(
                    parameter.requires_grad_().register_post_accumulate_grad_hook(hook)
                )
                parameter.requires_grad_(was_trained)
            yield

    def restart(self) -> None:
        self._sums.clear()
        self._owned.clear()
        self._sent.clear()

    def backward(
        self, loss: Tensor, weight: float, scale: float | None, is_last: bool, must_be_finite: bool
    ) -> None:
        """The gradient of `loss * weight`, which is computed as that of `loss * scale` if given."""
        self._factor = None if scale is None else weight / scale
        self._is_last, self._must_be_finite = is_last, must_be_finite
        arrivals = self._arrivals = Counter()
        try:
            (loss.float() * (weight if scale is None else scale)).backward()
        finally:
            self._arrivals = None
        repeated = {entry for entry, count in arrivals.items() if count > 1}
        self._recurring = repeated | (self._recurring or set())

    def push_rest(self, must_be_finite: bool) -> None:
        self._must_be_finite = must_be_finite
        for entry in sorted(self._sums, key=lambda entry: entry.index):
            self._send(entry)

    def _arrive(self, entry: Entry, parameter: Tensor) -> None:
        gradient, parameter.grad = parameter.grad, None
        if self._arrivals is None:
            raise Error(
                "the script calls backward() itself, and those gradients would be lost",
                "call job.backward(loss); use torch.autograd.grad for any other gradient",
            )
        if entry in self._sent:
            raise Error(
                f"{entry.name} got another gradient after its first had been sent",
                "call torch.utils.checkpoint with use_reentrant=False",
            )
        self._arrivals[entry] += 1
        if gradient is not None and entry not in self._transfer.pushed:
            self._add(entry, gradient)
            if self._is_last and self._recurring is not None and entry not in self._recurring:
                self._send(entry)
        self._check_memory()

    @torch.no_grad()
    def _add(self, entry: Entry, gradient: Tensor) -> None:
        gradient = gradient.to_dense().float()
        if self._factor is not None:
            gradient = gradient * self._factor
        if entry not in self._sums:
            self._sums[entry] = gradient
        elif entry in self._owned:
            self._sums[entry] += gradient
        else:
            self._sums[entry] = self._sums[entry] + gradient
            self._owned.add(entry)

    def _send(self, entry: Entry) -> None:
        self._sent.add(entry)
        self._owned.discard(entry)
        self._transfer.push(entry, self._sums.pop(entry), self._must_be_finite)
