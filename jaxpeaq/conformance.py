"""The conformance test of BS.1387 (Annex 2, §7): the distortion index of 16 items against the ITU's values."""

from pathlib import Path
from typing import NamedTuple

from jaxpeaq.errors import InputError
from jaxpeaq.grading.registry import load_model
from jaxpeaq.scoring.pipeline import score_pairs
from jaxpeaq.scoring.records import Options, expect_scored

TOLERANCE = 0.02  # of the distortion index
VERSIONS = ("basic", "advanced")
ITU_INDEX = {  # the distortion index for each of `VERSIONS`, from tables 22 and 23
    "acodsna": (1.304, 1.632),
    "bcodtri": (1.949, 2.000),
    "ccodsax": (0.048, 0.567),
    "ecodsmg": (1.731, 1.594),
    "fcodsb1": (0.677, 1.039),
    "fcodtr1": (1.419, 1.555),
    "fcodtr2": (-0.045, 0.162),
    "fcodtr3": (-0.715, -0.783),
    "gcodcla": (1.781, 1.457),
    "icodsna": (-3.029, -2.510),
    "kcodsme": (3.093, 2.765),
    "lcodhrp": (1.041, 1.538),
    "lcodpip": (1.973, 2.149),
    "mcodcla": (-0.436, 0.430),
    "ncodsfe": (3.135, 3.163),
    "scodclv": (1.689, 1.972),
}


class ConformanceResult(NamedTuple):
    expected: float
    actual: float


def compare_with_itu(directory: Path, version: str) -> dict[str, ConformanceResult]:
    """Scores the conformance items that are present, without alignment.

    Args:
        directory: has any of the ITU's pairs, as WAV or FLAC.
        version: one of `VERSIONS`.

    Returns:
        The expected and the actual distortion index, by item name.
    """
    files = {path.stem.casefold(): path for path in directory.iterdir() if path.suffix.casefold() in (".wav", ".flac")}
    items = [item for item in ITU_INDEX if item in files and item.replace("cod", "ref") in files]
    if not items:
        raise InputError(f"{directory}: it contains no conformance pair, such as arefsna.wav and acodsna.wav")
    pairs = [(files[item.replace("cod", "ref")], files[item]) for item in items]
    comparisons = {}
    for item, result in zip(items, score_pairs(pairs, Options(load_model(version), align=False)), strict=True):
        expected = ITU_INDEX[item][VERSIONS.index(version)]
        comparisons[item] = ConformanceResult(expected, expect_scored(result).scores["di"])
    return comparisons
