"""A signal ends a command, and leaves no lock that its threads still need."""

import os
import signal
import time
from functools import partial
from threading import Condition

import pytest

from kernelgate.cli.interrupts import interruptible


@pytest.fixture(autouse=True)
def ctrl_c_as_in_a_terminal():
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, usual)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_that_comes_as_a_lock_is_taken_does_not_leave_it_held(number):
    released = []

    class Lock:
        __enter__ = acquire = release = staticmethod(partial(os.kill, os.getpid(), number))

        def __exit__(self, *error):
            released.append(True)

    def take_the_lock():
        with Condition(Lock()):
            pass
        time.sleep(30)

    with interruptible(), pytest.raises(KeyboardInterrupt):
        take_the_lock()
    assert released
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_an_ignored_ctrl_c_stays_ignored():
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with interruptible():
        assert signal.getsignal(signal.SIGINT) is signal.SIG_IGN
