"""Reads the specs of two revisions, without running any of their code."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kernelgate.compare.comparison import ComparisonBuilder, Regression
from kernelgate.compare.function_code import code_digest
from kernelgate.compare.pairs import SpecFile
from kernelgate.errors import InputError
from kernelgate.problem.symbol import Candidate, Symbol, file_of, parse, with_file
from kernelgate.regression.checkouts import Checkout
from kernelgate.spec.document import Document
from kernelgate.spec.finds import files_of, read_find
from kernelgate.spec.validation import validate
from kernelgate.spec.yaml_spec import command_of


def read_specs(
    builder: ComparisonBuilder,
    base: Checkout,
    head: Checkout,
    wanted: Sequence[str],
    benchmark: str | None,
) -> tuple[list[SpecFile], list[SpecFile]]:
    """Returns base's specs and head's.

    If `benchmark` is given, an invalid spec is an error only if the benchmark may belong to it.
    """
    for name in wanted:
        if not (base.specs([name]) or head.specs([name], strict=True)):
            raise InputError(f"{name}: neither revision has such a spec")
    before, after = base.specs(wanted), head.specs(wanted, strict=True)
    if not (before or after):
        raise InputError("neither revision has a spec in ./specs: name others with --spec")
    names = {path.stem for path in (*before, *after)}
    old, new = list[SpecFile](), list[SpecFile]()
    for path in after:
        try:
            new.append(_read(head, path))
        except InputError:
            if not benchmark or benchmark.startswith(f"{path.stem}-"):
                raise
    for path in before:
        try:
            old.append(_read(base, path))
        except InputError as error:
            old += _substitute_head_spec(builder, base, path, new, error)
    if wanted:
        old += _possible_renames(base, head, before, names)
        new += _possible_renames(head, base, after, names)
    return old, new


def _possible_renames(
    checkout: Checkout, other: Checkout, read: Sequence[Path], wanted: set[str]
) -> Iterator[SpecFile]:
    """Yields the specs that may be a wanted spec of the other revision, renamed or moved."""
    unrelated = {path.stem for path in other.specs([])} - wanted
    for path in checkout.specs([]):
        if path not in read and path.stem not in unrelated:
            with suppress(InputError):
                yield replace(_read(checkout, path), wanted=False)


def _substitute_head_spec(
    builder: ComparisonBuilder,
    base: Checkout,
    path: Path,
    head: Sequence[SpecFile],
    error: InputError,
) -> list[SpecFile]:
    """Returns head's spec in place of an unreadable one of base, so the kernel is still timed."""
    builder.remark("not_compared", f"base's spec cannot be read: {error}")
    if not (namesake := next((one for one in head if one.name == path.stem), None)):
        what = "is no longer checked: its spec is gone"
        builder.regressions.append(Regression(path.stem, "removed", what))
        return []
    file = namesake.candidate and file_of(namesake.candidate)
    if file and not (base.root / file).is_file():
        return []
    return [replace(namesake, build=None)]


def _read(checkout: Checkout, path: Path) -> SpecFile:
    def named(text: str) -> Candidate:
        return with_file(
            parse(text, path.resolve().parent), lambda file: Path(checkout.name_of(file))
        )

    def function(text: str) -> Candidate:
        """A bare name is a function of the reference's file."""
        file = file_of(reference)
        return Symbol(file, text) if file and text.isidentifier() else named(text)

    spec = validate(document := Document.read(path))
    reference = named(spec.reference)
    setup = spec.setup and function(spec.setup)
    # The judge is identified by its code: an edit is another judge, and a move is not.
    if isinstance(judge := spec.judge and function(spec.judge), Symbol):
        digest = code_digest(checkout.root / judge.source, judge.name)
        spec = spec.model_copy(update={"judge": f"{judge.name} with the code {digest}"})
    own = setup if spec.candidate == spec.setup else spec.candidate and named(spec.candidate)
    return SpecFile(
        path=path,
        file=Path(checkout.name_of(path)),
        spec=spec,
        candidate=own or None,
        setup=setup if isinstance(setup, Symbol) else None,
        reference=reference,
        build=command_of(document, spec),
        wanted=True,
        finds=tuple(read_find(file).find for file in files_of(path)),
    )
