"""Properties that every bundled operator must have."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from invariant import VIEWS
from operators import ARGS, INVARIANT, PROBABILISTIC
from torch.profiler import ProfilerActivity, profile

from kernelgate import ops
from kernelgate.problem.tensors import flatten

TRAINED = ARGS.keys() - {"importance_sampling"}
OF_ROWS = INVARIANT.keys() - {"matmul", "attention"}
SMALL = {
    "attention": (1, 300, 128),
    "dirichlet_multinomial": (512, 256),
    "importance_sampling": (4096, 16, 3),
    "mixture_reparam": (512, 4, 64),
    "matmul": (16, 4096, 4096),
} | dict.fromkeys(OF_ROWS, (8, 4096))
LARGE = {
    "attention": (8, 4099, 128),
    "dirichlet_multinomial": (65536, 1024),
    "importance_sampling": (1 << 22, 16, 3),
    "mixture_reparam": (65536, 8, 128),
    "matmul": (4096, 4096, 4096),
} | dict.fromkeys(OF_ROWS, (512, 131072))

every_operator = pytest.mark.parametrize("name", ARGS)


def run(name, args, function=None, seed=1):
    """The outputs, and then the gradients if the operator has any."""
    if seed is not None:
        torch.manual_seed(seed)
    leaves = [arg.detach().requires_grad_(name in TRAINED) for arg in args]
    outputs = flatten((function or getattr(ops, name))(*leaves))
    if name in TRAINED:
        outputs += torch.autograd.grad(sum(output.sum() for output in outputs), leaves)
    return [output.detach() for output in outputs]


def assert_same_bits(first, second):
    for a, b in zip(first, second, strict=True):
        torch.testing.assert_close(a, b, atol=0, rtol=0)


@every_operator
@pytest.mark.parametrize("view", VIEWS)
def test_any_view_gives_the_same_result(name, view):
    args = ARGS[name]()
    expected = run(name, args)
    for index, arg in enumerate(args):
        viewed = [*args[:index], VIEWS[view](arg).copy_(arg), *args[index + 1 :]]
        torch.testing.assert_close(run(name, viewed), expected, atol=1e-5, rtol=1e-5)


@every_operator
def test_runs_are_bitwise_the_same(name):
    args = ARGS[name](*LARGE[name])
    first = run(name, args)
    for _ in range(5):
        assert_same_bits(run(name, args), first)


@every_operator
def test_it_runs_on_the_current_stream(name):
    args = ARGS[name]()
    expected, late = run(name, args), [torch.zeros_like(arg) for arg in args]
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        for target, arg in zip(late, args, strict=True):
            target.copy_(arg)
        got = run(name, late)
    torch.cuda.synchronize()
    assert_same_bits(got, expected)


@every_operator
def test_a_cuda_graph_replays_it_on_new_values(name):
    args = ARGS[name]()
    run(name, args)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = run(name, args, seed=None)
    for arg, fresh in zip(args, ARGS[name](), strict=True):
        arg.copy_(fresh)
    torch.manual_seed(1)
    graph.replay()
    first = [tensor.clone() for tensor in captured]
    assert_same_bits(first, run(name, args))
    graph.replay()
    assert torch.equal(captured[0], first[0]) == (name != "mixture_reparam")


@pytest.mark.parametrize("name", INVARIANT)
def test_compiled_it_gives_the_same_bits_and_close_gradients(name):
    compiled = torch.compile(getattr(ops, name), fullgraph=True, dynamic=True)
    for sizes in ((), SMALL[name]):
        args = ARGS[name](*sizes)
        got, expected = run(name, args, compiled), run(name, args)
        assert_same_bits(got[:1], expected[:1])
        torch.testing.assert_close(got[1:], expected[1:])


@pytest.mark.parametrize("name", PROBABILISTIC)
def test_it_compiles_as_one_graph(name):
    compiled = torch.compile(getattr(ops, name), fullgraph=True, dynamic=True)
    for sizes in ((), SMALL[name]):
        args = ARGS[name](*sizes)
        with torch._inductor.config.patch(fallback_random=True):
            assert_same_bits(run(name, args, compiled), run(name, args))


def test_a_compiled_draw_is_fresh_and_follows_the_seed():
    name, compiled = "mixture_reparam", torch.compile(ops.mixture_reparam, fullgraph=True)
    args = ARGS[name]()
    first, second = run(name, args, compiled), run(name, args, compiled, seed=None)
    assert not torch.equal(first[0], second[0])
    assert_same_bits(run(name, args, compiled), first)


@every_operator
@pytest.mark.filterwarnings("ignore:.*Profiler clears events")
def test_a_small_case_takes_at_most_two_launches(name):
    args = ARGS[name](*SMALL[name])
    getattr(ops, name)(*args)
    with profile(activities=[ProfilerActivity.CUDA]) as recorded:
        getattr(ops, name)(*args)
        torch.cuda.synchronize()
    launches = [event.name for event in recorded.events() if event.device_type.name == "CUDA"]
    assert 1 <= len(launches) <= 2, launches


@pytest.mark.parametrize("name", PROBABILISTIC)
def test_no_temporary_is_the_size_of_the_input(name):
    args = ARGS[name](*LARGE[name])
    args[0] = VIEWS["misaligned"](args[0]).copy_(args[0])
    torch.cuda.reset_peak_memory_stats()
    results = run(name, args)
    extra = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    # Autograd may hold one more tensor of an output's size.
    assert extra <= results[0].nbytes + args[0].nbytes // 32


@pytest.mark.parametrize("name", [*PROBABILISTIC, "matmul", "layer_norm", "rms_norm"])
def test_an_argument_on_another_device_is_refused(name):
    *args, last = ARGS[name]()
    with pytest.raises(RuntimeError, match="same device"):
        getattr(ops, name)(*args, last.cpu())


@pytest.mark.parametrize("name", sorted(TRAINED & {*PROBABILISTIC, "rms_norm"}))
def test_a_second_derivative_is_refused(name):
    args = [arg.requires_grad_() for arg in ARGS[name]()]
    output = flatten(getattr(ops, name)(*args))[0]
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(output.sum(), args[0], create_graph=True)


@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "initcheck", "synccheck"])
def test_compute_sanitizer_finds_nothing(tool):
    if not shutil.which("compute-sanitizer"):
        pytest.skip("compute-sanitizer is not installed")
    here = Path(__file__).parent
    options = [f"--tool={tool}", "--error-exitcode=1", "--print-limit=5", "--show-backtrace=device"]
    command = ["compute-sanitizer", *options, sys.executable]
    # Without the caching allocator, each tensor ends where its allocation does.
    path = os.pathsep.join(sys.path)
    env = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1", "PYTHONPATH": path}
    done = subprocess.run(
        [*command, here / "every_path.py"], env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    assert "every path ran" in done.stdout
