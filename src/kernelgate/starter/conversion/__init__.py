"""Turns a KernelBench problem file into a spec, its reference and a candidate."""

import re
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from kernelgate.errors import InputError
from kernelgate.problem.definition import Trial
from kernelgate.problem.domain import constant_key
from kernelgate.problem.pyfile import as_input_error
from kernelgate.record import Finding, warn
from kernelgate.spec.yaml_spec import load_yaml_spec
from kernelgate.starter.conversion.draft import Draft, make_draft
from kernelgate.starter.conversion.observation import observe
from kernelgate.starter.conversion.sizing import JITTER, Sizes, SizeSearch
from kernelgate.starter.conversion.source import Source
from kernelgate.starter.project import Starter, edit_step
from kernelgate.starter.spec_text import pair, range_around

_COMMENTS = {
    "state": "These start at one value, which a kernel could ignore. Here they vary around it.",
    "domain": "These are never negative, so a probe also negates them.",
    "cases": "A size is jittered where the reference was seen to allow that.",
}


def convert(path: Path, root: Path) -> Starter:
    name = re.sub(r"[\W_]+", "_", path.stem.lower()).strip("_")[:100] or "problem"
    is_taken = (root / f"specs/{name}.py").resolve() == path.resolve()
    reference = f"{name}_reference.py" if is_taken else f"{name}.py"
    kernel = f"kernels/{name}/model.py"
    # Layers may warn about some of the sizes that are tried.
    with warnings.catch_warnings(action="ignore"):
        source = Source(path)
        draft = make_draft(source, seen := observe(source), {})
        if tied := SizeSearch(source, draft).tied():
            draft = make_draft(source, seen, tied)
        code, search = _reference_text(source, draft), SizeSearch(source, draft)
        small = search.small_sizes()
        keys = {"version": 1, "reference": reference, "candidate": f"../{kernel}"}
        keys |= _sections(draft, search, small)
        files = {f"specs/{name}.yaml": _yaml(keys), f"specs/{reference}": code}
        files[kernel] = source.candidate()
        _check_spec_runs(path, files)
    return Starter(files, edit_step(kernel), tuple(_notes(small)))


def _reference_text(source: Source, draft: Draft) -> str:
    text = source.reference()
    if draft.functions and not re.search(r"^import torch(\.\w+)*$", text, re.MULTILINE):
        text += "\n\nimport torch\n"
    return "\n\n".join([text, *draft.functions])


def _sections(draft: Draft, search: SizeSearch, small: Sizes | None) -> dict[str, Any]:
    cases: dict[str, dict[str, Any]] = {}
    if small is not None:
        cases["small"] = _case(small, search.jittered(small, list(small), "cpu"))
    if small != draft.sizes:
        own = search.jittered(draft.sizes, sorted(draft.jittered), "meta")
        cases["full"] = _case(draft.sizes, own) | {"needs_gpu": True}
    positive = {name: [-1] for name, keys in draft.inputs.items() if "uniform" in keys}
    sections = {
        "init": draft.init,
        "state": {} if small is None else dict(_constants(search, small)),
        "inputs": draft.inputs,
        "domain": {"scales": positive} if positive else {},
        "tolerance": {"allow_reference_error": True},
        "cases": cases,
    }
    return {key: section for key, section in sections.items() if section or key == "inputs"}


def _case(sizes: Sizes, jittered: list[str]) -> dict[str, Any]:
    return {"sizes": sizes} | ({"jitter": dict.fromkeys(jittered, JITTER)} if jittered else {})


def _constants(search: SizeSearch, sizes: Sizes) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields a uniform range for each parameter that is initialised to a constant.

    It compares two seeds, because a random parameter with one element also looks constant.
    """
    one, other = (search.run(sizes, "cpu", seed).state for seed in (0, 1))
    for name, tensor in one.items():
        if (key := constant_key(tensor)) and key == constant_key(other[name]):
            bounds = range_around(key[0])
            if bounds["low"] < bounds["high"]:
                yield name, {"uniform": bounds}


def _yaml(keys: Mapping[str, Any]) -> str:
    lines = []
    for key, value in keys.items():
        lines += [f"# {_COMMENTS[key]}"] if key in _COMMENTS else []
        if key == "cases":
            lines.append("cases:")
            for name, case in value.items():
                lines += [f"  {name}:", *(f"    {pair(*item)}" for item in case.items())]
        elif key in ("init", "state", "inputs") and value:
            lines += [f"{key}:", *(f"  {pair(*item)}" for item in value.items())]
        else:
            lines.append(pair(key, value))
    return "\n".join(lines) + "\n"


def _check_spec_runs(problem: Path, files: Mapping[str, str]) -> None:
    """Loads and runs the new spec in a temporary folder. Raises InputError if that fails."""
    with tempfile.TemporaryDirectory(prefix="kernelgate-") as folder:
        paths = [Path(folder, name) for name in files]
        for path, text in zip(paths, files.values(), strict=True):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, "utf-8")
        try:
            spec = load_yaml_spec(paths[0], None)
            if "small" in spec.cases:
                draw = spec.draw(Trial("small", 0, 0), "cpu")
                with as_input_error(f"{paths[1]}:", paths[1]), torch.no_grad():
                    draw.reference_model(*draw.inputs.values())
        except InputError as error:
            cause = str(error).replace(f"{folder}/", "")
            raise InputError.at(problem, None, f"its spec would not work: {cause}") from None


def _notes(small: Sizes | None) -> Iterator[Finding]:
    if small is None:
        yield warn("converted", "no sizes were found that suit a CPU, so the spec needs a GPU.")
