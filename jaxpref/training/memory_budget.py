"""Batch shapes that keep a step within its memory budget.

A step's memory grows with the number of frames that it encodes. Training stays within the budget by using excerpts,
and evaluation by encoding fewer full-length clips per step.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxpeaq import InputError
from jaxpeaq.ops.backends import CPU, get_backend, get_default_device
from jaxpref.memory import require_memory
from jaxpref.model.spectrogram import HOP_SAMPLES, MEL_BIN_COUNT, SAMPLE_RATE
from jaxpref.study.batches import Batcher
from jaxpref.study.study import Study
from jaxpref.training.epoch import Stages
from jaxpref.training.settings import Settings, get_default_step_seconds

GROUPS_PER_BATCH = 3
FRAME_RATE = SAMPLE_RATE // HOP_SAMPLES
_BYTES_PER_FRAME = 120_000  # of the encoder, with its gradient, on a CPU
_PARALLEL_PATH_MEMORY_FRACTION = 1 / 24  # of the encoder's memory, for each head input in A+S-P's small CNN
_MIN_EXCERPT_FRAMES = FRAME_RATE // 2
_MEL_BYTES_PER_FRAME = 4 * MEL_BIN_COUNT
_MAX_RESIDENT_CPU_BYTES, _MAX_RESIDENT_ACCELERATOR_BYTES = 256 << 20, 2 << 30  # of log-mels
_MAX_SEEDS_PER_GROUP = 32


def uses_cached_embeddings(settings: Settings) -> bool:
    """Returns whether `settings` allow one encoding per clip: the encoder is frozen and ignores the listener."""
    return settings.freeze_encoder and settings.variant != "as_e"


def get_resident_frame_limit(device: Any) -> int:
    """Returns the most log-mel frames that are stored on the JAX device `device`. A larger study is streamed."""
    byte_limit = _MAX_RESIDENT_CPU_BYTES if get_backend(device) == CPU else _MAX_RESIDENT_ACCELERATOR_BYTES
    return byte_limit // _MEL_BYTES_PER_FRAME


def _get_pair_cost(settings: Settings) -> float:
    """Costs are in units of the encoder's memory for one clip."""
    return 2 * _PARALLEL_PATH_MEMORY_FRACTION * (settings.variant == "as_p")


def _get_batch_cost(batcher: Batcher, settings: Settings) -> float:
    return batcher.max_input_count * batcher.runs_encoder + _get_pair_cost(settings) * batcher.batch_size


def _require_cpu_memory(study: Study, step_frame_count: float) -> None:
    if get_backend(device := get_default_device()) == CPU:
        study_frame_count = int(study.frame_counts.sum())
        mel_frame_count = study_frame_count + min(study_frame_count, get_resident_frame_limit(device))
        byte_count = step_frame_count * _BYTES_PER_FRAME + mel_frame_count * _MEL_BYTES_PER_FRAME
        require_memory(byte_count, "training", "lower --step_seconds or --batch_size")


def build_batchers(study: Study, settings: Settings, device_count: int) -> Stages[Batcher]:
    """Builds batchers whose steps fit in `settings.step_seconds`.

    Args:
        study: the answers and clips.
        settings: the run's settings.
        device_count: batches are padded to a multiple of this.

    Returns:
        The batcher of each stage. A+S-E has no encoding stage, since it encodes a clip again for each listener.

    Raises:
        InputError: if a step cannot fit in the budget or in the machine's memory.
    """
    runs_encoder, is_early_fusion = not uses_cached_embeddings(settings), settings.variant == "as_e"
    # With no encoder to run, the paper's random batches cost no more than grouped ones.
    groups_per_batch = GROUPS_PER_BATCH if settings.batching == "grouped" and runs_encoder else None
    batcher = Batcher(study, settings.batch_size, groups_per_batch, is_early_fusion, device_count)
    head_batcher = replace(batcher, groups_per_batch=None, runs_encoder=False, needs_mel=settings.variant == "as_p")
    training_batcher = batcher if runs_encoder else head_batcher
    batch_cost, pair_cost = _get_batch_cost(training_batcher, settings), _get_pair_cost(settings)
    max_frame_count, frame_budget = batcher.max_frame_count, settings.step_seconds * FRAME_RATE or np.inf
    frame_count = int(min(max_frame_count, frame_budget / batch_cost)) if batch_cost else max_frame_count
    if frame_count < min(max_frame_count, _MIN_EXCERPT_FRAMES):
        raise InputError(
            f"--step_seconds={settings.step_seconds} leaves {frame_count / FRAME_RATE} s for each clip of a batch: "
            "raise it, or lower --batch_size"
        )
    _require_cpu_memory(study, batch_cost * frame_count)
    input_limit = int(min(max(frame_budget / max_frame_count, 2), 2 * settings.batch_size))
    pair_count = min(settings.batch_size, int(input_limit / pair_cost)) if pair_cost else settings.batch_size
    return Stages(
        replace(training_batcher, excerpt_frame_count=frame_count if frame_count < max_frame_count else None),
        None if is_early_fusion else replace(batcher, groups_per_batch=1, input_limit=input_limit),
        replace(batcher, input_limit=input_limit) if is_early_fusion else replace(head_batcher, batch_size=pair_count),
    )


def get_seed_group_size(study: Study, settings: Settings, seed_count: int, device: Any) -> int:
    """Selects the number of seeds that train together under `vmap`.

    Args:
        study: the answers and clips.
        settings: the runs' settings. Only runs with cached embeddings are grouped.
        seed_count: the number of seeds to train.
        device: the JAX device that trains them.

    Returns:
        The largest divisor of `seed_count` that fits the budget, so that all groups use one compiled program.
    """
    if not uses_cached_embeddings(settings):
        return 1
    max_size: float = _MAX_SEEDS_PER_GROUP
    if pair_cost := _get_pair_cost(settings):
        if study.frame_counts.sum() > get_resident_frame_limit(device):
            return 1
        frame_budget = FRAME_RATE * (settings.step_seconds or get_default_step_seconds())
        max_size = min(max_size, frame_budget / (pair_cost * settings.batch_size * study.frame_counts.max()))
    return max(size for size in range(1, int(max(max_size, 1)) + 1) if seed_count % size == 0)
