"""Runs the reference to compute what a trial's outputs and gradients should be."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from kernelgate.correctness.bounds import Expected
from kernelgate.correctness.naming import name_outputs
from kernelgate.errors import InputError
from kernelgate.precision import full_float32
from kernelgate.problem.batch import Batch
from kernelgate.problem.definition import Problem, TrialData, seed_everything
from kernelgate.problem.gpu_assertions import assertions_as_exceptions
from kernelgate.problem.model_runner import CallResult, ModelRunner
from kernelgate.problem.pyfile import as_input_error
from kernelgate.problem.strides import laid_out_as
from kernelgate.problem.tensors import map_tensors, tensors_in, widen
from kernelgate.problem.tolerance import Allowance, is_integer
from kernelgate.problem.tracebacks import describe
from kernelgate.torch_errors import is_out_of_memory

# With fewer elements than this, all may be near zero by chance, so atol is not capped.
_FEWEST_FOR_A_SCALE = 64
_TRUTHS_KEPT = 2
_UNSTABLE_SHARE = 1e-3  # of the outputs' elements, in the probes of signs and scales
_LOOSE, _LOOSE_IN_16_BITS = 1e-3, 3e-2


class Oracle:
    """Two copies of the reference: one in the working precision, and one in float64.

    The float64 result is the truth, unless `why_not_float64` gives a reason. If `known` is given,
    the latest truths are cached there for other oracles.
    """

    def __init__(self, problem: Problem, known: dict[str, CallResult] | None = None) -> None:
        self._problem, self._known = problem, known
        self.working = ModelRunner(problem.reference)
        self._widening = ModelRunner(problem.reference, widen=True)
        self._wide_is_ready = self._wide_is_outdated = False
        self.why_not_float64: str | None = None
        self.narrows: str | None = None  # how the float64 call lowers its own precision
        self._watched = self.draws_noise = False
        self._case = ""
        self.names: list[str] = []  # of the outputs of the reference's latest call

    def prepare(self, draw: TrialData, rebuild: bool, lazy: bool = False) -> None:
        """If `lazy`, the float64 copy is made only when a truth is needed."""
        self._case = draw.trial.case
        self._widening.release()
        self._wide_is_ready = False
        self._wide_is_outdated |= rebuild
        with self._as_input_error(), self._problem.placing_argument_errors():
            if not lazy:
                self._prepare_wide(draw)
            self.working.prepare(draw, rebuild)

    def may_skip_float64(self, draw: TrialData) -> bool:
        """Whether this is a probe that passes if it agrees with the working-precision result."""
        allowed = self._problem.tolerance_for(draw).allow_reference_error
        allowed |= draw.trial.variation.loose or bool(draw.trial.variation.patterns)  # see `fitted`
        return bool(allowed and draw.trial.variation.name and not self._problem.judge)

    @property
    def _wide(self) -> ModelRunner:
        if not self._wide_is_ready:  # draw again, since the reference may have changed its inputs
            draw = self.working.draw
            self._prepare_wide(self._problem.draw(draw.trial, draw.device))
        return self._widening

    def _prepare_wide(self, draw: TrialData) -> None:
        self._widening.prepare(draw, self._wide_is_outdated)
        self._wide_is_ready, self._wide_is_outdated = True, False

    def release(self) -> None:
        self._widening.release()
        self.working.release()

    def call_reference(self, seed: int, wrt: Sequence[str]) -> CallResult:
        with self._as_input_error():
            seed_everything(seed)
            before = self._generator_states()
            with self._sparing_the_gpu():
                answer = self.working.call(seed, wrt)
        self.draws_noise = not all(map(torch.equal, before, self._generator_states()))
        if self.draws_noise and not self._problem.randomness:
            self.why_not_float64 = "the reference draws noise, which differs between dtypes"
        self.names = name_outputs(self._problem, answer, self.working.draw)
        if wrt and not answer.gradients:
            cause = f"the reference has no gradient for {', '.join(wrt)}"
            raise InputError.at(self._problem.path, None, cause)
        return answer

    def expect(self, reference: CallResult, seed: int, wrt: Sequence[str]) -> list[Expected]:
        """Returns what is expected of each output and gradient, by float64 where possible."""
        known, key = {} if self._known is None else self._known, f"{self.working.draw.trial} {wrt}"
        truth = known.pop(key, None)
        if len(known) >= _TRUTHS_KEPT:
            del known[next(iter(known))]
        if not (truth or self.why_not_float64):
            truth = self._call_in_float64(reference, seed, wrt)
        if truth:
            known[key] = truth
        return self.pair(reference, truth or reference, compared=truth is not None)

    def expect_reference(self, reference: CallResult) -> list[Expected]:
        """Like `expect`, but takes the working-precision result as the truth."""
        return self.pair(reference, reference, compared=False)

    def expect_replay(
        self, reference: CallResult, got: CallResult, wrt: Sequence[str]
    ) -> list[Expected]:
        """Like `expect`, for random outputs: computes the truth for the candidate's own noise."""
        randomness, model = self._problem.randomness, self._wide.model
        assert randomness is not None
        outputs = self._widened(got)
        with self._as_input_error(), _default_float64():
            truth = self._wide.call(None, wrt, lambda *x: randomness.replay(model, x, outputs))
        if _shapes(truth) != _shapes(reference):
            cause = "`replay` must give outputs and gradients of the reference's shapes"
            raise InputError.at(self._problem.reference_path, None, cause)
        return self.pair(reference, truth, compared=False)

    def rerun(
        self,
        draw: TrialData,
        wrt: Sequence[str],
        modes: Sequence[AbstractContextManager[object]],
        wide: bool,
        change: Callable[[Tensor], Tensor] | None = None,
    ) -> CallResult:
        """Calls a new instance under `modes`, on copies of the inputs with `change` applied."""
        wide = wide and not self.why_not_float64
        runner = ModelRunner(self._problem.reference, widen=wide)
        runner.prepare(draw)
        if not wide:
            runner.inputs = map_tensors(
                lambda one: laid_out_as(one, one.detach().clone()), draw.inputs
            )
        if change:
            runner.inputs = map_tensors(change, runner.inputs)
        with assertions_as_exceptions(draw.device), ExitStack() as stack:
            # The modes cannot see into fused attention.
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))
            for context in (*([_default_float64()] if wide else []), *modes):
                stack.enter_context(context)
            return runner.call(draw.trial.seed_for("call"), wrt)

    def uniforms(self, got: CallResult, seed: int) -> Tensor:
        assert self._problem.randomness is not None
        model, inputs = self._wide.model, tuple(self._wide.inputs.values())
        seed_everything(seed)
        with self._as_input_error(), _default_float64(), torch.no_grad():
            values = self._problem.randomness.uniforms(model, inputs, self._widened(got))
        if not isinstance(values, Tensor) or values.dim() != 2:
            raise InputError.at(self._problem.reference_path, None, "`uniforms` must give a matrix")
        return values.double()

    def output_axes(self, reference: CallResult, batch: Batch, seed: int) -> dict[int, int]:
        """Maps the index of each batched output to the axis that grows with the batch."""
        rows, axes = self.working.draw.sizes[batch.size], {}
        inputs = self.working.inputs
        # A batch of one row is tried too, because `squeeze()` would drop the batch axis there.
        for count in sorted({n * batch.step for n in (1, 2, 3)} - {rows})[:2]:
            where = f"{self._problem.path}: batch_invariant: with {batch.size}={count},"
            with as_input_error(f"{where} the reference failed:", self._problem.reference_path):
                others = self.working.call_with(seed, batch.select(inputs, [0] * count)).outputs
            for index, (whole, other) in enumerate(zip(reference.outputs, others, strict=False)):
                if whole.shape == other.shape:
                    continue
                axis = _grown_axis(whole.shape, other.shape, rows, count)
                if axis is None:
                    cause = f"no single axis of {self.names[index]} grows with `{batch.size}`"
                    raise InputError(f"{where} {cause}: its shape is {list(other.shape)}")
                axes[index] = axis
        if not axes:
            cause = f"batch_invariant: no output has an axis that grows with `{batch.size}`"
            raise InputError.at(self._problem.path, None, cause)
        return axes

    def _call_in_float64(
        self, reference: CallResult, seed: int, wrt: Sequence[str]
    ) -> CallResult | None:
        with self._as_input_error():
            wide, casts = self._wide, _Casts()
        try:
            with (
                self._sparing_the_gpu(),
                _default_float64(),
                full_float32(),
                nullcontext() if self._watched else casts,
            ):
                truth = wide.call(seed, wrt)
        except Exception as error:
            if is_out_of_memory(error):
                with self._as_input_error():
                    raise
            self.why_not_float64 = f"the reference fails in float64: {describe(error)}"
            return None
        self._watched = True
        if casts.found:
            self.narrows = f"the reference casts float64 to {' and '.join(casts.found)}"
        if _shapes(truth) != _shapes(reference):
            self.why_not_float64 = "the reference gives other shapes in float64"
        return None if self.why_not_float64 else truth

    def pair(
        self, reference: CallResult, truth: CallResult, compared: bool = True
    ) -> list[Expected]:
        tolerance, expected = self._problem.tolerance_for(self.working.draw), []
        for name, own, true in zip(self.names, reference.outputs, truth.outputs, strict=True):
            expected.append(
                Expected(name, own.dtype, true, own, tolerance.of_output(name, own.dtype))
            )
        for name, own in reference.gradients.items():
            allowance = tolerance.of_gradient(name, own.dtype)
            expected.append(
                Expected(f"grad_{name}", own.dtype, truth.gradients[name], own, allowance)
            )
        draw, count = self.working.draw, len(self.names)
        expected = [fitted(one, draw, at >= count) for at, one in enumerate(expected)]
        return expected if compared else [replace(one, reference=None) for one in expected]

    def _sparing_the_gpu(self) -> AbstractContextManager[None]:
        """No worker has tried the values of later calls, nor NaN as an index in float64."""
        draw = self.working.draw
        untried = draw.trial.variation.later_calls or "nan" in draw.trial.variation.patterns
        return assertions_as_exceptions(draw.device) if untried else nullcontext()

    def _widened(self, got: CallResult) -> tuple[Any, ...]:
        return tuple(widen(output.to(self.working.draw.device)) for output in got.outputs)

    def _generator_states(self) -> list[Tensor]:
        on_gpu = self.working.draw.device == "cuda"
        return [torch.get_rng_state(), *([torch.cuda.get_rng_state()] if on_gpu else [])]

    @contextmanager
    def _as_input_error(self) -> Iterator[None]:
        problem, line = self._problem, self._problem.lines.get("reference")
        try:
            where = f"{problem.path}:{f'{line}:' if line else ''} the reference failed:"
            with as_input_error(where, problem.reference_path):
                yield
        except InputError as error:
            if advice := problem.advice(self._case, str(error)):
                raise InputError(f"{error}\n{advice}") from error.__cause__
            raise


