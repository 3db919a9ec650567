"""Reading, validation, conversion and download of the PANNs weights."""

import hashlib
import http.server
import io
import os
import pickle
import sys
import threading
import types
import zipfile
from functools import partial

import jax
import numpy as np
import pytest
import safetensors.numpy

import jaxpref
from jaxpeaq import InputError
from jaxpref.weights import panns
from jaxpref.weights.encoder_init import load_encoder_init
from jaxpref.weights.pytorch_files import read_tensors
from tests.support import run_command


@pytest.fixture
def weights_path(third_party_data):
    return third_party_data / "panns/cnn6_random.pth"


def test_the_port_matches_pytorch(third_party_data, weights_path):
    expected = np.load(third_party_data / "panns/expected.npz")
    actual = jax.jit(jax.vmap(partial(jaxpref.AudioTagger().apply, jaxpref.load_panns(weights_path))))(
        expected["waveform"]
    )
    for name, value in actual.items():
        np.testing.assert_allclose(value, expected[name], atol=0.01 if name == "log_mel" else 1e-3)


def test_pytorch_zip_format_is_read(tmp_path, monkeypatch):
    """Written as torch.save writes it, with a view that has an offset and is transposed."""
    torch, utils = types.ModuleType("torch"), types.ModuleType("torch._utils")
    torch.FloatStorage = type("FloatStorage", (), {"__module__": "torch"})
    utils._rebuild_tensor_v2 = type("_rebuild_tensor_v2", (), {"__module__": "torch._utils"})
    for module in (torch, utils):
        monkeypatch.setitem(sys.modules, module.__name__, module)

    class FakeTensor:
        def __reduce__(self):
            return utils._rebuild_tensor_v2, (..., 1, (3, 2), (1, 3), False, {})

    class StoragePickler(pickle.Pickler):
        def persistent_id(self, value):
            return ("storage", torch.FloatStorage, "0", "cpu", 7) if value is ... else None

    content = io.BytesIO()
    StoragePickler(content, 2).dump({"model": {"w": FakeTensor()}, "sampler": [np.arange(3), np.float64(1)]})
    with zipfile.ZipFile(tmp_path / "w.pth", "w") as archive:
        archive.writestr("w/data.pkl", content.getvalue())
        archive.writestr("w/data/0", np.arange(7, dtype="<f4").tobytes())
    assert read_tensors(tmp_path / "w.pth")["w"].tolist() == [[1, 4], [2, 5], [3, 6]]


def test_a_pickle_cannot_run_code(tmp_path):
    class MkdirPayload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "w.pth").write_bytes(pickle.dumps(MkdirPayload()))
    with pytest.raises(InputError, match="mkdir"):
        jaxpref.load_panns(tmp_path / "w.pth")
    assert not (tmp_path / "ran").exists()


def test_port_command_round_trips_and_loading_is_strict(weights_path, tmp_path):
    ported_path = tmp_path / "cnn6.safetensors"
    run_command("port_panns", weights_path, f"--output={ported_path}")
    jax.tree.map(np.testing.assert_array_equal, jaxpref.load_panns(ported_path), jaxpref.load_panns(weights_path))
    tensors = safetensors.numpy.load_file(ported_path)
    safetensors.numpy.save_file(
        {f"backbone.{name}": x for name, x in tensors.items()}, prefixed_path := tmp_path / "h.safetensors"
    )
    jax.tree.map(np.testing.assert_array_equal, jaxpref.load_panns(prefixed_path), jaxpref.load_panns(weights_path))
    tensors |= {"surplus": tensors.pop("fc1.bias"), "bn0.bias": np.zeros(3, np.float32)}
    safetensors.numpy.save_file(tensors, tmp_path / "other.safetensors")
    with pytest.raises(InputError, match=r"missing: fc1.bias; extra: surplus; misshapen: bn0.bias is \(3,\)"):
        jaxpref.load_panns(tmp_path / "other.safetensors")
    (tmp_path / "cut.pth").write_bytes(weights_path.read_bytes()[:5_000_000])
    with pytest.raises(InputError, match="cannot be read"):
        jaxpref.load_panns(tmp_path / "cut.pth")


def test_download_is_cached_and_its_checksum_verified(weights_path, tmp_path, monkeypatch):
    requests = []

    class RecordingRequestHandler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    with http.server.HTTPServer(
        ("127.0.0.1", 0), partial(RecordingRequestHandler, directory=weights_path.parent)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(panns, "get_cache_directory", lambda: tmp_path)
        monkeypatch.setattr(panns, "URL", f"http://127.0.0.1:{server.server_port}/{weights_path.name}")
        with pytest.raises(InputError, match="checksum.*127.0.0.1.*--panns=PATH.*--panns=none"):
            load_encoder_init(None, simulated=False)
        assert load_encoder_init(None, simulated=True).name == "random"
        monkeypatch.setattr(panns, "SHA256", hashlib.sha256(weights_path.read_bytes()).hexdigest())
        assert [load_encoder_init(None, simulated=False).name for _ in range(2)] == ["panns", "panns"]
        server.shutdown()
    assert len(requests) == 3
