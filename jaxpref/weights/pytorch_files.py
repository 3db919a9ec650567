"""A reader of PyTorch checkpoints, in either format, that needs no PyTorch and executes no pickled code.

A checkpoint is a pickle. The restricted unpickler resolves only the few names that tensors need, to inert stubs.
"""

import pickle
import zipfile
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import ml_dtypes
import numpy as np

_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGE_DTYPES = {
    "FloatStorage": np.dtype("<f4"),
    "DoubleStorage": np.dtype("<f8"),
    "HalfStorage": np.dtype("<f2"),
    "BFloat16Storage": np.dtype(ml_dtypes.bfloat16),
    "LongStorage": np.dtype("<i8"),
    "IntStorage": np.dtype("<i4"),
}


@dataclass(frozen=True)
class _TensorView:
    storage_key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def copy_from_storage(self, storage: np.ndarray) -> np.ndarray:
        if np.prod(self.shape, dtype=float) > len(storage):
            raise ValueError("a tensor is larger than its storage")
        # NumPy checks that the view lies within the buffer.
        strides = [stride * storage.itemsize for stride in self.strides]
        return np.ndarray(self.shape, storage.dtype, storage, self.offset * storage.itemsize, strides).copy()


class _RestrictedUnpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], dtypes: dict[str, np.dtype]) -> None:
        super().__init__(file, encoding="utf-8")
        self._dtypes = dtypes

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module == "torch" and name in _STORAGE_DTYPES:
            return name
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda storage, offset, shape, strides, *_: _TensorView(storage, offset, shape, strides)
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        if module.partition(".")[0] in ("numpy", "_codecs"):
            return type("Ignored", (_IgnoredObject,), {})  # A training checkpoint holds its sampler's arrays too.
        raise ValueError(f"it asks to run {module}.{name}, which weights do not need")

    def persistent_load(self, persistent_id: Any) -> str:
        _, storage_type, key, *_ = persistent_id
        self._dtypes[key] = _STORAGE_DTYPES[storage_type]
        return key


class _IgnoredObject:
    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    """Reads a checkpoint's state dict, which is its `model` entry if it has one, and otherwise its top level.

    Args:
        path: a checkpoint in PyTorch's zip or legacy format.

    Returns:
        The tensors by name.
    """
    dtypes: dict[str, np.dtype] = {}
    storages = {}
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        if is_zip:
            archive = zipfile.ZipFile(file)
            if sum(entry.file_size for entry in archive.infolist()) > 4 * path.stat().st_size + (1 << 26):
                raise ValueError("it unpacks to far more than its size")
            root = archive.namelist()[0].partition("/")[0]
            content = _RestrictedUnpickler(archive.open(f"{root}/data.pkl"), dtypes).load()
            storages = {key: np.frombuffer(archive.read(f"{root}/data/{key}"), dtype) for key, dtype in dtypes.items()}
        else:
            if _RestrictedUnpickler(file, dtypes).load() != _LEGACY_MAGIC:
                raise ValueError("it is not a PyTorch checkpoint")
            _version, _system, content, keys = (_RestrictedUnpickler(file, dtypes).load() for _ in range(4))
            for key in keys:
                byte_count = min(int.from_bytes(file.read(8), "little") * dtypes[key].itemsize, path.stat().st_size)
                storages[key] = np.frombuffer(file.read(byte_count), dtypes[key])
    state = content.get("model", content)
    return {
        name: view.copy_from_storage(storages[view.storage_key])
        for name, view in state.items()
        if isinstance(view, _TensorView)
    }
