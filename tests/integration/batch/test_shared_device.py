"""Several evaluations on one device: who is admitted, and what runs while one is timed."""

import fcntl
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from unittest.mock import Mock

import psutil
import pytest
from batches import PROBLEM, wait_until, write_manifest
from workbench import model

from kernelgate import running_time
from kernelgate.batch.arbiter import Arbiter
from kernelgate.batch.attempt import DeviceInfo
from kernelgate.batch.executor import LocalExecutor
from kernelgate.batch.job import Job
from kernelgate.batch.manifest import read_manifest
from kernelgate.errors import MachineError
from kernelgate.session.options import Options
from kernelgate.timing import gpu_lock, sharing
from kernelgate.timing.process_tree import trees
from kernelgate.timing.sharing import BeginExclusive, EndExclusive, Reserve

PATIENCE_S = 60
# Like a worker, the grandchild has a session of its own. All end when their input closes.
TREE = "exec 3<&0; setsid -w sh -c 'echo; cat; :' <&3; :"


class StandIn:
    """An evaluation process with descendants, which starts without PyTorch."""

    def __init__(self, environment):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(["sh", "-c", TREE], **pipes)
        self.process.stdout.readline()
        self.pid, self.clock = self.process.pid, running_time.RunningClock()

    def close(self):
        with self.process, self.clock.file:
            pass


def stopped(root):
    """Whether each process of the tree is stopped."""
    top = psutil.Process(root)
    return {one.status() == psutil.STATUS_STOPPED for one in (top, *top.children(recursive=True))}


@pytest.fixture
def three(monkeypatch):
    """An arbiter with 100 bytes of memory, three processes in use, and threads to ask from."""
    monkeypatch.setattr("kernelgate.batch.arbiter.EvaluationProcess", StandIn)
    monkeypatch.setattr("kernelgate.batch.arbiter._GATHER_S", 0)
    monkeypatch.setattr("kernelgate.batch.arbiter._BUSY_PAUSE_S", 0)
    with ExitStack() as stack:
        threads = stack.enter_context(ThreadPoolExecutor())
        arbiter = stack.enter_context(closing(Arbiter({})))
        arbiter.memory_bytes = 100
        yield arbiter, [stack.enter_context(arbiter.process()) for _ in range(3)], threads


def has_to_wait(future):
    time.sleep(0.15)
    return not future.done()


def test_one_times_after_the_other_and_all_other_processes_are_stopped(three):
    arbiter, (a, b, c), threads = three
    given = arbiter.answer(a, BeginExclusive())
    assert [stopped(one.pid) for one in (a, b, c)] == [{False}, {True}, {True}]
    assert sorted(given.neighbours) == sorted(trees([b.pid, c.pid]))
    assert has_to_wait(second := threads.submit(arbiter.answer, b, BeginExclusive()))
    assert arbiter.answer(a, EndExclusive())
    assert second.result(PATIENCE_S).all_stopped
    assert [stopped(one.pid) for one in (a, b, c)] == [{True}, {False}, {True}]
    assert arbiter.answer(b, EndExclusive())
    assert [stopped(one.pid) for one in (a, b, c)] == [{False}] * 3


def test_the_time_for_which_a_process_was_stopped_does_not_count(three, monkeypatch):
    arbiter, (a, b, _), _ = three
    monkeypatch.setattr(running_time, "_followed", b.clock.file.fileno())
    arbiter.answer(a, BeginExclusive())
    frozen_s = b.clock()
    time.sleep(0.1)
    assert b.clock() == frozen_s
    arbiter.answer(a, EndExclusive())
    assert b.clock() <= running_time.running_s() <= b.clock() <= time.monotonic() - 0.1


def test_no_process_starts_or_ends_during_a_timing_and_a_lost_one_frees_the_others(three):
    arbiter, (a, b, c), threads = three
    arbiter.answer(a, BeginExclusive())
    waiting = [threads.submit(arbiter.retire, b), threads.submit(arbiter.start, 4)]
    assert all(map(has_to_wait, waiting))
    arbiter.retire(a)
    for one in waiting:
        one.result(PATIENCE_S)
    assert (psutil.pid_exists(b.pid), stopped(c.pid)) == (False, {False})


