"""Calls a causal language model as `transformers` does, without importing that package."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from kernelgate.correctness.language_model.ways import Arrangement, Step
from kernelgate.errors import InputError

# A model takes its cache under the name under which it returns it.
_CACHE_NAMES = ("cache", "past_key_values", "cache_params")


def logits_of(
    model: nn.Module, arrangement: Arrangement, before: Callable[[Step], None] = lambda _: None
) -> Tensor:
    """Returns a row of logits for each token of the prompt. `before` is told of each call."""
    found: list[Tensor] = []
    cache: dict[str, Any] = {}
    with _recording_gradients(model) if arrangement.way == "rescored" else torch.no_grad():
        for step, arguments in _calls(model, arrangement):
            before(step)
            try:
                output = model(**arguments, **cache, use_cache=bool(arrangement.cuts))
            except Exception as error:
                error.add_note(f"The way was: {arrangement.way}, {arrangement.description}")
                raise
            logits = getattr(output, "logits", None)
            if not isinstance(logits, Tensor) or logits.shape[:-1] != arguments["input_ids"].shape:
                cause = "must return `logits` of the shape (batch, tokens, vocabulary)"
                raise InputError(f"{type(model).__name__} {cause}")
            found.append(logits.detach()[step.row, step.own].clone())
            cache = _cache_of(output) if arrangement.cuts else {}
    return torch.cat(found)


def _calls(model: nn.Module, arrangement: Arrangement) -> Iterator[tuple[Step, dict[str, Tensor]]]:
    rows, steps = arrangement.rows, arrangement.steps
    device = next(chain(model.parameters(), model.buffers(), [torch.empty(0)])).device
    tokens = torch.tensor([[token or 0 for token in row] for row in rows], device=device)
    mask = torch.tensor([[int(token is not None) for token in row] for row in rows], device=device)
    # A longer row beside the prompt must not pass the end of a table of positions.
    limit = getattr(getattr(model, "config", None), "max_position_embeddings", None)
    last = max(limit or len(rows[0]), len(steps[0].prompt_columns)) - 1
    positions = (mask.cumsum(1) - 1).clamp(0, last)
    padded = not mask.all()
    for step in steps:
        columns = slice(step.columns.start, step.columns.stop)
        arguments = {"input_ids": tokens[:, columns]}
        if padded:
            arguments["attention_mask"] = mask[:, : columns.stop]
            arguments["position_ids"] = positions[:, columns]
        yield step, {name: tensor.contiguous() for name, tensor in arguments.items()}


def _cache_of(output: object) -> dict[str, Any]:
    for name in _CACHE_NAMES:
        if (cache := getattr(output, name, None)) is not None:
            return {name: cache}
    advice = "Gradient checkpointing turns it off in training mode"
    raise InputError(f"the model returned no cache for `use_cache=True`. {advice}")


@contextmanager
def _recording_gradients(model: nn.Module) -> Iterator[None]:
    """No backward pass follows, so the tensors saved for it are dropped."""
    weights = [one for one in model.parameters() if one.is_floating_point()]
    frozen = [] if any(one.requires_grad for one in weights) else weights
    dropping = torch.autograd.graph.saved_tensors_hooks(lambda _: None, lambda _: torch.empty(0))
    try:
        for weight in frozen:
            weight.requires_grad_()
        with torch.enable_grad(), dropping:
            yield
    finally:
        for weight in frozen:
            weight.requires_grad_(False)
