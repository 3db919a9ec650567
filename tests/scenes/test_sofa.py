"""SOFA files from different measurement rigs. Each response is an impulse whose amplitude is its 1-based index."""

import sys

import h5py
import numpy as np
import pytest

from jaxpeaq.errors import InputError
from jaxpeaq.scenes.sofa import load_sofa_hrtf
from tests.support import run_script

AZIMUTHS = np.arange(0, 360, 30)


def make_ring(radius, azimuths=AZIMUTHS):
    return np.array([[azimuth, 0, radius] for azimuth in azimuths], float)


def convert_to_cartesian(points):
    azimuths = np.radians(points[:, 0])
    return points[:, 2:] * np.stack([np.cos(azimuths), np.sin(azimuths), 0 * azimuths], axis=1)


@pytest.fixture
def select_measurements(tmp_path):
    """Returns a function that writes a SOFA file and lists the measurements selected for three azimuths."""

    def select_measurements(convention="SimpleFreeFieldHRIR", **variables):
        with h5py.File(tmp_path / "head.sofa", "w") as file:
            file.attrs["SOFAConventions"] = np.bytes_(convention)
            measurement_count = max(len(points) for points, _ in variables.values())
            file["Data.IR"] = np.arange(1, measurement_count + 1)[:, None, None] * np.ones((2, 1)) * np.eye(1, 16)
            file["Data.SamplingRate"] = [48_000]
            for name, (points, coordinate_type) in variables.items():
                file.create_dataset(name, data=points).attrs["Type"] = np.bytes_(coordinate_type)
        hrtf = load_sofa_hrtf(tmp_path / "head.sofa")
        return [round(hrtf(azimuth).max()) for azimuth in (0, 58, -90)]

    return select_measurements


def test_azimuth_is_relative_to_the_listener_orientation(select_measurements):
    frontal_source, listener_views = (make_ring(1.4, [0]), "spherical"), make_ring(1, -AZIMUTHS)
    assert select_measurements(SourcePosition=(make_ring(1.4), "spherical")) == [1, 3, 10]
    assert select_measurements(SourcePosition=frontal_source, ListenerView=(listener_views, "spherical")) == [1, 3, 10]
    assert select_measurements(
        SourcePosition=frontal_source, ListenerView=(convert_to_cartesian(listener_views), "cartesian")
    ) == [1, 3, 10]
    translated_positions = {
        "SourcePosition": (convert_to_cartesian(make_ring(1.4)) + 3, "cartesian"),
        "ListenerPosition": ([[3] * 3], "cartesian"),
    }
    assert select_measurements(**translated_positions, ListenerView=([[0, 1, 0]], "cartesian")) == [4, 6, 1]
    assert select_measurements(**translated_positions, ListenerUp=([[0, 0, -1]], "cartesian")) == [1, 11, 4]


def test_far_field_measurements_are_selected(select_measurements):
    rings = [make_ring(0.2, AZIMUTHS - 2), make_ring(1), make_ring(2)]
    assert select_measurements(SourcePosition=(np.concatenate(rings), "spherical")) == [25, 27, 34]


def test_files_without_usable_directions_are_rejected(select_measurements):
    with pytest.raises(InputError, match="SimpleHeadphoneIR"):
        select_measurements("SimpleHeadphoneIR", SourcePosition=(make_ring(0, [0] * 5), "spherical"))
    with pytest.raises(InputError, match="one direction"):
        select_measurements(SourcePosition=(make_ring(1, [0] * 5), "spherical"))
    with pytest.raises(InputError, match="no response near azimuth -90"):
        select_measurements(SourcePosition=(make_ring(1, [0, 30, 60]), "spherical"))


def test_sample_files_with_a_rotating_listener_or_two_radii_are_read(third_party_data):
    directory = third_party_data.parent / "cases" / "heads"
    hrtf = load_sofa_hrtf(directory / "turning_listener.sofa")
    left, right = (np.square(hrtf(azimuth)).sum(axis=0) for azimuth in (90, -90))
    assert left[0] > left[1] and right[0] < right[1]
    with h5py.File(directory / "two_radii.sofa") as file:
        far_response = file["Data.IR"][np.argmax(file["SourcePosition"][:, 2])]
    assert load_sofa_hrtf(directory / "two_radii.sofa")(0).sum() == pytest.approx(
        far_response.sum() * 48_000 / 44_100, rel=0.01
    )


def test_missing_h5py_error_names_the_library(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(InputError, match="head.sofa: reading a SOFA file needs h5py"):
        load_sofa_hrtf(tmp_path / "head.sofa")


@pytest.mark.parametrize("module", ["launch.scenes", "launch.fit"])
def test_commands_do_not_import_h5py(module):
    assert "h5py" not in run_script("list_imports", module)[0].split()
