"""PANNs' CNN6 weights (Kong et al., 2020; CC BY 4.0), as the variables of an `AudioTagger`."""

import pickle
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from flax.traverse_util import unflatten_dict

from jaxpeaq import InputError
from jaxpeaq.io.files import get_cache_directory, write_new_file
from jaxpref.model.cnn6 import BLOCK_CHANNEL_COUNTS
from jaxpref.model.spectrogram import MEL_BIN_COUNT
from jaxpref.weights.pytorch_files import read_tensors

URL = "https://zenodo.org/records/3987831/files/Cnn6_mAP%3D0.343.pth?download=1"
SHA256 = "8a17541944f2623a2a0164e072ac2f915dcedca99968083cc44bfbc7eb682275"
_MAX_FILE_BYTES = 1 << 29
# The front end is computed, not learned, and the counters are internal to PyTorch's BatchNorm.
_UNUSED_SUFFIXES = ("stft.conv_real.weight", "stft.conv_imag.weight", "logmel_extractor.melW", ".num_batches_tracked")
# PyTorch's DataParallel and the model hub's copies add these prefixes.
_WRAPPER_PREFIX_PATTERN = re.compile(r"^(module\.|backbone\.)+")
_CORRUPT_FILE_ERRORS = (ValueError, TypeError, LookupError, AttributeError, EOFError, MemoryError, OverflowError)


def iterate_tensor_specs() -> Iterator[tuple[str, tuple[int, ...], str]]:
    """Yields each tensor's PyTorch name, its PyTorch shape and its Flax variable path."""
    norms = [("bn0", MEL_BIN_COUNT, "input_norm")]
    for block_number, (input_channel_count, channel_count) in enumerate(
        zip((1, *BLOCK_CHANNEL_COUNTS), BLOCK_CHANNEL_COUNTS, strict=False), 1
    ):
        block = f"encoder/block{block_number}"
        yield (
            f"conv_block{block_number}.conv1.weight",
            (channel_count, input_channel_count, 5, 5),
            f"params/{block}/kernel",
        )
        norms.append((f"conv_block{block_number}.bn1", channel_count, f"{block}/norm"))
    for torch_name, feature_count, flax_path in norms:
        yield f"{torch_name}.weight", (feature_count,), f"params/{flax_path}/scale"
        yield f"{torch_name}.bias", (feature_count,), f"params/{flax_path}/bias"
        yield f"{torch_name}.running_mean", (feature_count,), f"batch_stats/{flax_path}/mean"
        yield f"{torch_name}.running_var", (feature_count,), f"batch_stats/{flax_path}/variance"
    for layer, feature_count in (("fc1", 512), ("fc_audioset", 527)):
        yield f"{layer}.weight", (feature_count, 512), f"params/{layer}/kernel"
        yield f"{layer}.bias", (feature_count,), f"params/{layer}/bias"


def _read_validated_tensors(path: Path) -> dict[str, np.ndarray]:
    """Returns float32 tensors by PyTorch name, or raises an `InputError` if they are not CNN6's."""
    if not path.is_file() or path.stat().st_size > _MAX_FILE_BYTES:
        raise InputError(f"{path}: {'too large to be CNN6' if path.is_file() else 'no such file'}")
    try:
        tensors = safetensors.numpy.load_file(path) if path.suffix == ".safetensors" else read_tensors(path)
    except (*_CORRUPT_FILE_ERRORS, pickle.UnpicklingError, zipfile.BadZipFile, safetensors.SafetensorError) as error:
        raise InputError(f"{path}: cannot be read as weights: {error}") from error
    tensors = {
        _WRAPPER_PREFIX_PATTERN.sub("", name): tensor
        for name, tensor in tensors.items()
        if not name.endswith(_UNUSED_SUFFIXES)
    }
    shapes = {name: shape for name, shape, _ in iterate_tensor_specs()}
    common_names = sorted(shapes.keys() & tensors.keys())
    problems = {
        "missing": sorted(shapes.keys() - tensors.keys()),
        "extra": sorted(tensors.keys() - shapes.keys()),
        "misshapen": [
            f"{name} is {tensors[name].shape}, not {shapes[name]}"
            for name in common_names
            if tensors[name].shape != shapes[name]
        ],
        "not finite": [name for name in common_names if not np.isfinite(tensors[name]).all()],
    }
    if summary := "; ".join(f"{kind}: {', '.join(names)}" for kind, names in problems.items() if names):
        raise InputError(f"{path} is not CNN6. {summary}")
    return {name: np.asarray(tensor, np.float32) for name, tensor in tensors.items()}


def load_panns(path: str | Path) -> dict[str, Any]:
    """Returns the variables of an `AudioTagger`, from PANNs' CNN6 weights.

    - `path`: a `.pth` file in either PyTorch format, or a `.safetensors` file with the same tensor names.
    """
    tensors = _read_validated_tensors(Path(path))
    variables = {
        flax_path: tensors[torch_name].transpose(2, 3, 1, 0) if len(shape) == 4 else tensors[torch_name].T
        for torch_name, shape, flax_path in iterate_tensor_specs()
    }
    return unflatten_dict(variables, sep="/")


def save_as_safetensors(source: Path, output: Path) -> None:
    """Validates the CNN6 weights in the file `source`, and writes them to the new safetensors file `output`."""
    content = safetensors.numpy.save(_read_validated_tensors(source), {"format": "jaxpref-panns", "version": "1"})
    write_new_file(output, content)


def download_weights() -> Path:
    """Returns the published file's path in the user's cache. It is downloaded once, and verified on every call."""
    import pooch  # It is slow to import, and prediction never needs it.

    cache_directory = get_cache_directory() / "weights"
    pooch.get_logger().setLevel("WARNING")
    try:
        downloader = pooch.HTTPDownloader(progressbar=True, timeout=10)
        return Path(pooch.retrieve(URL, f"sha256:{SHA256}", "Cnn6.pth", cache_directory, downloader=downloader))
    except (OSError, ValueError) as error:
        cause = "its checksum is wrong" if "hash" in str(error) else type(error).__name__
        raise InputError(
            f"could not get the PANNs weights ({cause}). Download {URL} and pass --panns=PATH, "
            "or pass --panns=none to start from random weights"
        ) from error
