"""Draws a workload's random inputs. In SOL-ExecBench, an input's name may choose its values."""

import math
import re

import torch
from torch import Tensor

from kernelgate.environment import Device
from kernelgate.problem.fields import is_float8

_MASKS = ("x_mask", "text_mask", "aspect_ratio_mask", "drop_mask", "attention_mask")
_SAYS_BINARY = re.compile(r"binary|\{0, 1\}|0 or 1|1\.0 for valid|0\.0 for masked")
_DECAYS = {"A": (-1, -0.001), "A_log": (-5, -1), "A_cumsum": (-0.1, 0), "g": (-5, 0)}


def plain_values(shape: tuple[int, ...], dtype: torch.dtype, device: Device) -> Tensor:
    if is_float8(dtype):
        return torch.randn(shape, device=device).clamp_(-2, 2).to(dtype)
    if dtype.is_floating_point:
        return torch.randn(shape, dtype=dtype, device=device)
    narrow = {torch.bool: (0, 2), torch.int8: (-128, 128), torch.uint8: (0, 256)}
    low, high = narrow.get(dtype, (-1024, 1024))
    return torch.randint(low, high, shape, dtype=dtype, device=device)


def shaped_by_name(normal: Tensor, name: str, description: str, constants: bool) -> Tensor:
    """Turns normal values into those that SOL-ExecBench gives an input of this name.

    It gives a norm's weight only ones and its bias only zeros, so a kernel that ignores them would
    pass. That is done here only with `constants`.
    """
    if not normal.is_floating_point() or is_float8(normal.dtype):
        return normal
    said, is_matrix = description.lower(), normal.dim() > 1
    if found := re.search(r"norm\d*_(weight|bias)$", name):
        centre = float(found[1] == "weight")
        return torch.full_like(normal, centre) if constants else normal / 4 + centre
    causal = name in ("attention_mask", "causal_mask")
    causal |= "attention mask" in said and "causal" in said
    if causal and is_matrix and normal.size(-1) == normal.size(-2):
        return torch.full_like(normal, torch.finfo(normal.dtype).min).triu(1)
    if name in _MASKS or (name.endswith("_mask") and _SAYS_BINARY.search(said)):
        return (normal > 0).to(normal.dtype)
    if re.fullmatch(r"(cos|sin)(_cached)?|rope_(cos|sin)", name):
        angles = normal.clamp(-math.pi, math.pi)
        return angles.cos() if "cos" in name else angles.sin()
    if re.search(r"(^|_)(r?std|var)\d*$|^variance\d*$|_variance$", name):
        return normal.abs() + 0.1
    if name in _DECAYS:
        decays = normal.uniform_(*_DECAYS[name])
        return decays.cumsum(-1) if name == "A_cumsum" else decays
    is_softmax = name in ("attn_weights", "attention_weights", "routing_weights")
    if is_softmax or ("softmax" in said and "output" in said):
        return normal.softmax(-1)
    if is_matrix and re.search(r"(^weight|_weights?|_projs?|_weight_matrix)\d*$", name):
        return normal / math.sqrt(normal.size(-1))
    return normal
