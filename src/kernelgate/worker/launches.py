"""Which kernels one call launches, by the profiler."""

from collections import Counter
from collections.abc import Callable

import torch
from torch._C._autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

from kernelgate.worker.protocol import Launches


def count_launches(call: Callable[[], object]) -> Launches:
    """The profiler slows every later launch of this process, so nothing is timed after it."""
    with profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA], acc_events=True) as seen:
        # A launch of PyTorch's own, so that an empty profile means that the profiler cannot see.
        torch.ones(1, device="cuda")
        call()
        torch.cuda.synchronize()
    events = seen.events() or []
    on_device = [e for e in events if e.device_type == DeviceType.CUDA and not e.is_user_annotation]
    kernels = Counter(e.name for e in on_device if not e.name.startswith(("Memcpy", "Memset")))
    by_aten = Counter(k.name for e in events if e.name.startswith("aten::") for k in e.kernels)
    return Launches(profiled=bool(kernels), custom=sorted(kernels - by_aten))
