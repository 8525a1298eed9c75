"""Replays the finds that are saved beside a spec."""

from collections.abc import Mapping

from kernelgate.correctness.case import open_runner
from kernelgate.correctness.explain import report
from kernelgate.correctness.runner import Attempt, CheckContext
from kernelgate.correctness.search.space import OutdatedError, Space
from kernelgate.errors import InputError, unknown
from kernelgate.finds import Find
from kernelgate.problem.definition import Case
from kernelgate.record import CaseCheck, FindCheck, Finding, Status, Verdict, overall, warn
from kernelgate.spec.finds import FindFile, files_of, folders_without_spec, read_find


class SavedFinds:
    """A spec's finds, and the verdict of each that has been replayed.

    The constructor raises `InputError` for a file that cannot be read. A find that no longer fits
    the spec is `bad_input` too, but only as a finding, so that the other checks still run.
    """

    def __init__(self, context: CheckContext) -> None:
        self._context, problem = context, context.problem
        self.files = [] if problem.in_memory else [*map(read_find, files_of(problem.path))]
        self._verdicts: dict[FindFile, Verdict] = {}
        self._left_behind = [] if problem.in_memory else folders_without_spec(problem.path)
        cases = [name for name, case in problem.cases.items() if not case.raises]
        for file in (file for file in self.files if file.find.case not in cases):
            error = OutdatedError(("case",), unknown("case", file.find.case, cases))
            self._verdicts[file] = _outdated(file, error)

    def named(self, name: str) -> FindFile | None:
        return next((file for file in self.files if file.path.name == name), None)

    def pending_cases(self) -> list[Case]:
        names = dict.fromkeys(file.find.case for file in self.files if file not in self._verdicts)
        return [self._context.problem.cases[name] for name in names]

    def replay(self, case: Case, checked: bool = False) -> Verdict:
        """Replays each of the case's finds, also after one has failed, and none of them twice."""
        own = [file for file in self.files if file.find.case == case.name]
        if pending := [file for file in own if file not in self._verdicts]:
            space = Space(self._context, case)
            if not checked:
                space.prepare()
            for file in pending:
                self._verdicts[file] = self._replay(space, file, file.find)
        return overall(self._verdicts[file] for file in own)

    def after(self, checked: CaseCheck) -> CaseCheck:
        """Replays the finds of a case that has passed. The case fails if one of them does."""
        if checked.status is Status.PASSED:
            replayed = self.replay(self._context.problem.cases[checked.name], checked=True)
            if replayed.status.against_kernel:
                return checked.model_copy(update=dict(overall([replayed, checked])))
        return checked

    def replay_one(self, case: Case, file: FindFile, sizes: Mapping[str, int]) -> CaseCheck:
        """Replays one find, as the whole check of a case. Other `sizes` make it another draw."""
        if file.find.case != case.name:
            raise file.document.error(
                ("case",), f"it is a find of {file.find.case}, not {case.name}"
            )
        resized = file.find.model_copy(update={"sizes": {**file.find.sizes, **sizes}})
        (space := Space(self._context, case)).prepare()
        verdict = self._replay(space, file, resized)
        if resized == file.find:
            self._verdicts[file] = verdict
        return CaseCheck(name=case.name, **dict(verdict))

    def leave_out(self, case: Case, why: str) -> None:
        for file in self.files:
            if file.find.case == case.name:
                self._verdicts.setdefault(file, _not_replayed(file, why))

    def verdicts(self) -> list[Verdict]:
        said = "no spec has this folder's name, so its finds are not replayed. Rename or delete it"
        left = (_warning("not_replayed", said, str(folder)) for folder in self._left_behind)
        noted = [Verdict(status=Status.NOT_RUN, findings=(one,)) for one in left]
        return [*self._verdicts.values(), *noted]

    def checks(self) -> tuple[FindCheck, ...]:
        statuses = {file: verdict.status for file, verdict in self._verdicts.items()}
        return tuple(
            FindCheck(find=file.find, status=statuses.get(file, Status.NOT_RUN))
            for file in self.files
        )

    def _replay(self, space: Space, file: FindFile, find: Find) -> Verdict:
        context = self._context
        other_dtype = bool(context.pool.settings.dtype)
        as_found = find == file.find and not other_dtype and find.device in (None, context.device)
        try:
            probe = space.probe_for(find)
        except OutdatedError as error:
            return _not_replayed(file, str(error)) if other_dtype else _outdated(file, error)
        with open_runner(context) as runner:
            attempt: Attempt | str = ""
            if find.probes:  # what a probe may assume of the candidate is learnt from a plain trial
                attempt = runner.try_probe(space.probe_for(find.model_copy(update={"probes": {}})))
            if isinstance(attempt, str) or attempt.passed:
                attempt = runner.try_probe(probe)
            if isinstance(attempt, Attempt) and not attempt.passed:
                runner.restart()  # the candidate may have corrupted its worker's memory
        if isinstance(attempt, str):
            if as_found and not probe.conditions.stream and not probe.conditions.mode:
                return _outdated(file, OutdatedError((), attempt))
            return _not_replayed(file, attempt)
        if not attempt.passed:
            resized = {} if find == file.find else find.sizes
            again = context.reproduce(cases=[find.case], trial=file.path.name, trial_sizes=resized)
            failed = report(context, attempt)
            note = Finding(code="saved_find", message="this find fails", file=str(file.path))
            noted = (note,) if failed.status.against_kernel else ()
            failed = Verdict(status=failed.status, findings=(*failed.findings, *noted))
            return with_changes(failed, case=find.case, reproduce=again)
        comparable = as_found and find.device and find.checksum
        return _unless_changed(file, space.checksum(probe)) if comparable else Verdict()


def with_changes(verdict: Verdict, **changes: str) -> Verdict:
    findings = tuple(one.model_copy(update=changes) for one in verdict.findings)
    return Verdict(status=verdict.status, findings=findings)


def _unless_changed(file: FindFile, checksum: str) -> Verdict:
    if checksum == file.find.checksum:
        return Verdict()
    said = (
        "it passes, but on other values than those that failed: the spec, PyTorch or the GPU has "
        "changed. If the fault is fixed, delete this line. Otherwise search again"
    )
    line = file.document.line(("checksum",))
    return Verdict(findings=(_warning("find_changed", said, str(file.path), line),))


def _outdated(file: FindFile, error: OutdatedError) -> Verdict:
    cause = f"the find can no longer be replayed: {error}. Edit it to fit the spec, or delete it"
    finding = Finding(code=InputError.code, message=str(file.document.error(error.place, cause)))
    return Verdict(status=Status.NOT_RUN, findings=(finding,))


def _not_replayed(file: FindFile, why: str) -> Verdict:
    finding = _warning("not_replayed", f"the find was not replayed: {why}", str(file.path))
    return Verdict(status=Status.NOT_RUN, findings=(finding,))


def _warning(code: str, message: str, file: str, line: int | None = None) -> Finding:
    return warn(code, message).model_copy(update={"file": file, "line": line})
