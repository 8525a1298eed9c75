"""Follows the operators that choose by size, such as `topk`, and gives their ties another order."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kernelgate._torch_compat import DispatchModeWithoutDynamo, named_arguments
from kernelgate.correctness.rounding import FLOAT32_NOISE, computes

_aten = torch.ops.aten
_CHOOSERS = {
    *(_aten.topk.default, _aten.sort.default, _aten.sort.stable, _aten.kthvalue.default),
    *(_aten.max.dim, _aten.min.dim, _aten.argmax.default, _aten.argmin.default, _aten.median.dim),
}


@dataclass(frozen=True)
class Choice:
    """One call of such an operator. `scores` and `picked` have the axis of the choice last."""

    scores: Tensor
    picked: Tensor
    indices: Tensor  # `picked` as the operator returned it
    axis: int
    ordered: bool
    computed: bool  # the scores went through arithmetic, so a kernel's may differ by rounding

    @property
    def is_along_rows(self) -> bool:
        return self.axis == self.scores.dim() - 1

    def is_tied(self) -> bool:
        """Whether a picked score is there more than once."""
        ranked, values = self.scores.sort().values, self.scores.gather(-1, self.picked)
        first, past = (torch.searchsorted(ranked, values, right=side) for side in (False, True))
        return bool((past - first > 1).any())

    def as_picked(self, indices: Tensor) -> Tensor:
        shape = list(self.picked.movedim(-1, self.axis).shape)
        return indices.to(self.picked).reshape(shape).movedim(self.axis, -1)

    def allows(self, picked: Tensor, exact: Tensor) -> bool:
        """Whether these indices are a right answer too. `exact` are those chosen in float64."""
        if picked.min() < 0 or picked.max() >= self.scores.size(-1):
            return False
        if (picked.sort().values.diff() == 0).any():
            return False
        ours, own, true = (self.scores.gather(-1, one) for one in (picked, self.picked, exact))
        if not self.ordered:
            ours, own, true = (one.sort().values for one in (ours, own, true))
        rtol = 0.0
        if self.computed and ours.is_floating_point():
            rtol = max(2 * torch.finfo(ours.dtype).eps, FLOAT32_NOISE)
        return bool(((ours == true) | ours.double().isclose(own.double(), rtol, 0, True)).all())

    def reordered(self, order: Tensor) -> Tensor:
        """Returns the indices of the same scores, where a tie goes to the earliest in `order`."""
        ranked, positions = self.scores[..., order].sort(stable=True)
        values, places = self.scores.gather(-1, self.picked).sort(stable=True)
        steps = torch.arange(values.size(-1), device=values.device)
        repeats = steps - torch.searchsorted(values, values)
        found = (torch.searchsorted(ranked, values) + repeats).clamp_(0, ranked.size(-1) - 1)
        return torch.empty_like(found).scatter_(-1, places, order[positions.gather(-1, found)])


class Choices(DispatchModeWithoutDynamo):
    """Records each choice. `forced` gives, by its number, the indices that it returns instead.

    A stable sort is left alone, as it promises an order.
    """

    def __init__(self, forced: Mapping[int, Callable[[Choice], Tensor]] | None = None) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.made: list[Choice] = []
        self._forced, self._computed = forced or {}, False

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs := kwargs or {}))
        if func not in _CHOOSERS or kwargs.get("stable") or not (args[0].dim() and args[0].numel()):
            self._computed |= computes(func, result)
            return result
        given = named_arguments(func, args, kwargs)
        scores, axis = (args[0], given["dim"]) if given["dim"] is not None else (args[0].ravel(), 0)
        axis %= scores.dim()
        indices = result if isinstance(result, Tensor) else result[1]
        shape = (*scores.shape[:axis], -1, *scores.shape[axis + 1 :])
        scores, picked = (one.movedim(axis, -1) for one in (scores, indices.reshape(shape)))
        wide = scores.to(torch.int8 if scores.dtype is torch.bool else scores.dtype, copy=True)
        choice = Choice(
            *(wide.contiguous(), picked.clone().contiguous(), indices.clone(), axis),
            ordered=given.get("sorted", True),
            computed=self._computed,
        )
        self.made.append(choice)
        if not (force := self._forced.get(len(self.made) - 1)):
            return result
        picked = force(choice)
        values, indices = (
            one.movedim(-1, axis).reshape(indices.shape).contiguous()
            for one in (scores.gather(-1, picked), picked)
        )
        return indices if isinstance(result, Tensor) else (values, indices)
