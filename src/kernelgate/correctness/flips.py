"""Finds the comparisons, masks and clamps of a reference that go the same way in every trial.

A kernel that leaves such a condition out, or gets its other side wrong, passes every check.
"""

import ast
import linecache
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from kernelgate._torch_compat import without_compiling
from kernelgate.correctness.truth import Oracle
from kernelgate.environment import Device
from kernelgate.problem.definition import Problem, Trial
from kernelgate.problem.tensors import computable, tensors_in
from kernelgate.problem.tracebacks import is_users
from kernelgate.record import Finding

_PRAGMA = "pragma: no branch"
_TORCH = str(Path(torch.__file__).parent)
# A call from these parts of PyTorch is the user's own. Other parts only validate their arguments.
_WRAPPERS = tuple(
    f"{_TORCH}/{part}" for part in ("nn/", "_tensor.", "overrides.", "utils/", "_ops.")
)

_COMPARISONS = {
    *("gt", "ge", "lt", "le", "eq", "ne", "greater", "greater_equal", "less", "less_equal"),
    *("not_equal", "isnan", "isinf", "isfinite", "isneginf", "isposinf", "isin", "signbit"),
}
Sides = dict[str, Tensor]  # conditions, by their description


def _bounds(input: Tensor, min: Any = None, max: Any = None, **_: Any) -> Sides:
    below = {} if min is None else {"is below the lower bound": computable(input) < min}
    return below | ({} if max is None else {"is above the upper bound": computable(input) > max})


def _negative(input: Tensor, *_: Any, **__: Any) -> Sides:
    return {"is negative": input < 0}


def _smaller(input: Tensor, other: Any = None, *_: Any, **__: Any) -> Sides:
    return {"is the smaller of the two": input < other} if isinstance(other, Tensor) else {}


# The conditions inside these functions, from their arguments.
_INSIDE: dict[str, Callable[..., Sides]] = {
    **dict.fromkeys(("clamp", "clip", "clamp_min"), _bounds),
    **dict.fromkeys(("relu", "leaky_relu", "prelu", "elu", "celu", "selu"), _negative),
    **dict.fromkeys(("maximum", "minimum", "fmax", "fmin", "max", "min"), _smaller),
    "clamp_max": lambda input, max, **_: _bounds(input, None, max),
    "relu6": lambda input, **_: _bounds(input, 0, 6),
    "hardtanh": lambda input, min_val=-1, max_val=1, **_: _bounds(input, min_val, max_val),
    "threshold": lambda input, threshold, *_, **__: {"is above the threshold": input > threshold},
}


@dataclass(frozen=True)
class _Site:
    """One condition in the source. `offset` tells apart the calls on one line."""

    file: str
    line: int | None
    offset: int
    text: str  # with {} for "never" or "always"


Stuck = dict[_Site, bool]  # conditions, each with the only value that it has had


