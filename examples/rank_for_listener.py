"""Ranking of versions of one song for two listeners, inside a compiled function.

python examples/rank_for_listener.py WORKDIR        (a run directory from launch.train)
"""

import sys

import jax
import numpy as np

import jaxpref
from jaxpeaq.scenes.synthesis import song

audio = song(0, 2, 32_000)
versions = {
    "original": audio,
    "bright": audio + 2 * np.diff(audio, prepend=np.float32(0)),
    "distorted": np.tanh(6 * audio) / 6,
}
apply, variables = jaxpref.load(sys.argv[1])
score_batch = jax.jit(jax.vmap(apply.score, (None, 0, None)))
for age in (22, 60):
    scores = score_batch(variables, np.stack(list(versions.values())), jaxpref.describe(age=age))
    print(f"age {age}:", " > ".join(list(versions)[index] for index in np.argsort(-scores)))
