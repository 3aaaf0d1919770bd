"""The stream, event and pinning calls of a worker's device. Tests replace `torch.cuda` with a
fake."""

import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cached_property, wraps
from typing import Any, Protocol

import torch
from torch import Tensor

from yoke.errors import warn

REGISTER_PORTABLE, REGISTER_READ_ONLY = 1, 8  # cudaHostRegister's flags.
UNKNOWN_ERROR = 999  # cudaErrorUnknown.


class Event(Protocol):
    def query(self) -> bool: ...

    def synchronize(self) -> None: ...


class Device:
    """A CPU, whose work is over when a call returns."""

    def __init__(self, place: torch.device) -> None:
        self.place = place

    def synchronize(self) -> None:
        pass

    def pin(self, address: int, size_bytes: int) -> None:
        pass

    def unpin(self, address: int) -> None:
        pass

    def notice_stream(self) -> None:
        """Records that the current stream has computed a gradient."""

    def forget_streams(self) -> None:
        pass

    def across_streams(self) -> AbstractContextManager[None]:
        """Surrounds work on gradients that any of the recorded streams may have computed."""
        return nullcontext()

    def watching_graphs(self, on_graph: Callable[[], None]) -> AbstractContextManager[None]:
        """Calls `on_graph` at once if a CUDA graph exists, and before any is captured."""
        return nullcontext()


class CudaDevice(Device):
    def __init__(self, place: torch.device, cuda: Any) -> None:
        super().__init__(place)
        self._cuda = cuda
        self._pinned: set[int] = set()
        self._streams: set[Any] = set()

    @cached_property
    def side_stream(self) -> Any:
        """The stream for copies and sums. Its priority lets their short kernels overtake the
        layers'."""
        return self._cuda.Stream(self.place, priority=-1)

    def on_side_stream(self) -> AbstractContextManager[object]:
        context: AbstractContextManager[object] = self._cuda.stream(self.side_stream)
        return context

    def order_side_stream(self) -> None:
        """The side stream's later work will follow what the current stream has been given."""
        self.side_stream.wait_stream(self._cuda.current_stream(self.place))

    def mark_current_stream(self) -> Event:
        event: Event = self._cuda.current_stream(self.place).record_event()
        return event

    def synchronize(self) -> None:
        self._cuda.synchronize(self.place)

    def enter_thread(self) -> None:
        """A new thread's first CUDA call would otherwise make a context on the first card."""
        self._cuda.set_device(self.place)

    def card_id(self) -> str:
        """Returns a text that is the same in every process that uses this GPU."""
        return str(self._cuda.get_device_properties(self.place).uuid)

    def pinned_scalar(self) -> Tensor:
        is_real = self.place.type == "cuda"
        return torch.empty((), dtype=torch.float32, device="cpu", pin_memory=is_real)

    def pin(self, address: int, size_bytes: int) -> None:
        """Copies to and from memory that is not registered are right too, but block the host."""
        for flags in (REGISTER_PORTABLE, REGISTER_PORTABLE | REGISTER_READ_ONLY):
            if (code := self._register(address, size_bytes, flags)) == 0:
                self._pinned.add(address)
                return
        warn(f"host memory cannot be pinned (CUDA error {code}), so copies to the GPU are slower")

    def unpin(self, address: int) -> None:
        try:
            self.synchronize()
        except RuntimeError:
            return  # The context is lost, and its copies with it. The script has had the error.
        if address in self._pinned:
            self._pinned.remove(address)
            self._cuda.cudart().cudaHostUnregister(address)

    def notice_stream(self) -> None:
        self._streams.add(self._cuda.current_stream(self.place))

    def forget_streams(self) -> None:
        self._streams.clear()

    @contextmanager
    def across_streams(self) -> Iterator[None]:
        """Synchronizes the streams before and after. The second wait keeps the allocator from
        reusing another stream's memory too early."""
        self.notice_stream()
        streams = list(self._streams) if len(self._streams) > 1 else []
        for stream in streams:
            stream.synchronize()
        yield
        for stream in streams:
            stream.synchronize()

    @contextmanager
    def watching_graphs(self, on_graph: Callable[[], None]) -> Iterator[None]:
        kind = self._cuda.CUDAGraph
        own_capture_begin = kind.capture_begin

        @wraps(own_capture_begin)
        def capture_begin(*arguments: Any, **options: Any) -> Any:
            on_graph()
            return own_capture_begin(*arguments, **options)

        if any(issubclass(type(thing), kind) for thing in gc.get_objects()):
            on_graph()
        kind.capture_begin = capture_begin
        try:
            yield
        finally:
            kind.capture_begin = own_capture_begin

    def _register(self, address: int, size_bytes: int, flags: int) -> int:
        """CUDA keeps a failure as its thread's last error, which PyTorch would raise at that
        thread's next kernel. So this call, which may well fail, has a thread of its own."""
        codes = [UNKNOWN_ERROR]

        def call() -> None:
            self.enter_thread()
            codes.append(int(self._cuda.cudart().cudaHostRegister(address, size_bytes, flags)))

        thread = threading.Thread(target=call, name="yoke-pin", daemon=True)
        thread.start()
        thread.join()
        return codes[-1]


def device_for(place: torch.device) -> Device:
    return CudaDevice(place, torch.cuda) if place.type == "cuda" else Device(place)
