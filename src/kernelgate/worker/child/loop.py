"""A worker's main loop: receives requests, handles them, and sends the replies."""

import faulthandler
import os
import pickle
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

import torch

from kernelgate.build import cache
from kernelgate.build.built import Build
from kernelgate.build.diagnostics import CompileError
from kernelgate.errors import InputError, as_machine_fault
from kernelgate.precision import has_used_tf32, pin_float32
from kernelgate.problem.tensors import digests, sample_bits
from kernelgate.record import VerdictError
from kernelgate.worker.child.autotuning import has_tuned, watch_cudnn
from kernelgate.worker.child.handler import RequestHandler
from kernelgate.worker.child.launches import LaunchWatcher
from kernelgate.worker.child.reads import READS_SETTING, watch_reads
from kernelgate.worker.child.source_locks import SourceLocks
from kernelgate.worker.protocol import EARLY_CUDA, Message, Reset
from kernelgate.worker.transfer import TensorSender


class _Parent(cache.Observer):
    def __init__(self, channel: Connection) -> None:
        self._channel, self._lock = channel, threading.Lock()

    def send(self, message: Message) -> None:
        with self._lock:
            self._channel.send_bytes(message.model_dump_json().encode())

    def compiling(self, active: bool) -> None:
        self.send(Message(kind="compiling" if active else "idle"))

    def obtained(self, build: Build) -> None:
        self.send(Message(kind="built", build=build))

    def failed(self, error: CompileError) -> None:
        self.send(Message(kind="not_built", text=error.first_message))


def _start_cuda() -> None:
    """Starts CUDA and runs the kernels that every check needs, as each is loaded on first use."""
    values = torch.randn(1 << 14, device="cuda")
    torch.allclose(values * 2, torch.ones_like(values))
    (~values.isfinite()).any(), values.isnan(), values.sum()
    sample_bits(values, 0)
    digests({"values": values})
    del values
    torch.cuda.empty_cache()


def _refuse_breakpoint(*args: object, **kwargs: object) -> None:
    raise RuntimeError("breakpoint() needs a terminal, which a worker lacks. Use `check --debug`")


def serve(channel: Connection) -> None:
    faulthandler.enable(all_threads=False)
    sys.breakpointhook = _refuse_breakpoint
    pin_float32()
    watch_cudnn()
    cache.observer = parent = _Parent(channel)
    handler, locks, launches = RequestHandler(TensorSender()), SourceLocks(), LaunchWatcher()
    if READS_SETTING in os.environ:
        watch_reads()
    if os.environ.pop(EARLY_CUDA, None):
        with suppress(RuntimeError):  # the first request will get the same error and report it
            _start_cuda()
    parent.send(Message(kind="idle"))
    while True:
        try:
            request = pickle.loads(channel.recv_bytes())
        except EOFError:
            return
        try:
            if isinstance(request, Reset):
                handler = RequestHandler(TensorSender())
            with launches.watching(request):
                message = Message(kind="reply", reply=handler.serve(request).model_dump())
        except VerdictError as error:
            message = Message(kind="verdict", verdict=error.verdict)
        except InputError as error:
            message = Message(kind="bad_input", text=str(error))
        except Exception as error:
            message = Message(kind="machine_fault", text=str(as_machine_fault(error)))
        locks.release()
        seen = {"tf32": has_used_tf32(), "tuned": has_tuned(), "watched": launches.news()}
        parent.send(message.model_copy(update=seen))
