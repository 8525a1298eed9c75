"""Times a whole language model inside batch-invariant mode and outside it, in turns.

Run `python -m benchmarks.generation` on a GPU with 40 GB of memory. It needs `transformers`.
The model has the shape of Qwen3-8B, random weights in bfloat16, and its default attention.
"""

import argparse
import statistics
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from kernelgate import ops
from kernelgate.machine import describe_gpu
from kernelgate.timing.gpu_lock import gpu_lock
from kernelgate.worker.child.clocks import repeat

_QWEN3_8B = {
    "vocab_size": 151936,
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
}
_BATCHES, _PROMPT_TOKENS, _PREFILL = (1, 16, 64), 512, (4, 4096)

Call = Callable[[], object]


def _model() -> Any:
    from transformers import AutoConfig, AutoModelForCausalLM

    with torch.device("cuda"):
        config = AutoConfig.for_model("qwen3", **_QWEN3_8B)
        return AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def _generate(model: Any, batch: int, new_tokens: int) -> Call:
    """The prompts are padded on the left, the last one by nearly half its length."""
    tokens = torch.randint(model.config.vocab_size, (batch, _PROMPT_TOKENS), device="cuda")
    pads = torch.arange(batch, device="cuda") * _PROMPT_TOKENS // (2 * batch)
    real = (torch.arange(_PROMPT_TOKENS, device="cuda") >= pads[:, None]).long()
    options = {"min_new_tokens": new_tokens, "max_new_tokens": new_tokens, "pad_token_id": 0}
    return lambda: model.generate(tokens, attention_mask=real, do_sample=False, **options)


def _calls(model: Any, new_tokens: int) -> Iterator[tuple[str, Call]]:
    for batch in _BATCHES:
        yield f"generate, batch {batch}", _generate(model, batch, new_tokens)
    tokens = torch.randint(model.config.vocab_size, _PREFILL, device="cuda")
    yield f"prefill, {_PREFILL[0]}x{_PREFILL[1]}", lambda: model(tokens, logits_to_keep=1)


def _wall_ms(call: Call, in_mode: bool) -> float:
    with ops.set_batch_invariant_mode(in_mode):
        return repeat(call, 1) * 1e3


def _compare(call: Call, turns: int) -> str:
    """The first turn is left out: it builds our kernels, and cuDNN's for each length."""
    pairs = [[_wall_ms(call, on) for on in (False, True)] for _ in range(turns + 1)][1:]
    outside, inside = map(statistics.median, zip(*pairs, strict=True))
    costs = [ours / theirs - 1 for theirs, ours in pairs]
    spread = f"{min(costs):+.1%} to {max(costs):+.1%}"
    return (
        f"{outside:.0f} ms outside, {inside:.0f} inside: {statistics.median(costs):+.1%} ({spread})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--new-tokens", type=int, default=16)
    parser.add_argument("--turns", type=int, default=5)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("not run: it needs a GPU")
    torch.manual_seed(0)
    with gpu_lock("cuda"), torch.no_grad():
        print(f"{describe_gpu().name}, PyTorch {torch.__version__}")
        for name, call in _calls(_model(), options.new_tokens):
            print(f"{name}: {_compare(call, options.turns)}", flush=True)


if __name__ == "__main__":
    main()
