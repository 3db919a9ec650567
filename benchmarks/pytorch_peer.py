"""A speed baseline: the paper's unoptimised training step in PyTorch, channels last, on precomputed log-mels.

python benchmarks/pytorch_peer.py CLIP_COUNT FRAME_COUNT [full]

Prints the seconds for CNN6's forward and backward pass; with `full`, for a training step on CLIP_COUNT / 2 pairs.
It depends only on torch.
"""

import statistics
import sys
import time

import torch
from torch import Tensor, nn


class TorchCNN6(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.input_norm = nn.BatchNorm2d(64)
        layers: list[nn.Module] = []
        for input_channel_count, output_channel_count in ((1, 64), (64, 128), (128, 256), (256, 512)):
            convolution = nn.Conv2d(input_channel_count, output_channel_count, 5, padding=2, bias=False)
            layers += [
                convolution,
                nn.BatchNorm2d(output_channel_count),
                nn.ReLU(inplace=True),
                nn.AvgPool2d(2),
                nn.Dropout(0.2),
            ]
        self.blocks = nn.Sequential(*layers)

    def forward(self, mel: Tensor) -> Tensor:
        x = self.input_norm(mel.transpose(1, 3)).transpose(1, 3)
        x = self.blocks(x.contiguous(memory_format=torch.channels_last)).mean(dim=3)
        return x.amax(dim=2) + x.mean(dim=2)


def build_head() -> nn.Module:
    """Returns the head that maps [clips, 512] embeddings to [clips, 1] scores."""
    return nn.Sequential(nn.Linear(512, 512), nn.BatchNorm1d(512), nn.ReLU(), nn.Linear(512, 1))


def main(clip_count: int, frame_count: int, full_step: bool) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.benchmark = True
    model = nn.Sequential(TorchCNN6(), *[build_head()] * full_step).to(device).to(memory_format=torch.channels_last)
    optimiser = torch.optim.Adam(model.parameters(), 5e-4)
    mel, durations = torch.randn(clip_count, 1, frame_count, 64, device=device), []
    for _ in range(4):
        start_time = time.perf_counter()
        optimiser.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            output = model(mel).float()
        loss = -output.reshape(2, -1).log_softmax(0)[0].mean() if full_step else output.square().mean()
        loss.backward()
        if full_step:
            optimiser.step()
        loss.item()
        durations.append(time.perf_counter() - start_time)
    print(statistics.median(durations[1:]))


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), "full" in sys.argv[3:])
