"""Sets up a repository: a spec with its kernel, a noxfile, a workflow and a .gitignore."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from kernelgate.record import Finding, Status, Verdict, warn
from kernelgate.starter.folder import Folder
from kernelgate.starter.origin import installed_from

_TEMPLATES = Path(__file__).with_name("templates")
_NOXFILE, _SECOND_NOXFILE = "noxfile.py", "noxfile_kernelgate.py"
_WORKFLOW = ".github/workflows/kernelgate.yml"
_IGNORED = ("__pycache__/", ".benchmarks/", ".venv/", "/results/")


@dataclass(frozen=True)
class Starter:
    """The files of a spec (name to text), and the steps and warnings for the user."""

    files: Mapping[str, str]
    last_step: str
    notes: tuple[Finding, ...] = ()
    first_step: str = ""


class Started(Verdict):
    written: tuple[str, ...]
    kept: tuple[str, ...]
    next_steps: tuple[str, ...]


def example() -> Starter:
    root = _TEMPLATES / "example"
    # Skip the bytecode that pip creates for the templates when it installs them.
    paths = sorted(path for path in root.rglob("*.*") if "__pycache__" not in path.parts[-2:])
    files = {path.relative_to(root).as_posix(): path.read_text("utf-8") for path in paths}
    return Starter(files, edit_step("kernels/softsign/formula.h"))


def edit_step(kernel: str) -> str:
    return f"Edit {kernel}, as its comments say, and run it again."


def start(root: Path, starter: Starter) -> Started:
    folder, source = Folder(root), installed_from()
    left_out = folder.add_together(starter.files)
    noxfile = _add_noxfile(folder)
    workflow = _template("workflow.yml").replace("@NOXFILE@", noxfile)
    workflow = workflow.replace("@SOURCE@", source or "")
    folder.add(_WORKFLOW, workflow)
    folder.add(".gitignore", "".join(f"{pattern}\n" for pattern in _IGNORED))

    nox = "nox" if noxfile == _NOXFILE else f"nox -f {noxfile}"
    others = [name for name, text in starter.files.items() if folder.differs(name, text)]
    notes = [*_spec_warnings(others, left_out), *_setup_warnings(folder, nox, workflow)]
    steps = [
        *([] if root.resolve() == Path.cwd() else [f"cd {shlex.quote(str(root))}"]),
        *([] if others or not starter.first_step else [starter.first_step]),
        f"Run `{nox}`: it builds, checks and times each spec.",
        "Commit the files, so that kernelgate has a revision to compare with.",
        *([] if others else [starter.last_step]),
    ]
    return Started(
        status=Status.PASSED,
        findings=(*(() if others else starter.notes), *notes),
        written=tuple(folder.written),
        kept=tuple(folder.kept),
        next_steps=tuple(steps),
    )


def _add_noxfile(folder: Folder) -> str:
    """Adds a noxfile if needed. Returns the name of the one that has kernelgate's sessions."""
    text = _template(_NOXFILE)
    if not folder.has(_SECOND_NOXFILE):
        if folder.add(_NOXFILE, text) or not folder.differs(_NOXFILE, text):
            return _NOXFILE
        # The user has edited the noxfile that `init` wrote, and it still runs kernelgate.
        if folder.has(_WORKFLOW) and "kernelgate" in folder.text_of(_NOXFILE):
            return _NOXFILE
    elif folder.has(_NOXFILE):
        folder.kept.append(_NOXFILE)
    folder.add(_SECOND_NOXFILE, text)
    return _SECOND_NOXFILE


def _spec_warnings(others: list[str], left_out: list[str]) -> Iterator[Finding]:
    if others:
        also = f" So {', '.join(left_out)} was not written." if left_out else ""
        cause = f"{', '.join(others)}: not what `init` writes.{also}"
        yield warn("kept", f"{cause} To see the new files, run `init` in an empty folder.")


def _setup_warnings(folder: Folder, nox: str, workflow: str) -> Iterator[Finding]:
    if _SECOND_NOXFILE in folder.written:
        yield warn("kept", f"{_NOXFILE} already exists, so the sessions are in {_SECOND_NOXFILE}.")
    if folder.differs(_WORKFLOW, workflow):
        yield warn(
            "kept", f"{_WORKFLOW} already exists. Check that it runs `{nox} -- --device cuda`."
        )
    ignored = {line.strip("/ ") for line in folder.text_of(".gitignore").splitlines()}
    if missing := [pattern for pattern in _IGNORED if pattern.strip("/") not in ignored]:
        yield warn("kept", f".gitignore already exists. Add these to it: {' '.join(missing)}")
    tops = (one for one in folder.root.resolve().parents if Folder(one).has(".git"))
    if not folder.has(".git") and (top := next(tops, None)):
        yield warn("not_at_top", f"GitHub reads workflows only at the repository's top, {top}.")
    if 'KERNELGATE_SOURCE: ""' in folder.text_of(_WORKFLOW):
        yield warn(
            "no_source",
            f"{_WORKFLOW} fails until you fill in KERNELGATE_SOURCE, as git+URL@COMMIT: "
            "this kernelgate was not installed from a git URL that a runner can reach.",
        )


def _template(name: str) -> str:
    return (_TEMPLATES / name).read_text("utf-8")
