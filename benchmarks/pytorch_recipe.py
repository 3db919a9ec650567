"""An accuracy baseline: the paper's unoptimised AO training in PyTorch, on precomputed log-mels of equal length.

python benchmarks/pytorch_recipe.py STUDY.npz MAX_EPOCH_COUNT

Prints each epoch's seconds, validation loss and validation accuracy as a line of JSON. It depends on torch and NumPy.
"""

import json
import sys
import time

import numpy as np
import torch
from pytorch_peer import TorchCNN6, build_head
from torch import Tensor, nn

_PAIRS_PER_BATCH, _EARLY_STOPPING_EPOCHS = 64, 10


def apply_spec_augment(_: nn.Module, __: object, mel: Tensor) -> Tensor:
    """A forward hook for the input BatchNorm's [clips, bins, frames, 1] output, with `jaxpref`'s mask widths."""
    for axis, max_width in ((2, min(64, mel.shape[2] // 5)), (1, 4)) * 2:
        shape = [-1 if dimension == axis else 1 for dimension in range(4)]
        width = torch.randint(max_width, (len(mel), 1, 1, 1))
        offset = (
            torch.arange(mel.shape[axis]).reshape(shape) - (torch.rand(width.shape) * (mel.shape[axis] - width)).int()
        )
        mel = mel * ((offset < 0) | (offset >= width))
    return mel


def main(path: str, max_epoch_count: int) -> None:
    torch.manual_seed(0)
    clips, training_pairs, validation_pairs = (
        torch.from_numpy(np.load(path)[name]) for name in ("clips", "train", "validation")
    )
    model = nn.Sequential(encoder := TorchCNN6(), build_head()).to(memory_format=torch.channels_last)
    for layer in encoder.blocks:
        if isinstance(layer, nn.Conv2d):
            nn.init.xavier_uniform_(layer.weight)  # as PANNs does
    optimiser = torch.optim.Adam(model.parameters(), 5e-4)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.95)

    def compute_log_likelihoods(pairs: Tensor) -> Tensor:
        return model(clips[pairs.T.flatten().long(), None]).reshape(2, -1).log_softmax(0)[0]

    losses: list[float] = []
    while len(losses) < max_epoch_count and (not losses or len(losses) - np.argmin(losses) <= _EARLY_STOPPING_EPOCHS):
        start_time = time.perf_counter()
        model.train()
        with encoder.input_norm.register_forward_hook(apply_spec_augment):
            for pairs in training_pairs[torch.randperm(len(training_pairs))].split(_PAIRS_PER_BATCH):
                optimiser.zero_grad()
                (-compute_log_likelihoods(pairs).mean()).backward()
                optimiser.step()
        schedule.step()
        model.eval()
        with torch.no_grad():
            log_likelihoods = torch.cat(
                [compute_log_likelihoods(pairs) for pairs in validation_pairs.split(_PAIRS_PER_BATCH)]
            )
        losses.append(-log_likelihoods.mean().item())
        accuracy = (log_likelihoods.exp() > 0.5).float().mean().item()
        print(json.dumps([time.perf_counter() - start_time, losses[-1], accuracy]), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
