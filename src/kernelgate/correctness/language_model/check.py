"""Runs a prompt through a language model in six ways, and reports those that change its bits."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

import torch
from torch import Tensor, nn

from kernelgate.correctness.language_model.calls import logits_of
from kernelgate.correctness.language_model.trace import Tracer
from kernelgate.correctness.language_model.ways import Arrangement, Way, alone, arrangements
from kernelgate.errors import InputError
from kernelgate.problem.tensors import bits_of


@dataclass(frozen=True)
class Difference:
    """How the prompt's logits in one way differ from those of the prompt alone.

    Attributes:
        arrangement: The first arrangement of this way that differs, such as "by 37".
        share: The share of the logits that have other bits.
        token: The first position in the prompt with such a logit.
        module: The first module that gets the same bits and gives others, by its name in
            `named_modules()`. It is None if the difference did not come back in a second run.
    """

    arrangement: str
    share: float
    token: int
    module: str | None

    def __str__(self) -> str:
        names = {None: "but not in a second run", "": "first in the model's own forward"}
        where = names.get(self.module, f"first in {self.module}")
        share = f"{self.share:.1%}" if self.share >= 0.001 else "under 0.1%"
        return f"{self.arrangement}: {share} of the logits differ from token {self.token}, {where}"


@dataclass(frozen=True)
class InvarianceReport:
    """The result of `check_invariance`. It is true if it passed, and prints a line for each way.

    Attributes:
        ways: The `Difference` of each way, or None where it gave the bits of the prompt alone.

    Example:
        >>> report = kernelgate.check_invariance(model, tokens)
        >>> assert report.passed, report
    """

    ways: dict[Way, Difference | None]

    @property
    def passed(self) -> bool:
        return not any(self.ways.values())

    @property
    def first_module(self) -> str | None:
        """The module that differs first, in the first way that differs."""
        return next((one.module for one in self.ways.values() if one), None)

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return "\n".join(f"{way:12} {one or 'same bits'}" for way, one in self.ways.items())


def check_invariance(
    model: nn.Module,
    prompt: Tensor | Sequence[int],
    *,
    batches: Sequence[int] = (2, 7),
    paddings: Sequence[int] = (1, 37, 129),
) -> InvarianceReport:
    """Check that a language model gives a prompt the same logits, bit for bit, in six ways.

    The ways are: alone, batched, left-padded, prefilled in chunks, decoded token by token with a
    cache, and rescored in one pass with gradients enabled. The model runs as it is, so call this
    inside `set_batch_invariant_mode()` to check it in that mode.

    Args:
        model: A causal language model of `transformers`, or a module that is called like one.
        prompt: The token ids of one sequence, at least two.
        batches: The batch sizes to try.
        paddings: The numbers of padding tokens to try.

    Returns:
        For each way that differs: how much, from which token, and in which module first.

    Raises:
        InputError: An argument is bad, or the model returns no cache, no logits or NaN.

    Example:
        >>> with ops.set_batch_invariant_mode():
        ...     print(kernelgate.check_invariance(model, tokenizer(text).input_ids))
    """
    if not isinstance(model, nn.Module):
        raise InputError(f"the model must be a torch.nn.Module, not {model!r:.60}")
    given = prompt.tolist() if isinstance(prompt, Tensor) else prompt
    if isinstance(given, list) and len(given) == 1 and isinstance(given[0], list):
        given = given[0]
    tokens = _whole_numbers("the prompt's token ids", given, count=2, least=0)
    batches = _whole_numbers("batches", batches, count=1, least=2)
    paddings = _whole_numbers("paddings", paddings, count=1, least=1)

    with torch.inference_mode(False):  # or the rescoring could not record gradients
        logits, tracer = logits_of(model, alone(tokens)), Tracer(model, tokens)
        if logits.isnan().any():
            raise InputError("the prompt's logits hold NaN, so equal bits would show nothing")

        def first_difference(of_one_way: Iterable[Arrangement]) -> Difference | None:
            for one in of_one_way:
                unlike = bits_of(logits_of(model, one)) != bits_of(logits)
                if count := int(unlike.count_nonzero()):
                    token = int(unlike.any(1).nonzero()[0])
                    module = tracer.first_to_differ(one)
                    return Difference(one.description, count / unlike.numel(), token, module)
            return None

        ways = groupby(arrangements(tokens, batches, paddings), lambda one: one.way)
        return InvarianceReport({way: first_difference(group) for way, group in ways})


def _whole_numbers(name: str, given: object, count: int, least: int) -> list[int]:
    numbers = list(given) if isinstance(given, Sequence) else []
    if len(numbers) < count or not all(type(one) is int and one >= least for one in numbers):
        wanted = f"a list of {count} or more whole numbers from {least}"
        raise InputError(f"{name} must be {wanted}, not {given!r:.60}")
    return numbers
