"""Notes whether a model tunes itself and what Triton chooses, and can turn Triton's tuning off."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from kernelgate._torch_compat import has_run_inductor, on_setting_cudnn_benchmark

_MODULE = "triton.runtime.autotuner"
_LONGEST_TILE = 8192
_CLOCK = re.compile(
    rb"elapsed_?time|perf_counter|do_bench|timeit|\btime\(\)|monotonic(_ns)?\(|chrono::",
    re.IGNORECASE,
)

_tuned = False


def watch_cudnn() -> None:
    on_setting_cudnn_benchmark(_note_tuning)


def has_tuned() -> bool:
    """Whether the model, or a library that it uses, may have chosen a kernel by timing several."""
    return _tuned or has_run_inductor()


def note_own_tuner(source: Path | None) -> None:
    """A candidate whose file reads a clock may have a tuner of its own."""
    if source:
        _note_tuning(bool(_CLOCK.search(source.read_bytes())))


def _note_tuning(tunes: bool) -> None:
    global _tuned
    _tuned |= bool(tunes)


def is_tuning_off() -> bool:
    return os.environ.get("KERNELGATE_AUTOTUNE") == "0"


def limit_autotuning() -> None:
    """Turns tuning off under `KERNELGATE_AUTOTUNE=0`, and in Triton's interpreter.

    The autotuner times its configurations on a GPU, so it fails without one even there.
    """
    interpreted = os.environ.get("TRITON_INTERPRET") == "1"
    if (interpreted or is_tuning_off()) and find_spec("triton"):
        _take_first_configuration()


@cache
def _take_first_configuration() -> None:
    from triton.runtime.autotuner import Autotuner

    prune = Autotuner.prune_configs

    def first(self: Any, arguments: dict[str, Any]) -> Any:
        return prune(self, arguments)[:1]

    # Triton's disk cache of timings is keyed on the pruned list, so a tuned run never reads these.
    Autotuner.prune_configs = first
    Autotuner._bench = lambda *args, **kwargs: [0.0]  # Triton 3.6 times even a single one


@contextmanager
def compiling_little() -> Iterator[None]:
    """Lets each Triton tuner take its first configuration for new keys, and forget that afterwards.

    A kernel is refused a very long tile, since its compile time grows faster than its length.
    """
    if not uses_triton():
        yield
        return
    tuner, kernel = sys.modules[_MODULE].Autotuner, sys.modules["triton.runtime.jit"].JITFunction
    tune, launch = tuner.run, kernel.run

    def tune_once(self: Any, *args: Any, **kwargs: Any) -> Any:
        prune = self.prune_configs
        own = {"cache": dict(self.cache), "cache_results": False}
        own |= {"prune_configs": lambda given: prune(given)[:1], "_bench": lambda *a, **k: [0.0]}
        with _replacing(self, own):
            return tune(self, *args, **kwargs)

    def launch_if_short(self: Any, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(self.arg_names, args, strict=False)) | kwargs
        for name in (one.name for one in self.params if one.is_constexpr):
            if type(n := given.get(name)) is int and n > _LONGEST_TILE and n.bit_count() == 1:
                raise NotImplementedError(f"kernelgate does not wait for {name}={n} to compile")
        return launch(self, *args, **kwargs)

    with _replacing(tuner, {"run": tune_once}), _replacing(kernel, {"run": launch_if_short}):
        yield


@contextmanager
def _replacing(owner: object, values: Mapping[str, Any]) -> Iterator[None]:
    before = dict(vars(owner))
    for name, value in values.items():
        setattr(owner, name, value)
    try:
        yield
    finally:
        for name in (name for name in values if vars(owner).get(name) is values[name]):
            if name in before:
                setattr(owner, name, before[name])
            else:
                delattr(owner, name)


def uses_triton() -> bool:
    return _MODULE in sys.modules


@contextmanager
def noting_choices(chosen: dict[tuple[int, int], tuple[Any, Any]]) -> Iterator[None]:
    """Adds each tuner that runs inside the block, with the configuration that it then launches.

    The configurations that it only times do not count, since nothing looks at their results.
    """
    if not uses_triton():
        yield
        return
    tuner = sys.modules[_MODULE].Autotuner
    usual = tuner.run

    def run(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = usual(self, *args, **kwargs)
        with suppress(AttributeError):
            if not kwargs.get("warmup"):  # which only compiles
                chosen[id(self), id(self.best_config)] = self, self.best_config
                _note_tuning(len(self.configs) > 1 and not is_tuning_off())
        return result

    tuner.run = run
    try:
        yield
    finally:
        if tuner.run is run:  # or the candidate has put its own function around this one
            tuner.run = usual


def tuners_among(names: Mapping[str, Any]) -> Iterator[Any]:
    """Yields the tuners that are defined in the module with these globals."""
    module = sys.modules[_MODULE]
    for value in list(names.values()):
        while issubclass(type(value), module.Heuristics):
            value = value.fn
        if issubclass(type(value), module.Autotuner) and value.base_fn.__globals__ is names:
            yield value


def configuration_name(tuner: Any, configuration: Any) -> str:
    code, values = tuner.base_fn.__code__, configuration.all_kwargs().items()
    settings = (f"{name}={value}" for name, value in values if (name, value) != ("num_ctas", 1))
    return f"{Path(code.co_filename).name}:{code.co_name}({', '.join(settings)})"
