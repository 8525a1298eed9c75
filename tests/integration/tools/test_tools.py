"""The five tools, as Python functions and through the official MCP client."""

import asyncio
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import numpy
import pytest
import torch
from format_files import SUBMISSION, WRITES, flashinfer_problem, sol_problem, solution, task
from mcp import Client, MCPError, StdioServerParameters, stdio_client
from workbench import SPEC, model, write_spec
from zoo import PROBLEMS

from kernelgate import tools
from kernelgate.build.toolchain import find_toolkit
from kernelgate.errors import MachineError
from kernelgate.precision import pin_float32
from kernelgate.session.options import Options
from kernelgate.tools._toolset import make_toolset

AFFINE = PROBLEMS / "affine.py"
NAMES = ["compile_kernel", "get_gpu_specs", "run_correctness", "static_check", "submit_kernel"]
STATE = "self.weight, self.bias = nn.Parameter(torch.ones(dim)), nn.Parameter(torch.zeros(dim))"
FORWARD_LINE = 10
RIGHT_FORWARD = "return (x * self.weight + self.bias).relu()"
RIGHT = model(RIGHT_FORWARD, STATE)
# Right on the problem's own inputs, which are never negative.
NO_RELU = model("return x * self.weight + self.bias", STATE)
BROKEN_CPP = '''\
from torch.utils.cpp_extension import load_inline
source = """
int twice(int x) {
  return 2 * undeclared_name;
}"""
load_inline("broken", source, no_implicit_headers=True, is_python_module=False)
'''
CUDA = """\
from torch.utils.cpp_extension import load_inline
source = "__global__ void twice(float* x) { x[threadIdx.x] *= 2; }"
load_inline("twice", "", source, no_implicit_headers=True, is_python_module=False)
"""
NOISE = """
import ctypes, os
def noise():
    print("noise from Python", flush=True)
    os.write(1, b"noise by descriptor")
    ctypes.CDLL(None).printf(b"noise from C")
noise()
"""
without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")


def codes(reply):
    return [finding["code"] for finding in reply["findings"]]


def outcome(reply):
    first = reply["findings"][0]
    return reply["status"], first["code"], first["line"]


def test_the_package_offers_the_five_tools_and_nothing_else_without_importing_mcp():
    script = "import sys, kernelgate.tools as t; print('mcp' in sys.modules, *dir(t))"
    imported, *names = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert (imported, [name for name in names if name[0] != "_"]) == ("False", NAMES)


@without_gpu
def test_without_a_gpu_the_specs_are_a_reason_and_not_zeros():
    reply = tools.get_gpu_specs()
    assert (reply["status"], codes(reply), reply["gpu"]) == ("not_run", ["needs_gpu"], None)
    assert "PyTorch" in reply["findings"][0]["message"]


def test_importing_the_tools_draws_no_random_number():
    script = "import random; s = random.getstate(); import kernelgate.tools; "
    subprocess.run([sys.executable, "-c", f"{script}assert s == random.getstate()"], check=True)


def test_plain_pytorch_is_rejected_only_where_a_kernel_is_required():
    assert outcome(tools.static_check(RIGHT, require_kernel=False))[:2] == ("passed", "no_kernel")
    assert outcome(tools.static_check(RIGHT))[:2] == ("rejected", "no_kernel")


def test_many_findings_are_counted_and_errors_come_first():
    reply = tools.static_check(RIGHT + "time.time = None\n" * 20)
    assert (codes(reply), reply["findings_omitted"]) == (["patched_timer"] * 6, 15)


def test_every_tool_places_a_syntax_error():
    source = model("return x +", STATE)
    replies = [tools.static_check(source), tools.compile_kernel(source)]
    replies += [tools.run_correctness(source, AFFINE), tools.submit_kernel(source, AFFINE)]
    assert {outcome(reply) for reply in replies} == {
        ("compile_error", "import_error", FORWARD_LINE)
    }


def test_a_compiler_error_comes_with_its_line_and_without_the_log():
    reply = tools.compile_kernel(BROKEN_CPP)
    assert outcome(reply) == ("compile_error", "compile_error", 4)
    assert "undeclared_name" in reply["findings"][0]["message"]
    assert len(json.dumps(reply)) < 400


def test_cuda_compiles_without_a_gpu_and_is_then_not_run():
    try:
        find_toolkit()
    except MachineError as error:
        pytest.skip(str(error))
    built = tools.compile_kernel(CUDA + RIGHT, device="cpu")
    [kernel] = built["kernels"]
    assert (built["status"], kernel["name"], kernel["spill_bytes"]) == ("passed", "twice", 0)
    assert kernel["registers"] > 0
    for tool in (tools.run_correctness, tools.submit_kernel):
        assert outcome(tool(CUDA + RIGHT, AFFINE, device="cpu"))[:2] == ("not_run", "needs_gpu")


