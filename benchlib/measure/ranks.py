"""The group that a trial's ranks form, however they were started."""

import os
from pathlib import Path
from typing import Any

from benchlib import devices
from benchlib.core.contracts import Unsupported
from benchlib.core.devices import PLACE_VARIABLE, Place, first_gpu


def this_place() -> Place:
    return Place.read(os.environ.get(PLACE_VARIABLE))


class Group:
    """A rank's view of them all. With one rank it needs no torch."""

    def __init__(self, rank: int, size: int, folder: Path, nodes: int = 1, meeting: Path | None = None) -> None:
        self.rank, self.size, self.nodes = rank, size, nodes
        # The folder is shared by this node's ranks, and the file `meeting` by those of all nodes.
        self.folder, self._meeting = folder, meeting
        self.device = "cpu"
        self._folders, self._even_alone = 0, False

    @property
    def local_size(self) -> int:
        return self.size // self.nodes

    @property
    def local_rank(self) -> int:
        return self.rank % self.local_size

    @property
    def node(self) -> int:
        return self.rank // self.local_size

    @property
    def _variables(self) -> dict[str, str]:
        """As torchrun sets them."""
        ranks = {"RANK": self.rank, "LOCAL_RANK": self.local_rank, "GROUP_RANK": self.node}
        sizes = {"WORLD_SIZE": self.size, "LOCAL_WORLD_SIZE": self.local_size, "GROUP_WORLD_SIZE": self.nodes}
        return {name: str(number) for name, number in (ranks | sizes).items()}

    def new_folder(self) -> Path:
        """An empty folder, the same on every rank of a node that has asked as often."""
        self._folders += 1
        (folder := self.folder / f"shared-{self._folders}").mkdir(exist_ok=True)
        return folder

    def join(self, target: str, even_alone: bool = False) -> None:
        """Take this rank's device, and meet the others."""
        device = devices.of(target)
        device.load()
        if target != "cpu":
            self.device = self._claim_gpu(device.name, first_gpu(target))
        self._even_alone = even_alone
        if self.size > 1 or even_alone:
            import torch.distributed as dist

            # On one machine nothing needs to listen on an address that others can reach.
            for known in devices.known().values() if self.nodes == 1 else ():
                os.environ.setdefault(f"{known.collectives.upper()}_SOCKET_IFNAME", "lo")
            os.environ |= self._variables
            # Python objects always travel over gloo.
            backend = "gloo" if target == "cpu" else f"cpu:gloo,{device.name}:{device.collectives}"
            meeting = self._meeting or self.new_folder() / "rendezvous"
            dist.init_process_group(backend, f"file://{meeting}", rank=self.rank, world_size=self.size)

    def _claim_gpu(self, name: str, first: int) -> str:
        import torch

        if first + self.local_size > (found := getattr(torch, name).device_count()):
            raise Unsupported(f"this needs {self.local_size} GPUs from {name}:{first} on, and torch sees {found}")
        getattr(torch, name).set_device(first + self.local_rank)
        torch.zeros(1, device=name).item()  # the first use of a card takes up to seconds, which no clock should see
        return f"{name}:{first + self.local_rank}"

    def gather(self, value: Any) -> list[Any]:
        """Every rank's value, once all have come this far."""
        values = [value] * self.size
        if self.size > 1:
            import torch.distributed as dist

            dist.all_gather_object(values, value)
        return values

    def wait(self) -> None:
        self.gather(None)

    def leave(self) -> None:
        """Carry on alone. Libraries find their peers through torch and the environment."""
        if self.size > 1:
            import torch.distributed as dist

            self.wait()
            dist.destroy_process_group()
            for name in self._variables:
                del os.environ[name]
            self.size, self.nodes, self._meeting = 1, 1, None
            if self.rank == 0:
                self.join("cpu", self._even_alone)
