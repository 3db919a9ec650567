"""Scoring on a CPU. Each feeder thread runs the program itself, directly on its staging buffer."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jaxpeaq.scoring.executor import Executor, Job, StreamOutputs
from jaxpeaq.scoring.messages import BufferPolicy, Segment, Signal, StreamId
from jaxpeaq.scoring.programs import compile_shared_reference_step
from jaxpeaq.scoring.tracing import CPU_BUFFER_BYTES, CPU_BUFFER_MARGIN_BYTES, MAX_TESTS_PER_CALL

_TARGET_BYTES = 12 << 20  # Few pairs for each buffer keep the samples in cache, and spread the last pairs evenly.


@dataclass
class _CpuStreamState:
    reference_state: np.ndarray | float = 0.0
    test_state: np.ndarray | float = 0.0
    timeline_blocks: list[np.ndarray] = field(default_factory=list)


class CpuExecutor(Executor):
    """Scores the segments that share a reference in one call, which computes the reference's features once."""

    buffer_bytes = CPU_BUFFER_BYTES
    policy = BufferPolicy(True, CPU_BUFFER_BYTES - CPU_BUFFER_MARGIN_BYTES, _TARGET_BYTES, MAX_TESTS_PER_CALL)

    def __init__(self, device: Any, job: Job):
        super().__init__(device, job)
        self._streams: dict[StreamId, _CpuStreamState] = {}
        self._listening = np.asarray(job.options.listening, np.float32).tolist()
        self._is_closed = False

    def submit_segments(self, buffer: np.ndarray, byte_count: int, segments: list[Segment]) -> None:
        groups: dict[Signal, list[Segment]] = {}
        for segment in segments:
            groups.setdefault(segment.reference, []).append(segment)
        outputs: dict[StreamId, StreamOutputs] = {}
        # A stream's later segment can join a group that another stream began, so groups are run in time order.
        for group in sorted(groups.values(), key=lambda group: group[0].segment_index):
            for start in range(0, len(group), MAX_TESTS_PER_CALL):
                if not self._is_closed:
                    outputs |= self._score_group(buffer, group[start : start + MAX_TESTS_PER_CALL])
        self.job.on_outputs(outputs)

    def _score_group(self, buffer: np.ndarray, segments: list[Segment]) -> dict[StreamId, StreamOutputs]:
        reference, model_set = segments[0].reference, self.job.options.model_set
        dtype = np.dtype(np.int16 if reference.item_size == 2 else np.float32)
        program = compile_shared_reference_step(model_set, reference.channel_count, dtype, self.device)
        states, _, offsets, _, _, conditions = program.allocate_arguments(skip=1)
        streams = [self._streams.pop(segment.stream_id, _CpuStreamState()) for segment in segments]
        states[0], offsets[0] = streams[0].reference_state, reference.byte_offset // dtype.itemsize
        conditions[:, : len(self._listening)] = self._listening
        for row, (segment, stream) in enumerate(zip(segments, streams, strict=True), 1):
            states[row], offsets[row] = stream.test_state, segment.test.byte_offset // dtype.itemsize
            conditions[row, len(self._listening) :] = segment.warps
        counts = np.int32(1 + len(segments)), np.int32(segments[0].valid_count)
        states, results = map(np.asarray, program.run(states, buffer.view(dtype), offsets, *counts, conditions))

        outputs, total_count = {}, len(model_set.output_names)
        for row, (segment, stream) in enumerate(zip(segments, streams, strict=True), 1):
            if model_set.with_timeline:
                stream.timeline_blocks.append(results[row, total_count:].copy())
            if segment.is_last:
                outputs[segment.stream_id] = StreamOutputs(results[row, :total_count].tolist(), stream.timeline_blocks)
            else:
                self._streams[segment.stream_id] = _CpuStreamState(states[0], states[row], stream.timeline_blocks)
        return outputs

    def abandon_streams(self, stream_ids: set[StreamId]) -> None:
        for stream_id in stream_ids:
            self._streams.pop(stream_id, None)

    def close(self) -> None:
        self._is_closed = True
