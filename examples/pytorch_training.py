"""A PyTorch filter that learns to cancel an echo with the perceptual loss. It needs the `torch` extra."""

import numpy as np
import torch

from jaxpeaq.scenes.synthesis import song
from jaxpeaq.torch import PerceptualGrades, PerceptualLoss

SAMPLE_RATE = 16_000
clean = torch.from_numpy(np.stack([song(seed, 0.768, SAMPLE_RATE) for seed in range(3)]))[
    :, None
]  # [batch, 1, samples]
echoing = clean + 0.5 * clean.roll(3, dims=-1)

network = torch.nn.Conv1d(1, 1, 15, padding="same", bias=False)
torch.nn.init.dirac_(network.weight)
optimiser = torch.optim.Adam(network.parameters(), 0.01)
compute_loss, grades = PerceptualLoss(SAMPLE_RATE), PerceptualGrades("two_f", sample_rate=SAMPLE_RATE)

for step in range(31):
    prediction = network(echoing)
    loss = compute_loss(prediction, clean)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    if step % 10 == 0:
        print(f"step {step}: loss {loss.item():.2f}, ODG {grades(prediction, clean)['odg']:.2f}")
