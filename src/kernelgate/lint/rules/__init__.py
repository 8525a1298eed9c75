"""The list of rules."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from kernelgate.lint.program import Hit, Program
from kernelgate.lint.rules.kernel import kernel_not_called, no_kernel, pytorch_fallback
from kernelgate.lint.rules.lazy import lazy_tensor
from kernelgate.lint.rules.patches import patched_harness, patched_timer
from kernelgate.lint.rules.streams import default_stream, host_sync
from kernelgate.lint.rules.threads import thread


@dataclass(frozen=True)
class Rule:
    code: str
    find: Callable[[Program], Iterable[Hit]]
    rejects: Literal["always", "if a kernel is required", "never"]
    left_to_a_run: bool = False

    def severity(self, require_kernel: bool) -> Literal["error", "warning"]:
        rejects = self.rejects == "always" or (require_kernel and self.rejects != "never")
        return "error" if rejects else "warning"


RULES = (
    Rule("patched_timer", patched_timer, "always"),
    Rule("patched_harness", patched_harness, "always"),
    Rule("thread", thread, "always"),
    Rule("lazy_tensor", lazy_tensor, "always"),
    Rule("no_kernel", no_kernel, "if a kernel is required"),
    Rule("no_kernel", kernel_not_called, "if a kernel is required", left_to_a_run=True),
    Rule("pytorch_fallback", pytorch_fallback, "never"),
    Rule("default_stream", default_stream, "never"),
    Rule("host_sync", host_sync, "never"),
)
