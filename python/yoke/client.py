"""libyoke as an object whose failures are exceptions, and whose waits give way to Ctrl-C."""

import ctypes
import os
import threading
from typing import NoReturn

from yoke import library
from yoke.errors import ClusterError, Error, Status, WithdrawnError, say
from yoke.library import Catalog, Failure, Scores, Standing, Task, Totals, Validation

LONGEST_WAIT_MS = 200


def _encode(text: str | None) -> bytes | None:
    return None if text is None else os.fsencode(text)


class Client:
    """The methods are those of yoke.h. A tensor's values are given by their address."""

    def __init__(
        self, address: str, name: str | None, key_file: str | None, insecure: bool
    ) -> None:
        self._functions = library.load()
        self._handle = ctypes.c_void_p()
        self._failure = Failure()
        self._doom: Error | None = None
        config = library.Config(
            _encode(address),
            _encode(name),
            insecure,
            key_file=_encode(key_file),
            longest_wait_ms=LONGEST_WAIT_MS,
        )
        self._open(config)
        self.name: str = self._functions["name"](self._handle).decode()
        self.standing: Standing = self._functions["standing"](self._handle)

    def _open(self, config: library.Config) -> None:
        """On a thread, since the wait for a lead to start is long and in one piece."""
        statuses = []

        def run() -> None:
            statuses.append(self._functions["open"](config, self._handle, self._failure))

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        thread.join()
        if statuses[0] != Status.OK:
            self._raise(Status(statuses[0]), is_the_clusters=True)

    @property
    def is_open(self) -> bool:
        return bool(self._handle)

    def close(self, why: Error | None = None) -> None:
        """Leaves the job. Closing twice does nothing."""
        handle, self._handle = self._handle, ctypes.c_void_p()
        why = self._doom or why
        if why is None:
            self._functions["close"](handle, Status.OK, None)
            return
        cause, remedy = (
            text.encode(errors="replace")[:500].decode(errors="ignore").encode()
            for text in (why.cause, why.remedy)
        )
        self._functions["close"](handle, why.status, Failure(cause, remedy))

    def fail(self, why: Error) -> None:
        """Leaves at the next call, or at exit. By then the script has shown its traceback."""
        self._doom = why

    def setting(self, key: str) -> str:
        value = ctypes.create_string_buffer(4096)
        self._call("setting", key.encode(), value, len(value))
        return os.fsdecode(value.value)

    def check(self) -> None:
        if self.is_open:
            self._call("check")

    def declare(self, catalog: Catalog) -> None:
        self._call("declare", catalog)

    def next(self) -> Task:
        task = Task()
        self._call("next", task)
        return task

    def peek(self) -> Task | None:
        task = Task()
        return task if self._functions["peek"](self._live_handle(), task) else None

    def samples(self, task: Task, indices: range) -> list[int]:
        sample, handle = self._functions["sample"], self._live_handle()
        return [sample(handle, task, index) for index in indices]

    def freezes(self, tensor: int) -> bool:
        return bool(self._functions["freezes"](self._live_handle(), tensor))

    def pull(self, tensor: int, address: int) -> None:
        self._call("await", tensor, address)

    def weigh(self, weight: float) -> None:
        self._functions["weigh"](self._live_handle(), weight)

    def push(self, tensor: int, address: int | None) -> None:
        self._call("push", tensor, address)

    def finish(self, loss: float = 0, data_s: float = 0) -> None:
        self._call("finish", Totals(loss, data_s=data_s))

    def halt(self, step: int) -> None:
        self._functions["halt"](self._live_handle(), step)

    def log(self, step: int, json: str) -> None:
        self._call("log", step, json.encode())

    def ask(self, ordinal: int, samples: int) -> None:
        self._call("ask", Validation(ordinal, samples))

    def scores(self) -> Scores:
        scores = Scores()
        self._call("scores", scores)
        return scores

    def score(self, name: str, total: float, weight: float) -> None:
        self._call("score", name.encode(), total, weight)

    def _live_handle(self) -> ctypes.c_void_p:
        if self._doom is not None:
            self.close()
        if not self.is_open:
            raise Error("this worker has left the job", "call yoke.join(model) to join one again")
        return self._handle

    def _call(self, name: str, *arguments: object) -> None:
        function, status = self._functions[name], Status.WAITING
        while status == Status.WAITING:
            status = function(self._live_handle(), *arguments, self._failure)
        if status != Status.OK:
            has_stopped = self._functions["check"](self._handle, Failure()) == status
            self._raise(Status(status), has_stopped)

    def _raise(self, status: Status, is_the_clusters: bool) -> NoReturn:
        if status == Status.ABORTED:
            raise WithdrawnError
        if status == Status.FINISHED:
            # The rest of the script would take weights that are not final for the trained model.
            say("the job has finished without this worker")
            self.close()
            raise SystemExit(0)
        cause, remedy = (
            text.decode(errors="replace") for text in (self._failure.cause, self._failure.remedy)
        )
        raise (ClusterError if is_the_clusters else Error)(cause, remedy, status)