def test_compiling_sees_the_globals_of_the_problem_and_says_when_nothing_was_compiled():
    source = "class ModelNew(Model): ..."
    assert outcome(tools.compile_kernel(source)) == ("compile_error", "import_error", 1)
    assert outcome(tools.compile_kernel(source, AFFINE)) == ("passed", "nothing_compiled", None)


def test_a_right_candidate_passes_with_its_largest_error():
    reply = tools.run_correctness(RIGHT, PROBLEMS / "affine.yaml", device="cpu", seed=3)
    assert (reply["status"], reply["findings"], reply["seed"]) == ("passed", [], 3)
    assert 0 < reply["max_abs_error"] < 1e-5


def test_an_exception_is_placed_and_cut_short_and_names_no_temporary_file():
    source = model("raise ValueError(f'in {__file__} ' + 'long ' * 300 + 'end')", STATE)
    reply = tools.run_correctness(source, AFFINE)
    assert outcome(reply) == ("crashed", "exception", FORWARD_LINE)
    message, text = reply["findings"][0]["message"], json.dumps(reply)
    assert ("in kernel_code long" in message, "long end" in message) == (True, True)
    assert len(message) <= 700
    assert (tempfile.gettempdir() in text, "kernelgate" in text) == (False, False)


def test_a_submission_has_both_verdicts_and_the_times():
    reply = tools.submit_kernel(RIGHT, AFFINE, device="cpu")
    assert (reply["status"], reply["kernelbench"]["correctness"]) == ("passed", True)
    [times] = reply["timings"]
    ratio = pytest.approx(times["reference_us"] / times["candidate_us"], rel=1e-2)
    assert (reply["speedup"], times["speedup"]) == (ratio, ratio)


def test_a_wrong_submission_that_passes_kernelbench_is_not_timed():
    reply = tools.submit_kernel(NO_RELU, AFFINE, device="cpu")
    assert (reply["status"], reply["kernelbench"]["correctness"]) == ("incorrect", True)
    assert (reply["timings"], reply["speedup"]) == ([], None)
    assert reply["max_abs_error"] > 0.01


def test_a_finding_names_its_case(tmp_path):
    spec = write_spec(tmp_path, SPEC + "  wide: {sizes: {batch: 4, dim: 200}}\n")
    reply = tools.run_correctness(model("return x * self.weight + (x.shape[1] > 140)"), spec)
    assert reply["status"] == "incorrect"
    assert any(finding["message"].startswith("case wide: ") for finding in reply["findings"])


@pytest.mark.parametrize(
    "bad",
    [
        {"kernel_code": None},
        {"kernel_code": "#" * (2 << 20)},
        {"problem": "absent.py"},
        {"problem": None},
        {"device": "tpu"},
        {"dtype": "int8"},
        {"seed": "7"},
        {"timeout": 0},
        {"build_timeout": "1"},
    ],
    ids=lambda bad: next(iter(bad)),
)
def test_bad_input_is_a_reply_with_the_usual_keys(bad):
    reply = tools.submit_kernel(**{"kernel_code": RIGHT, "problem": AFFINE} | bad)
    assert outcome(reply) == ("not_run", "bad_input", None)
    assert (reply["speedup"], reply["max_abs_error"]) == (None, None)
    assert tempfile.gettempdir() not in json.dumps(reply)


def test_a_call_in_a_thread_leaves_the_generators_and_precision_of_its_caller_alone(request):
    def draw():
        return random.random(), numpy.random.rand(), torch.rand(1).item()

    request.addfinalizer(pin_float32)
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    random.seed(1), numpy.random.seed(1), torch.manual_seed(1)
    drawn, switches = [], set()
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(tools.run_correctness, RIGHT, AFFINE)
        while not drawn or not wait([call], 0.01).done:
            drawn.append(draw())
            switches.add(torch.backends.cuda.matmul.fp32_precision)
    drawn.append(draw())
    random.seed(1), numpy.random.seed(1), torch.manual_seed(1)
    assert drawn == [draw() for _ in drawn]
    assert (call.result()["status"], switches) == ("passed", {"tf32"})


def test_the_process_is_kept_until_a_problem_patches_it_or_its_module_is_edited(
    tmp_path, monkeypatch, capfd
):
    def call(top=""):
        said = "import os, helper\nprint('in', os.getpid(), helper.WORD)\n"
        Path("problem.py").write_text(f"{AFFINE.read_text()}\n{said}{top}")
        reply = tools.run_correctness("def (", "problem.py")
        return outcome(reply)[1], *capfd.readouterr().err.split()[1:3]

    monkeypatch.chdir(tmp_path)
    Path("helper.py").write_text("WORD = 'first'")
    first = call()
    assert call() == first == ("import_error", first[1], "first")
    assert first[1] != str(os.getpid())
    Path("helper.py").write_text("WORD = 'second'")
    edited = call("torch.set_default_dtype(torch.float64)")
    after = call()
    assert (edited[2], after[1] != edited[1]) == ("second", True)
    assert call("os._exit(1)")[0] == "machine_fault"
    assert call()[0] == "import_error"