def test_memory_is_given_in_the_order_of_asking_and_too_much_is_refused(three):
    arbiter, (a, b, c), threads = three
    assert not arbiter.answer(a, Reserve(101))
    assert arbiter.answer(a, Reserve(60))
    assert has_to_wait(large := threads.submit(arbiter.answer, b, Reserve(70)))
    assert has_to_wait(small := threads.submit(arbiter.answer, c, Reserve(10)))
    assert arbiter.answer(a, Reserve(20))
    assert large.result(PATIENCE_S)
    assert small.result(PATIENCE_S)


def test_a_timing_waits_for_the_kernels_that_stopped_processes_have_queued(three, monkeypatch):
    arbiter, (a, b, _), _ = three
    arbiter.test_gpu, idle = True, [True, False, False]
    monkeypatch.setattr(sharing, "becomes_idle", lambda limit_s: idle.pop())
    with sharing.sharing_through(partial(arbiter.answer, a)), sharing.exclusive():
        assert (idle, stopped(b.pid)) == ([], {True})
        assert b.pid in sharing.neighbours()


def test_nothing_is_timed_on_a_gpu_that_stays_busy_while_all_wait(three, monkeypatch):
    arbiter, (a, b, c), _ = three
    arbiter.test_gpu = True
    arbiter.retire(b), arbiter.retire(c)
    monkeypatch.setattr(sharing, "becomes_idle", lambda limit_s: False)
    shared = sharing.sharing_through(partial(arbiter.answer, a))
    with shared, pytest.raises(MachineError, match="kept the device busy"), sharing.exclusive():
        pytest.fail("it was timed")


def test_without_a_test_for_an_idle_gpu_a_timing_waits_for_all_others(three):
    arbiter, (a, b, c), threads = three
    arbiter.only_when_all_wait = True
    arbiter.retire(c)
    assert has_to_wait(first := threads.submit(arbiter.answer, a, BeginExclusive()))
    threads.submit(arbiter.answer, b, BeginExclusive())
    assert first.result(PATIENCE_S).last_chance


def test_a_timing_during_which_a_neighbour_continued_itself_does_not_stand(three):
    arbiter, (a, b, _), _ = three
    shared = sharing.sharing_through(partial(arbiter.answer, a))
    with shared, pytest.raises(MachineError, match="ran during the timing"), sharing.exclusive():
        os.kill(b.pid, signal.SIGCONT)


@pytest.mark.parametrize("idle", [True, False])
def test_the_batch_holds_the_gpu_lock_for_its_evaluations(tmp_path, monkeypatch, caplog, idle):
    def evaluate():
        assert (threading.get_ident(), "GPU-0") in gpu_lock._held  # or the next line hangs
        with gpu_lock.gpu_lock("cuda"):
            pass

    def is_locked():
        descriptor = os.open(tmp_path / "GPU-0", os.O_RDONLY)
        with ExitStack() as stack, suppress(BlockingIOError):
            stack.callback(os.close, descriptor)
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True

    monkeypatch.setenv("KERNELGATE_LOCKS", str(tmp_path))
    monkeypatch.setattr(gpu_lock, "_held", set())
    monkeypatch.setattr(gpu_lock, "gpu_name", lambda device: "GPU-0")
    monkeypatch.setattr("kernelgate.batch.attempt.check_device", lambda _: DeviceInfo("cuda", "90"))
    monkeypatch.setattr("kernelgate.batch.attempt.becomes_idle", lambda limit_s: idle)
    monkeypatch.setattr("kernelgate.batch.executor.start_server", Mock(side_effect=OSError))
    monkeypatch.setattr("kernelgate.batch.arbiter.EvaluationProcess", StandIn)
    with ThreadPoolExecutor(1) as process, closing(LocalExecutor("GPU 0", "cuda", "0")) as executor:
        call = staticmethod(lambda function: process.submit(function).result())
        monkeypatch.setattr(StandIn, "call", call, raising=False)
        executor.start(2)
        call(evaluate)
        assert is_locked()
    assert not is_locked()
    assert ("seems busy" in caplog.text) != idle


