"""The analysis of one chunk of a pair: spectra, ear patterns and per-frame distortions.

Start reading here. A frame is 2,048 samples with 50% overlap, and a chunk is a run of consecutive frames. The classes
follow BS.1387 Annex 2 from samples (§2) to distortions (§4), and `output_variables/` averages those over time:

- `SignalAnalysis` computes the features that depend on one signal only. `SignalFeatures` stores them precomputed.
- `PairAnalysis` computes, from either, the per-frame patterns and distortions.
- `Analysis` adds what averaging over time needs. It is the argument of every MOV and model.

Properties are lazy and cached, so a model traces only the computations, and carries only the states, that it uses.
On a `signal` axis, the reference is index 0 and the test is index 1.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpeaq.constants import FRAME_MULTIPLE, HOP_SAMPLES, INT16_FULL_SCALE, MAX_RMS_AMPLITUDE
from jaxpeaq.distortions import bandwidth, detection, harmonics, loudness, loudness_change, spatial
from jaxpeaq.distortions.pooling import TemporalPool, detect_data_frames
from jaxpeaq.distortions.waveforms import WaveformStatistics, compute_waveform_statistics, decimate_hops
from jaxpeaq.ear import binaural, fft_model, filter_bank_model, spectrum
from jaxpeaq.ear.bands import COARSE_BANDS, FILTER_BANK_BANDS, FINE_BANDS, Bands
from jaxpeaq.ear.patterns import Patterns
from jaxpeaq.listening import Listening
from jaxpeaq.ops.fourier import compute_power_spectra
from jaxpeaq.ops.framing import compute_block_energies
from jaxpeaq.ops.mapping import evaluate_unless
from jaxpeaq.ops.numerics import reduce_short_axis
from jaxpeaq.ops.samples import mask_padding
from jaxpeaq.state import StateStore
from jaxpeaq.warps import Warps

# A step of -50 dBFS at a frame's edge is barely audible, even in silence.
_MAX_END_STEP_AMPLITUDE = 100 / INT16_FULL_SCALE
_MIN_CLIP_FRAMES = 28  # A 0.6 s clip has this many frames only if the last may be half full.
_NOT_COMPUTED: Any = None  # an empty pytree


@dataclass
class ChunkParameters:
    """The size and position of a chunk, and its listening conditions."""

    hop_count: int  # frames + 1: the next chunk starts with the last hop
    dtype: np.dtype  # of the arithmetic
    start_frame: Array  # index of the chunk's first frame in the clip
    valid_sample_count: Array  # counted from the chunk's start; later samples are padding
    listening: Listening

    @cached_property
    def gain(self) -> Array:
        """The playback level, as an amplitude ratio."""
        return 10 ** (jnp.asarray(self.listening.level, self.dtype) / 20)


class SignalFeatures(NamedTuple):
    """Precomputed properties of `SignalAnalysis`, which documents them. Those that a model does not use are None.

    Every array is [any, signal, ...], so that features of separately analysed signals can be joined on axis 1.
    """

    bank_unsmeared_excitation: Array = _NOT_COMPUTED
    bank_data_mask: Array = _NOT_COMPUTED
    fft_unsmeared_excitation: Array = _NOT_COMPUTED
    last_samples: Array = _NOT_COMPUTED
    expanded_samples: Array = _NOT_COMPUTED
    decimated_hops: Array = _NOT_COMPUTED
    fft_data_mask: Array = _NOT_COMPUTED
    cues: binaural.Cues = _NOT_COMPUTED
    hop_energies: Array = _NOT_COMPUTED
    low_bins: Array = _NOT_COMPUTED
    sampled_band_energies: Array = _NOT_COMPUTED
    spectra: Array = _NOT_COMPUTED

    @property
    def samples(self) -> Array:
        return self.expanded_samples[0]


@dataclass
class SignalAnalysis:
    """The features that depend on one signal only, for each of one or more signals."""

    padded_samples: Array  # [signal, channels, hop_count * HOP_SAMPLES]
    chunk: ChunkParameters
    state_store: StateStore
    # The bandwidth MOVs derive their threshold from the noise floor, and the networks were fitted on 16-bit audio.
    # Without rounding, the same audio stored as float can score over one grade higher.
    round_to_16_bits: bool

    @cached_property
    def expanded_samples(self) -> Array:
        """`samples` with a leading axis of length 1, as `SignalFeatures` requires."""
        valid_sample_count = self.chunk.valid_sample_count
        return mask_padding(self.padded_samples, valid_sample_count, round_to_16_bits=self.round_to_16_bits)[None]

    @cached_property
    def samples(self) -> Array:
        """[signal, channels, samples], with the padding set to zero."""
        return self.expanded_samples[0]

    @cached_property
    def last_samples(self) -> Array:
        """[1, signal, channels]: the last valid sample."""
        return lax.dynamic_index_in_dim(
            self.samples, jnp.maximum(self.chunk.valid_sample_count - 1, 0), 2, keepdims=False
        )[None]

    @cached_property
    def decimated_hops(self) -> Array:
        """The result of `decimate_hops`, with a leading axis of length 1."""
        return decimate_hops(self.samples)[None]

    @cached_property
    def hop_energies(self) -> Array:
        """[frames + 1, signal, channels]: the sum of squared samples in each hop."""
        return compute_block_energies(self.samples, HOP_SAMPLES)

    @cached_property
    def fft_data_mask(self) -> Array:
        """[frames, 1]: the frames in which signal 0 has data (§5.2.4.4). Only the reference's mask is used."""
        return detect_data_frames(self.samples, HOP_SAMPLES)[:, None]

    @cached_property
    def bank_data_mask(self) -> Array:
        """`fft_data_mask` for the filter bank's frames."""
        return detect_data_frames(self.samples, FILTER_BANK_BANDS.step_size)[:, None]

    @cached_property
    def complex_spectrum(self) -> Array:
        """The windowed FFT of each frame, scaled to the playback level (§2.1.3)."""
        return spectrum.compute_complex_spectrum(self.samples, self.chunk.gain)

    @cached_property
    def low_bins(self) -> Array:
        """The bins of `complex_spectrum` up to 9 kHz."""
        return spectrum.select_low_bins(self.complex_spectrum)

    @cached_property
    def spectra(self) -> Array:
        """[frames, signal, channels, bins]: power spectra."""
        return compute_power_spectra(self.complex_spectrum)

    @cached_property
    def cues(self) -> binaural.Cues:
        """The binaural cues, each [frames, signal, bands]."""
        return binaural.compute_cues(self.complex_spectrum)

    @cached_property
    def _band_energies(self) -> Array:
        return fft_model.compute_band_energies(self.spectra, FINE_BANDS)

    @cached_property
    def sampled_band_energies(self) -> Array:
        """[frames / FRAME_MULTIPLE, signal, channels, bands], before spreading, which depends on level."""
        return self._band_energies[::FRAME_MULTIPLE]

    @cached_property
    def fft_unsmeared_excitation(self) -> Array:
        """[frames, signal, channels, 109]: the FFT model's excitation before forward masking."""
        return fft_model.compute_unsmeared_excitation(self._band_energies, FINE_BANDS)

    @cached_property
    def bank_unsmeared_excitation(self) -> Array:
        """[bank frames, signal, channels, 40]: the filter bank's excitation before forward masking."""
        samples = self.samples[..., :-HOP_SAMPLES]
        return filter_bank_model.compute_unsmeared_excitation(samples, self.chunk.gain, self.state_store)


