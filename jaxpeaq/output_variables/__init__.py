"""The model output variables (MOVs), by name.

Every MOV function has the signature `compute(analysis, name)`. `analysis` is one chunk's `Analysis`, and `name` is the
MOV's name, which prefixes the keys of its states. The result is the MOV's value over all the audio so far, as
[channels] or as a scalar for both. The model then averages the channels (§5.3).
"""

from collections.abc import Callable
from functools import partial

from jax import Array

from jaxpeaq.analysis import Analysis
from jaxpeaq.output_variables.attention import ATTENTION_MOVS
from jaxpeaq.output_variables.itu import ADVANCED_MOVS, BASIC_MOVS, compute_adb
from jaxpeaq.output_variables.mobile import MOBILE_MOVS
from jaxpeaq.output_variables.mushra import MUSHRA_MOVS, SHIPPED_MUSHRA_MOV_NAMES

MOV_FUNCTIONS: dict[str, Callable[[Analysis, str], Array]] = {
    **BASIC_MOVS,
    **ADVANCED_MOVS,
    "DistortedADB": partial(compute_adb, include_all_frames=False),
    **MOBILE_MOVS,
    **ATTENTION_MOVS,
    **MUSHRA_MOVS,
}
MOV_SETS = {
    "basic": (*BASIC_MOVS,),
    "advanced": (*ADVANCED_MOVS,),
    "mobile": (*BASIC_MOVS, *MOBILE_MOVS),
    "attention": (*BASIC_MOVS, *MOBILE_MOVS, *ATTENTION_MOVS),
    "mushra": SHIPPED_MUSHRA_MOV_NAMES,
}
# A model with any of these MOVs compares the two channels.
SPATIAL_MOV_NAMES = {"ITDDist", "ILDDist", "IACCDist", "ImageShift", "ImageChange"}
