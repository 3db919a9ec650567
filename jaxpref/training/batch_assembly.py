"""Traceable assembly of a batch from its indices and from tables that are already on the device."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpref.model.preference import EncoderInputs, HeadInputs
from jaxpref.model.spectrogram import MEL_BIN_COUNT
from jaxpref.study.batches import PADDING_INDEX, BatchIndices
from jaxpref.study.study import Study


class ClipTable(NamedTuple):
    """The log-mel spectrograms of all clips of a study, or of those that one dispatch reads."""

    mel: Any  # [frames, 64]: the concatenated clips, and then at least the longest clip's length of padding
    start_frames: Any  # [clips], into `mel`
    frame_counts: Any  # [clips]
    groups: Any  # [clips], `Study.groups`


class FoldTables(NamedTuple):
    """The inputs that are standardised on a fold's training answers."""

    listeners: Any  # [listeners, 6]
    reference_features: Any  # [clips, 1 + measures], or None without references


class PreferenceBatch(NamedTuple):
    encoder_inputs: EncoderInputs
    head_inputs: HeadInputs  # the rows of all preferred clips, then those of all other clips


def build_clip_table(study: Study, clip_indices: np.ndarray, frame_capacity: int) -> ClipTable:
    """Concatenates clips on the host.

    Args:
        study: the clips.
        clip_indices: [clips to include], into `study.clips`.
        frame_capacity: at least their total length. It determines the table's shape.

    Returns:
        NumPy arrays.
    """
    mel = np.zeros((frame_capacity + study.frame_counts.max(), MEL_BIN_COUNT), np.float32)
    start_frames, offset = np.zeros(len(study.clips), np.int32), 0
    for index in clip_indices:
        start_frames[index], offset = offset, offset + study.frame_counts[index]
        mel[start_frames[index] : offset] = study.clips[index]
    return ClipTable(mel, start_frames, study.frame_counts, study.groups)


def gather_clips(clips: ClipTable, clip_indices: Array, length: int, excerpt_key: Array | None = None) -> EncoderInputs:
    """Reads clips, and crops those that are longer than `length`.

    Args:
        clips: on the device.
        clip_indices: [inputs], with `PADDING_INDEX` for an unused input.
        length: of the result, in frames. The frames past a clip's end are arbitrary, and the network masks them.
        excerpt_key: the PRNG key for the positions of excerpts, or None for each clip's start.

    Returns:
        Inputs without listeners, whose `noise_ids` are their groups.
    """
    clip_lengths = jnp.where(clip_indices == PADDING_INDEX, 0, clips.frame_counts[clip_indices])
    frame_counts, groups = jnp.minimum(clip_lengths, length), clips.groups[clip_indices]
    start_frames = clips.start_frames[clip_indices]
    if excerpt_key is not None:  # The clips of one group are cropped at the same relative position.
        positions = jax.vmap(lambda group: jax.random.uniform(jax.random.fold_in(excerpt_key, group)))(groups)
        start_frames += (positions * (clip_lengths - frame_counts + 1).astype(positions.dtype)).astype(np.int32)
    mel = jax.vmap(lambda start_frame: lax.dynamic_slice_in_dim(clips.mel, start_frame, length))(start_frames)
    return EncoderInputs(mel, frame_counts, None, groups)


def assemble_batch(
    inputs: EncoderInputs, indices: BatchIndices, tables: FoldTables, embeddings: Array | None
) -> PreferenceBatch:
    """Adds the listeners, the reference features and the answers to a batch's clips.

    Args:
        inputs: from `gather_clips`.
        indices: from `Batcher.index_answers`.
        tables: on the device.
        embeddings: [clips, 512], or None if the network must run its encoder.

    Returns:
        The network's arguments.
    """
    batch_embeddings, reference_features = (
        None if table is None else table[indices.clip_indices] for table in (embeddings, tables.reference_features)
    )
    inputs = inputs._replace(
        listener=tables.listeners[indices.input_listener_indices],
        embeddings=batch_embeddings,
        reference_features=reference_features,
    )
    row_listener_indices = jnp.tile(indices.listener_indices, 2)
    weight = (row_listener_indices != PADDING_INDEX).astype(np.float32)
    return PreferenceBatch(
        inputs, HeadInputs(indices.encoder_indices.ravel(), tables.listeners[row_listener_indices], weight)
    )
