"""Checks that a row's result keeps its bits in batches of other sizes and orders."""

import random
from collections.abc import Callable, Mapping, Sequence

from torch import Tensor

from kernelgate.machine import memory_bytes
from kernelgate.problem.batch import Batch, row_digests
from kernelgate.problem.definition import TrialData
from kernelgate.problem.tensors import count_bytes
from kernelgate.record import BatchCheck, Status, VerdictError
from kernelgate.worker.protocol import Rows

# Batch sizes at which kernels often change their tiling.
_EDGES = (
    *range(1, 17),
    *range(24, 64, 8),
    *range(64, 512, 32),
    *range(512, 2048, 256),
    *range(2048, 8193, 2048),
)
# A limit on the largest batch's inputs and outputs. It is exceeded to reach `_FEWEST_ROWS`.
_BUDGET_BYTES = {"cpu": 1 << 26, "cuda": 1 << 30}
_FEWEST_ROWS = 257


def batch_sizes(own: int, most: int, source: random.Random) -> list[int]:
    """Returns the sizes to try: each edge, `own` and a few random ones, with their neighbours."""
    edges = (*_EDGES, own, *(source.randint(1, most) for _ in range(3)))
    return sorted({edge + step for edge in edges for step in (-1, 0, 1) if 0 < edge + step <= most})


def check_batches(
    draw: TrialData,
    batch: Batch,
    outputs: Mapping[str, Tensor],
    axes: Mapping[int, int],
    call: Callable[[list[int]], Rows],
) -> BatchCheck:
    """Calls the candidate on other batches of the trial's rows, and compares each row's bits.

    `outputs` are the candidate's results for the trial's own batch, which have passed the check.
    """
    own, names, tensors = draw.sizes[batch.size], list(outputs), list(outputs.values())
    known = {index: row_digests(tensors[index], axis, draw.device) for index, axis in axes.items()}
    source = random.Random(draw.trial.seed_for(f"batches of {batch.size}"))
    batched = [*(draw.inputs[name] for name in batch.axes), *(tensors[index] for index in axes)]
    sizes = batch_sizes(own, _most_rows(draw, own, count_bytes(batched) // own), source)
    sizes = sorted({max(size - size % batch.step, batch.step) for size in sizes})
    for size in sizes:
        rows = source.choices(range(own), k=size)
        where = f"with {batch.size}={size}"
        try:
            got = call(rows)
        except VerdictError as error:
            raise error.prefixed(where) from None
        for index, axis in axes.items():
            shape = [size if a == axis else n for a, n in enumerate(tensors[index].shape)]
            if got.shapes[index : index + 1] != [shape]:
                message = f"{where}, {names[index]} does not have shape {shape}"
                raise VerdictError.of(Status.INCORRECT, "wrong_shape", message)
            _compare(f"{where}, {names[index]}", got.digests[index], known[index], rows)
    return BatchCheck(size=batch.size, count=len(sizes), largest=sizes[-1])


def _most_rows(draw: TrialData, own: int, row_bytes: int) -> int:
    cheap = _BUDGET_BYTES[draw.device] // max(row_bytes, 1)
    possible = memory_bytes(draw.device) // 16 // max(row_bytes, 1)
    return max(own + 1, min(cheap, _EDGES[-1] + 1), min(possible, _FEWEST_ROWS))


def _compare(where: str, got: Sequence[int], known: Sequence[int], rows: Sequence[int]) -> None:
    if moved := [place for place, row in enumerate(rows) if got[place] != known[row]]:
        message = (
            f"{where} has other bits in row {moved[0]} than the same input gave as row "
            f"{rows[moved[0]]} of {len(known)}; {len(moved)} of {len(rows)} rows differ"
        )
        raise VerdictError.of(Status.INCORRECT, "not_batch_invariant", message)
