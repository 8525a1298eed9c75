"""One prompt through a Llama in batches of 1, 7 and 64, outside the batch-invariant mode and in it.

The model has the shape of Llama 3.2 1B, and random weights. It needs a GPU and `transformers`.
"""

import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
from torch.profiler import ProfilerActivity, profile
from transformers import LlamaConfig, LlamaForCausalLM

from kernelgate.ops import set_batch_invariant_mode

TOKENS, TURNS, CALLS = 32, 5, 5


def wall_ms(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    for _ in range(CALLS):
        call()
    torch.cuda.synchronize()
    return (time.perf_counter() - started) * 1e3 / CALLS


def kernels_ms(call: Callable[[], object]) -> float:
    with profile(activities=[ProfilerActivity.CUDA], acc_events=True) as recorded:
        wall_ms(call)
    return float(sum(one.self_device_time_total for one in recorded.key_averages())) / 1e3 / CALLS


@torch.inference_mode()
def main() -> None:
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=128256,
        hidden_size=2048,
        intermediate_size=8192,
        num_hidden_layers=16,
        num_key_value_heads=8,
        attn_implementation="eager",
    )
    with torch.device("cuda"):
        model = LlamaForCausalLM(config).bfloat16().eval()
        tokens = torch.randint(config.vocab_size, (64, TOKENS))

    alone: dict[bool, torch.Tensor] = {}
    calls = {batch: partial(model, tokens[-batch:]) for batch in (1, 7, 64)}
    walls: dict[tuple[int, bool], list[float]] = {
        (b, on): [] for b in calls for on in (False, True)
    }
    for _ in range(TURNS):
        for (batch, on), times in walls.items():
            with set_batch_invariant_mode(on):
                times.append(wall_ms(calls[batch]))
    # Profiled last, because the profiler slows every later launch.
    print(torch.cuda.get_device_name())
    print("batch  mode  logits unlike batch 1's  wall ms  kernels ms")
    for (batch, on), times in walls.items():
        with set_batch_invariant_mode(on):
            logits = calls[batch]().logits[-1].view(torch.int16)
            busy = kernels_ms(calls[batch])
        unlike = int((logits != alone.setdefault(on, logits)).sum())
        mode = "on" if on else "off"
        print(f"{batch:5}  {mode:4}  {unlike:23}  {statistics.median(times):7.2f}  {busy:10.2f}")


if __name__ == "__main__":
    main()