def test_a_batch_that_is_killed_leaves_nothing_stopped():
    stops = (
        "import os, sys; from kernelgate.timing.process_tree import Stopper; stopper = Stopper();"
        "print(stopper.stop([int(sys.argv[1])], 60), flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        closing(StandIn({})) as victim,
        subprocess.Popen([sys.executable, "-c", stops, str(victim.pid)], **pipes) as batch,
    ):
        assert (batch.stdout.readline(), stopped(victim.pid)) == (b"True\n", {True})
        batch.kill()
        wait_until(lambda: stopped(victim.pid) == {False})


def test_a_candidate_is_timed_beside_one_that_hangs_unless_it_is_too_large_or_tunes_itself(
    tmp_path, monkeypatch, caplog
):
    too_large = PROBLEM.replace("[torch.randn(16, 24)]", "[torch.empty(1 << 58)]")
    tunes = model("with torch.backends.cudnn.flags(benchmark=True):\n    return x * self.weight")
    candidates = {"hangs": model(top="time.sleep(600)"), "right": model(), "large": model()}
    candidates |= {"tunes": tunes, "reads_a_clock": model(top="BEGAN = time.perf_counter()")}
    write_manifest(tmp_path, candidates, {"large": too_large})
    jobs = [Job(one, Options(profile=False)) for one in read_manifest(tmp_path / "all.jsonl")]
    answer, states = Arbiter.answer, []

    def noting(arbiter, process, request):
        if isinstance(request, EndExclusive):
            evaluations = psutil.Process().children()
            servers = [one for one in evaluations if "kernelgate.session.server" in one.cmdline()]
            states.extend(stopped(one.pid) for one in servers if one.pid not in (*old, process.pid))
        return answer(arbiter, process, request)

    old = psutil.pids()
    monkeypatch.setattr(Arbiter, "answer", noting)
    caplog.set_level(logging.INFO, "kernelgate")
    with ThreadPoolExecutor() as threads, closing(LocalExecutor("CPU", "cpu", None)) as executor:
        executor.start(2)
        hangs = threads.submit(executor.evaluate, jobs[0], jobs[0].key(), alone=False)
        right, *others = (executor.evaluate(job, job.key(), alone=False) for job in jobs[1:])
        assert not hangs.done()
    assert (right.verdict.status, right.must_repeat_alone) == ("passed", False)
    assert states == [{True}] * 2  # for the copy rate, and for the candidate
    assert [(one.must_repeat_alone, one.verdict.findings) for one in others] == [(True, ())] * 3
    assert any(said.startswith("right took") and "timing" in said for said in caplog.messages)


def test_only_the_candidate_gets_a_new_worker_unless_a_problem_sets_a_variable(tmp_path):
    def noting(role):
        return f"print(os.getpid(), file=open({str(tmp_path / role)!r}, 'a'), flush=True)\n"

    names = ("first", "other", "sets", "last")
    problems = {name: f"{PROBLEM}\n{noting(f'{name} problem')}" for name in names}
    problems["other"] = problems["other"].replace("x * self.weight", "x + self.weight")
    problems["sets"] += "os.environ['CUDA_LAUNCH_BLOCKING'] = '1'\n"
    candidates = {name: model(top=noting(name)) for name in names}
    candidates["other"] = model("return x + self.weight", top=noting("other"))
    write_manifest(tmp_path, candidates, problems)
    options = Options(profile=False, confine=False)
    jobs = [Job(one, options) for one in read_manifest(tmp_path / "all.jsonl")]
    with closing(LocalExecutor("CPU", "cpu", None)) as executor:
        executor.start(1)
        records = [executor.evaluate(job, job.key(), alone=False).verdict for job in jobs]
    assert [(one.status, one.kernelbench.correctness) for one in records] == [("passed", True)] * 4

    def pids(role):
        return set((tmp_path / role).read_text().split())

    assert [len(pids(name)) for name in names] == [1] * 4
    first, other, sets, last = (pids(f"{name} problem") - pids(name) for name in names)
    assert (len(first), first == other == sets, len(first & last)) == (2, True, 1)
