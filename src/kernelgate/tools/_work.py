"""What each tool does in the evaluating process: from a candidate's source to a reply."""

import logging
import tempfile
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from kernelgate.errors import InputError, NeedsGpuError, as_machine_fault
from kernelgate.lint import lint_file
from kernelgate.machine import describe_gpu
from kernelgate.pipeline.evaluation import evaluate
from kernelgate.pipeline.stages import Pipeline, build_alone
from kernelgate.problem.definition import Case, Problem
from kernelgate.record import MACHINE_FAULT, Verdict, needs_gpu, not_run
from kernelgate.settings import Limits, Settings, make_settings
from kernelgate.spec.suite import choose_cases, find_spec, load_problem
from kernelgate.timing.gpu_lock import gpu_lock
from kernelgate.tools import _replies as replies
from kernelgate.tools._findings import CANDIDATE_FILE


@dataclass(frozen=True)
class Request:
    source: bytes
    problem: str | None
    device: str
    dtype: str | None
    seed: int | None
    limits: Limits
    require_kernel: bool

    def settings(self) -> Settings:
        limits = self.limits
        return make_settings(self.device, self.seed, limits.call_s, limits.build_s, self.dtype)


Work = Callable[[Request, Path], replies.Reply]


def answer(kind: type[replies.Reply], work: Work, request: Request) -> replies.Reply:
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            (candidate := Path(folder, CANDIDATE_FILE)).write_bytes(request.source)
            return work(request, candidate)
    except Exception as error:
        return refusal(kind, error)


def refusal(kind: type[replies.Reply], error: Exception) -> replies.Reply:
    if isinstance(error, NeedsGpuError):
        return kind.of(needs_gpu(str(error)).verdict)
    if isinstance(error, InputError):
        return kind.of(not_run(error.code, error))
    return kind.of(not_run(MACHINE_FAULT, as_machine_fault(error)))


def describe(request: Request, candidate: Path) -> replies.Reply:
    return replies.GpuReply.of(Verdict(), gpu=describe_gpu())


def lint(request: Request, candidate: Path) -> replies.Reply:
    return replies.Reply.of(lint_file(candidate, request.require_kernel))


def build(request: Request, candidate: Path) -> replies.Reply:
    settings = request.settings()
    spec = None if request.problem is None else find_spec(request.problem).absolute()
    return replies.compile_reply(build_alone(candidate, spec, settings))


def check(request: Request, candidate: Path) -> replies.Reply:
    problem, cases = load(request.problem, settings := request.settings())
    with closing(Pipeline(problem, candidate, settings)) as pipeline:
        for case in cases:
            pipeline.check(case)
    return replies.check_reply(pipeline.result(), settings.seed)


def submit(request: Request, candidate: Path) -> replies.Reply:
    settings = request.settings()
    with gpu_lock(settings.device, logging.getLogger("kernelgate").warning):
        problem, cases = load(request.problem, settings)
        record = evaluate(problem, candidate, cases, settings, request.require_kernel)
    return replies.submit_reply(record)


def load(name: str | None, settings: Settings) -> tuple[Problem, list[Case]]:
    if name is None:
        raise InputError("problem must be a path or a spec's name, not None")
    problem = load_problem(find_spec(name), settings.dtype)
    return problem, choose_cases(problem, (), "pr")
