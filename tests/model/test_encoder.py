"""The front end and CNN6's layers, against librosa and their reference implementations."""

from functools import partial

import jax
import librosa
import numpy as np
import pytest

import jaxpref
from jaxpeaq.errors import InputError
from jaxpref.model import convolution
from jaxpref.model.cnn6 import ConvBlock
from jaxpref.model.layers import ClipMetadata
from jaxpref.model.spectrogram import SpecAugment
from tests.support import make_music

RNG = np.random.default_rng(0)


def test_log_mel_matches_librosa():
    audio = make_music()[0, :20_001]
    power = librosa.feature.melspectrogram(
        y=audio, sr=32_000, n_fft=1024, hop_length=320, n_mels=64, fmin=50, fmax=14_000, pad_mode="reflect"
    )
    mel, frame_count = jaxpref.log_mel(np.pad(audio, (0, 999), constant_values=np.nan), len(audio))
    np.testing.assert_allclose(mel[:frame_count], librosa.power_to_db(power, top_db=None).T, atol=0.01)


@pytest.mark.parametrize("shape", [(2, 13, 8, 3), (4, 131, 32, 2)])
def test_winograd_and_its_gradient_match_direct_convolution(shape):
    x, kernel = (
        RNG.standard_normal(shape, np.float32),
        RNG.standard_normal((5, 5, shape[-1], 4), np.float32),
    )
    direct, direct_vjp = jax.vjp(convolution.convolve_direct, x, kernel)
    winograd, winograd_vjp = jax.vjp(jax.jit(convolution.convolve_winograd), x, kernel)
    for actual, expected in zip((winograd, *winograd_vjp(direct)), (direct, *direct_vjp(direct)), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())
    np.testing.assert_allclose(convolution.convolve_per_clip(x, np.stack([kernel] * len(x))), direct, atol=1e-4)


def test_folded_first_block_matches_the_unfolded_block():
    metadata = ClipMetadata(np.array([12, 7]), np.float32([1, 3]), None)
    x = np.where(metadata.get_frame_mask(np.zeros((2, 12))), RNG.standard_normal((2, 12, 8, 1), np.float32) + 1, 0)
    apply_block = jax.jit(partial(ConvBlock(4, True, None).apply, mutable="batch_stats"))
    variables = ConvBlock(4, True, None).init(jax.random.key(0), x, metadata)
    append_zero_channel = lambda array, axis: np.concatenate([array, 0 * array], axis)  # noqa: E731
    two_channel_variables = variables | {
        "params": variables["params"] | {"kernel": append_zero_channel(variables["params"]["kernel"], 2)}
    }
    jax.tree.map(
        partial(np.testing.assert_allclose, atol=1e-4),
        apply_block(variables, x, metadata),
        apply_block(two_channel_variables, append_zero_channel(x, 3), metadata),
    )


def test_spec_augment_masks_two_stripes_of_the_published_widths():
    keys = jax.random.split(jax.random.key(0), 200)
    keep_mask = np.asarray(SpecAugment().apply({}, np.ones((200, 1200, 64)), np.full(200, 1000), keys)) > 0
    masked_frame_counts, masked_bin_counts = (~keep_mask.any(axis=2)).sum(axis=1), (~keep_mask.any(axis=1)).sum(axis=1)
    assert (
        masked_frame_counts.max() <= 126
        and 55 < masked_frame_counts.mean() < 70
        and masked_bin_counts.max() == 6
        and keep_mask[:, 1000:].any(axis=2).all()
    )


def test_tagger_rejects_a_clip_that_is_too_short():
    for audio, length in ((np.zeros(4000, np.float32), None), (np.zeros(8000, np.float32), 4000)):
        with pytest.raises(InputError, match="too short"):
            jax.eval_shape(partial(jaxpref.AudioTagger().init, length=length), jax.random.key(0), audio)
