"""Runs one recipe's compilers, in parallel, through ninja."""

import os
import shlex
import subprocess
from collections.abc import Iterable
from pathlib import Path

from kernelgate.build import launch_counts
from kernelgate.build.diagnostics import CompileError, Diagnostic, read_errors, read_machine_fault
from kernelgate.build.recipe import TORCH_ROOT, Recipe
from kernelgate.build.toolchain import find_ninja
from kernelgate.credentials import redact, without_secrets
from kernelgate.errors import MachineError

LIBRARY = "library.so"
FIRST_OUTPUT = "0.o"


def compile_in(folder: Path, recipe: Recipe, key: str) -> str:
    """Builds `LIBRARY` in `folder`, and returns what the compilers printed."""
    counters = {launch_counts.FILE: launch_counts.SOURCE} if recipe.counts_launches else {}
    for name, text in {**recipe.generated, **counters}.items():
        (folder / name).write_text(text, encoding="utf-8")
    (folder / "build.ninja").write_text(_script(recipe, key), encoding="utf-8")
    jobs = job_limit()
    done = subprocess.run(
        [find_ninja(), "--quiet", *(["-j", str(jobs)] if jobs else [])],
        cwd=folder,
        # The messages are parsed, so they must be in English.
        env=without_secrets(os.environ) | {"LC_ALL": "C"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )
    log = redact(done.stdout)
    if done.returncode == 0:
        return log
    if fault := read_machine_fault(log):
        raise MachineError(fault)
    if done.returncode < 0 or "interrupted by user" in log:
        raise MachineError("the build was interrupted. Run the command again.")
    raise CompileError(read_errors(log) or [Diagnostic(log[-2000:].strip())])


def job_limit() -> int | None:
    jobs = os.environ.get("MAX_JOBS", "")
    return (int(jobs) or None) if jobs.isdigit() else None


def _script(recipe: Recipe, key: str) -> str:
    shared = [f"-DKERNELGATE_NAMESPACE={namespace(key)}"]
    shared += [f"-I{folder}" for folder in recipe.include_folders]
    system = [TORCH_ROOT / "include", TORCH_ROOT / "include/torch/csrc/api/include"]
    libraries = [TORCH_ROOT / "lib"]
    if toolkit := recipe.toolkit:
        system += [toolkit.root / "include", toolkit.root / "include/cccl"]
        libraries += [toolkit.root / "lib64", toolkit.root / "lib"]
    shared += [word for folder in system for word in ("-isystem", str(folder))]

    commands: dict[str, tuple[list[str | Path], list[str]]] = {}
    for number, source in enumerate(recipe.sources):
        compiler: list[str | Path] = [recipe.cxx.path, "-fPIC", *recipe.cxx_flags]
        if toolkit and source.suffix == ".cu":
            compiler = [toolkit.nvcc.path, "-ccbin", recipe.cxx.path, "-Xcompiler=-fPIC"]
            compiler += ["-Xptxas=-v", *recipe.nvcc_flags]
        commands[f"{number}.o"] = ([*compiler, *shared, "-c", source], [])
    if recipe.counts_launches:
        flags = launch_counts.COMPILE_FLAGS
        commands["counts.o"] = ([recipe.cxx.path, *flags, "-c", launch_counts.FILE], [])
    if recipe.link_flags is not None:
        objects = list(commands)
        linker: list[str | Path] = [recipe.cxx.path, "-shared", *objects]
        linker += [flag for folder in libraries for flag in (f"-L{folder}", f"-Wl,-rpath,{folder}")]
        linker += [*recipe.link_flags, "-Wl,--no-as-needed", "-ltorch", "-ltorch_cpu", "-lc10"]
        linker += ["-lcudart_static", "-ldl", "-lrt", "-lpthread"] if toolkit else []
        linker += launch_counts.LINK_FLAGS if recipe.counts_launches else ()
        commands[LIBRARY] = (linker, objects)

    lines = ["rule run", "  command = $line -o $out"]
    for output, (command, inputs) in commands.items():
        lines += [f"build {output}: run {' '.join(inputs)}", f"  line = {_quote(command)}"]
    return "\n".join(lines) + "\n"


def namespace(key: str) -> str:
    """Returns a build's name in `torch.ops`. It is unique, so two revisions can load together."""
    return f"kernelgate_{key}"


def _quote(words: Iterable[str | Path]) -> str:
    return shlex.join(map(str, words)).replace("$", "$$")
