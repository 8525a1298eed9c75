"""Everything that decides what a build gives, and the cache key made from it."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import torch

from kernelgate.build.toolchain import Compiler, Toolkit

TORCH_ROOT = Path(torch.__file__).parent

_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)
_LAYOUT_VERSION = 1


@dataclass(frozen=True)
class Recipe:
    """`generated` files are written into the build folder, which relative `sources` refer to."""

    name: str
    sources: tuple[Path, ...]
    cxx: Compiler
    toolkit: Toolkit | None
    cxx_flags: tuple[str, ...]
    nvcc_flags: tuple[str, ...]
    link_flags: tuple[str, ...] | None  # None compiles without linking
    include_folders: tuple[Path, ...] = ()
    generated: Mapping[str, str] = field(default_factory=dict)

    def key(self) -> str:
        """A digest of contents and never of places, so that checkouts share their builds."""
        parts = [
            _LAYOUT_VERSION,
            self.name,
            torch.__version__,
            self.cxx.version,
            self.toolkit and self.toolkit.nvcc.version,
            [self.cxx_flags, self.nvcc_flags, self.link_flags],
            dict(self.generated),
            [(path.name, hashlib.sha256(text).hexdigest()) for path, text in self._files()],
        ]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]

    def _files(self) -> Iterator[tuple[Path, bytes]]:
        """The sources and the headers that they reach. The versions stand for the system's."""
        pending, seen = list(self.sources), set(self.sources)
        for path in pending:
            generated = not path.is_absolute()
            text = self.generated[path.name].encode() if generated else path.read_bytes()
            yield path, text
            folders = self.include_folders if generated else (path.parent, *self.include_folders)
            for name in _INCLUDE.findall(text):
                places = (
                    folder / name.decode(errors="replace") for folder in (*folders, Path("/"))
                )
                header = next((place.resolve() for place in places if place.is_file()), None)
                if header and header not in seen:
                    seen.add(header)
                    pending.append(header)


def architecture_flag(architecture: str) -> str:
    return f"-gencode=arch=compute_{architecture},code=sm_{architecture}"
