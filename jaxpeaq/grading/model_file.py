"""The JSON file format of a fitted model."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxpeaq.errors import InputError
from jaxpeaq.grading import networks
from jaxpeaq.grading.ensemble import LIMITED_TWO_F_MOV_NAMES, Ensemble, EnsembleMember, FittedMapping
from jaxpeaq.grading.model import Model
from jaxpeaq.output_variables import MOV_FUNCTIONS

FORMAT = "jaxpeaq-model"
_NETWORK_VERSION, _ENSEMBLE_VERSION = 1, 2
_LIMITED_TWO_F = "limited_two_f"  # the `model` of the member that is not a network
_MAX_FILE_BYTES = 1 << 20


class Uncertainty(NamedTuple):
    """Error estimates from held-out ratings, in points out of 100. The field names are keys in the file."""

    typical_error: int  # the RMS difference between a score and the listeners' mean rating
    clear_difference: int | None  # between two versions of one item, at which 90% of orderings agree with listeners

    def __str__(self) -> str:
        error = f"A score is typically {self.typical_error} points from listeners' mean rating."
        order = f" Where two versions are {self.clear_difference} apart, listeners agree on the order 9 times in 10."
        return error + order * (self.clear_difference is not None)


def read_model(path: Path) -> Model:
    """Returns the model in the file at `path`. Raises an `InputError` if the file is invalid."""
    return _parse_file(path, _parse_model)


def read_uncertainty(path: Path) -> Uncertainty | None:
    """Returns the error estimates in the file at `path`, or None if it has none, as in files of version 0.2.0."""
    return _parse_file(path, _parse_uncertainty)


def _parse_file[Result](path: Path, parse_record: Callable[[dict[str, Any]], Result]) -> Result:
    try:
        if (byte_count := path.stat().st_size) > _MAX_FILE_BYTES:
            raise ValueError(f"the file is too large: {byte_count} bytes, with a limit of {_MAX_FILE_BYTES}")
        return parse_record(json.loads(path.read_bytes()))
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise InputError(f"{path} is not a usable fitted model: {error}") from error


def make_model_record(mov_names: tuple[str, ...], mapping: FittedMapping) -> dict[str, Any]:
    """Builds the contents of a model file.

    Args:
        mov_names: the inputs of `mapping`, in order.
        mapping: the fitted network or ensemble.

    Returns:
        A JSON-serialisable dict, without the optional key `uncertainty`.
    """
    if not isinstance(mapping, Ensemble):
        return {"format": FORMAT, "version": _NETWORK_VERSION, "movs": mov_names, **asdict(mapping)}
    members = [_make_member_record(mov_names, member) for member in mapping.members]
    return {"format": FORMAT, "version": _ENSEMBLE_VERSION, "movs": mov_names, "members": members}


def _make_member_record(mov_names: tuple[str, ...], member: EnsembleMember) -> dict[str, Any]:
    if member.network is None:
        return {"weight": member.weight, "model": _LIMITED_TWO_F}
    member_mov_names = [mov_names[index] for index in member.mov_indices]
    return {"weight": member.weight, "movs": member_mov_names, **asdict(member.network)}


def _parse_uncertainty(record: dict[str, Any]) -> Uncertainty | None:
    if "uncertainty" not in record:
        return None
    error, difference = Uncertainty(**record["uncertainty"])
    return Uncertainty(int(error), None if difference is None else int(difference))


def _parse_model(record: dict[str, Any]) -> Model:
    if record["format"] != FORMAT:
        raise ValueError(f"expected format {FORMAT!r}, got {record['format']!r}")
    if record["version"] not in (_NETWORK_VERSION, _ENSEMBLE_VERSION):
        raise ValueError(f"it has format version {record['version']}; upgrade jax-audio-quality to read it")
    mov_names = tuple(record["movs"])
    if unknown_names := set(mov_names) - set(MOV_FUNCTIONS):
        raise ValueError(f"unknown MOVs {sorted(unknown_names)}")
    mapping = _parse_ensemble(record) if record["version"] == _ENSEMBLE_VERSION else _parse_network(record)
    return Model(mov_names, networks.MUSHRA_GRADE_NAMES, mapping)


def _parse_ensemble(record: dict[str, Any]) -> Ensemble:
    mov_names = tuple(record["movs"])
    if len(set(mov_names)) < len(mov_names):
        raise ValueError(f"expected distinct MOVs, got {list(mov_names)}")
    members = tuple(_parse_member(member_record, mov_names) for member_record in record["members"])
    weights = np.array([member.weight for member in members])
    if not ((weights > 0).all() and np.isclose(weights.sum(), 1)):
        raise ValueError(f"expected positive member weights that sum to 1, got {weights.tolist()}")
    return Ensemble(members)


def _parse_member(record: dict[str, Any], mov_names: tuple[str, ...]) -> EnsembleMember:
    if "model" in record and record["model"] != _LIMITED_TWO_F:
        raise ValueError(f"expected a member's `model` to be {_LIMITED_TWO_F!r}, got {record['model']!r}")
    network = None if "model" in record else _parse_network(record)
    member_mov_names = record["movs"] if network else LIMITED_TWO_F_MOV_NAMES
    if unlisted_names := set(member_mov_names) - set(mov_names):
        raise ValueError(f"a member uses MOVs that the ensemble's `movs` lacks: {sorted(unlisted_names)}")
    return EnsembleMember(float(record["weight"]), tuple(map(mov_names.index, member_mov_names)), network)


def _parse_network(record: dict[str, Any]) -> networks.GradingNetwork:
    mov_names = record["movs"]
    arrays = [np.array(record[key], float) for key in ("minimum", "maximum", "hidden", "output")]
    minimum, maximum, hidden, output = arrays
    mov_count, distinct_count, node_count = len(mov_names), len(set(mov_names)), output.size - 1
    expected_shapes = [(mov_count,), (distinct_count,), (distinct_count + 1, node_count), (node_count + 1,)]
    if (actual_shapes := [array.shape for array in arrays]) != expected_shapes:
        raise ValueError(
            f"array shapes do not match the {mov_count} MOVs: expected {expected_shapes}, got {actual_shapes}"
        )
    if not all(np.isfinite(array).all() for array in arrays) or (maximum <= minimum).any():
        raise ValueError("weights and ranges must be finite, and each `maximum` must exceed its `minimum`")
    return networks.GradingNetwork(tuple(minimum), tuple(maximum), tuple(map(tuple, hidden)), tuple(output))
