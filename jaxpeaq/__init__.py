"""Perceptual audio quality of a *test* signal relative to its *reference*, the original.

The method is PEAQ (Perceptual Evaluation of Audio Quality, ITU-R BS.1387) and its relatives. A model of the ear
measures several kinds of distortion, the *model output variables* (MOVs), and a small network maps them to a grade.

`score_batch`, `odg`, `scores`, `movs`, `loss`, `frames`, `binaural_cues` and `stream` are *traceable*: they compose
with `jit`, `vmap`, `grad`, `scan`, `pmap` and `shard_map`, with x64 on or off and under strict rank promotion.

- `score_batch` grades a batch, and `metrics` averages over batches. The others take one pair, already aligned in time.
- Arithmetic is float32, or float64 for float64 input with x64 on. Narrower types are promoted first.
- Differentiation is reverse mode only. There is no host callback, and arrays on an accelerator stay there.
- `score_batch` keeps a sharded batch on its devices. To shard a `vmap` of the others, use `shard_map` or `pmap`: under
  `jit` alone XLA gathers every FFT, which on several CPU devices can hang JAX 0.11.
- Outside a transformation and at 48 kHz, `odg`, `scores`, `movs` and `loss` compile one step for each model, channel
  count and dtype, for any length. On an accelerator a new length adds a small program that slices blocks. At
  other sample rates each new length compiles the resampler again.
- Under a transformation, and always in `score_batch`, `frames` and `binaural_cues`, each new shape compiles again. Pad
  clips to a few shapes, and pass their lengths.

`score_files`, `score_arrays` and `align` estimate the alignment. They run on the host, outside `jit`.

`jaxpeaq.torch` has the loss and a metric for PyTorch: see docs/training-loops.md.

`MODEL_NAMES` lists the built-in models. `BAND_CENTRES` has the centre frequencies of the ear model's 109 bands, in Hz.

The examples use two seconds of synthesised music, and a copy with faint hiss:

>>> import jax
>>> import numpy as np
>>> from jaxpeaq.scenes.synthesis import song
>>> reference = np.stack([song(seed, 2, 48_000) for seed in (0, 1)])  # [channels, samples]
>>> hiss = np.random.default_rng(0).standard_normal(reference.shape, np.float32)
>>> test = reference + 3e-4 * hiss
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxpeaq import metrics as metrics
    from jaxpeaq import stream
    from jaxpeaq import torch as torch
    from jaxpeaq.batches import score_batch
    from jaxpeaq.ear.bands import BAND_CENTRES
    from jaxpeaq.errors import InputError
    from jaxpeaq.grading.registry import MODEL_NAMES
    from jaxpeaq.host_api import align, score_arrays, score_files
    from jaxpeaq.listening import Listening
    from jaxpeaq.measures import loss, movs, odg, scores
    from jaxpeaq.per_frame import binaural_cues, frames

__all__ = [  # in the order of docs/api.md
    "score_batch",
    "odg",
    "scores",
    "movs",
    "loss",
    "frames",
    "binaural_cues",
    "stream",
    "score_files",
    "score_arrays",
    "align",
    "Listening",
    "InputError",
    "BAND_CENTRES",
    "MODEL_NAMES",
    "__version__",
]

__version__ = "0.4.0"

# Names are imported on first use, so that a worker process can import this package's decoders without JAX.
_MODULE_NAMES = {
    **dict.fromkeys(("odg", "scores", "movs", "loss"), "measures"),
    **dict.fromkeys(("frames", "binaural_cues"), "per_frame"),
    **dict.fromkeys(("score_files", "score_arrays", "align"), "host_api"),
    "score_batch": "batches",
    "Listening": "listening",
    "InputError": "errors",
    "BAND_CENTRES": "ear.bands",
    "MODEL_NAMES": "grading.registry",
}
# `metrics` and `torch` are not in `__all__`, since they load Flax and PyTorch.
_PUBLIC_MODULES = ("stream", "per_frame", "errors", "metrics", "torch")


def __getattr__(name: str) -> Any:
    if name in _PUBLIC_MODULES:
        return import_module(f"{__name__}.{name}")
    if name not in _MODULE_NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_MODULE_NAMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
