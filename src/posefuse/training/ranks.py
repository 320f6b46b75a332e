"""The processes that share one training under torchrun. Alone, every operation here does nothing."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from torch import Tensor, distributed

from posefuse.plumbing.hardware import Hardware
from posefuse.plumbing.processes import is_under_torchrun


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    count: int = 1

    @property
    def is_writer(self) -> bool:
        return self.rank == 0

    def sum(self, tensor: Tensor) -> Tensor:
        if self.count > 1:
            distributed.all_reduce(tensor)
        return tensor

    def gather[Value](self, value: Value) -> list[Value]:
        """Every rank's value, in their order."""
        values = [value] * self.count
        if self.count > 1:
            distributed.all_gather_object(values, value)
        return values

    def from_writer[Value](self, value: Value) -> Value:
        carrier = [value]
        if self.count > 1:
            distributed.broadcast_object_list(carrier, src=0)
        return carrier[0]

    def copy_from_writer(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors if self.count > 1 else ():
            distributed.broadcast(tensor, src=0)


ALONE = Ranks()


@contextmanager
def joined_ranks(hardware: Hardware) -> Iterator[Ranks]:
    if not is_under_torchrun():
        yield ALONE
        return
    # POSEFUSE_DEVICE=cuda:N puts all of a machine's processes on one card, which NCCL refuses.
    share_a_card = hardware.runtime.device.startswith("cuda:") and int(os.environ["LOCAL_WORLD_SIZE"]) > 1
    distributed.init_process_group("nccl" if hardware.is_gpu and not share_a_card else "gloo")
    yield Ranks(distributed.get_rank(), distributed.get_world_size())
    distributed.destroy_process_group()  # not after a failure, when it could wait for ever on the other ranks
