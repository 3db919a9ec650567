"""Timing of every model and command against the peer programs. It needs Linux, GNU time and an otherwise idle machine.

python -m benchmarks.run --sources=AUDIO_DIRECTORY --gstpeaq=PATH/peaq --peer_python=PYTHON [--only=corpora,...]
"""

import tempfile
from collections.abc import Callable
from pathlib import Path

from absl import app, flags

from benchmarks import corpus, pair_generation
from benchmarks.commands import measure_training_memory, time_commands
from benchmarks.measurement import run_module
from benchmarks.peers import PeerPrograms
from jaxpeaq import MODEL_NAMES

_SECTIONS = (
    "functions",
    "loss",
    "one_pair",
    "corpora",
    "formats",
    "extras",
    "recordings",
    "host",
    "large",
    "comparing",
    "commands",
    "long_study",
    "training",
)
_SOURCES = flags.DEFINE_string("sources", None, "A directory of two or more clean recordings.", required=True)
_GSTPEAQ = flags.DEFINE_string("gstpeaq", "peaq", "GstPEAQ's `peaq` executable.")
_PEER_PYTHON = flags.DEFINE_string("peer_python", "python3", "A Python interpreter with torch and zimtohrli.")
_ONLY = flags.DEFINE_list("only", list(_SECTIONS), "The sections to run.")
_MODELS = flags.DEFINE_list("models", list(MODEL_NAMES), "The models to time.")
flags.register_validator(_ONLY, lambda names: set(names) <= set(_SECTIONS), f"choose from {', '.join(_SECTIONS)}")


def main(_: list[str]) -> None:
    source_directory, models, peers = (
        _SOURCES.value,
        _MODELS.value,
        PeerPrograms(Path(_GSTPEAQ.value), _PEER_PYTHON.value),
    )
    sources = pair_generation.load_sources(Path(source_directory))

    def run_in_subprocess(name: str, *arguments: object, single_core: bool) -> None:
        print(run_module(f"benchmarks.{name}", *arguments, single_core=single_core).stdout, flush=True)

    sections: dict[str, Callable[[Path], None]] = {
        "functions": lambda _: run_in_subprocess(
            "functions", source_directory, peers.peaq_path, peers.python_path, *models, single_core=True
        ),
        "loss": lambda _: run_in_subprocess("loss", source_directory, single_core=True),
        "one_pair": lambda directory: corpus.time_single_pair(directory, sources, peers, models),
        "corpora": lambda directory: corpus.time_corpora(directory, sources, peers, models),
        "formats": lambda directory: corpus.time_formats(directory, sources),
        "extras": lambda directory: corpus.time_models_and_timeline(directory, sources),
        "recordings": lambda directory: corpus.time_recordings(directory, sources),
        "comparing": lambda _: run_in_subprocess("comparing", source_directory, single_core=False),
        "host": lambda _: run_in_subprocess("host", single_core=False),
        "large": lambda directory: corpus.time_large_inputs(directory, sources),
        "commands": lambda directory: time_commands(directory, sources),
        "long_study": lambda directory: measure_training_memory(directory, sources),
        "training": lambda _: run_in_subprocess("training", peers.python_path, single_core=False),
    }
    for name in _ONLY.value:
        with tempfile.TemporaryDirectory() as directory:
            sections[name](Path(directory))


if __name__ == "__main__":
    app.run(main)
