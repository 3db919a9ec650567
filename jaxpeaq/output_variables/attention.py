"""The six attention MOVs (Yang et al., §2.1): other MOVs, restricted to the cells of the attention mask.

If the mask is empty, each has its value for no distortion.
"""

from collections.abc import Callable
from functools import partial

from jax import Array

from jaxpeaq.analysis import Analysis
from jaxpeaq.distortions import spatial
from jaxpeaq.distortions.modulation import compute_modulation_difference, compute_modulation_difference_2
from jaxpeaq.ear.binaural import Cues
from jaxpeaq.ear.patterns import Patterns
from jaxpeaq.ops.numerics import convert_to_db
from jaxpeaq.output_variables.averaging import average_bands, average_cells, average_modulation_difference


def _average_cue_distortion(
    compute_distortion: Callable[[Cues], tuple[Array, Array]], analysis: Analysis, name: str
) -> Array:
    return average_cells(analysis, name, *compute_distortion(analysis.signals.cues), analysis.pair.attention_mask)


def _compute_win_mod_diff_1(analysis: Analysis, name: str) -> Array:
    pool, pair = analysis.fft_pool, analysis.pair
    difference = average_bands(compute_modulation_difference(pair.fft_patterns), pair.attention_mask)
    return pool.compute_windowed_mean(name, difference, pool.delayed_mask)


def _compute_avg_mod_diff(compute_difference: Callable[[Patterns], Array], analysis: Analysis, name: str) -> Array:
    pair = analysis.pair
    return average_modulation_difference(analysis, name, compute_difference(pair.fft_patterns), pair.attention_mask)


def _compute_total_nmr(analysis: Analysis, name: str) -> Array:
    weights = analysis.pair.attention_mask[:, None].astype(analysis.pair.noise_to_mask.dtype)
    return convert_to_db(average_cells(analysis, name, analysis.pair.noise_to_mask, weights) + 1e-12)


ATTENTION_MOVS: dict[str, Callable[[Analysis, str], Array]] = {
    "ITDDist_Atten": partial(_average_cue_distortion, spatial.compute_itd_distortion),
    "ILDDist_Atten": partial(_average_cue_distortion, spatial.compute_ild_distortion),
    "WinModDiff1_Atten": _compute_win_mod_diff_1,
    "TotalNMR_Atten": _compute_total_nmr,
    "AvgModDiff1_Atten": partial(_compute_avg_mod_diff, compute_modulation_difference),
    "AvgModDiff2_Atten": partial(_compute_avg_mod_diff, compute_modulation_difference_2),
}
