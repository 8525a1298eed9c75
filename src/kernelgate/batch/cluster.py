"""Runs executors on a Ray cluster: one actor for each GPU, or for each node if no GPU is used."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kernelgate.batch.attempt import Attempt, DeviceInfo
from kernelgate.batch.executor import DeviceSlot, LocalExecutor
from kernelgate.batch.job import Job
from kernelgate.errors import InputError, MachineError, NeedsGpuError
from kernelgate.problem.tracebacks import describe

try:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
except ImportError:
    raise MachineError("--ray needs Ray. Install it with `pip install ray`.") from None

_PLACEMENT_LIMIT_S = 300


@contextmanager
def cluster_slots(address: str, wanted: str) -> Iterator[list[DeviceSlot]]:
    if address in ("", "local"):  # with these, Ray would start a new cluster
        raise InputError("--ray takes the address of a running cluster: HOST:PORT, or auto")
    try:
        ray.init(address, logging_level=logging.ERROR)
    except Exception as error:
        raise MachineError(f"no Ray cluster answers at {address}: {describe(error)}") from None
    try:
        yield _slots([node for node in ray.nodes() if node["Alive"]], wanted)
    finally:
        ray.shutdown()


def _slots(nodes: list[dict[str, Any]], wanted: str) -> list[DeviceSlot]:
    on_gpus = wanted != "cpu" and any(node["Resources"].get("GPU") for node in nodes)
    if wanted == "cuda" and not on_gpus:
        raise NeedsGpuError("no GPU: no node of the cluster has one")
    slots = []
    for node in nodes:
        cores, gpus = (int(node["Resources"].get(kind, 0)) for kind in ("CPU", "GPU"))
        count = gpus if on_gpus else min(cores, 1)
        for number in range(count):
            share = max(1, cores // count)
            options = {
                "num_cpus": min(1, cores // count),  # its compilers run at a low priority
                "num_gpus": int(on_gpus),
                "max_concurrency": share + 1,
                "scheduling_strategy": NodeAffinitySchedulingStrategy(node["NodeID"], soft=True),
            }
            name = node["NodeManagerHostname"] + (f" GPU {number}" if on_gpus else "")
            slots.append(DeviceSlot(name, share, _Remote("cuda" if on_gpus else wanted, options)))
    if not slots:
        raise MachineError("no node of the cluster has a CPU resource")
    return slots


class _Remote:
    """An executor in a Ray actor. Ray assigns its GPU. A lost actor is replaced on any node."""

    def __init__(self, device: str, options: dict[str, Any]) -> None:
        self._device, self._options = device, options
        self._actor: Any = None

    def start(self) -> DeviceInfo:
        self.close()
        actors = ray.remote(LocalExecutor).options(**self._options)
        self._actor = actors.remote(self._device, None)
        self._call(lambda actor: actor.__ray_ready__.remote(), _PLACEMENT_LIMIT_S)
        info: DeviceInfo = self._call(lambda actor: actor.start.remote())
        return info

    def build(self, job: Job) -> None:
        self._call(lambda actor: actor.build.remote(job))

    def evaluate(self, job: Job, key: str) -> Attempt:
        attempt: Attempt = self._call(lambda actor: actor.evaluate.remote(job, key))
        return attempt

    def close(self) -> None:
        actor, self._actor = self._actor, None
        if actor is not None:
            ray.wait([actor.close.remote()], timeout=2)
            ray.kill(actor)

    def _call(self, send: Callable[[Any], Any], limit_s: float | None = None) -> Any:
        if (actor := self._actor) is None:
            raise MachineError("the Ray worker was lost")
        try:
            return ray.get(send(actor), timeout=limit_s)
        except ray.exceptions.GetTimeoutError:
            raise MachineError(f"Ray found no free resources within {limit_s} s") from None
        except ray.exceptions.RayTaskError as error:
            raise MachineError(str(error.cause)) from None
        except ray.exceptions.RayError as error:
            raise MachineError(f"the Ray worker was lost: {describe(error)}") from None
