"""Describes all inputs of a build, and computes the cache key from them."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import torch

from kernelgate.build import launch_counts
from kernelgate.build.toolchain import Compiler, Toolkit

TORCH_ROOT = Path(torch.__file__).parent

# Also matches a #define of a file name, because an #include may use that macro.
_INCLUDE = re.compile(
    rb'^[ \t]*#[ \t]*(?:include|define[ \t]+\w+)[ \t]*["<]([^">\n]+)[">]', re.MULTILINE
)
_PATH_IN_FLAG = re.compile(r"/[^,]*")
# Environment variables that the compilers read, and that can therefore change a build.
_FOLDER_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH")
_FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
_LAYOUT_VERSION = 2


@dataclass(frozen=True)
class Recipe:
    """The sources, compilers and flags of one build.

    `generated` maps file names to text that is written into the build folder. A relative path in
    `sources` names one of those files.
    """

    name: str
    sources: tuple[Path, ...]
    cxx: Compiler
    toolkit: Toolkit | None
    cxx_flags: tuple[str, ...]
    nvcc_flags: tuple[str, ...]
    link_flags: tuple[str, ...] | None  # None compiles without linking
    include_folders: tuple[Path, ...] = ()
    generated: Mapping[str, str] = field(default_factory=dict)

    @property
    def counts_launches(self) -> bool:
        return self.toolkit is not None and self.link_flags is not None

    def key(self) -> str:
        """Returns the cache key. It hashes contents, not source paths, so checkouts share it."""
        parts = [
            _LAYOUT_VERSION,
            self.name,
            torch.__version__,
            self.cxx.version,
            self.toolkit and self.toolkit.nvcc.version,
            [self.cxx_flags, self.nvcc_flags, self.link_flags],
            self._flags_from_environment(),
            dict(self.generated),
            [(path.name, hashlib.sha256(text).hexdigest()) for path, text in self.files()],
            *([launch_counts.SOURCE] if self.counts_launches else []),
        ]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]

    def files(self) -> Iterator[tuple[Path, bytes]]:
        """Yields (path, content) of the sources, the files in flags, and the included headers.

        System, CUDA and PyTorch headers are left out: the key has version numbers for those.
        """
        flags = (*self.cxx_flags, *self.nvcc_flags, *(self.link_flags or ()))
        flags += tuple(self._flags_from_environment())
        named = [Path(path) for flag in flags for path in _PATH_IN_FLAG.findall(flag)]
        named += self._folders_from_environment()
        searched = [*self.include_folders, *filter(os.path.isdir, named)]
        archives = [f"lib{flag[2:]}.a" for flag in flags if flag.startswith("-l")]
        named += [folder / archive for folder in searched for archive in archives]
        pending = list(dict.fromkeys([*self.sources, *filter(os.path.isfile, named)]))
        seen = set(pending)
        for path in pending:
            generated = not path.is_absolute()
            text = self.generated[path.name].encode() if generated else path.read_bytes()
            yield path, text
            folders = searched if generated else [path.parent, *searched]
            for name in map(os.fsdecode, _INCLUDE.findall(text)):
                places = [Path(name)] if name.startswith("/") else [f / name for f in folders]
                header = next(map(Path.resolve, filter(os.path.isfile, places)), None)
                if header and header not in seen:
                    seen.add(header)
                    pending.append(header)

    def _folders_from_environment(self) -> list[Path]:
        versioned = [
            Path("/usr/include"),
            TORCH_ROOT,
            *([self.toolkit.root] if self.toolkit else []),
        ]
        listed = (one for name in _FOLDER_VARIABLES for one in os.environ.get(name, "").split(":"))
        folders = (Path(one).resolve() for one in listed if one.startswith("/"))
        return [folder for folder in folders if not any(map(folder.is_relative_to, versioned))]

    def _flags_from_environment(self) -> list[str]:
        names = _FLAG_VARIABLES if self.toolkit else ()
        return [flag for name in names for flag in os.environ.get(name, "").split()]


def single_file_recipe(name: str, text: str, cxx: Compiler, flags: tuple[str, ...]) -> Recipe:
    """Returns a recipe that compiles one generated C++ file, without linking."""
    return Recipe(name, (Path(name),), cxx, None, flags, (), None, generated={name: text})


def architecture_flag(architecture: str) -> str:
    return f"-gencode=arch=compute_{architecture},code=sm_{architecture}"
