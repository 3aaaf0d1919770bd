"""The job's `freeze`, as requires_grad, so that a frozen parameter costs no gradient."""

from yoke.client import Client
from yoke.state import Entry, State


class Freezing:
    def __init__(self, client: Client, state: State) -> None:
        self._client = client
        may_freeze = client.setting("freeze") != "[]" or client.setting("stages") != "0"
        self._entries = state.trained if may_freeze else []
        self._held: set[Entry] = set()  # Those that we have frozen, and not the script.

    def follow_task(self) -> None:
        for entry in self._entries:
            if self._client.freezes(entry.index):
                if entry.tensor.requires_grad:
                    entry.tensor.requires_grad_(False)
                    self._held.add(entry)
            elif entry in self._held:
                entry.tensor.requires_grad_()
                self._held.remove(entry)

    def release(self) -> None:
        while self._held:
            self._held.pop().tensor.requires_grad_()
