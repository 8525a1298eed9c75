"""The lock that lets one job at a time use a GPU for timing."""

import threading
import time

import pytest

from kernelgate.errors import MachineError
from kernelgate.timing.gpu_lock import holding


def test_a_second_job_waits_for_its_gpu_and_not_for_another(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("KERNELGATE_LOCKS", str(tmp_path / "locks"))
    order, deadline = [], time.monotonic() + 60

    def second():
        with holding("GPU-0"):
            order.append("second")

    with holding("GPU-0"), holding("GPU-1"):
        with holding("GPU-0"):  # its holder may take it again, and keeps it afterwards
            assert not caplog.messages
        (thread := threading.Thread(target=second)).start()
        while not caplog.messages and time.monotonic() < deadline:
            thread.join(0.01)
        thread.join(0.1)
        order.append("first")
    thread.join()
    assert order == ["first", "second"]
    assert caplog.messages == ["waiting for another job that is timing on GPU-0"]
    assert (tmp_path / "locks").stat().st_mode & 0o7777 == 0o1777


def test_a_folder_of_locks_that_cannot_be_used_is_named_with_its_setting(monkeypatch):
    monkeypatch.setenv("KERNELGATE_LOCKS", __file__)
    with pytest.raises(MachineError, match="Set KERNELGATE_LOCKS"), holding("GPU-0"):
        pass
