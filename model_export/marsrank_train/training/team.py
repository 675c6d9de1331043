"""The processes that `torchrun` started, or this one alone."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, distributed

from marsrank.errors import MarsrankError


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1

    def averaged(self, gradients: Sequence[Tensor | None]) -> Sequence[Tensor | None]:
        """Each one's mean over the processes."""
        if self.size == 1:
            return gradients
        shares = [None if one is None else one / self.size for one in gradients]
        for pending in [distributed.all_reduce(one, async_op=True) for one in shares if one is not None]:
            pending.wait()
        return shares

    def leaders(self, value: float) -> float:
        """The first process's value, so that all take the same decision from it."""
        if self.size == 1:
            return value
        shared = torch.tensor(value, dtype=torch.float64, device=self.device)
        distributed.broadcast(shared, src=0)
        return shared.item()


@contextmanager
def join_team(device_name: str) -> Iterator[Team]:
    device = torch.device(device_name)
    if device.type == "cuda":
        if not torch.cuda.is_available():
            raise MarsrankError(f"--device {device_name}: torch {torch.__version__} finds no CUDA device")
        if device.index is None:
            device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Team(device)
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield Team(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
