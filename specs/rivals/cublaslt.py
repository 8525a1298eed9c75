"""cuBLASLt with split-K off, which in practice keeps a 16-bit row's bits and promises nothing."""

import os

import torch
from torch import Tensor, nn

# As vLLM sets them. With a workspace and no split-K, cuBLASLt picks kernels up to ten times slower.
os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":16:8"
os.environ["CUBLASLT_WORKSPACE_SIZE"] = "1"
torch.backends.cuda.preferred_blas_library("cublaslt")
# The second of each pair allows split-K.
torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = (False, False)
torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = (False, False)


class Matmul(nn.Module):
    def forward(self, a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
        return a @ b if bias is None else torch.addmm(bias, a, b)
