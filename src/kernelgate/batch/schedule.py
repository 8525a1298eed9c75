"""Distributes jobs over the executors, and retries a job after a machine fault."""

import logging
import math
import threading
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import ALL_COMPLETED, FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from queue import SimpleQueue

from kernelgate.batch.attempt import Attempt, DeviceInfo
from kernelgate.batch.executor import DeviceSlot
from kernelgate.batch.job import Job, Line
from kernelgate.environment import Device
from kernelgate.errors import MachineError
from kernelgate.record import MACHINE_FAULT, not_run

_ATTEMPTS = 3  # for each job, and for starting an executor

_log = logging.getLogger("kernelgate")


@dataclass(frozen=True)
class Task:
    """A job, and what happened in its earlier attempts."""

    job: Job
    key: str
    faults: tuple[str, ...] = ()
    killed_before: bool = False
    failed_at: DeviceSlot | None = None


class Schedule:
    """Runs tasks on device slots, with one thread for each slot."""

    def __init__(self, tasks: Sequence[Task], slots: Sequence[DeviceSlot]) -> None:
        self._waiting, self._slots = deque(tasks), list(slots)
        # Only the slots that have started. Starting may mean a long wait for the GPU lock.
        self._working: list[DeviceSlot] = []
        self._unfinished = len(tasks)
        self._changed = threading.Condition()
        self._events = SimpleQueue[Line | BaseException]()

    def lines(self) -> Generator[Line, None, None]:
        """Yields each task's result as it finishes. Raises `MachineError` if all slots fail."""
        slots = list(self._slots)
        try:
            total = self._unfinished
            for slot in slots:
                threading.Thread(target=self._serve, args=[slot], daemon=True).start()
            for _ in range(total):
                if isinstance(event := self._events.get(), BaseException):
                    raise event
                yield event
        finally:
            with self._changed:
                self._unfinished = 0
                self._changed.notify_all()
            for slot in slots:
                slot.executor.close()

    def _serve(self, slot: DeviceSlot) -> None:
        pool = ThreadPoolExecutor(slot.cores)
        try:
            while self._unfinished > 0:
                self._work(slot, pool, self._start(slot).device)
        except MachineError as error:
            self._retire(slot, error)
        except BaseException as error:
            self._events.put(error)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _work(self, slot: DeviceSlot, pool: ThreadPoolExecutor, device: Device) -> None:
        """Runs tasks until all are done or the executor must restart. Requeues those not run."""
        held: dict[Future[None], Task] = {}
        healthy, on_cpu = True, device == "cpu"
        with self._changed:
            self._working.append(slot)
        while healthy and self._fill(slot, pool, held):
            # On a CPU, all builds must finish first, or they would disturb the timing.
            built = wait(held, None, ALL_COMPLETED if on_cpu else FIRST_COMPLETED).done
            for future in [one for one in held if one in built][: None if on_cpu else 1]:
                healthy = healthy and self._evaluate(slot, device, held.pop(future))
        with self._changed:
            self._working.remove(slot)
            for future, task in reversed(held.items()):
                future.cancel()
                self._waiting.appendleft(task)
            self._changed.notify_all()

    def _start(self, slot: DeviceSlot) -> DeviceInfo:
        failure = MachineError("the batch has ended")
        for _ in range(_ATTEMPTS):
            try:
                if self._unfinished > 0:
                    return slot.executor.start()
            except MachineError as error:
                failure = error
        raise failure

    def _fill(
        self, slot: DeviceSlot, pool: ThreadPoolExecutor, held: dict[Future[None], Task]
    ) -> bool:
        """Starts builds to keep the slot's cores busy, up to its share. False if all is done."""
        with self._changed:
            while self._unfinished > 0:
                share = min(2 * slot.cores, math.ceil(self._unfinished / len(self._slots)))
                while len(held) < share and (task := self._take(slot)):
                    held[pool.submit(slot.executor.build, task.job)] = task
                if held:
                    return True
                self._changed.wait()
        return False

    def _take(self, slot: DeviceSlot) -> Task | None:
        """Takes the next task. One that failed in this slot is left for another, if any works."""
        for index, task in enumerate(self._waiting):
            if task.failed_at is not slot or len(self._working) == 1:
                del self._waiting[index]
                return task
        return None

    def _evaluate(self, slot: DeviceSlot, device: Device, task: Task) -> bool:
        """Evaluates a task, and reports or requeues it. False if the executor must restart."""
        try:
            attempt = slot.executor.evaluate(task.job, task.key)
        except MachineError as error:
            attempt = Attempt(not_run(MACHINE_FAULT, error), needs_restart=True)
        if attempt.needs_restart and not attempt.fault:
            cause = f"the problem of {task.job.entry.id} changed PyTorch itself"
            _log.warning("%s, so %s needs a new process", cause, slot.name)
        memory_kill = None if task.killed_before else attempt.memory_kill
        fault = attempt.fault if len(task.faults) - task.killed_before + 1 < _ATTEMPTS else None
        with self._changed:
            if fault or memory_kill:
                faults = (*task.faults, f"{slot.name}: {fault or memory_kill}")
                killed_before = task.killed_before or bool(memory_kill)
                self._waiting.append(
                    replace(task, faults=faults, killed_before=killed_before, failed_at=slot)
                )
            else:
                self._unfinished -= 1
                made = attempt.verdict, task.faults, attempt.files
                self._events.put(Line.of(task.job, task.key, device, *made))
            self._changed.notify_all()
        return not attempt.needs_restart

    def _retire(self, slot: DeviceSlot, error: MachineError) -> None:
        with self._changed:
            self._slots.remove(slot)
            self._changed.notify_all()
            if not self._slots:
                self._events.put(type(error)(f"{slot.name}: {error}"))
            elif self._unfinished > 0:
                _log.warning("going on without %s: %s", slot.name, error)
