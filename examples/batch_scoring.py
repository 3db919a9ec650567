"""Scoring of a padded batch of clips of different lengths with one compiled function."""

import numpy as np

import jaxpeaq
from jaxpeaq.scenes.synthesis import song

references = np.stack([song(seed, 3, 48_000) for seed in range(4)])
noise_levels = np.array([[0], [1e-4], [1e-3], [1e-2]], np.float32)
tests = references + noise_levels * np.random.default_rng(0).standard_normal(references.shape, np.float32)
lengths = np.array([144_000, 96_000, 120_000, 72_000])

grades = jaxpeaq.score_batch(references, tests, lengths=lengths)["odg"]
for level, grade in zip(noise_levels[:, 0], grades, strict=True):
    print(f"noise {level:g}: ODG {grade:.2f}")
