"""The processes that train one model together: one, or those that a launcher started."""

import atexit
import os
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

T = TypeVar("T")


class Processes:
    """What the loop needs of ``torch.distributed``. For a lone process, it does nothing.

    A process group that the user's program made is used as it is. Otherwise one is made, and kept
    until Python exits, since torch cannot reliably make a second.
    """

    def __init__(self) -> None:
        self.rank, self.count = 0, 1
        # torchrun and accelerate launch set these variables.
        if "LOCAL_RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1:
            if not dist.is_initialized():
                has_nccl = torch.cuda.is_available() and dist.is_nccl_available()
                dist.init_process_group("cpu:gloo,cuda:nccl" if has_nccl else "gloo")
                atexit.register(_leave_group)
            self.rank, self.count = dist.get_rank(), dist.get_world_size()

    def parallelize(self, model: nn.Module, device: torch.device) -> nn.Module:
        """Return the model in a form whose gradients are averaged over the processes."""
        if self.count == 1:
            return model
        return DistributedDataParallel(
            model,
            device_ids=[device] if device.type == "cuda" else None,
            find_unused_parameters=True,  # AASIST has parameters that no gradient reaches
        )

    def accumulating(self, parallel_model: Any) -> AbstractContextManager[None]:
        """Keep gradients in this process for now. A later backward pass averages them all."""
        return nullcontext() if self.count == 1 else parallel_model.no_sync()

    def mean(self, value: Tensor) -> float:
        """Return the mean of each process's scalar, which is overwritten."""
        if self.count > 1:
            dist.all_reduce(value)
        return value.item() / self.count

    def copy_from_first(self, tensor: Tensor) -> None:
        """Overwrite a tensor with the first process's."""
        if self.count > 1:
            dist.broadcast(tensor, src=0)

    def gather(self, value: T) -> list[T]:
        """Return each process's value, in order of rank."""
        values = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value)
        return values

    def value_of_first(self, value: T) -> T:
        """Return the first process's value."""
        values = [value]
        if self.count > 1:
            dist.broadcast_object_list(values, src=0)
        return values[0]


def _leave_group() -> None:
    if dist.is_initialized():  # the user's program may have left it already
        dist.destroy_process_group()
