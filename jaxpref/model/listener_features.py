"""The network's listener features: a vector of the six `FIELDS`, with NaN for an unknown value."""

from typing import Any

import numpy as np
from jax import Array

FIELDS = ("age", "gender", "impedance", "freq_low", "freq_high", "sensitivity")
HEADPHONE_FIELDS = FIELDS[2:]
FIELD_SUBSETS = {  # the paper's table 2
    "all": FIELDS,
    "age_gender": ("age", "gender"),
    "headphones": HEADPHONE_FIELDS,
    "impedance_sensitivity": ("impedance", "sensitivity"),
    "frequency_response": ("freq_low", "freq_high"),
}
_LOG_SCALE_MASK = np.isin(FIELDS, ("impedance", "freq_low", "freq_high"))


def _compress_fields(listeners: np.ndarray | Array) -> Any:
    xp, log_mask = listeners.__array_namespace__(), np.broadcast_to(_LOG_SCALE_MASK, listeners.shape)
    return xp.where(log_mask, xp.log(xp.where(log_mask, listeners, 1)), listeners)


def fit_scaling(training_listeners: np.ndarray, enabled_fields: tuple[str, ...]) -> dict[str, np.ndarray]:
    """Fits the standardisation of the listener features.

    Args:
        training_listeners: [listeners, 6], of the training split only.
        enabled_fields: a subset of `FIELDS`.

    Returns:
        "mean" and "scale", each float32 [6]. The scale is 0 for a disabled or constant field, which has no effect.
    """
    values = np.ma.masked_invalid(np.asarray(_compress_fields(training_listeners), float))
    deviation = values.std(axis=0).filled(0)
    scale = np.where(np.isin(FIELDS, enabled_fields) & (deviation > 1e-6), 1 / np.maximum(deviation, 1e-6), 0)
    return {"mean": values.mean(axis=0).filled(0).astype(np.float32), "scale": scale.astype(np.float32)}


def standardise_listeners[Values: (np.ndarray, Array)](listeners: Values, scaling: dict[str, np.ndarray]) -> Values:
    """Standardises listener features, and imputes the training mean for unknown values.

    Args:
        listeners: [listeners, 6]. A NumPy array is processed by NumPy, so that nothing is compiled.
        scaling: from `fit_scaling`.

    Returns:
        [listeners, 6], in standard deviations, clipped to +-4.
    """
    scaled = (_compress_fields(listeners) - scaling["mean"][None]) * scaling["scale"][None]
    return listeners.__array_namespace__().nan_to_num(scaled).clip(-4, 4)
