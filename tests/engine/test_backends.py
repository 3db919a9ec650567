"""Properties of the accelerator programs that can be checked on a CPU."""

import re
from contextlib import contextmanager
from functools import partial

import jax
import numpy as np
import pytest

import jaxpeaq
from jaxpeaq.engine import host_loop
from jaxpeaq.ops.backends import ACCELERATOR, CPU, use_backend
from jaxpeaq.ops.hints import materialize_on_cpu
from jaxpref.study.simulation import simulate_study
from jaxpref.training.settings import Settings
from jaxpref.training.trainer import Trainer
from tests.support import add_noise, approx_scalar, make_music, write_audio_file

REFERENCE = make_music()
TEST = add_noise(REFERENCE, 50)


def compute_streamed_odg(reference, test):
    return jaxpeaq.stream.read(jaxpeaq.stream.update(jaxpeaq.stream.start(2), reference, test))["odg"]


PUBLIC_FUNCTIONS = {
    **{model: partial(jaxpeaq.odg, model=model) for model in ("basic", "advanced", "attention", "mushra")},
    "loss": partial(jaxpeaq.loss, sample_rate=44_100),
    "stream": compute_streamed_odg,
    "cues": lambda reference, test: jaxpeaq.binaural_cues(test)["itd"].sum(),
}


@pytest.mark.parametrize("name", PUBLIC_FUNCTIONS)
def test_gpu_program_is_float32_at_highest_precision_with_few_loops_and_no_callback(name):
    """Also with x64 on and strict rank promotion, neither of which may change a float32 program."""
    pair = jax.ShapeDtypeStruct((2, 960_000), np.float32)
    with jax.enable_x64(), jax.numpy_rank_promotion("raise"):
        traced = jax.jit(lambda r, t: PUBLIC_FUNCTIONS[name](r, t)).trace(pair, pair)
        text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert traced.out_info.dtype == np.float32
    assert not re.search(r"(fft|dot_general|exponential).*xf64", text) and "callback" not in text
    assert "inlineable" not in text
    contractions = re.findall(r"stablehlo.(?:dot_general|convolution).*", text)
    assert contractions and all("HIGHEST" in contraction for contraction in contractions)
    # One loop over chunks, and for grades one over the level guard's passes, which a stream's `read` has too.
    assert text.count("stablehlo.while") <= {"loss": 1, "cues": 1, "stream": 3}.get(name, 2)


def test_one_trace_uses_the_backend_of_each_lowering_platform():
    pair = jax.ShapeDtypeStruct((2, 960_000), np.float32)
    traced = jax.jit(partial(jaxpeaq.odg, model="two_f")).trace(pair, pair)
    for platform, frame_count in (("cpu", 48), ("cuda", 939), ("tpu", 939)):
        fft_batch_sizes = re.findall(
            r"stablehlo.fft.*tensor<(\d+)x", traced.lower(lowering_platforms=(platform,)).as_text()
        )
        assert set(fft_batch_sizes) == {str(frame_count)}


def test_eager_call_slices_blocks_on_the_accelerator(monkeypatch):
    """The pair is longer than a block, and its length is a device array too."""
    reference, test = np.tile(REFERENCE[:1], 11), np.tile(TEST[:1], 11)
    expected = jaxpeaq.odg(reference, test, length=1_000_000, model="two_f")
    monkeypatch.setattr(host_loop, "get_backend", lambda _: ACCELERATOR)
    monkeypatch.delattr(host_loop, "make_block")
    reference, test, length = jax.device_put((reference, test, np.int32(1_000_000)))
    with jax.transfer_guard("disallow"):
        actual = jaxpeaq.odg(reference, test, length=length, model="two_f")
    assert actual == approx_scalar(expected, abs=0.002)


@contextmanager
def record_compilations():
    """Yields a list with one event for each program lowered. The persistent cache does not skip lowering."""
    events = []

    def record_event(event, *_, **__):
        events.extend([event] * event.endswith("jaxpr_to_mlir_module_duration"))

    jax.monitoring.register_event_duration_secs_listener(record_event)
    yield events
    jax.monitoring.unregister_event_duration_listener(record_event)


def test_device_resident_batch_needs_no_transfer_or_recompilation():
    score_batch = jax.jit(jax.vmap(lambda r, t, n: jaxpeaq.odg(r, t, length=n)))
    references, tests, *lengths = jax.device_put([REFERENCE, TEST, np.int32([96_000] * 2), np.int32([50_000] * 2)])
    with record_compilations() as first_call_events:
        score_batch(references, tests, lengths[0])
    with record_compilations() as second_call_events, jax.transfer_guard("disallow"):
        score_batch(references, tests, lengths[1]).block_until_ready()
    assert first_call_events and not second_call_events


def test_new_clip_and_file_lengths_need_no_recompilation(tmp_path):
    def score_prefix(sample_count):
        files = (
            write_audio_file(tmp_path / "r.wav", REFERENCE[:, :sample_count]),
            write_audio_file(tmp_path / "t.wav", TEST[:, :sample_count]),
        )
        assert jaxpeaq.score_files([files])[0]["odg"] == approx_scalar(
            jaxpeaq.odg(REFERENCE[:, :sample_count], TEST[:, :sample_count]), abs=1e-3
        )

    score_prefix(96_000)
    with record_compilations() as events:
        score_prefix(61_234)
    assert not events


def test_training_compiles_in_its_first_step_only():
    trainer = Trainer(simulate_study(seconds=0.2), Settings("ao", batch_size=9), None)
    trainer.train_epoch([0], [trainer.plan_batches([0])[0][:1]], validate=False)
    (batches,) = trainer.plan_batches([1])
    with record_compilations() as events:
        trainer.train_epoch([1], [[*batches[:2], batches[2][:3]]], validate=False)
    assert not events


def test_materialisation_hints_prevent_duplicate_evaluation_on_a_cpu():
    """XLA would otherwise fuse the first addition into each of its two consumers, and evaluate it twice."""

    def count_additions(hint):
        def apply_two_consumers(x):
            intermediate = hint(x * x + 1)
            return intermediate[1:] * 2, intermediate[:-1] + 3

        with use_backend(CPU):
            return jax.jit(apply_two_consumers).lower(np.zeros(4096, np.float32)).compile().as_text().count(" add(")

    assert count_additions(materialize_on_cpu) < count_additions(lambda x: x)


def test_a_compiled_cpu_model_keeps_its_materialisation_points():
    traced = jax.jit(partial(jaxpeaq.odg, model="two_f")).trace(REFERENCE, TEST)
    assert traced.lower().compile().as_text().count('inlineable="false"') > 20
