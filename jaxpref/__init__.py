"""Prediction of which of two versions of a recording a listener prefers."""

from jaxpeaq import __version__
from jaxpref.inference import TrainedModel, TypicalListener, load
from jaxpref.listeners import describe
from jaxpref.model.cnn6 import AudioTagger
from jaxpref.model.spectrogram import log_mel
from jaxpref.weights.panns import load_panns

__all__ = ["AudioTagger", "TrainedModel", "TypicalListener", "__version__", "describe", "load", "load_panns", "log_mel"]
