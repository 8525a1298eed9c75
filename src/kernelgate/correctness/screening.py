"""Tries unusual sizes and values on the reference in a worker, since it may crash on them."""

import threading

from kernelgate.correctness.calls import STAGE
from kernelgate.correctness.probes import Probe
from kernelgate.errors import MachineError
from kernelgate.machine import trim_cache
from kernelgate.record import VerdictError
from kernelgate.torch_errors import is_out_of_memory
from kernelgate.worker.pool import WorkerPool
from kernelgate.worker.protocol import Unusable, ValidatedTrial, ValidateTrial

_INFINITE = {"minus_inf", "plus_inf"}


class Screening:
    """Remembers each answer. Several threads may use it."""

    def __init__(self, pool: WorkerPool) -> None:
        self._pool, self._lock = pool, threading.Lock()
        self._answers: dict[str, ValidatedTrial] = {}

    def reason(self, probe: Probe) -> str | None:
        """Returns why the reference has no usable result for the probe, or None."""
        variation = probe.trial.variation
        own = self._pool.problem.cases[probe.trial.case].sizes
        has_other_values = any(
            [variation.values, variation.new_constants, variation.forms, variation.copies]
        )
        if not (variation.sizes.items() - own.items() or has_other_values):
            return None
        refused: tuple[Unusable, ...] = ("nan",)
        if "nan" in variation.patterns:
            refused = ()
        elif has_other_values and not variation.patterns & _INFINITE:
            refused = ("nan", "infinity")
        return self.answer(ValidateTrial(probe.trial, refused)).reason

    def answer(self, request: ValidateTrial) -> ValidatedTrial:
        if (key := repr(request)) not in self._answers:
            with self._lock:
                self._answers[key] = self._ask(request)
        return self._answers[key]

    def forget(self) -> None:
        """For after the worker was killed, which is no answer of the reference's."""
        self._answers.clear()

    def _ask(self, request: ValidateTrial) -> ValidatedTrial:
        trim_cache()
        try:
            return self._pool.worker("eager").call(STAGE, request)
        except VerdictError as error:
            if is_out_of_memory(error):
                raise MachineError(f"the reference ran out of memory: {error}") from None
            cause = str(error).splitlines()[0][:300]
            return ValidatedTrial(reason=f"the reference does not take it: {cause}")
