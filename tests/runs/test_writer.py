"""The order, skipping and errors of background writes."""

import threading
from functools import partial

import pytest

from jaxpref.runs.writer import BackgroundWriter


@pytest.mark.parametrize(("writes_results", "expected"), [(False, [1, 2]), (True, [1, "results"])])
def test_a_slow_disk_skips_checkpoints_and_never_blocks_training(writes_results, expected):
    started, released, written = threading.Event(), threading.Event(), []

    def write_slowly():
        started.set()
        assert released.wait(60)
        written.append(1)

    with BackgroundWriter() as writer:
        writer.submit_checkpoint(write_slowly)
        assert started.wait(60)
        for epoch in (2, 3):
            writer.submit_checkpoint(partial(written.append, epoch))
        if writes_results:
            writer.submit_results(partial(written.append, "results"))
        released.set()
    assert written == expected


def test_a_failed_write_is_raised_in_the_training_thread(tmp_path):
    with pytest.raises(FileNotFoundError), BackgroundWriter() as writer:
        writer.submit_checkpoint((tmp_path / "missing/file").touch)
