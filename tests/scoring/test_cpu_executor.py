"""Scoring of several test signals against one reference on a CPU, and shared decoding."""

import numpy as np
import pytest

import jaxpeaq
from jaxpeaq.constants import HOP_SAMPLES
from jaxpeaq.grading.registry import load_model
from jaxpeaq.io.audio.recording import AudioSource, Cursor, Recording, SharedDecoder
from jaxpeaq.scoring import pipeline
from jaxpeaq.scoring.cpu_executor import CpuExecutor
from jaxpeaq.scoring.messages import SEGMENT_STRIDE as STRIDE
from jaxpeaq.scoring.records import Options
from tests.support import add_noise, make_music, resample_audio, write_audio_file


@pytest.mark.parametrize("model", ["basic", "advanced", "attention", "mushra"])
def test_scores_are_bitwise_independent_of_batch_composition(tmp_path, monkeypatch, model):
    pairs, group_sizes, score_group = [], [], CpuExecutor._score_group
    monkeypatch.setattr("jaxpeaq.io.audio.recording.HEAD_SAMPLES", 200_000)  # so that the files are streamed
    for seed in range(2):
        reference = np.hstack([make_music(2.0, part_seed) for part_seed in (seed, 2, 1 - seed)])
        delayed = np.pad(add_noise(reference, 35), ((0, 0), (1105, 0)))
        tests = reference, add_noise(reference, 50), delayed, delayed[:, :-1105], add_noise(reference, 45)[:, 700:]
        path = write_audio_file(tmp_path / f"{seed}.wav", reference)
        pairs.append([(path, write_audio_file(tmp_path / f"{seed}-{n}.wav", test)) for n, test in enumerate(tests)])
    by_codec = [pair for codec in zip(*pairs, strict=True) for pair in codec]
    by_codec.insert(3, (by_codec[0][0], tmp_path / "missing.wav"))
    expected_rows = [jaxpeaq.score_files([pair], model=model)[0] for pair in by_codec]
    monkeypatch.setattr(pipeline, "_MAX_DEFAULT_WORKERS", 2)
    monkeypatch.setattr(CpuExecutor, "_score_group", lambda *a: group_sizes.append(len(a[2])) or score_group(*a))
    assert jaxpeaq.score_files(by_codec * 3, model=model) == expected_rows * 3
    assert [bool(row["error"]) for row in expected_rows].count(True) == 1 and max(group_sizes) > 1


@pytest.mark.parametrize("model", ["basic", "advanced"])
def test_multi_block_file_scores_match_the_traceable_function(tmp_path, monkeypatch, model):
    monkeypatch.setattr(pipeline, "_MAX_DEFAULT_WORKERS", 1)
    reference = np.hstack([make_music(2.0, part_seed) for part_seed in range(21)])
    tests = [add_noise(reference, snr) for snr in (50, 40)]
    tests[1][:, 2 * STRIDE + 5000 :][:, :5000] = 0
    path = write_audio_file(tmp_path / "r.wav", reference)
    rows = jaxpeaq.score_files(
        [(path, write_audio_file(tmp_path / f"{n}.wav", x)) for n, x in enumerate(tests)], model=model
    )
    for row, test in zip(rows, tests, strict=True):
        assert row["di"] == pytest.approx(float(jaxpeaq.scores(reference, test, model=model)["di"]), abs=0.002)
    assert rows[1]["worst_at"] == pytest.approx((2 * STRIDE + 7500) / 48_000, abs=0.1)


@pytest.mark.parametrize("delay", [0, 1, 2048, -147, -2048])
def test_native_rate_scores_match_those_of_resampled_signals(delay):
    """The test is low-passed, so that its bandwidth depends on how its noise floor rounds."""
    reference = resample_audio(
        np.hstack([make_music(2.0, part_seed) for part_seed in range(21 if delay > 1 else 2)]), 44_100
    )
    test = resample_audio(resample_audio(add_noise(reference, 45), 16_000, 44_100), 44_100, 16_000)
    pair = reference, np.pad(test, ((0, 0), (max(delay, 0), 500)))[:, max(-delay, 0) :]
    (actual,) = jaxpeaq.score_arrays([pair], sample_rate=44_100)
    (expected,) = jaxpeaq.score_arrays([[resample_audio(signal, 48_000, 44_100) for signal in pair]])
    assert actual["di"] == pytest.approx(expected["di"], abs=0.005) and actual["delay"] == expected["delay"]


@pytest.mark.parametrize("delay", [1105, -700])
def test_fractional_delay_at_48_khz_is_removed_exactly(delay):
    signal = resample_audio(np.pad(make_music(4.0), ((0, 0), (2000, 0))), 44_100)
    (row,) = jaxpeaq.score_arrays(
        [(signal, np.pad(signal, ((0, 0), (max(delay, 0), 0)))[:, max(-delay, 0) :])], sample_rate=44_100
    )
    assert row["TotalNMRB"] < -40 and row["delay"] == round(delay * 48_000 / 44_100)


def test_array_pairs_are_consumed_lazily():
    clip, read_counts = make_music()[0], [0]

    def generate_pairs():
        for _ in range(1000):
            read_counts[0] += 1
            yield lambda: AudioSource("reference", clip[:, None]), lambda: AudioSource("test", clip[:, None])

    results = pipeline.score_pairs(generate_pairs(), Options(load_model("basic"), worker_count=2))
    assert next(results).scores["odg"] > 0 and read_counts[0] < 100
    results.close()


class CountingRecording(Recording):
    """A recording that counts its decoding passes, and raises after the last block if `is_damaged` is set."""

    decode_count, is_damaged = 0, False

    def __init__(self, name, samples):
        super().__init__(AudioSource(name, samples))
        self._samples = samples

    def open_cursor(self):
        def generate_blocks():
            yield from np.array_split(self._samples, 7)
            if self.is_damaged:
                raise jaxpeaq.InputError("damaged")

        self.decode_count += 1
        return Cursor(generate_blocks())


@pytest.mark.parametrize("length", [1 << 23, 8_000_001])
@pytest.mark.parametrize(("read_size", "expected_decode_count"), [(STRIDE + HOP_SAMPLES, 1), (1 << 22, 3)])
def test_synchronised_cursors_decode_once_and_all_cursors_read_every_sample(length, read_size, expected_decode_count):
    recording = CountingRecording("long", np.arange(length, dtype=np.float32)[:, None])
    decoder = SharedDecoder(recording)
    cursors = [decoder.open_cursor() for _ in range(3)]
    for start_sample in range(0, length + read_size, read_size):
        assert all(
            np.array_equal(cursor.read_samples(read_size), recording._samples[start_sample : start_sample + read_size])
            for cursor in cursors
        )
    assert recording.decode_count == expected_decode_count


def test_decoding_error_is_raised_by_every_cursor():
    recording = CountingRecording("long", np.zeros((400_000, 1), np.float32))
    recording.is_damaged, decoder = True, SharedDecoder(recording)
    for cursor in [decoder.open_cursor() for _ in range(2)]:
        with pytest.raises(jaxpeaq.InputError, match="damaged"):
            cursor.skip_samples(500_000)
