"""Five tools for a kernel-writing model. Each returns a small dict that JSON can hold."""

from kernelgate.tools._calls import (
    compile_kernel,
    get_gpu_specs,
    run_correctness,
    static_check,
    submit_kernel,
)

__all__ = ["compile_kernel", "get_gpu_specs", "run_correctness", "static_check", "submit_kernel"]
