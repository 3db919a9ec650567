"""Checks that the functions compose with shard_map and pmap, and that an eager call keeps its input's device.

The arguments name additional models to check.
"""

import sys
from functools import partial

import jax
import numpy as np
from jax.sharding import PartitionSpec as P

import jaxpeaq
from tests.support import add_noise, make_music

reference = make_music(1.0)[0]
tests = np.stack([add_noise(reference, snr) for snr in (20, 30, 40, 50)])
compute_two_f_odg = partial(jaxpeaq.odg, model="two_f")


def compute_gradient_std(r, t):
    return jax.grad(jaxpeaq.loss, 1)(r, t).std()


def compute_outputs(r, t):
    stream = jaxpeaq.stream.update(jaxpeaq.stream.start(1, model="two_f"), r, t)
    model_grades = [jaxpeaq.odg(r, t, model=model) for model in sys.argv[1:]]
    return jaxpeaq.stream.read(stream)["odg"], compute_gradient_std(r, t), *model_grades


def shard_function(function, in_specs):
    mesh = jax.sharding.Mesh(jax.devices(), "pairs")
    return jax.jit(jax.shard_map(function, mesh=mesh, in_specs=in_specs, out_specs=P("pairs")))


last_device = jax.devices()[3]
eager_grades = [compute_two_f_odg(*jax.device_put((reference, test), last_device)) for test in tests]
assert all(grade.devices() == {last_device} for grade in eager_grades)

# The reference is the same on every device, and only the tests vary.
sharded_outputs = shard_function(jax.vmap(compute_outputs, (None, 0)), (P(), P("pairs")))(reference, tests)
grades, gradient_stds = jax.pmap(lambda r, t: (compute_two_f_odg(r, t), compute_gradient_std(r, t)))(
    np.stack([reference] * 4), tests
)
np.testing.assert_allclose([sharded_outputs[0], grades], [eager_grades, eager_grades], atol=0.002)
np.testing.assert_allclose(sharded_outputs[1], gradient_stds, rtol=1e-3)
assert (np.diff([sharded_outputs[0], *sharded_outputs[2:]]) > 0).all()
