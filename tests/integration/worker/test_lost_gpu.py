"""The GPU disappears during a run, so that new worker processes cannot find it."""

from contextlib import closing
from dataclasses import replace

import pytest
from workbench import codes, model, write_spec

from kernelgate.errors import InputError
from kernelgate.pipeline.stages import Pipeline
from kernelgate.record import Status, VerdictError
from kernelgate.settings import make_settings
from kernelgate.spec.suite import load_problem
from kernelgate.worker.parent.gpu_health import unless_gpu_failed


@pytest.fixture(autouse=True)
def _hidden_from_workers(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def test_an_import_that_asks_for_a_lost_gpu_is_no_verdict(tmp_path):
    spec = write_spec(tmp_path, candidate=model(top="torch.cuda.get_device_properties(0)"))
    settings = replace(make_settings("cpu", 7, None, None), device="cuda")
    with closing(Pipeline(load_problem(spec), None, settings)) as pipeline:
        built = pipeline.build()
    assert (built.status, codes(built)) == ("not_run", ["machine_fault"])


@pytest.mark.parametrize(
    ("error", "said"),
    [
        (InputError("the reference failed"), "the GPU does not work"),
        (VerdictError.of(Status.CRASHED, "died", "it died"), "the GPU does not work"),
        (VerdictError.of(Status.TIMEOUT, "check_timeout", "it hung"), "the GPU does not work"),
        (VerdictError.of(Status.COMPILE_ERROR, "compile_error", "a typo"), "a typo"),
        (VerdictError.of(Status.INCORRECT, "wrong_value", "a wrong sum"), "a wrong sum"),
    ],
)
def test_a_lost_gpu_explains_only_the_errors_that_it_can_cause(error, said):
    def step():
        raise error

    with pytest.raises(Exception, match=said):
        unless_gpu_failed("cuda", step)
    with pytest.raises(type(error)):
        unless_gpu_failed("cpu", step)
