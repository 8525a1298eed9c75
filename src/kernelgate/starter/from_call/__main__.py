"""The child process: it runs the program up to the call, and then drafts the spec."""

import os
import sys
import traceback
import warnings
from pathlib import Path

import torch

from kernelgate.errors import InputError, as_machine_fault
from kernelgate.problem.pyfile import as_input_error
from kernelgate.problem.symbol import NoModelError, Symbol, file_of, parse
from kernelgate.starter.from_call.drafting import drafts
from kernelgate.starter.from_call.interception import Interceptor, why_no_function
from kernelgate.starter.from_call.job import Answer, Job
from kernelgate.starter.from_call.location import installed_packages
from kernelgate.starter.from_call.program import run_program
from kernelgate.starter.from_call.recording import CallRecorded, Recorder


def main(job: Job) -> None:
    folder, recorder = Path.cwd(), Recorder()
    function, reference = (parse(text, folder) for text in (job.function, job.reference))
    assert isinstance(function, Symbol)
    assert isinstance(reference, Symbol)
    job = job.model_copy(update={"installed": installed_packages(function, reference)})
    (interceptor := Interceptor(function, recorder)).start()
    ending = _run(job)
    interceptor.stop()
    recorder.active = False
    os.chdir(folder)
    sys.path.append(str(folder))
    torch.set_default_dtype(torch.float32)
    torch.set_default_device(None)
    warnings.simplefilter("ignore")
    if recorder.call:
        _find(f"--reference {job.reference}:", reference)
        for answer in drafts(job, recorder.call, function, reference):
            _send(job, answer)
        return
    if not (cause := interceptor.refusal or _lookup_fault(job, function, ending)):
        cause = f"the program {ending or 'ended'} and never called it"
        if recorder.failure:
            cause = f"no call of it returned. The last one raised {recorder.failure}"
        elif not ending:
            cause += ". A call in another process is not seen"
    _send(
        job, Answer(error=f"--from {job.function}: {cause}.", show_output=not interceptor.refusal)
    )


def _run(job: Job) -> str:
    """Runs the program. Returns how it failed, or "" if it did not."""
    try:
        run_program(job.program)
    except CallRecorded:
        pass
    except SystemExit as error:
        return f"exited with {error.code}" if error.code else ""
    except BaseException:
        traceback.print_exc(limit=-3)
        return "failed"
    return ""


def _lookup_fault(job: Job, function: Symbol, ending: str) -> str:
    """Raises `InputError` if the function does not exist, unless the program itself failed."""
    return "" if ending else why_no_function(_find(f"--from {job.function}:", function))


def _find(where: str, symbol: Symbol) -> object:
    with as_input_error(where, file_of(symbol)):
        try:
            return symbol.find()
        except NoModelError as error:
            raise InputError(f"{where} {error}") from None


def _send(job: Job, answer: Answer) -> None:
    """Replaces the answer at once, since this process may be killed at any time."""
    (part := job.answer.with_suffix(".part")).write_text(answer.model_dump_json(), "utf-8")
    part.replace(job.answer)


if __name__ == "__main__":
    asked = Job.model_validate_json(sys.argv[1])
    try:
        main(asked)
    except InputError as refusal:
        _send(asked, Answer(error=str(refusal)))
    except Exception as fault:
        _send(asked, Answer(error=str(as_machine_fault(fault)), machine_fault=True))
    os._exit(0)  # a thread that the program left running would block a usual exit
