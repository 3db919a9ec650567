"""`EpochExecutor`: the host side of `run_epoch`, which packs batches into dispatches and streams a large study."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxpeaq.ops.backends import CPU, get_backend
from jaxpref.model.preference import PreferenceNetwork
from jaxpref.study.batches import PADDING_INDEX, Batcher, BatchIndices
from jaxpref.study.study import Study
from jaxpref.training import memory_budget
from jaxpref.training.batch_assembly import ClipTable, FoldTables, build_clip_table
from jaxpref.training.devices import Devices, get_parallel_program, replicate_tree
from jaxpref.training.epoch import RunArrays, StageLayout, Stages, StageSteps, run_epoch

# A dispatch cannot report progress or be interrupted, and a CPU takes some seconds to encode this many frames.
_MAX_CPU_FRAMES_PER_DISPATCH = 60_000
_MIN_LENGTH_FRACTION = 0.1  # A padded length that fewer of the batches have does not repay its compilation.
_LIVE_STREAM_BUFFER_COUNT = 4  # two on the device, and their sources on the host
type StageBatches = dict[str, list[BatchIndices]]  # by the field names of `Stages`
type ArrayCache = dict[Any, Any]


class _StagePacker:
    """The fixed shapes of one stage."""

    def __init__(self, batcher: Batcher, study_batches: list[BatchIndices], device: Any) -> None:
        self._batcher, self._example_batch = batcher, study_batches[0]
        length_counts = Counter(map(batcher.get_padded_length, study_batches))
        lengths = {n for n, count in length_counts.items() if count >= _MIN_LENGTH_FRACTION * len(study_batches)}
        self.layout = StageLayout(
            tuple(sorted(lengths | {batcher.max_frame_count})), bool(batcher.groups_per_batch), batcher.runs_encoder
        )
        self.step_capacity = len(study_batches)
        if get_backend(device) == CPU and batcher.runs_encoder:
            self.limit_capacity(_MAX_CPU_FRAMES_PER_DISPATCH // (batcher.input_slot_count * batcher.max_frame_count))

    def limit_capacity(self, step_count: int) -> None:
        self.step_capacity = max(min(self.step_capacity, step_count), 1)

    def pack_steps(self, batches: list[BatchIndices]) -> StageSteps:
        length_indices = np.zeros(self.step_capacity, np.int32)
        if len(self.layout.lengths) > 1:
            lengths = list(map(self._batcher.get_padded_length, batches))
            length_indices[: len(batches)] = np.searchsorted(self.layout.lengths, lengths)
        padded_batches = batches + [self._example_batch] * (self.step_capacity - len(batches))
        return StageSteps(stack_batches(padded_batches), length_indices, np.int32(len(batches)))


def stack_batches(batches: Sequence[BatchIndices]) -> BatchIndices:
    """Returns the fields of `batches`, stacked on a new axis 0."""
    return jax.tree.map(lambda *fields: np.array(fields), *batches)


class EpochExecutor:
    """A compiled `run_epoch`, and the clips that it reads."""

    def __init__(
        self,
        study: Study,
        network: PreferenceNetwork,
        stages: dict[str, tuple[Batcher, list[BatchIndices]]],
        devices: Devices,
        array_cache: ArrayCache,
    ) -> None:
        """Selects the program's shapes. It compiles and uploads nothing.

        Args:
            study: the clips.
            network: in evaluation mode.
            stages: by the field names of `Stages`, a batcher and its batches for the entire study. Shapes that are
                derived from those suit every fold.
            devices: the program's.
            array_cache: a dictionary through which executors reuse the upload of `study`.
        """
        self._study, self._devices, self._array_cache = study, devices, array_cache
        self._packers = {name: _StagePacker(*stage, devices[0]) for name, stage in stages.items()}
        layouts = Stages(**{name: packer.layout for name, packer in self._packers.items()})
        self._program = get_parallel_program(run_epoch, network, layouts, devices)
        step_frame_counts = {
            name: batcher.input_slot_count * int(study.frame_counts.max())
            for name, (batcher, _) in stages.items()
            if batcher.needs_mel
        }
        self._frame_capacity = int(study.frame_counts.sum()) if step_frame_counts else 0
        frame_limit = memory_budget.get_resident_frame_limit(devices[0])
        self._is_streamed = self._frame_capacity > frame_limit
        self._mel_stage_names = step_frame_counts.keys()
        if self._is_streamed:
            self._frame_capacity = max(frame_limit // _LIVE_STREAM_BUFFER_COUNT, *step_frame_counts.values())
            for name, frame_count in step_frame_counts.items():
                self._packers[name].limit_capacity(self._frame_capacity // frame_count)

    @cached_property
    def _resident_clips(self) -> ClipTable:
        key = "clips", self._frame_capacity, self._devices
        if key not in self._array_cache:
            clip_indices = np.arange(len(self._study.clips) if self._frame_capacity else 0)
            clips = build_clip_table(self._study, clip_indices, self._frame_capacity)
            self._array_cache[key] = replicate_tree(clips, self._devices)
        return self._array_cache[key]

    def _split_dispatches(self, batches: StageBatches) -> list[StageBatches]:
        capacities = {name: self._packers[name].step_capacity for name in batches}
        if not self._is_streamed and all(len(batches[name]) <= capacity for name, capacity in capacities.items()):
            return [batches]
        return [
            {name: batches[name][offset : offset + capacities[name]]}
            for name in Stages._fields
            if name in batches
            for offset in range(0, len(batches[name]), capacities[name])
        ]

    def _pack_steps(self, dispatch: StageBatches) -> Stages[StageSteps]:
        return Stages(**{name: packer.pack_steps(dispatch.get(name, [])) for name, packer in self._packers.items()})

    def _upload_clips(self, dispatch: StageBatches) -> ClipTable:
        index_arrays = [batch.clip_indices for name in self._mel_stage_names for batch in dispatch.get(name, [])]
        clip_indices = np.setdiff1d(np.array(index_arrays, np.int32), PADDING_INDEX)
        return replicate_tree(build_clip_table(self._study, clip_indices, self._frame_capacity), self._devices)

    def _generate_clip_tables(self, dispatches: list[StageBatches]) -> Iterator[ClipTable]:
        """Yields each dispatch's clips. When streaming, a thread uploads the next table while this one is in use."""
        if not self._is_streamed:
            yield from [self._resident_clips] * len(dispatches)
            return
        with ThreadPoolExecutor(1) as pool:
            upload = pool.submit(self._upload_clips, dispatches[0])
            for dispatch in dispatches[1:]:
                clips, upload = upload.result(), pool.submit(self._upload_clips, dispatch)
                yield clips
            yield upload.result()

    def run_batches(
        self, runs: list[RunArrays], tables: FoldTables | None, batches: StageBatches, on_progress: Callable[[int], Any]
    ) -> tuple[list[RunArrays], list[np.ndarray], list[np.ndarray]]:
        """Runs the batches of all stages, in one dispatch if they fit.

        Args:
            runs: one for each seed.
            tables: the fold's, or None if there is only an encoding stage.
            batches: of any of the executor's stages.
            on_progress: is called after each dispatch, with its number of training steps.

        Returns:
            The updated runs, the loss [runs] of each training batch, and each scored batch's [runs, 2, pairs].
        """
        dispatches, losses, scores = self._split_dispatches(batches), list[np.ndarray](), list[np.ndarray]()
        for dispatch, clips in zip(dispatches, self._generate_clip_tables(dispatches), strict=True):
            outputs = self._program(runs, clips, tables, self._pack_steps(dispatch))
            runs = [
                run._replace(state=state, embeddings=embeddings)
                for run, state, embeddings in zip(runs, outputs.states, outputs.embeddings, strict=True)
            ]
            jax.block_until_ready(outputs.embeddings)  # This limits prefetching to one dispatch.
            if training_batches := dispatch.get("training", []):
                losses += [row.reshape(len(runs)) for row in np.asarray(outputs.losses)[: len(training_batches)]]
            if scoring_batches := dispatch.get("scoring", []):
                scores += [row.reshape(len(runs), 2, -1) for row in np.asarray(outputs.scores)[: len(scoring_batches)]]
            on_progress(len(training_batches))
        return runs, losses, scores

    def lower_program(self, runs: list[RunArrays], tables: FoldTables) -> jax.stages.Lowered:
        """Lowers the program without using its devices. `runs` and `tables` are as in `run_batches`, or abstract."""
        clips = build_clip_table(self._study, np.arange(0), self._frame_capacity)
        return self._program.lower(*jax.eval_shape(lambda *arrays: arrays, runs, clips, tables, self._pack_steps({})))
