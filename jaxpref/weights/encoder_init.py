"""The encoder's initial weights, pretrained or random, with their digest."""

import hashlib
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax

from jaxpeaq import InputError
from jaxpref.weights import panns


@dataclass(frozen=True)
class EncoderInit:
    """The initial weights of the encoder, and the device arrays that runs with these weights reuse."""

    variables: dict[str, Any] | None = None  # None for random weights
    digest: str | None = None
    array_caches: dict[str, Any] = field(default_factory=dict)  # by `Study.digest`

    @property
    def name(self) -> str:
        return "panns" if self.variables else "random"


def load_encoder_init(source: str | None, *, simulated: bool) -> EncoderInit:
    """Loads the encoder's initial weights.

    Args:
        source: a file's path, "none" for random weights, or None to download the published PANNs file.
        simulated: whether the study is simulated, in which case a failed download falls back to random weights.

    Returns:
        The variables and their SHA-256 digest, which are both None for random weights.
    """
    if source and source.casefold() == "none":
        return EncoderInit()
    try:
        variables = panns.load_panns(Path(source) if source else panns.download_weights())
    except InputError:
        if source or not simulated:
            raise
        print(
            "The PANNs weights could not be fetched: this simulated run starts from random ones.",
            file=sys.stderr,
        )
        return EncoderInit()
    content = b"".join(leaf.tobytes() for leaf in jax.tree.leaves(variables))
    return EncoderInit(variables, hashlib.sha256(content).hexdigest())
