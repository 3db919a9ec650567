"""Compilation of the executors' programs, each once for a process, and through the caches on disk."""

import hashlib
import logging
import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import export

from jaxpeaq.grading.model_set import ModelSet
from jaxpeaq.ops.backends import ACCELERATOR, CPU, use_backend
from jaxpeaq.scoring.batching import BatchShape
from jaxpeaq.scoring.conversion import build_conversion
from jaxpeaq.scoring.program_cache import load_or_trace
from jaxpeaq.scoring.tracing import Traceable, build_batched_step, build_shared_reference_step

LOGGER = logging.getLogger(__name__)
COMPILER_OPTIONS: dict[str, dict[str, Any]] = {
    # The workers already keep every core busy, so splitting one step across threads only adds spinning.
    "cpu": {
        "xla_cpu_multi_thread_eigen": False,
        "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
        "xla_cpu_enable_concurrency_optimized_scheduler": False,
        "xla_cpu_prefer_vector_width": 512,
        "xla_backend_optimization_level": 3,  # whatever XLA_FLAGS says: these are compiled once, and then cached
    },
    "cuda": {
        # Autotuning the matrix multiplications takes longer than most corpora, and makes one run differ from the next.
        "xla_gpu_autotune_level": 0,
        "xla_gpu_enable_triton_gemm": False,
        # The search for these fusions' tiles triples the time of the fusion pass, and saves only a few small kernels.
        "xla_disable_hlo_passes": "triton-softmax-rewriter",
    },
}
_LOWERING_PLATFORMS = {"gpu": "cuda"}  # a device's platform -> JAX's name for it in a lowered program


class Program(NamedTuple):
    run: Any  # `tracing.py` and `conversion.py` describe the arguments
    arguments: list[jax.ShapeDtypeStruct]
    byte_count: int  # of the device's memory that one call needs; not counted on a CPU

    def allocate_arguments(self, *, skip: int) -> list[Any]:
        """Returns zeros for each argument, except None at the index `skip`."""
        return [None if index == skip else np.zeros(x.shape, x.dtype) for index, x in enumerate(self.arguments)]


@cache
def _compute_model_set_digest(model_set: ModelSet) -> str:
    """Returns a SHA-256 digest that changes with the models' weights and with any of this package's code."""
    description = f"{model_set.definition}{model_set.output_names}{model_set.timeline_names}"
    return hashlib.sha256(f"{description}{_compute_source_digest()}".encode()).hexdigest()


@cache
def _compute_source_digest() -> str:
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(Path(__file__).parents[1].rglob("*.py"))))).hexdigest()


def _compile_once[**Arguments](function: Callable[Arguments, Program]) -> Callable[Arguments, Program]:
    """As `functools.cache`, but a second thread with the same arguments waits for the first one's result."""
    cached: Any = cache(function)
    locks: dict[object, threading.Lock] = defaultdict(threading.Lock)

    @wraps(function)
    def get_program(*arguments: Arguments.args, **options: Arguments.kwargs) -> Program:
        with locks[arguments]:
            return cached(*arguments, **options)

    return get_program


@_compile_once
def compile_shared_reference_step(model_set: ModelSet, channel_count: int, dtype: np.dtype, device: Any) -> Program:
    """Compiles the function of `build_shared_reference_step`.

    Args:
        model_set: the models to score with.
        channel_count: of both signals.
        dtype: of the samples in the staging buffer, int16 or float32.
        device: a CPU.

    Returns:
        The compiled program.
    """
    build = partial(build_shared_reference_step, model_set, channel_count, dtype)
    return _compile_program(f"{_compute_model_set_digest(model_set)}{channel_count}{dtype}", build, CPU, device)


@_compile_once
def compile_batched_step(model_set: ModelSet, shape: BatchShape, channel_count: int, device: Any) -> Program:
    """Compiles the function of `build_batched_step`.

    Args:
        model_set: the models to score with.
        shape: of one call.
        channel_count: of both signals.
        device: to compile for.

    Returns:
        The compiled program. Its first argument, the state table, is donated.
    """
    build = partial(build_batched_step, model_set, shape, channel_count)
    return _compile_program(
        f"{_compute_model_set_digest(model_set)}{shape}{channel_count}", build, ACCELERATOR, device, donated=(0,)
    )


@_compile_once
def compile_conversion(shape: BatchShape, sample_rate: int, channel_count: int, device: Any) -> Program:
    """Compiles the function of `build_conversion`.

    Args:
        shape: of one call.
        sample_rate: of the input, in Hz.
        channel_count: of the output.
        device: to compile for.

    Returns:
        The compiled program.
    """
    build = partial(build_conversion, shape, sample_rate, channel_count)
    return _compile_program(f"{_compute_source_digest()}{build.args}", build, ACCELERATOR, device)


def _compile_program(
    name: str, build: Callable[[], Traceable], backend: str, device: Any, donated: tuple[int, ...] = ()
) -> Program:
    platform = _LOWERING_PLATFORMS.get(device.platform, device.platform)

    def trace_program() -> export.Exported:
        LOGGER.info("Compiling a scoring program. Later runs load it from the cache.")
        function, arguments = build()
        return export.export(jax.jit(function), platforms=[platform])(*arguments)

    with use_backend(backend):
        traced = load_or_trace(f"{name}{platform}{backend}", trace_program)
    if platform == "cpu":  # JAX loads SciPy's LAPACK for a program that says so, which takes 0.12 s. These need none.
        traced = replace(traced, platforms=("host",), disabled_safety_checks=(export.DisabledSafetyCheck.platform(),))
    sharding = jax.sharding.make_single_device_sharding(device)
    arguments = [jax.ShapeDtypeStruct(value.shape, value.dtype, sharding=sharding) for value in traced.in_avals]
    compiled = jax.jit(traced.call, donate_argnums=donated).lower(*arguments).compile(COMPILER_OPTIONS.get(platform))
    if backend == CPU:
        return Program(compiled, arguments, 0)
    memory: Any = compiled.memory_analysis()
    byte_count = memory.temp_size_in_bytes + memory.argument_size_in_bytes + memory.output_size_in_bytes
    return Program(compiled, arguments, byte_count)
