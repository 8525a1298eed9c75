"""Sets up a repository: a spec with its kernel, a noxfile, two workflows and a Dockerfile."""

import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from kernelgate.record import Finding, Status, Verdict, warn
from kernelgate.starter.folder import Folder
from kernelgate.starter.origin import installed_from

_TEMPLATES = Path(__file__).with_name("templates")
# The second name is used if the user has a file of their own under the first.
_NOXFILES = "noxfile.py", "noxfile_kernelgate.py"
_DOCKERFILES = "Dockerfile", "kernelgate.Dockerfile"
_WORKFLOW, _NIGHTLY = (f".github/workflows/kernelgate{end}.yml" for end in ("", "-nightly"))
_IGNORED = ("__pycache__/", ".benchmarks/", ".venv/", "/results/")


@dataclass(frozen=True)
class Starter:
    """The files of a spec (name to text), and the steps and warnings for the user."""

    files: Mapping[str, str]
    last_step: str
    notes: tuple[Finding, ...] = ()
    first_step: str = ""
    is_example: bool = False


class Started(Verdict):
    written: tuple[str, ...]
    kept: tuple[str, ...]
    next_steps: tuple[str, ...]


def example() -> Starter:
    root = _TEMPLATES / "example"
    # Skip the bytecode that pip creates for the templates when it installs them.
    paths = sorted(path for path in root.rglob("*.*") if "__pycache__" not in path.parts[-2:])
    files = {path.relative_to(root).as_posix(): path.read_text("utf-8") for path in paths}
    return Starter(files, edit_step("kernels/softsign/formula.h"), is_example=True)


def edit_step(kernel: str) -> str:
    return f"Edit {kernel}, as its comments say, and run it again."


def start(root: Path, starter: Starter) -> Started:
    folder, source = Folder(root), installed_from() or ""
    is_set_up = any(map(folder.has, (_WORKFLOW, _NIGHTLY, _NOXFILES[1])))
    is_set_up = is_set_up or '"-m", "kernelgate"' in folder.text_of(_NOXFILES[0])
    # An example that the user has replaced with their own specs is not missing.
    replaced = is_set_up and starter.is_example and folder.has("specs")
    replaced = replaced and not any(map(folder.has, starter.files))
    left_out = [] if replaced else folder.add_together(starter.files)
    mark = "kernelgate" if is_set_up else ""
    noxfile = _add_either(folder, _NOXFILES, _template("noxfile.py"), mark)
    image = _template("Dockerfile", SOURCE=source)
    dockerfile = _add_either(folder, _DOCKERFILES, image, "KERNELGATE_SOURCE")
    for name, template in ((_WORKFLOW, "workflow.yml"), (_NIGHTLY, "nightly.yml")):
        folder.add(name, _template(template, SOURCE=source, NOXFILE=noxfile, DOCKERFILE=dockerfile))
    folder.add(".gitignore", "".join(f"{pattern}\n" for pattern in _IGNORED))

    nox = "nox" if noxfile == _NOXFILES[0] else f"nox -f {noxfile}"
    others = [name for name, text in starter.files.items() if folder.differs(name, text)]
    notes = [*_spec_warnings(others, left_out), *_setup_warnings(folder, dockerfile)]
    steps = [
        *([] if root.resolve() == Path.cwd() else [f"cd {shlex.quote(str(root))}"]),
        *([] if others or not starter.first_step else [starter.first_step]),
        f"Run `{nox}`: it builds, checks and times each spec.",
        "Commit the files, so that kernelgate has a revision to compare with.",
        *([] if others or replaced else [starter.last_step]),
        "For the workflows, add a GPU runner on which `kernelgate doctor` passes. "
        f"To publish the nightly report, see the end of {_NIGHTLY}.",
    ]
    return Started(
        status=Status.PASSED,
        findings=(*(() if others else starter.notes), *notes),
        written=tuple(folder.written),
        kept=tuple(folder.kept),
        next_steps=tuple(steps),
    )


def _add_either(folder: Folder, names: tuple[str, str], text: str, mark: str) -> str:
    """Adds the file if needed, and returns its name.

    A file that contains `mark` is one that `init` wrote, even if the user has edited it.
    """
    first, second = names
    if not folder.has(second):
        if folder.add(first, text) or not folder.differs(first, text):
            return first
        if mark and mark in folder.text_of(first):
            return first
    elif folder.has(first):
        folder.kept.append(first)
    folder.add(second, text)
    return second


def _spec_warnings(others: list[str], left_out: list[str]) -> Iterator[Finding]:
    if others:
        also = f" So {', '.join(left_out)} was not written." if left_out else ""
        cause = f"{', '.join(others)}: not what `init` writes.{also}"
        yield warn("kept", f"{cause} To see the new files, run `init` in an empty folder.")


def _setup_warnings(folder: Folder, dockerfile: str) -> Iterator[Finding]:
    for first, second in (_NOXFILES, _DOCKERFILES):
        if second in folder.written:
            yield warn("kept", f"{first} already exists, so kernelgate's is {second}.")
    if "kernelgate github comment" not in folder.text_of(_WORKFLOW):
        yield warn(
            "kept",
            f"{_WORKFLOW} already exists, and posts no comment. For one that does, and that runs "
            "in the container, delete it and run `init` again.",
        )
    ignored = {line.strip("/ ") for line in folder.text_of(".gitignore").splitlines()}
    if missing := [pattern for pattern in _IGNORED if pattern.strip("/") not in ignored]:
        yield warn("kept", f".gitignore already exists. Add these to it: {' '.join(missing)}")
    tops = (one for one in folder.root.resolve().parents if Folder(one).has(".git"))
    if not folder.has(".git") and (top := next(tops, None)):
        yield warn("not_at_top", f"GitHub reads workflows only at the repository's top, {top}.")
    files = (_WORKFLOW, _NIGHTLY, dockerfile)
    if empty := [one for one in files if re.search('SOURCE(: |=)""', folder.text_of(one))]:
        yield warn(
            "no_source",
            f"fill in KERNELGATE_SOURCE in {', '.join(empty)}, as git+URL@COMMIT: "
            "this kernelgate was not installed from an HTTPS git URL that a runner can read.",
        )


def _template(name: str, **values: str) -> str:
    text = (_TEMPLATES / name).read_text("utf-8")
    return re.sub("@([A-Z]+)@", lambda found: values[found[1]], text)