class _Casts(TorchFunctionMode):
    """Notes the lower precisions to which a function converts float64 values."""

    def __init__(self) -> None:
        super().__init__()
        self.found: dict[str, None] = {}

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor) and result.is_floating_point() and result.itemsize < 8:
            wide = any(isinstance(one, Tensor) and one.dtype is torch.float64 for one in args)
            if wide and not getattr(func, "__name__", "").startswith("new_"):
                self.found[str(result.dtype).removeprefix("torch.")] = None
        return result


def fitted(expected: Expected, draw: TrialData, is_gradient: bool = False) -> Expected:
    """Adapts the tolerance to the trial, as it was chosen for the case's own sizes and values."""
    allowance, variation = expected.allowance, draw.trial.variation
    if variation.loose and not is_integer(expected.dtype):
        allowance = _loosened(allowance, [expected.dtype, *_dtypes(draw)])
    if variation.values or variation.loose or variation.far or variation.backward == "expanded":
        special = bool(is_gradient or variation.patterns or variation.loose)
        # Inputs that are equal bit for bit are no rounding error away from a tie.
        special &= not (variation.copies and (is_gradient or is_integer(expected.dtype)))
        allowance = replace(
            allowance,
            scaled=True,
            reference_error=True,
            reference_factor=8,
            unstable=1 if special else _UNSTABLE_SHARE,
            only_defined=special and (is_gradient or "nan" not in variation.patterns),
        )
    elif is_gradient and variation.name.startswith("smallest"):
        # A norm over one or two elements has a gradient that cancels to almost nothing.
        allowance = replace(allowance, unstable=allowance.default_atol or allowance.reference_error)
    elif allowance.default_atol and not variation.name:
        # A kernel may well round to its inputs' precision on the way to a wider output.
        sizes = [dtype.itemsize for dtype in _dtypes(draw)]
        follows = 4 <= expected.dtype.to_real().itemsize <= min(sizes, default=8)
        allowance = replace(allowance, atol_follows_size=follows)
    if (variation.sizes or variation.values) and expected.truth.numel() < _FEWEST_FOR_A_SCALE:
        allowance = replace(allowance, capped=False)
    return replace(expected, allowance=allowance)


def _dtypes(draw: TrialData) -> list[torch.dtype]:
    return [one.dtype for one in tensors_in([draw.inputs, draw.state]) if one.is_floating_point()]


def _loosened(allowance: Allowance, dtypes: Sequence[torch.dtype]) -> Allowance:
    least = _LOOSE if min(one.itemsize for one in dtypes) >= 4 else _LOOSE_IN_16_BITS
    rms = allowance.relative_rms and max(allowance.relative_rms, least)
    atol, rtol = max(allowance.atol, least), max(allowance.rtol, least)
    return replace(allowance, atol=atol, rtol=rtol, relative_rms=rms, exact=False)


def _grown_axis(before: torch.Size, after: torch.Size, rows: int, count: int) -> int | None:
    for axis, size in enumerate(before):
        if size == rows and after == (*before[:axis], count, *before[axis + 1 :]):
            return axis
    return None


def _shapes(answer: CallResult) -> object:
    return [o.shape for o in answer.outputs], {n: g.shape for n, g in answer.gradients.items()}


@contextmanager
def _default_float64() -> Iterator[None]:
    """Makes float64 the default dtype, for the tensors that the reference creates itself."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(before)