@dataclass
class PairAnalysis:
    """The per-frame patterns and distortions of a reference and a test."""

    signals: SignalAnalysis | SignalFeatures
    chunk: ChunkParameters
    state_store: StateStore

    @cached_property
    def samples(self) -> Array:
        """[signal, channels, samples], with the padding set to zero."""
        return self.signals.samples

    @cached_property
    def is_input_valid(self) -> Array:
        """[signal]: the result of `check_input_ranges`."""
        return check_input_ranges(self.signals.hop_energies, self.chunk.listening, self.state_store)

    @cached_property
    def valid_frame_mask(self) -> Array:
        """[frames]: the frames that valid samples fill, and a half-full last frame if the signals end on close values.

        Zero padding follows the samples. Signals that end on different values, as with a DC offset, would therefore
        end in different clicks.
        """
        index = jnp.arange(self.chunk.hop_count - 1, dtype=np.int32)
        reference, test = self.signals.last_samples[0]
        is_end_step_small = reduce_short_axis(jnp.maximum, jnp.abs(test - reference), 0) <= _MAX_END_STEP_AMPLITUDE
        may_be_half_full = is_end_step_small | (self.chunk.start_frame + index < _MIN_CLIP_FRAMES)
        return (index + 2 - may_be_half_full) * HOP_SAMPLES <= self.chunk.valid_sample_count

    @cached_property
    def _fft_pool(self) -> TemporalPool:
        data_mask = self.signals.fft_data_mask[:, 0] & self.valid_frame_mask
        return TemporalPool(FINE_BANDS, self.chunk.start_frame, data_mask, self.state_store)

    @cached_property
    def _bank_pool(self) -> TemporalPool:
        start_frame = self.chunk.start_frame * (HOP_SAMPLES // 64) // (FILTER_BANK_BANDS.step_size // 64)
        return TemporalPool(FILTER_BANK_BANDS, start_frame, self.signals.bank_data_mask[:, 0], self.state_store)

    @cached_property
    def fft_patterns(self) -> Patterns:
        """The patterns of the FFT model, in 109 bands."""
        return self._compute_fft_patterns(self.signals.fft_unsmeared_excitation, FINE_BANDS)

    @cached_property
    def bank_patterns(self) -> Patterns:
        """The patterns of the filter bank model, in 40 bands."""
        unsmeared = self.signals.bank_unsmeared_excitation
        excitation = filter_bank_model.compute_excitation(unsmeared, self.state_store)
        return Patterns(FILTER_BANK_BANDS, unsmeared, excitation, self.state_store)

    def _compute_fft_patterns(self, unsmeared: Array, bands: Bands) -> Patterns:
        excitation = fft_model.compute_excitation(unsmeared, bands, self.state_store)
        return Patterns(bands, unsmeared, excitation, self.state_store)

    @cached_property
    def noise_to_mask(self) -> Array:
        """[frames, channels, 109], as an energy ratio (§4.5)."""
        return self._compute_noise_to_mask(self.fft_patterns)

    @cached_property
    def coarse_noise_to_mask(self) -> Array:
        """[frames, channels, 55]: `noise_to_mask` in the bands of the Advanced version."""
        reference_energies = fft_model.compute_band_energies(self.signals.spectra[:, :1], COARSE_BANDS)
        unsmeared = fft_model.compute_unsmeared_excitation(reference_energies, COARSE_BANDS)
        return self._compute_noise_to_mask(self._compute_fft_patterns(unsmeared, COARSE_BANDS))

    def _compute_noise_to_mask(self, patterns: Patterns) -> Array:
        threshold = fft_model.compute_masking_threshold(patterns.excitation[:, 0], patterns.bands)
        return fft_model.compute_noise_patterns(self.signals.spectra, patterns.bands) / threshold

    @cached_property
    def bandwidths(self) -> bandwidth.Bandwidths:
        return bandwidth.compute_bandwidths(self.signals.spectra)

    @cached_property
    def detection(self) -> detection.Detection:
        return detection.compute_detection(self.fft_patterns.excitation)

    @cached_property
    def loudness_change(self) -> loudness_change.LoudnessChange:
        return loudness_change.compute_loudness_change(self.fft_patterns)

    @cached_property
    def harmonic_structure(self) -> Array:
        """[frames, channels]: the harmonic structure of the error (§4.8)."""
        return harmonics.compute_error_harmonic_structure(self.signals.spectra)

    @cached_property
    def waveform_statistics(self) -> WaveformStatistics:
        return compute_waveform_statistics(self.signals.decimated_hops[0], self.valid_frame_mask, self.state_store)

    @cached_property
    def attention_mask(self) -> Array:
        """[frames, bands]: the cells in which the reference is audible and frontal."""
        listening = self.chunk.listening
        return spatial.compute_attention_mask(self.signals.cues, listening.max_ild, listening.max_itd)

    @cached_property
    def fft_loudness_mask(self) -> Array:
        """[frames, 1]: the frames that count towards noise loudness (§5.2.4.1 and §5.2.4.2)."""
        return _compute_loudness_mask(self.fft_patterns, self._fft_pool)

    @cached_property
    def bank_loudness_mask(self) -> Array:
        """`fft_loudness_mask` for the filter bank's frames."""
        return _compute_loudness_mask(self.bank_patterns, self._bank_pool)


@dataclass
class Analysis:
    """A chunk's per-frame analysis, and the state with which MOVs average it over time.

    `state_store` is normally that of `pair`. With another store, the same frames are averaged differently without
    being recomputed, as in `grading.timeline`.
    """

    pair: PairAnalysis
    state_store: StateStore
    warps: Warps

    @property
    def signals(self) -> SignalAnalysis | SignalFeatures:
        return self.pair.signals

    @property
    def chunk(self) -> ChunkParameters:
        return self.pair.chunk

    @cached_property
    def fft_pool(self) -> TemporalPool:
        """Averages over the FFT model's frames."""
        return self._bind_pool(self.pair._fft_pool)

    @cached_property
    def bank_pool(self) -> TemporalPool:
        """Averages over the filter bank's frames."""
        return self._bind_pool(self.pair._bank_pool)

    def _bind_pool(self, pool: TemporalPool) -> TemporalPool:
        return pool if pool.state_store is self.state_store else replace(pool, state_store=self.state_store)


def create_analysis(
    signals: SignalAnalysis | SignalFeatures, chunk: ChunkParameters, state_store: StateStore, warps: Warps
) -> Analysis:
    """Creates the analysis of one chunk. Nothing is computed until a property is read.

    Args:
        signals: the features of the reference and the test.
        chunk: the chunk's size, position and listening conditions.
        state_store: supplies the previous chunk's states, and collects the next ones.
        warps: the statistics of the jumps that alignment removed, or `NO_WARPS`.

    Returns:
        An analysis that averages over all the audio so far.
    """
    return Analysis(PairAnalysis(signals, chunk, state_store), state_store, warps)


def check_input_ranges(hop_energies: Array, listening: Listening, state_store: StateStore) -> Array:
    """Checks the input inside the graph.

    Args:
        hop_energies: [hops, signal, channels].
        listening: the listening conditions.
        state_store: carries the count of invalid hops.

    Returns:
        Boolean [signal]: whether `listening` is in range, and no hop so far is NaN or exceeds `MAX_RMS_AMPLITUDE`.
    """
    is_invalid_hop = ~(lax.stop_gradient(hop_energies) <= HOP_SAMPLES * MAX_RMS_AMPLITUDE**2)  # True for NaN
    invalid_channel_counts = reduce_short_axis(jnp.add, is_invalid_hop.astype(np.int32), 2)
    invalid_hop_count = state_store.accumulate_sum("broken hops", invalid_channel_counts)
    return (invalid_hop_count == 0) & listening.is_in_range()


def _compute_loudness_mask(patterns: Patterns, pool: TemporalPool) -> Array:
    def detect_audible_frames(excitation: Array) -> Array:
        return loudness.detect_audible_frames(replace(patterns, excitation=excitation))

    # Only the first audible frame affects the result.
    is_audible = evaluate_unless(pool.has_event_occurred("audible"), detect_audible_frames, patterns.excitation)
    return pool.delayed_mask & pool.mask_frames_since("audible", is_audible, pool.bands.count_frames(0.05))
