"""Moves tensors from a worker to its parent, in a file or by CUDA IPC.

For a large GPU tensor, the file holds only a meta tensor as a placeholder, and the parent copies
the values from the worker's GPU memory. PyTorch's own sharing is not used, because it leaves files
behind when a worker is killed.
"""

import ctypes
from collections.abc import Callable, Sequence
from contextlib import suppress
from ctypes import byref, c_size_t, c_uint64
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kernelgate.errors import MachineError
from kernelgate.machine import trim_cache
from kernelgate.problem.tensors import map_tensors, tensors_in
from kernelgate.problem.tracebacks import describe
from kernelgate.torch_errors import is_out_of_memory
from kernelgate.worker.driver import DriverError, call_driver
from kernelgate.worker.protocol import EndSharing, IpcHandle

_SMALLEST_SHARED_BYTES = 1 << 23
_LAZY_PEER_ACCESS = 1


class _Handle(ctypes.Structure):
    _fields_ = [("data", ctypes.c_ubyte * 64)]


class TensorSender:
    """Sends tensors from the worker, and keeps the shared ones alive until `end_sharing`."""

    def __init__(self) -> None:
        self._shared: list[Tensor] = []

    def send(self, value: Any, file: Path) -> list[IpcHandle]:
        handles: list[IpcHandle] = []

        def stored(tensor: Tensor) -> Tensor:
            if tensor.is_cuda and tensor.nbytes >= _SMALLEST_SHARED_BYTES:
                with suppress(DriverError):  # not every allocator's memory can be shared
                    handles.append(_share(dense := tensor.contiguous()))
                    self._shared.append(dense)
                    return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")
            return _on_cpu(tensor)

        save_tensors(map_tensors(stored, value), file)
        if handles:
            torch.cuda.synchronize()
        return handles

    def end_sharing(self, request: EndSharing) -> None:
        if request.file:
            save_tensors([_on_cpu(tensor) for tensor in self._shared], request.file)
        self._shared.clear()
        trim_cache()


def receive(file: Path, handles: Sequence[IpcHandle], ask: Callable[[EndSharing], object]) -> Any:
    """Loads the tensors in the parent. If CUDA IPC fails, it asks for them in a file instead."""
    value = load_tensors(file)
    if not handles:
        return value
    placeholders = [tensor for tensor in tensors_in(value) if tensor.is_meta]
    try:
        copies = [
            _copy(ipc, placeholder) for ipc, placeholder in zip(handles, placeholders, strict=True)
        ]
    except DriverError:
        ask(EndSharing(file))
        copies = [tensor.cuda() for tensor in load_tensors(file)]
    else:
        ask(EndSharing(None))
    return map_tensors(lambda tensor: copies.pop(0) if tensor.is_meta else tensor, value)


def _share(tensor: Tensor) -> IpcHandle:
    base, handle = c_uint64(), _Handle()
    call_driver("cuMemGetAddressRange_v2", byref(base), None, c_uint64(tensor.data_ptr()))
    call_driver("cuIpcGetMemHandle", byref(handle), base)
    return IpcHandle(handle=bytes(handle).hex(), offset=tensor.data_ptr() - base.value)


def _copy(ipc: IpcHandle, placeholder: Tensor) -> Tensor:
    # Not `empty_like`, which imports SymPy for a meta tensor.
    copy, base = torch.empty(placeholder.shape, dtype=placeholder.dtype, device="cuda"), c_uint64()
    torch.cuda.synchronize()
    handle = _Handle.from_buffer_copy(bytes.fromhex(ipc.handle))
    call_driver("cuIpcOpenMemHandle_v2", byref(base), handle, _LAZY_PEER_ACCESS)
    try:
        target, source = c_uint64(copy.data_ptr()), c_uint64(base.value + ipc.offset)
        call_driver("cuMemcpyDtoD_v2", target, source, c_size_t(copy.nbytes))
        torch.cuda.synchronize()
    finally:
        call_driver("cuIpcCloseMemHandle", base)
    return copy


def _on_cpu(tensor: Tensor) -> Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor)


def save_tensors(value: Any, file: Path) -> None:
    try:
        torch.save(value, file)
    except (OSError, RuntimeError) as error:
        remedy = "" if is_out_of_memory(error) else " Set TMPDIR to a folder with more room."
        raise MachineError(f"cannot save the outputs: {describe(error)}.{remedy}") from None


def load_tensors(file: Path) -> Any:
    value = torch.load(file, "cpu", weights_only=True, mmap=True)
    file.unlink()
    return value
