"""The project's jobs. `nox` alone is the main one. Arguments after `--` go to pytest."""

import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import nox

# The sessions share the environment that ci/setup makes: PyTorch is too large to install for each.
nox.options.default_venv_backend = "none"
nox.options.sessions = ["build", "bench"]
nox.options.stop_on_first_error = True


@cache
def _python() -> str:
    return subprocess.check_output(["ci/setup"], text=True).strip()


def _run(session: nox.Session, *command: str) -> None:
    path = os.pathsep.join([str(Path(_python()).parent), os.environ["PATH"]])
    # An interrupted run needs a moment to end its workers and write its record.
    session.run(*command, env={"PATH": path}, interrupt_timeout=30)


def _module(session: nox.Session, *arguments: str) -> None:
    _run(session, _python(), "-m", *arguments)


def _gate(session: nox.Session, suite: str, *pytest_arguments: str) -> None:
    results = Path("results", session.name)
    # pytest-benchmark writes nothing when nothing was timed, and an old file would look new.
    shutil.rmtree(results, ignore_errors=True)
    _module(
        session,
        *("kernelgate", "run", "--suite", suite, *(["--sanitize"] if suite == "nightly" else [])),
        *("--json", f"{results}/record.json", "--"),
        f"--junitxml={results}/junit.xml",
        *pytest_arguments,
        *session.posargs,
    )


def _benchmark_json(session: nox.Session) -> str:
    return f"--benchmark-json=results/{session.name}/benchmarks.json"


def _outputs(session: nox.Session, name: str) -> list[str]:
    stem = f"results/{session.name}/{name}"
    return [f"--json={stem}.json", f"--markdown={stem}.md"]


def _target_branch() -> str:
    """That of the pull request, or else the remote's main branch, or else our own."""
    if target := os.environ.get("GITHUB_BASE_REF"):
        return f"origin/{target}"
    asked = ["git", "rev-parse", "--verify", "--quiet", "origin/main"]
    return "main" if subprocess.run(asked, capture_output=True).returncode else "origin/main"


def _files(*patterns: str) -> list[str]:
    return sorted(str(path) for pattern in patterns for path in Path().glob(pattern))


@nox.session
def lint(session: nox.Session) -> None:
    """Check the style of the Python and the CUDA, and the direction of imports."""
    _module(session, "ruff", "check", ".")
    _module(session, "ruff", "format", "--check", ".")
    tools = Path(_python()).parent
    _run(session, f"{tools}/lint-imports")
    sources = _files(*(f"kernels/*/*.{suffix}" for suffix in ("cu", "cuh", "cpp", "h")))
    _run(session, f"{tools}/clang-format", "--dry-run", "--Werror", *sources)


@nox.session
def types(session: nox.Session) -> None:
    """Run mypy --strict on the source."""
    sources = _files("specs/**/*.py", "kernels/*/model.py", "examples/*.py", "benchmarks/*.py")
    _module(session, "mypy", "--strict", "src", "noxfile.py", *sources)


@nox.session
def tests(session: nox.Session) -> None:
    """Test the harness, and with a GPU the operators too."""
    _module(session, "pytest", "--numprocesses=2", "--dist=loadgroup", *session.posargs)


@nox.session
def build(session: nox.Session) -> None:
    """Compile every spec's kernel, in parallel."""
    _module(session, "kernelgate", "build")


@nox.session
def audit(session: nox.Session) -> None:
    """Show that every spec would catch a wrong kernel."""
    _module(session, "kernelgate", "audit")


@nox.session
def correctness(session: nox.Session) -> None:
    """Check every spec, and time nothing."""
    _gate(session, "pr", "-m", "not kernelgate_bench")


@nox.session
def bench(session: nox.Session) -> None:
    """Check every spec, then time it beside PyTorch."""
    _gate(session, "pr", _benchmark_json(session))


@nox.session
def nightly(session: nox.Session) -> None:
    """The nightly suite, with compute-sanitizer and the profilers; then the history."""
    record = Path("results/nightly/record.json")
    try:
        _gate(session, "nightly", _benchmark_json(session))
    finally:  # a kernel that fails does not keep the others out of the history
        if record.exists():
            _module(session, "kernelgate", "history", "add", str(record))
            _module(session, "kernelgate", "history", "check", *_outputs(session, "history"))


@nox.session
def compare(session: nox.Session) -> None:
    """Fail if the working tree is slower than its merge base. Arguments go to `compare`."""
    given = session.posargs
    base = [] if given and not given[0].startswith("-") else [_target_branch()]
    outputs = _outputs(session, "comparison")
    _module(session, "kernelgate", "compare", "--merge-base", *outputs, *base, *given)
