"""A speed baseline: Zimtohrli on pairs of 16-bit WAV files at 48 kHz, one channel at a time.

python benchmarks/zimtohrli_peer.py REFERENCE TEST [REFERENCE TEST ...]

Prints the mean MOS and the compute time in seconds, excluding file reads. It depends only on zimtohrli and NumPy.
"""

import sys
import time
import wave

import numpy as np
import zimtohrli


def read_channels(path: str) -> np.ndarray:
    """Returns float32 [channels, samples]."""
    with wave.open(path) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2").reshape(-1, file.getnchannels())
    return np.ascontiguousarray(samples.T, np.float32) / 32768


if __name__ == "__main__":
    scores, seconds = [], 0.0
    for files in zip(sys.argv[1::2], sys.argv[2::2], strict=True):
        for pair in zip(*map(read_channels, files), strict=True):
            start_time = time.perf_counter()
            scores.append(zimtohrli.mos_from_signals(*pair))
            seconds += time.perf_counter() - start_time
    print(np.mean(scores), seconds)
