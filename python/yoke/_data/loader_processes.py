"""A pool of forked processes that load samples, and return tensors through shared memory."""

import ctypes
import io
import itertools
import mmap
import multiprocessing
import os
import pickle
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from queue import SimpleQueue
from typing import Any

import torch
from torch import Tensor

from yoke.errors import Error, Status

PR_SET_PDEATHSIG = 1
ALIGNMENT = 64
_LIBC = ctypes.CDLL(None)  # Conda's Python has no os.memfd_create.


class LoaderProcesses:
    """The processes are forks, so `work` need not be picklable.
    Its first argument is the process's index. Each ends with the thread that
    started it."""

    def __init__(self, count: int, work: Callable[..., Any]) -> None:
        self._idle: SimpleQueue[Connection] = SimpleQueue()
        self._processes = []
        context = multiprocessing.get_context("fork")
        for index in range(count):
            ours, theirs = context.Pipe()
            arguments = theirs, partial(work, index), os.getpid()
            process = context.Process(target=_serve, args=arguments, daemon=True)
            with _deferring_ctrl_c():
                process.start()
                self._processes.append(process)
            theirs.close()
            self._idle.put(ours)
        self._threads = ThreadPoolExecutor(count, "yoke-loader")

    def submit(self, *request: object) -> Future[Any]:
        return self._threads.submit(self._ask, request)

    def close(self) -> None:
        for process in self._processes:
            process.kill()
        self._threads.shutdown(cancel_futures=True)
        for process in self._processes:
            process.join(10)

    def _ask(self, request: tuple[object, ...]) -> Any:
        pipe = self._idle.get()
        try:
            pipe.send(request)
            return _receive(pipe)
        except (EOFError, ConnectionError):
            remedy = "lower num_workers if the host ran out of memory; 0 shows any other cause"
            raise Error("a loader process has died", remedy, Status.SYSTEM) from None
        finally:
            self._idle.put(pipe)


@contextmanager
def _deferring_ctrl_c() -> Iterator[None]:
    """Python discards a KeyboardInterrupt that is raised inside one of its hooks for fork()."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    caught: list[int] = []
    own = signal.signal(signal.SIGINT, lambda number, _: caught.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, own)
        if caught:
            signal.raise_signal(signal.SIGINT)


@contextmanager
def as_dataloader_worker(index: int, count: int, seed: int, dataset: object) -> Iterator[None]:
    """Sets what `torch.utils.data.get_worker_info()` returns. Do not collate inside it, since
    PyTorch would then put the batch in /dev/shm, which is small in a container."""
    module: Any = torch.utils.data._utils.worker
    module._worker_info = module.WorkerInfo(id=index, num_workers=count, seed=seed, dataset=dataset)
    try:
        yield
    finally:
        module._worker_info = None


def end_with_parent(parent: int) -> None:
    """Makes this fork end with the thread that started it. It has copies of the worker's
    connections, so the lead would otherwise not see a killed worker's connection close."""
    _LIBC.prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def _serve(pipe: Connection, work: Callable[..., Any], parent: int) -> None:
    end_with_parent(parent)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    torch.set_num_threads(1)
    while True:
        request = pipe.recv()
        try:
            _send(pipe, work(*request), parent)
        except Exception:
            pipe.send((traceback.format_exc(), None))


def _rebuild(memory: memoryview, dtype: torch.dtype, shape: torch.Size) -> Tensor:
    return torch.frombuffer(memory, dtype=dtype).view(shape)


class _Pickler(pickle.Pickler):
    """Pickles only a tensor's own elements. PyTorch would pickle the whole storage that it
    views."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is not Tensor or value.layout != torch.strided or value.numel() == 0:
            return NotImplemented
        dense = value.detach().resolve_conj().contiguous()
        memory = (ctypes.c_char * dense.nbytes).from_address(dense.data_ptr())
        vars(memory)["owner"] = dense
        return _rebuild, (pickle.PickleBuffer(memory), dense.dtype, dense.shape)


def _send(pipe: Connection, value: object, parent: int) -> None:
    header = io.BytesIO()
    buffers: list[pickle.PickleBuffer] = []
    _Pickler(header, 5, buffer_callback=buffers.append).dump(value)
    sizes = [buffer.raw().nbytes for buffer in buffers]
    *starts, end = itertools.accumulate((size + -size % ALIGNMENT for size in sizes), initial=0)
    with open(_LIBC.memfd_create(b"yoke-batch", 0), "wb") as shared:
        for start, buffer in zip(starts, buffers, strict=True):
            shared.seek(start)
            shared.write(buffer.raw())
        shared.truncate(end + 1)  # No mapping can be empty.
        pipe.send((header.getvalue(), list(zip(starts, sizes, strict=True))))
        send_handle(pipe, shared.fileno(), parent)


def _receive(pipe: Connection) -> Any:
    header, spans = pipe.recv()
    if spans is None:
        raise RuntimeError(f"{header.splitlines()[-1]}\n\nIn a loader process:\n{header}")
    with open(recv_handle(pipe), "rb") as shared:
        # A copy, since a mapping would hold a descriptor for as long as its samples live.
        memory = memoryview(mmap.mmap(-1, os.fstat(shared.fileno()).st_size, mmap.MAP_PRIVATE))
        shared.seek(0)
        shared.readinto(memory)
    return pickle.loads(header, buffers=[memory[start : start + size] for start, size in spans])
