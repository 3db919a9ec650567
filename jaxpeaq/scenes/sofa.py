"""The reader of SOFA files (AES69). It is the only module that imports h5py, which is optional."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import soxr

from jaxpeaq.constants import SAMPLE_RATE, SUPPORTED_SAMPLE_RATES
from jaxpeaq.errors import InputError
from jaxpeaq.scenes.rendering import Hrtf

if TYPE_CHECKING:
    import h5py

_MAX_SOFA_VALUE_COUNT = 1 << 28
_CONVENTIONS = ("SimpleFreeFieldHRIR", "FreeFieldHRIR", "GeneralFIR")
_FAR_FIELD_METRES = 1.0  # Beyond this, an HRTF is nearly independent of distance.
_SAME_DISTANCE_RATIO = 0.9  # Measured distances on one sphere differ by a few percent.
_SAME_DIRECTION_COSINE = np.cos(np.radians(0.1))  # finer than any grid
_MAX_ANGULAR_ERROR_DEGREES = 30.5  # Admits a grid of six directions. A larger error clearly displaces the source.


def load_sofa_hrtf(path: Path) -> Hrtf:
    """Reads head-related impulse responses.

    Args:
        path: a SOFA file.

    Returns:
        A function from an azimuth in degrees, relative to the listener's orientation (AES69), to the nearest far-field
        measurement in the horizontal plane: [taps, ears] at 48 kHz.
    """
    try:
        import h5py
    except ImportError as error:
        raise InputError(
            f"{path}: reading a SOFA file needs h5py, which is not installed: run `pip install h5py`, "
            "or use Python 3.14 if it has no wheel for this version"
        ) from error
    try:
        with h5py.File(path, "r") as sofa:
            responses, delays, sample_rate = _read_responses(sofa)
            sources = np.broadcast_to(_read_relative_positions(sofa), (len(responses), 3))
    except (OSError, KeyError, ValueError) as error:
        raise InputError(f"{path}: not a SOFA file of head-related impulse responses ({error})") from error
    distances = np.linalg.norm(sources, axis=1)
    directions = sources / distances[:, None]
    if np.min(directions @ directions[0]) > _SAME_DIRECTION_COSINE:
        raise InputError(f"{path}: all of its responses are for one direction, so it cannot spatialise a source")
    far_indices = np.flatnonzero(distances >= min(_FAR_FIELD_METRES, _SAME_DISTANCE_RATIO * distances.max()))

    def get_impulse_responses(azimuth: float) -> np.ndarray:
        cosines = directions[far_indices, :2] @ [np.cos(np.radians(azimuth)), np.sin(np.radians(azimuth))]
        if (error_degrees := np.degrees(np.arccos(min(cosines.max(), 1)))) > _MAX_ANGULAR_ERROR_DEGREES:
            raise InputError(
                f"{path}: it has no response near azimuth {azimuth:g}: the nearest is {error_degrees:.0f} degrees off"
            )
        collinear_indices = far_indices[
            directions[far_indices] @ directions[far_indices[np.argmax(cosines)]] > _SAME_DIRECTION_COSINE
        ]
        index = collinear_indices[np.argmax(distances[collinear_indices])]
        ear_delays = np.round(delays[index]).astype(int)
        ears = [
            np.pad(ear, (64 + delay, 64 + ear_delays.max() - delay))
            for ear, delay in zip(responses[index], ear_delays, strict=True)
        ]
        return soxr.resample(np.stack(ears, axis=1), sample_rate, SAMPLE_RATE)

    return get_impulse_responses


def _read_responses(sofa: "h5py.File") -> tuple[np.ndarray, np.ndarray, float]:
    """Returns the responses, [measurements, ears, taps], their delays in samples, and their sample rate."""
    if (convention := _read_text_attribute(sofa, "SOFAConventions", _CONVENTIONS[0])) not in _CONVENTIONS:
        raise ValueError(f"its convention is {convention}, not {' or '.join(_CONVENTIONS)}")
    dataset = sofa["Data.IR"]
    if not 0 < dataset.size <= _MAX_SOFA_VALUE_COUNT or dataset.ndim != 3 or dataset.shape[1] != 2:
        raise ValueError("it does not hold responses for two ears")
    responses, sample_rates = dataset[:].astype(float), np.unique(sofa["Data.SamplingRate"])
    if len(sample_rates) != 1 or not SUPPORTED_SAMPLE_RATES[0] <= sample_rates[0] <= SUPPORTED_SAMPLE_RATES[-1]:
        raise ValueError(
            f"it needs one sample rate, from {SUPPORTED_SAMPLE_RATES[0]} to {SUPPORTED_SAMPLE_RATES[-1]} Hz"
        )
    delays = np.broadcast_to(sofa["Data.Delay"][:] if "Data.Delay" in sofa else 0, responses.shape[:2])
    if not (np.isfinite(responses).all() and np.all((delays >= -64) & (delays < sample_rates[0]))):
        raise ValueError("its responses are not finite, or their delays are not from 0 to 1 s")
    return responses, delays, float(sample_rates[0])


def _read_relative_positions(sofa: "h5py.File") -> np.ndarray:
    """Returns the source positions in the listener's frame: [measurements or 1, 3], in metres forward, left and up.

    Some measurement rigs rotate the listener instead of the source.
    """
    view_type = (
        _read_text_attribute(sofa["ListenerView"], "Type", "cartesian") if "ListenerView" in sofa else "cartesian"
    )
    forward = _read_points(sofa, "ListenerView", view_type) if "ListenerView" in sofa else np.array([[1, 0, 0]])
    up = _read_points(sofa, "ListenerUp", view_type) if "ListenerUp" in sofa else np.array([[0, 0, 1]])
    listener = _read_points(sofa, "ListenerPosition", "cartesian") if "ListenerPosition" in sofa else 0
    source = _read_points(sofa, "SourcePosition", "spherical") - listener
    left = np.cross(up, forward)
    axes = np.stack(np.broadcast_arrays(forward, left, np.cross(forward, left)), axis=1)
    lengths = np.linalg.norm(axes, axis=2, keepdims=True)
    if not (np.all(lengths > 1e-9) and np.all(np.linalg.norm(source, axis=1) > 1e-9)):
        raise ValueError("its SourcePosition, ListenerView and ListenerUp do not give a direction")
    return np.sum(axes / lengths * source[:, None], axis=2)


def _read_points(sofa: "h5py.File", name: str, default_type: str) -> np.ndarray:
    """Returns the variable `name` in Cartesian coordinates, [points, 3]."""
    points = np.reshape(sofa[name], (-1, 3)).astype(float)
    if _read_text_attribute(sofa[name], "Type", default_type).lower() == "cartesian":
        return points
    azimuth, elevation = np.radians(points[:, :2].T)
    direction = [np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)]
    return (np.array(direction) * np.where(points[:, 2] == 0, 1, points[:, 2])).T  # Some files omit the distance.


def _read_text_attribute(node: "h5py.HLObject", attribute: str, default: str) -> str:
    value = np.ravel(node.attrs.get(attribute, default))[0]
    text = value.decode(errors="replace") if isinstance(value, bytes) else value if isinstance(value, str) else ""
    return text.strip() or default
