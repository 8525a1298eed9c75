"""Finds the files of a repository that a spec may use. When in doubt, it includes a file."""

import ast
import posixpath
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import decode_source
from pathlib import Path, PurePosixPath

from kernelgate.reading import decode

_FILE_NAME = re.compile(r"(?<![\w./\\-])[\w./\\-]+\.\w+")
_NAME_OR_PATH = re.compile(r"[\w./\\-]{1,200}")
_MODULE = re.compile(r"(?<![\w./\\-])([\w.]+)(?<!\.py):[A-Za-z_]")
_SCANNED = (".py", ".yaml", ".yml")
_DOCUMENTATION = (".md", ".rst")
# Functions that import a module or open a file, by a name that may be computed at run time.
_IMPORTS = {"import_module", "__import__", "spec_from_file_location", "run_path", "run_module"}
_IMPORTS |= {"exec", "iter_modules", "walk_packages", "SourceFileLoader"}
_OPENS = {"open", "read_text", "read_bytes", "load", "load_file", "loadtxt", "fromfile", "memmap"}
_OPENS |= {"read_csv", "glob", "rglob", "iterdir", "listdir", "scandir"}


class DependencyGraph:
    """Which files import or mention which others.

    Names are relative to `root`. `files` also lists the files that only the other revision has.
    """

    def __init__(self, root: Path, files: Iterable[str]) -> None:
        self._root, self._files = (
            root,
            {name for name in files if not name.endswith(_DOCUMENTATION)},
        )
        self._by_name, self._modules = (
            defaultdict[str, set[str]](set),
            defaultdict[str, set[str]](set),
        )
        self._folders = defaultdict[str, set[str]](set)  # the data files, by folder name
        self._opaque_folders = {name for name in self._files if (root / name).is_dir()}
        self._data = {name for name in self._files if not name.endswith(".py")}
        # Names that `_FILE_NAME` misses, such as those with a space or without an extension.
        self._unusual_names = {
            n for n in map(posixpath.basename, self._files) if not _FILE_NAME.fullmatch(n)
        }
        self._edges: dict[str, set[str]] = {}
        for name in self._files:
            path = PurePosixPath(name)
            self._by_name[path.name].add(name)
            if path.suffix == ".py":
                self._modules[path.parent.name if path.stem == "__init__" else path.stem].add(name)
            else:
                for folder in path.parts[:-1]:
                    self._folders[folder].add(name)

    @property
    def everything(self) -> set[str]:
        return self._files

    def of(self, spec: str, candidate: str) -> set[str]:
        """Returns the spec, the candidate's folder, and all that they use, directly or not."""
        folder = posixpath.join(posixpath.dirname(candidate), "")
        return self._reachable_from(
            {spec, candidate, *(n for n in self._files if n.startswith(folder))}
        )

    def of_file(self, name: str) -> set[str]:
        return self._reachable_from({name})

    def of_package(self, spec: str, package: str) -> set[str]:
        """Like `of`, for a candidate in a package.

        If no file or folder has the package's name, any file could be part of it, so all count.
        """
        own = {
            name
            for name in self._files
            if package in (path := PurePosixPath(name)).parts[:-1] or path.name == f"{package}.py"
        }
        found = any(name.endswith(".py") for name in own)
        return self._reachable_from({spec, *own}) if found else self.everything

    def _reachable_from(self, reached: set[str]) -> set[str]:
        # Submodules and links to folders are not searched, and always count as used.
        reached |= self._opaque_folders
        pending = list(reached)
        while pending:
            if (name := pending.pop()) not in self._edges:
                self._edges[name] = set(self._used_by(name))
            pending += self._edges[name] - reached
            reached |= self._edges[name]
        return reached

    def _used_by(self, name: str) -> Iterator[str]:
        path, folder = self._root / name, posixpath.dirname(name)
        if not (name.lower().endswith(_SCANNED) and path.is_file()):
            return
        if path.is_symlink() and path.resolve().is_relative_to(self._root):
            yield path.resolve().relative_to(self._root).as_posix()
        text = _text(name, data := path.read_bytes())
        for word in _FILE_NAME.findall(text):
            beside = posixpath.normpath(posixpath.join(folder, word.replace("\\", "/")))
            yield from {beside} & self._files or self._by_name.get(
                posixpath.basename(beside), set()
            )
        yield from (
            one
            for unusual in self._unusual_names
            if unusual in text
            for one in self._by_name[unusual]
        )
        if not name.endswith(".py"):
            for module in _MODULE.findall(text):
                yield from (one for part in module.split(".") for one in self._modules[part])
            return
        for node in _nodes(data):
            for word, quoted in _words(node):
                yield from self._modules.get(word, ())
                yield from self._folders.get(word, ()) if quoted else ()
            if isinstance(node, ast.Call):
                yield from self._used_dynamically(node)

    def _used_dynamically(self, call: ast.Call) -> set[str]:
        """Returns the files that a call could import or open by a name computed at run time."""
        owner, _, function = _dotted(call.func).rpartition(".")
        if function in _IMPORTS and not all(isinstance(one, ast.Constant) for one in call.args):
            return self._files
        if function not in _OPENS or owner in ("tl", "json", "yaml", "pickle", "tomllib"):
            return set()  # these take a pointer, or a file that is open already
        texts = (str(node.value) for node in ast.walk(call) if isinstance(node, ast.Constant))
        named = any(_FILE_NAME.fullmatch(one) or re.search(r"\w/", one) for one in texts)
        return set() if named else self._data


def _text(name: str, data: bytes) -> str:
    """Decodes a Python file as the interpreter does, and any other as the spec loader does."""
    if name.endswith(".py"):
        with suppress(SyntaxError, ValueError, LookupError):
            return decode_source(data)
    return decode(data)


def _nodes(source: bytes) -> Iterator[ast.AST]:
    with (
        # The parser raises MemoryError for some deeply nested expressions.
        suppress(SyntaxError, ValueError, RecursionError, MemoryError),
        warnings.catch_warnings(action="ignore"),
    ):
        return ast.walk(ast.parse(source))
    return iter(())


def _dotted(node: ast.expr) -> str:
    """Returns `object.function` for a method call on a plain name, or else the function's name."""
    if isinstance(node, ast.Attribute):
        return f"{getattr(node.value, 'id', '')}.{node.attr}"
    return getattr(node, "id", "")


def _words(node: ast.AST) -> Iterator[tuple[str, bool]]:
    """Yields each part of an imported name, or of a string that looks like a module or a path.

    The flag is true for the parts of a string.
    """
    if isinstance(node, ast.Import | ast.ImportFrom):
        dotted = [getattr(node, "module", None) or "", *(one.name for one in node.names)]
        yield from ((part, False) for name in dotted for part in name.split("."))
    elif isinstance(node, ast.Constant) and isinstance(text := node.value, str):
        parts = re.split(r"[./\\]", text) if _NAME_OR_PATH.fullmatch(text) else ()
        yield from ((part, True) for part in parts)
