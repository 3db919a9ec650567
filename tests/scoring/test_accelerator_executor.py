"""Files scored with an accelerator's executor and programs, which are run on the CPU here with small batches."""

from functools import partial

import jax
import numpy as np
import pytest
import soundfile
import soxr

import jaxpeaq
from jaxpeaq.constants import HOP_SAMPLES
from jaxpeaq.grading.model_set import load_prefixed_models
from jaxpeaq.grading.registry import load_model
from jaxpeaq.scoring import accelerator_executor, device_step
from jaxpeaq.scoring.accelerator_executor import AcceleratorExecutor
from jaxpeaq.scoring.batching import PAGE_BYTES, BatchShape, RowFields
from jaxpeaq.scoring.messages import Signal
from jaxpeaq.scoring.pipeline import score_pairs
from jaxpeaq.scoring.programs import compile_conversion
from jaxpeaq.scoring.records import Options
from tests.support import add_noise, approx_scalar, make_music, resample_audio, write_audio_file

SHAPE = BatchShape(4, 48, 8)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    for name in ("LONG_SHAPE", "WIDE_SHAPE", "SMALL_JOB_SHAPE"):
        monkeypatch.setattr(accelerator_executor, name, SHAPE)


@pytest.fixture
def launch_records(monkeypatch):
    """The batch size and the number of streams of each call."""
    calls, launch = [], device_step.DeviceStep.launch

    def record_launch(step, batch):
        calls.append((len(batch.rows), len(batch.streams)))
        return launch(step, batch)

    monkeypatch.setattr(device_step.DeviceStep, "launch", record_launch)
    return calls


def score_on_accelerator(pairs, options, device_count=1):
    return list(score_pairs(pairs, options, [partial(AcceleratorExecutor, jax.devices()[0])] * device_count))


def write_pair(directory, sample_count, seed=0, subtypes=("PCM_16", "PCM_16"), sample_rate=48_000):
    reference = np.tile(make_music(2.0, seed % 3), -(-sample_count // 96_000))[:, :sample_count]
    signals = {"r": reference, "t": add_noise(reference, 40 + seed, seed)}
    return [
        write_audio_file(directory / f"{name}{seed}.wav", resample_audio(audio, sample_rate), sample_rate, subtype)
        for (name, audio), subtype in zip(signals.items(), subtypes, strict=True)
    ]


def assert_scores_match_cpu(pairs, device_count=1):
    results = score_on_accelerator(pairs, Options(load_model("basic")), device_count)
    for result, expected in zip(results, jaxpeaq.score_files(pairs), strict=True):
        for name, value in expected.items():
            matcher = value if isinstance(value, str) else approx_scalar(value, rel=1e-3, abs=0.002)
            assert result.to_columns()[name] == matcher, name


@pytest.mark.parametrize("device_count", [1, 2])
def test_scores_of_mixed_length_pairs_are_independent_of_batching(tmp_path, launch_records, device_count):
    pairs = [write_pair(tmp_path, 40_000 + 7001 * seed, seed) for seed in range(16)]
    pairs[3][1] = tmp_path / "missing.wav"
    pairs[5][1] = write_pair(tmp_path, 20_000, 20)[1]  # lacks most of the reference
    pairs[7] = write_pair(tmp_path, 10_000, 21)  # too short to measure
    pairs[9][0] = pairs[8][0]
    pairs[9][1] = write_audio_file(tmp_path / "mono.wav", add_noise(make_music(2.0, 2)[:1], 30)[:, : 40_000 + 7001 * 8])
    assert_scores_match_cpu(pairs, device_count)
    assert max(stream_count for _, stream_count in launch_records) == SHAPE.batch_size


def test_a_streamed_pair_keeps_its_state_on_the_device(tmp_path):
    """It has three segments, and its sample rate gives each of them another phase of the resampler."""
    long_pair = write_pair(tmp_path, 43 * 48_000, subtypes=("PCM_16", "FLOAT"), sample_rate=44_100)
    reference, test = write_pair(tmp_path, 70_000, 1, sample_rate=44_100)
    samples = soundfile.read(test)[0].T
    shifted_tests = [np.pad(samples, ((0, 0), (2048, 0))), np.pad(samples, ((0, 0), (1105, 0))), samples[:, 700:]]
    short_pairs = [(reference, write_audio_file(tmp_path / f"{n}.wav", x, 44_100)) for n, x in enumerate(shifted_tests)]
    assert_scores_match_cpu([long_pair, *short_pairs])


@pytest.mark.parametrize("sample_rate", [8000, 22_050, 24_000, 44_100, 96_000])
def test_device_resampling_matches_soxr(sample_rate):
    samples = np.random.default_rng(0).integers(-9000, 9000, (3 * sample_rate // 2, 2), np.int16)
    mono = np.float32(samples[:, 1] / 32768)
    page = np.concatenate([samples.ravel(), mono.view(np.int16)])
    start_sample = 48 * HOP_SAMPLES
    row = (
        *RowFields(start_sample, 0, 0, 0),
        *Signal(0, 2, 2, len(samples), 0, 0),
        *Signal(samples.nbytes, 1, 4, len(mono), 0, 0),
    )
    program = compile_conversion(BatchShape(1, 48, 1), sample_rate, 2, jax.devices()[0])
    (actual,) = program.run(np.int32([row]), np.pad(page, (0, PAGE_BYTES // 2 - len(page)), constant_values=-1))
    expected = soxr.resample(np.float32(samples / 32768), sample_rate, 48_000)[start_sample:].T
    np.testing.assert_allclose(actual[..., : expected.shape[1]], [expected, expected[[1, 1]]], atol=2e-6)


def test_the_batch_size_follows_the_compiled_programs_memory(tmp_path, launch_records, monkeypatch):
    options = Options(load_model("basic"))
    step = device_step.DeviceStep(options, SHAPE, 48_000, 2, jax.devices()[0])
    monkeypatch.setattr(device_step, "get_memory_limit", lambda _: step.byte_count - 1)
    assert_scores_match_cpu([write_pair(tmp_path, 48_000, seed) for seed in range(5)])
    assert {batch_size for batch_size, _ in launch_records} == {2}


def test_device_error_propagates_to_the_caller(tmp_path, monkeypatch):
    def fail_launch(*_):
        raise MemoryError

    monkeypatch.setattr(device_step.DeviceStep, "launch", fail_launch)
    with pytest.raises(MemoryError):
        score_on_accelerator([write_pair(tmp_path, 48_000)] * 30, Options(load_model("basic")))


@pytest.mark.parametrize("model", ["attention", "advanced", "mushra"])
def test_every_mov_matches_the_cpu_executor(tmp_path, model):
    reference = make_music()
    files = (
        write_audio_file(tmp_path / "r.wav", reference),
        write_audio_file(tmp_path / "t.wav", add_noise(reference, 50)),
    )
    (result,) = score_on_accelerator([files], Options(load_model(model)))
    for name, value in jaxpeaq.scores(reference, add_noise(reference, 50), model=model).items():
        assert result.scores[name] == approx_scalar(value, rel=1e-3, abs=0.002), name


def test_timeline_matches_the_cpu_executor(tmp_path):
    pair, models = write_pair(tmp_path, 90_000, subtypes=("FLOAT", "FLOAT")), "basic,two_f"
    (result,) = score_on_accelerator([pair], Options(load_prefixed_models(models), timeline=True))
    (expected,) = jaxpeaq.score_files([pair], model=models, timeline=True)
    assert len(result.timeline["start"]) == 2
    for name, values in expected["timeline"].items():
        assert result.timeline[name] == pytest.approx(values, abs=0.02), name
