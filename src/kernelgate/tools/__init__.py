"""Five tools for a language model that writes kernels. Each returns a small, JSON-ready dict.

The tools never raise. Every reply has `status`, `findings` and `findings_omitted`. A finding has
`code`, `severity`, `message` and `line`. If the code could not be judged, the status is `not_run`,
and a finding has the code `bad_input`, `needs_gpu` or `machine_fault`.
"""

from kernelgate.tools._calls import (
    compile_kernel,
    get_gpu_specs,
    run_correctness,
    static_check,
    submit_kernel,
)

__all__ = ["compile_kernel", "get_gpu_specs", "run_correctness", "static_check", "submit_kernel"]
