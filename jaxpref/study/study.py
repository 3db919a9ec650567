"""`Study`: a listening test as arrays, which is the input of training."""

import hashlib
import json
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from jaxpeaq import InputError
from jaxpref.measures import ClipMeasures, ClipPair, compute_clip_measures


@dataclass(frozen=True)
class Study:
    """The clips, listeners and answers of one listening test."""

    name: str
    clips: list[np.ndarray]  # log-mel spectrograms, [frames, 64]
    cues: np.ndarray  # [clips, cues], from `compute_damage_cues`
    audio_digest: str  # of the source audio, since the rounding of the features differs between machines
    listeners: np.ndarray  # [listeners, 6], sorted by name
    pairs: np.ndarray  # [answers, 2]: the preferred clip's index, then the other's. Ties are excluded.
    listener_indices: np.ndarray  # [answers], into `listeners`
    simulated: bool = False
    items: np.ndarray | None = None  # [clips]: the ID of the source material, or None to use `groups`
    dropped_listeners: tuple[str, ...] = ()
    conditions: tuple[str, ...] = ()  # [clips]: the name of the system that produced each clip
    reference_pairs: tuple[ClipPair, ...] = ()  # [clips]: (reference, clip), or empty unless all have a reference
    clip_measures: ClipMeasures | None = None

    def attach_measures(self, model_path: Path) -> "Study":
        """Returns a copy with `clip_measures`, computed by the fitted model in the file `model_path`."""
        return replace(self, clip_measures=compute_clip_measures(self.reference_pairs, model_path))

    def get_measures(self) -> ClipMeasures:
        """Returns `clip_measures`, or raises an `InputError` if none are attached."""
        if self.clip_measures is None:
            raise InputError(f"the clips of {self.name} have not been measured against references")
        return self.clip_measures

    def shuffle_listeners(self) -> "Study":
        """Returns a control study with permuted listener features, which should bring no gain in accuracy."""
        return replace(self, listeners=np.random.default_rng(0).permutation(self.listeners))

    @property
    def answer_items(self) -> np.ndarray:
        """[answers]: the item ID of each answer."""
        return (self.groups if self.items is None else self.items)[self.pairs[:, 0]]

    @cached_property
    def frame_counts(self) -> np.ndarray:
        """int32 [clips]: the length of each log-mel spectrogram."""
        return np.array([len(clip) for clip in self.clips], np.int32)

    @cached_property
    def groups(self) -> np.ndarray:
        """[clips]: each clip's connected component in the graph whose edges are `pairs`."""
        return label_components(self.pairs, len(self.clips))

    @cached_property
    def digest(self) -> str:
        """The SHA-256 digest of the audio, the listener features and the answers."""
        arrays = (self.listeners, self.pairs, self.listener_indices)
        content = b"".join(np.asarray(array, float).tobytes() for array in arrays)
        return hashlib.sha256(self.audio_digest.encode() + content).hexdigest()

    @cached_property
    def reference_digest(self) -> str:
        """The SHA-256 digest of the reference files and of the fitted model that computed the measures."""
        digest = hashlib.sha256(json.dumps(self.get_measures().model, sort_keys=True).encode())
        for reference, _ in () if self.simulated else self.reference_pairs:
            digest.update(reference.read_bytes())
        return digest.hexdigest()


def label_components(edges: np.ndarray, node_count: int) -> np.ndarray:
    """Labels the connected components of an undirected graph.

    Args:
        edges: [edges, 2], node indices.
        node_count: includes nodes without edges.

    Returns:
        [node_count], the ID of each node's component.
    """
    adjacency = coo_array((np.ones(len(edges)), tuple(edges.T)), (node_count, node_count))
    return connected_components(adjacency, directed=False)[1]
