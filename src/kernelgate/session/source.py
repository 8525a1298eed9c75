"""Code that is given as text, and the temporary file that holds it during a call."""

from dataclasses import dataclass
from pathlib import Path

from kernelgate.errors import InputError


@dataclass(frozen=True)
class Source:
    """The text of a problem file, a spec or a candidate, for use in place of its path.

    Args:
        text: The contents of the file.
        name: The file name that findings show. The default is `problem.py` or `candidate.py`.
            A problem whose name ends in `.yaml` is read as a spec, and a candidate whose
            name ends in `.json` as a solution.

    Raises:
        InputError: `text` is no string, or `name` is no plain file name.

    Example:
        >>> kernelgate.evaluate(Source(problem_text), Source(kernel_text, "attempt_7.py"))
    """

    text: str
    name: str | None = None

    def __reduce__(self) -> tuple[type["Source"], tuple[str, str | None]]:
        """Pickles plain strings, since the other process may lack the caller's subclasses."""
        return Source, ("".join(self.text), self.name and "".join(self.name))

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise InputError(f"a Source holds the text of a file, not {self.text!r:.60}")
        name = "file" if self.name is None else self.name
        plain = isinstance(name, str) and name.isprintable() and 0 < len(name) <= 60
        if not (plain and name == Path(name).name != ".."):
            raise InputError(f"a Source's name is a file name such as kernel.py, not {name!r:.60}")


def write(source: Source, folder: Path) -> str:
    """Writes it into a folder, whose name is the default for its own, and returns the path."""
    name = source.name or folder.name
    path = folder / (name if name.endswith((".py", ".yaml", ".yml", ".json")) else f"{name}.py")
    folder.mkdir(parents=True, exist_ok=True)
    path.write_bytes(source.text.encode(errors="backslashreplace"))
    return str(path)