class Flips(TorchFunctionMode):
    """Runs trials on the reference, and notes which values each of its conditions has taken."""

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self._problem, self._oracle = problem, Oracle(problem)
        self._seen: dict[_Site, set[bool]] = {}
        self._sources: dict[_Site, set[_Site]] = {}  # the comparisons that a mask was made from
        self._made_from = WeakTensorKeyDictionary()

    def watch(self, trial: Trial, device: Device) -> None:
        draw = self._problem.draw(trial, device)
        with without_compiling():
            self._oracle.rerun(draw, (), [self], wide=False)

    def stuck(self) -> Stuck:
        """Returns the conditions that have had one value, but not masks made from those."""
        stuck = {site: min(seen) for site, seen in self._seen.items() if len(seen) == 1}
        own = (site for site in stuck if self._sources.get(site, set()).isdisjoint(stuck))
        return {site: stuck[site] for site in own if not _is_exempt(site)}

    def findings(self, earlier: Stuck) -> list[Finding]:
        """Reports the stuck conditions, and warns of those that were stuck only `earlier`."""
        found = [_never(site, value) for site, value in self.stuck().items()]
        found += [_rarely(site, earlier[site]) for site in earlier if len(self._seen[site]) > 1]
        return list(dict.fromkeys(found))

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", "").strip("_"), kwargs or {}
        if name in _INSIDE:  # before the call, which may work in place
            with suppress(TypeError):  # another function of that name, or one that will raise
                for text, condition in _INSIDE[name](*args, **kwargs).items():
                    self._note(f"the input of `{name}` {text.replace('is', 'is {}', 1)}", condition)
        result = func(*args, **kwargs)
        masks = [one for one in tensors_in([args, kwargs]) if one.dtype is torch.bool]
        sources = {site for mask in masks for site in self._made_from.get(mask, ())}
        changed = args[0] if name == "setitem" else next(iter(tensors_in(result)), None)
        if name in _COMPARISONS and isinstance(result, Tensor):
            site = self._note(f"the comparison `{name}` is {{}} true", result.bool())
            self._made_from[result] = {site} if site else set()
        elif changed is not None and changed.dtype is torch.bool:
            self._made_from[changed] = sources
        elif changed is not None and not (name.startswith("new_") or name.endswith("_like")):
            for mask in masks:
                if site := self._note(f"the mask that `{name}` gets is {{}} true", mask):
                    self._sources.setdefault(site, set()).update(sources)
        return result

    def _note(self, text: str, condition: Tensor) -> _Site | None:
        frame: FrameType | None = sys._getframe(2)
        while frame and frame.f_code.co_filename.startswith(_WRAPPERS):
            frame = frame.f_back
        if frame is None or (file := frame.f_code.co_filename).startswith(f"{_TORCH}/"):
            return None
        site = _Site(file, frame.f_lineno, frame.f_lasti, text)
        if not is_users(file):  # the reference is a function or a layer of PyTorch itself
            site = _Site(str(self._problem.path), self._problem.lines.get("reference"), 0, text)
        seen = self._seen.setdefault(site, set())
        if len(seen) < 2 and condition.numel() and not condition.is_meta:
            seen |= {bool(condition.any()), bool(condition.all())}
        return site


def _never(site: _Site, value: bool) -> Finding:
    message = (
        f"{site.text.format('always' if value else 'never')}, so a kernel that ignores the other "
        "side would pass. Change `inputs`, add a case, or promise such values under `domain`. If "
        f"no input can flip it, write `# {_PRAGMA}` on that line"
    )
    installed = "site-packages" in Path(site.file).parts  # the user cannot mark its lines
    return Finding(
        code="never_flipped",
        message=message,
        severity="warning" if installed else "error",
        file=site.file,
        line=site.line,
    )


def _rarely(site: _Site, value: bool) -> Finding:
    message = (
        f"{site.text.format('always' if value else 'never')} with this seed, though it flips with "
        "others. So a kernel that ignores the other side passes some runs. Change `inputs` or add "
        "a case, so that every run flips it"
    )
    return Finding(
        code="rarely_flipped", message=message, severity="warning", file=site.file, line=site.line
    )


def _is_exempt(site: _Site) -> bool:
    source = "".join(linecache.getlines(site.file))
    return _PRAGMA in linecache.getline(site.file, site.line or 0) or site.line in _guards(source)


@cache
def _guards(source: str) -> frozenset[int]:
    """Returns the lines that only refuse bad input: an `assert`, or an `if` that only raises."""

    def lines(node: ast.AST) -> Iterator[int]:
        raises = isinstance(node, ast.If) and isinstance(node.body[-1], ast.Raise)
        if isinstance(node, ast.Assert | ast.If) and (raises or isinstance(node, ast.Assert)):
            yield from range(node.test.lineno, (node.test.end_lineno or node.test.lineno) + 1)

    try:
        return frozenset(line for node in ast.walk(ast.parse(source)) for line in lines(node))
    except SyntaxError:  # it is the spec
        return frozenset()
