"""The PyTorch adapter, which needs the `torch` extra. Tensors pass to the JAX functions and back through DLPack.

Arguments are in PyTorch's order, prediction first, which is the reverse of the rest of the package.
"""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal

import jax
import numpy as np
from jax import Array

from jaxpeaq.batches import compute_batch_scores, compute_mean_grades, create_zero_sums, load_batch_options, sum_grades
from jaxpeaq.constants import SAMPLE_RATE
from jaxpeaq.engine.inputs import coerce_batch, coerce_sample_rate
from jaxpeaq.errors import InputError
from jaxpeaq.grading.registry import ModelLike
from jaxpeaq.listening import DEFAULT_LISTENING, Listening
from jaxpeaq.measures import loss

try:
    import torch
    import torchmetrics
except ModuleNotFoundError as error:
    error.add_note('jaxpeaq.torch needs the torch extra: run pip install ".[torch]" in a clone')
    raise

__all__ = ["PerceptualLoss", "PerceptualGrades"]

# JAX reads this when it first uses a device. By default it would then reserve 75% of the GPU's memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

type _Lengths = torch.Tensor | np.ndarray | Sequence[int] | None
_REDUCTIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "mean": torch.mean,
    "sum": torch.sum,
    "none": torch.clone,
}


class PerceptualLoss(torch.nn.Module):
    """`jaxpeaq.loss` for a batch of tensors, with a first-order gradient.

    Args:
        sample_rate, listening: as in `jaxpeaq.loss`.
        reduction: over the batch. With "none" the result is [batch].
    """

    def __init__(
        self,
        sample_rate: float = SAMPLE_RATE,
        *,
        reduction: Literal["mean", "sum", "none"] = "mean",
        listening: Listening = DEFAULT_LISTENING,
    ):
        super().__init__()
        if reduction not in _REDUCTIONS:
            raise InputError(f"reduction must be one of {', '.join(_REDUCTIONS)}, not {reduction!r}")
        listening.validate_ranges()
        self.sample_rate, self.reduction, self.listening = coerce_sample_rate(sample_rate), reduction, listening

    @torch.compiler.disable
    def forward(self, prediction: torch.Tensor, target: torch.Tensor, lengths: _Lengths = None) -> torch.Tensor:
        """Computes the loss.

        Args:
            prediction, target: float [samples], [batch, samples] or [batch, channels, samples], on one device.
            lengths: integer [batch], the number of valid samples of each clip; by default, all.

        Returns:
            A float32 tensor on that device, which is a scalar unless `reduction` is "none".
        """
        prediction, target, lengths = _prepare_batch(prediction, target, lengths, pad_to_bucket=lengths is not None)
        signals = target, prediction
        gradient_indices = tuple(
            index for index, x in enumerate(signals) if x.requires_grad and torch.is_grad_enabled()
        )
        compute_losses = partial(_compute_losses, self.sample_rate, gradient_indices, self.listening, lengths)
        return _REDUCTIONS[self.reduction](_LossFunction.apply(compute_losses, *signals))


class PerceptualGrades(torchmetrics.Metric):
    """The mean of each grade over clips and processes. `compute` returns the keys of `jaxpeaq.metrics.MeanGrades`.

    Args:
        model, sample_rate, max_delay, listening: as in `jaxpeaq.score_batch`.
        **metric_options: passed to `torchmetrics.Metric`.
    """

    is_differentiable = False
    higher_is_better = True
    full_state_update = False

    def __init__(
        self,
        model: ModelLike | Sequence[ModelLike] = "basic",
        *,
        sample_rate: float = SAMPLE_RATE,
        max_delay: int = 0,
        listening: Listening = DEFAULT_LISTENING,
        **metric_options: Any,
    ):
        super().__init__(**metric_options)
        listening.validate_ranges()
        self.options, self.listening = load_batch_options(model, sample_rate, max_delay), listening
        for name, zero in create_zero_sums(self.options).items():
            self.add_state(name, torch.from_numpy(zero), dist_reduce_fx="sum")

    @torch.compiler.disable
    def update(self, prediction: torch.Tensor, target: torch.Tensor, lengths: _Lengths = None) -> None:
        """Scores a batch, and adds it to the state.

        Args:
            prediction, target, lengths: as in `PerceptualLoss.forward`.
        """
        prediction, target, lengths = _prepare_batch(prediction, target, lengths, pad_to_bucket=True)
        signals = _convert_to_jax(target), _convert_to_jax(prediction)
        scores = compute_batch_scores(self.options, *signals, lengths, self.listening)
        for name, total in sum_grades(self.options, scores).items():
            setattr(self, name, getattr(self, name) + torch.from_dlpack(total).to(self.device))

    def compute(self) -> dict[str, torch.Tensor]:
        """Returns scalars: each grade's mean, `measured_count` and `unmeasurable_count`."""
        return compute_mean_grades(dict(self.metric_state))


