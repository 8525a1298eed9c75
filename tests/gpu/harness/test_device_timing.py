"""What device timing includes. The tests assert bounds that a spinning kernel guarantees."""

import json
import statistics
import time

import pytest
import torch

from kernelgate.worker.child.clocks import CudaClock
from kernelgate.worker.child.work import Work

SPIN_CYCLES = 2_000_000
SPIN_US = SPIN_CYCLES / 3000  # at 3 GHz, which no GPU reaches


def measure(call):
    clock, work = CudaClock(), Work(lambda: call, 0)
    host_us = clock.warm(work)
    return statistics.median(clock.sample(work, 9)), host_us


@pytest.mark.parametrize("stream", ["current", "side"])
def test_work_on_any_stream_is_counted(stream):
    side = torch.cuda.Stream() if stream == "side" else torch.cuda.current_stream()

    def call():
        with torch.cuda.stream(side):
            torch.cuda._sleep(SPIN_CYCLES)

    assert measure(call)[0] > SPIN_US


def test_host_time_is_reported_apart_from_device_time():
    one = torch.ones(1, device="cuda")
    device_us, host_us = measure(lambda: (time.sleep(0.01), one.add_(1)))
    assert device_us < 10_000 <= host_us


def test_host_time_after_a_synchronisation_is_counted():
    one = torch.ones(1, device="cuda")
    assert measure(lambda: (one.item(), time.sleep(0.002), one.add_(1)))[0] >= 2000


def test_gpu_describes_the_gpu(kernelgate):
    gpu = json.loads(kernelgate("gpu", "--json", "-").stdout)
    assert gpu["name"] == torch.cuda.get_device_name()
    assert gpu["peak_memory_gb_per_s"] > 0
