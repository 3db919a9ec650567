"""python one_training_step.py STUDY OUTPUT.npz: saves a step's loss, gradients and batch statistics."""

import sys
from pathlib import Path

import jax
import numpy as np

from jaxpref.model.listener_features import standardise_listeners
from jaxpref.model.preference import PreferenceNetwork
from jaxpref.study.loading import load_study
from jaxpref.training import step
from jaxpref.training.batch_assembly import FoldTables, assemble_batch, build_clip_table, gather_clips
from jaxpref.training.devices import get_parallel_program
from jaxpref.training.settings import Settings
from jaxpref.training.trainer import Trainer


def compute_gradients(network, length, state, clips, tables, indices):
    batch = assemble_batch(gather_clips(clips, indices.clip_indices, length), indices, tables, None)
    return step.compute_gradients(network, state, {}, batch, jax.random.key(0))


study = load_study(Path(sys.argv[1]))
trainer = Trainer(study, Settings("as_p", batch_size=10), None)
program = get_parallel_program(
    compute_gradients, PreferenceNetwork("as_p", train=True), trainer.batcher.max_frame_count, trainer.devices
)
outputs = program(
    trainer.states[0],
    build_clip_table(study, np.arange(len(study.clips)), study.frame_counts.sum()),
    FoldTables(standardise_listeners(study.listeners, trainer.fitted_variables["listeners"]), None),
    trainer.batcher.index_answers(np.arange(7)),
)
np.savez(sys.argv[2], *jax.tree.leaves(outputs))