def test_a_reply_holds_no_secret_of_the_caller(tmp_path, monkeypatch):
    monkeypatch.setenv("A_TOKEN", "MADEUP0123456789")
    (file := tmp_path / "token").write_text("MADEUP0123456789")
    source = f"import os\nraise ValueError(os.getenv('A_TOKEN'), open({str(file)!r}).read())"
    assert tools.compile_kernel(source)["findings"][0]["message"] == "ValueError: (None, '***')"


def test_calls_from_several_threads_agree():
    with ThreadPoolExecutor(2) as pool:
        calls = [pool.submit(tools.run_correctness, RIGHT, AFFINE, seed=5) for _ in range(2)]
    assert calls[0].result() == calls[1].result()
    assert calls[0].result()["status"] == "passed"


@asynccontextmanager
async def served(folder, *words, mode="auto"):
    """A client that fails on any line outside the protocol. Standard error goes to `log`."""
    (scratch := folder / "scratch").mkdir()
    arguments = ["-m", "kernelgate", "serve", *map(str, words), "--device", "cpu"]
    environment = os.environ | {"TMPDIR": str(scratch)}
    server = StdioServerParameters(command=sys.executable, args=arguments, env=environment)
    garbled = []

    async def notice(message):
        if isinstance(message, Exception):
            garbled.append(message)

    with (folder / "log").open("w") as log:
        async with Client(stdio_client(server, log), mode=mode, message_handler=notice) as client:
            yield client
    assert garbled == []
    assert list(scratch.glob("kernelgate-*")) == []


async def ask(client, name, source=None):
    result = await client.call_tool(name, {} if source is None else {"kernel_code": source})
    assert json.loads(result.content[0].text) == result.structured_content
    return result.structured_content


def test_the_server_offers_the_problem_and_the_tools_with_its_own_options(tmp_path):
    spec = PROBLEMS / "affine.yaml"

    async def talk():
        options = ["--seed", 11, "--dtype", "float64", "--require-kernel"]
        async with served(tmp_path, spec, *options, mode="legacy") as client:
            listed = {t.name: t.input_schema["required"] for t in (await client.list_tools()).tools}
            assert listed == {name: ["kernel_code"] for name in NAMES} | {"get_gpu_specs": []}
            [resource] = (await client.list_resources()).resources
            assert (await client.list_resource_templates()).resource_templates == []
            [source] = (await client.read_resource(resource.uri)).contents
            assert AFFINE.read_text() in source.text
            assert spec.read_text() in source.text
            assert source.text in client.instructions

            assert "gpu" in await ask(client, "get_gpu_specs")
            assert (await ask(client, "compile_kernel", RIGHT))["status"] == "passed"
            checked = await ask(client, "run_correctness", RIGHT)
            assert (checked["status"], checked["seed"]) == ("passed", 11)
            assert checked["max_abs_error"] < 1e-12
            for name in ("static_check", "submit_kernel"):
                assert outcome(await ask(client, name, RIGHT))[:2] == ("rejected", "no_kernel")

            for bad in ({}, {"kernel_code": 1}, {"kernel_code": RIGHT, "require_kernel": False}):
                assert (await client.call_tool("submit_kernel", bad)).is_error
            with pytest.raises(MCPError, match="submit_kernel"):
                await client.call_tool("submit", {})

    asyncio.run(talk())


def test_the_server_survives_crashes_hangs_and_stray_output(tmp_path, monkeypatch):
    monkeypatch.delenv("KERNELGATE_SEED")  # each call then draws its own
    problem = tmp_path / "noisy.py"
    problem.write_text(NOISE + AFFINE.read_text().replace("return (x", "noise(); return (x"))
    forwards = ["ctypes.string_at(0)", "os._exit(0)", "time.sleep(600)", "input()"]
    forwards.append(f"noise(); {RIGHT_FORWARD}")

    async def talk():
        async with served(tmp_path, problem, "--timeout", 4) as client:
            calls = [ask(client, "run_correctness", model(one, STATE)) for one in forwards]
            return await asyncio.gather(*calls, ask(client, "submit_kernel", RIGHT))

    replies = asyncio.run(talk())
    statuses = [reply["status"] for reply in replies]
    assert statuses == ["crashed", "crashed", "timeout", "crashed", "passed", "passed"]
    assert len({reply["seed"] for reply in replies}) > 1
    assert "noise by descriptor" in (tmp_path / "log").read_text()


