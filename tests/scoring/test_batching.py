"""Invariants of the two queues: of requests for workers, and of segments for an accelerator."""

from collections import defaultdict

from hypothesis import given, settings
from hypothesis import strategies as st

from jaxpeaq.constants import HOP_SAMPLES
from jaxpeaq.scoring.accelerator_executor import LONG_SHAPE, SMALL_JOB_SHAPE, WIDE_SHAPE
from jaxpeaq.scoring.batching import SLOT_COUNT, DeviceBuffer, RowFields, StreamQueue
from jaxpeaq.scoring.messages import SEGMENT_STRIDE, Request, Segment, Signal
from jaxpeaq.scoring.request_queue import RequestQueue

SIGNAL = Signal(0, 2, 2, 0, 0, 0)


def make_segments(pair_index, sample_count):
    starts = enumerate(range(0, max(sample_count, 1), SEGMENT_STRIDE))
    valid_counts = [(index, min(sample_count - start, SEGMENT_STRIDE + HOP_SAMPLES)) for index, start in starts]
    return [Segment((pair_index, 0), index, SIGNAL, SIGNAL, 48_000, n, (0.0,)) for index, n in valid_counts]


@settings(max_examples=200)
@given(
    st.lists(st.integers(0, 4 * SEGMENT_STRIDE) | st.just(SEGMENT_STRIDE), min_size=1, max_size=30),
    st.sampled_from([LONG_SHAPE, WIDE_SHAPE, SMALL_JOB_SHAPE]),
    st.randoms(),
)
def test_every_stream_is_scored_in_order_with_its_previous_state(sample_counts, shape, random):
    unsent = [make_segments(index, sample_count) for index, sample_count in enumerate(sample_counts)]
    queue, slot_contents, call_counts, finished, allocated_page_count = StreamQueue(), {}, defaultdict(int), [], 0
    while any(unsent) or queue:
        if any(unsent) and (not queue or random.random() < 0.7):
            queue.add_segment(random.choice([s for s in unsent if s]).pop(0), DeviceBuffer([None] * 8, 1))
            allocated_page_count += 8
            continue
        batch = queue.take_batch(shape)
        assert batch.streams and len(batch.pages) <= shape.page_count
        allocated_page_count -= batch.released_page_count
        writes = {}
        for stream, row in zip(
            batch.streams, map(RowFields._make, batch.rows[:, : len(RowFields._fields)]), strict=False
        ):
            index = stream.stream_id[0]
            assert slot_contents.get(row.read_slot, (index, 0)) == (index, call_counts[index])
            remaining_count = sample_counts[index] - call_counts[index] * shape.frame_count * HOP_SAMPLES
            call_size = (shape.frame_count + 1) * HOP_SAMPLES
            assert min(row.valid_count, call_size) == min(remaining_count, call_size)
            call_counts[index] += 1
            assert row.write_slot not in writes
            writes |= {row.write_slot: (index, call_counts[index])} if row.write_slot <= SLOT_COUNT else {}
        slot_contents |= writes
        finished += [batch.streams[row].stream_id[0] for row in batch.finished_rows]
    assert sorted(finished) == list(range(len(sample_counts))) and allocated_page_count == 0
    assert [call_counts[index] for index in range(len(sample_counts))] == [
        max(-(-sample_count // (shape.frame_count * HOP_SAMPLES)), 1) for sample_count in sample_counts
    ]


def test_a_batch_of_20_s_pairs_is_one_call():
    queue, buffer = StreamQueue(), DeviceBuffer([None], 64)
    for index in range(64):
        queue.add_segment(*make_segments(index, 960_000), buffer)
    assert len(queue.take_batch(LONG_SHAPE).finished_rows) == 64 and not queue


def test_abandoned_streams_free_their_slots_and_pages():
    queue = StreamQueue()
    for index in range(2 * SLOT_COUNT):
        queue.add_segment(make_segments(index, 2 * SEGMENT_STRIDE)[0], DeviceBuffer([None], 1))
        assert queue.take_batch(WIDE_SHAPE).released_page_count == 0
        assert queue.abandon_stream((index, 0)) == 1 and not queue


@given(st.lists(st.sampled_from("abcdef"), max_size=60), st.integers(1, 12), st.integers(1, 4))
def test_every_request_is_dequeued_once_and_grouped_by_reference(references, quota, worker_count):
    requests, queue, dequeued_requests = (
        [Request(index, (name, "test")) for index, name in enumerate(references)],
        RequestQueue(),
        [],
    )
    queue.put_requests(requests)
    while queue.request_count:
        dequeued_requests += queue.take_requests(quota, worker_count)
    assert dequeued_requests == sorted(requests, key=lambda request: references.index(request.pair[0]))
