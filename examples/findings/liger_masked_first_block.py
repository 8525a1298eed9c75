"""Liger-Kernel 0.8.7: cross entropy and softmax give NaN if a row's whole first block is -inf.

A block is 32,768 logits for cross entropy and 65,536 for softmax, so this needs a mask that allows
only late tokens of a large vocabulary. The running maximum is then still -inf, and the kernels
compute exp(-inf - -inf). That is NaN in IEEE arithmetic, with or without the interpreter.
"""

import torch
from liger_kernel.transformers.functional import liger_cross_entropy, liger_softmax

device = "cuda" if torch.cuda.is_available() else "cpu"
logits = torch.zeros(1, 70000, device=device)
logits[:, :65536] = -torch.inf
target = torch.tensor([69999], device=device)
expected = torch.nn.functional.cross_entropy(logits, target), logits.softmax(-1)[0, -1]
got = liger_cross_entropy(logits, target), liger_softmax(logits)[0, -1]
print(f"the loss and the last probability\nPyTorch: {expected}\nLiger: {got}")
torch.testing.assert_close(got, expected)