class _LossFunction(torch.autograd.Function):
    """The forward pass also computes the gradients, so only they are saved, and the backward pass scales them."""

    @staticmethod
    def forward(context: Any, compute_losses: Any, *signals: torch.Tensor) -> torch.Tensor:
        losses, gradients = jax.tree.map(torch.from_dlpack, compute_losses(*map(_convert_to_jax, signals)))
        context.save_for_backward(*map(gradients.get, range(len(signals))))
        return losses

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, cotangents: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return None, *(None if x is None else x * cotangents[:, None, None] for x in context.saved_tensors)


@jax.jit(static_argnums=(0, 1))
def _compute_losses(
    sample_rate: int, gradient_indices: tuple[int, ...], listening: Listening, lengths: Array, *signals: Array
) -> tuple[Array, dict[int, Array]]:
    """Returns each clip's loss as [batch], and its gradients by index in `signals`: the references and the tests."""

    references, tests = signals

    def compute_loss(reference: Array, test: Array, length: Array) -> Array:
        return loss(reference, test, length=length, sample_rate=sample_rate, listening=listening)

    if not gradient_indices:
        return jax.vmap(compute_loss)(references, tests, lengths), {}
    losses, gradients = jax.vmap(jax.value_and_grad(compute_loss, gradient_indices))(references, tests, lengths)
    return losses, dict(zip(gradient_indices, gradients, strict=True))


def _prepare_batch(
    prediction: torch.Tensor, target: torch.Tensor, lengths: _Lengths, *, pad_to_bucket: bool
) -> tuple[torch.Tensor, torch.Tensor, np.ndarray]:
    """Returns both signals as float32 [batch, channels, samples], and the lengths, or raises an `InputError`.

    With `pad_to_bucket`, the sample count is rounded up to one of two values in each octave, since each shape compiles.
    """
    for name, signal in (("prediction", prediction), ("target", target)):
        if not isinstance(signal, torch.Tensor) or not signal.is_floating_point():
            actual = signal.dtype if isinstance(signal, torch.Tensor) else type(signal).__name__
            raise InputError(f"{name} must be a floating-point tensor with full scale 1.0, not {actual}")
    if prediction.device != target.device:
        raise InputError(f"prediction is on {prediction.device} and target is on {target.device}: use one device")
    prediction, target = (torch.atleast_2d(signal).float() for signal in (prediction, target))
    # These arrays have the tensors' shapes and no memory.
    references, tests = (np.broadcast_to(np.float32(0), signal.shape) for signal in (target, prediction))
    valid_lengths = coerce_batch(references, tests, lengths, names=("target", "prediction"))[2]
    prediction, target = (signal if signal.ndim == 3 else signal[:, None] for signal in (prediction, target))
    sample_count = target.shape[-1]
    if pad_to_bucket and (padding_count := -sample_count % (1 << (sample_count.bit_length() - 2))):
        prediction, target = (torch.nn.functional.pad(signal, (0, padding_count)) for signal in (prediction, target))
    return prediction, target, np.clip(valid_lengths.astype(np.int64), 0, sample_count).astype(np.int32)


def _convert_to_jax(tensor: torch.Tensor) -> Array:
    """Returns an array on the tensor's device, which aliases the tensor if that is contiguous and aligned."""
    try:
        jax.devices(tensor.device.type)
    except RuntimeError as error:
        advice = 'install the "cuda" extra, or pass tensor.cpu()' if tensor.is_cuda else "pass tensor.cpu()"
        raise InputError(f"JAX has no backend for a tensor on {tensor.device}: {advice}") from error
    return jax.dlpack.from_dlpack(tensor.detach().contiguous())
