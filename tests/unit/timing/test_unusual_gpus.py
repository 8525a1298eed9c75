"""A MIG slice and a GPU with no memory clock. Stubs stand for NVML and for PyTorch's device."""

from dataclasses import replace
from types import SimpleNamespace

import pynvml
import pytest
import torch
from paths import DATA

from kernelgate import machine
from kernelgate.errors import MachineError
from kernelgate.figures import UnavailableError
from kernelgate.problem.definition import Case
from kernelgate.problem.work import WorkCounts
from kernelgate.profiling import roofline
from kernelgate.record import Record
from kernelgate.timing.gpu_state import read_gpu
from kernelgate.timing.limits import judge_times

RECORD = Record.model_validate_json((DATA / "h200_eval_record.json").read_text())
H200, (BENCHMARK,) = RECORD.environment.gpu, RECORD.results[0].benchmarks
SM, MEMORY = pynvml.NVML_CLOCK_SM, pynvml.NVML_CLOCK_MEM


@pytest.fixture
def nvml(monkeypatch):
    """NVML's answers, by function and then by arguments. It supports nothing else."""
    clocks = {("gpu", SM): 1980, ("gpu", MEMORY): 3201}
    answers = {
        "GetHandleByUUID": {("GPU-ab",): "gpu"},
        "GetDeviceHandleFromMigDeviceHandle": {("slice",): "gpu"},
        "GetClockInfo": clocks,
        "GetMaxClockInfo": clocks,
        "GetMemoryBusWidth": {("gpu",): 6144},
        "GetTemperatureV": {("gpu", pynvml.NVML_TEMPERATURE_GPU): 40},
        "GetCurrentClocksEventReasons": {("gpu",): 0},
        "GetViolationStatus": {},
        "GetComputeRunningProcesses": {
            ("gpu",): [SimpleNamespace(pid=1), SimpleNamespace(pid=2)],
            ("slice",): [SimpleNamespace(pid=2)],
        },
        "GetGraphicsRunningProcesses": {("gpu",): []},
    }
    for name, known in answers.items():

        def answer(*arguments, known=known):
            found = known.get(arguments, pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED))
            if isinstance(found, Exception):
                raise found
            return found

        monkeypatch.setattr(pynvml, f"nvmlDevice{name}", answer)
    sizes = ["total_memory", "L2_cache_size", "shared_memory_per_multiprocessor"]
    device = SimpleNamespace(
        uuid="ab", name="X", major=9, minor=0, multi_processor_count=16, **dict.fromkeys(sizes, 1)
    )
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlSystemGetDriverVersion", lambda: "580")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda: device)
    machine._nvml_handles.cache_clear()
    yield answers
    machine._nvml_handles.cache_clear()


def test_a_mig_slice_has_the_clocks_of_its_gpu_and_only_its_own_processes(nvml):
    nvml["GetHandleByUUID"][("GPU-ab",)] = pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
    nvml["GetHandleByUUID"][("MIG-ab",)] = "slice"
    gpu, reading = machine.describe_gpu(), read_gpu()
    assert (gpu.sm_count, gpu.max_sm_clock_mhz, gpu.peak_memory_gb_per_s) == (16, 1980, 4916.7)
    assert (reading.sm_clock_mhz, reading.pids) == (1980, (2,))


def test_a_gpu_with_no_memory_clock_is_timed_with_a_warning_and_has_no_roofline(nvml):
    del nvml["GetClockInfo"]["gpu", MEMORY]
    gpu, reading = machine.describe_gpu(), read_gpu()
    assert (gpu.peak_memory_gb_per_s, reading.memory_clock_mhz, reading.pids) == (0, 0, (1, 2))
    verdict = judge_times(BENCHMARK, Case("default", work=WorkCounts(bytes=1 << 40)), gpu)
    assert (verdict.status, [f.code for f in verdict.findings]) == ("passed", ["limit_unchecked"])
    with pytest.raises(UnavailableError, match="memory is not known"):
        roofline.from_counts(gpu, 100, "float32", WorkCounts(), 1 << 20)


@pytest.mark.parametrize(
    ("function", "arguments"), [("GetHandleByUUID", ("GPU-ab",)), ("GetClockInfo", ("gpu", SM))]
)
def test_a_lost_gpu_is_still_a_fault_of_the_machine(nvml, function, arguments):
    nvml[function][arguments] = pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)
    with pytest.raises(MachineError, match="GPU is lost"):
        machine.describe_gpu()


@pytest.mark.parametrize(
    ("gpu", "reason", "operations", "said"),
    [
        (None, "NVML cannot read the GPU", None, ["NVML cannot read the GPU"]),
        (replace(H200, architecture="sm_120"), None, 10, ["tensor cores is not known"]),
        (replace(H200, architecture="sm_120"), None, None, []),
        (None, None, 10, []),
    ],
    ids=["no NVML", "unknown rate", "no operations", "a CPU"],
)
def test_a_limit_that_cannot_be_checked_is_a_warning(gpu, reason, operations, said):
    case = Case("default", work=WorkCounts(operations=operations))
    findings = judge_times(BENCHMARK, case, gpu, reason).findings
    assert [(f.code, f.severity) for f in findings] == [("limit_unchecked", "warning")] * len(said)
    assert all(words in f.message for words, f in zip(said, findings, strict=True))
