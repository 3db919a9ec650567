"""The ODG as a validation metric inside a compiled training loop, at a sample rate of 24 kHz."""

import jax
import jax.numpy as jnp
import optax
from jax import Array

import jaxpeaq
from jaxpeaq.scenes.synthesis import song

SAMPLE_RATE = 24_000
clean, validation_clip = (jnp.asarray(song(seed, 2, SAMPLE_RATE)) for seed in (0, 1))
optimiser = optax.adam(0.02)


def filter_echo(taps: Array, audio: Array) -> Array:
    """Adds an echo to `audio`, then applies the FIR filter `taps`, which is trained to cancel it."""
    echoing = jnp.convolve(audio, jnp.array([1, 0, 0, 0.5]))[: len(audio)]
    return jnp.convolve(echoing, taps)[: len(audio)]


def train_step(state: tuple[Array, optax.OptState], _: None) -> tuple[tuple[Array, optax.OptState], None]:
    taps, optimiser_state = state
    gradient = jax.grad(lambda taps: jnp.mean(jnp.diff(filter_echo(taps, clean) - clean) ** 2))(taps)
    update, optimiser_state = optimiser.update(gradient, optimiser_state)
    return (taps + update, optimiser_state), None


def train_epoch(state: tuple[Array, optax.OptState], _: None) -> tuple[tuple[Array, optax.OptState], Array]:
    grade = jaxpeaq.odg(validation_clip, filter_echo(state[0], validation_clip), sample_rate=SAMPLE_RATE)
    return jax.lax.scan(train_step, state, length=100)[0], grade


initial_taps = jnp.zeros(24).at[0].set(1)
_, grades = jax.lax.scan(train_epoch, (initial_taps, optimiser.init(initial_taps)), length=5)
for epoch, grade in enumerate(grades):
    print(f"before epoch {epoch + 1}: ODG {grade:.2f}")
