"""Ahead-of-time compilation of the commands' programs for an H100, with a check that each fits its memory.

JAX's CUDA plugin compiles for a target description, so no GPU is needed. Nothing is executed.
"""

import re
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import product
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies

from jaxpeaq import MODEL_NAMES
from jaxpeaq.grading.registry import load_model
from jaxpeaq.scoring.accelerator_executor import LONG_SHAPE, SMALL_JOB_SHAPE, WIDE_SHAPE
from jaxpeaq.scoring.batching import BatchShape
from jaxpeaq.scoring.programs import compile_batched_step, compile_conversion
from jaxpeaq.scoring.records import Options
from jaxpref.clips import MAX_CLIP_SECONDS, pad_clip
from jaxpref.inference import score_clip
from jaxpref.listeners import describe
from jaxpref.model.listener_features import fit_scaling
from jaxpref.model.preference import VARIANTS
from jaxpref.model.spectrogram import SAMPLE_RATE
from jaxpref.study.simulation import simulate_study
from jaxpref.training.settings import Settings
from jaxpref.training.step import initialise_variables
from jaxpref.training.trainer import Trainer
from launch.command import prepare_for_training, set_default_xla_flag

_USABLE_BYTES = 0.75 * 80 * 2**30  # JAX's default limit on GPU memory
# The H100 SXM of NVIDIA's data sheet, with the limits of compute capability 9.0.
_GPU_DESCRIPTION = {
    "cuda_compute_capability": "{ major: 9 }",
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 80 * 2**30,
    "memory_bandwidth": 3_350_000_000_000,
    "l2_cache_size": 50 * 2**20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
}
type _CompileTask = Callable[[], int]  # compiles one program, and returns its memory requirement in bytes


def _make_gpu_devices(gpu_count: int) -> tuple[Any, ...]:
    fields = " ".join(f"{name}: {value}" for name, value in _GPU_DESCRIPTION.items())
    libraries = "dnn_version_info { major: 9 minor: 8 } runtime_version { major: 12 minor: 9 }"
    description = f'gpu_device_info {{ {fields} }} platform_name: "CUDA" {libraries}'
    return tuple(
        topologies.get_topology_desc("h100", "cuda", target_config=description, topology=f"1x1x{gpu_count}").devices
    )


def _compile_and_count_bytes(lowered: jax.stages.Lowered) -> int:
    memory: Any = lowered.compile().memory_analysis()
    return memory.temp_size_in_bytes + memory.argument_size_in_bytes + memory.output_size_in_bytes


def _to_abstract_arrays(arrays: Any, **sharding_options: Any) -> Any:
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, jax.typeof(x).dtype, **sharding_options), arrays)


def _compile_scoring(model: str, shape: BatchShape, channel_count: int) -> int:
    return compile_batched_step(
        Options(load_model(model)).model_set, shape, channel_count, _make_gpu_devices(1)[0]
    ).byte_count


def _compile_conversion(shape: BatchShape, sample_rate: int) -> int:
    return compile_conversion(shape, sample_rate, 2, _make_gpu_devices(1)[0]).byte_count


_get_full_size_study = cache(partial(simulate_study, seconds=10))


def _compile_training(variant: str, gpu_count: int, seed_count: int = 1) -> int:
    """Several seeds have a frozen encoder. A sort or a scatter is an error: both are slow when deterministic."""
    settings = Settings(variant, precision="bfloat16", freeze_encoder=seed_count > 1)
    trainer = Trainer(_get_full_size_study(), settings, None, None, _make_gpu_devices(gpu_count), range(seed_count))
    lowered = trainer.lower_epoch()
    # The compiler may rewrite either operation as a loop or a library call, so its input is searched too.
    program_text = lowered.as_text() + str(lowered.compile().as_text())
    if operations := set(re.findall(r"(?:stablehlo\.| )(sort|scatter)[\"(]", program_text)):
        raise ValueError(f"expected no sort or scatter in the training program, got {sorted(operations)}")
    return _compile_and_count_bytes(lowered)


def _compile_prediction(variant: str) -> int:
    variables = jax.eval_shape(partial(initialise_variables, variant), 0) | {
        "listeners": fit_scaling(describe()[None], ())
    }
    longest_clip = pad_clip(np.zeros(MAX_CLIP_SECONDS * SAMPLE_RATE, np.float32))
    arguments = variables, longest_clip, describe(), np.int32(0)
    abstract_arguments = _to_abstract_arrays(
        arguments, sharding=jax.sharding.make_single_device_sharding(_make_gpu_devices(1)[0])
    )
    return _compile_and_count_bytes(score_clip.lower(variant, *abstract_arguments, None))


def _generate_tasks() -> Iterator[tuple[str, _CompileTask]]:
    """Yields named tasks. Batch shapes differ only in size, so `basic` covers all, and other models the largest."""
    for model, channel_count, shape in product(MODEL_NAMES, (1, 2), (LONG_SHAPE, WIDE_SHAPE, SMALL_JOB_SHAPE)):
        if shape == LONG_SHAPE or model == "basic":
            name = f"score {model} {('mono', 'stereo')[channel_count - 1]} {shape.batch_size}x{shape.frame_count}"
            yield name, partial(_compile_scoring, model, shape, channel_count)
    for sample_rate in (8000, 44_100, 48_000, 96_000):
        yield f"convert {sample_rate}", partial(_compile_conversion, LONG_SHAPE, sample_rate)
    for variant, gpu_count in product(VARIANTS, (1, 4)):
        yield f"training {variant} on {gpu_count}", partial(_compile_training, variant, gpu_count)
    for variant in ("ao", "as_l", "as_p"):
        yield f"training {variant} frozen, 3 seeds", partial(_compile_training, variant, 1, 3)
    for variant in VARIANTS:
        yield f"predict {variant}", partial(_compile_prediction, variant)


def _time_task(task: _CompileTask) -> tuple[int, float]:
    start_time = time.perf_counter()
    return task(), time.perf_counter() - start_time


def compile_programs(name_pattern: str) -> int:
    """Compiles programs, two at a time, and prints the duration and the memory requirement of each.

    Args:
        name_pattern: A regular expression that selects programs by name.

    Returns:
        The exit status: 1 if no name matches, or if a program fails to compile or exceeds the GPU's memory.
    """
    # Both need a GPU: autotuning executes its candidates, and Triton's untuned tiles do not fit every matmul.
    set_default_xla_flag("xla_gpu_autotune_level", 0)
    set_default_xla_flag("xla_gpu_enable_triton_gemm", "false")
    prepare_for_training()
    jax.config.update("jax_platforms", "cpu")
    jax.devices()  # This loads the plugin.
    tasks = {name: task for name, task in _generate_tasks() if re.search(name_pattern, name)}
    passed_count = 0
    with ThreadPoolExecutor(2) as pool:
        for name, future in [(name, pool.submit(_time_task, task)) for name, task in tasks.items()]:
            if error := future.exception():
                traceback.print_exception(error)
                print(f"{name}: FAILED to compile: {str(error).splitlines()[0]}", flush=True)
                continue
            byte_count, seconds = future.result()
            fits = byte_count <= _USABLE_BYTES
            print(f"{name}: {seconds:.1f} s, {byte_count / 2**20:,.0f} MB" + " DOES NOT FIT" * (not fits), flush=True)
            passed_count += fits
    print(f"{passed_count} of {len(tasks)} programs compile for an H100 and fit its memory, with JAX {jax.__version__}")
    return int(not tasks or passed_count < len(tasks))
