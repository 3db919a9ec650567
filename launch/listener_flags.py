"""The flags that describe one listener."""

import numpy as np
from absl import flags

from jaxpref.listeners import describe
from jaxpref.model.listener_features import FIELDS

_FIELD_UNITS = ("years", "F, M or other", "ohms", "Hz", "Hz", "dB")
_LISTENER_FLAGS = {
    field: flags.DEFINE_string(field, None, f"The listener's {field}: {unit}. Leave it out if it is unknown.")
    for field, unit in zip(FIELDS, _FIELD_UNITS, strict=True)
}


def parse_listener() -> np.ndarray:
    """Returns float32 [6], as `jaxpref.describe` does, from these flags."""
    return describe(**{field: flag.value for field, flag in _LISTENER_FLAGS.items()})
