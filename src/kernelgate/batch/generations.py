"""Reads a folder of generations, as KernelBench's `generate_samples.py` writes it."""

import os
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import yaml

from kernelgate.batch.manifest import Entry
from kernelgate.errors import InputError
from kernelgate.reading import decode, read_up_to

_SAMPLE = re.compile(r"level_([0-9]+)_problem_([0-9]+)_sample_([0-9]{1,5})_kernel\.py")
_PROBLEM = re.compile(r"([0-9]+)_.*\.py")
_FORM = "level_1_problem_19_sample_0_kernel.py"
_CONFIG, _MAX_CONFIG_BYTES = "generation_config.yaml", 1 << 20


@dataclass(frozen=True)
class _Asked:
    """What the generator was asked for: the first and last problem, and the samples of each."""

    first: int | None = None
    last: int | None = None
    samples: int = 1

    def includes(self, number: int) -> bool:
        return (self.first or 0) <= number <= (self.last or number)


def read_generations(folder: Path) -> tuple[list[Entry], dict[Path, int]]:
    """Returns the samples, and how many samples each problem should have."""
    folder = folder.resolve()
    problems_of, asked = cache(lambda level: _problems(folder, level)), _asked(folder / _CONFIG)
    samples, entries = _samples(folder), []
    for (level, number, _), name in samples:
        if number not in (problems := problems_of(level)):
            where = _level_folder(folder, level)
            raise InputError.at(folder / name, None, f"{where} has no problem {number}_NAME.py")
        entries.append(Entry(name, problems[number], folder / name, None))
    expected = {entry.problem for entry in entries}
    for level in {level for (level, _, _), _ in samples}:
        expected |= {path for number, path in problems_of(level).items() if asked.includes(number)}
    count = max(asked.samples, 1 + max(sample for (_, _, sample), _ in samples))
    return entries, dict.fromkeys(expected, count)


def _samples(folder: Path) -> list[tuple[tuple[int, ...], str]]:
    """Returns the level, problem and sample of each generation, with its file name, in order."""
    found = []
    for name in _names(folder):
        if match := _SAMPLE.fullmatch(name):
            if not os.path.isfile(f"{folder}/{name}"):  # noqa: PTH113 (faster than Path)
                raise InputError.at(folder / name, None, "it is not a file")
            found.append((tuple(map(int, match.groups())), name))
        elif name.startswith("level_") and name.endswith(".py"):
            raise InputError.at(folder / name, None, f"a generation has a name such as {_FORM}")
    if not found:
        cause = f"no file in it has a name such as {_FORM}. Give a manifest, or such a folder"
        raise InputError.at(folder, None, cause)
    return sorted(found)


def _level_folder(folder: Path, level: int) -> Path:
    for top in (folder, *folder.parents, Path.cwd()):
        if os.path.isdir(found := top / "KernelBench" / f"level{level}"):  # noqa: PTH112
            return found.resolve()
    cause = (
        f"its problems were not found: there is no KernelBench/level{level} in it, above it or in "
        f"the working folder. Link the folder that holds level{level} as {folder}/KernelBench"
    )
    raise InputError.at(folder, None, cause)


def _problems(folder: Path, level: int) -> dict[int, Path]:
    where, found = _level_folder(folder, level), dict[int, Path]()
    for name in _names(where):
        if match := _PROBLEM.fullmatch(name):
            if other := found.get(number := int(match[1])):
                raise InputError.at(where / name, None, f"{other.name} is problem {number} too")
            found[number] = where / name
    return found


def _names(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))  # noqa: PTH208 (faster than Path)
    except OSError as error:
        raise InputError.at(folder, None, f"cannot be read: {error.strerror}") from None


def _asked(path: Path) -> _Asked:
    if not path.exists():
        return _Asked()
    if len(data := read_up_to(path, _MAX_CONFIG_BYTES)) > _MAX_CONFIG_BYTES:
        raise InputError.at(path, None, f"it may have at most {_MAX_CONFIG_BYTES >> 20} MiB")
    try:  # this loader gives only text, lists and mappings, and ignores Python's tags
        config = yaml.load(decode(data), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError.at(path, None, f"it is not YAML: {error}") from None
    if not isinstance(config, dict):
        raise InputError.at(path, None, "it must have keys such as `num_samples` and `subset`")
    if not (isinstance(subset := config.get("subset", ["", ""]), list) and len(subset) == 2):
        raise InputError.at(path, None, "`subset` must list the first and the last problem")
    first, last = (_number(path, "subset", end) for end in subset)
    return _Asked(first, last, _number(path, "num_samples", config.get("num_samples", "")) or 1)


def _number(path: Path, key: str, value: object) -> int | None:
    if value in ("", "null", "~"):
        return None
    if not (isinstance(value, str) and re.fullmatch("[0-9]{1,5}", value)):
        cause = f"`{key}` needs a whole number below 100,000, not {value!r:.60}"
        raise InputError.at(path, None, cause)
    return int(value)
