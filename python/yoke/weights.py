"""Bringing each task's weights into the model, so that its first layers run while the last arrive.

A module's own tensors are awaited just before it is called. But models also reach into other
modules, as attention does into its projection. So until a tensor has arrived it is given a class
that awaits it on any use.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from yoke.errors import WithdrawnError, warn
from yoke.library import Role
from yoke.state import Entry, State
from yoke.transfer import Transfer

_traps: dict[int, Callable[[], None]] = {}  # By the id of the tensor.


class _Awaited:
    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        for tensor in list(_awaited_among([args, list(kwargs.values())])):
            _traps.get(id(tensor), partial(_disarm, tensor))()  # A copy has the class and no trap.
        return function(*args, **kwargs)


def _awaited_among(values: Iterable[object]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, _Awaited):
            yield value
        elif isinstance(value, list | tuple):
            yield from _awaited_among(value)


@cache
def _awaited_class(base: type) -> type:
    trap = {"__torch_function__": vars(_Awaited)["__torch_function__"]}
    return type(base.__name__, (base, _Awaited), trap)


def _disarm(tensor: Tensor) -> None:
    _traps.pop(id(tensor), None)
    if isinstance(tensor, _Awaited):
        tensor.__class__ = type(tensor).__bases__[0]


class Weights:
    def __init__(self, state: State, transfer: Transfer) -> None:
        self._transfer = transfer
        self._changing = state.having(Role.TRAINED, Role.STATISTIC, Role.COUNTER)
        self._unloaded = state.frozen[::-1]  # They travel once.
        self._constants: dict[
            Entry, tuple[Tensor, int]
        ] = {}  # Frozen buffers, with their versions.
        self._awaited: dict[Entry, Tensor] = {}
        self._needs = {id(module): _needs_of(module, state) for module in state.model.modules()}
        self.were_withdrawn = False

    def load(self) -> None:
        """All of them, now."""
        self._transfer.begin_pulling()
        self._load_frozen()
        for entry in self._changing:
            self._transfer.pull(entry)

    def expect(self) -> None:
        """Each when it is needed. If the task is withdrawn meanwhile, the pass runs on with those
        that it has, since it is in the script's hands, and `settle` says so."""
        self.were_withdrawn = False
        self._transfer.begin_pulling()
        self._load_frozen()
        for entry in self._changing:
            self._arm(entry)

    def is_ours(self, module: nn.Module) -> bool:
        return id(module) in self._needs

    def prepare(self, module: nn.Module) -> None:
        if self._awaited:
            for entry in self._needs[id(module)]:
                self._need(entry)

    def settle(self) -> None:
        for entry in list(self._awaited):
            self._need(entry)
        if self.were_withdrawn:
            raise WithdrawnError

    def abandon(self) -> None:
        while self._awaited:
            _disarm(self._awaited.popitem()[1])

    def check_constants(self) -> None:
        for entry, (tensor, version) in self._constants.items():
            if entry.tensor is not tensor or tensor._version != version:
                warn(
                    f"the buffer {entry.name} changes, but each worker keeps its own and the"
                    " saved model has its first value;"
                    f" yoke.join(model, moving=[{entry.name!r}]) would average it at each step"
                )

    def _load_frozen(self) -> None:
        while self._unloaded:
            entry = self._unloaded[-1]
            self._transfer.pull(entry)
            if not isinstance(entry.tensor, nn.Parameter):
                self._constants[entry] = entry.tensor, entry.tensor._version
            self._unloaded.pop()

    def _arm(self, entry: Entry) -> None:
        tensor = self._awaited[entry] = entry.tensor
        _traps[id(tensor)] = partial(self._need, entry)
        tensor.__class__ = _awaited_class(type(tensor))

    def _need(self, entry: Entry) -> None:
        tensor = self._awaited.pop(entry, None)
        if tensor is None:
            return
        _disarm(tensor)
        try:
            self._transfer.pull(entry)
        except WithdrawnError:
            self.were_withdrawn = True
            self.abandon()
        except BaseException:
            self._arm(entry)  # The pass may be taken again, as after a want of memory.
            raise


def _needs_of(module: nn.Module, state: State) -> list[Entry]:
    """Inside TorchScript, neither hooks nor classes are seen."""
    is_opaque = isinstance(module, torch.jit.ScriptModule)
    tensors = [*module.parameters(recurse=is_opaque), *module.buffers(recurse=is_opaque)]
    return [state.by_id[id(tensor)] for tensor in tensors if id(tensor) in state.by_id]
