"""The listening conditions that every measure accepts: the playback level and the attention thresholds."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxpeaq.constants import DEFAULT_LEVEL_DB_SPL
from jaxpeaq.errors import InputError

_MAX_LEVEL_DB_SPL = 130


class Listening(NamedTuple):
    """The listening conditions. Each is a scalar, and may be traced.

    - `level`: the playback level of a full-scale sine, in dB SPL, from 0 to 130. The default is the standard's.
    - `max_ild`, `max_itd`: the maximum interaural level difference in dB, and time difference in seconds, of a
      frontal source. Only the attention MOVs and `attended` use them.

    A level out of range or a negative threshold raises an `InputError` where it is used, or gives NaN if any of the
    three is a JAX array.

    >>> print(f"{jaxpeaq.odg(reference, test, listening=jaxpeaq.Listening(level=70.0)):.2f}")  # The hiss is fainter.
    0.08
    """

    level: ArrayLike = DEFAULT_LEVEL_DB_SPL
    max_ild: ArrayLike = 0.6
    max_itd: ArrayLike = 55e-6

    def is_in_range(self) -> Any:
        """Returns a boolean scalar: a JAX array if any field is one, and otherwise a NumPy value."""
        level, max_ild, max_itd = map(_convert_to_array, self)
        return (level >= 0) & (level <= _MAX_LEVEL_DB_SPL) & (max_ild >= 0) & (max_itd >= 0)

    def validate_ranges(self) -> None:
        """Raises an `InputError` for a field out of range. JAX arrays are checked in the graph, which gives NaN."""
        if not any(isinstance(value, Array) for value in self) and not self.is_in_range():
            raise InputError(
                f"the playback level must be from 0 to {_MAX_LEVEL_DB_SPL} dB SPL and the attention thresholds must "
                f"not be negative, got level={self.level}, max_ild={self.max_ild} and max_itd={self.max_itd}"
            )


def _convert_to_array(value: ArrayLike) -> Any:
    return value if isinstance(value, Array) else np.asarray(value)


DEFAULT_LISTENING = Listening()
