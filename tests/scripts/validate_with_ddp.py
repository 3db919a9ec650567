"""python validate_with_ddp.py DIRECTORY: validates the manual's Lightning module in two DDP processes, on loopback.

It reads the dataset from DIRECTORY/clips.pt, and each process writes its logged values to DIRECTORY/RANK.json.
"""

import json
import multiprocessing
import os
import sys
from pathlib import Path

import lightning
import torch

from jaxpeaq.ops.backends import CPU, use_backend
from tests.manual.pages import CODE_BLOCK_PATTERN, read_section

directory, namespace = Path(sys.argv[1]), {}
exec(CODE_BLOCK_PATTERN.search(read_section("docs/training-loops.md", "PyTorch"))[2], namespace)


@use_backend(CPU)
def validate_module(rank):
    # With LOCAL_RANK and MASTER_PORT set, and a process group, Lightning starts no process and opens no socket.
    os.environ.update(LOCAL_RANK=str(rank), MASTER_PORT="0", GLOO_SOCKET_IFNAME="lo")
    torch.distributed.init_process_group("gloo", (directory / "store").as_uri(), world_size=2, rank=rank)
    module = namespace["Enhancer"]()
    torch.nn.init.dirac_(module.network.weight)
    torch.nn.init.zeros_(module.network.bias)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*torch.load(directory / "clips.pt")), 3)
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        logger=False,
        enable_progress_bar=False,
        default_root_dir=directory,
    )
    (directory / f"{rank}.json").write_text(json.dumps(trainer.validate(module, loader, verbose=False)[0]))


# Neither library has started a thread yet, so forking is safe, and saves each process the imports.
processes = [
    multiprocessing.get_context("fork").Process(target=validate_module, args=(rank,), daemon=True) for rank in range(2)
]
for process in processes:
    process.start()
for process in processes:
    process.join(300)
    assert process.exitcode == 0
