"""Watches one call of a model for results that PyTorch's operators did not compute.

A dispatch mode sees every operator, also those that an extension's C++ calls. If a tensor has
changed since an operator last touched it, then other code wrote to it, however that was launched.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any
from weakref import WeakSet

import numpy
import torch
from torch import Tensor, UntypedStorage

from kernelgate._torch_compat import (
    DispatchModeWithoutDynamo,
    backend_dispatch_keys,
    is_pytorchs_operator,
)
from kernelgate.environment import Device
from kernelgate.machine import synchronize
from kernelgate.problem.tensors import tensors_in
from kernelgate.worker.child.kernel_use.shadows import (
    Shadows,
    Spoiler,
    checksum,
    fill_if_blank,
    is_neutral,
    whole,
)

_FROM_PYTHON = torch.ops.aten.lift_fresh.default  # by `torch.tensor` and `torch.from_numpy`


class Observer(DispatchModeWithoutDynamo):
    """Finds a kernel's results when PyTorch first reads them, and may spoil them at that moment.

    Before `start`, it only learns which tensors and numbers the model uses.
    """

    supports_higher_order_operators = True

    def __init__(self, device: Device, spoiler: Spoiler | None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.device, self._spoiler = device, spoiler
        self.launched = False
        self.wrote = False  # PyTorch or the host read a kernel's result
        self.unclear: str | None = None  # why a kernel's result may have been missed
        self.untrusted: str | None = None  # why a result may be wrongly taken for a kernel's
        self.paused = False
        self.in_native_operator = False
        self._shadows = Shadows()
        self._watching = 0  # counts `start`, and each open capture
        self._moment = 0  # counts the beginnings and ends of launches
        self._computed: dict[int, int] = {}  # the moment of each operator's result, by checksum
        self._given: set[int] = set()  # the checksums of the tensors that existed at the start
        self._usual: set[Hashable] = set()  # the numbers that an earlier call also passed
        self._host_has_read = self._in_torchscript = False
        self._in_numpy: WeakSet[UntypedStorage] = WeakSet()
        self._arrays: list[Tensor] = []
        self._captured: list[Tensor] | None = None  # kept alive, to see a result that is dropped

    def start(self, *tensors: Tensor) -> None:
        """Starts to watch. `tensors` exist already, like all that have been seen."""
        self._watching += 1
        if self._watching == 1:
            with self._pause():
                for tensor in self._own_device([*tensors, *self._shadows.tensors()]):
                    self._shadows.accept(tensor)
                    self._given.add(checksum(tensor))

    def begin_capture(self) -> None:
        """A graph is often captured on blank tensors, on which its kernel might change nothing."""
        with self._pause():
            for tensor in self._own_device(self._shadows.tensors()):
                if fill_if_blank(tensor):
                    self._shadows.accept(tensor)
        self._captured = []
        self.start()

    def end_capture(self) -> None:
        with self._pause():
            for tensor in self._own_device(self._shadows.tensors()):
                self._read(tensor)
        self._captured = None
        self._watching -= 1

    def returns_own(self, outputs: Sequence[Tensor]) -> bool:
        """Returns whether a kernel wrote an output itself, and did not copy it from PyTorch."""
        with self._pause():
            return any(
                not self._is_in_numpy(output)
                and self._shadows.has_changed(output)
                and not self._is_computed(checksum(whole(output)))
                for output in self._own_device(outputs)
            )

    def add(self, tensors: Sequence[Tensor]) -> None:
        for tensor in self._own_device(tensors):
            self._shadows.add(tensor)

    def read_by_host(self, tensor: Tensor, shared: bool) -> None:
        self._host_has_read |= bool(self._watching)
        with self._pause():
            for one in self._own_device([tensor]):
                self._read(one)
                if shared:
                    self._share(one)

    def begin_launch(self, caller: FrameType | None) -> None:
        """`caller` is given for machine code. Only that may write a result into NumPy's memory."""
        self._moment += 1
        if caller and self._watching and self.device == "cpu":
            with self._pause():
                self._arrays = self._own_device(list(_as_tensors(caller.f_locals.values())))
                self._arrays += filter(self._is_in_numpy, self._shadows.tensors())
                for array in self._arrays:
                    self._shadows.accept(array)

    def end_launch(self, returned: bool, native: bool) -> None:
        self._moment += 1
        self.launched |= returned and bool(self._watching)
        if native:
            with self._pause():
                for array in filter(self._shadows.has_changed, self._arrays):
                    self._found(array)
            self._arrays = []

    def launch(self, call: Callable[[], Any], caller: FrameType | None = None) -> Any:
        if self.paused or self.in_native_operator:
            return call()
        self.begin_launch(caller)
        returned = False
        try:
            result, returned = call(), True
            if caller and self._watching and self.device == "cpu":
                with self._pause():
                    self._arrays += self._own_device(list(_as_tensors([result])))
            return result
        finally:
            self.end_launch(returned, native=bool(caller))

    def launch_triton(self, call: Callable[[], Any]) -> Any:
        """Triton's interpreter copies its arguments with operators, which are not the model's."""
        return self.launch(self._pause()(call))

    def run_native_operator(self, call: Callable[[], Any]) -> Any:
        """PyTorch's `_native` operators launch Triton and CuTe kernels that are not the model's."""
        outer, self.in_native_operator = self.in_native_operator, True
        try:
            return call()
        finally:
            self.in_native_operator = outer

    def run_torchscript(self, call: Callable[[], Any]) -> Any:
        """TorchScript's fused kernels are PyTorch's, but no dispatch mode sees them."""
        outer, self._in_torchscript = self._in_torchscript, True
        try:
            result = call()
            with self._pause():
                for tensor in self._own_device(tensors_in(result)):
                    self._read(tensor)
            return result
        finally:
            self._in_torchscript = outer

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if self.paused:
            return func(*args, **kwargs)
        if not is_pytorchs_operator(func):
            on_gpu = [tensor.is_cuda for tensor in tensors_in([list(args), kwargs])]
            keys = backend_dispatch_keys(any(on_gpu) if on_gpu else self.device == "cuda")
            with self:
                return self.launch(lambda: func.redispatch(keys, *args, **kwargs))
        if func is _FROM_PYTHON:
            with self._pause():
                for tensor in self._own_device(args):
                    self._from_python(tensor)
            return func(*args)
        return self._run_operator(func, args, kwargs)

    def _run_operator(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        given = self._own_device(tensors_in([list(args), kwargs]))
        args = [self._number(one) if type(one) is float else one for one in args]
        if not self._watching or getattr(func, "is_view", False):
            result = func(*args, **kwargs)
            made = self._own_device(tensors_in(result))
            storages = {one.untyped_storage() for one in given}
            # An operator such as `reshape` is declared as a view, but may copy.
            if not self._watching or all(one.untyped_storage() in storages for one in made):
                self.add([*given, *made])
                return result
        with self._pause():
            for tensor in given:
                self._read(tensor)
        moment, result = self._moment, func(*args, **kwargs)
        self._host_has_read |= type(result) in (int, float)
        if moment == self._moment:  # or else a kernel has replaced this operator
            with self._pause():
                for tensor in self._own_device(given):
                    self._shadows.accept(tensor)
                for tensor in self._own_device(tensors_in(result)):
                    self._shadows.accept(tensor)
                    self._computed.setdefault(checksum(tensor), moment)
                    if self._captured is not None:
                        self._captured.append(tensor)
        return result

    def _read(self, tensor: Tensor) -> None:
        if self._watching and not self._is_in_numpy(tensor) and self._shadows.has_changed(tensor):
            self._found(whole(tensor))

    def _found(self, memory: Tensor) -> None:
        """Handles memory that other code has written. A copy, zeros or ones are no result."""
        digest = checksum(memory)
        if self._in_torchscript and not self._shadows.has_copy(memory):
            self._computed.setdefault(digest, self._moment)
        elif not (digest in self._given or self._is_computed(digest) or is_neutral(memory)):
            self.wrote = True
            if self._spoiler:
                self._shadows.spoil(memory, self._spoiler)
        self._shadows.accept(memory)

    def _is_computed(self, digest: int) -> bool:
        """Returns whether an operator gave these values before the last launch ended."""
        moment = self._computed.get(digest)
        return moment is not None and (moment < self._moment or not self.launched)

    def _from_python(self, tensor: Tensor) -> None:
        if tensor.untyped_storage().resizable():
            if not self._is_own_number(checksum(tensor)):
                self._shadows.accept(tensor)
        elif tensor.is_cpu:
            self._share(tensor)

    def _number(self, number: float) -> float:
        if not self._is_own_number(number):
            return number
        self.wrote = True
        return number * 0.75 if self._spoiler else number

    def _is_own_number(self, number: Hashable) -> bool:
        """A kernel may return a plain number. It differs between calls, and no tensor gave it."""
        if not self._watching:
            self._usual.add(number)
        elif self._moment and number not in self._usual:
            if not self._host_has_read:
                return True
            self.unclear = "it uses Python numbers that may come from PyTorch or from a kernel"
        return False

    def _share(self, tensor: Tensor) -> None:
        self._shadows.add(tensor)
        self._in_numpy.add(tensor.untyped_storage())
        self.unclear = "it uses NumPy's arrays, and what writes to those cannot be seen"

    def _is_in_numpy(self, tensor: Tensor) -> bool:
        return tensor.untyped_storage() in self._in_numpy

    def _own_device(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Returns the tensors that have plain memory on the device."""
        dense = (t for t in tensors if t.layout == torch.strided and not t.is_nested)
        here = (t for t in dense if t.device.type == self.device and not t.is_quantized)
        return [t for t in here if type(t) in (Tensor, torch.nn.Parameter) and t.numel()]

    @contextmanager
    def _pause(self) -> Iterator[None]:
        """Hides the operators inside from this observer, and first waits for all streams."""
        outer, self.paused = self.paused, True
        try:
            if self._watching:
                synchronize(self.device)
            yield
        finally:
            self.paused = outer


def _as_tensors(values: Iterable[object]) -> Iterator[Tensor]:
    """Yields a tensor for each NumPy array among the values that a kernel may write to."""
    for value in values:
        if isinstance(value, numpy.ndarray) and value.flags.writeable and value.flags.forc:
            with suppress(TypeError, ValueError):
                yield whole(torch.from_numpy(value))
