"""Everything that `AcceleratorExecutor` asks of a device: transfers, and the two programs of one call."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jaxpeaq.scoring.batching import PAGE_BYTES, Batch, BatchShape
from jaxpeaq.scoring.programs import Program, compile_batched_step, compile_conversion
from jaxpeaq.scoring.records import Options

_MEMORY_FRACTION = 0.5  # of what JAX may allocate, so that a second job fits on the GPU
_MIN_PAGE_COUNT = 8  # one staging buffer


def transfer_pages(buffer: np.ndarray, device: Any) -> list[Any]:
    """Copies pages to a device, and blocks until `buffer` may be overwritten.

    Args:
        buffer: bytes, a multiple of `PAGE_BYTES` in length.
        device: the destination.

    Returns:
        An int16 [PAGE_BYTES // 2] array for each page.
    """
    pages = list(buffer.view(np.int16).reshape(-1, PAGE_BYTES // 2))
    if device.platform == "cpu":  # It would alias the buffer.
        pages = [page.copy() for page in pages]
    return jax.block_until_ready(jax.device_put(pages, device))


def get_memory_limit(device: Any) -> float:
    """Returns the bytes that one call's programs may need."""
    return _MEMORY_FRACTION * (device.memory_stats() or {}).get("bytes_limit", np.inf)


class DeviceStep:
    """Converts a batch's samples and advances its streams. It owns the table of those streams' states.

    The conversion is a small program of its own, so the model is compiled once for all sample rates and types.
    Construction compiles both. `shape` has a smaller batch than requested if that would not fit the device's memory.
    """

    def __init__(self, options: Options, shape: BatchShape, sample_rate: int, channel_count: int, device: Any):
        while True:
            with ThreadPoolExecutor(1) as pool:
                conversion = pool.submit(compile_conversion, shape, sample_rate, channel_count, device)
                self._step: Program = compile_batched_step(options.model_set, shape, channel_count, device)
            self.shape, self._conversion = shape, conversion.result()
            self.byte_count = self._step.byte_count + self._conversion.byte_count
            if self.byte_count <= get_memory_limit(device) or shape.batch_size == 1:
                break
            page_count = max(shape.page_count // 2, _MIN_PAGE_COUNT)
            shape = shape._replace(batch_size=shape.batch_size // 2, page_count=page_count)
        states, _, _, self._conditions = self._step.allocate_arguments(skip=1)
        self._conditions[:, : len(options.listening)] = np.asarray(options.listening, np.float32)
        self._states, self._empty_page = jax.device_put((states, np.zeros(PAGE_BYTES // 2, np.int16)), device)

    def launch(self, batch: Batch) -> Any:
        """Dispatches one call, without waiting for it.

        Args:
            batch: from `StreamQueue.take_batch(self.shape)`.

        Returns:
            [batch_size, outputs and timeline] on the device.
        """
        conditions = self._conditions.copy()
        conditions[: len(batch.warps), -batch.warps.shape[1] :] = batch.warps
        unused_pages = [self._empty_page] * (self.shape.page_count - len(batch.pages))
        samples = self._conversion.run(batch.rows, *batch.pages, *unused_pages)
        self._states, results = self._step.run(self._states, samples, batch.rows, conditions)
        return results
