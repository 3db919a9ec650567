"""Batches of a study's answers, as indices that are padded to fixed shapes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from jaxpref.model.cnn6 import MIN_FRAME_COUNT
from jaxpref.study.study import Study

PADDING_INDEX = -1


class BatchIndices(NamedTuple):
    """All that a device is sent for one step. Each field is an int32 array, or None in a batch without answers."""

    clip_indices: Any  # [inputs]: the clip of each distinct encoder input, or `PADDING_INDEX`
    input_listener_indices: Any = None  # [inputs]: its listener, whom only A+S-E's encoder reads
    encoder_indices: Any = None  # [2, pairs]: the inputs of the preferred and of the other clips
    listener_indices: Any = None  # [pairs]: each answer's listener, or `PADDING_INDEX`


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


@dataclass(frozen=True)
class Batcher:
    """A partitioner of answers or clips into batches. Their shapes depend on no fold, seed or listener field subset."""

    study: Study
    batch_size: int  # in pairs
    groups_per_batch: int | None  # of `Study.groups`, in training; None for the paper's random batches
    encoder_uses_listener: bool
    device_count: int
    runs_encoder: bool = True  # False if the clips' embeddings are already computed
    needs_mel: bool = True
    excerpt_frame_count: int | None = None  # Longer clips are cropped to this length.
    input_limit: int | None = None  # a limit on the distinct encoder inputs of an evaluation batch

    @cached_property
    def _profile_ids(self) -> np.ndarray:
        """[listeners]: listeners with the same ID are identical to the encoder."""
        profiles = np.nan_to_num(self.study.listeners, nan=-1) * self.encoder_uses_listener
        return np.unique(profiles, axis=0, return_inverse=True)[1].ravel()

    @cached_property
    def max_input_count(self) -> int:
        """The maximum number of distinct encoder inputs in a batch."""
        group_sizes = np.sort(np.bincount(self.study.groups))[::-1]
        input_count = min(
            group_sizes[: self.groups_per_batch].sum() * (self._profile_ids.max() + 1), 2 * self.batch_size
        )
        return int(min(input_count, self.input_limit or input_count))

    @property
    def input_slot_count(self) -> int:
        """The padded length of a batch's encoder inputs."""
        return _round_up(self.max_input_count, self.device_count)

    def plan_shuffled_batches(self, answer_indices: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        """Partitions answers for one training epoch.

        A batch that is drawn from a few groups has few distinct clips to encode, which is the main speed-up.

        Args:
            answer_indices: [answers], into `study.pairs`.
            rng: for the order.

        Returns:
            The answer indices of each batch.
        """
        answer_indices = rng.permutation(answer_indices)
        if self.groups_per_batch is None:
            return np.split(answer_indices, range(self.batch_size, len(answer_indices), self.batch_size))
        group_ids = self.study.groups[self.study.pairs[answer_indices, 0]]
        max_chunk_size = max(self.batch_size // self.groups_per_batch, 1)
        positioned_chunks = []
        for members in (answer_indices[group_ids == group_id] for group_id in np.unique(group_ids)):
            chunks = np.array_split(members, -(-len(members) // max_chunk_size))
            # A group's chunks are stratified over the epoch, so that a batch rarely contains two of them.
            positioned_chunks += [((index + rng.random()) / len(chunks), chunk) for index, chunk in enumerate(chunks)]
        ordered_chunks = [chunk for _, chunk in sorted(positioned_chunks, key=lambda entry: entry[0])]
        chunks_per_batch = min(self.groups_per_batch, self.batch_size)
        return [
            np.concatenate(ordered_chunks[offset : offset + chunks_per_batch])
            for offset in range(0, len(ordered_chunks), chunks_per_batch)
        ]

    def plan_ordered_batches(self, answer_indices: np.ndarray) -> list[np.ndarray]:
        """Partitions answers for evaluation. Each batch is filled up to `batch_size` or `input_slot_count`.

        Args:
            answer_indices: [answers], into `study.pairs`.

        Returns:
            The answer indices of each batch.
        """
        batches: list[list[int]] = [[]]
        batch_input_ids: set[int] = set()
        group_ids = self.study.groups[self.study.pairs[answer_indices, 0]]
        answer_indices = answer_indices[np.argsort(group_ids, kind="stable")]
        for answer_index, input_ids in zip(answer_indices, self._get_input_ids(answer_indices).T.tolist(), strict=True):
            if len(batches[-1]) == self.batch_size or len(batch_input_ids.union(input_ids)) > self.input_slot_count:
                batches.append([])
                batch_input_ids = set()
            batches[-1].append(answer_index)
            batch_input_ids.update(input_ids)
        return [np.array(batch) for batch in batches]

    def _get_input_ids(self, answer_indices: np.ndarray) -> np.ndarray:
        """Returns [2, answers], with one ID for each distinct encoder input."""
        profile_ids = self._profile_ids[self.study.listener_indices[answer_indices]]
        return profile_ids * len(self.study.clips) + self.study.pairs[answer_indices].T

    def index_answers(self, answer_indices: np.ndarray) -> BatchIndices:
        """Builds the indices of one batch.

        Args:
            answer_indices: [at most `batch_size`], into `study.pairs`.

        Returns:
            NumPy arrays whose last axes are multiples of `device_count`.
        """
        input_ids, row_indices, encoder_indices = np.unique(
            self._get_input_ids(answer_indices), return_index=True, return_inverse=True
        )
        listener_indices = self.study.listener_indices[answer_indices]
        pair_slot_count = _round_up(self.batch_size, self.device_count)
        return BatchIndices(
            _pad_indices(input_ids % len(self.study.clips), self.input_slot_count, PADDING_INDEX),
            _pad_indices(listener_indices[row_indices % len(answer_indices)], self.input_slot_count, 0),
            _pad_indices(encoder_indices.reshape(2, -1), pair_slot_count, 0),
            _pad_indices(listener_indices, pair_slot_count, PADDING_INDEX),
        )

    def index_clips(self, clip_indices: np.ndarray) -> list[BatchIndices]:
        """Partitions clips into batches of similar length, to be encoded.

        Args:
            clip_indices: [clips], distinct indices into `study.clips`.

        Returns:
            Batches without answers.
        """
        slot_count = self.input_slot_count
        clip_indices = clip_indices[np.argsort(-self.study.frame_counts[clip_indices], kind="stable")]
        padded = _pad_indices(clip_indices, _round_up(len(clip_indices), slot_count), PADDING_INDEX)
        return list(map(BatchIndices, padded.reshape(-1, slot_count)))

    @cached_property
    def max_frame_count(self) -> int:
        """The padded length of the longest batch's spectrograms, or 0 if the step reads none."""
        return (self.excerpt_frame_count or int(self.study.frame_counts.max())) * self.needs_mel

    def get_padded_length(self, batch: BatchIndices) -> int:
        """Halves `max_frame_count` while the clips of `batch` fit, which gives few shapes and at most 2x padding."""
        frame_count = self.study.frame_counts[batch.clip_indices[batch.clip_indices != PADDING_INDEX]].max()
        length = self.max_frame_count
        while length // 2 >= max(frame_count, MIN_FRAME_COUNT):
            length //= 2
        return length


def _pad_indices(indices: np.ndarray, length: int, fill_value: int) -> np.ndarray:
    padded = np.full((*indices.shape[:-1], length), fill_value, np.int32)
    padded[..., : indices.shape[-1]] = indices
    return padded
