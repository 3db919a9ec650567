"""The neural networks that map MOVs to a grade (§6)."""

from typing import NamedTuple

import numpy as np


class NetworkWeights(NamedTuple):
    inputs: dict  # for each MOV: amin, amax, and wx for each node
    bias: tuple  # the last row of wx
    wy: tuple  # The last is the bias.


BASIC = NetworkWeights(  # Tables 13 to 15
    {
        "BandwidthRefB": (393.916656, 921, (-0.502657, 0.436333, 1.219602)),
        "BandwidthTestB": (361.965332, 881.131226, (4.307481, 3.246017, 1.123743)),
        "TotalNMRB": (-24.045116, 16.212030, (4.984241, -2.211189, -0.192096)),
        "WinModDiff1B": (1.110661, 107.137772, (0.051056, -1.762424, 4.331315)),
        "ADBB": (-0.206623, 2.886017, (2.321580, 1.789971, -0.754560)),
        "EHSB": (0.074318, 13.933351, (-5.303901, -3.452257, -10.814982)),
        "AvgModDiff1B": (1.113683, 63.257874, (2.730991, -6.111805, 1.519223)),
        "AvgModDiff2B": (0.950345, 1145.018555, (0.624950, -1.331523, -5.955151)),
        "RmsNoiseLoudB": (0.029985, 14.819740, (3.102889, 0.871260, -5.922878)),
        "MFPDB": (0.000101, 1, (-1.051468, -0.939882, -0.142913)),
        "RelDistFramesB": (0, 1, (-1.804679, -0.503610, -0.620456)),
    },
    bias=(-2.518254, 0.654841, -2.207228),
    wy=(-3.817048, 4.107138, 4.629582, -0.307594),
)

ADVANCED = NetworkWeights(  # Tables 18 to 20
    {
        "RmsModDiffA": (13.298751, 2166.5, (21.211773, -39.913052, -1.382553, -14.545348, -0.320899)),
        "RmsNoiseLoudAsymA": (0.041073, 13.24326, (-8.981803, 19.956049, 0.935389, -1.686586, -3.238586)),
        "SegmentalNMRB": (-25.018791, 13.46708, (1.633830, -2.877505, -7.442935, 5.606502, -1.783120)),
        "EHSB": (0.061560, 10.226771, (6.103821, 19.587435, -0.240284, 1.088213, -0.511314)),
        "AvgLinDistA": (0.024523, 14.224874, (11.556344, 3.892028, 9.720441, -3.287205, -11.031250)),
    },
    bias=(1.330890, 2.686103, 2.096598, -1.327851, 3.087055),
    wy=(-4.696996, -3.289959, 7.004782, 6.651897, 4.009144, -1.360308),
)


def sig(x):
    """Eq. 94."""
    return 1 / (1 + np.exp(-x))


def compute_grades(network, x):
    """Evaluates a network.

    Args:
        network: `BASIC` or `ADVANCED`.
        x: The MOVs, by name.

    Returns:
        A dict of `di` and `odg`.
    """
    nodes = np.array(network.bias)
    for name, (amin, amax, wx) in network.inputs.items():
        nodes += np.array(wx) * (x[name] - amin) / (amax - amin)
    DI = network.wy[-1] + np.dot(network.wy[:-1], sig(nodes))  # eq. 95
    bmin, bmax = -3.98, 0.22  # Tables 16 and 21
    return {"di": DI, "odg": bmin + (bmax - bmin) * sig(DI)}  # eq. 96
