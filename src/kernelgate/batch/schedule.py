"""Hands jobs to stations, and tries again what a machine's fault has ended."""

import math
import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ALL_COMPLETED, FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from queue import SimpleQueue

from kernelgate.batch.attempt import Attempt, Survey
from kernelgate.batch.executor import Place
from kernelgate.batch.job import Job, Line
from kernelgate.environment import Device
from kernelgate.errors import MachineError
from kernelgate.record import MACHINE_FAULT, not_run

_ATTEMPTS = 3  # at a job, and at starting a station


@dataclass(frozen=True)
class Task:
    job: Job
    key: str
    faults: tuple[str, ...] = ()
    doubted: bool = False
    failed_at: Place | None = None


class Schedule:
    def __init__(
        self, tasks: Sequence[Task], places: Sequence[Place], say: Callable[[str], None]
    ) -> None:
        self._waiting, self._places, self._say = deque(tasks), list(places), say
        self._working: list[Place] = []  # one that is starting may wait long for its card's lock
        self._unfinished = len(tasks)
        self._changed = threading.Condition()
        self._events = SimpleQueue[Line | BaseException]()

    def lines(self) -> Generator[Line, None, None]:
        """One for each task, as they end. Raises `MachineError` once no station is left."""
        places = list(self._places)
        try:
            total = self._unfinished
            for place in places:
                threading.Thread(target=self._serve, args=[place], daemon=True).start()
            for _ in range(total):
                if isinstance(event := self._events.get(), BaseException):
                    raise event
                yield event
        finally:
            with self._changed:
                self._unfinished = 0
                self._changed.notify_all()
            for place in places:
                place.station.close()

    def _serve(self, place: Place) -> None:
        pool = ThreadPoolExecutor(place.cores)
        try:
            while self._unfinished > 0:
                self._work(place, pool, self._start(place).device)
        except MachineError as error:
            self._retire(place, error)
        except BaseException as error:
            self._events.put(error)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _work(self, place: Place, pool: ThreadPoolExecutor, device: Device) -> None:
        """Until all is done, or the station must start anew and gives back what it holds."""
        held: dict[Future[None], Task] = {}
        sound, on_cpu = True, device == "cpu"
        with self._changed:
            self._working.append(place)
        while sound and self._fill(place, pool, held):
            # A wall clock would time the compilers too.
            built = wait(held, None, ALL_COMPLETED if on_cpu else FIRST_COMPLETED).done
            for future in [one for one in held if one in built][: None if on_cpu else 1]:
                sound = sound and self._evaluate(place, device, held.pop(future))
        with self._changed:
            self._working.remove(place)
            for future, task in reversed(held.items()):
                future.cancel()
                self._waiting.appendleft(task)
            self._changed.notify_all()

    def _start(self, place: Place) -> Survey:
        failure = MachineError("the batch has ended")
        for _ in range(_ATTEMPTS):
            try:
                if self._unfinished > 0:
                    return place.station.start()
            except MachineError as error:
                failure = error
        raise failure

    def _fill(self, place: Place, pool: ThreadPoolExecutor, held: dict[Future[None], Task]) -> bool:
        """Takes enough to keep its cores busy, but only its share. False when all is done."""
        with self._changed:
            while self._unfinished > 0:
                share = min(2 * place.cores, math.ceil(self._unfinished / len(self._places)))
                while len(held) < share and (task := self._take(place)):
                    held[pool.submit(place.station.build, task.job)] = task
                if held:
                    return True
                self._changed.wait()
        return False

    def _take(self, place: Place) -> Task | None:
        """What has failed at a station goes to another, where there is one."""
        for index, task in enumerate(self._waiting):
            if task.failed_at is not place or len(self._working) == 1:
                del self._waiting[index]
                return task
        return None

    def _evaluate(self, place: Place, device: Device, task: Task) -> bool:
        """Whether the station can go on as it is."""
        try:
            attempt = place.station.evaluate(task.job, task.key)
        except MachineError as error:
            attempt = Attempt(not_run(MACHINE_FAULT, error), spent=True)
        if attempt.spent and not attempt.fault:
            cause = f"the problem of {task.job.entry.id} changed PyTorch itself"
            self._say(f"{cause}, so {place.name} needs a new process")
        doubt = None if task.doubted else attempt.doubt
        fault = attempt.fault if len(task.faults) - task.doubted + 1 < _ATTEMPTS else None
        with self._changed:
            if fault or doubt:
                faults = (*task.faults, f"{place.name}: {fault or doubt}")
                doubted = task.doubted or bool(doubt)
                self._waiting.append(replace(task, faults=faults, doubted=doubted, failed_at=place))
            else:
                self._unfinished -= 1
                made = attempt.verdict, task.faults, attempt.files
                self._events.put(Line.of(task.job, task.key, device, *made))
            self._changed.notify_all()
        return not attempt.spent

    def _retire(self, place: Place, error: MachineError) -> None:
        with self._changed:
            self._places.remove(place)
            self._changed.notify_all()
            if not self._places:
                self._events.put(type(error)(f"{place.name}: {error}"))
            elif self._unfinished > 0:
                self._say(f"going on without {place.name}: {error}")
