"""5 x 5 convolutions with zero padding. Inputs are [clips, frames, bins, in] and kernels [5, 5, in, out]."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxpeaq.ops.backends import dispatch_by_platform, select_by_backend
from jaxpeaq.ops.numerics import make_constant

_TILES_PER_GROUP = 256  # enough for efficient matrix multiplications, and few enough to stay in cache


def _build_winograd_transforms() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the input, kernel and output transforms of F(4 x 4, 5 x 5), which act on flattened tiles.

    They are the Toom-Cook construction with the points 0, +-1, +-2, +-1/2 and infinity.
    """
    points = np.array([0, 1, -1, 2, -2, 0.5, -0.5])
    vandermonde = {n: np.vstack([points[:, None] ** np.arange(n), np.eye(n)[-1]]) for n in (4, 5, 8)}
    matrices = np.linalg.inv(vandermonde[8]).T, vandermonde[5], vandermonde[4].T
    input_transform, kernel_transform, output_transform = (make_constant(np.kron(m, m)) for m in matrices)
    return input_transform, kernel_transform, output_transform


_INPUT_TRANSFORM, _KERNEL_TRANSFORM, _OUTPUT_TRANSFORM = _build_winograd_transforms()


@dispatch_by_platform
def convolve_batch(x: Array, kernel: Array) -> Array:
    """Convolves by the faster method for the backend.

    Winograd's method needs a sixth of the multiplications, and is twice as fast on a CPU. Accelerators have tuned
    convolution kernels, and bfloat16 has too little precision for the transforms.

    Args:
        x: [clips, frames, bins, in], where the bin count is a multiple of 4.
        kernel: [5, 5, in, out].

    Returns:
        [clips, frames, bins, out].
    """
    cpu_implementation = convolve_direct if x.dtype == jnp.bfloat16 else convolve_winograd
    return select_by_backend(cpu=cpu_implementation, accelerator=convolve_direct)(x, kernel)


def convolve_direct(x: Array, kernel: Array) -> Array:
    """Implements `convolve_batch` with XLA's convolution."""
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))


def convolve_winograd(x: Array, kernel: Array) -> Array:
    """Implements `convolve_batch` with Winograd's F(4 x 4, 5 x 5)."""
    _, frame_count, bin_count, channel_count = x.shape
    row_count, column_count = -(-frame_count // 4), bin_count // 4  # of output tiles
    transformed_kernel = jnp.tensordot(_KERNEL_TRANSFORM, kernel.reshape(25, *kernel.shape[2:]), 1)

    def convolve_group(group: Array) -> Array:
        padded = jnp.pad(group, ((0, 0), (2, 2 + -frame_count % 4), (2, 2), (0, 0)))
        blocks = padded.reshape(-1, row_count + 1, 4, column_count + 1, 4, channel_count).transpose(2, 4, 0, 1, 3, 5)
        block_pairs = jnp.concatenate([blocks[:, :, :, :-1], blocks[:, :, :, 1:]], axis=0)
        tiles = jnp.concatenate([block_pairs[..., :-1, :], block_pairs[..., 1:, :]], axis=1)
        tiles = tiles.reshape(64, -1, channel_count)
        y = jnp.tensordot(_OUTPUT_TRANSFORM, jnp.tensordot(_INPUT_TRANSFORM, tiles, 1) @ transformed_kernel, 1)
        y = y.reshape(4, 4, len(group), row_count, column_count, -1).transpose(2, 3, 0, 4, 1, 5)
        return y.reshape(len(group), 4 * row_count, bin_count, -1)[:, :frame_count]

    return map_groups(convolve_group, x, -(-_TILES_PER_GROUP // (row_count * column_count)))


def map_groups(function: Callable[[Array], Array], x: Array, min_group_size: int) -> Array:
    """Applies `function` to groups of clips sequentially, and rematerialises its intermediates for the gradient.

    Args:
        function: maps [group size, ...] to [group size, ...], independently for each clip.
        x: [clips, ...].
        min_group_size: the group size is the smallest divisor of the clip count that is at least this.

    Returns:
        The value of `function(x)`.
    """
    group_size = next((n for n in range(min_group_size, len(x)) if len(x) % n == 0), len(x))
    if group_size == len(x):
        return function(x)
    y = lax.map(jax.checkpoint(function, prevent_cse=False), x.reshape(-1, group_size, *x.shape[1:]))
    return y.reshape(-1, *y.shape[2:])


def convolve_per_clip(x: Array, kernels: Array) -> Array:
    """Convolves each clip with a separate kernel. It is efficient only for small channel counts.

    Each kernel is unrolled along frequency into a banded matrix, since a grouped convolution is very slow on a CPU.

    Args:
        x: [clips, frames, bins, in].
        kernels: [clips, 5, 5, in, out].

    Returns:
        [clips, frames, bins, out].
    """
    clip_count, frame_count, bin_count, _ = x.shape
    offset = np.arange(bin_count)[:, None] - np.arange(bin_count) + 2
    banded = jnp.einsum("nthio,hfg->ntfigo", kernels, (offset == np.arange(5)[:, None, None]).astype(x.dtype))
    banded = banded.reshape(clip_count, 5, x[0, 0].size, -1)
    padded = jnp.pad(x.reshape(clip_count, frame_count, -1), ((0, 0), (2, 2), (0, 0)))
    y = sum(padded[:, shift : shift + frame_count] @ banded[:, shift] for shift in range(5))
    return jnp.reshape(y, (clip_count, frame_count, bin_count, -1))
