"""The per-device gradient, update and evaluation of one batch, and the initial training state."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxpeaq.ops.backends import ACCELERATOR, use_backend
from jaxpref.model.cnn6 import MIN_FRAME_COUNT
from jaxpref.model.listener_features import FIELDS
from jaxpref.model.preference import EncoderInputs, HeadInputs, PreferenceNetwork, compute_log_probabilities
from jaxpref.model.spectrogram import MEL_BIN_COUNT
from jaxpref.training.batch_assembly import PreferenceBatch

ENCODER_MODULE_NAMES = ("input_norm", "encoder")
_ADAM = optax.scale_by_adam()
type VariableTree = dict[str, Any]


class TrainState(NamedTuple):
    """The state that a step updates. Checkpoints store its leaves in order, so the field order is fixed."""

    params: VariableTree  # the trainable parameters only
    batch_stats: VariableTree
    optimiser_state: optax.OptState


@jax.jit(static_argnums=(0, 2))
def initialise_variables(variant: str, seed: int, reference_feature_count: int = 0) -> VariableTree:
    """Initialises a network randomly.

    Args:
        variant: a key of `VARIANTS`.
        seed: for the initialisers.
        reference_feature_count: the width of `EncoderInputs.reference_features`, or 0 without references.

    Returns:
        The "params" and "batch_stats" collections.
    """
    listener = jnp.zeros((1, len(FIELDS)), np.float32)
    mel = jnp.zeros((1, MIN_FRAME_COUNT, MEL_BIN_COUNT), np.float32)
    inputs = EncoderInputs(mel, jnp.full(1, MIN_FRAME_COUNT), listener, jnp.zeros(1, int))
    if reference_feature_count:
        inputs = inputs._replace(reference_features=jnp.zeros((1, reference_feature_count), np.float32))
    head_inputs = HeadInputs(jnp.zeros(1, np.int32), listener, jnp.ones(1, np.float32))
    with use_backend(ACCELERATOR):  # The forward pass is discarded, and this backend is the faster to trace.
        return dict(PreferenceNetwork(variant).init(jax.random.key(seed), inputs, head_inputs))


def split_variables(
    variables: VariableTree, pretrained: VariableTree, freeze_encoder: bool
) -> tuple[VariableTree, VariableTree, VariableTree]:
    """Substitutes pretrained variables, and separates the trainable from the frozen parameters.

    Args:
        variables: from `initialise_variables`.
        pretrained: by collection, the modules' variables that replace random ones.
        freeze_encoder: whether the parameters of `ENCODER_MODULE_NAMES` are frozen.

    Returns:
        The trainable parameters, the batch statistics, and the frozen parameters.
    """
    params, batch_stats = (variables[name] | pretrained.get(name, {}) for name in ("params", "batch_stats"))
    frozen_params = {name: params.pop(name) for name in ENCODER_MODULE_NAMES if freeze_encoder}
    return params, batch_stats, frozen_params


def initialise_optimiser(params: VariableTree) -> optax.OptState:
    """Returns Adam's initial state for the shapes of `params`. It is all zeros, so it needs no compiled program."""
    return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), jax.eval_shape(_ADAM.init, params))


def merge_variables(state: TrainState, frozen_params: VariableTree) -> VariableTree:
    """Returns the network's variables, from the `state` and `frozen_params` that `split_variables` separated."""
    return {"params": state.params | frozen_params, "batch_stats": state.batch_stats}


def compute_gradients(
    network: PreferenceNetwork, state: TrainState, frozen_params: VariableTree, batch: PreferenceBatch, step_key: Array
) -> tuple[Array, VariableTree, VariableTree]:
    """Differentiates the mean negative log-likelihood of a batch's answers.

    Args:
        network: in training mode, with an `axis_name` if there are several devices.
        state: the trainable parameters and the batch statistics.
        frozen_params: the other parameters.
        batch: the full batch, which is the same on every device.
        step_key: the PRNG key for dropout and SpecAugment.

    Returns:
        The loss, its gradient averaged over devices, and the updated batch statistics.
    """

    def compute_loss(params: VariableTree) -> tuple[Array, Any]:
        variables = merge_variables(state._replace(params=params), frozen_params)
        scores, updates = network.apply(variables, *batch, rngs={"dropout": step_key}, mutable="batch_stats")
        weight = batch.head_inputs.weight.reshape(2, -1)[0]
        return -jnp.sum(weight * compute_log_probabilities(scores.reshape(2, -1))[0]) / weight.sum(), updates

    (loss, updates), gradient = jax.value_and_grad(compute_loss, has_aux=True)(state.params)
    return loss, lax.pmean(gradient, network.axis_name) if network.axis_name else gradient, updates["batch_stats"]


def make_step_key(state: TrainState, seed: Array) -> Array:
    """Returns the PRNG key of the next update of `state`, from its step count and the uint32 scalar `seed`."""
    return jax.random.fold_in(jax.random.key(seed), optax.tree.get(state.optimiser_state, "count"))


def update_state(
    state: TrainState, gradient: VariableTree, batch_stats: VariableTree, learning_rate: Array
) -> TrainState:
    """Applies one Adam update.

    Args:
        state: the state before the update.
        gradient: from `compute_gradients`.
        batch_stats: from `compute_gradients`.
        learning_rate: a float32 scalar.

    Returns:
        The updated state.
    """
    directions, optimiser_state = _ADAM.update(gradient, state.optimiser_state)
    params = jax.tree.map(lambda param, direction: param - learning_rate * direction, state.params, directions)
    return TrainState(params, batch_stats, optimiser_state)


def score_batch(network: PreferenceNetwork, variables: VariableTree, batch: PreferenceBatch) -> Array:
    """Returns the scores [2, pairs] of the preferred and the other clips of `batch`, in log-odds."""
    return jnp.reshape(network.apply(variables, *batch), (2, -1))  # type: ignore[arg-type]


def encode_clips(network: PreferenceNetwork, variables: VariableTree, inputs: EncoderInputs) -> Any:
    """Returns the encoder's embeddings [inputs, 512] of `inputs`."""
    return network.apply(variables, inputs, method="compute_embeddings")