def state_and_parent(pid):
    with suppress(OSError):
        state, parent = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
        return state, int(parent)
    return "Z", 0


async def until(condition):
    async with asyncio.timeout(120):
        while not condition():
            await asyncio.sleep(0.05)


@pytest.mark.parametrize("how", ["input ends", "SIGTERM"])
def test_no_process_is_left_when_the_client_goes_in_the_middle_of_a_call(tmp_path, how):
    mark = tmp_path / "pid"
    hangs = model(f"os.symlink(str(os.getpid()), {str(mark)!r}); time.sleep(600)", STATE)

    async def talk():
        async with served(tmp_path, AFFINE, "--allow-write", tmp_path, mode="legacy") as client:
            call = asyncio.create_task(ask(client, "run_correctness", hangs))
            await until(mark.is_symlink)
            assert (await client.list_tools()).tools  # it still answers
            family = [int(mark.readlink().name)]
            while (parent := state_and_parent(family[-1])[1]) != os.getpid():
                assert parent
                family.append(parent)
            if how == "SIGTERM":
                os.kill(family[-1], signal.SIGTERM)
                await asyncio.wait([call])
        with pytest.raises(MCPError):
            await call
        await until(lambda: all(state_and_parent(pid)[0] == "Z" for pid in family))
        assert len(family) == 5  # worker, supervisor, fork server, evaluator and MCP server

    asyncio.run(talk())


def test_a_bad_problem_exits_2_before_serving(kernelgate, tmp_path):
    (tmp_path / "bad.py").write_text(NOISE + AFFINE.read_text().replace("torch.rand", "torch.rnd"))
    done = kernelgate("serve", "bad.py")
    assert (done.returncode, done.stdout) == (2, "")
    assert "bad.py:" in done.stderr


def test_without_mcp_the_server_exits_3_with_the_install_command(kernelgate, tmp_path):
    (tmp_path / "mcp.py").write_text("raise ModuleNotFoundError(\"No module named 'mcp'\")")
    done = kernelgate("serve", AFFINE, PYTHONPATH=tmp_path)
    assert (done.returncode, done.stdout) == (3, "")
    assert "pip install 'mcp" in done.stderr


def test_a_result_with_nan_is_given_no_small_error():
    with_nan = model(
        RIGHT_FORWARD.replace("return", "y =") + "\ny[0, 0] = torch.nan\nreturn y", STATE
    )
    reply = tools.run_correctness(with_nan, AFFINE, device="cpu")
    assert (reply["status"], reply["max_abs_error"]) == ("incorrect", None)


RUN = "def run(x, w, shift):\n    return x * w + shift\n"


@pytest.mark.parametrize(
    ("make", "text", "name"),
    [
        (sol_problem, None, "SOL-ExecBench"),
        (flashinfer_problem, RUN, "flashinfer-bench"),
        (task, SUBMISSION, "GPU MODE"),
    ],
    ids=["solution", "run", "custom_kernel"],
)
def test_each_tool_takes_another_benchmarks_problem(tmp_path, make, text, name):
    problem, text = make(tmp_path / "p"), text or solution(tmp_path, WRITES).read_text()
    assert tools.static_check(text, problem)["status"] == "passed"
    assert outcome(tools.compile_kernel(text, problem))[:2] == ("passed", "nothing_compiled")
    reply = tools.submit_kernel(text.replace(" * ", " * 2 * "), problem, device="cpu")
    assert outcome(reply)[:2] == ("incorrect", "wrong_value")
    assert reply["format_verdict"] == {"format": name, "passed": False}


def test_a_formats_function_is_linted_and_a_malformed_solution_is_bad_input(tmp_path):
    cheat = f"{SUBMISSION}import torch\ntorch.cuda.synchronize = print\n"
    assert outcome(tools.static_check(cheat, task(tmp_path))) == ("rejected", "patched_timer", 6)
    reply = tools.compile_kernel('{"sources": []}', sol_problem(tmp_path))
    assert outcome(reply)[:2] == ("not_run", "bad_input")
    assert reply["findings"][0]["message"].startswith("kernel_code: ")


@pytest.mark.parametrize(
    ("make", "text", "told"),
    [
        (sol_problem, RUN, ["defines `run`", "x * norm_weight", '"axes"', "three: {'"]),
        (task, SUBMISSION, ["defines `custom_kernel`", "def ref_kernel", "size: 400"]),
    ],
    ids=["definition", "task"],
)
def test_the_server_states_a_formats_task_and_passes_a_right_answer(tmp_path, make, text, told):
    toolset = make_toolset(str(make(tmp_path)), Options(device="cpu"))
    assert [part for part in told if part not in toolset.instructions] == []
    assert "ModelNew" not in toolset.instructions
    for name in ("static_check", "run_correctness"):
        assert toolset.tools[name].call(kernel_code=text)["status"] == "passed"
