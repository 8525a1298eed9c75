"""Classifies the errors of PyTorch, CUDA and Triton, which mostly differ only in their message."""

import re

import torch

_GPU_PACKAGES = {"triton", "cupy", "numba", "cutlass", "tilelang", "flash_attn", "cuda"}
_NO_GPU = re.compile(
    r"not compiled with CUDA|no NVIDIA driver|No CUDA GPUs|0 active drivers"
    r"|cannot be accessed from Triton|must be a CUDA tensor|is_cuda\(\) to be true"
    r"|from the 'CPU' backend(?s:.*)\nCUDA: registered"
    r"|lib(?:cu(?:da|blas|dnn|fft|rand|solver|sparse)|nv|nccl|c10_cuda|torch_cuda)"
    r"[\w-]*\.so[.\d]*: cannot open"
)
_GPU_FAULT = re.compile(r"CUDA error|Triton Error|out of resource|CUBLAS_STATUS|CUDNN_STATUS")
_CUDA_ADVICE = re.compile(r"\n(?:Search for `cudaError|CUDA kernel errors might)")


def is_out_of_memory(error: BaseException) -> bool:
    said = any(words in str(error) for words in ("can't allocate memory", "out of memory"))
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or said


def is_bad_address(error: BaseException) -> bool:
    return any(words in str(error) for words in ("an illegal memory access", "misaligned address"))


def is_gpu_fault(message: str) -> bool:
    """Whether a kernel could not be launched, or has failed on the GPU."""
    return bool(_GPU_FAULT.search(message))


def is_refused_resize(error: BaseException) -> bool:
    """Whether `resize_` was called on a tensor whose memory cannot grow."""
    return "not resizable" in str(error)


def lacks_gpu_package(error: BaseException) -> bool:
    return isinstance(error, ModuleNotFoundError) and error.name in _GPU_PACKAGES


def lacks_gpu(error: BaseException) -> bool:
    """Whether GPU code would raise this error on a machine that has no GPU."""
    return lacks_gpu_package(error) or bool(_NO_GPU.search(str(error)))


def without_advice(message: str) -> str:
    """Removes the general advice that PyTorch appends to every CUDA error."""
    return _CUDA_ADVICE.split(message)[0]
