"""Third-party quality metrics on mono pairs.

python benchmarks/metrics_peer.py PAIRS.npz SAMPLE_RATE METRIC [METRIC ...]

Each array in the file is a reference and its test, as [2, samples]. Prints each metric's mean score. It depends on
NumPy, soxr, zimtohrli, pesq and visqol-python, and imports nothing from this project.
"""

import sys

import numpy as np
import pesq
import soxr
import visqol
import zimtohrli


def score_visqol(reference: np.ndarray, test: np.ndarray) -> float:
    api = visqol.VisqolApi()
    api.create(mode="audio")
    return api.measure_from_arrays(reference.astype(float), test.astype(float), sample_rate=48_000).moslqo


METRICS = {  # name -> (required sample rate in Hz, scoring function)
    "Zimtohrli": (48_000, zimtohrli.mos_from_signals),
    "PESQ": (16_000, lambda reference, test: pesq.pesq(16_000, reference, test, "wb")),
    "ViSQOL": (48_000, score_visqol),
}

if __name__ == "__main__":
    pairs, sample_rate = list(np.load(sys.argv[1]).values()), int(sys.argv[2])
    for metric_sample_rate, metric in (METRICS[name] for name in sys.argv[3:]):
        print(
            np.mean(
                [metric(*(soxr.resample(audio, sample_rate, metric_sample_rate) for audio in pair)) for pair in pairs]
            )
        )
